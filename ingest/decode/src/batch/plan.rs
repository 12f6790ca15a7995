//! How the fields of one layout become columns. Compiled once, and then followed for every row.

use std::sync::Arc;

use snowsink_model::{Column, Key, meta};

use super::columns::Columns;
use super::fast_path::{self, FastPath};
use super::schema_id::PlanSchema;
use super::slot::{Class, Slot, clash};
use super::toasted_nulls;
use crate::envelope::Form;
use crate::error::DecodeError;
use crate::layout::{Field, Layout, RecordKey};
use crate::limits::MAX_NAME_CHARS;
use crate::mapping::{BoundCondition, FieldPath, Input, Piece, Rule, Rules, Source, root, same_name};
use crate::options::ConcatPart;
use crate::types::Kind;

pub(crate) struct Plan {
    pub identity: Identity,
    /// In the byte order of their names, as `__HASH` takes them.
    pub slots: Vec<Slot>,
    /// One for each slot.
    pub(super) fast_paths: Vec<FastPath>,
    pub(super) optional_fields: Vec<u32>,
    pub filters: Vec<BoundCondition>,
    pub key: Arc<Key>,
    pub is_keyless: bool,
    /// Whether the source has no columns but these.
    pub has_all_columns: bool,
    /// The fields that make the key and are not in the Kafka key. An update may change them.
    pub loose_key_fields: Vec<usize>,
    /// The fields that are not in the Kafka key.
    pub other_fields: Vec<usize>,
    /// The slots whose unchanged TOAST value comes as null.
    pub(super) toasted_as_null: Vec<usize>,
    pub(super) schema: PlanSchema,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Identity {
    pub layout: (u64, u64),
    pub key: (u64, u64),
    pub form: Form,
}

pub(crate) struct Compiler<'a> {
    pub rules: &'a Rules,
    pub layout: &'a Layout,
    pub key: RecordKey<'a>,
    pub form: Form,
    /// A field with the name of the Kafka key's is another one, as in MongoDB's documents.
    pub is_document: bool,
}

