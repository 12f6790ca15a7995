//! Erased rows stay in the changelog without their values, so that a resume and `verify` still find their offsets.
//!
//! A stored format: such a row has the `__OP` E, and its `__DELETED` says whether it was a delete. A new row with that
//! op and no offset makes the next refresh remove from `T` the rows that erased changes made.

use itertools::Itertools;
use snowsink_model::{ColumnType, meta};
use snowsink_snowflake::quote::{identifier, literal};

use super::fields::Field;
use super::identity::Matching;
use super::model::Model;
use super::text::{Steps, all_equal, ident, is_first, list, subquery};
use super::types;

/// A column and its value, as the user has typed them.
pub type KeyPart = (String, String);

/// The metadata that is made from a row's values.
const REVEALING: [&str; 2] = [meta::BEFORE_DATA, meta::RESCUED];

impl Model<'_> {
    /// Adds to a MERGE's `source` the rows of `table` whose changes are erased, with `__sink_erased`.
    pub(super) fn with_erased_rows(&self, source: &str, table: &str, changes: &str) -> String {
        let unsent = self.rules.placeholders.iter().map(|at| format!("__sink_unsent{at}"));
        let helpers = unsent.chain(self.rules.soft_deletes.then(|| "__sink_bare".into()));
        let columns = self.columns().into_iter().map(|column| ident(column.name()));
        let columns = list(columns.chain(helpers).map(|name| format!("r.{name}")));
        let change = |alias: &str, is_delete: &str| {
            let mut parts = self.record_of(alias);
            parts.extend([format!("COALESCE({alias}.__SNOWFLAKE_TS_MS, 0)"), is_delete.into()]);
            parts
        };
        let both = format!(
            "SELECT {columns}, FALSE AS __sink_erased FROM {} AS r\nUNION ALL\n\
             SELECT {columns}, TRUE FROM {} AS r\n\
             CROSS JOIN (SELECT DISTINCT TRUE AS __sink_hit FROM {changes} AS c WHERE c.__OP = 'E') AS g\n\
             JOIN {} AS e ON e.__HASH IS NULL AND e.__OP = 'E' AND {}",
            subquery(source),
            subquery(&self.stored_rows(table)),
            self.spec.changelog(),
            all_equal(change("r", "(r.__OP = 'D')"), change("e", "e.__DELETED")),
        );
        let same_row =
            if self.has_copies() { list(self.record_of("r")) } else { self.identity().partition() };
        let is_newest = is_first(&same_row, "r.__SNOWFLAKE_TS_MS DESC, r.__sink_erased DESC");
        format!("SELECT * FROM {} AS r\nQUALIFY {is_newest}", subquery(&both))
    }

    /// By its name in `T` or at the source.
    pub fn field_named(&self, typed: &str) -> Result<&Field, String> {
        let exact =
            self.shown_fields().find(|it| it.name() == typed || it.column.column.source_name == typed);
        exact.or_else(|| self.shown_fields().find(|it| it.name() == typed.to_uppercase())).ok_or_else(|| {
            format!(
                "{} has no column `{typed}`; it has {}",
                self.spec.table,
                list(self.shown_fields().map(Field::name))
            )
        })
    }

    /// Whether the row `r` has the key. A part of a key stands for all keys that have it.
    pub fn has_key(&self, key: &[KeyPart]) -> Result<String, String> {
        let in_key = &self.identity().columns;
        let test = |(typed, value): &KeyPart| {
            let field = self.field_named(typed)?;
            let name = field.name();
            if self.key != snowsink_model::Key::Hash && !in_key.contains(&field.quoted()) {
                return Err(format!(
                    "{name} is not in the key of {}, which is {}",
                    self.spec.table,
                    list(in_key)
                ));
            }
            let is_number = value
                .strip_prefix('-')
                .unwrap_or(value)
                .splitn(2, '.')
                .all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()));
            let value = match field.column.column.ty {
                // A cast would round it to another row's key.
                ColumnType::Number { .. } if is_number => value.clone(),
                ColumnType::Number { .. } => {
                    return Err(format!("{name} holds numbers, and `{value}` is none"));
                }
                ColumnType::Binary => {
                    let digits = value.strip_prefix("\\x").or(value.strip_prefix("0x")).unwrap_or(value);
                    types::constant(&literal(digits), ColumnType::Binary)
                }
                ty => types::constant(&literal(value), ty),
            };
            Ok(format!("r.{} = {value}", field.quoted()))
        };
        Ok(key.iter().map(test).collect::<Result<Vec<_>, _>>()?.join(" AND "))
    }

    /// A query for the changes that `has_key` finds. Where the table once had another key, a row that then ended with
    /// this one's values takes its earlier changes along.
    fn changes_of_key(&self, has_key: &str) -> String {
        let mut steps = Steps::default();
        let rows = steps.add("changes", self.changelog_rows(&self.spec.changelog().to_string()));
        let mut signs = vec![has_key.to_owned()];
        for (identity, next) in self.identities.iter().tuple_windows() {
            if identity.matching == Matching::Newest {
                let is_its = format!(
                    "r.__sink_schema >= {} AND r.__sink_schema < {}",
                    identity.first_schema, next.first_schema
                );
                signs.push(format!(
                    "{is_its} AND FIRST_VALUE(IFF({has_key}, 1, 0)) OVER (PARTITION BY {is_its}, {}\n    \
                     ORDER BY r.__OP = 'D', r.__sink_time DESC, r.__sink_place DESC) = 1",
                    identity.partition()
                ));
            }
        }
        let found = steps.extend("found", &rows, &[format!("({}) AS __sink_found", signs.join("\n  OR "))]);
        steps.query(&format!(
            "SELECT DISTINCT {}, COALESCE(r.__SNOWFLAKE_TS_MS, 0) AS __sink_landed FROM {found} AS r WHERE r.__sink_found",
            self.named_row_id()
        ))
    }

    /// A query that counts the key's rows in the changelog.
    pub fn count_changes_of(&self, has_key: &str) -> String {
        format!("SELECT COUNT(*) FROM {} AS x", subquery(&self.changes_of_key(has_key)))
    }

    pub fn count_stored_rows_of(&self, has_key: &str) -> String {
        let rows = subquery(&self.stored_rows(&self.spec.table.to_string()));
        format!("SELECT COUNT(*) FROM {rows} AS r WHERE {has_key}")
    }

    pub fn erase_key(&self, has_key: &str) -> String {
        let values = self.changelog.iter().filter(|column| column.is_source()).map(|column| column.name());
        format!(
            "MERGE INTO {} AS c USING {} AS x ON {}\n  AND COALESCE(c.__SNOWFLAKE_TS_MS, 0) = x.__sink_landed\n\
             WHEN MATCHED THEN UPDATE SET __OP = 'E', {}",
            self.spec.changelog(),
            subquery(&self.changes_of_key(has_key)),
            self.is_listed(),
            self.nulls(values.chain([meta::HASH, meta::UNCHANGED])),
        )
    }

    /// Without a key, an update is a delete and a create, and the create has the deleted row as its `BEFORE_DATA`.
    pub fn erase_before_images(&self) -> Option<String> {
        let (changelog, parts) = (self.spec.changelog(), self.record_of("e"));
        let names = Vec::from_iter((1..=parts.len()).map(|n| format!("__sink_part{n}")));
        let record = list(parts.iter().zip(&names).map(|(part, name)| format!("{part} AS {name}")));
        let is_its = all_equal(self.record_of("c"), names.iter().map(|name| format!("x.{name}")).collect());
        (!self.is_absent(meta::BEFORE_DATA)).then(|| {
            format!(
                "MERGE INTO {changelog} AS c USING (SELECT DISTINCT {record} FROM {changelog} AS e\n  \
                 WHERE e.__HASH IS NULL AND e.__OP = 'E' AND e.__DELETED) AS x ON {is_its}\n\
                 WHEN MATCHED AND c.BEFORE_DATA IS NOT NULL THEN UPDATE SET BEFORE_DATA = NULL"
            )
        })
    }

    /// A query that counts the erased changes that the connector sent at this time or later.
    pub fn count_erased_since(&self, ms: i64) -> String {
        format!(
            "SELECT COUNT(*) FROM {} AS e WHERE e.__HASH IS NULL AND e.__OP = 'E' AND e.__PARTITION >= 0\n  \
             AND COALESCE(e.__POPSINK_TS_MS, e.__SOURCE_TS_MS) >= {ms}",
            self.spec.changelog()
        )
    }

    pub fn insert_erasure(&self, now_ms: i64) -> String {
        let changelog = self.spec.changelog();
        format!("INSERT INTO {changelog} (__OP, __DELETED, __SNOWFLAKE_TS_MS) VALUES ('E', FALSE, {now_ms})")
    }

    /// A query that counts the rows that Snowflake has rejected and that may have the key.
    pub fn count_rejected_rows_of(&self, key: &[KeyPart]) -> Result<String, String> {
        let mut tests = Vec::new();
        for (typed, value) in key {
            let field = self.field_named(typed)?;
            let sent = field.members.iter().map(|name| {
                format!("GET(TRY_PARSE_JSON(ERROR_DATA:\"$1\"::VARCHAR), {})::VARCHAR", literal(name))
            });
            let sent = format!("COALESCE({}, NULL)", list(sent));
            // Other types have several spellings, so every row that has a value counts.
            tests.push(match field.column.column.ty {
                ColumnType::Varchar | ColumnType::Number { scale: 0 } => {
                    format!("COALESCE({sent} = {}, TRUE)", literal(value))
                }
                _ => "TRUE".into(),
            });
        }
        Ok(format!(
            "SELECT COUNT(*) FROM ERROR_TABLE({}) WHERE {}",
            self.spec.changelog(),
            tests.join(" AND ")
        ))
    }

    /// Makes the field null wherever it was not masked. Fails for one by which rows are matched.
    pub fn erase_column(&self, field: &Field) -> Result<String, String> {
        let name = field.name();
        let held = Vec::from_iter(
            self.fields.iter().filter(|it| it.members.iter().any(|it| field.members.contains(it))),
        );
        let is_matched =
            |it: &&Field| self.identities.iter().any(|identity| identity.columns.contains(&it.quoted()));
        if held.iter().any(is_matched) {
            return Err(format!(
                "the rows of {} are matched by {name}; drop the table and load it anew",
                self.spec.table
            ));
        }
        let is_masked = |known: &&crate::source::RecordedSchema| {
            known.schema.fields.iter().any(|it| it.name == name && it.masked)
        };
        let masked = Vec::from_iter(self.source.schemas.iter().filter(is_masked));
        let is_plain = match masked.iter().map(|known| known.recorded_ms).min() {
            None => "TRUE".into(),
            Some(since_ms) => format!(
                "COALESCE(__SCHEMA_ID NOT IN ({}), __SNOWFLAKE_TS_MS < {since_ms}, TRUE)",
                list(masked.iter().map(|known| known.schema.id))
            ),
        };
        let is_plain = match self.source.backfilled_plain.get(name) {
            Some(ms) => format!("IFF(__PARTITION < 0, COALESCE(__POPSINK_TS_MS, 0) <= {ms}, {is_plain})"),
            None => is_plain,
        };
        let members = held.iter().flat_map(|it| &it.members).map(String::as_str).unique();
        Ok(format!(
            "UPDATE {} SET {}\nWHERE __OP NOT IN ('T', 'E') AND {is_plain}",
            self.spec.changelog(),
            self.nulls(members)
        ))
    }

    fn nulls<'n>(&self, columns: impl Iterator<Item = &'n str>) -> String {
        let revealing = REVEALING.into_iter().filter(|name| !self.is_absent(name));
        list(columns.chain(revealing).map(|name| format!("{} = NULL", identifier(name))))
    }
}
