//! What a record means: which change it is, and where its row and its source metadata are.
//!
//! A format calls [`recognise`] once for each schema, and reads records as the answer says. [`read`] then turns
//! what it read into change events. A new envelope is a module here, and a line in [`NESTED`] if its images are
//! members of the record, or else an arm in [`read`].

mod control;
mod debezium;
pub(crate) mod event;
mod flattened;
pub(crate) mod nested;
mod plain;
mod tombstone;

use self::event::{ChangeEvent, EnvelopeOptions, EventSink, Form, Message, Op};
use self::nested::{Lookup, NestedEnvelope};
use crate::error::DecodeError;
use crate::layout::RecordKey;
use crate::metadata::MetaField;
use crate::options::Records;
use crate::record::Record;
use crate::value::Value;

/// The first that matches is taken.
static NESTED: &[&NestedEnvelope] = &[&debezium::ENVELOPE];

/// How a format is to read a record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Structure {
    /// Not at all: it makes no row.
    Control,
    Nested(&'static NestedEnvelope),
    /// As one row of fields.
    Bare,
}

/// `schema_name` is empty without a schema. `allows_nested` is false for keys, and where `records` rules it out.
pub(crate) fn recognise(schema_name: &str, allows_nested: bool, member: Lookup<'_>) -> Structure {
    if control::is_control_schema(schema_name) {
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
        Message::Tombstone => tombstone::read(record, key, options, sink),
        Message::Bare(row) if options.records == Records::Plain => {
            plain::read(record, key, row, options, sink)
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
            sink.write(
                record,
                &ChangeEvent { op, form: Form::Envelope, key, layout, before, after, metadata },
            )
        }
    }
}
