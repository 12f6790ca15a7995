//! Rows of the changelog and of `T`, in the one form that the other steps take.
//!
//! Beside the columns of `T` that form has, where the table needs them:
//!
//! - `__sink_time`, and `__sink_place`, which orders the rows of one partition;
//! - `__sink_stored`, true for a row of `T`;
//! - `__sink_schema`, the place of the row's schema among those recorded;
//! - `__sink_unsent1` and so on, true where a field came as a placeholder;
//! - `__sink_bare`, true for a delete, whose values may be invented;
//! - `__sink_until`, the time of the truncate that removed it.

use itertools::Itertools;
use snowsink_model::{Moment, meta};
use snowsink_snowflake::quote::literal;

use super::fields::Field;
use super::model::{COUNT, Model, metadata};
use super::text::{aliased, ident, lines, list, place};

impl Model<'_> {
    /// A select list of the form, from the rows `r`.
    pub(super) fn row(&self) -> String {
        self.row_of(|_| None)
    }

    /// The same, where `replace` gives other values by name.
    pub(super) fn row_of(&self, replace: impl Fn(&str) -> Option<String>) -> String {
        let stored = self.fields.iter().map(Field::quoted).chain(metadata().map(|(name, _)| name.into()));
        let helpers = self.helpers().into_iter().map(|(name, ..)| name);
        let until = self.has_until().then(|| "__sink_until".to_owned());
        let column = |name: String| aliased(replace(&name).unwrap_or_else(|| format!("r.{name}")), &name);
        list(stored.chain(helpers).chain(until).map(column))
    }

    pub(super) fn has_until(&self) -> bool {
        self.rules.truncates || self.has_changed_key()
    }

    /// Whether the form has `__sink_schema`. Where a schema has come back, its id does not tell its two times apart.
    pub(super) fn compares_schema_places(&self) -> bool {
        let mut ids = self.source.schemas.iter().map(|known| known.schema.id);
        self.has_changed_key() || (self.rules.key_updates && !ids.all_unique())
    }

    /// Each column that `T` lacks, with its value for a changelog row `c` and for a row `c` of `T`.
    fn helpers(&self) -> Vec<(String, String, String)> {
        let mut helpers = Vec::new();
        let mut add = |name: &str, of_changelog: String, of_table: &str| {
            helpers.push((name.to_owned(), of_changelog, of_table.to_owned()));
        };
        let time = "COALESCE(c.__SOURCE_TS_MS, 0)";
        add("__sink_time", time.into(), time);
        add("__sink_place", place(&self.read(meta::EPOCH)), &place("c.__EPOCH"));
        add("__sink_stored", "FALSE".into(), "TRUE");
        if self.ranks() || self.rules.truncates {
            add(meta::ORDER_HINT, self.read(meta::ORDER_HINT), "NULL::VARCHAR");
        }
        for name in [meta::SOURCE_SEQ, meta::RUN_ID].into_iter().filter(|_| self.ranks()) {
            add(name, self.read(name), "NULL::NUMBER");
        }
        if self.rules.key_updates {
            add(meta::SCHEMA_ID, self.read(meta::SCHEMA_ID), "NULL::NUMBER");
        }
        if self.rules.unhinted_rows {
            add("__sink_unhinted", format!("({} IS NULL)", self.read(meta::SCHEMA_ID)), "FALSE");
        }
        if self.compares_schema_places() {
            add("__sink_schema", "c.__sink_schema".into(), &self.source.schemas.len().to_string());
        }
        for at in &self.rules.placeholders {
            let is_unsent = self.is_unsent(&self.fields[*at]);
            let is_unsent = match self.rules.placeholders_across_keys {
                // The value that a delete takes away lives on under the new key.
                true => format!("COALESCE(c.__OP = 'D' OR {is_unsent}, FALSE)"),
                false => format!("COALESCE(c.__OP = 'U' AND ({is_unsent}), FALSE)"),
            };
            add(&format!("__sink_unsent{at}"), is_unsent, "FALSE");
        }
        if self.rules.soft_deletes {
            add("__sink_bare", "(c.__OP = 'D')".into(), "FALSE");
        }
        if self.is_counted() {
            add(COUNT, "IFF(c.__OP = 'D', -1, 1)".into(), "c.__COUNT");
        }
        helpers
    }

    /// Whether the changelog row `c` has a placeholder for the field.
    pub(super) fn is_unsent(&self, field: &Field) -> String {
        let names = field.members.iter().chain(&field.own_names).sorted().dedup();
        let listed = self.read(meta::UNCHANGED);
        names.map(|name| format!("ARRAY_CONTAINS({}::VARIANT, {listed})", literal(name))).join(" OR ")
    }

    /// The columns of `T`, from the changelog row `c`.
    pub(super) fn values(&self) -> String {
        self.values_of(self.shown_fields())
    }

    fn values_of<'f>(&self, fields: impl Iterator<Item = &'f Field>) -> String {
        let fields = fields.map(|field| aliased(field.value.clone(), &field.quoted()));
        list(fields.chain(metadata().map(|(name, _)| aliased(self.read(name), name))))
    }

    /// The changelog, or its new rows, under the alias `c`.
    pub(super) fn changes(&self, rows: &str) -> String {
        match self.compares_schema_places() || self.fields.iter().any(Field::reads_schema) {
            true => {
                format!("(SELECT c.*, {} AS __sink_schema\n  FROM {rows} AS c) AS c", self.schema_place())
            }
            false => format!("{rows} AS c"),
        }
    }

    /// A query for these rows of the changelog in the form, without truncates.
    pub(super) fn changelog_rows(&self, rows: &str) -> String {
        let helpers = self.helpers().into_iter().map(|(name, value, _)| aliased(value, &name));
        let (values, rows) = (self.values_of(self.fields.iter()), self.changes(rows));
        format!(
            "SELECT {values},\n  {}\nFROM {rows}\nWHERE c.__OP <> 'T'{}",
            lines(helpers),
            self.and_not_erased()
        )
    }

    /// A query for the changelog's rows with only what identifies and places them.
    pub(super) fn changelog_keys(&self, condition: &str) -> String {
        let columns = &self.identity().columns;
        let values = self.values_of(self.fields.iter().filter(|field| columns.contains(&field.quoted())));
        let helpers = self.helpers().into_iter().take(2).map(|(name, value, _)| aliased(value, &name));
        let rows = self.changes(&self.spec.changelog().to_string());
        format!(
            "SELECT {values},\n  {}\nFROM {rows}\nWHERE {condition}{}",
            lines(helpers),
            self.and_not_erased()
        )
    }

    fn and_not_erased(&self) -> &'static str {
        if self.rules.erasures { " AND c.__OP <> 'E'" } else { "" }
    }

    /// A query for the rows of `T` in the form.
    pub(super) fn stored_rows(&self, table: &str) -> String {
        self.select_stored(table, false)
    }

    /// The same with no values but the key's. The others count as placeholders, so that no new row takes their nulls.
    pub(super) fn stored_keys(&self, table: &str) -> String {
        self.select_stored(table, true)
    }

    fn select_stored(&self, table: &str, only_keys: bool) -> String {
        let is_key = |field: &Field| self.identity().columns.contains(&field.quoted());
        let field = |field: &Field| match field.is_hidden || (only_keys && !is_key(field)) {
            true => format!("NULL::{} AS {}", field.column.declared, field.quoted()),
            false => aliased(format!("c.{}", ident(&self.stored_name(field.name()))), &field.quoted()),
        };
        let columns = self.fields.iter().map(field).chain(metadata().map(|(name, _)| format!("c.{name}")));
        let helpers = self.helpers().into_iter().map(|(name, _, value)| {
            aliased(if only_keys && name.starts_with("__sink_unsent") { "TRUE".into() } else { value }, &name)
        });
        format!("SELECT {},\n  {}\nFROM {table} AS c", list(columns), lines(helpers))
    }

    /// Where the schema of the changelog row `c` stands among those recorded.
    fn schema_place(&self) -> String {
        let (schemas, id) = (&self.source.schemas, self.read(meta::SCHEMA_ID));
        let row = Clocks {
            time: "c.__SOURCE_TS_MS".into(),
            position: self.read(meta::SOURCE_POS),
            emitted: "c.__POPSINK_TS_MS".into(),
        };
        let mut cases = Vec::new();
        for (at, known) in schemas.iter().enumerate().rev().filter(|(_, known)| known.schema.id != 0) {
            let mut test = format!("{id} = {}", known.schema.id);
            // The source has come back to this schema, so any change under the one in between parts the two times.
            if schemas[..at].iter().any(|earlier| earlier.schema.id == known.schema.id) {
                let between = Clocks::at(&schemas[at - 1].schema.since);
                test += &format!(
                    " AND NOT CASE {}\n  {} END",
                    row.in_one_log(&between),
                    row.disagreeing(&between)
                );
            }
            cases.push(format!("WHEN {test} THEN {at}"));
        }
        let later = schemas.iter().enumerate().skip(1).rev();
        cases.extend(
            later.map(|(at, known)| format!("WHEN c.__SNOWFLAKE_TS_MS >= {} THEN {at}", known.recorded_ms)),
        );
        if cases.is_empty() {
            "0".into()
        } else {
            format!("CASE\n    {}\n    ELSE 0 END", cases.join("\n    "))
        }
    }

    /// What names the partition of a row of `alias`. Its epochs follow one another, so they count as one.
    pub(super) fn partition_of(&self, alias: &str) -> Vec<String> {
        let topic = self.source.shared.then(|| self.topic_of(alias));
        topic.into_iter().chain([format!("{alias}.__PARTITION")]).collect()
    }

    pub(super) fn topic_of(&self, alias: &str) -> String {
        format!("COALESCE({alias}.__TOPIC, {})", literal(self.first_topic))
    }

    /// What tells the record of a row of `alias`, which has the columns of `T`, from every other.
    pub(super) fn record_of(&self, alias: &str) -> Vec<String> {
        let mut parts = self.partition_of(alias);
        parts.extend([format!("COALESCE({alias}.__EPOCH, 0)"), format!("{alias}.__OFFSET")]);
        // Each file of a backfill counts its rows from 0.
        let file = format!("IFF({alias}.__PARTITION < 0, COALESCE({alias}.__POPSINK_TS_MS, 0), 0)");
        parts.extend(self.rules.backfills.then_some(file));
        parts
    }
}

