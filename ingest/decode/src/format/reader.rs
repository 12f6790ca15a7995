//! What the formats share: the values they fill in, and the traits of a format with registry schemas.

use std::fmt::Debug;
use std::mem::take;
use std::sync::Arc;

use crate::envelope::Message;
use crate::error::Malformed;
use crate::layout::RecordKey;
use crate::metadata::SourceMetadata;
use crate::options::Format;
use crate::schema_id::SchemaId;
use crate::value::{Value, recycle};

/// A compiled registry schema of a binary format. All partitions share it.
pub(crate) trait BinarySchema: Debug + Send + Sync {
    fn reader(self: Arc<Self>, id: SchemaId, settings: ReaderSettings) -> Box<dyn BinaryReader>;
}

/// Reads one partition's keys or values of one schema. `body` is what follows the schema id.
pub(crate) trait BinaryReader: Send + Sync {
    fn value<'a, 'b>(
        &'a mut self,
        body: &'a [u8],
        values: &'b mut Values<'a>,
    ) -> Result<Message<'b>, Malformed>;

    fn key<'a, 'b>(
        &'a mut self,
        body: &'a [u8],
        values: &'b mut Values<'a>,
    ) -> Result<ReadKey<'b>, Malformed>;

    /// Called after each batch, so that an idle partition holds no buffers.
    fn release(&mut self);
}

#[derive(Clone, Copy)]
pub(crate) struct ReaderSettings {
    /// "key" or "value", for errors.
    pub part: &'static str,
    pub format: Format,
    /// Whether a record that looks like a nested envelope is one.
    pub envelopes: bool,
    /// Whether Apicurio's `{"schemaId": …, "payload": …}` stands for its payload.
    pub unwraps: bool,
    /// False turns the fast paths off, to test them against the plain ones.
    pub fast_paths: bool,
}

pub(crate) enum ReadKey<'a> {
    Record(RecordKey<'a>),
    /// One value, which names no column, as JSON.
    Single(&'a [u8]),
}

/// The values of the record being read.
#[derive(Default)]
pub(crate) struct Values<'a> {
    /// Also a bare record's fields.
    pub after: Vec<Value<'a>>,
    pub before: Vec<Value<'a>>,
    pub metadata: SourceMetadata<'a>,
}

/// The memory of [`Values`], between records.
#[derive(Default)]
pub(crate) struct Spare([Vec<Value<'static>>; 2]);

impl Spare {
    #[inline]
    pub fn lend<'a>(&mut self) -> Values<'a> {
        let [after, before] = take(&mut self.0);
        Values { after, before, metadata: SourceMetadata::default() }
    }

    #[inline]
    pub fn take_back(&mut self, values: &mut Values<'_>) {
        self.0 = [recycle(take(&mut values.after)), recycle(take(&mut values.before))];
    }
}
