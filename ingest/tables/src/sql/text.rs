//! Small builders of SQL text.

use std::fmt::Display;

use itertools::Itertools;
use snowsink_model::meta;
use snowsink_snowflake::{ObjectName, quote};

/// A query's named subqueries. Their names get the prefix `__sink_`, as do the columns that we make up.
#[derive(Default)]
pub(super) struct Steps {
    named: Vec<(String, String)>,
    pub is_recursive: bool,
}

impl Steps {
    /// The name that the next step of this kind gets.
    pub(super) fn next_name(&self, kind: &str) -> String {
        let first = format!("__sink_{kind}");
        let mut names = std::iter::once(first.clone()).chain((2..).map(|n| format!("{first}{n}")));
        names.find(|name| self.named.iter().all(|(taken, _)| taken != name)).unwrap_or(first)
    }

    pub(super) fn add(&mut self, kind: &str, sql: String) -> String {
        let name = self.next_name(kind);
        self.named.push((name.clone(), sql));
        name
    }

    /// A step that adds columns to the rows `r` of `input`.
    pub(super) fn extend(&mut self, kind: &str, input: &str, columns: &[String]) -> String {
        self.add(kind, format!("SELECT r.*,\n  {}\nFROM {input} AS r", lines(columns)))
    }

    /// A step that keeps the rows `r` of `input` for which a condition on windows holds.
    pub(super) fn qualify(&mut self, kind: &str, input: &str, condition: &str) -> String {
        self.add(kind, format!("SELECT * FROM {input} AS r\nQUALIFY {condition}"))
    }

    pub(super) fn query(&self, select: &str) -> String {
        let named = self.named.iter().map(|(name, sql)| format!("{name} AS {}", subquery(sql)));
        format!("WITH {}{}\n{select}", if self.is_recursive { "RECURSIVE " } else { "" }, list(named))
    }
}

pub(super) fn subquery(sql: &str) -> String {
    format!("(\n  {}\n)", indent(sql))
}

/// Indents by our own line breaks; one inside a quoted name or text is left as it is.
pub(super) fn indent(sql: &str) -> String {
    let mut out = String::with_capacity(sql.len());
    let mut quote = None;
    let mut chars = sql.chars();
    while let Some(c) = chars.next() {
        out.push(c);
        match (quote, c) {
            (None, '\n') => out.push_str("  "),
            (None, '"' | '\'') => quote = Some(c),
            (Some('\''), '\\') => out.extend(chars.next()),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    out
}

/// Our own columns need no quotes.
pub(super) fn ident(name: &str) -> String {
    if meta::is_reserved(name) { name.into() } else { quote::identifier(name) }
}

/// `value AS name`, unless the value has that name.
pub(super) fn aliased(value: String, name: &str) -> String {
    if value.split_once('.').is_some_and(|(alias, column)| alias.len() == 1 && column == name) {
        return value;
    }
    format!("{value} AS {name}")
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().join(", ")
}

pub(super) fn lines(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().join(",\n  ")
}

/// A window's frame, from its first row to the current one.
pub(super) const SO_FAR: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";

/// An epoch's offsets stay below half of this.
pub(super) const PLACES_IN_EPOCH: i64 = 1_000_000_000_000_000;

/// A record can make a delete and then a create.
pub(super) fn place(epoch: &str) -> String {
    format!("COALESCE({epoch}, 0) * {PLACES_IN_EPOCH} + c.__OFFSET * 2 + IFF(c.__OP = 'D', 0, 1)")
}

pub(super) fn all_equal(left: Vec<String>, right: Vec<String>) -> String {
    left.iter().zip(right).map(|(left, right)| format!("{left} = {right}")).join(" AND ")
}

/// Whether a row is the first of its `partition`.
pub(super) fn is_first(partition: &str, order: &str) -> String {
    format!("ROW_NUMBER() OVER (PARTITION BY {partition} ORDER BY {order}) = 1")
}

/// The definition of a streaming pipe.
pub(crate) fn copy_into(table: &ObjectName) -> String {
    format!(
        "COPY INTO {table} FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"
    )
}

/// Starts a dynamic table with the rows of `clone` and the changes since then.
pub(crate) fn backfill_from(clone: &ObjectName, since_ms: i64) -> String {
    let since = jiff::Timestamp::from_millisecond(since_ms).unwrap_or_default().strftime("%FT%T%.3f+00:00");
    format!("BACKFILL FROM {clone} START AT (TIMESTAMP => '{since}'::TIMESTAMP_TZ)")
}
