//! Why Kafka or a dump cannot be read.

use std::path::PathBuf;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SourceError {
    /// A topic name or a Kafka property that cannot work.
    #[error("{0}")]
    Settings(String),
    #[error("Kafka at {brokers} does not answer: {cause}. Check the brokers and the security properties")]
    Unreachable { brokers: String, cause: String },
    /// The broker or librdkafka refuses, or lacks what was asked for.
    #[error("{0}")]
    Kafka(String),
    #[error("cannot read the dump {}: {cause}", path.display())]
    Dump { path: PathBuf, cause: String },
    #[error("{} line {line}: {problem}", path.display())]
    DumpLine { path: PathBuf, line: u64, problem: String },
    #[error("the thread `{0}` could not start, or panicked, which is a bug in snowsink")]
    Thread(&'static str),
}
