//! Which rows a truncate has removed. A full snapshot of a table without a key counts as one, and so does the marker
//! of a resync.

use snowsink_model::{Key, meta};

use super::model::Model;
use super::rows::Clocks;
use super::text::{Steps, aliased, all_equal, is_first, list, place};

/// Which truncates to look at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Truncates {
    /// Enough to tell whether a row was removed.
    Last,
    /// Enough to tell when.
    All,
}

/// A step that lists truncates.
pub(super) struct TruncateList {
    pub step: String,
    /// It has exactly one row: the last truncate's place and time, or nulls.
    is_one_row: bool,
}

const BY_PLACE: &str = "r.__sink_place < t.__sink_place";

impl Model<'_> {
    fn has_snapshot_starts(&self) -> bool {
        self.key == Key::Hash || self.has_changed_key()
    }

    /// Whether the row of `alias`, which is in the changelog's form or in that of `rows`, empties the table.
    pub(super) fn is_truncate(&self, alias: &str, hint: &str) -> String {
        // Only a truncate has no hash, so Snowflake skips every micro-partition without one by its null count.
        // It could not by `__OP`, as 'T' lies between 'R' and 'U'.
        let truncate = format!("{alias}.__HASH IS NULL AND {alias}.__OP = 'T'");
        match self.has_snapshot_starts() {
            true => format!("({truncate} OR {hint} IN ('snapshot', 'snapshot_first'))"),
            false => truncate,
        }
    }

    /// The truncates among `rows`, which are the changelog or its new rows.
    pub(super) fn truncates(&self, steps: &mut Steps, rows: &str, which: Truncates) -> TruncateList {
        let hint = self.read(meta::ORDER_HINT);
        let columns = [meta::OP, meta::TOPIC, meta::PARTITION, meta::SOURCE_POS, meta::ORDER_HINT];
        let columns = columns.into_iter().chain([meta::POPSINK_TS_MS, meta::SNOWFLAKE_TS_MS]);
        let columns = Vec::from_iter(columns.chain(self.rules.resyncs.then_some(meta::SOURCE_SEQ)));
        let value = |name: &str| match name {
            // The first row of a snapshot still empties the table after its values have gone.
            meta::OP if self.rules.erasures => "IFF(c.__OP = 'E', 'R', c.__OP)".into(),
            _ => self.read(name),
        };
        let sql = format!(
            "SELECT {},\n  COALESCE(c.__SOURCE_TS_MS, 0) AS __sink_time, {} AS __sink_place\nFROM {rows} AS c\nWHERE {}",
            list(columns.iter().map(|name| aliased(value(name), name))),
            place(&self.read(meta::EPOCH)),
            self.is_truncate("c", &hint),
        );
        let mut step = steps.add("truncates", sql);
        if self.ranks() || self.source.traits.several_partitions {
            // One that was sent again removes nothing that came in between.
            let same = format!("{}, r.__sink_time, r.__SOURCE_POS, r.__OP", self.topic_of("r"));
            let first = is_first(&same, "r.__POPSINK_TS_MS, r.__sink_place");
            let marker = if self.rules.resyncs { " OR r.__ORDER_HINT = 'resync'" } else { "" };
            let is_original = format!("r.__SOURCE_POS IS NULL OR r.__OP = 'R'{marker} OR {first}");
            step = steps.qualify("truncates", &step, &is_original);
        }
        let is_one_row = which == Truncates::Last && self.is_truncated() == BY_PLACE;
        if is_one_row {
            let last = "MAX(r.__sink_place) AS __sink_place, MAX(r.__sink_time) AS __sink_time";
            step = steps.add("truncates", format!("SELECT {last} FROM {step} AS r"));
        } else if which == Truncates::Last {
            let mut alike = format!("{}, r.__OP, r.__ORDER_HINT", list(self.partition_of("r")));
            let mut newest = "r.__sink_place DESC".to_owned();
            if self.rules.resyncs {
                alike += ", IFF(r.__PARTITION < 0, r.__SOURCE_SEQ, 0)";
                newest.insert_str(0, "IFF(r.__PARTITION < 0, r.__POPSINK_TS_MS, 0) DESC, ");
            }
            step = steps.qualify("truncates", &step, &is_first(&alike, &newest));
        }
        if self.rules.resyncs {
            step = self.around_copies(steps, &step, &columns);
        }
        TruncateList { step, is_one_row }
    }

    /// Gives the rows of `input` their `__sink_until`, if the table has that.
    pub(super) fn mark_truncated(
        &self,
        steps: &mut Steps,
        input: String,
        truncates: Option<&TruncateList>,
    ) -> String {
        let Some(TruncateList { step: truncates, is_one_row }) = truncates else {
            let none = ["NULL::NUMBER AS __sink_until".to_owned()];
            return if self.has_until() { steps.extend("marked", &input, &none) } else { input };
        };
        if *is_one_row {
            let until = format!("IFF({BY_PLACE}, t.__sink_time, NULL) AS __sink_until");
            let sql = format!("SELECT r.*, {until}\nFROM {input} AS r CROSS JOIN {truncates} AS t");
            return steps.add("marked", sql);
        }
        self.join_truncates(steps, &input, truncates)
    }

    /// Gives the rows of `input` their `__sink_until` from any number of truncates.
    pub(super) fn join_truncates(&self, steps: &mut Steps, input: &str, truncates: &str) -> String {
        // A dynamic table's outer join takes only equalities.
        let mut row = self.record_of("r");
        row.push("r.__sink_place".into());
        let names: Vec<_> = (1..=row.len()).map(|n| format!("__sink_part{n}")).collect();
        let removed = format!(
            "SELECT {}, MIN(t.__sink_time) AS __sink_until\nFROM {input} AS r JOIN {truncates} AS t ON {}\nGROUP BY {}",
            list(row.iter().zip(&names).map(|(part, name)| format!("{part} AS {name}"))),
            self.is_truncated(),
            row.join(", "),
        );
        let removed = steps.add("removed", removed);
        let same = all_equal(row, names.iter().map(|name| format!("x.{name}")).collect());
        let sql = format!("SELECT r.*, x.__sink_until\nFROM {input} AS r LEFT JOIN {removed} AS x ON {same}");
        steps.add("marked", sql)
    }

    /// Whether the truncate `t` removes the row `r`.
    pub(super) fn is_truncated(&self) -> String {
        let is_elsewhere = self.source.traits.several_partitions || self.is_unsurveyed();
        let (row, truncate, mut cases) = (Clocks::of("r"), Clocks::of("t"), Vec::new());
        if self.rules.resyncs {
            cases.push(format!("WHEN t.__ORDER_HINT = 'resync' THEN {}", self.is_replaced()));
        }
        if self.rules.backfills {
            cases.push("WHEN r.__PARTITION < 0 THEN r.__SNOWFLAKE_TS_MS <= t.__SNOWFLAKE_TS_MS".into());
        }
        if self.source.shared {
            cases.push(format!("WHEN {} <> {} THEN FALSE", self.topic_of("r"), self.topic_of("t")));
        }
        if self.has_snapshot_starts() && (self.ranks() || is_elsewhere) {
            // A transaction that was open during the snapshot looks older than it, so only their arrival tells.
            cases.push(format!(
                "WHEN t.__OP = 'R' AND r.__PARTITION = t.__PARTITION THEN {BY_PLACE}\n  \
                 WHEN t.__OP = 'R' THEN r.__POPSINK_TS_MS < t.__POPSINK_TS_MS AND (r.__OP <> 'R'\n    \
                   OR t.__ORDER_HINT = 'snapshot_first' OR r.__SOURCE_POS <> t.__SOURCE_POS)"
            ));
        }
        if self.ranks() || is_elsewhere {
            cases.push(row.agreeing(&truncate));
        }
        let last = match is_elsewhere {
            true => format!(
                "WHEN r.__PARTITION = t.__PARTITION THEN {BY_PLACE}\n  {}",
                row.disagreeing(&truncate)
            ),
            false if cases.is_empty() => return BY_PLACE.into(),
            false => format!("ELSE {BY_PLACE}"),
        };
        format!("CASE\n  {}\n  {last} END", cases.join("\n  "))
    }
}
