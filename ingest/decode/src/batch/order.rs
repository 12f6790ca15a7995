//! `__ORDER_HINT`: which changes the current state cannot take in the order of their offsets.

use snowsink_model::{Arrival, OrderHint, OrderState, Traits};

use super::hash::digest;
use super::rows::RecordMeta;
use crate::envelope::{ChangeEvent, Op};
use crate::metadata::MetaField;
use crate::record::Record;
use crate::value::Value;

/// What decides a record's order hint, once its rows are in the batch.
pub(super) struct OrderInput<'a> {
    pub event: &'a ChangeEvent<'a>,
    pub record_meta: &'a RecordMeta<'a>,
    pub place_in_commit: Option<i128>,
    pub orders_by_offset: bool,
    /// Set for a table without a key.
    pub keyless_run: Option<u32>,
    pub updates_key: bool,
}

impl OrderInput<'_> {
    /// Also moves the partition's state past the record.
    #[inline(always)]
    pub fn hint(&self, state: &mut OrderState, traits: &mut Traits) -> Option<OrderHint> {
        let RecordMeta { offset, source_ms, processed_ms, position, .. } = *self.record_meta;
        let ChangeEvent { record, op, metadata, .. } = *self.event;
        state.deleted_key = record.key.filter(|_| op == Op::Delete).map(digest);
        let snapshot = state.snapshot.take();
        let hint = if op == Op::Read {
            if matches!(metadata[MetaField::Snapshot], Value::Text(marker) if marker.starts_with("last")) {
                traits.snapshot_ended_ms = traits.snapshot_ended_ms.max(Some(source_ms));
            }
            self.keyless_run.and_then(|_| self.snapshot_start(snapshot, state))
        } else if self.event.is_tombstone() && metadata[MetaField::SourceMs].is_null() {
            Some(OrderHint::Tombstone)
        } else {
            let commit_order = position.map(
                #[inline(always)]
                |position| metadata.commit_order(position, self.place_in_commit),
            );
            let (emitted_ms, keyless_run) = (processed_ms.unwrap_or(0), self.keyless_run);
            let is_late =
                state.advance(&Arrival { source_ms, emitted_ms, position, commit_order, keyless_run });
            (is_late && (position.is_some() || !self.orders_by_offset)).then_some(OrderHint::Late)
        };
        let hint = match state.has_passed(offset) {
            _ if self.updates_key => OrderHint::KeyUpdate,
            true => OrderHint::Late,
            false => hint?,
        };
        *match hint {
            OrderHint::Late => &mut traits.late_changes,
            OrderHint::Tombstone => &mut traits.tombstones,
            OrderHint::KeyUpdate => &mut traits.key_updates,
            OrderHint::Snapshot | OrderHint::SnapshotFirst => &mut traits.truncates,
        } = true;
        Some(hint)
    }

    /// A full snapshot replaces a keyless table's rows, since there is no key to match them by.
    fn snapshot_start(&self, running: Option<u32>, state: &mut OrderState) -> Option<OrderHint> {
        let marker =
            if let Value::Text(marker) = self.event.metadata[MetaField::Snapshot] { marker } else { "" };
        if marker == "incremental" {
            return None;
        }
        let this = digest(&self.record_meta.position.unwrap_or(-1).to_le_bytes());
        state.snapshot = (!marker.starts_with("last")).then_some(this);
        match marker.starts_with("first") {
            true => Some(OrderHint::SnapshotFirst),
            false => (running != Some(this)).then_some(OrderHint::Snapshot),
        }
    }

    /// Whether this is the first half of a key update in PostgreSQL.
    #[inline]
    pub fn is_delete_with_new_key(&self) -> bool {
        self.event.op == Op::Delete
            && !self.event.is_tombstone()
            && !self.event.metadata[MetaField::Lsn].is_null()
            && self.event.record.headers.get("__debezium.newkey").is_some()
    }
}

/// `__RUN_ID`, which changes when the connector restarts. 0 where the connector does not tell.
pub(super) fn connector_run(record: &Record<'_>) -> u32 {
    record.headers.get("__debezium.context.runId").map_or(0, |run| digest(run).max(1))
}
