//! The settings of a Debezium connector that make a current-state table wrong, or may.

use super::Connector;
use crate::check::report::Level::{self, Fail, Warn};

const DEFAULT_PLACEHOLDER: &str = "__debezium_unavailable_value";
/// The other connectors have no truncate event.
const SEND_TRUNCATES: [&str; 5] = ["Postgres", "MySql", "MariaDb", "Oracle", "Informix"];

pub struct Finding {
    pub level: Level,
    pub problem: String,
    pub fix: String,
}

/// A setting that does harm with one of these values: its level, key, values, harm and fix.
#[rustfmt::skip]
const HARMFUL: &[(Level, &str, &[&str], &str, &str)] = &[
    (Fail, "event.processing.failure.handling.mode", &["warn", "skip", "ignore"],
        "drops the changes that Debezium cannot read", "set it to fail"),
    (Fail, "errors.tolerance", &["all"], "drops the changes that Kafka Connect cannot convert or send", "set it to none"),
    (Warn, "snapshot.mode", &["never", "no_data", "schema_only"],
        "leaves out the rows that exist already", "set it to initial, or run `snowsink backfill`"),
    (Warn, "decimal.handling.mode", &["double"], "rounds decimals to about 15 digits", "set it to precise"),
    (Warn, "time.precision.mode", &["connect"], "cuts times to milliseconds", "remove it"),
    (Warn, "value.converter.schemas.enable", &["false"],
        "sends decimals as base64 text and dates as numbers", "set it to true, or declare the types under `columns`"),
];

#[derive(Default)]
struct Findings(Vec<Finding>);

/// `placeholders` has each `unavailable_value_placeholder` that the sink's tables use.
pub fn findings(connector: &Connector, placeholders: &[Option<String>]) -> Vec<Finding> {
    let (mut found, database) = (Findings::default(), connector.database().unwrap_or_default());
    let sends_truncates = SEND_TRUNCATES.contains(&database);
    found.skipped_operations(connector, sends_truncates);
    if database == "Postgres" {
        found.partitions(connector);
    }
    found.defaults_for_nulls(connector);
    found.heartbeat(connector);
    found.flattening(connector, sends_truncates);
    for (level, key, _, harm, fix) in HARMFUL.iter().filter(|(_, key, values, ..)| connector.is(key, values))
    {
        found.add(*level, format!("its `{key}` {harm}"), *fix);
    }
    let sent = connector.get("unavailable.value.placeholder").unwrap_or(DEFAULT_PLACEHOLDER);
    if placeholders.iter().all(|expected| expected.as_deref().unwrap_or(DEFAULT_PLACEHOLDER) != sent) {
        found.add(
            Fail,
            "its `unavailable.value.placeholder` is not the sink's, so it would replace unchanged large values",
            "give `unavailable_value_placeholder` under [defaults] the same value, or remove both",
        );
    }
    found.0
}

