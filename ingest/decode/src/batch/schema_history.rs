//! Notices when a partition's records change their schema, so that the tables can follow a migration.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use snowsink_model::{FieldOrder, Key, Moment, OrderHint, OrderState, SourceField, SourceSchema, Traits};

use super::change::Change;
use super::plan::Plan;
use super::rows::RecordMeta;
use super::schema_id::{Fields, Member, PlanSchema, id_of, source_field};
use super::slot::Slot;
use crate::envelope::Op;
use crate::metadata::MetaField;
use crate::value::Value;

/// Sixteen schema changes in quick succession mean a topic of mixed schemas, not migrations.
const CHURN_OF_A_CHANGE: u32 = 64;
const CHURN_OF_MIXED_SCHEMAS: u32 = 16 * CHURN_OF_A_CHANGE;

/// The schemas that one decoder's records have changed to.
#[derive(Default)]
pub(super) struct SchemaHistory {
    all: Vec<SourceSchema>,
    /// The id that was last put in `all` or found there. 0 makes the next change tell its schema again.
    last: u32,
}

impl SchemaHistory {
    pub fn all(&self) -> &[SourceSchema] {
        &self.all
    }

    /// The `__SCHEMA_ID` of the rows that a change has made.
    #[inline]
    pub fn note(
        &mut self,
        change: &Change<'_>,
        plan: &mut Plan,
        hint: Option<OrderHint>,
        state: &mut OrderState,
        traits: &mut Traits,
    ) -> u32 {
        let is_mixed = state.schema_churn >= CHURN_OF_MIXED_SCHEMAS;
        let shows_fields = match plan.schema.fields_from {
            Fields::No => false,
            Fields::BySchema => true,
            Fields::ByMembers(_) => !is_mixed && read_members(change, plan, state, traits),
        };
        if plan.schema.may_be_new && shows_fields {
            self.forget_if_new(&mut plan.schema);
        }
        let schema = &plan.schema;
        let id = match shows_fields {
            true => schema.id,
            false if schema.key_id == state.key_id && !is_mixed => return state.schema_id,
            false => schema.key_id,
        };
        if id != self.last || id != state.schema_id {
            let is_late = is_mixed || hint == Some(OrderHint::Late);
            self.changed(id, change, schema, is_late, state);
            traits.mixed_schemas |= state.schema_churn >= CHURN_OF_MIXED_SCHEMAS;
        } else if !is_mixed {
            state.schema_churn = state.schema_churn.saturating_sub(1);
        }
        id
    }

    /// Has the schema told again, though its id is the last one, unless the tables know all of it.
    #[cold]
    fn forget_if_new(&mut self, schema: &mut PlanSchema) {
        let is_it = |seen: &SourceSchema| {
            seen.id == schema.id && seen.fields == schema.fields && seen.hidden.is_superset(&schema.hidden)
        };
        if !self.all.iter().any(is_it) {
            self.last = 0;
        }
        schema.may_be_new = false;
    }

    #[cold]
    fn changed(
        &mut self,
        id: u32,
        change: &Change<'_>,
        schema: &PlanSchema,
        is_late: bool,
        state: &mut OrderState,
    ) {
        if !is_late || self.all.iter().all(|seen| seen.id != id) {
            let RecordMeta { source_ms, position, processed_ms, .. } = *change.context.record_meta;
            let position = position.map(|position| position.to_string());
            // PostgreSQL can put a new column only last.
            let appends_columns = !change.event.metadata[MetaField::Lsn].is_null();
            self.all.push(SourceSchema {
                id,
                key: schema.key.clone(),
                fields: if id == schema.key_id { Vec::new() } else { schema.fields.clone() },
                hidden: if id == schema.key_id { BTreeSet::new() } else { schema.hidden.clone() },
                order: match schema.fields_from {
                    Fields::BySchema if appends_columns => FieldOrder::Fixed,
                    Fields::BySchema => FieldOrder::Movable,
                    _ => FieldOrder::Members,
                },
                since: Moment { source_ms, position, emitted_ms: processed_ms.unwrap_or(0) },
                follows: if id == state.schema_id { 0 } else { state.schema_id },
                is_late,
            });
        }
        if is_late {
            // It may only look late. Then the next change is a return, and must be told.
            self.last = 0;
            return;
        }
        // A table that gets a key often loses the replica identity that gave it whole before-images.
        state.has_sent_before_images &=
            state.key_id == schema.key_id || state.key_id != id_of(&Key::Hash, []);
        state.schema_churn = match id == state.schema_id {
            true => state.schema_churn.saturating_sub(1),
            false => state.schema_churn + CHURN_OF_A_CHANGE,
        };
        (self.last, state.schema_id, state.key_id) = (id, id, schema.key_id);
    }
}

