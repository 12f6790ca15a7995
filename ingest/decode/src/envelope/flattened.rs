//! Rows from Debezium's `ExtractNewRecordState`, with their source metadata in fields or headers, and tombstones.

use std::sync::LazyLock;

use super::event::{ChangeEvent, EnvelopeOptions, EventSink, Form, Op};
use super::{debezium, mongodb};
use crate::error::DecodeError;
use crate::layout::{Layout, RecordKey, Row};
use crate::metadata::{MetaField, SourceMetadata};
use crate::options::{Records, Tombstones};
use crate::record::Record;
use crate::value::Value;

/// Why a record is refused that shows itself to be no change.
pub(crate) const UNMARKED: &str = "the value is no Debezium envelope, and has no `__op` or `__deleted`; set \
    records = \"plain\" for events, or records = \"flattened\" for rows that replace one another";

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
    if !is_marked(&metadata) && debezium::is_control(row) {
        return Ok(());
    }
    metadata.complete_from(record.headers);
    let is_flattened = match options.records {
        Records::Auto => {
            is_marked(&metadata)
                || layout.name.ends_with(".Value")
                || mongodb::is_keyed_by_id(key, row)
                || record.headers.get("__debezium.context.connectorName").is_some()
        }
        records => records == Records::Flattened,
    };
    if !is_flattened {
        return Err(DecodeError::BadRecord(UNMARKED.into()));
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
    let (form, metadata) = (Form::Flattened, &metadata);
    sink.write(&ChangeEvent { record, op, form, key, layout, before, after, metadata })
}

/// A record with a key and no value.
pub(super) fn read_tombstone(
    record: &Record<'_>,
    key: RecordKey<'_>,
    options: EnvelopeOptions,
    sink: &mut impl EventSink,
) -> Result<(), DecodeError> {
    static NO_FIELDS: LazyLock<Layout> = LazyLock::new(Layout::default);
    let deletes = match options.tombstones {
        // Compaction removes a delete long before its tombstone.
        Tombstones::Auto => options.records != Records::Plain && sink.may_have_row(record.key),
        setting => setting == Tombstones::Delete,
    };
    if !deletes || matches!(key, RecordKey::Null) {
        return Ok(());
    }
    let metadata = &mut SourceMetadata::default();
    metadata.complete_from(record.headers);
    let (op, form, layout) = (Op::Delete, Form::Flattened, &*NO_FIELDS);
    sink.write(&ChangeEvent { record, op, form, key, layout, before: Some(&[]), after: None, metadata })
}
