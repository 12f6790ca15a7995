//! `__SCHEMA_ID`: which columns and key each row was written with.

use serde_json::Value as Json;
use snowsink_model::{FieldOrder, Moment, OrderHint, OrderState, SourceField, SourceSchema, Traits};

use super::Form;
use super::change::Change;
use super::order::digest;
use super::plan::{Compiler, Plan, Slot};
use super::rows::{Op, Stamp};
use crate::json::scan;
use crate::mapping::Buffers;
use crate::types::placeholder::Placeholder;
use crate::types::{Datum, Kind, Work};
use crate::value::{Field, Value};
use crate::{Key, meta};

/// Sixteen changes of schema in quick succession are no migrations.
const CHURN_OF_A_CHANGE: u32 = 64;
const CHURN_OF_MIXED_SCHEMAS: u32 = 16 * CHURN_OF_A_CHANGE;

/// What a plan knows of its records' schema.
pub(super) struct PlanSchema {
    /// Also the id of the schema that has this key and no fields.
    pub key_id: u32,
    key: Key,
    tells_fields: Fields,
    /// Without a schema, of the last record.
    id: u32,
    fields: Vec<SourceField>,
}

enum Fields {
    No,
    BySchema,
    /// For each field of the layout, what records with the last one's members have had in it.
    ByMembers(Vec<Member>),
}

/// Each has a bit for what it admits: no member, a value, or a null.
#[derive(Clone, Copy, PartialEq)]
enum Member {
    Absent = 0b001,
    NeverNull = 0b010,
    Nullable = 0b110,
}

impl PlanSchema {
    /// `slots` are in the source's order.
    pub fn new(compiler: &Compiler<'_>, slots: &[Slot], key: &Key) -> Self {
        let key = match key {
            Key::Columns(columns) => {
                let names = slots.iter().filter(|slot| slot.is_key).map(|slot| slot.name.clone());
                let mut names: Vec<_> =
                    names.chain(columns.iter().filter(|name| *name == meta::MEMBER).cloned()).collect();
                names.sort_unstable();
                Key::Columns(names)
            }
            key => key.clone(),
        };
        let layout = compiler.layout;
        let (tells_fields, fields) = match layout.has_schema {
            _ if compiler.form == Form::Plain || layout.fields().is_empty() => (Fields::No, Vec::new()),
            true => {
                (Fields::BySchema, slots.iter().map(|slot| source_field(slot, layout.fields())).collect())
            }
            false => (Fields::ByMembers(Vec::new()), Vec::new()),
        };
        Self { key_id: id_of(&key, []), id: id_of(&key, &fields), key, tells_fields, fields }
    }
}

/// A stored format: nine digits at most, since every row carries them. Never 0.
fn id_of<'a>(key: &Key, fields: impl IntoIterator<Item = &'a SourceField>) -> u32 {
    let mut text = if let Key::Columns(names) = key { names.join("\0") } else { String::new() };
    for SourceField { name, ty, masked, .. } in fields {
        text += &format!("\n{name}\0{}\0{masked}", ty.map(|ty| ty.to_string()).unwrap_or_default());
    }
    digest(text.as_bytes()) % 999_999_999 + 1
}

fn source_field(slot: &Slot, fields: &[Field]) -> SourceField {
    let field = slot.fields.first().map(|at| &fields[*at]);
    let default = field.and_then(|field| field.default.as_deref());
    let text = default.and_then(|default| default_text(slot, scan::classify(default)));
    SourceField {
        name: slot.name.clone(),
        ty: slot.ty,
        filled: field.is_some_and(|field| !field.optional) || default.is_some(),
        default: text,
        masked: slot.transform.as_ref().is_some_and(|transform| transform.mask.is_some()),
        bits: slot.kind == Kind::Bits,
    }
}

/// `None` for what Debezium puts in the place of a function such as `now()` or `gen_random_uuid()`.
fn default_text(slot: &Slot, default: Value<'_>) -> Option<String> {
    let (mut work, mut buffers) = (Work::default(), Buffers::default());
    let datum = match &slot.transform {
        Some(transform) => transform.apply(default, &[], Placeholder::none(), &mut buffers).ok()?.0,
        None => work.decode(&slot.kind, default, Placeholder::none()),
    };
    let is_stand_in = match datum {
        Datum::Timestamp(instant) => instant.seconds == 0,
        Datum::Date(0) | Datum::Text("00000000-0000-0000-0000-000000000000") => true,
        datum => !datum.is_value(),
    };
    let mut text = String::new();
    datum.write_text(&mut text);
    (!is_stand_in).then_some(text)
}

/// The schemas that one decoder's records have changed to.
#[derive(Default)]
pub(super) struct Sightings {
    all: Vec<SourceSchema>,
    /// The id that was last put in `all` or found there.
    last: u32,
}

impl Sightings {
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
        let tells_fields = match plan.schema.tells_fields {
            Fields::No => false,
            Fields::BySchema => true,
            Fields::ByMembers(_) => !is_mixed && read_members(change, plan, state, traits),
        };
        let schema = &plan.schema;
        let id = match tells_fields {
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
            let Stamp { source_ms, position, processed_ms, .. } = *change.context.stamp;
            let position = position.map(|position| position.to_string());
            self.all.push(SourceSchema {
                id,
                key: schema.key.clone(),
                fields: if id == schema.key_id { Vec::new() } else { schema.fields.clone() },
                order: match schema.tells_fields {
                    Fields::BySchema if change.appends_columns => FieldOrder::Fixed,
                    Fields::BySchema => FieldOrder::Movable,
                    _ => FieldOrder::Members,
                },
                since: Moment { source_ms, position, emitted_ms: processed_ms.unwrap_or(0) },
                follows: if id == state.schema_id { 0 } else { state.schema_id },
                is_late,
            });
        }
        if is_late {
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

/// Debezium writes every column of a row, so without a schema its members tell them. False where they do not.
#[inline]
fn read_members(change: &Change<'_>, plan: &mut Plan, state: &OrderState, traits: &mut Traits) -> bool {
    let is_keyless = plan.schema.key == Key::Hash;
    let values = match (change.after, change.before) {
        (Some(after), _) if change.op != Op::Delete => after,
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
        let (is_absent, is_null) = (matches!(value, Value::Absent), matches!(value, Value::Null));
        bits | (2 - u8::from(is_absent) + 2 * u8::from(is_null)) & !(*member as u8)
    };
    match &plan.schema.tells_fields {
        Fields::ByMembers(members)
            if !members.is_empty() && values.iter().zip(members).fold(0, unexpected) == 0 => {}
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
    // The nulls of a delete may be invented.
    let tells_nulls = change.op != Op::Delete || plan.schema.key == Key::Hash;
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
    plan.schema.tells_fields = Fields::ByMembers(members);
}

/// In the record's order, which a layout does not keep.
fn member_names(record: &[u8]) -> Vec<String> {
    let record: Json = serde_json::from_slice(record).unwrap_or_default();
    let image = [&record["after"], &record["before"]]
        .into_iter()
        .find(|image| image.is_object() && record["op"].is_string());
    image.unwrap_or(&record).as_object().into_iter().flat_map(|row| row.keys().cloned()).collect()
}
