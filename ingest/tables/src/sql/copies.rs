//! The rows of a table without a key: each delete takes the newest copy that has its content.

use super::identity::Identity;
use super::model::Model;
use super::text::{SO_FAR, Steps, list};

impl Model<'_> {
    /// Gives each insert among the ordered rows `__sink_ended`, the time of its delete or null.
    /// `exact` are the columns of the whole content.
    pub(super) fn matched(
        &self,
        steps: &mut Steps,
        input: &str,
        identity: &Identity,
        exact: &[String],
    ) -> String {
        let until = if self.has_until() { ", r.__sink_until" } else { "" };
        let content = list(exact.iter().map(|column| format!("r.{column}")));
        if exact == identity.columns {
            let (rows, time) = levels(steps, input, &format!("{content}{until}"), "");
            return steps.extend("paired", &rows, &[format!("LEAD{time} AS __sink_ended")]);
        }
        // A before-image that lacks a value finds no copy, and then takes one that agrees in all else.
        let sent = identity.partition();
        let (rows, time) = levels(steps, input, &format!("{content}, {sent}{until}"), "1");
        let is_paired = format!("IFF(r.__OP = 'D', LAG{time}, LEAD{time}) IS NOT NULL AS __sink_paired");
        let rows = steps.extend("paired", &rows, &[format!("LEAD{time} AS __sink_ended1"), is_paired]);
        let (rows, time) = levels(steps, &rows, &format!("{sent}{until}, r.__sink_paired"), "2");
        let ended = format!("IFF(r.__sink_paired, r.__sink_ended1, LEAD{time}) AS __sink_ended");
        steps.extend("paired", &rows, &[ended])
    }

    /// Picks the newest of each content's ordered rows, with `__sink_copies`. A delete that finds none takes none.
    pub(super) fn counted(&self, steps: &mut Steps, input: &str, identity: &Identity) -> String {
        let content = identity.partition();
        let newest_first = format!("PARTITION BY {content} ORDER BY r.__sink_order DESC");
        let copies = if self.has_until() { "IFF(r.__sink_until IS NULL, r.__COUNT, 0)" } else { "r.__COUNT" };
        let sum = format!("SUM({copies}) OVER ({newest_first} {SO_FAR}) AS __sink_sum");
        let rows = steps.extend("summed", input, &[sum]);
        let sql = format!(
            "SELECT r.*, GREATEST(MAX(r.__sink_sum) OVER (PARTITION BY {content}), 0) AS __sink_copies\n\
             FROM {rows} AS r\nQUALIFY ROW_NUMBER() OVER ({newest_first}) = 1"
        );
        steps.add("counted", sql)
    }
}

/// An insert that makes the nth copy and the delete that takes the nth follow each other at level n.
/// Gives the rows with their level, and what follows `LEAD` or `LAG` for the time of a row's neighbour there.
fn levels(steps: &mut Steps, input: &str, content: &str, pass: &str) -> (String, String) {
    let level = format!(
        "SUM(IFF(r.__OP = 'D', -1, 1)) OVER (PARTITION BY {content} ORDER BY r.__sink_order {SO_FAR})\n    \
         + IFF(r.__OP = 'D', 1, 0) AS __sink_level{pass}"
    );
    let level_rows = format!("PARTITION BY {content}, r.__sink_level{pass} ORDER BY r.__sink_order");
    (steps.extend("levels", input, &[level]), format!("(r.__sink_time) OVER ({level_rows})"))
}
