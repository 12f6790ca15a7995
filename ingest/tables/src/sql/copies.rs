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
            return pair(steps, input, &format!("{content}{until}"), "", |ended, _| {
                vec![format!("{ended} AS __sink_ended")]
            });
        }
        // A before-image that lacks a value finds no copy, and then takes one that agrees in all else.
        let rows = pair(
            steps,
            input,
            &format!("{content}, {}{until}", identity.partition()),
            "1",
            |ended, before| {
                vec![
                    format!("{ended} AS __sink_ended1"),
                    format!("IFF(r.__OP = 'D', {before}, {ended}) IS NOT NULL AS __sink_paired"),
                ]
            },
        );
        pair(steps, &rows, &format!("{}{until}, r.__sink_paired", identity.partition()), "2", |ended, _| {
            vec![format!("IFF(r.__sink_paired, r.__sink_ended1, {ended}) AS __sink_ended")]
        })
    }

    /// Picks the newest of each content's ordered rows, with `__sink_copies`. A delete that finds none takes none.
    pub(super) fn counted(&self, steps: &mut Steps, input: &str, identity: &Identity) -> String {
        let content = identity.partition();
        let newest_first = format!("PARTITION BY {content} ORDER BY r.__sink_order DESC");
        let copies = if self.has_until() { "IFF(r.__sink_until IS NULL, r.__COUNT, 0)" } else { "r.__COUNT" };
        let rows = steps.extend(
            "summed",
            input,
            [format!("SUM({copies}) OVER ({newest_first} {SO_FAR}) AS __sink_sum")],
        );
        let sql = format!(
            "SELECT r.*, GREATEST(MAX(r.__sink_sum) OVER (PARTITION BY {content}), 0) AS __sink_copies\n\
             FROM {rows} AS r\nQUALIFY ROW_NUMBER() OVER ({newest_first}) = 1"
        );
        steps.add("counted", sql)
    }
}

/// An insert that makes the nth copy and the delete that takes the nth follow each other at level n.
/// `columns` is given the time of the next row at a row's level, and of the one before.
fn pair(
    steps: &mut Steps,
    input: &str,
    content: &str,
    pass: &str,
    columns: impl Fn(&str, &str) -> Vec<String>,
) -> String {
    let level = format!(
        "SUM(IFF(r.__OP = 'D', -1, 1)) OVER (PARTITION BY {content} ORDER BY r.__sink_order {SO_FAR})\n    \
         + IFF(r.__OP = 'D', 1, 0) AS __sink_level{pass}"
    );
    let rows = steps.extend("levels", input, [level]);
    let time = format!(
        "(r.__sink_time) OVER (PARTITION BY {content}, r.__sink_level{pass} ORDER BY r.__sink_order)"
    );
    steps.extend("paired", &rows, columns(&format!("LEAD{time}"), &format!("LAG{time}")))
}
