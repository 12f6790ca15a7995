//! What goes into a decoder, and what comes out.

use std::sync::Arc;

use arrow_array::RecordBatch;
use snowsink_model::Shape;

/// A record's headers. Reading them is costly on Kafka, so the decoder asks only when it must.
pub trait Headers {
    /// The last header of that name.
    fn get(&self, name: &str) -> Option<&[u8]>;
}

impl Headers for () {
    fn get(&self, _: &str) -> Option<&[u8]> {
        None
    }
}

/// One Kafka record.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a dyn Headers,
}

/// Where a decoder's records come from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    pub topic: String,
    pub partition: i32,
    /// How many partitions the topic has, or 0 if that is not known.
    pub partitions: u32,
    /// How often the topic has been recreated: `__EPOCH`, which is null for 0.
    pub epoch: u32,
    /// Whether other topics may feed the same table, so that `__TOPIC` is written.
    pub shared_table: bool,
}

/// Changelog rows, with what they need of their table.
#[derive(Debug, Clone)]
pub struct Batch {
    pub rows: RecordBatch,
    /// The same `Arc` from batch to batch until the shape changes.
    pub shape: Arc<Shape>,
    pub counts: Counts,
    /// Each is given once in a decoder's life.
    pub warnings: Vec<String>,
}

/// What a batch's records were.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    pub reads: u64,
    pub creates: u64,
    pub updates: u64,
    pub deletes: u64,
    pub truncates: u64,
    /// Values written to `__RESCUED`.
    pub rescued: u64,
    /// Records that a row filter left out.
    pub filtered: u64,
    /// TOAST placeholders for which no earlier value can be found, so that the column stays null.
    pub lost_placeholders: u64,
}
