//! The order of a key's changes, where their offsets do not give it.
//!
//! Changes count in the order in which they first arrived, so a resend takes the place of its original. Between
//! two snapshot rows, time and position overrule that where they agree with each other.

use snowsink_model::RESTART_GAP_MS;

use super::identity::{Identity, Matching};
use super::model::Model;
use super::text::{SO_FAR, Steps, list};
use crate::spec::Order;

/// Above every `__sink_place`.
const PLACES: &str = "10000000000000000000";

impl Model<'_> {
    /// Gives the rows of `input` their `__sink_order`, which rises from a key's oldest change to its newest.
    pub(super) fn ranked(&self, steps: &mut Steps, input: &str, identity: &Identity) -> String {
        let key = identity.partition();
        let mut rows = self.arrivals(steps, input, identity);
        if identity.matching != Matching::Newest {
            rows = self.without_repeats(steps, &rows, &key);
        }
        // After a tombstone that has no position, a resend must be applied again: it may be undoing that tombstone.
        let mut change = format!("{key}, {}", self.same_change());
        if self.source.traits.tombstones {
            let count = format!(
                "SUM(IFF(r.__ORDER_HINT = 'tombstone', 1, 0)) OVER (PARTITION BY {key} ORDER BY r.__sink_arrival {SO_FAR})"
            );
            rows = steps.extend("counted", &rows, &[format!("{count} AS __sink_tombstones")]);
            change += ", r.__sink_tombstones";
        }
        let of_change = |aggregate: &str, column: &str| {
            format!(
                "IFF(r.__SOURCE_POS IS NULL OR r.__OP = 'R', r.{column},\n    \
                 {aggregate}(r.{column}) OVER (PARTITION BY {change}))"
            )
        };
        let mut starts = vec!["r.__OP = 'R'".to_owned()];
        starts.extend(self.source.traits.tombstones.then(|| "r.__ORDER_HINT = 'tombstone'".into()));
        starts.extend(
            (identity.first_schema > 0).then(|| format!("r.__sink_schema < {}", identity.first_schema)),
        );
        let mut firsts = vec![
            format!("{} AS __sink_first", of_change("MIN", "__sink_arrival")),
            format!("IFF({}, 1, 0) AS __sink_starts", starts.join(" OR ")),
        ];
        firsts.extend(
            self.has_until().then(|| format!("{} AS __sink_removed", of_change("MAX", "__sink_until"))),
        );
        rows = steps.extend("firsts", &rows, &firsts);

        let mut order =
            Vec::from_iter(self.has_until().then(|| "IFF(r.__sink_removed IS NULL, 1, 0)".to_owned()));
        // A copy comes after the changes that it has replaced, though backfilled rows otherwise come first.
        order.extend(self.rules.resyncs.then(|| "COALESCE(r.__sink_removed, 0)".into()));
        if self.spec.order == Order::SourceTime {
            rows = self.by_time_where_it_agrees(steps, &rows, &key);
            order.push("r.__sink_segment, r.__sink_starts DESC".into());
            let ties = ["COALESCE(r.__EPOCH, 0)", "r.__PARTITION"]
                .map(|it| format!("IFF(r.__SOURCE_POS IS NULL, {it}, 0)"));
            let columns = ["r.__sink_time", "r.__SOURCE_POS", "r.__SOURCE_SEQ", &ties[0], &ties[1]];
            order.extend(columns.map(|it| format!("IFF(r.__sink_agrees, {it}, NULL) NULLS FIRST")));
        }
        order.push("r.__sink_first, r.__sink_arrival, r.__sink_place".into());
        let row = self.row_of(|name| (name == "__sink_until").then(|| "r.__sink_removed".into()));
        let rank = format!("ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY\n    {})", order.join(",\n    "));
        let ranked =
            steps.add("ranked", format!("SELECT {row},\n  {rank} AS __sink_order\nFROM {rows} AS r"));
        match self.rules.key_updates && identity.matching == Matching::Newest {
            true => self.without_displaced(steps, &ranked, &key),
            false => ranked,
        }
    }

    /// What a change and its resend have in common.
    pub(super) fn same_change(&self) -> String {
        let topic = if self.source.shared { format!("{}, ", self.topic_of("r")) } else { String::new() };
        format!("{topic}r.__sink_time, r.__SOURCE_POS, r.__SOURCE_SEQ, r.__OP = 'R'")
    }

    /// `__sink_arrival` follows the offsets within a partition, and the connector's clock between partitions.
    fn arrivals(&self, steps: &mut Steps, input: &str, identity: &Identity) -> String {
        let (key, mut rows, mut arrival) =
            (identity.partition(), input.to_owned(), "r.__sink_place".to_owned());
        if self.rules.scattered_keys {
            // Several connectors share no clock and no log.
            let clock = match self.source.shared || self.spec.order == Order::Log {
                true => "r.__sink_time",
                false => "r.__POPSINK_TS_MS NULLS FIRST",
            };
            // A snapshot can share its position with the first change after it.
            let sent = format!(
                "ROW_NUMBER() OVER (PARTITION BY {key}\n    \
                 ORDER BY {clock}, r.__SOURCE_POS NULLS FIRST, r.__OP <> 'R', r.__sink_time, r.__PARTITION, r.__sink_place)"
            );
            rows = steps.extend("sent", &rows, &[format!("{sent} AS __sink_sent")]);
            let partition = list(self.partition_of("r"));
            arrival = format!(
                "MAX(r.__sink_sent) OVER (PARTITION BY {key}, {partition} ORDER BY r.__sink_place {SO_FAR})\n    \
                 * {PLACES} + r.__sink_place"
            );
        }
        if identity.first_schema > 0 {
            arrival = format!("IFF(r.__sink_schema < {}, -1, {arrival})", identity.first_schema);
        }
        if self.rules.backfills {
            arrival = format!("IFF(r.__PARTITION < 0, r.__SNOWFLAKE_TS_MS - 100000000000000, {arrival})");
        }
        steps.extend("arrived", &rows, &[format!("{arrival} AS __sink_arrival")])
    }

    /// Adds `__sink_segment`, which each snapshot row starts anew, and `__sink_agrees`.
    fn by_time_where_it_agrees(&self, steps: &mut Steps, input: &str, key: &str) -> String {
        let segment = format!(
            "SUM(r.__sink_starts) OVER (PARTITION BY {key}\n    \
             ORDER BY r.__sink_first, r.__sink_arrival, r.__sink_place {SO_FAR}) AS __sink_segment"
        );
        let rows = steps.extend("segments", input, &[segment]);
        let changes = format!("PARTITION BY {key}, r.__sink_segment, r.__sink_starts");
        let by_position = format!("OVER ({changes} ORDER BY r.__SOURCE_POS, r.__SOURCE_SEQ, r.__sink_time)");
        let is_known = "IFF(r.__SOURCE_POS IS NULL, 0, 1)";
        let conflict = format!(
            "IFF(r.__sink_time < LAG(r.__sink_time) {by_position}\n    \
             OR {is_known} <> LAG({is_known}) {by_position}, 1, 0) AS __sink_conflict"
        );
        let rows = steps.extend("conflicts", &rows, &[conflict]);
        let agrees = format!("MAX(r.__sink_conflict) OVER ({changes}) = 0 AS __sink_agrees");
        steps.extend("agreed", &rows, &[agrees])
    }

    /// In a swap, a row takes a key before the one that had it lets go. That delete is not the newcomer's.
    fn without_displaced(&self, steps: &mut Steps, input: &str, key: &str) -> String {
        let last = |value: &str| {
            format!(
                "LAG(IFF(r.__OP = 'D', NULL, {value})) IGNORE NULLS OVER (PARTITION BY {key} ORDER BY r.__sink_order)"
            )
        };
        let is_whole: String =
            self.rules.placeholders.iter().map(|at| format!(" AND NOT r.__sink_unsent{at}")).collect();
        // A migration gives the same row another hash.
        let schema =
            ["r.__SCHEMA_ID"].into_iter().chain(self.compares_schema_places().then_some("r.__sink_schema"));
        let same_schema: String = schema.map(|part| format!("\n  AND {part} = {}", last(part))).collect();
        let is_kept = format!(
            "NOT COALESCE(r.__OP = 'D' AND r.__ORDER_HINT = 'key_update'\n  \
               AND r.__sink_time = {}\n  AND r.__HASH <> {}{same_schema}, FALSE)",
            last(&format!("IFF(r.__OP = 'C'{is_whole}, r.__sink_time, -1)")),
            last("r.__HASH"),
        );
        steps.qualify("kept", input, &is_kept)
    }

    /// Without a key, a change that came twice would count twice. Identical rows can share a position, so a
    /// repeat is one that another run of the connector sent.
    fn without_repeats(&self, steps: &mut Steps, input: &str, key: &str) -> String {
        let change = format!("PARTITION BY {key}, r.__HASH, r.__OP, {}", self.same_change());
        let first = |value: &str| format!("FIRST_VALUE({value}) OVER ({change} ORDER BY r.__sink_arrival)");
        let is_late = "IFF(r.__ORDER_HINT = 'late', 1, 0)";
        let copy =
            format!("ROW_NUMBER() OVER ({change}, r.__RUN_ID ORDER BY r.__sink_arrival) AS __sink_copy");
        // Identical rows of one COPY can go to two partitions, of which only one takes them for late.
        let partition = "IFF(r.__POPSINK_TS_MS IS NULL, 0, r.__PARTITION)";
        let began_late =
            format!("FIRST_VALUE({is_late}) OVER ({change}, {partition} ORDER BY r.__sink_arrival)");
        let is_later_run = format!(
            "(r.__RUN_ID IS NULL OR {} IS NULL) AND ({is_late} <> {began_late}\n    \
             OR r.__POPSINK_TS_MS - {} >= {RESTART_GAP_MS}) AS __sink_later_run",
            first("r.__RUN_ID"),
            first("r.__POPSINK_TS_MS"),
        );
        let rows = steps.extend("numbered", input, &[copy, is_later_run]);
        let is_original = format!(
            "r.__SOURCE_POS IS NULL OR r.__OP = 'R' OR r.__sink_stored\n  \
             OR NOT COALESCE(r.__sink_later_run, FALSE)\n    \
               AND ROW_NUMBER() OVER ({change}, r.__sink_copy ORDER BY r.__sink_arrival) = 1"
        );
        let rows = steps.qualify("once", &rows, &is_original);
        if self.rules.backfills { self.without_backfilled_twice(steps, &rows, key) } else { rows }
    }

    /// An export has the rows that an earlier one had, and those that the stream brought before it.
    fn without_backfilled_twice(&self, steps: &mut Steps, input: &str, key: &str) -> String {
        let same = format!("PARTITION BY {key}, r.__HASH");
        let (mut input, mut is_export, mut is_counted) =
            (input.to_owned(), "r.__PARTITION < 0".to_owned(), "r.__PARTITION >= 0".to_owned());
        if self.rules.resyncs {
            // A resync's copy is exact, so its rows count as streamed ones do.
            input = self.without_unfinished_copies(steps, &input);
            is_export += " AND r.__SOURCE_POS IS NULL";
            is_counted = format!("NOT ({is_export})");
        }
        let loaded = format!("MAX(IFF({is_export}, r.__POPSINK_TS_MS, NULL)) OVER ({same}) AS __sink_loaded");
        let rows = steps.extend("loaded", &input, &[loaded]);
        // The files of one backfill begin a millisecond apart.
        let is_latest = format!("r.__POPSINK_TS_MS > r.__sink_loaded - {RESTART_GAP_MS}");
        let is_live = if self.has_until() { " AND r.__sink_until IS NULL" } else { "" };
        let exports_first = if self.rules.resyncs { "r.__SOURCE_POS NULLS FIRST, " } else { "" };
        let is_new = format!(
            "{is_counted} OR r.__sink_loaded IS NULL OR {is_latest}\n  \
             AND ROW_NUMBER() OVER ({same} ORDER BY r.__PARTITION, {exports_first}r.__POPSINK_TS_MS DESC, r.__OFFSET)\n    \
               > SUM(IFF({is_counted} AND r.__OP <> 'D' AND r.__sink_time <= r.__sink_loaded{is_live}, 1, 0))\n      \
                 OVER ({same})"
        );
        steps.qualify("once", &rows, &is_new)
    }
}
