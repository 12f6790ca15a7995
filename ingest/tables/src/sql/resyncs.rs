//! A resync loads a whole copy of the source as backfill rows, and then adds markers that replace what came before.
//!
//! A marker is a stored format: a truncate with the hint `resync` in partition -1. There is one for each of the topic's
//! partitions, which `__SOURCE_SEQ` names, and it replaces:
//!
//! - that partition's rows up to its `__EPOCH` and `__OFFSET`;
//! - rows that are before both its `__SOURCE_POS` and its `__SOURCE_TS_MS`, the copy's position and time;
//! - where either lacks a position, rows that the connector sent well before that time;
//! - backfills that began no later than its `__POPSINK_TS_MS`. The `__RUN_ID` loads after that are the copy.

use snowsink_model::{Key, meta};
use snowsink_snowflake::Rows;
use snowsink_snowflake::quote::literal;

use super::model::Model;
use super::text::{PLACES_IN_EPOCH, Steps, list, subquery};
use super::truncates::TruncateList;

/// The connector's clock is trusted to be no further behind than this.
const CLOCK_MARGIN_MS: i64 = 60_000;
const OFFSETS_IN_EPOCH: i128 = PLACES_IN_EPOCH as i128 / 2;
/// Of a changelog row `c`. The null hash lets Snowflake skip nearly every micro-partition.
const IS_MARKER: &str = "c.__HASH IS NULL AND c.__ORDER_HINT = 'resync'";

/// What the markers of one resync have in common.
pub(crate) struct Marker {
    pub taken_ms: i64,
    pub position: Option<i128>,
    /// The `__POPSINK_TS_MS` of the copy's loads.
    pub loads: std::ops::Range<i64>,
    pub now_ms: i64,
}

