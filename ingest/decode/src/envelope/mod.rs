//! What a record means: which change it is, and where its row and its source metadata are.
//!
//! A format calls [`recognise`] once for each schema, and reads records as the answer says. [`read`] then turns
//! what it read into change events. A new envelope is a module here, and a line in [`NESTED`] if its images are
//! members of the record, or else an arm in [`read`]. What has to be unwrapped first goes through `wrapped`,
//! once its marker field sets `Layout::may_be_wrapped`. `Op::parse` knows only Debezium's letters.

mod debezium;
mod event;
mod extended_json;
mod flattened;
mod mongodb;
mod nested;
mod signals;
mod yugabyte;

pub(crate) use self::event::{ChangeEvent, EnvelopeOptions, EventSink, Form, Message, Op};
pub(crate) use self::flattened::UNMARKED;
pub(crate) use self::mongodb::{Documents, is_document};
use self::nested::Lookup;
pub(crate) use self::nested::{MemberKind, NestedEnvelope, Role};
pub(crate) use self::signals::SignalFilter;
pub(crate) use self::yugabyte::Cells;
use crate::error::DecodeError;
use crate::layout::{RecordKey, Row};
use crate::metadata::{MetaField, SourceMetadata};
use crate::options::Records;
use crate::record::Record;
use crate::value::Value;

/// The first that matches is taken.
static NESTED: &[&NestedEnvelope] = &[&debezium::ENVELOPE];

/// How a format is to read a record.
#[derive(Clone, Copy, PartialEq, Default)]
pub(crate) enum Structure {
    /// Not at all: it makes no row.
    Control,
    Nested(&'static NestedEnvelope),
    /// As one row of fields.
    #[default]
    Bare,
}

/// `schema_name` is empty without a schema. `allows_nested` is false for keys, and where `records` rules it out.
pub(crate) fn recognise(schema_name: &str, allows_nested: bool, member: Lookup<'_>) -> Structure {
    if debezium::is_control_schema(schema_name) {
        return Structure::Control;
    }
    let nested = NESTED.iter().find(|envelope| allows_nested && (envelope.matches)(member));
    nested.map_or(Structure::Bare, |envelope| Structure::Nested(envelope))
}

/// Whether a record with a member of this name could be a nested envelope.
pub(crate) fn is_marker(name: &str) -> bool {
    NESTED.iter().any(|envelope| envelope.marker == name)
}

/// Hands a record's change, if it has one, to `sink`.
#[inline]
pub(crate) fn read(
    record: &Record<'_>,
    key: RecordKey<'_>,
    message: Message<'_>,
    options: EnvelopeOptions,
    sink: &mut impl EventSink,
) -> Result<(), DecodeError> {
    match message {
        Message::Control => Ok(()),
        Message::Tombstone => flattened::read_tombstone(record, key, options, sink),
        // An application's event, which is always an insert.
        Message::Bare(Row { layout, values }) if options.records == Records::Plain => {
            let key = if options.has_key { key } else { RecordKey::Null };
            let (op, form, metadata) = (Op::Create, Form::Plain, &SourceMetadata::default());
            sink.write(&ChangeEvent {
                record,
                op,
                form,
                key,
                layout,
                before: None,
                after: Some(values),
                metadata,
            })
        }
        Message::Bare(row) => flattened::read(record, key, row, options, sink),
        Message::Envelope { layout, mut before, after, metadata } => {
            let Some(op) = Op::parse(metadata[MetaField::Op])? else { return Ok(()) };
            // The Kafka key is enough for a delete.
            let nothing;
            if op == Op::Delete && before.is_none() && matches!(key, RecordKey::Fields(_)) {
                nothing = vec![Value::Absent; layout.fields().len()];
                before = Some(&nothing);
            }
            sink.write(&ChangeEvent {
                record,
                op,
                form: Form::Envelope,
                key,
                layout,
                before,
                after,
                metadata,
            })
        }
    }
}
