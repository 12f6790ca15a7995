//! How a record names its schema.

use std::fmt;

use uuid::Uuid;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// Confluent's id, which the registries with its API share.
    Number(u32),
    /// Confluent's GUID.
    Guid(Uuid),
    /// Apicurio's id of an artifact's version.
    Global(u64),
    /// Apicurio's id of a schema's text.
    Content(u64),
    /// AWS Glue's schema version id.
    Glue(Uuid),
}

impl From<u32> for SchemaId {
    fn from(id: u32) -> Self {
        Self::Number(id)
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => write!(f, "{id}"),
            Self::Guid(id) => write!(f, "{id}"),
            Self::Global(id) => write!(f, "{id} (Apicurio's global id)"),
            Self::Content(id) => write!(f, "{id} (Apicurio's content id)"),
            Self::Glue(id) => write!(f, "{id} (AWS Glue)"),
        }
    }
}
