//! What the source left out of a change, and whether the current state can make up for it.

use snowsink_model::Traits;

use super::change::Change;
use super::plan::Plan;
use super::rows::OpenBatch;
use crate::envelope::event::Op;
use crate::metadata::{MetaField, SourceMetadata};
use crate::types::kind::Kind;

const HOUR_MS: i64 = 3_600_000;

/// Takes the placeholders of the rows just written.
pub(super) fn note(change: &Change<'_>, metadata: &SourceMetadata<'_>, plan: &Plan, rows: &mut OpenBatch) {
    let OpenBatch { unsent, traits, totals, .. } = rows;
    let (is_keyless, now_ms) = (plan.is_keyless, change.context.record_meta.processed_ms.unwrap_or(0));
    // The old row is the same record's, or in PostgreSQL that of the only other change at this position.
    let has_old_row =
        change.op == Op::Update || (change.op == Op::Create && !metadata[MetaField::Lsn].is_null());
    for (slot, op) in unsent.drain(..).map(|(at, op)| (&plan.slots[at], op)) {
        if op == Op::Delete {
            if is_keyless {
                traits.unsent_in_before.insert(slot.name.clone());
            }
        } else if has_old_row && !slot.joins_fields() {
            traits.placeholders_across_keys |= op == Op::Create;
            if !traits.placeholders.contains(&slot.name) {
                traits.placeholders.insert(slot.name.clone());
            }
        } else {
            totals.counts.lost_placeholders += 1;
            let cause = format!(
                "`{}` came as a TOAST placeholder that no earlier value can stand for, and is null in such rows; \
                 REPLICA IDENTITY FULL or Debezium's ReselectColumnsPostProcessor would supply the value",
                slot.spelling
            );
            doubt(cause, now_ms, traits);
        }
    }
    match change.before {
        None if is_keyless && change.op == Op::Update => {
            let cause = "a keyless update came without its before-image, so the old row stays; set `key`, or make \
                         the source send before-images";
            doubt(cause.into(), now_ms, traits);
        }
        // SQL Server sends null for a large value that did not change.
        Some(before) if is_keyless && !metadata[MetaField::ChangeLsn].is_null() => {
            let large = plan
                .slots
                .iter()
                .filter(|slot| matches!(slot.kind, Kind::Text | Kind::Bytes | Kind::Inferred));
            let null = large.filter(|slot| slot.fields.iter().any(|at| before[*at].is_null()));
            traits.unsent_in_before.extend(null.map(|slot| slot.name.clone()));
        }
        _ => {}
    }
}

/// Recording a new time pauses the partition while the table is checked, so a lasting cause is recorded hourly.
fn doubt(cause: String, now_ms: i64, traits: &mut Traits) {
    let latest_ms = traits.doubts.entry(cause).or_insert(now_ms);
    if now_ms.saturating_sub(*latest_ms) > HOUR_MS {
        *latest_ms = now_ms;
    }
}
