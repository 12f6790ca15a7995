//! From a table's changes to its rows.

use itertools::Itertools;
use snowsink_model::meta;

use super::identity::{Identity, Matching};
use super::model::{COUNT, Model, metadata};
use super::text::{Steps, aliased, ident, is_first, lines, list, subquery};
use super::truncates::{TruncateList, Truncates};

impl Model<'_> {
    /// The current state, from the whole changelog.
    pub fn latest_query(&self) -> String {
        let mut steps = Steps::default();
        let latest = match self.is_plain() {
            true => steps.add("latest", self.last_rows(&self.spec.changelog().to_string())),
            false => {
                let rows = self.all_changes(&mut steps, Truncates::Last);
                self.latest(&mut steps, &rows, None)
            }
        };
        let columns = self.columns();
        let named = columns
            .iter()
            .map(|it| aliased(format!("r.{}", ident(it.name())), &ident(&self.stored_name(it.name()))));
        let filter = if self.rules.soft_deletes { "" } else { "\nWHERE NOT r.__DELETED" };
        steps.query(&format!("SELECT {}\nFROM {latest} AS r{filter}", list(named)))
    }

    /// All that a plain table needs: each key's last row among `rows`.
    pub(super) fn last_rows(&self, rows: &str) -> String {
        let key = self.identity().columns.iter().map(|column| {
            let field = self.fields.iter().find(|field| field.quoted() == *column);
            field.map_or_else(|| self.read(column), |field| field.value.clone())
        });
        let epoch = if self.is_absent(meta::EPOCH) { "" } else { "c.__EPOCH DESC NULLS LAST, " };
        let is_last = is_first(&list(key), &format!("{epoch}c.__OFFSET DESC, c.__DELETED"));
        format!("SELECT {}\nFROM {}\nQUALIFY {is_last}", self.values(), self.changes(rows))
    }

    /// The whole changelog, with truncated rows marked.
    pub(super) fn all_changes(&self, steps: &mut Steps, which: Truncates) -> String {
        self.changes_among(steps, &self.spec.changelog().to_string(), which)
    }

    /// The same for a part of the changelog.
    pub(super) fn changes_among(&self, steps: &mut Steps, part: &str, which: Truncates) -> String {
        let changelog = self.spec.changelog().to_string();
        let truncates = self.rules.truncates.then(|| self.truncates(steps, &changelog, which));
        let mut rows = self.changelog_rows(part);
        if self.ranks() && self.identities.iter().any(|identity| identity.matching != Matching::Newest) {
            rows = format!("SELECT * FROM {} AS r\nQUALIFY {}", subquery(&rows), self.is_first_of_record());
        }
        let rows = steps.add("changes", rows);
        self.mark_truncated(steps, rows, truncates.as_ref())
    }

    /// A record that was read again after `offsets set` has its rows twice. The changelog's go before that of `T`.
    pub(super) fn is_first_of_record(&self) -> String {
        let record = list(self.record_of("r"));
        is_first(&format!("{record}, r.__sink_place"), "r.__sink_stored, r.__SNOWFLAKE_TS_MS")
    }

    /// Each row as its last change left it, with `__DELETED` true if it is gone. `changes` are all there are of
    /// their keys. `in_order` is a query for other keys' changes, which have their `__sink_order`.
    pub(super) fn latest(&self, steps: &mut Steps, changes: &str, in_order: Option<String>) -> String {
        let mut carried = None;
        for at in 0..self.identities.len() - 1 {
            let ordered = self.ordered(steps, changes, at, carried);
            let rows = self.resolved(steps, ordered, &self.identities[at]);
            let until = "COALESCE(r.__sink_until, IFF(r.__DELETED, r.__sink_time, NULL))";
            let row = self.row_of(|name| (name == "__sink_until").then(|| until.into()));
            let is_gone = if self.rules.soft_deletes { "r.__sink_bare" } else { "r.__DELETED" };
            carried = Some(format!("SELECT {row}\nFROM {rows} AS r WHERE NOT {is_gone}"));
        }
        let mut ordered = self.ordered(steps, changes, self.identities.len() - 1, carried);
        if let Some(in_order) = in_order {
            ordered = steps.add("ordered", format!("SELECT * FROM {ordered}\nUNION ALL\n{in_order}"));
        }
        self.resolved(steps, ordered, self.identity())
    }

    /// The changes that were made under one key, after the rows that are `carried` over from the key before.
    pub(super) fn ordered(
        &self,
        steps: &mut Steps,
        changes: &str,
        at: usize,
        carried: Option<String>,
    ) -> String {
        let (identity, row) = (&self.identities[at], self.row());
        if !self.ranks() {
            let sql = format!("SELECT {row}, r.__sink_place AS __sink_order\nFROM {changes} AS r");
            return steps.add("ordered", sql);
        }
        if !self.has_changed_key() {
            return self.ranked(steps, changes, identity);
        }
        let end =
            self.identities.get(at + 1).map(|next| format!(" AND r.__sink_schema < {}", next.first_schema));
        let own = format!(
            "SELECT {row}\nFROM {changes} AS r WHERE r.__sink_schema >= {}{}",
            identity.first_schema,
            end.unwrap_or_default()
        );
        let rows = steps.add("stretch", carried.into_iter().chain([own]).join("\nUNION ALL\n"));
        self.ranked(steps, &rows, identity)
    }

    pub(super) fn resolved(&self, steps: &mut Steps, ordered: String, identity: &Identity) -> String {
        let is_removed = if self.has_until() { " OR r.__sink_until IS NOT NULL" } else { "" };
        let (rows, is_gone, filter) = match &identity.matching {
            Matching::Newest if self.rules.soft_deletes => {
                return self.softly_resolved(steps, ordered, identity);
            }
            Matching::Newest => {
                (self.newest(steps, ordered, identity), format!("r.__DELETED{is_removed}"), "")
            }
            Matching::Copies(exact) => {
                let rows = self.with_last_values(steps, ordered, identity);
                let rows = self.matched(steps, &rows, identity, exact);
                (rows, format!("r.__sink_ended IS NOT NULL{is_removed}"), " WHERE r.__OP <> 'D'")
            }
            Matching::Count => {
                let rows = self.with_last_values(steps, ordered, identity);
                (self.counted(steps, &rows, identity), "r.__sink_copies = 0".into(), "")
            }
        };
        steps.add("latest", format!("SELECT {}\nFROM {rows} AS r{filter}", self.outcome(identity, &is_gone)))
    }

    /// The same for rows that are not marked yet. Only each key's newest row is compared with the truncates. Even one
    /// truncate is joined: behind a cross join, DuckDB expects much of `T` in the result and picks a slow MERGE.
    pub(super) fn newest_unless_truncated(
        &self,
        steps: &mut Steps,
        ordered: String,
        truncates: &TruncateList,
    ) -> String {
        let rows = self.newest(steps, ordered, self.identity());
        let rows = self.join_truncates(steps, &rows, &truncates.step);
        let row = self.outcome(self.identity(), "r.__DELETED OR r.__sink_until IS NOT NULL");
        steps.add("latest", format!("SELECT {row}\nFROM {rows} AS r"))
    }

    fn outcome(&self, identity: &Identity, is_gone: &str) -> String {
        self.row_of(|name| match name {
            meta::DELETED => Some(format!("({is_gone})")),
            COUNT if identity.matching == Matching::Count => Some("r.__sink_copies".into()),
            "__sink_bare" => Some("FALSE".into()),
            _ => self.filled(name),
        })
    }

    /// One sort serves the placeholders and the pick, unless values cross keys.
    fn newest(&self, steps: &mut Steps, ordered: String, identity: &Identity) -> String {
        let over = identity.newest_first();
        let (rows, values) = match self.rules.placeholders_across_keys {
            true => (self.with_last_values(steps, ordered, identity), Vec::new()),
            false => (ordered, self.last_values(&over)),
        };
        let columns = lines(std::iter::once("r.*".to_owned()).chain(values));
        steps.add("newest", format!("SELECT {columns}\nFROM {rows} AS r\nQUALIFY ROW_NUMBER() {over} = 1"))
    }

    /// The values are those of the last change that has real ones, and the metadata that of the very last.
    fn softly_resolved(&self, steps: &mut Steps, ordered: String, identity: &Identity) -> String {
        let (rows, key) = (self.with_last_values(steps, ordered, identity), identity.partition());
        let is_removed = if self.has_until() { " OR r.__sink_until IS NOT NULL" } else { "" };
        let is_newest = |name: &str| name != meta::RESCUED && metadata().any(|(its, _)| its == name);
        let newest = metadata().filter(|(name, _)| is_newest(name)).map(|(name, _)| {
            let or_removed = if name == meta::DELETED { is_removed } else { "" };
            format!("FIRST_VALUE(r.{name}{or_removed}) {} AS __sink_new{name}", identity.newest_first())
        });
        let has_values = is_first(&key, "r.__sink_bare, r.__sink_order DESC");
        let sql = format!("SELECT r.*,\n  {}\nFROM {rows} AS r\nQUALIFY {has_values}", lines(newest));
        let rows = steps.add("newest", sql);
        let row = self.row_of(|name| match self.filled(name) {
            _ if is_newest(name) => Some(format!("r.__sink_new{name}")),
            value if self.is_invented_in_deletes(name, identity) => {
                Some(format!("IFF(r.__sink_bare, NULL, {})", value.unwrap_or_else(|| format!("r.{name}"))))
            }
            value => value,
        });
        steps.add("latest", format!("SELECT {row}\nFROM {rows} AS r"))
    }

    /// A keyless delete has all its real values, and any other only its key.
    pub(super) fn is_invented_in_deletes(&self, quoted: &str, identity: &Identity) -> bool {
        (quoted.starts_with('"') || quoted == meta::RESCUED)
            && !identity.columns.iter().any(|column| column == quoted || column == meta::HASH)
    }
}
