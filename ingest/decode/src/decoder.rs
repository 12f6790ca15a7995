//! One partition's records in, batches of changelog rows out.

use std::sync::Arc;

use snowsink_model::{Column, OrderState};

use crate::batch::table::TableDecoder;
use crate::envelope::Message;
use crate::error::{DecodeError, bad_record};
use crate::format::reader::{ReadKey, ReaderSettings, Spare};
use crate::format::schemas::Schemas;
use crate::format::{RecordReader, has_id_in_header};
use crate::layout::RecordKey;
use crate::limits::MAX_RECORD_BYTES;
use crate::options::{DecodeOptions, Records};
use crate::record::{Batch, Origin, Record};
use crate::wrapped::{self, Unwrapper};

/// Decodes one topic partition. Between batches it holds only what it has learned of the schemas.
pub struct Decoder {
    table: TableDecoder,
    keys: RecordReader,
    pub(crate) values: RecordReader,
    spare: [Spare; 2],
    schemas: Schemas,
    /// Events with no configured key have no use for the Kafka key.
    ignores_keys: bool,
    unwrapper: Box<Unwrapper>,
}

impl Decoder {
    /// `known` is the changelog's existing source columns. Each field is bound to a known column that
    /// holds its values exactly, or else to a new one, which the batch's shape then proposes.
    pub fn new(options: Arc<DecodeOptions>, origin: Origin, known: &[Column], schemas: Schemas) -> Self {
        let envelopes = matches!(options.records, Records::Auto | Records::Envelope);
        let settings = |part, envelopes| ReaderSettings {
            part,
            format: options.format,
            envelopes,
            unwraps: options.records != Records::Plain,
            fast_paths: true,
        };
        Self {
            keys: RecordReader::new(settings("key", false)),
            values: RecordReader::new(settings("value", envelopes)),
            spare: Default::default(),
            unwrapper: Box::new(Unwrapper::new(settings("value", envelopes))),
            schemas,
            ignores_keys: options.records == Records::Plain && !options.has_key(),
            table: TableDecoder::new(options, origin, known),
        }
    }

    /// Continues from the state of an earlier decoder of the partition.
    pub fn resuming(mut self, state: OrderState) -> Self {
        self.table.state = state;
        self
    }

    /// After the last record that was pushed.
    #[inline]
    pub fn state(&self) -> &OrderState {
        &self.table.state
    }

    /// Names the value that follows the next one pushed, so that it is in the cache by then. Only a hint.
    #[inline]
    pub fn prefetch(&mut self, upcoming: &[u8]) {
        self.table.rows.upcoming.start(upcoming);
    }

    /// Returns the number of rows added: 0, 1 or 2. On an error the batch is as it was.
    pub fn push(&mut self, record: &Record<'_>) -> Result<usize, DecodeError> {
        for (part, bytes) in [("key", record.key), ("value", record.value)] {
            if let Some(len) = bytes.map(<[u8]>::len).filter(|len| *len > MAX_RECORD_BYTES) {
                return Err(bad_record(
                    part,
                    format!("has {len} bytes, and the limit is {MAX_RECORD_BYTES}"),
                ));
            }
        }
        self.attempt(record).or_else(|error| self.second_attempt(record, error))
    }

    fn attempt(&mut self, record: &Record<'_>) -> Result<usize, DecodeError> {
        let Self { table, keys, values, spare, schemas, ignores_keys, unwrapper } = self;
        let (mut key_values, mut row_values) = (spare[0].lend(), spare[1].lend());
        keys.frames.follow(record.value);
        let message = match record.value {
            None => Ok(Message::Tombstone),
            Some(bytes) => values.value(bytes, record.headers, schemas, &mut row_values),
        };
        let added = message.and_then(|message| {
            let wants_key = !*ignores_keys && !matches!(message, Message::Control);
            let key = match record.key.filter(|_| wants_key) {
                None => Ok(ReadKey::Record(RecordKey::Null)),
                Some(bytes) => keys.key(bytes, record.headers, schemas, &mut key_values),
            };
            let single;
            let (record, key, unreadable) = match key {
                Ok(ReadKey::Record(key)) => (record, key, None),
                // Such a key names no field, so the table counts as scattered and the bytes on the wire do not matter.
                Ok(ReadKey::Single(json)) => {
                    single = Record { key: Some(json), ..*record };
                    (&single, RecordKey::Opaque, None)
                }
                Err(wait @ DecodeError::NeedSchema(_)) => return Err(wait),
                // A table with a configured key may do without this one.
                Err(why) => (record, RecordKey::Opaque, Some(why)),
            };
            let added = match wrapped::may_be(key, &message) {
                false => table.push(record, key, message),
                true => unwrapper.push(table, record, key, message),
            };
            added.map_err(|error| unreadable.unwrap_or(error))
        });
        spare[0].take_back(&mut key_values);
        spare[1].take_back(&mut row_values);
        values.json.end_record(added.is_ok());
        added
    }

    /// Headers are costly to read, so what only they tell is mostly found out here.
    #[cold]
    fn second_attempt(&mut self, record: &Record<'_>, error: DecodeError) -> Result<usize, DecodeError> {
        if matches!(error, DecodeError::NeedSchema(_)) {
            return Err(error);
        }
        let mut error = error;
        if ["key", "value"].iter().any(|part| has_id_in_header(part, record.headers)) {
            (self.keys.frames.reads_headers, self.values.frames.reads_headers) = (true, true);
            match self.attempt(record) {
                Err(second) => error = second,
                added => return added,
            }
        }
        self.unwrapper.push_outbox_event(&mut self.table, record, &self.schemas, error)
    }

    /// Turns every fast path off, so that tests can compare the two. Call it before the first record.
    pub(crate) fn disable_fast_paths(&mut self) {
        self.keys.settings.fast_paths = false;
        self.values.settings.fast_paths = false;
        self.table.rows.uses_fast_paths = false;
        *self.unwrapper = Unwrapper::new(self.values.settings);
    }

    /// The rows in the open batch.
    pub fn rows(&self) -> usize {
        self.table.rows.totals.rows
    }

    /// An estimate of the open batch's memory.
    pub fn bytes(&self) -> usize {
        self.table.rows.totals.bytes
    }

    /// Takes the open batch. The decoder goes on.
    pub fn finish(&mut self) -> Batch {
        self.keys.release();
        self.values.release();
        self.unwrapper.release();
        self.table.finish()
    }
}
