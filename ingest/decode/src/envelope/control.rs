//! Debezium's records that make no row.

use crate::layout::Row;
use crate::value::Value;

/// Whether this names a heartbeat, a transaction marker, a logical message or a schema change.
pub(super) fn is_control_schema(name: &str) -> bool {
    name.starts_with("io.debezium.connector.")
        && [".Heartbeat", ".TransactionMetadataValue", ".MessageValue", ".SchemaChangeValue", ".Notification"]
            .iter()
            .any(|ending| name.ends_with(ending))
}

/// Whether a record is one of Debezium's heartbeats, transaction markers or schema changes.
pub(super) fn is_control(row: Row<'_>) -> bool {
    let has = |name| row.get(name) != Value::Absent;
    is_control_schema(&row.layout.name)
        || (has("ts_ms") && row.values.iter().filter(|value| **value != Value::Absent).count() == 1)
        || (has("event_count") && has("id") && matches!(row.get("status"), Value::Text("BEGIN" | "END")))
        || (has("ddl") && has("source") && (has("tableChanges") || has("databaseName")))
}