impl Model<'_> {
    /// Whether the marker `t` replaces the row or truncate `r`.
    pub(super) fn is_replaced(&self) -> String {
        let same_topic = match self.source.shared {
            true => format!("{} = {} AND ", self.topic_of("r"), self.topic_of("t")),
            false => String::new(),
        };
        // Without a key a row must count exactly once, so where it has no position its time decides.
        let position = match self.key {
            Key::Hash => "COALESCE(r.__SOURCE_POS, IFF(r.__sink_time > 0, 0, NULL))",
            _ => "r.__SOURCE_POS",
        };
        // Another program's backfill rows can name a real partition, and have no time.
        format!(
            "IFF(r.__PARTITION < 0, COALESCE(r.__POPSINK_TS_MS, 0) <= t.__POPSINK_TS_MS, COALESCE(\n    \
             {same_topic}r.__PARTITION = t.__SOURCE_SEQ AND r.__sink_place <= t.__sink_place\n    \
             OR r.__OP = 'R' AND r.__sink_time = 0\n    \
             OR {position} < t.__SOURCE_POS AND r.__sink_time <= t.__sink_time\n    \
             OR (r.__SOURCE_POS IS NULL OR t.__SOURCE_POS IS NULL) AND r.__POPSINK_TS_MS < t.__sink_time - {CLOCK_MARGIN_MS}, FALSE))"
        )
    }

    /// A truncate removes the backfilled rows that landed before it. This moves it before each copy that has replaced
    /// it, and after each other copy, whenever it came itself. `columns` are those of `truncates`.
    pub(super) fn around_copies(&self, steps: &mut Steps, truncates: &str, columns: &[&str]) -> String {
        let others = columns.iter().chain(&["__sink_time", "__sink_place"]);
        let others =
            list(others.filter(|name| **name != meta::SNOWFLAKE_TS_MS).map(|name| format!("r.{name}")));
        let is_marker = "t.__ORDER_HINT = 'resync'";
        let before = format!("MIN(IFF({is_marker} AND {}, t.__POPSINK_TS_MS, NULL))", self.is_replaced());
        let after = format!("MAX(IFF({is_marker}, t.__SNOWFLAKE_TS_MS, 0))");
        let sql = format!(
            "SELECT {others}, r.__SNOWFLAKE_TS_MS AS __sink_landed, {after} AS __sink_after,\n  {before} AS __sink_before\n\
             FROM {truncates} AS r JOIN {truncates} AS t ON {is_marker} OR t.__sink_place = r.__sink_place\n\
             GROUP BY {others}, r.__SNOWFLAKE_TS_MS"
        );
        let step = steps.add("truncates", sql);
        let landed = "IFF(r.__sink_before IS NULL, GREATEST(r.__sink_landed, r.__sink_after),\n    \
                      LEAST(r.__sink_landed, r.__sink_before)) AS __SNOWFLAKE_TS_MS";
        steps.extend("truncates", &step, &[landed.into()])
    }

    /// Without a key, the rows of a copy would double those that they are to replace, so they wait for their marker.
    /// They have a `__SOURCE_POS`, which other backfilled rows lack.
    pub(super) fn without_unfinished_copies(&self, steps: &mut Steps, input: &str) -> String {
        let last = format!(
            "SELECT MAX(c.__POPSINK_TS_MS + c.__RUN_ID) AS __sink_last_load FROM {} AS c WHERE {IS_MARKER}",
            self.spec.changelog()
        );
        let last = steps.add("resynced", last);
        let sql = format!(
            "SELECT r.* FROM {input} AS r CROSS JOIN {last} AS g\n\
             WHERE r.__PARTITION >= 0 OR r.__SOURCE_POS IS NULL OR r.__POPSINK_TS_MS <= g.__sink_last_load"
        );
        steps.add("finished", sql)
    }

    /// A query for every stored or copied key if a marker is new, and for the keys of new rows that one replaces.
    pub(super) fn resynced_keys(
        &self,
        steps: &mut Steps,
        [changes, fresh, stored]: [&str; 3],
        truncates: &TruncateList,
    ) -> String {
        let is_new = format!("SELECT DISTINCT TRUE AS __sink_hit FROM {changes} AS c WHERE {IS_MARKER}");
        let (is_new, keys) = (steps.add("resyncing", is_new), self.identity().named("r"));
        let all = |rows: &str| format!("SELECT {keys} FROM {} AS r CROSS JOIN {is_new} AS g", subquery(rows));
        let late = format!(
            "SELECT {keys} FROM {fresh} AS r JOIN {} AS t ON t.__ORDER_HINT = 'resync' AND {}",
            truncates.step,
            self.is_replaced()
        );
        [all(stored), all(&self.changelog_keys("c.__PARTITION < 0")), late].join("\nUNION ALL\n")
    }

    /// A query for where each partition ends, or where it stood before the connector's time `before_ms`.
    pub fn ends_query(&self, before_ms: Option<i64>) -> String {
        let place = format!("COALESCE(c.__EPOCH, 0) * {OFFSETS_IN_EPOCH} + c.__OFFSET");
        let end = match before_ms {
            None => format!("MAX({place})"),
            Some(ms) => format!(
                "COALESCE(MIN(IFF(COALESCE(c.__POPSINK_TS_MS, c.__SOURCE_TS_MS) < {ms}, NULL, {place})) - 1, MAX({place}))"
            ),
        };
        let topic = self.topic_of("c");
        format!(
            "SELECT {topic}, c.__PARTITION, {end} FROM {} AS c\nWHERE c.__PARTITION >= 0 AND {}\nGROUP BY 1, 2",
            self.spec.changelog(),
            meta::IS_STREAMED
        )
    }

    /// One statement, so that all of a resync's markers come at once. `ends` answer [`Self::ends_query`].
    pub fn insert_markers(&self, marker: &Marker, ends: &Rows) -> String {
        let Marker { taken_ms, position, loads, now_ms } = marker;
        let position = position.map_or("NULL".into(), |position| position.to_string());
        let row = |topic: String, partition: i32, end: i128| {
            let (epoch, offset) = (end.div_euclid(OFFSETS_IN_EPOCH), end.rem_euclid(OFFSETS_IN_EPOCH));
            format!(
                "('T', FALSE, 'resync', -1, {topic}, {partition}, {epoch}, {offset}, {position}, {taken_ms}, {}, {}, {now_ms})",
                loads.start - 1,
                loads.end - loads.start,
            )
        };
        let of_partition = |end: &Vec<Option<String>>| {
            let [Some(topic), Some(partition), Some(end)] = &end[..] else { return None };
            let topic = if self.source.shared { literal(topic) } else { "NULL".into() };
            Some(row(topic, partition.parse().ok()?, end.parse().ok()?))
        };
        let mut rows: Vec<_> = ends.data.iter().filter_map(of_partition).collect();
        rows.extend(rows.is_empty().then(|| row("NULL".into(), -1, 0)));
        format!(
            "INSERT INTO {} (__OP, __DELETED, __ORDER_HINT, __PARTITION, __TOPIC, __SOURCE_SEQ, __EPOCH, __OFFSET,\n  \
             __SOURCE_POS, __SOURCE_TS_MS, __POPSINK_TS_MS, __RUN_ID, __SNOWFLAKE_TS_MS)\nVALUES {}",
            self.spec.changelog(),
            rows.join(",\n  ")
        )
    }

    /// A query that counts the markers of copies that were taken after this time.
    pub fn later_copies_query(&self, taken_ms: i64) -> String {
        let changelog = self.spec.changelog();
        format!("SELECT COUNT(*) FROM {changelog} AS c WHERE {IS_MARKER} AND c.__SOURCE_TS_MS > {taken_ms}")
    }

    pub fn copied_rows_query(&self, loads: &std::ops::Range<i64>) -> String {
        format!("SELECT COUNT(*) FROM {} AS c WHERE {}", self.spec.changelog(), is_copied("c", loads))
    }

    /// A query that counts the keys that the copy has as they were before a change which it is about to replace.
    pub fn outdated_keys_query(&self, marker: &Marker) -> String {
        let (mut steps, key) = (Steps::default(), self.identity().partition());
        let is_copied = is_copied("r", &marker.loads);
        let rows = subquery(&self.changelog_keys("c.__OP <> 'T'"));
        let sql = format!(
            "SELECT r.*, MAX(IFF({is_copied}, r.__HASH, NULL)) OVER (PARTITION BY {key}) AS __sink_copied\n\
             FROM {rows} AS r WHERE {is_copied} OR r.__PARTITION >= 0 AND r.__POPSINK_TS_MS < {}",
            marker.taken_ms
        );
        let rows = steps.add("copied", sql);
        let last_same = "MAX(IFF(r.__OP <> 'D' AND r.__HASH = r.__sink_copied, r.__sink_place, NULL))";
        // A snapshot row shows no change, and a migration gives the same row another hash.
        let last_change = "MAX(IFF(r.__OP = 'R', NULL, r.__sink_place))";
        let sql = format!(
            "SELECT 1 AS one FROM {rows} AS r WHERE r.__PARTITION >= 0\n\
             GROUP BY {key}, {} HAVING {last_same} < {last_change}",
            list(self.partition_of("r"))
        );
        let outdated = steps.add("outdated", sql);
        steps.query(&format!("SELECT COUNT(*) FROM {outdated}"))
    }

    /// A query for when the connector sent the first row of the snapshot that ended at `ended_ms`, and when its last
    /// one landed. A snapshot's rows share their position.
    pub fn snapshot_query(&self, after_ms: Option<i64>, ended_ms: i64) -> String {
        let (changelog, after_ms) = (self.spec.changelog(), after_ms.unwrap_or(0));
        let is_read = |alias: &str| format!("{alias}.__OP = 'R' AND {alias}.__PARTITION >= 0");
        format!(
            "SELECT MIN(c.__POPSINK_TS_MS), MAX(c.__SNOWFLAKE_TS_MS) FROM {changelog} AS c\n\
             JOIN (SELECT DISTINCT e.__SOURCE_POS FROM {changelog} AS e WHERE {} AND e.__SOURCE_TS_MS = {ended_ms}) AS e\n  \
             ON c.__SOURCE_POS IS NOT DISTINCT FROM e.__SOURCE_POS\n\
             WHERE {} AND c.__SOURCE_TS_MS > {after_ms}",
            is_read("e"),
            is_read("c"),
        )
    }
}

/// Erased rows count too.
fn is_copied(alias: &str, loads: &std::ops::Range<i64>) -> String {
    let load = format!("{alias}.__POPSINK_TS_MS");
    format!(
        "({alias}.__PARTITION = -1 AND {alias}.__OP <> 'T' AND {load} >= {} AND {load} < {})",
        loads.start, loads.end
    )
}
