//! SQL errors, with the codes that Snowflake gives them.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub(crate) type Result<T, E = SqlError> = std::result::Result<T, E>;

#[derive(Clone, Debug, Deserialize, Serialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SqlError {
    pub code: String,
    pub state: String,
    pub message: String,
}

impl SqlError {
    pub fn new(code: &str, state: &str, message: impl Display) -> Self {
        SqlError { code: code.into(), state: state.into(), message: message.to_string() }
    }

    pub fn compilation(code: &str, state: &str, message: impl Display) -> Self {
        Self::new(code, state, format_args!("SQL compilation error:\n{message}"))
    }

    pub fn syntax(message: impl Display) -> Self {
        Self::compilation("001003", "42000", format_args!("syntax error: {message}"))
    }

    /// Well-formed SQL that breaks a rule for which no code of its own is known.
    pub fn invalid(message: impl Display) -> Self {
        Self::compilation("002000", "42601", message)
    }

    /// Snowflake may well accept it.
    pub fn unsupported(what: impl Display) -> Self {
        Self::new("000002", "0A000", format_args!("The emulator does not support {what}."))
    }

    pub fn unknown_column(name: impl Display) -> Self {
        Self::compilation("000904", "42000", format_args!("invalid identifier '{name}'"))
    }

    pub fn duplicate_column(name: &str) -> Self {
        Self::compilation("002025", "42S21", format_args!("duplicate column name '{name}'"))
    }

    pub fn column_counts_differ() -> Self {
        Self::compilation("001789", "42601", "the inputs have different numbers of columns")
    }

    pub fn unset_binding(placeholder: impl Display) -> Self {
        Self::compilation("002049", "42601", format_args!("Bind variable {placeholder} not set."))
    }

    pub fn no_change_tracking(table: impl Display) -> Self {
        Self::new("091930", "22000", format_args!("Change tracking is not enabled on '{table}'."))
    }

    pub fn missing(kind: &str, name: impl Display) -> Self {
        let message = format_args!("{kind} '{name}' does not exist or not authorized.");
        Self::compilation("002003", "42S02", message)
    }

    pub fn exists(name: impl Display) -> Self {
        Self::compilation("002002", "42710", format_args!("Object '{name}' already exists."))
    }

    pub fn no_time_travel(table: impl Display) -> Self {
        Self::new("000707", "02000", format_args!("Time travel data is not available for table {table}."))
    }

    /// A value that an operation cannot take.
    pub fn data(message: impl Display) -> Self {
        Self::new("100038", "22018", message)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new("000603", "XX000", format_args!("SQL execution internal error: {cause}"))
    }
}

/// Fails if a clause is present that the translation would otherwise ignore.
pub(crate) fn refuse(present: bool, what: &str) -> Result<()> {
    if present { Err(SqlError::unsupported(what)) } else { Ok(()) }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        // SQLite carries only text out of a function, so ours travel as JSON.
        let text = match error {
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            other => other.to_string(),
        };
        serde_json::from_str(&text).unwrap_or_else(|_| SqlError::internal(text))
    }
}

impl From<SqlError> for rusqlite::Error {
    fn from(error: SqlError) -> Self {
        rusqlite::Error::UserFunctionError(serde_json::json!(error).to_string().into())
    }
}

impl From<serde_json::Error> for SqlError {
    fn from(error: serde_json::Error) -> Self {
        SqlError::internal(error)
    }
}

impl From<sqlparser::parser::ParserError> for SqlError {
    fn from(error: sqlparser::parser::ParserError) -> Self {
        SqlError::syntax(error.to_string().trim_start_matches("sql parser error: "))
    }
}
