//! One partition's records in, batches of changelog rows out.

use std::sync::Arc;

use crate::frame::{self, Body, Frames, refusal};
use crate::json::{self, Spare, Values};
use crate::limits::MAX_RECORD_BYTES;
use crate::table::{Message, Table};
use crate::value::RecordKey;
use crate::{
    Batch, Column, DecodeError, DecodeOptions, Format, OrderState, Origin, Record, Records, Schemas, avro,
};

/// Decodes one topic partition. Between batches it holds only what it has learned of the schemas.
pub struct Decoder {
    table: Table,
    keys: Side,
    pub(crate) values: Side,
    spare: [Spare; 2],
    settings: Settings,
}

/// Reads either the keys or the values, in whichever format each one is.
pub(crate) struct Side {
    pub json: json::Reader,
    frames: Frames,
}

struct Settings {
    schemas: Schemas,
    format: Format,
    envelopes: bool,
    /// Events with no configured key have no use for the Kafka key.
    ignores_keys: bool,
}

impl Decoder {
    /// `known` is the changelog's existing source columns. Each field is bound to a known column that
    /// holds its values exactly, or else to a new one, which the batch's shape then proposes.
    pub fn new(options: Arc<DecodeOptions>, origin: Origin, known: &[Column], schemas: Schemas) -> Self {
        let envelopes = matches!(options.records, Records::Auto | Records::Envelope);
        let has_key = !options.key.is_empty() || options.columns.iter().any(|(_, rule)| rule.key);
        let ignores_keys = options.records == Records::Plain && !has_key;
        let side = |envelopes| Side { json: json::Reader::new(envelopes), frames: Frames::default() };
        Self {
            keys: side(false),
            values: side(envelopes),
            spare: Default::default(),
            settings: Settings { schemas, format: options.format, envelopes, ignores_keys },
            table: Table::new(options, origin, known),
        }
    }

    /// Goes on where an earlier decoder of the partition had this state.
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
        self.table.prefetch(upcoming);
    }

    /// Returns the number of rows added: 0, 1 or 2. On an error the batch is as it was.
    pub fn push(&mut self, record: &Record<'_>) -> Result<usize, DecodeError> {
        for (part, bytes) in [("key", record.key), ("value", record.value)] {
            if let Some(len) = bytes.map(<[u8]>::len).filter(|len| *len > MAX_RECORD_BYTES) {
                return Err(refusal(part, &format!("has {len} bytes, and the limit is {MAX_RECORD_BYTES}")));
            }
        }
        let Self { table, keys, values, spare, settings } = self;
        let (mut key_values, mut row_values, mut is_json) = (spare[0].lend(), spare[1].lend(), false);
        let message = match record.value {
            None => Ok(Message::Tombstone),
            Some(bytes) => values.value(bytes, settings, &mut row_values, &mut is_json),
        };
        let added = message.and_then(|message| {
            let wants_key = !settings.ignores_keys && !matches!(message, Message::Control);
            let key = match record.key.filter(|bytes| wants_key && !bytes.is_empty()) {
                None => Ok(avro::Key::Record(RecordKey::Null)),
                Some(bytes) => keys.key(bytes, settings, &mut key_values),
            };
            match key {
                Ok(avro::Key::Record(key)) => table.push(record, key, message),
                Ok(avro::Key::Single(json)) => {
                    table.push(&Record { key: Some(json), ..*record }, RecordKey::Opaque, message)
                }
                Err(wait @ DecodeError::NeedSchema(_)) => Err(wait),
                // A table with a configured key may do without this one.
                Err(why) => table.push(record, RecordKey::Opaque, message).map_err(|_| why),
            }
        });
        spare[0].take_back(&mut key_values);
        spare[1].take_back(&mut row_values);
        if added.is_err() && is_json {
            values.json.undo();
        }
        added
    }

    /// Turns every fast path off, which makes the twin that they are checked against.
    pub(crate) fn make_plain(&mut self) {
        for side in [&mut self.keys, &mut self.values] {
            (side.json.predicts, side.frames.never_predicts) = (false, true);
        }
        self.table.forgo_shortcuts();
    }

    /// The rows in the open batch.
    pub fn rows(&self) -> usize {
        self.table.rows()
    }

    /// An estimate of the open batch's memory.
    pub fn bytes(&self) -> usize {
        self.table.bytes()
    }

    /// Takes the open batch. The decoder goes on.
    pub fn finish(&mut self) -> Batch {
        self.keys.frames.release();
        self.values.frames.release();
        self.table.finish()
    }
}

impl Side {
    #[inline(always)]
    fn value<'a, 'b>(
        &'a mut self,
        bytes: &'a [u8],
        settings: &Settings,
        values: &'b mut Values<'a>,
        is_json: &mut bool,
    ) -> Result<Message<'b>, DecodeError> {
        match self.frames.open(bytes, "value", settings.format, &settings.schemas)? {
            Body::Json(_) if settings.format == Format::Avro => {
                Err(refusal("value", "is not Avro with a schema id, and the table has format = \"avro\""))
            }
            Body::Json(bytes) => {
                *is_json = true;
                self.json.value(bytes, values)
            }
            Body::Avro { id, plan, bytes, buffers } => plan
                .value(bytes, settings.envelopes, buffers, values)
                .map_err(|why| refusal("value", &why.describe(id))),
        }
    }

    /// Keys are often plain strings or numbers, whatever the format of the values.
    #[inline(always)]
    fn key<'a, 'b>(
        &'a mut self,
        bytes: &'a [u8],
        settings: &Settings,
        values: &'b mut Values<'a>,
    ) -> Result<avro::Key<'b>, DecodeError> {
        if frame::is_bare_binary(bytes, settings.format) {
            return Ok(avro::Key::Record(RecordKey::Opaque));
        }
        match self.frames.open(bytes, "key", settings.format, &settings.schemas)? {
            Body::Json(bytes) => Ok(match self.json.key(bytes, values) {
                RecordKey::Opaque => avro::Key::Single(bytes),
                key => avro::Key::Record(key),
            }),
            Body::Avro { id, plan, bytes, buffers } => {
                plan.key(bytes, buffers, values).map_err(|why| refusal("key", &why.describe(id)))
            }
        }
    }
}
