//! How the fields of one layout become columns. Compiled once, and then followed for every row.

use std::sync::Arc;

use super::columns::{Columns, Want, check_name};
use super::schemas::PlanSchema;
use super::shortcut::Shortcut;
use super::{Form, hash, warnings};
use crate::mapping::{Input, Piece, Reach, Rule, Rules, Source, Test, Transform, root, same_name};
use crate::types::{Datum, Kind};
use crate::value::{Field, Layout, RecordKey};
use crate::{Column, ColumnType, ConcatPart, DecodeError, Key, meta};

pub(crate) struct Plan {
    pub identity: Identity,
    /// In the byte order of their names, as `__HASH` takes them.
    pub slots: Vec<Slot>,
    /// One for each slot.
    pub(super) shortcuts: Vec<Shortcut>,
    pub tests: Vec<Test>,
    pub key: Arc<Key>,
    /// The fields that make the key and are not in the Kafka key. An update may change them.
    pub loose_key_fields: Vec<usize>,
    /// The fields that are not in the Kafka key.
    pub other_fields: Vec<usize>,
    pub(super) schema: PlanSchema,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Identity {
    pub layout: (u64, u64),
    pub key: (u64, u64),
    pub form: Form,
}

/// One output column, or family of them.
pub(crate) struct Slot {
    /// More than one where records without a schema spell the name in different cases.
    pub fields: Vec<usize>,
    /// The same field in the Kafka key, for when the row lacks it.
    pub key_field: Option<usize>,
    pub kind: Kind,
    pub transform: Option<Box<Transform>>,
    /// The builder for each [`Class`]. A slot with a type uses the first alone.
    pub builders: [Option<u32>; 5],
    pub ty: Option<ColumnType>,
    /// `None` for a column that is no part of `__HASH`.
    pub hash_label: Option<hash::Label>,
    pub is_key: bool,
    pub is_required: bool,
    is_encrypted: bool,
    /// Whether its column keeps decimals as text, whose lengths the current state must know.
    pub holds_digits: bool,
    /// The name in Snowflake, before any `__2`.
    pub name: String,
    /// The name as the source or the rule spells it.
    pub spelling: String,
    source_name: String,
    source_type: String,
}

/// The types that a value can tell of itself.
#[derive(Clone, Copy)]
pub(crate) enum Class {
    Text,
    Integer,
    Float,
    Boolean,
    Nested,
}

impl Class {
    #[inline(always)]
    pub fn of(datum: &Datum<'_>) -> Self {
        match datum {
            Datum::Int(_) | Datum::Decimal(_, 0) => Self::Integer,
            Datum::Text(_) | Datum::Digits(_) => Self::Text,
            Datum::Float(_) | Datum::Rounded(..) => Self::Float,
            Datum::Bool(_) => Self::Boolean,
            _ => Self::Nested,
        }
    }
}

impl Slot {
    /// Binds the column for values of this class, or for the slot's own type.
    #[cold]
    pub fn bind(&mut self, class: Class, columns: &mut Columns) -> Result<usize, DecodeError> {
        use ColumnType::{Boolean, Float, Varchar, Variant};
        let ty = self.ty.unwrap_or([Varchar, ColumnType::INTEGER, Float, Boolean, Variant][class as usize]);
        let place = columns.bind(&Want {
            name: &self.name,
            ty,
            whole_digits: self.kind.whole_digits(),
            source_name: &self.source_name,
            source_type: &self.source_type,
            is_key: self.is_key,
            is_inferred: self.ty.is_none(),
        })?;
        self.holds_digits |= columns.bound[place].holds_digits();
        match self.ty {
            Some(_) => self.builders.fill(Some(place as u32)),
            None => self.builders[class as usize] = Some(place as u32),
        }
        Ok(place)
    }