impl Findings {
    fn add(&mut self, level: Level, problem: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { level, problem: problem.into(), fix: fix.into() });
    }

    fn skipped_operations(&mut self, connector: &Connector, sends_truncates: bool) {
        const KEY: &str = "skipped.operations";
        if connector.get(KEY).is_some_and(|value| value.contains("${")) {
            let problem = format!("its `{KEY}` comes from a config provider, and cannot be seen");
            return self.add(Warn, problem, "make sure that it is none");
        }
        let skips = |letter: &str| match connector.get(KEY) {
            Some(_) => connector.list(KEY).any(|it| it.eq_ignore_ascii_case(letter)),
            None => letter == "t",
        };
        let operations = [("c", "inserts"), ("u", "updates"), ("d", "deletes"), ("t", "truncates")];
        let skipped =
            operations.iter().filter(|(letter, _)| skips(letter) && (sends_truncates || *letter != "t"));
        let skipped: Vec<_> = skipped.map(|(_, name)| *name).collect();
        if !skipped.is_empty() {
            let problem = format!("it skips {}, so the tables never learn of them", skipped.join(" and "));
            self.add(Fail, problem, format!("set {KEY}=none, and resync the tables that have missed some"));
        }
    }

    fn partitions(&mut self, connector: &Connector) {
        const ALTER: &str = "ALTER PUBLICATION ... SET (publish_via_partition_root = true)";
        if connector.is("publication.autocreate.mode", &["disabled"]) {
            let problem =
                "its publication is made by hand, so how it sends partitioned tables cannot be seen";
            self.add(Warn, problem, format!("unless `pubviaroot` is true in pg_publication, run {ALTER}"));
        } else if !connector.is("publish.via.partition.root", &["true"]) {
            self.add(
                Fail,
                "it sends a partitioned table's changes under the partitions' names, so that table stays as its snapshot was",
                format!(
                    "set publish.via.partition.root=true (Debezium 3.2 or later). If the publication exists already, \
                     also run {ALTER}. Put the partitions in table.exclude.list, as they then get a snapshot and no changes"
                ),
            );
        }
    }

    fn defaults_for_nulls(&mut self, connector: &Connector) {
        const JSON: &str = "value.converter.replace.null.with.default";
        const CONFLUENT: &str = "value.converter.ignore.default.for.nullables";
        const PROBLEM: &str = "its converter sends a column's default in place of NULL";
        match connector.get("value.converter") {
            // Kafka Connect ignores a connector's `value.converter.*` unless it also names the converter.
            None => self.add(
                Fail,
                "it uses the worker's converter, which by default sends a column's default in place of NULL",
                format!("set value.converter in the connector, with {JSON}=false (JSON) or {CONFLUENT}=true (Avro)"),
            ),
            Some(class) if class.starts_with("io.confluent.") => {
                if !connector.is(CONFLUENT, &["true"]) {
                    self.add(Fail, PROBLEM, format!("set {CONFLUENT}=true"));
                }
            }
            Some(_) if connector.is(JSON, &["false"]) => {}
            Some("org.apache.kafka.connect.json.JsonConverter" | "JsonConverter" | "Json") => {
                self.add(Fail, PROBLEM, format!("set {JSON}=false (Kafka Connect 3.5 or later)"));
            }
            Some(_) => self.add(
                Warn,
                "its converter is not known, and may send a column's default in place of NULL",
                "write a NULL to a column that has a default, and see what arrives",
            ),
        }
    }

    fn heartbeat(&mut self, connector: &Connector) {
        let interval = connector.get("heartbeat.interval.ms");
        if interval.is_none_or(|ms| !ms.contains("${") && !ms.parse::<i64>().is_ok_and(|ms| ms > 0)) {
            let problem =
                "it sends no heartbeat, so a connector that has stopped looks like a quiet database";
            self.add(Fail, problem, "set heartbeat.interval.ms=10000");
        }
        let is_renamed = |key: &&str| connector.get(key).is_some_and(|value| value != "__debezium-heartbeat");
        let keys = ["topic.heartbeat.prefix", "heartbeat.topics.prefix", "topic.heartbeat.name"];
        if let Some(key) = keys.into_iter().find(is_renamed) {
            let problem =
                format!("its `{key}` hides the heartbeats, so the source's age counts only its changes");
            self.add(Warn, problem, "remove it");
        }
    }

    fn flattening(&mut self, connector: &Connector, sends_truncates: bool) {
        for name in connector.list("transforms") {
            let key = |setting: &str| format!("transforms.{name}.{setting}");
            if !connector.get(&key("type")).is_some_and(|class| class.ends_with("ExtractNewRecordState")) {
                continue;
            }
            if sends_truncates {
                let fix = "remove it, since snowsink reads Debezium's envelope";
                self.add(Fail, "its transformation ExtractNewRecordState drops truncates", fix);
            }
            if connector.is(&key("delete.tombstone.handling.mode"), &["drop"]) {
                let fix = format!("set {}=rewrite", key("delete.tombstone.handling.mode"));
                self.add(Fail, "its transformation ExtractNewRecordState drops deletes", fix);
            }
            if !connector.is(&key("replace.null.with.default"), &["false"]) {
                let problem =
                    "its transformation ExtractNewRecordState puts a column's default in place of NULL";
                self.add(Fail, problem, format!("set {}=false", key("replace.null.with.default")));
            }
        }
    }
}
