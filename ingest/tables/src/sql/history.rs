//! Every version of every row, from the whole changelog.

use snowsink_model::ColumnType;

use super::identity::{Identity, Matching};
use super::model::Model;
use super::text::{SO_FAR, Steps, ident, list};
use super::truncates::Truncates;
use crate::columns::Described;

const VALIDITY: [(&str, ColumnType); 3] = [
    ("__VALID_FROM", ColumnType::TimestampNtz),
    ("__VALID_TO", ColumnType::TimestampNtz),
    ("__IS_CURRENT", ColumnType::Boolean),
];

impl Model<'_> {
    pub fn history_columns(&self) -> Vec<Described> {
        let validity = VALIDITY.iter().map(|(name, ty)| Described::metadata(name, *ty));
        self.carried().chain(validity).collect()
    }

    pub fn history_query(&self) -> String {
        let steps = &mut Steps::default();
        let changes = self.all_changes(steps, Truncates::All);
        let columns = list(self.carried().map(|column| format!("r.{}", ident(column.name()))));
        let instant = |ms: &str| format!("TO_TIMESTAMP_NTZ(r.{ms}::BIGINT, 3)");
        let (from, to) = (instant("__sink_time"), instant("__sink_to"));
        let row = self.row();
        let (mut carried, mut parts) = (None, Vec::new());
        for (at, identity) in self.identities.iter().enumerate() {
            let ordered = self.ordered(steps, &changes, at, carried);
            let versions = self.versions(steps, ordered, identity);
            // The versions that are current when the key changes go on under the next.
            carried = Some(format!("SELECT {row} FROM {versions} AS r WHERE r.__sink_to IS NULL"));
            let has_ended =
                if at + 1 < self.identities.len() { " WHERE r.__sink_to IS NOT NULL" } else { "" };
            parts.push(format!(
                "SELECT {columns},\n  {from} AS __VALID_FROM, {to} AS __VALID_TO, r.__sink_to IS NULL AS __IS_CURRENT\n\
                 FROM {versions} AS r{has_ended}"
            ));
        }
        steps.query(&parts.join("\nUNION ALL\n"))
    }

    /// The ordered rows that make a version, which lasts from `__sink_time` to `__sink_to`.
    fn versions(&self, steps: &mut Steps, ordered: String, identity: &Identity) -> String {
        let rows = self.with_last_values(steps, ordered, identity);
        let until = if self.has_until() { "r.__sink_until" } else { "NULL::NUMBER" };
        let (rows, from, next) = match &identity.matching {
            Matching::Newest => {
                (self.started(steps, &rows, identity, until), "r.__sink_from", "r.__sink_next")
            }
            Matching::Copies(exact) => {
                (self.matched(steps, &rows, identity, exact), "r.__sink_time", "r.__sink_ended")
            }
            Matching::Count => {
                (self.matched(steps, &rows, identity, &identity.columns), "r.__sink_time", "r.__sink_ended")
            }
        };
        let row =
            self.row_of(|name| if name == "__sink_time" { Some(from.into()) } else { self.filled(name) });
        let to = format!("GREATEST(LEAST(COALESCE({next}, {until}), COALESCE({until}, {next})), {from})");
        // Some engines take the greatest of what is not null.
        let to = format!("IFF({next} IS NULL AND {until} IS NULL, NULL, {to})");
        let sql = format!("SELECT {row},\n  {to} AS __sink_to\nFROM {rows} AS r WHERE r.__OP <> 'D'");
        steps.add("versions", sql)
    }

    /// Leaves out the changes that change nothing, and gives the others `__sink_from` and `__sink_next`.
    fn started(&self, steps: &mut Steps, input: &str, identity: &Identity, until: &str) -> String {
        let key = format!("PARTITION BY {} ORDER BY r.__sink_order", identity.partition());
        let previous = |column: &str| format!("LAG({column}) OVER ({key})");
        let compared = [
            // A snapshot's clock can be ahead of the changes that follow it.
            format!(
                "IFF(r.__OP = 'R', MIN(r.__sink_time) OVER ({key} DESC {SO_FAR}), r.__sink_time) AS __sink_since"
            ),
            format!("IFF({until} IS DISTINCT FROM {0}, {0}, NULL) AS __sink_emptied", previous(until)),
            format!(
                "IFF(r.__HASH = {} AND r.__DELETED = {}\n    AND {until} IS NOT DISTINCT FROM {}\n    \
                 AND (r.__OP = 'R' OR r.__sink_time = {}), 1, 0) AS __sink_repeated",
                previous("r.__HASH"),
                previous("r.__DELETED"),
                previous(until),
                previous("r.__sink_time"),
            ),
        ];
        let rows = steps.extend("compared", input, &compared);
        // A version starts no earlier than the one before it, nor than the truncate that ended that one.
        let start = "GREATEST(r.__sink_since, COALESCE(r.__sink_emptied, r.__sink_since))";
        let sql = format!(
            "SELECT r.*, MAX({start}) OVER ({key} {SO_FAR}) AS __sink_from\nFROM {rows} AS r WHERE r.__sink_repeated = 0"
        );
        let rows = steps.add("started", sql);
        steps.extend("ended", &rows, &[format!("LEAD(r.__sink_from) OVER ({key}) AS __sink_next")])
    }
}