    fn new(spelling: &str, field: &Field, rule: Option<&Rule>) -> Self {
        let (kind, ty) = match rule.and_then(|rule| rule.declared.as_ref()) {
            Some(declared) => field.kind.declared_as(declared),
            None => (field.kind.clone(), field.kind.column_type()),
        };
        let name = Column::name_for(spelling);
        Self {
            fields: Vec::new(),
            key_field: None,
            source_type: if kind == field.kind { field.source_type.clone() } else { kind.to_string() },
            kind,
            transform: None,
            builders: [None; 5],
            ty,
            hash_label: Some(hash::label(&name)),
            is_key: rule.is_some_and(|rule| rule.key),
            is_required: rule.is_some_and(|rule| rule.required),
            is_encrypted: rule.is_some_and(Rule::is_encrypted),
            holds_digits: false,
            name,
            spelling: spelling.into(),
            source_name: field.name.clone(),
        }
    }

    fn transformed(mut self, input: Input, rule: &Rule) -> Self {
        if let Some(kind) =
            rule.mask.as_ref().map(|_| &Kind::Text).or(rule.cast.as_ref().map(|cast| &cast.to))
        {
            (self.kind, self.ty) = (kind.clone(), kind.column_type());
        } else if matches!(input, Input::Own(_)) {
            return self;
        }
        self.transform =
            Some(Box::new(Transform { input, mask: rule.mask.clone(), cast: rule.cast.clone() }));
        self
    }

    pub fn joins_fields(&self) -> bool {
        self.transform.as_ref().is_some_and(|transform| transform.fields().len() > 1)
    }

    pub fn reads(&self) -> Vec<usize> {
        self.fields
            .iter()
            .copied()
            .chain(self.transform.iter().flat_map(|transform| transform.fields()))
            .collect()
    }
}

pub(crate) struct Compiler<'a> {
    pub rules: &'a Rules,
    pub layout: &'a Layout,
    pub key: RecordKey<'a>,
    pub form: Form,
}

