//! `snowsink offsets import popsink`

use anyhow::{Context as _, Result, bail};
use snowsink_decode::meta;
use snowsink_engine::inbox::Offsets;
use snowsink_engine::source::TopicPartition;
use snowsink_snowflake::quote::identifier;
use snowsink_tables::CurrentMode;

use super::takeover::Takeover;
use super::{Common, Standing, Survey};
use crate::logging;

/// How many of a partition's last offsets are read to see whether its records have a key.
const SAMPLE: i64 = 100;

#[derive(clap::Args)]
#[group(id = "popsink")]
pub struct Args {
    /// Let snowsink replace each of Popsink's dynamic tables with its own, when the table's next row comes.
    #[arg(long)]
    take_over_dynamic_tables: bool,
    #[command(flatten)]
    takeover: Takeover,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: &Args) -> Result<()> {
    let survey = Survey::of(&args.common, None)?;
    let mut inherited = Vec::new();
    for standing in &survey.topics {
        if !last_offsets(&survey, standing)?.is_empty() {
            check(&survey, standing)?;
            inherited.push(&standing.route.spec);
        }
    }
    args.takeover.import(&survey, args.common.format, || {
        let each = survey.topics.iter().map(|standing| last_offsets(&survey, standing));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })?;

    inherited.retain(|spec| spec.current != CurrentMode::None);
    if args.take_over_dynamic_tables && !args.takeover.dry_run {
        for spec in inherited {
            survey.context.runtime.block_on(survey.target.ddl.adopt(spec))?;
        }
    } else if !args.take_over_dynamic_tables && !inherited.is_empty() {
        logging::tell(
            "Popsink's dynamic tables are left alone, and will not get new columns. Run this again with \
             `--take-over-dynamic-tables`, or set `current = \"none\"`",
        );
    }
    Ok(())
}

fn last_offsets(survey: &Survey, standing: &Standing) -> Result<Offsets> {
    let changelog = standing.route.spec.changelog();
    let [partition, offset] = [meta::PARTITION, meta::OFFSET].map(identifier);
    let query = format!(
        "SELECT {partition} AS P, MAX({offset}) AS O FROM {changelog} \
         WHERE {} GROUP BY {partition}",
        meta::IS_STREAMED
    );
    let rows = match survey.context.runtime.block_on(survey.target.sql.execute(&query)) {
        Err(error) if error.is_missing() => return Ok(Offsets::new()),
        rows => rows.with_context(|| format!("cannot read the offsets in {changelog}"))?,
    };
    let entry = |row: snowsink_snowflake::Row<'_>| {
        Some((
            TopicPartition::new(&standing.topic.name, row.get("P")?.parse().ok()?),
            row.get("O")?.parse().ok()?,
        ))
    };
    Ok(rows.iter().filter_map(entry).collect())
}

/// Refuses a changelog that snowsink cannot go on with.
fn check(survey: &Survey, standing: &Standing) -> Result<()> {
    let (spec, topic) = (&standing.route.spec, &standing.topic.name);
    if survey.topics.iter().any(|other| other.route.spec.table == spec.table && other.topic.name != *topic) {
        bail!(
            "several topics go to {}, and Popsink's rows do not say which they came from; nothing was set. Use \
             `snowsink offsets set`",
            spec.table
        );
    }
    let decode = &standing.route.decode;
    if !decode.key.is_empty()
        || decode.columns.iter().any(|(_, rule)| rule.key)
        || spec.current == CurrentMode::None
    {
        return Ok(());
    }
    let mut keyed = None;
    for partition in &standing.topic.partitions {
        survey.source.scan(partition, partition.end - SAMPLE..partition.end, |record| {
            keyed = keyed.max(Some(record.key.is_some()));
        })?;
        if keyed == Some(true) {
            return Ok(());
        }
    }
    let doubt = if keyed.is_some() { "has no key" } else { "has no record left that shows a key" };
    bail!(
        "the topic {topic} {doubt}, so {} would be merged on __HASH. snowsink's hash differs from Popsink's, and \
         no old row would ever match its delete; nothing was set. Set the table's `key`, or leave the topic out \
         with `--topics` and load it into a new table from a snapshot",
        spec.table
    )
}