/// The three things that tell when a change was made, as SQL.
pub(super) struct Clocks {
    time: String,
    position: String,
    emitted: String,
}

impl Clocks {
    pub fn of(alias: &str) -> Self {
        let [time, position, emitted] =
            ["__sink_time", "__SOURCE_POS", "__POPSINK_TS_MS"].map(|column| format!("{alias}.{column}"));
        Self { time, position, emitted }
    }

    fn at(moment: &Moment) -> Self {
        Self {
            time: moment.source_ms.to_string(),
            position: moment.log_position().map_or("NULL".into(), |position| position.to_string()),
            emitted: moment.emitted_ms.to_string(),
        }
    }

    /// The start of a CASE that is settled where time and position agree.
    pub fn agreeing(&self, other: &Self) -> String {
        let (Self { time, position, .. }, Self { time: its_time, position: its_position, .. }) =
            (self, other);
        format!(
            "WHEN {position} < {its_position} AND {time} <= {its_time} THEN TRUE\n  \
             WHEN {position} > {its_position} AND {time} >= {its_time} THEN FALSE"
        )
    }

    /// The same, and also settled by position where no failover can lie between, as in [`Moment::is_before`].
    fn in_one_log(&self, other: &Self) -> String {
        let Self { time, position, emitted } = self;
        let Self { time: its_time, position: its_position, emitted: its_emitted } = other;
        format!(
            "{}\n  WHEN {position} < {its_position} AND {time} <= {its_emitted} THEN TRUE\n  \
             WHEN {position} > {its_position} AND {its_time} <= {emitted} THEN FALSE",
            self.agreeing(other)
        )
    }

    /// Its end. The clock has stepped back, positions have started again, or a snapshot has a clock of its own.
    pub fn disagreeing(&self, other: &Self) -> String {
        let Self { time, position, emitted } = self;
        let Self { time: its_time, position: its_position, emitted: its_emitted } = other;
        format!(
            "WHEN {position} IS NULL OR {its_position} IS NULL THEN {time} < {its_time}\n  \
             WHEN {emitted} <> {its_emitted} THEN {emitted} < {its_emitted}\n  \
             ELSE {position} < {its_position}"
        )
    }
}
