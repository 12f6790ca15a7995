//! The old changelog rows that neither a rebuild nor a resume needs.
//!
//! Of a key's old rows the last stays, even if it is a delete, and so do those whose values later rows inherit.
//! Without a key, a content goes as a whole once no row has it. Each partition keeps its last old row, by which
//! `verify` knows how far rows may be missing.

use super::identity::{Identity, Matching};
use super::model::Model;
use super::text::{SO_FAR, Steps, all_equal, ident, list, subquery};
use super::truncates::Truncates;

impl Model<'_> {
    /// Deletes the rows that landed before this time and are not needed.
    pub fn compaction(&self, before_ms: i64) -> String {
        let mut steps = Steps::default();
        let unneeded = self.unneeded(&mut steps, before_ms);
        format!(
            "MERGE INTO {} AS c USING {} AS x ON {}\nWHEN MATCHED THEN DELETE",
            self.spec.changelog(),
            subquery(&steps.query(&format!("SELECT * FROM {unneeded}"))),
            self.is_listed(),
        )
    }

    /// A query that counts the rows of `T` that a rebuild would make otherwise after [`Self::compaction`]. `None` where
    /// each key's last row is all that counts.
    pub fn compaction_trial(&self, before_ms: i64) -> Option<String> {
        if self.is_plain() {
            return None;
        }
        let steps = &mut Steps::default();
        let (changelog, unneeded) = (self.spec.changelog().to_string(), self.unneeded(steps, before_ms));
        let kept = format!(
            "SELECT c.* FROM {changelog} AS c LEFT JOIN {unneeded} AS x ON {} WHERE x.__sink_part1 IS NULL",
            self.is_listed()
        );
        let kept = steps.add("compacted", kept);
        let columns = list(self.columns().iter().map(|column| format!("r.{}", ident(column.name()))));
        let filter = if self.rules.soft_deletes { "" } else { " WHERE NOT r.__DELETED" };
        let sides = [(changelog, 1), (kept, -1)].map(|(rows, side)| {
            let changes = self.changes_among(steps, &rows, Truncates::Last);
            format!(
                "SELECT {columns}, {side} AS __sink_side FROM {} AS r{filter}",
                self.latest(steps, &changes, None)
            )
        });
        let both = steps.add("compared", sides.join("\nUNION ALL\n"));
        let changed =
            format!("SELECT 1 AS one FROM {both} AS r GROUP BY {columns} HAVING SUM(r.__sink_side) <> 0");
        let changed = steps.add("changed", changed);
        Some(steps.query(&format!("SELECT COUNT(*) FROM {changed}")))
    }

    /// What tells a changelog row from every other but its own repeats.
    pub(super) fn row_id(&self, alias: &str) -> Vec<String> {
        let mut parts = self.record_of(alias);
        parts.push(format!("IFF({alias}.__OP = 'D', 0, 1)"));
        parts
    }

    /// A select list of [`Self::row_id`] for the rows `r`, under the names that [`Self::is_listed`] expects.
    pub(super) fn named_row_id(&self) -> String {
        list(self.row_id("r").iter().zip(1..).map(|(part, n)| format!("{part} AS __sink_part{n}")))
    }

    /// Whether the changelog row `c` is the change that `x` names.
    pub(super) fn is_listed(&self) -> String {
        let parts = self.row_id("c");
        let names = (1..=parts.len()).map(|n| format!("x.__sink_part{n}")).collect();
        format!("c.__OP NOT IN ('T', 'E') AND {}", all_equal(parts, names))
    }

    fn unneeded(&self, steps: &mut Steps, before_ms: i64) -> String {
        let changes = self.all_changes(steps, Truncates::Last);
        let is_old = format!("COALESCE(r.__SNOWFLAKE_TS_MS, 0) < {before_ms}");
        let is_last = format!(
            "r.__PARTITION >= 0 AND r.__OFFSET = MAX(IFF({is_old}, r.__OFFSET, -1))\n    \
             OVER (PARTITION BY {}, COALESCE(r.__EPOCH, 0))",
            list(self.partition_of("r"))
        );
        let mut parts = Vec::new();
        for (at, identity) in self.identities.iter().enumerate() {
            let (rows, is_unneeded) = match identity.matching {
                Matching::Newest => {
                    let ordered = self.ordered(steps, &changes, at, None);
                    self.superseded(steps, ordered, identity, &is_old)
                }
                // Its rows may be those that later ones are matched with, or take their values from.
                _ if self.has_changed_key()
                    || !self.rules.placeholders.is_empty()
                    || self.rules.soft_deletes =>
                {
                    (changes.clone(), "FALSE".into())
                }
                _ => self.of_dead_contents(steps, &changes, &format!("{is_old} AND NOT ({is_last})")),
            };
            let has_other_periods = self.has_changed_key() && identity.matching != Matching::Newest;
            let filter = if has_other_periods { " WHERE FALSE" } else { "" };
            parts.push(format!(
                "SELECT {},\n  IFF({is_old} AND NOT ({is_last})\n    AND {is_unneeded}, 1, 0) AS __sink_unneeded\n\
                 FROM {rows} AS r{filter}",
                self.named_row_id()
            ));
        }
        let judged = steps.add("judged", parts.join("\nUNION ALL\n"));
        let id = list((1..=self.row_id("r").len()).map(|n| format!("r.__sink_part{n}")));
        steps.add(
            "unneeded",
            format!("SELECT {id} FROM {judged} AS r GROUP BY {id} HAVING MIN(r.__sink_unneeded) = 1"),
        )
    }

    /// The ordered rows, and the condition for one that a later old row of its key makes needless.
    fn superseded(
        &self,
        steps: &mut Steps,
        ordered: String,
        identity: &Identity,
        is_old: &str,
    ) -> (String, String) {
        let (key, rules) = (identity.partition(), &self.rules);
        let (mut rows, mut stay, mut conditions) = (ordered, key.clone(), Vec::new());
        // The values before each delete may live on under another key, whose create may not have landed yet.
        let values_move = rules.placeholders_across_keys || self.source.traits.deletes_with_new_key;
        if values_move {
            let deletes = format!(
                "SUM(IFF(r.__OP = 'D', 1, 0)) OVER (PARTITION BY {key} ORDER BY r.__sink_order DESC {SO_FAR})"
            );
            rows = steps.extend("stays", &rows, &[format!("{deletes} AS __sink_stay")]);
            stay += ", r.__sink_stay";
            conditions.push("r.__OP NOT IN ('C', 'D')".to_owned());
        }
        let sent = rules.placeholders.iter().map(|at| format!(" AND NOT r.__sink_unsent{at}"));
        let mut kinds: Vec<_> = std::iter::once(String::new()).chain(sent).collect();
        if rules.soft_deletes || values_move {
            kinds.extend(kinds.clone().into_iter().map(|kind| kind + " AND r.__OP <> 'D'"));
        }
        conditions.extend(kinds.iter().map(|kind| {
            format!(
                "r.__sink_order IS DISTINCT FROM MAX(IFF({is_old}{kind}, r.__sink_order, NULL)) OVER (PARTITION BY {stay})"
            )
        }));
        let mut is_unneeded = conditions.join("\n    AND ");
        if self.has_until() && !rules.soft_deletes && !values_move {
            let is_removed = format!("IFF({is_old} AND r.__sink_until IS NOT NULL, 1, 0)");
            is_unneeded = format!("({is_unneeded}\n    OR MIN({is_removed}) OVER (PARTITION BY {key}) = 1)");
        }
        if self.ranks() {
            // A late row may be a replayed dead letter, which would count as outstanding again. Its original places it.
            is_unneeded += &format!(
                "\n    AND MAX(IFF(r.__ORDER_HINT = 'late', 1, 0)) OVER (PARTITION BY {key}, {}) = 0",
                self.same_change()
            );
        }
        if self.rules.truncates {
            is_unneeded += "\n    AND COALESCE(r.__ORDER_HINT, '') NOT IN ('snapshot', 'snapshot_first')";
        }
        (rows, is_unneeded)
    }

    /// The changes, and the condition for one whose content no row has any more and whose other changes `may_go`.
    fn of_dead_contents(&self, steps: &mut Steps, changes: &str, may_go: &str) -> (String, String) {
        let (identity, latest) = (self.identity(), self.latest(steps, changes, None));
        let live = format!(
            "SELECT DISTINCT {}, TRUE AS __sink_hit FROM {latest} AS r WHERE NOT r.__DELETED",
            identity.named("r")
        );
        let live = steps.add("live", live);
        let unhinted = if self.ranks() || self.rules.truncates { " AND r.__ORDER_HINT IS NULL" } else { "" };
        let sql = format!(
            "SELECT r.*, IFF(k.__sink_hit IS NULL{unhinted} AND {may_go}, 1, 0) AS __sink_dead\n\
             FROM {changes} AS r LEFT JOIN {live} AS k ON {}",
            identity.is_among("r", "k")
        );
        (
            steps.add("dead", sql),
            format!("MIN(r.__sink_dead) OVER (PARTITION BY {}) = 1", identity.partition()),
        )
    }
}
