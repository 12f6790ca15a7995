//! Why an export cannot be read, and the wording that its messages share.

use std::io;
use std::path::Path;

use snowsink_decode::OptionsError;
use snowsink_decode::rows::Kind;

use crate::error::Error;

/// What is wrong in a file. Each caller adds what it knows of the place.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Problem(pub String);

impl Problem {
    pub fn in_file(self, file: &Path) -> Error {
        Error::Input(format!("{}: {self}", file.display()))
    }
}

impl From<&str> for Problem {
    fn from(problem: &str) -> Self {
        Self(problem.into())
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<OptionsError> for Problem {
    fn from(error: OptionsError) -> Self {
        Self(error.to_string())
    }
}

pub(super) fn is_no(kind: &Kind) -> Problem {
    let name = match kind {
        Kind::Integer | Kind::Unsigned => "integer",
        Kind::Float32 | Kind::Float64 | Kind::Decimal { .. } | Kind::VariableDecimal => "number",
        Kind::Boolean => "boolean",
        Kind::Bytes | Kind::Bits => "hex or base64",
        Kind::Date => "date",
        Kind::Time(_) => "time",
        Kind::Timestamp(_) | Kind::ZonedTimestamp(_) => "timestamp",
        Kind::Text | Kind::Inferred => "UTF-8 text",
        Kind::Json | Kind::Any | Kind::Array(_) | Kind::Map(..) | Kind::Struct(_) => "JSON",
    };
    Problem(format!("is no {name}"))
}

/// The start of a value, safe to show.
pub(super) fn shown(text: &str) -> String {
    let start = text.chars().take(60);
    let escaped: String =
        start.map(|c| if c.is_control() { c.escape_default().collect() } else { c.to_string() }).collect();
    format!("`{escaped}{}`", if text.chars().nth(60).is_some() { "…" } else { "" })
}

/// The end of a message about a value in such a column.
pub(super) fn advice(name: &str, is_undecoded: bool) -> String {
    match is_undecoded {
        true => format!(
            "The stream has no schemas, so its column holds dates, times and decimals as Debezium encodes them; \
             declare the type with columns.{name} = {{ type = \"…\" }}"
        ),
        false => "Correct the export, or keep such values in __RESCUED with --lenient".into(),
    }
}
