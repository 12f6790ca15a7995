//! `__SCHEMA_ID`: which columns and key each row was written with.

use std::collections::BTreeSet;

use snowsink_model::{Column, Key, SourceField, meta};

use super::hash::digest;
use super::slot::Slot;
use crate::json_text;
use crate::layout::{Field, Layout};
use crate::mapping::{Buffers, Rules};
use crate::types::{Converter, Datum, Kind, Placeholder};
use crate::value::Value;

/// What a plan knows of its records' schema.
pub(super) struct PlanSchema {
    /// Also the id of the schema that has this key and no fields.
    pub key_id: u32,
    pub key: Key,
    pub fields_from: Fields,
    /// Without a schema, of the last record.
    pub id: u32,
    pub fields: Vec<SourceField>,
    pub hidden: BTreeSet<String>,
    /// It may be new in what its id leaves out: defaults, NOT NULL and hidden fields.
    pub may_be_new: bool,
    /// The place and name of each field of the layout that is excluded or masked.
    hidden_in_layout: Vec<(usize, String)>,
}

/// How the records show which columns the source table has.
pub(super) enum Fields {
    No,
    BySchema,
    /// There is no schema. For each field of the layout, whether the last record had it, and whether it is nullable.
    ByMembers(Vec<Member>),
}

/// Each has a bit set for what would contradict it. From the lowest: no member, a null, a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Member {
    Absent = 0b110,
    NeverNull = 0b011,
    Nullable = 0b001,
}

impl PlanSchema {
    /// `slots` are in the source's order. The fields of an event or a document show no table's columns.
    pub fn new(layout: &Layout, rules: &Rules, shows_columns: bool, slots: &[Slot], key: &Key) -> Self {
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
        let (fields_from, fields) = match layout.has_schema {
            _ if !shows_columns || layout.fields().is_empty() => (Fields::No, Vec::new()),
            true => {
                (Fields::BySchema, slots.iter().map(|slot| source_field(slot, layout.fields())).collect())
            }
            false => (Fields::ByMembers(Vec::new()), Vec::new()),
        };
        let names = layout.fields().iter().map(|field| &field.name).enumerate();
        let hidden = names.filter(|(_, name)| rules.excludes(name) || rules.masks(name));
        let mut schema = Self {
            key_id: id_of(&key, []),
            id: id_of(&key, &fields),
            key,
            fields_from,
            fields,
            hidden: BTreeSet::new(),
            may_be_new: layout.has_schema,
            hidden_in_layout: hidden.map(|(at, name)| (at, Column::name_for(name))).collect(),
        };
        schema.find_hidden(|_| layout.has_schema);
        schema
    }

    /// `has` tells whether the record has the layout's field at a place.
    pub fn find_hidden(&mut self, has: impl Fn(usize) -> bool) {
        let present = self.hidden_in_layout.iter().filter(|(at, _)| has(*at));
        let hidden: BTreeSet<_> = present.map(|(_, name)| name.clone()).collect();
        self.may_be_new |= !hidden.is_subset(&self.hidden);
        self.hidden = hidden;
    }
}

/// A stored format: nine digits at most, since every row carries them. Never 0.
pub(super) fn id_of<'a>(key: &Key, fields: impl IntoIterator<Item = &'a SourceField>) -> u32 {
    let mut text = if let Key::Columns(names) = key { names.join("\0") } else { String::new() };
    for SourceField { name, ty, masked, .. } in fields {
        text += &format!("\n{name}\0{}\0{masked}", ty.map(|ty| ty.to_string()).unwrap_or_default());
    }
    digest(text.as_bytes()) % 999_999_999 + 1
}

pub(super) fn source_field(slot: &Slot, fields: &[Field]) -> SourceField {
    let field = slot.fields.first().map(|at| &fields[*at]);
    let default = field.and_then(|field| field.default.as_deref());
    let text = default.and_then(|default| default_text(slot, json_text::classify(default)));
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
    let (mut converter, mut buffers) = (Converter::default(), Buffers::default());
    let datum = match &slot.transform {
        Some(transform) => transform.apply(default, &[], Placeholder::none(), &mut buffers).ok()?.0,
        None => converter.decode(&slot.kind, default, Placeholder::none()),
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
