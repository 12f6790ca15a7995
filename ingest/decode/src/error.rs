//! Why a record, a schema or a table's options cannot be used.

use crate::schema_id::SchemaId;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// This record alone is at fault: a dead letter.
    #[error("{0}")]
    BadRecord(String),
    /// No later record can be trusted until the user acts. Says why, and the fix.
    #[error("{0}")]
    StopTable(String),
    /// Fetch this schema from the registry, then push the record again.
    #[error("schema {0} has not been fetched from the schema registry")]
    NeedSchema(SchemaId),
}

/// `part` is "key" or "value", and `why` continues the sentence.
#[cold]
pub(crate) fn bad_record(part: &str, why: impl std::fmt::Display) -> DecodeError {
    DecodeError::BadRecord(format!("the {part} {why}"))
}

/// A mistake in a table's options. The message names the setting.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct OptionsError(pub(crate) String);

impl From<&str> for OptionsError {
    fn from(message: &str) -> Self {
        Self(message.into())
    }
}

/// Why a format cannot read a record or a schema. It continues the caller's sentence, and never quotes a record.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub String);

impl<T: Into<String>> From<T> for Malformed {
    fn from(why: T) -> Self {
        Self(why.into())
    }
}
