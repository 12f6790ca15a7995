//! The values that TOAST placeholders stand for.

use itertools::Itertools;

use super::identity::{Identity, Matching};
use super::model::Model;
use super::text::{Steps, list};

impl Model<'_> {
    /// Select items that give a row `r` each field's last real value, and whether there is one. They share the
    /// window `over`, which runs from the newest change to the oldest.
    pub(super) fn last_values(&self, over: &str) -> Vec<String> {
        let items = |at: &usize| {
            let value = format!("r.{}", self.fields[*at].quoted());
            let last =
                |sent: &str| format!("LEAD(IFF(r.__sink_unsent{at}, NULL, {sent})) IGNORE NULLS {over}");
            let is_known = last(&format!("IFF({value} IS NULL OR r.__OP = 'D', 0, 1)"));
            [format!("{} AS __sink_last{at}", last(&value)), format!("{is_known} AS __sink_known{at}")]
        };
        self.rules.placeholders.iter().flat_map(items).collect()
    }

    /// What a column of the form becomes after [`Self::last_values`]. A field stays unsent if no value was found.
    pub(super) fn filled(&self, name: &str) -> Option<String> {
        if let Some(at) = name.strip_prefix("__sink_unsent") {
            return Some(format!("(r.{name} AND r.__sink_known{at} IS NULL)"));
        }
        let at = self.rules.placeholders.iter().find(|at| self.fields[**at].quoted() == name)?;
        Some(format!(
            "IFF(r.__sink_unsent{at}, IFF(r.__sink_known{at} = 1, r.__sink_last{at}, NULL), r.{name})"
        ))
    }

    /// Adds [`Self::last_values`] to ordered rows.
    pub(super) fn with_last_values(&self, steps: &mut Steps, input: String, identity: &Identity) -> String {
        if self.rules.placeholders.is_empty() {
            return input;
        }
        let (rows, over) = match self.rules.placeholders_across_keys {
            true => self.across_keys(steps, &input, identity),
            false => (input, identity.newest_first()),
        };
        steps.extend("filled", &rows, &self.last_values(&over))
    }

    /// What the delete and the create of one key update have in common.
    pub(super) fn key_update_of(&self, alias: &str, identity: &Identity) -> String {
        let record = self.record_of(alias).join(" || ':' || ");
        match identity.matching {
            Matching::Newest => {
                format!("COALESCE({alias}.__sink_time || '/' || {alias}.__SOURCE_POS, {record})")
            }
            _ => record,
        }
    }

    /// Follows each row through its key updates. Gives the rows, and a window over each one's whole life.
    fn across_keys(&self, steps: &mut Steps, input: &str, identity: &Identity) -> (String, String) {
        let over = identity.newest_first();
        let update = self.key_update_of("r", identity);
        let unsent = self.rules.placeholders.iter().map(|at| format!("r.__sink_unsent{at}")).join(" OR ");
        let is_moved = format!("r.__OP = 'C' AND ({unsent})");
        // The update by which the row came to this key, and that by which it left.
        let came = format!("CASE WHEN {is_moved} THEN {update} WHEN r.__OP IN ('C', 'R') THEN '' END");
        let left = format!("IFF(r.__OP = 'D', {update}, NULL)");
        // Before a create, the key was another row's, which a truncate may have removed with no delete.
        let next = format!("CASE r.__OP WHEN 'D' THEN {update} WHEN 'C' THEN '' END");
        let came = format!("COALESCE({came},\n    LEAD({came}) IGNORE NULLS {over}) AS __sink_came");
        let left = format!("COALESCE({left},\n    LAG({next}) IGNORE NULLS {over}) AS __sink_left");
        let rows = steps.extend("stays", input, &[came, left]);
        let moves = format!(
            "SELECT d.__sink_left AS move, MAX(d.__sink_came) AS previous\n\
             FROM {rows} AS r JOIN {rows} AS d ON d.__sink_left = r.__sink_came\n\
             WHERE {is_moved} AND d.__OP = 'D'\nGROUP BY d.__sink_left HAVING MIN(d.__HASH) = MAX(d.__HASH)"
        );
        let moves = steps.add("moves", moves);
        steps.is_recursive = true;
        let chains = steps.next_name("chains");
        let sql = format!(
            "SELECT m.move, m.move AS chain, 1::INTEGER AS hops\n\
             FROM {moves} AS m LEFT JOIN {moves} AS p ON p.move = m.previous WHERE p.move IS NULL\n\
             UNION ALL\n\
             SELECT m.move, p.chain, p.hops + 1 FROM {chains} AS p JOIN {moves} AS m ON m.previous = p.move"
        );
        steps.add("chains", sql);
        let chained = format!(
            "SELECT r.*, COALESCE(a.chain, b.chain) AS __sink_chain, COALESCE(a.hops, b.hops - 1, 0) AS __sink_hops\n\
             FROM {rows} AS r LEFT JOIN {chains} AS a ON a.move = r.__sink_came\n  \
             LEFT JOIN {chains} AS b ON b.move = r.__sink_left"
        );
        let rows = steps.add("chained", chained);
        let stay = identity.parts("r").into_iter().chain(["r.__sink_left".into()]);
        let life = list(stay.map(|part| format!("IFF(r.__sink_chain IS NULL, {part}, NULL)")));
        let life = format!("DENSE_RANK() OVER (ORDER BY r.__sink_chain, {life}) AS __sink_life");
        let rows = steps.extend("lives", &rows, &[life]);
        (rows, "OVER (PARTITION BY r.__sink_life ORDER BY r.__sink_hops DESC, r.__sink_order DESC)".into())
    }
}
