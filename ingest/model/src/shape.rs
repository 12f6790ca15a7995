//! What the decoder tells the tables about a batch.

use crate::column::{Column, Key};
use crate::schema::SourceSchema;
use crate::traits::Traits;

/// What a batch needs of its table before it may be sent.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Shape {
    pub columns: Vec<Column>,
    pub key: Key,
    /// Each schema that the partition's records have changed to, in their order.
    pub schemas: Vec<SourceSchema>,
    pub traits: Traits,
}
