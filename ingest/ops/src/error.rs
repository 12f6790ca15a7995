//! Why an operation failed.

use std::fmt::Display;

use snowsink_engine::source::SourceError;
use snowsink_engine::{Fault, TopicPartition};
use snowsink_tables::DdlError;
use snowsink_tables::queries::account::WrongParameters;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The arguments or the configuration are wrong.
    #[error("{0}")]
    Usage(String),
    /// Going on would be unsafe or meaningless, given what Kafka and Snowflake hold. The message has the fix.
    #[error("{0}")]
    Refused(String),
    /// Kafka, a dump or an export cannot be read.
    #[error("{0}")]
    Input(String),
    #[error("{0}: records expired while they were read; try again")]
    Expired(TopicPartition),
    #[error(transparent)]
    Snowflake(#[from] snowsink_snowflake::Error),
    #[error(transparent)]
    Parameters(#[from] WrongParameters),
    #[error(transparent)]
    Ddl(#[from] DdlError),
    #[error(transparent)]
    Channel(#[from] Fault),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Parquet(std::path::PathBuf, parquet::errors::ParquetError),
    /// The caller could not print what it was handed.
    #[error(transparent)]
    Output(#[from] std::io::Error),
    #[error("{context}: {cause}")]
    Context { context: String, cause: Box<Error> },
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }
}

pub(crate) trait Context<T> {
    fn context(self, context: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, context: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Context { context: context.to_string(), cause: Box::new(cause.into()) })
    }
}

/// Returns [`Error::Refused`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::error::Error::Refused(format!($($message)*))) };
}
pub(crate) use refuse;