/// Debezium writes every column of a row, so without a schema the members are the table's columns.
/// Returns false for a record that may lack some.
#[inline]
fn read_members(change: &Change<'_>, plan: &mut Plan, state: &OrderState, traits: &mut Traits) -> bool {
    let is_keyless = plan.is_keyless;
    let values = match (change.event.after, change.event.before) {
        (Some(after), _) if change.event.op != Op::Delete => after,
        // A delete may have its key alone. It counts only where it can be the first to show a migration.
        (_, Some(before)) if is_keyless => before,
        (_, Some(before))
            if plan.schema.key_id != state.key_id
                && plan.other_fields.iter().any(|at| before[*at] != Value::Absent) =>
        {
            before
        }
        _ => return false,
    };
    // With no branch, since nulls come and go from row to row.
    let unexpected = |bits: u8, (value, member): (&Value<'_>, &Member)| {
        let bit = match value {
            Value::Absent => 0,
            Value::Null => 1,
            _ => 2,
        };
        bits | *member as u8 >> bit
    };
    match &plan.schema.fields_from {
        Fields::ByMembers(members)
            if !members.is_empty() && values.iter().zip(members).fold(0, unexpected) & 1 == 0 => {}
        _ => learn_members(values, change, plan, traits),
    }
    true
}

#[cold]
fn learn_members(values: &[Value<'_>], change: &Change<'_>, plan: &mut Plan, traits: &mut Traits) {
    let layout = change.context.layout.fields();
    let has = |slot: &&Slot| slot.is_key || slot.reads().iter().any(|at| values[*at] != Value::Absent);
    let mut slots: Vec<&Slot> = plan.slots.iter().filter(has).collect();
    let mut members = vec![Member::Absent; values.len()];
    for (member, value) in members.iter_mut().zip(values).filter(|(_, value)| **value != Value::Absent) {
        *member = if *value == Value::Null { Member::Nullable } else { Member::NeverNull };
    }
    // The nulls of a delete may be fillers.
    let tells_nulls = change.event.op != Op::Delete || plan.is_keyless;
    for (slot, at) in slots.iter().flat_map(|slot| slot.fields.iter().map(move |at| (slot, *at))) {
        match members[at] {
            Member::Nullable if tells_nulls => drop(traits.nullable.insert(slot.name.clone())),
            Member::Absent => {}
            _ if traits.nullable.contains(&slot.name) => members[at] = Member::Nullable,
            _ => members[at] = Member::NeverNull,
        }
    }
    let field = |slot: &&Slot| SourceField { filled: false, ty: None, ..source_field(slot, layout) };
    // The slots are sorted by name, so the order of the members makes no other id.
    let id = id_of(&plan.schema.key, &slots.iter().map(field).collect::<Vec<_>>());
    if id != plan.schema.id {
        let names = member_names(change.context.record);
        slots.sort_by_cached_key(|slot| {
            let place = |at: &usize| names.iter().position(|name| *name == layout[*at].name);
            slot.fields.iter().find_map(place).unwrap_or(usize::MAX)
        });
        (plan.schema.id, plan.schema.fields) = (id, slots.iter().map(field).collect());
    }
    plan.schema.find_hidden(|at| members[at] != Member::Absent);
    plan.schema.fields_from = Fields::ByMembers(members);
}

/// In the record's order, which a layout does not keep.
fn member_names(record: &[u8]) -> Vec<String> {
    let whole: Json = serde_json::from_slice(record).unwrap_or_default();
    let record = if whole["schemaId"].is_number() { &whole["payload"] } else { &whole };
    let image = [&record["after"], &record["before"]]
        .into_iter()
        .find(|image| image.is_object() && record["op"].is_string());
    image.unwrap_or(record).as_object().into_iter().flat_map(|row| row.keys().cloned()).collect()
}
