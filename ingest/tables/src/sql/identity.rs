//! What makes two rows the same row.

use itertools::Itertools;
use snowsink_model::{ColumnType, meta};

use super::fields::Field;
use super::text::list;

#[derive(Clone, PartialEq)]
pub(super) enum Matching {
    /// A key's newest change is its row.
    Newest,
    /// Each insert is a row until a delete of the same content. The list is all of that content.
    Copies(Vec<String>),
    /// The same, as one row with the number of copies.
    Count,
}

#[derive(Clone)]
pub(super) struct Identity {
    pub matching: Matching,
    /// Quoted. Without a key, the part of the content that every before-image has.
    pub columns: Vec<String>,
    pub is_nullable: bool,
    /// A row with a null in its key is from before that key, and is the same as no other.
    pub lacks_key: bool,
    /// The first schema that it holds for.
    pub first_schema: usize,
}

impl Identity {
    pub fn of_key(fields: &[&Field], has_member: bool, null_keys: bool, lacks_key: bool) -> Self {
        let member = has_member.then(|| meta::MEMBER.to_owned());
        let is_variant = fields.iter().any(|field| field.column.column.ty == ColumnType::Variant);
        Self {
            matching: Matching::Newest,
            columns: fields.iter().map(|field| field.quoted()).chain(member).collect(),
            is_nullable: null_keys || has_member || lacks_key || is_variant,
            lacks_key,
            first_schema: 0,
        }
    }

    /// For a row of `alias`, which has the columns of `T`.
    pub fn parts(&self, alias: &str) -> Vec<String> {
        let mut parts: Vec<_> = self.columns.iter().map(|column| format!("{alias}.{column}")).collect();
        if self.lacks_key {
            let is_null = parts.iter().map(|part| format!("{part} IS NULL")).collect::<Vec<_>>().join(" OR ");
            let place =
                ["__PARTITION", "__OFFSET", "__SNOWFLAKE_TS_MS"].map(|name| format!("{alias}.{name}"));
            parts.push(format!("IFF({is_null}, {}, '')", place.join(" || ':' || ")));
        }
        if parts.is_empty() {
            parts.push(format!("({alias}.__OP IS NULL)"));
        }
        parts
    }

    /// Of a row `r`.
    pub fn partition(&self) -> String {
        list(self.parts("r"))
    }

    /// A window over each key's ordered rows `r`.
    pub fn newest_first(&self) -> String {
        format!("OVER (PARTITION BY {} ORDER BY r.__sink_order DESC)", self.partition())
    }

    /// A select list of the parts, under the names that [`Self::is_among`] expects.
    pub fn named(&self, alias: &str) -> String {
        list(self.parts(alias).iter().zip(1..).map(|(part, n)| format!("{part} AS __sink_key{n}")))
    }

    /// Joins the rows of `alias` with the keys that `keys` has.
    pub fn is_among(&self, alias: &str, keys: &str) -> String {
        let count = self.parts(alias).len();
        self.equal(self.parts(alias), (1..=count).map(|n| format!("{keys}.__sink_key{n}")).collect())
    }

    pub fn is_same(&self, alias: &str, other: &str) -> String {
        self.equal(self.parts(alias), self.parts(other))
    }

    /// Snowflake shows only `=` in a refresh, so the other is kept for keys that need it.
    fn equal(&self, left: Vec<String>, right: Vec<String>) -> String {
        let operator = if self.is_nullable { "IS NOT DISTINCT FROM" } else { "=" };
        left.iter().zip(right).map(|(left, right)| format!("{left} {operator} {right}")).join(" AND ")
    }
}
