//! Debezium's change event envelope (`before`, `after`, `source` and `op`), and its records that make no row.

use super::nested::{Lookup, MemberKind, NestedEnvelope};
use crate::layout::{self, Row};
use crate::metadata::MetaField;
use crate::value::Value;

pub(super) static ENVELOPE: NestedEnvelope = NestedEnvelope {
    matches,
    marker: "op",
    before: "before",
    after: "after",
    source: "source",
    top_field: MetaField::of_envelope_field,
    source_field: MetaField::of_source_field,
    image_advice: "a MongoDB event must keep its `updateDescription`",
};

/// A truncate without a schema may have neither image. A flattened row may have columns of these names.
/// MongoDB's images are text, so its envelope is read as one row.
fn matches(member: Lookup<'_>) -> bool {
    let has = |name| member(name) != MemberKind::Absent;
    !has(layout::UPDATE_DESCRIPTION)
        && matches!(member("op"), MemberKind::Declared | MemberKind::Text)
        && (has("after") || has("before") || member("source") == MemberKind::Object)
        && !has("__op")
        && !has("__deleted")
}

/// Whether this names a heartbeat, a transaction metadata event, a logical message or a schema change.
pub(super) fn is_control_schema(name: &str) -> bool {
    name.starts_with("io.debezium.connector.")
        && [".Heartbeat", ".TransactionMetadataValue", ".MessageValue", ".SchemaChangeValue", ".Notification"]
            .iter()
            .any(|ending| name.ends_with(ending))
}

/// Whether a record is one of Debezium's heartbeats, transaction metadata events or schema changes.
pub(super) fn is_control(row: Row<'_>) -> bool {
    let has = |name| row.get(name) != Value::Absent;
    is_control_schema(&row.layout.name)
        || (has("ts_ms") && row.values.iter().filter(|value| **value != Value::Absent).count() == 1)
        || (has("event_count") && has("id") && matches!(row.get("status"), Value::Text("BEGIN" | "END")))
        || (has("ddl") && has("source") && (has("tableChanges") || has("databaseName")))
}
