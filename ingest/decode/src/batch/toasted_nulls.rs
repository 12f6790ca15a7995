//! For some of PostgreSQL's types Debezium has no placeholder, and sends null for an unchanged TOAST value.
//!
//! Nothing in the record tells that from a real null. So a table is in doubt once such a column has had a long value,
//! and also a null in an update without a before-image. The traits keep both, since any process may see either.

use snowsink_model::{Traits, array_has_placeholder};

use super::change::HOUR_MS;
use super::slot::Slot;
use crate::envelope::{ChangeEvent, Form, Op};
use crate::metadata::MetaField;
use crate::types::Kind;
use crate::value::Value;

/// PostgreSQL moves a row's largest values out once it has about 2,000 bytes, so a shorter one may be among them.
const LONG_BYTES: usize = 256;

pub(super) fn may_come_as_null(slot: &Slot) -> bool {
    match slot.kind {
        Kind::Array(_) => !array_has_placeholder(&slot.source_type),
        Kind::Bits | Kind::Struct(_) => true,
        _ => false,
    }
}

pub(super) fn note(
    slot: &Slot,
    event: &ChangeEvent<'_>,
    sends_before: bool,
    now_ms: i64,
    traits: &mut Traits,
) {
    let Some(after) = event.after else { return };
    let may_be_unsent = || match event.op {
        _ if event.form != Form::Envelope || event.metadata[MetaField::Lsn].is_null() => false,
        Op::Update => event.before.is_none(),
        Op::Create => !sends_before && event.record.headers.get("__debezium.oldkey").is_some(),
        _ => false,
    };
    for value in slot.fields.iter().map(|at| after[*at]) {
        let bytes = match value {
            Value::Nested(text) | Value::Rendered(text, _) | Value::Text(text) | Value::Escaped(text) => {
                text.len()
            }
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        if bytes >= LONG_BYTES && !traits.long_values.contains(&slot.name) {
            traits.long_values.insert(slot.name.clone());
        }
        // Recording a new time pauses the partition, so it is done hourly.
        let is_due = |ms: &i64| now_ms.saturating_sub(*ms) > HOUR_MS;
        if value.is_null() && traits.unproven_nulls.get(&slot.name).is_none_or(is_due) && may_be_unsent() {
            traits.unproven_nulls.insert(slot.name.clone(), now_ms);
        }
    }
}
