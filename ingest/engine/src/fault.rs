//! A failed request, reduced to what its sender has to do next.

use snowsink_snowflake::{Error, Remedy};
use snowsink_tables::DdlError;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub remedy: Remedy,
    pub message: String,
}

impl Fault {
    pub fn new(remedy: Remedy, message: impl ToString) -> Self {
        Self { remedy, message: message.to_string() }
    }

    pub(crate) fn fenced() -> Self {
        Self::new(Remedy::Fenced, "another writer has used the channel")
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(error.remedy(), error)
    }
}

impl From<DdlError> for Fault {
    fn from(error: DdlError) -> Self {
        Self::new(if error.is_transient() { Remedy::Retry } else { Remedy::Fatal }, error)
    }
}
