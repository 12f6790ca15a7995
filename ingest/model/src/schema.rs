//! What the decoder tells the tables about a batch: its columns, and the source's schemas.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::column::{Column, Key};
use crate::column_type::ColumnType;
use crate::traits::{Traits, is_default};

/// What a batch needs of its table before it may be sent.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Shape {
    pub columns: Vec<Column>,
    pub key: Key,
    /// Each schema that the partition's records have changed to, in their order.
    pub schemas: Vec<SourceSchema>,
    pub traits: Traits,
}

/// The source table's columns and key at some time. Two of these in a row make a migration.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceSchema {
    /// The `__SCHEMA_ID` of the rows that were written with it.
    pub id: u32,
    /// By the names of its fields.
    pub key: Key,
    /// In the source's order. Empty where a record tells only its key, as a tombstone does.
    pub fields: Vec<SourceField>,
    /// The fields that were excluded or masked beside these, by the names that they would have in Snowflake.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: BTreeSet<String>,
    pub order: FieldOrder,
    /// The first change that had it.
    pub since: Moment,
    /// The schema that its partition had before, or 0.
    #[serde(skip_serializing_if = "is_default")]
    pub follows: u32,
    /// It came out of order, so it tells nothing new of a schema that is known.
    #[serde(skip)]
    pub is_late: bool,
}

/// What the order of a schema's fields says about the source table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldOrder {
    /// They are a changelog's columns, dropped ones included.
    #[default]
    Unknown,
    /// The members of a record without a schema, which tells neither types nor defaults.
    Members,
    /// The table's own, which a migration may change.
    Movable,
    /// The table's own, and a new column can only come last, as in PostgreSQL.
    Fixed,
}

#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceField {
    /// In Snowflake, without a suffix such as `__2`.
    pub name: String,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub ty: Option<ColumnType>,
    /// As plain text: digits, ISO 8601, hex or JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub default: Option<String>,
    /// It is NOT NULL, or has a default that the schema does not spell out. Rows older than it have a value.
    #[serde(skip_serializing_if = "is_default")]
    pub filled: bool,
    /// Hashed or encrypted.
    #[serde(skip_serializing_if = "is_default")]
    pub masked: bool,
    /// A string of bits, whose bytes format version 1 stored lowest first.
    #[serde(skip_serializing_if = "is_default")]
    pub bits: bool,
}

/// When a change was made, by the source's clock, its log position and the connector's clock.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Moment {
    pub source_ms: i64,
    /// `__SOURCE_POS` in digits, since JSON has no such integers.
    #[serde(skip_serializing_if = "is_default")]
    pub position: Option<String>,
    /// The connector's time.
    pub emitted_ms: i64,
}

impl Moment {
    pub fn log_position(&self) -> Option<i128> {
        self.position.as_ref()?.parse().ok()
    }

    /// A clock can step back and positions can start again, so where they disagree the connector's time decides.
    /// That misplaces a resend, so it decides only where there can have been a failover: a change after one is newer
    /// than all that had been sent.
    pub fn is_before(&self, other: &Self) -> bool {
        let by_time = self.source_ms.cmp(&other.source_ms);
        let by_connector = self.emitted_ms.cmp(&other.emitted_ms);
        let order = match self.log_position().zip(other.log_position()).map(|(own, other)| own.cmp(&other)) {
            None => by_time.then(by_connector),
            Some(by_position) if by_position == by_time || by_time.is_eq() => by_position.then(by_connector),
            Some(Ordering::Less) if self.source_ms <= other.emitted_ms => Ordering::Less,
            Some(Ordering::Greater) if other.source_ms <= self.emitted_ms => Ordering::Greater,
            Some(by_position) => by_connector.then(by_position),
        };
        order.is_lt()
    }
}
