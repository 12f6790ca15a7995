//! Records whose key or row lies inside another value: MongoDB's envelope, CloudEvents, YugabyteDB's cells, outbox
//! events and keys as `Struct{id=1}`. They come this way so that the others pay for one test only.

mod cloud_event;
mod outbox;
mod struct_key;

use self::cloud_event::CloudEvents;
use self::outbox::Outbox;
use self::struct_key::StructKeys;
use crate::batch::table::TableDecoder;
use crate::envelope::{self, Cells, Documents, Message};
use crate::error::DecodeError;
use crate::format::RecordReader;
use crate::format::reader::{ReaderSettings, Values};
use crate::format::schemas::Schemas;
use crate::layout::{RecordKey, Row};
use crate::options::Format;
use crate::record::Record;
use crate::value::Value;

/// False if the record can go to its table as it is.
#[inline(always)]
pub(crate) fn may_be(key: RecordKey<'_>, message: &Message<'_>) -> bool {
    let in_key = match key {
        RecordKey::Fields(key) => matches!(key.values, [Value::Nested(_) | Value::Rendered(..), ..]),
        key => matches!(key, RecordKey::Opaque),
    };
    in_key
        || matches!(message, Message::Bare(Row { layout, .. }) | Message::Envelope { layout, .. } if layout.may_be_wrapped)
}

pub(crate) struct Unwrapper {
    cloud_events: CloudEvents,
    /// Reads the envelope that a CloudEvent stands for.
    envelopes: RecordReader,
    struct_keys: StructKeys,
    documents: Documents,
    cells: Cells,
    outbox: Outbox,
}

impl Unwrapper {
    /// `settings` are those of the values.
    pub fn new(settings: ReaderSettings) -> Self {
        Self {
            cloud_events: CloudEvents::default(),
            envelopes: RecordReader::new(ReaderSettings { format: Format::Auto, ..settings }),
            struct_keys: StructKeys::default(),
            documents: Documents::default(),
            cells: Cells::default(),
            outbox: Outbox::new(settings),
        }
    }

    /// As [`TableDecoder::push`].
    #[inline(never)]
    pub fn push(
        &mut self,
        table: &mut TableDecoder,
        record: &Record<'_>,
        key: RecordKey<'_>,
        message: Message<'_>,
    ) -> Result<usize, DecodeError> {
        let Self { cloud_events, envelopes, struct_keys, documents, cells, .. } = self;
        let reads_envelopes = envelopes.settings.envelopes;
        let mut push = |record: &Record<'_>, message: Message<'_>| {
            let document = match message {
                Message::Bare(row) if reads_envelopes => documents.members(row),
                _ => None,
            };
            let mut key_values = Vec::new();
            let key = match (key, record.key.and_then(struct_key::inside)) {
                (RecordKey::Opaque, Some(text)) => {
                    struct_keys.read(text, message, document.is_some(), table, &mut key_values)
                }
                _ => key,
            };
            let options = table.envelope;
            table.push_with(|table| match document {
                Some(members) => documents.read(record, key, members, table),
                None => envelope::read(record, key, message, options, &mut cells.before(table)),
            })
        };
        let text = match message {
            Message::Bare(row) if reads_envelopes => cloud_events.as_envelope(row)?,
            _ => None,
        };
        let Some(text) = text else { return push(record, message) };
        let mut values = Values::default();
        let message = envelopes.value(text, &(), &Schemas::default(), &mut values);
        let added = message.and_then(|message| push(&Record { value: Some(text), ..*record }, message));
        envelopes.json.end_record(added.is_ok());
        added
    }

    /// For a record that was refused with `error`, which stands unless it is from Debezium's outbox router.
    pub fn push_outbox_event(
        &mut self,
        table: &mut TableDecoder,
        record: &Record<'_>,
        schemas: &Schemas,
        error: DecodeError,
    ) -> Result<usize, DecodeError> {
        self.outbox.push(table, record, schemas, error)
    }

    pub fn release(&mut self) {
        self.cloud_events = CloudEvents::default();
        self.documents.release();
        self.outbox.release();
    }
}