impl Compiler<'_> {
    #[cold]
    pub fn compile(&self, identity: Identity, columns: &mut Columns) -> Result<Plan, DecodeError> {
        let mut slots = self.slots(columns)?;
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

        self.refuse_renamed_mask(&slots, columns)?;
        self.warn(columns);
        for slot in slots.iter_mut().filter(|slot| slot.ty.is_some()) {
            columns.bind(slot, Class::Text)?;
        }
        let schema = PlanSchema::new(self.layout, self.rules, self.shows_columns(), &slots, &key);
        slots.sort_by(|left, right| left.name.cmp(&right.name));

        let is_loose = |at: &usize| self.in_kafka_key(&self.layout.fields()[*at].name).is_none();
        let conditions = self.rules.conditions.iter();
        Ok(Plan {
            identity,
            fast_paths: slots
                .iter()
                .map(|slot| FastPath::new(slot, Class::Text, &columns.builders))
                .collect(),
            optional_fields: slots.iter().map(fast_path::optional_field).collect(),
            filters: conditions
                .map(|it| BoundCondition { condition: it.clone(), path: self.field_path(&it.path) })
                .collect(),
            is_keyless: key == Key::Hash,
            has_all_columns: self.layout.has_schema && self.shows_columns(),
            key: Arc::new(key),
            loose_key_fields: slots
                .iter()
                .filter(|slot| slot.is_key)
                .flat_map(Slot::reads)
                .filter(is_loose)
                .collect(),
            other_fields: self.data_fields().map(|(at, _)| at).filter(is_loose).collect(),
            toasted_as_null: (0..slots.len())
                .filter(|at| toasted_nulls::may_come_as_null(&slots[*at]))
                .collect(),
            schema,
            slots,
        })
    }

    fn shows_columns(&self) -> bool {
        self.form != Form::Plain && !self.is_document
    }

    /// A new field where a masked one has gone may be that field under another name, and must not land as it is.
    fn refuse_renamed_mask(&self, slots: &[Slot], columns: &Columns) -> Result<(), DecodeError> {
        let Self { layout, rules, .. } = self;
        let has_column = |name: &str| !columns.of(name).is_empty();
        let masks = rules.columns.iter().filter(|rule| rule.mask.is_some());
        let mut masked =
            masks.filter(|rule| has_column(&Column::name_for(&rule.name))).flat_map(Rule::fields);
        let Some(gone) = masked.find(|name| layout.has_schema && find(layout.fields(), name).is_none())
        else {
            return Ok(());
        };
        let has_rule =
            |field: &str| rules.columns.iter().flat_map(Rule::fields).any(|it| same_name(it, field));
        let is_new = |slot: &&Slot| !slot.fields.is_empty() && !has_column(&slot.name);
        match slots.iter().filter(is_new).map(|slot| &slot.source_name).find(|name| !has_rule(name)) {
            Some(new) => Err(DecodeError::StopTable(format!(
                "the masked field `{gone}` has gone and `{new}` is new, so it may have been renamed; mask or exclude \
                 `{new}`, or give it an empty rule under `columns` to let it land as it is"
            ))),
            None => Ok(()),
        }
    }

    /// What the user should know about the layout, though its rows land.
    fn warn(&self, columns: &mut Columns) {
        let Self { layout, rules, .. } = self;
        if !layout.has_schema || self.form == Form::Plain {
            return;
        }
        if self.data_fields().any(|(_, field)| field.optional && field.default.is_some()) {
            columns.warn(
            "some nullable columns have defaults, which Kafka Connect sends in place of NULL unless the converter has \
             replace.null.with.default=false (JSON) or ignore.default.for.nullables=true (Avro)"
                .into(),
        );
        }
        let ruled = rules.columns.iter().flat_map(|rule| rule.fields());
        let filtered = rules.conditions.iter().map(|condition| root(&condition.path));
        for name in ruled.chain(filtered).chain(rules.excluded_names()) {
            if find(layout.fields(), name).is_none() {
                columns.warn(format!(
                    "the table's settings name the field `{name}`, which these records do not have"
                ));
            }
        }
    }

    /// With a schema every later record would fail too. Without one, only this record does.
    fn fault(&self, why: String) -> DecodeError {
        if self.layout.has_schema { DecodeError::StopTable(why) } else { DecodeError::BadRecord(why) }
    }

    fn data_fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        let metadata = if self.form == Form::Flattened { self.layout.metadata_fields() } else { &[] };
        self.layout.fields().iter().enumerate().filter(move |(at, _)| {
            metadata.iter().all(|(place, meta_field)| place != at || !meta_field.has_column())
        })
    }

    fn key_fields(&self) -> &[Field] {
        if let RecordKey::Fields(key) = &self.key { key.layout.fields() } else { &[] }
    }

    fn in_kafka_key(&self, name: &str) -> Option<usize> {
        find(self.key_fields(), name)
    }

    /// In the order of the fields, and then of the rules that add columns.
    fn slots(&self, columns: &Columns) -> Result<Vec<Slot>, DecodeError> {
        let is_key_only =
            |field: &&Field| self.is_document || find(self.layout.fields(), &field.name).is_none();
        let key_only = self.key_fields().iter().filter(is_key_only);
        let fields = self
            .data_fields()
            .map(|(at, field)| (Some(at), field))
            .chain(key_only.map(|field| (None, field)));
        let mut slots = Vec::new();
        for (at, field) in fields.filter(|(_, field)| !self.rules.excludes(&field.name)) {
            let mut key_field = self.in_kafka_key(&field.name);
            let is_namesake = key_field.take_if(|_| self.is_document && at.is_some()).is_some();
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
                if is_namesake {
                    slot.set_apart_from_key();
                }
                (slot.fields, slot.key_field) = (at.into_iter().collect(), key_field);
                let is_added = self.form == Form::Flattened && field.name.starts_with("__");
                slot.hash_label.take_if(|_| is_added);
                slots.push(slot);
            }
        }
        for rule in &self.rules.columns {
            match &rule.source {
                Source::Parts(parts) => slots.push(self.derived(rule, parts)),
                // A required field that the layout lacks needs a slot, so that its absence is reported.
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
            // A plain rename takes the exact spelling if it is there, which separates two fields that differ by case.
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
        // A rule that only declares a type does not override `include`.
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
            let mut field_path = self.field_path(path);
            let slot = Slot::new(&rule.name, &Field::new(path, field_path.leaf.clone()), Some(rule));
            field_path.leaf = slot.kind.clone();
            return slot.transformed(Input::Path(field_path), rule);
        }
        let piece = |part: &ConcatPart| match part {
            ConcatPart::Path(path) => Piece::Path(self.field_path(path)),
            ConcatPart::Constant(text) => Piece::Constant(text.clone()),
        };
        let slot = Slot::new(&rule.name, &Field::new(&rule.name, Kind::Text), Some(rule));
        slot.transformed(Input::Pieces(parts.iter().map(piece).collect()), rule)
    }

    fn field_path(&self, path: &str) -> FieldPath {
        let name = root(path);
        let declared = self.rules.declared(name);
        let field = find(self.layout.fields(), name).map(|at| {
            let kind = &self.layout.fields()[at].kind;
            (at, declared.map_or_else(|| kind.clone(), |declared| kind.declared_as(declared).0))
        });
        FieldPath::new(path, field)
    }

    /// Without a schema, spellings of a name share a slot, and clash only in a record that has both.
    fn join_spellings(&self, slots: Vec<Slot>) -> Result<Vec<Slot>, DecodeError> {
        let mut places = std::collections::HashMap::new();
        let mut joined: Vec<Slot> = Vec::new();
        for slot in slots {
            if !(1..=MAX_NAME_CHARS).contains(&slot.name.chars().count()) || slot.name.contains('\0') {
                let shown: String = slot.spelling.chars().take(60).flat_map(char::escape_debug).collect();
                return Err(self.fault(format!(
                    "field `{shown}` cannot be a column: a name has 1 to {MAX_NAME_CHARS} characters and no NUL; \
                     rename or exclude it"
                )));
            }
            let place = *places.entry(slot.name.clone()).or_insert(joined.len());
            match joined.get_mut(place) {
                None => joined.push(slot),
                Some(first)
                    if !self.layout.has_schema && same_name(&first.source_name, &slot.source_name) =>
                {
                    first.fields.extend(slot.fields);
                }
                Some(first) => {
                    return Err(self.fault(clash(&first.source_name, &slot.source_name, &slot.name)));
                }
            }
        }
        Ok(joined)
    }

    fn key_slots(&self, slots: &[Slot]) -> Result<Vec<usize>, DecodeError> {
        let names: Vec<&str> = match (self.rules.options.has_key(), self.key, self.form) {
            (true, ..) => {
                let ruled = self.rules.columns.iter().filter(|rule| rule.key).map(|rule| &rule.name);
                self.rules.options.key.iter().chain(ruled).map(String::as_str).collect()
            }
            (false, RecordKey::Opaque, _) => {
                return Err(DecodeError::BadRecord(
                    "the Kafka key is no JSON object, record or message, so it names no columns; set `key` for the table".into(),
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

/// The field of this name, or else of this name in another case.
fn find(fields: &[Field], name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name == name);
    exact.or_else(|| fields.iter().position(|field| same_name(&field.name, name)))
}
