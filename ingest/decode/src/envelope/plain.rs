//! An application's events. Each is an insert.

use super::event::{ChangeEvent, EnvelopeOptions, EventSink, Form, Op};
use crate::error::DecodeError;
use crate::layout::{RecordKey, Row};
use crate::metadata::SourceMetadata;
use crate::record::Record;

pub(super) fn read(
    record: &Record<'_>,
    key: RecordKey<'_>,
    row: Row<'_>,
    options: EnvelopeOptions,
    sink: &mut impl EventSink,
) -> Result<(), DecodeError> {
    let key = if options.has_key { key } else { RecordKey::Null };
    let (layout, after, metadata) = (row.layout, Some(row.values), &SourceMetadata::default());
    sink.write(
        record,
        &ChangeEvent { op: Op::Create, form: Form::Plain, key, layout, before: None, after, metadata },
    )
}
