//! Checks of the source: its topics, and the settings that its records give away.

use std::collections::BTreeMap;

use indicatif::HumanCount;
use itertools::Itertools;
use snowsink_decode::{FieldOrder, Key, Records, array_has_placeholder};
use snowsink_engine::OnBadRecord;
use snowsink_engine::source::Topics;
use snowsink_snowflake::ObjectName;

use super::report::{Level, Report};
use crate::deployment::Deployment;
use crate::sample::TableSample;
use crate::source::{Source, Topic};

const MAX_NAMES_SHOWN: usize = 8;
const NO_SCHEMAS: &str = "the records have no schemas, so decimals arrive as base64 text and dates as numbers; \
    set value.converter.schemas.enable=true, use Avro, or declare the types under `columns`";
const UNPROVEN_BEFORE_IMAGES: &str = "without a key, updates and deletes need full before-images, and the sample \
    shows none; make sure that the source sends them (REPLICA IDENTITY FULL in PostgreSQL, binlog_row_image=FULL in MySQL)";

/// Listing them also reads their ends and the group's offsets, which tries the rights that a run needs.
pub fn list_topics(
    report: &mut Report,
    deployment: &Deployment,
    source: &Source,
    wanted: &Topics,
) -> Vec<Topic> {
    let subject = if source.is_dump() { "dump" } else { "kafka" };
    let dead_letters = deployment.settings.dead_letter_topic.as_deref();
    let Some(topics) = report.passed(subject, deployment.topics(source, wanted)) else {
        return Vec::new();
    };
    let partitions: usize = topics.iter().map(|topic| topic.partitions.len()).sum();
    if topics.is_empty() {
        report.fail(subject, "no topic matches");
        report
            .fix("correct `topics`, start the connector, or allow this user to describe and read the topics");
    } else {
        report.ok(subject, format!("{} topic(s) with {partitions} partition(s)", topics.len()));
    }
    if let Source::Kafka(..) = source {
        let is_missing = |name: &&String| !topics.is_empty() && topics.iter().all(|it| it.name != **name);
        for name in wanted.names().iter().filter(is_missing) {
            report.fail(subject, format!("there is no topic {name}, or this user may not see it"));
            report.fix("correct `topics`, or allow this user to describe and read the topic");
        }
        if let Some(name) = dead_letters.filter(|name| matches!(source.topic(name), Ok(None))) {
            report.fail(subject, format!("there is no topic {name} for dead letters"));
            report.fix("create it, and allow this user to write to it");
        }
    }
    topics
}

/// Only PostgreSQL's schemas have a fixed order.
fn check_arrays(report: &mut Report, subject: &str, sample: &TableSample) {
    let is_at_risk = |ty: &str| (ty.ends_with("[]") || ty.starts_with('_')) && !array_has_placeholder(ty);
    let columns = sample.shape.columns.iter().filter(|column| is_at_risk(&column.source_type));
    let names = columns.map(|column| format!("`{}`", column.source_name)).join(", ");
    let is_postgres = sample.shape.schemas.iter().any(|schema| schema.order == FieldOrder::Fixed);
    if names.is_empty() || !is_postgres || sample.has_before_images {
        return;
    }
    let (level, evidence) = match sample.has_updates {
        true => (Level::Fail, "its updates have none"),
        false => (Level::Warn, "the sample has no update to show one"),
    };
    let finding = format!(
        "Debezium sends null for a long array in {names} that an update left unchanged, unless there is a \
         before-image, and {evidence}"
    );
    report.add(level, subject, finding);
    report.fix("run ALTER TABLE ... REPLICA IDENTITY FULL at the source");
}

pub fn check(report: &mut Report, samples: &BTreeMap<ObjectName, TableSample>) {
    // A converter's setting shows in every table, and is one finding.
    let mut warned = BTreeMap::<&str, Vec<&str>>::new();
    for (table, sample) in samples {
        let subject = format!("table {}", table.name);
        if let Some(reason) = &sample.stop {
            report.fail(&subject, reason);
        } else if let Some(first) = &sample.first_bad_record {
            let (bad, all) = (HumanCount(sample.bad_records), HumanCount(sample.records));
            let finding = format!("{bad} of {all} sampled record(s) cannot become rows, first at {first}");
            let stops = sample.route.on_bad_record == OnBadRecord::Stop
                || sample.bad_records as f64 > sample.route.max_bad_share * sample.records as f64;
            report.add(if stops { Level::Fail } else { Level::Warn }, &subject, finding);
            report.fix("correct the producer, or the table's `format`, `records` or `key`; such records become dead letters, or stop the table");
        }
        check_arrays(report, &subject, sample);
        let is_change_data = sample.route.decode.records != Records::Plain;
        let is_unproven = sample.shape.key == Key::Hash && !sample.has_updates_or_deletes;
        let ours = [(sample.lacks_schemas, NO_SCHEMAS), (is_unproven, UNPROVEN_BEFORE_IMAGES)];
        let ours =
            ours.into_iter().filter_map(|(applies, warning)| (applies && is_change_data).then_some(warning));
        for warning in sample.warnings.iter().map(String::as_str).chain(ours) {
            warned.entry(warning).or_default().push(&table.name);
        }
    }
    for (warning, tables) in warned {
        let more = tables.len().saturating_sub(MAX_NAMES_SHOWN);
        let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
        report.add(
            Level::Warn,
            &format!("table {}{rest}", tables[..tables.len() - more].join(", ")),
            warning,
        );
    }
    let sound = samples.values().filter(|sample| sample.stop.is_none() && !sample.topics.is_empty());
    let (tables, records) =
        sound.fold((0, 0), |(tables, records), it| (tables + 1, records + it.records - it.bad_records));
    if tables > 0 {
        report
            .ok("records", format!("{} sampled record(s) of {tables} table(s) decode", HumanCount(records)));
    }
}
