//! A table's source columns and its key.

use serde::{Deserialize, Serialize};

use crate::column_type::ColumnType;
use crate::meta;

/// A changelog column that holds source values.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Column {
    /// The exact name in Snowflake, such as `TOTAL` or `TOTAL__2`.
    pub name: String,
    pub ty: ColumnType,
    /// Set where a column is narrower than a native one of ours: digits of a NUMBER, characters of a
    /// VARCHAR, bytes of a BINARY, or fraction digits of a time.
    pub limit: Option<u32>,
    /// The field's name and type at the source, which the column's comment records.
    pub source_name: String,
    pub source_type: String,
}

impl Column {
    /// A field's name in Snowflake.
    pub fn name_for(field: &str) -> String {
        let name = field.to_uppercase();
        if meta::is_reserved(&name) { format!("SRC{name}") } else { name }
    }

    /// The name of the field that it is for, and its place among that field's columns: `COL` and 2 for `COL__2`.
    pub fn field(&self) -> (&str, u32) {
        let suffixed =
            self.name.rsplit_once("__").and_then(|(name, place)| Some((name, place.parse().ok()?)));
        match suffixed {
            Some(found) if !self.source_name.is_empty() && Self::name_for(&self.source_name) != self.name => {
                found
            }
            _ => (&self.name, 1),
        }
    }

    /// Whether it was made for decimals that no NUMBER is sure to hold, and has their digits as text.
    pub fn holds_digits(&self) -> bool {
        let source_type = self.source_type.to_ascii_lowercase();
        self.ty == ColumnType::Varchar
            && ["decimal", "numeric", "number"].iter().any(|name| source_type.starts_with(name))
    }
}

/// Whether Debezium has a TOAST placeholder for an array of this `source_type`. Unless the connector propagates the
/// database's own type, arrays of addresses and ranges, which have none, read as `string[]`.
pub fn array_has_placeholder(source_type: &str) -> bool {
    let name = source_type.split('(').next().unwrap_or_default().to_ascii_lowercase();
    let own =
        ["_text", "_varchar", "_bpchar", "_json", "_jsonb", "_bytea", "_int4", "_int8", "_date", "_uuid"];
    ["string[]", "json[]", "bytes[]", "integer[]", "date[]"].iter().chain(&own).any(|known| *known == name)
}

/// A column's type as the configuration declares it or casts it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeclaredType {
    /// The field's name in Snowflake.
    pub field: String,
    pub ty: ColumnType,
    pub reading: Reading,
    pub is_decimal: bool,
    /// For a time that comes as a count: 3 for milliseconds, 6 for microseconds and so on.
    pub fraction_digits: u8,
}

/// How values that landed before a type was declared are meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// As Kafka Connect encodes the type, such as a decimal in base64.
    Encoded,
    /// As 64 unsigned bits that were sent as a signed number.
    Unsigned,
    Cast,
    /// In a way that only the decoder knows, such as by a strftime pattern.
    Unknown,
}

/// What identifies a row in the current-state table.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// No row has shown it yet: a truncate carries no key.
    #[default]
    Unknown,
    /// Column names in Snowflake, which may include `__MEMBER`.
    Columns(Vec<String>),
    /// A keyless table, merged on `__HASH`.
    Hash,
}
