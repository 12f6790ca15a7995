use snowsink_decode::SchemaId;

/// No message holds credentials.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RegistryError {
    /// A setting that cannot work, found without a request.
    #[error("{0}")]
    Settings(String),
    #[error("a record has schema id {0}; set `url` under [schema_registry], or use `--schema-registry`")]
    NotConfigured(SchemaId),
    #[error(
        "a record has schema id {0}; set `aws_region` under [schema_registry] for AWS Glue, and only for that"
    )]
    OtherRegistry(SchemaId),
    /// The registry itself says that it has no such schema. A proxy's 404 does not count.
    #[error("{0}")]
    UnknownSchema(String),
    /// Any other failure of a request. A later attempt may succeed.
    #[error("{0}")]
    Request(String),
}

impl RegistryError {
    pub(super) fn is_unknown_schema(&self) -> bool {
        matches!(self, Self::UnknownSchema(_))
    }
}
