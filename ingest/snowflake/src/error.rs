//! What went wrong, and what the caller should do about it.

use std::fmt;

const MISSING: &str = "002003";

/// What to do about an [`Error`] or an unhealthy channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Send the same request again, later.
    Retry,
    /// Open the channel again and resume after its committed token.
    Reopen,
    /// Another writer has opened the channel. Reopen only if the partition is still ours.
    Fenced,
    /// The channel has uncommitted rows, or another open is under way.
    RetryOpen,
    /// The pipe or the table is missing or invalid.
    RepairObjects,
    /// The request is over the size limit. The channel is still usable.
    TooLarge,
    /// Retrying does not help. The user must act.
    Fatal,
}

impl Remedy {
    /// The remedy for a streaming error code, which takes precedence over the HTTP status.
    pub(crate) fn for_code(code: &str) -> Option<Self> {
        Some(match code {
            "ERR_GENERAL_EXCEPTION_RETRY_REQUEST" | "390701" => Self::Retry,
            "STALE_CONTINUATION_TOKEN_SEQUENCER" => Self::Fenced,
            "ERR_CHANNEL_HAS_UNCOMMITTED_DATA" | "ERR_OPEN_CHANNEL_IN_PROGRESS" => Self::RetryOpen,
            "REQUEST_BODY_TOO_LARGE" => Self::TooLarge,
            "ERR_PIPE_IN_INVALID_STATE" => Self::RepairObjects,
            "STALE_PIPE_CACHE" | "ERR_CHANNEL_NO_LONGER_EXISTS" => Self::Reopen,
            _ if code.starts_with("ERR_PIPE_DOES_NOT_EXIST") => Self::RepairObjects,
            _ if code.starts_with("ERR_TABLE_DOES_NOT_EXIST") => Self::RepairObjects,
            _ if code.starts_with("ERR_CHANNEL_SCHEMA_EVOLUTION") => Self::RepairObjects,
            _ if code.starts_with("ERR_CHANNEL_MUST_BE_REOPENED") => Self::Reopen,
            _ if code.starts_with("ERR_CHANNEL_HAS_INVALID") => Self::Reopen,
            _ if code.starts_with("ERR_CHANNEL_DOES_NOT_EXIST") => Self::Reopen,
            _ => return None,
        })
    }

    pub(crate) fn for_streaming_reply(status: u16, code: Option<&str>) -> Self {
        code.and_then(Self::for_code).unwrap_or(match status {
            404 | 409 | 410 => Self::Reopen,
            413 => Self::TooLarge,
            _ => Self::for_status(status),
        })
    }

    pub(crate) fn for_status(status: u16) -> Self {
        match status {
            408 | 429 | 500.. => Self::Retry,
            _ => Self::Fatal,
        }
    }
}

/// Displays as what was being done, what came of it and, where one is known, the fix.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    remedy: Remedy,
    action: Option<String>,
    message: String,
    fix: Option<String>,
    status: Option<u16>,
    code: Option<String>,
    sql_state: Option<String>,
    is_unsent: bool,
}

impl Error {
    pub(crate) fn new(remedy: Remedy, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            remedy,
            message,
            action: None,
            fix: None,
            status: None,
            code: None,
            sql_state: None,
            is_unsent: false,
        }))
    }

    /// A reply or a connection that may be sound the next time.
    pub(crate) fn transient(message: impl Into<String>) -> Self {
        Self::new(Remedy::Retry, message)
    }

    /// No connection was made.
    pub(crate) fn unsent(message: impl Into<String>) -> Self {
        let mut error = Self::transient(message);
        error.0.is_unsent = true;
        error
    }

    /// Whether the request is known not to have been taken.
    pub(crate) fn had_no_effect(&self) -> bool {
        self.0.is_unsent || self.0.status == Some(429)
    }

    /// A setting that cannot work, found without asking Snowflake.
    pub(crate) fn settings(message: impl Into<String>) -> Self {
        Self::new(Remedy::Fatal, message)
    }

    pub(crate) fn refused(
        status: u16,
        code: Option<String>,
        sql_state: Option<String>,
        message: String,
    ) -> Self {
        let Self(details) = Self::new(Remedy::for_status(status), message);
        Self(Box::new(Details { status: Some(status), code, sql_state, ..*details }))
    }

    /// Names what failed, such as "open channel X". The innermost action stays.
    pub(crate) fn during(mut self, action: impl Into<String>) -> Self {
        self.0.action.get_or_insert_with(|| action.into());
        self
    }

    pub(crate) fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(fix.into());
        self
    }

    pub(crate) fn with_remedy(mut self, remedy: Remedy) -> Self {
        self.0.remedy = remedy;
        self
    }

    pub fn remedy(&self) -> Remedy {
        self.0.remedy
    }

    /// The HTTP status, if a server answered with a refusal.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// Snowflake's code for any refusal, such as `STALE_PIPE_CACHE` or `390144`.
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// Whether a statement failed since its object does not exist, or the role may not see it.
    pub fn is_missing(&self) -> bool {
        self.sql_code() == Some(MISSING)
    }

    /// The code of a statement that Snowflake compiled or ran and that failed, such as `002003`.
    pub fn sql_code(&self) -> Option<&str> {
        self.code().filter(|_| self.0.status == Some(422))
    }

    pub fn sql_state(&self) -> Option<&str> {
        self.0.sql_state.as_deref()
    }

    /// The cause alone, in Snowflake's words where it gave some.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { action, message, fix, status, code, .. } = &*self.0;
        if let Some(action) = action {
            write!(f, "cannot {action}: ")?;
        }
        f.write_str(message)?;
        match (status, code) {
            (Some(422), Some(code)) => write!(f, " (SQL error {code})")?,
            (Some(status), Some(code)) => write!(f, " (HTTP {status}, {code})")?,
            (Some(status), None) => write!(f, " (HTTP {status})")?,
            (None, _) => {}
        }
        fix.iter().try_for_each(|fix| write!(f, "; {fix}"))
    }
}

impl std::error::Error for Error {}
