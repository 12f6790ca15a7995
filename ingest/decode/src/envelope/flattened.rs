//! Rows from Debezium's `ExtractNewRecordState`, with their source metadata in fields or headers.

use super::control;
use super::event::{ChangeEvent, EnvelopeOptions, EventSink, Form, Op};
use crate::error::DecodeError;
use crate::layout::{RecordKey, Row};
use crate::metadata::{MetaField, SourceMetadata};
use crate::options::Records;
use crate::record::Record;
use crate::value::Value;

pub(super) fn read(
    record: &Record<'_>,
    key: RecordKey<'_>,
    row: Row<'_>,
    options: EnvelopeOptions,
    sink: &mut impl EventSink,
) -> Result<(), DecodeError> {
    let Row { layout, values } = row;
    let mut metadata = SourceMetadata::default();
    for (at, meta_field) in layout.metadata_fields().iter().filter(|(at, _)| !values[*at].is_null()) {
        metadata[*meta_field] = values[*at];
    }
    let is_marked = |metadata: &SourceMetadata<'_>| {
        !metadata[MetaField::Op].is_null() || !metadata[MetaField::Deleted].is_null()
    };
    if !is_marked(&metadata) && control::is_control(row) {
        return Ok(());
    }
    metadata.complete_from(record.headers);
    let is_flattened = match options.records {
        Records::Auto => {
            is_marked(&metadata)
                || layout.name.ends_with(".Value")
                || record.headers.get("__debezium.context.connectorName").is_some()
        }
        records => records == Records::Flattened,
    };
    if !is_flattened {
        return Err(DecodeError::BadRecord(
                "the value is no Debezium envelope, and has no `__op` or `__deleted`; set records = \"plain\" for \
                 events, or records = \"flattened\" for rows that replace one another"
                    .into(),
            ));
    }
    let is_deleted =
        matches!(metadata[MetaField::Deleted], Value::Bool(true) | Value::Text("true" | "True" | "TRUE"));
    let op = match metadata[MetaField::Op] {
        _ if is_deleted => Op::Delete,
        Value::Absent | Value::Null if options.has_key || !matches!(key, RecordKey::Null) => Op::Update,
        Value::Absent | Value::Null => Op::Create,
        letter => match Op::parse(letter)? {
            Some(op) => op,
            None => return Ok(()),
        },
    };
    let (before, after) = if op == Op::Delete { (Some(values), None) } else { (None, Some(values)) };
    sink.write(
        record,
        &ChangeEvent { op, form: Form::Flattened, key, layout, before, after, metadata: &metadata },
    )
}
