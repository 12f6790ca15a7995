//! Events from Debezium's outbox router: the payload alone, with the aggregate's id as the key and its own in a header.

use crate::batch::table::TableDecoder;
use crate::envelope::{self, ChangeEvent, EventSink, Form, Message, Op};
use crate::error::DecodeError;
use crate::format::RecordReader;
use crate::format::reader::{ReadKey, ReaderSettings, Values};
use crate::format::schemas::Schemas;
use crate::json_text;
use crate::layout::{Derived, Field, RecordKey, Row};
use crate::metadata::{SourceMetadata, scalar};
use crate::options::{Format, Records};
use crate::record::Record;
use crate::types::Kind;
use crate::value::Value;

/// The fields that an event gains, for the header and the key.
const ADDED: [&str; 2] = ["outbox_id", "outbox_key"];

pub(super) struct Outbox {
    keys: RecordReader,
    values: RecordReader,
    /// Reads the JSON that a value holds as a string.
    payloads: RecordReader,
    layouts: Derived,
}

impl Outbox {
    pub fn new(settings: ReaderSettings) -> Self {
        let reader =
            |part, format| RecordReader::new(ReaderSettings { part, format, envelopes: false, ..settings });
        Self {
            keys: reader("key", settings.format),
            values: reader("value", settings.format),
            payloads: reader("value", Format::Auto),
            layouts: Derived::default(),
        }
    }

    pub fn release(&mut self) {
        self.keys.release();
        self.values.release();
    }

    pub fn push(
        &mut self,
        table: &mut TableDecoder,
        record: &Record<'_>,
        schemas: &Schemas,
        error: DecodeError,
    ) -> Result<usize, DecodeError> {
        let (DecodeError::BadRecord(why), Records::Auto | Records::Plain, Some(bytes), Some(id)) =
            (&error, table.envelope.records, record.value, record.headers.get("id"))
        else {
            return Err(error);
        };
        let Self { keys, values, payloads, layouts } = self;
        let (mut key_values, mut outer, mut inner, mut unescaped) = Default::default();
        keys.frames.follow(record.value);
        let key = match record.key.map(|key| keys.key(key, record.headers, schemas, &mut key_values)) {
            None | Some(Ok(ReadKey::Record(RecordKey::Null))) => Value::Null,
            Some(Ok(ReadKey::Single(json))) => scalar(json),
            Some(Err(wait @ DecodeError::NeedSchema(_))) => return Err(wait),
            Some(_) => return Err(error),
        };
        let (outer, inner): (&mut Values<'_>, &mut Values<'_>) = (&mut outer, &mut inner);
        // Read as a key is, the value is either a record or one string.
        let row = match values.key(bytes, record.headers, schemas, outer) {
            Ok(ReadKey::Record(RecordKey::Fields(row))) if why == envelope::UNMARKED => row,
            Ok(ReadKey::Single(json)) => {
                let text = json_text::text_of(&scalar(json), &mut unescaped)
                    .filter(|it| it.trim_start().starts_with('{'));
                match text.map(|text| payloads.value(text.as_bytes(), &(), schemas, inner)) {
                    Some(Ok(Message::Bare(row))) => row,
                    _ => return Err(error),
                }
            }
            _ => return Err(error),
        };
        let added = write(table, record, row, [scalar(id), key], layouts);
        values.json.end_record(added.is_ok());
        payloads.json.end_record(added.is_ok());
        added
    }
}

fn write(
    table: &mut TableDecoder,
    record: &Record<'_>,
    row: Row<'_>,
    added: [Value<'_>; 2],
    layouts: &mut Derived,
) -> Result<usize, DecodeError> {
    let fields = || {
        row.layout.fields().iter().cloned().chain(ADDED.map(|name| Field::new(name, Kind::Text))).collect()
    };
    let values = [row.values, &added].concat();
    let event = ChangeEvent {
        record,
        op: Op::Create,
        form: Form::Plain,
        key: RecordKey::Null,
        layout: layouts.get(row.layout, fields),
        before: None,
        after: Some(&values),
        metadata: &SourceMetadata::default(),
    };
    table.push_with(|table| table.write(&event))
}
