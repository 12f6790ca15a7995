use snowsink_snowflake::{Error, ObjectName, Remedy};

/// A setting of a table is not valid. The message names it, and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSpec(pub(crate) String);

/// Why a table's objects could not be read or changed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum DdlError {
    #[error("cannot {action}: {cause}{}", hint(cause))]
    Statement { action: String, cause: Error },
    /// What exists in Snowflake conflicts with the configuration.
    #[error("{0}")]
    Conflict(String),
    /// A rebuild would lose rows or protection, so it waits for the user.
    #[error("{0}")]
    UnsafeRebuild(String),
    #[error("{0} keeps changing; check that every snowsink process has the same settings for it")]
    Unsettled(ObjectName),
}

const MISSING: &str = "002003";
const MISSING_CONTAINER: &str = "002043";
pub(crate) const EXISTS: &str = "002002";
pub(crate) const NOT_GRANTED: &str = "003001";

impl DdlError {
    /// Whether trying again can help without anyone's doing.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Statement { cause, .. } => cause.remedy() == Remedy::Retry,
            Self::Conflict(_) | Self::UnsafeRebuild(_) => false,
            Self::Unsettled(_) => true,
        }
    }

    pub(crate) fn sql_code(&self) -> Option<&str> {
        match self {
            Self::Statement { cause, .. } => cause.sql_code(),
            _ => None,
        }
    }

    /// Whether Snowflake objects to the statement's form, so that another way to the same end may work.
    pub(crate) fn is_refusal(&self) -> bool {
        let Self::Statement { cause, .. } = self else { return false };
        !self.is_transient() && cause.sql_code().is_some() && hint(cause).is_empty()
    }
}

fn hint(cause: &Error) -> &'static str {
    let text = cause.to_string().to_lowercase();
    match cause.sql_code() {
        Some(code) if matches!(code, "000606" | "002725") || text.contains("warehouse '") => {
            " (check `warehouse`, and that the role has USAGE on it)"
        }
        Some(MISSING | MISSING_CONTAINER) => " (check the names, and that the role has USAGE on each)",
        Some(NOT_GRANTED) => " (grant the role that privilege)",
        _ => "",
    }
}

/// Whether a refresh failed because the changes since the last one can no longer be read.
pub(crate) fn changes_are_lost(code: &str, message: &str) -> bool {
    let message = message.to_lowercase();
    matches!(code.trim_start_matches('0'), "707" | "2841" | "91930")
        || message.contains("outside the data retention period")
        || message.contains("time travel data is not available")
        || message.contains("change tracking is not enabled or has been missing")
}
