//! A record with a key and no value.

use std::sync::LazyLock;

use super::event::{ChangeEvent, EnvelopeOptions, EventSink, Form, Op};
use crate::error::DecodeError;
use crate::layout::{Layout, RecordKey};
use crate::metadata::SourceMetadata;
use crate::options::{Records, Tombstones};
use crate::record::Record;

pub(super) fn read(
    record: &Record<'_>,
    key: RecordKey<'_>,
    options: EnvelopeOptions,
    sink: &mut impl EventSink,
) -> Result<(), DecodeError> {
    static NO_FIELDS: LazyLock<Layout> = LazyLock::new(Layout::without_schema);
    let deletes = match options.tombstones {
        // Compaction removes a delete long before its tombstone.
        Tombstones::Auto => options.records != Records::Plain && sink.may_have_row(record.key),
        setting => setting == Tombstones::Delete,
    };
    if !deletes || matches!(key, RecordKey::Null) {
        return Ok(());
    }
    let mut metadata = SourceMetadata::default();
    metadata.complete_from(record.headers);
    let (op, form, layout) = (Op::Delete, Form::Flattened, &*NO_FIELDS);
    sink.write(
        record,
        &ChangeEvent { op, form, key, layout, before: Some(&[]), after: None, metadata: &metadata },
    )
}