impl Compiler<'_> {
    #[cold]
    pub fn compile(&self, identity: Identity, columns: &mut Columns) -> Result<Plan, DecodeError> {
        let mut slots = self.slots(columns).map_err(|why| self.fault(why))?;
        let key_slots = self.key_slots(&slots)?;
        let mut key_names = Vec::new();
        for at in key_slots {
            let slot = &mut slots[at];
            slot.is_key = true;
            key_names.push(columns.first_name(&slot.name));
        }
        // What only the Kafka key has is wanted only as part of the key.
        slots.retain(|slot| slot.is_key || slot.key_field.is_none() || !slot.fields.is_empty());
        if !key_names.is_empty() && self.rules.options.member_in_key {
            key_names.push(meta::MEMBER.into());
        }
        let key = if key_names.is_empty() { Key::Hash } else { Key::Columns(key_names) };

        warnings::of_layout(self, columns);
        for slot in slots.iter_mut().filter(|slot| slot.ty.is_some()) {
            slot.bind(Class::Text, columns)?;
        }
        let schema = PlanSchema::new(self, &slots, &key);
        slots.sort_by(|left, right| left.name.cmp(&right.name));

        let is_loose = |at: &usize| self.in_kafka_key(&self.layout.fields()[*at].name).is_none();
        let conditions = self.rules.conditions.iter();
        Ok(Plan {
            identity,
            shortcuts: slots.iter().map(|slot| Shortcut::new(slot, Class::Text, &columns.builders)).collect(),
            tests: conditions
                .map(|test| Test { condition: test.clone(), reach: self.reach(&test.path) })
                .collect(),
            key: Arc::new(key),
            loose_key_fields: slots
                .iter()
                .filter(|slot| slot.is_key)
                .flat_map(Slot::reads)
                .filter(is_loose)
                .collect(),
            other_fields: self.data_fields().map(|(at, _)| at).filter(is_loose).collect(),
            schema,
            slots,
        })
    }

    /// With a schema every later record would fail alike. Without one, this record alone is odd.
    fn fault(&self, why: String) -> DecodeError {
        if self.layout.has_schema { DecodeError::StopTable(why) } else { DecodeError::BadRecord(why) }
    }

    pub fn data_fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        let facts = if self.form == Form::Flattened { self.layout.facts() } else { &[] };
        self.layout
            .fields()
            .iter()
            .enumerate()
            .filter(move |(at, _)| facts.iter().all(|(place, fact)| place != at || !fact.has_column()))
    }

    fn key_fields(&self) -> &[Field] {
        if let RecordKey::Fields(key) = &self.key { key.layout.fields() } else { &[] }
    }

    fn in_kafka_key(&self, name: &str) -> Option<usize> {
        find(self.key_fields(), name)
    }

    /// In the order of the fields, and then of the rules that add columns.
    fn slots(&self, columns: &Columns) -> Result<Vec<Slot>, String> {
        let key_only =
            self.key_fields().iter().filter(|field| find(self.layout.fields(), &field.name).is_none());
        let fields = self
            .data_fields()
            .map(|(at, field)| (Some(at), field))
            .chain(key_only.map(|field| (None, field)));
        let mut slots = Vec::new();
        for (at, field) in fields.filter(|(_, field)| !self.rules.excludes(&field.name)) {
            let key_field = self.in_kafka_key(&field.name);
            // A key with a schema says more than a value without one.
            let field =
                key_field.filter(|_| field.kind == Kind::Inferred).map_or(field, |at| &self.key_fields()[at]);
            // A tombstone has only its key, which may lack the schema that the values have.
            let known_kind = (self.layout.fields().is_empty() && field.kind == Kind::Inferred)
                .then(|| columns.known_kind(&Column::name_for(&field.name)))
                .flatten()
                .filter(|_| {
                    self.rules.columns.iter().flat_map(Rule::fields).all(|name| !same_name(name, &field.name))
                });
            let typed = known_kind.map(|kind| Field::new(&field.name, kind));
            let field = typed.as_ref().unwrap_or(field);
            for mut slot in self.slots_of(field) {
                (slot.fields, slot.key_field) = (at.into_iter().collect(), key_field);
                let is_added = self.form == Form::Flattened && field.name.starts_with("__");
                slot.hash_label.take_if(|_| is_added);
                slots.push(slot);
            }
        }
        for rule in &self.rules.columns {
            match &rule.source {
                Source::Parts(parts) => slots.push(self.derived(rule, parts)),
                // A required field that is not there must still be missed.
                Source::Field(name)
                    if rule.required
                        && slots.iter().all(|slot| {
                            slot.spelling != rule.name && !same_name(&slot.source_name, name)
                        }) =>
                {
                    slots.push(Slot::new(&rule.name, &Field::new(name, Kind::Inferred), Some(rule)));
                }
                Source::Field(_) => {}
            }
        }
        self.join_spellings(slots)
    }

    fn slots_of(&self, field: &Field) -> Vec<Slot> {
        let name = field.name.as_str();
        let stands_for = |rule: &&Rule| match &rule.source {
            // A plain rename takes the exact spelling if it is there, which parts two that differ by case.
            Source::Field(from) if rule.mask.is_none() && !same_name(from, &rule.name) => {
                from == name || (same_name(from, name) && self.layout.position(from).is_none())
            }
            Source::Field(from) => same_name(from, name),
            Source::Parts(_) => false,
        };
        let is_listed = self.rules.includes(name) && !self.rules.masks(name);
        let rules: Vec<&Rule> = self.rules.columns.iter().filter(stands_for).collect();
        if rules.is_empty() {
            let replaces =
                |rule: &Rule| matches!(rule.source, Source::Parts(_)) && same_name(&rule.name, name);
            let is_kept = is_listed && !self.rules.columns.iter().any(replaces);
            return is_kept.then(|| Slot::new(name, field, None)).into_iter().collect();
        }
        // To declare a field's type is not to ask for it.
        let is_wanted = |rule: &&Rule| {
            is_listed
                || rule.mask.is_some()
                || rule.cast.is_some()
                || rule.key
                || !same_name(&rule.name, name)
        };
        let slot = |rule: &Rule| {
            let slot =
                Slot::new(if same_name(&rule.name, name) { name } else { &rule.name }, field, Some(rule));
            let input = Input::Own(slot.kind.clone());
            slot.transformed(input, rule)
        };
        rules.into_iter().filter(is_wanted).map(slot).collect()
    }

    fn derived(&self, rule: &Rule, parts: &[ConcatPart]) -> Slot {
        if let [ConcatPart::Path(path)] = parts {
            let mut reach = self.reach(path);
            let slot = Slot::new(&rule.name, &Field::new(path, reach.leaf.clone()), Some(rule));
            reach.leaf = slot.kind.clone();
            return slot.transformed(Input::Path(reach), rule);
        }
        let piece = |part: &ConcatPart| match part {
            ConcatPart::Path(path) => Piece::Path(self.reach(path)),
            ConcatPart::Constant(text) => Piece::Constant(text.clone()),
        };
        let slot = Slot::new(&rule.name, &Field::new(&rule.name, Kind::Text), Some(rule));
        slot.transformed(Input::Pieces(parts.iter().map(piece).collect()), rule)
    }

    fn reach(&self, path: &str) -> Reach {
        let name = root(path);
        let is_its_rule = |rule: &&Rule| matches!(&rule.source, Source::Field(from) if same_name(from, name));
        let declared = self.rules.columns.iter().filter(is_its_rule).find_map(|rule| rule.declared.as_ref());
        let field = find(self.layout.fields(), name).map(|at| {
            let kind = &self.layout.fields()[at].kind;
            (at, declared.map_or_else(|| kind.clone(), |declared| kind.declared_as(declared).0))
        });
        Reach::new(path, field)
    }

    /// Without a schema, spellings of a name share a slot, and clash only in a record that has both.
    fn join_spellings(&self, slots: Vec<Slot>) -> Result<Vec<Slot>, String> {
        let mut places = std::collections::HashMap::new();
        let mut joined: Vec<Slot> = Vec::new();
        for slot in slots {
            check_name(&slot.spelling, &slot.name)?;
            let place = *places.entry(slot.name.clone()).or_insert(joined.len());
            match joined.get_mut(place) {
                None => joined.push(slot),
                Some(first)
                    if !self.layout.has_schema && same_name(&first.source_name, &slot.source_name) =>
                {
                    first.fields.extend(slot.fields);
                }
                Some(first) => return Err(clash(&first.source_name, &slot.source_name, &slot.name)),
            }
        }
        Ok(joined)
    }

    fn key_slots(&self, slots: &[Slot]) -> Result<Vec<usize>, DecodeError> {
        let names: Vec<&str> = match (self.rules.has_key(), self.key, self.form) {
            (true, ..) => {
                let ruled = self.rules.columns.iter().filter(|rule| rule.key).map(|rule| &rule.name);
                self.rules.options.key.iter().chain(ruled).map(String::as_str).collect()
            }
            (false, RecordKey::Opaque, _) => {
                return Err(DecodeError::BadRecord(
                    "the Kafka key is no JSON object or Avro record, so it names no columns; set `key` for the table".into(),
                ));
            }
            (false, ..) => self.key_fields().iter().map(|field| field.name.as_str()).collect(),
        };
        let mut found = Vec::new();
        for name in names {
            let by_source = |slot: &Slot| slot.source_name == name;
            let by_column = |slot: &Slot| same_name(&slot.spelling, name);
            let loosely = |slot: &Slot| same_name(&slot.source_name, name);
            let tests: [&dyn Fn(&Slot) -> bool; 4] =
                [&|slot| by_source(slot) && by_column(slot), &by_source, &by_column, &loosely];
            let Some(at) = tests.iter().find_map(|test| slots.iter().position(test)) else {
                return Err(match find(self.layout.fields(), name).or(self.in_kafka_key(name)) {
                    Some(_) => DecodeError::StopTable(format!(
                        "key `{name}` is left out by the table's mapping; include it, hash it, or set another `key`"
                    )),
                    None => self.fault(format!("key `{name}` is missing; check the table's `key`")),
                });
            };
            if slots[at].is_encrypted {
                return Err(DecodeError::StopTable(format!(
                    "key `{name}` cannot be encrypted, since no two encryptions are alike; use `hash`"
                )));
            }
            if !found.contains(&at) {
                found.push(at);
            }
        }
        Ok(found)
    }
}

pub(crate) fn clash(first: &str, second: &str, column: &str) -> String {
    format!("fields `{first}` and `{second}` would both be column {column}; rename one with `from`")
}

/// The field of this name, or else of this name in another case.
pub(crate) fn find(fields: &[Field], name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name == name);
    exact.or_else(|| fields.iter().position(|field| same_name(&field.name, name)))
}
