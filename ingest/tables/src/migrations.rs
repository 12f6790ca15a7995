//! What became of each source column and of the key, worked out from the schemas that the records had.
//!
//! Schemas are counted by their place in [`Source::schemas`].

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use snowsink_model::{ColumnType, FieldOrder, Key, SourceField, SourceSchema, meta};

use crate::source::Source;

/// A source column, through its renames.
#[derive(Debug, Default)]
pub(crate) struct Lineage {
    /// Its newest name.
    pub name: String,
    /// Its name in each schema that has it.
    pub names: BTreeMap<usize, String>,
    pub types: Vec<ColumnType>,
    /// What rows that were written without it have.
    pub default: Option<(String, ColumnType)>,
    /// Older rows have a value at the source that no record tells.
    pub lacks_values: bool,
    pub bits: bool,
}

/// The part of the changelog that was written under one key.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct KeyPeriod {
    pub first_schema: usize,
    /// Places in [`Migrations::columns`]. Empty for a table without a key.
    pub key: BTreeSet<usize>,
    pub has_member: bool,
    /// Rows from before it may have nulls in its key.
    pub lacks_key: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Migrations {
    pub columns: Vec<Lineage>,
    /// Empty unless the records' own keys are followed, and some are known.
    pub key_periods: Vec<KeyPeriod>,
    /// What the schemas cannot tell, each with the time of the record that raised it.
    pub doubts: BTreeMap<String, i64>,
    /// For each schema, its columns by name.
    live: Vec<HashMap<String, usize>>,
}

impl Migrations {
    pub fn new(source: &Source, follows_keys: bool) -> Self {
        let (schemas, mut this) = (completed(source), Self::default());
        for (at, schema) in schemas.iter().enumerate() {
            let before = match source.has_parallel_schemas() {
                true if schema.order == FieldOrder::Members && source.traits.mixed_schemas => None,
                true => schemas[..at].iter().position(|it| it.id == schema.follows && it.id != 0),
                false => at.checked_sub(1),
            };
            let before = before.filter(|before| !schemas[*before].fields.is_empty());
            let kept = before.map(|before| this.carry_over(source, before, &schemas[before], schema));
            this.add_schema(source, schema, kept, before.map(|before| &schemas[before]));
            match before {
                _ if !follows_keys => {}
                Some(before) if source.has_parallel_schemas() => {
                    if this.key_of(before, &schemas[before]) != this.key_of(at, schema) {
                        let cause = "the key changed in one of several source tables, and all rows count under \
                                     the newest key";
                        this.doubt(cause.into(), schema);
                    }
                }
                _ if source.has_parallel_schemas() => {}
                _ => this.follow_key(at, schema),
            }
        }
        this
    }

    /// Whether the column is in the schema that precedes `end`.
    pub fn has_before(&self, end: usize, column: usize) -> bool {
        self.columns[column].names.contains_key(&end.min(self.live.len()).wrapping_sub(1))
    }

    fn doubt(&mut self, cause: String, schema: &SourceSchema) {
        self.doubts.insert(cause, schema.since.emitted_ms);
    }

    /// The columns of the old schema that the new one has too, by their new names.
    fn carry_over(
        &mut self,
        source: &Source,
        at: usize,
        old: &SourceSchema,
        new: &SourceSchema,
    ) -> HashMap<String, usize> {
        let Change { kept, unclear } = Change::between(old, new);
        for (gone, come) in unclear {
            // A changelog lacks the members that have always been null.
            if old.order != FieldOrder::Unknown
                || come.iter().any(|name| !source.traits.nullable.contains(*name))
            {
                let (gone, come) = (gone.join(", "), come.join(", "));
                let cause = format!(
                    "{gone} was renamed or dropped when {come} came, and the records cannot tell which"
                );
                self.doubt(cause, new);
            }
        }
        kept.into_iter().filter_map(|(old, new)| Some((new.to_owned(), *self.live[at].get(old)?))).collect()
    }

    fn add_schema(
        &mut self,
        source: &Source,
        schema: &SourceSchema,
        kept: Option<HashMap<String, usize>>,
        before: Option<&SourceSchema>,
    ) {
        let (at, mut live) = (self.live.len(), HashMap::new());
        // Another of the source tables may have had the column for some time.
        let mut elsewhere = HashMap::new();
        if kept.is_none() || source.has_parallel_schemas() {
            elsewhere.extend(self.live.iter().flatten().map(|(name, column)| (name.clone(), *column)));
        }
        for field in &schema.fields {
            let was_plain = field.masked
                && before.is_some_and(|it| it.fields.iter().any(|old| old.name == field.name && !old.masked));
            let known = kept.as_ref().and_then(|kept| kept.get(&field.name));
            let column =
                known.or(elsewhere.get(&field.name).filter(|_| !was_plain)).copied().unwrap_or_else(|| {
                    self.columns.push(Lineage::default());
                    if kept.is_some() {
                        self.fill_older_rows(source, schema, field, was_plain);
                    }
                    self.columns.len() - 1
                });
            let lineage = &mut self.columns[column];
            if known.is_some() && !source.has_parallel_schemas()
                || lineage.names.values().all(|it| *it != field.name)
            {
                lineage.name.clone_from(&field.name);
            }
            lineage.names.insert(at, field.name.clone());
            lineage.types.extend(field.ty.filter(|ty| !lineage.types.contains(ty)));
            lineage.bits |= field.bits;
            live.insert(field.name.clone(), column);
        }
        self.live.push(live);
    }

    /// Finds what the rows from before the last column have in it.
    fn fill_older_rows(
        &mut self,
        source: &Source,
        schema: &SourceSchema,
        field: &SourceField,
        was_plain: bool,
    ) {
        let Some(lineage) = self.columns.last_mut() else { return };
        lineage.default = field.default.clone().zip(field.ty).filter(|_| !was_plain);
        // Without schemas, a null is the only sign that a column was added without a default.
        let may_be_filled =
            schema.order == FieldOrder::Members && !source.traits.nullable.contains(&field.name);
        lineage.lacks_values = was_plain || (lineage.default.is_none() && (field.filled || may_be_filled));
        let name = &field.name;
        if was_plain {
            self.doubt(format!("{name} is masked now, and is null in the rows from before"), schema);
        } else if lineage.lacks_values {
            self.doubt(format!("{name} was added, and its default is not in the records' schema"), schema);
        }
    }

    /// `None` where the schema does not tell.
    fn key_of(&self, at: usize, schema: &SourceSchema) -> Option<(BTreeSet<usize>, bool)> {
        let names = match &schema.key {
            Key::Unknown => return None,
            Key::Hash => &[][..],
            Key::Columns(names) => names,
        };
        let columns =
            names.iter().filter(|name| *name != meta::MEMBER).map(|name| self.live[at].get(name).copied());
        Some((columns.collect::<Option<_>>()?, names.iter().any(|name| name == meta::MEMBER)))
    }

    fn follow_key(&mut self, at: usize, schema: &SourceSchema) {
        let Some((key, has_member)) = self.key_of(at, schema) else { return };
        let Some(old) = self.key_periods.last().cloned() else {
            return self.key_periods.push(KeyPeriod { first_schema: 0, key, has_member, lacks_key: false });
        };
        if (&old.key, old.has_member) == (&key, has_member) {
            return;
        }
        let is_widened = !old.key.is_empty() && old.key.is_subset(&key);
        let mut lacks_key = false;
        for column in key.difference(&old.key) {
            let lineage = &mut self.columns[*column];
            let is_new = !lineage.names.contains_key(&(at - 1));
            // No default tells rows apart. Debezium gives 0 as that of a PostgreSQL sequence.
            let may_be_serial = schema.order == FieldOrder::Fixed
                && lineage
                    .default
                    .as_ref()
                    .is_some_and(|(default, ty)| default == "0" && *ty == ColumnType::INTEGER);
            if !is_widened && (is_new || may_be_serial) {
                lineage.lacks_values |= lineage.default.take().is_some();
            }
            lacks_key |= lineage.default.is_none() && !lineage.names.contains_key(&0);
            if lineage.default.is_none() && (is_new || lineage.lacks_values) || is_new && may_be_serial {
                let cause = format!("older rows have no value for the key column {}", lineage.name);
                self.doubt(cause, schema);
            }
        }
        let lacks_key = lacks_key || (old.lacks_key && !old.key.is_disjoint(&key));
        self.key_periods.push(KeyPeriod { first_schema: at, key, has_member, lacks_key });
    }
}

/// Gives a schema that tells only its key the fields of a neighbour that has that key's columns.
fn completed(source: &Source) -> Vec<SourceSchema> {
    let mut schemas: Vec<_> = source.schemas.iter().map(|known| known.schema.clone()).collect();
    for at in 0..schemas.len() {
        if !schemas[at].fields.is_empty() {
            continue;
        }
        let key = if let Key::Columns(names) = &schemas[at].key { names.clone() } else { Vec::new() };
        let key: Vec<_> = key.into_iter().filter(|name| name != meta::MEMBER).collect();
        let has =
            |schema: &SourceSchema, name: &String| schema.fields.iter().any(|field| field.name == *name);
        let before = schemas[..at].last();
        let neighbours = before.into_iter().chain(schemas[at..].iter().find(|it| !it.fields.is_empty()));
        let fitting =
            neighbours.filter(|it| !it.fields.is_empty()).find(|it| key.iter().all(|name| has(it, name)));
        let mut like = fitting.or(before).cloned().unwrap_or_default();
        let new: Vec<_> = key.into_iter().filter(|name| !has(&like, name)).collect();
        like.fields.extend(new.into_iter().map(|name| SourceField { name, ..SourceField::default() }));
        (schemas[at].fields, schemas[at].order) = (like.fields, like.order);
    }
    schemas
}

/// One migration, as far as the names and places of the columns tell it.
#[derive(Default)]
struct Change<'a> {
    /// Each column that is still there, by its old and new name.
    kept: Vec<(&'a str, &'a str)>,
    /// Columns that went and others that came in their place.
    unclear: Vec<(Vec<&'a str>, Vec<&'a str>)>,
}

/// The columns that went and came between two that stayed. The last has none after it.
type Gaps<'a> = BTreeMap<[Option<&'a str>; 2], [Vec<&'a SourceField>; 2]>;

impl<'a> Change<'a> {
    fn between(old: &'a SourceSchema, new: &'a SourceSchema) -> Self {
        let is_ordered = old.order != FieldOrder::Unknown && new.order != FieldOrder::Unknown;
        let places: HashMap<_, _> =
            old.fields.iter().enumerate().map(|(at, it)| (&*it.name, (at, it))).collect();
        let same = new.fields.iter().filter_map(|field| {
            let (at, was) = places.get(&*field.name)?;
            (was.masked || !field.masked || !is_ordered).then_some((*at, &*field.name))
        });
        let mut stayed: Vec<_> = same.collect();
        let mut change = Self::default();
        // Where columns cannot move, a name that has moved to the end is a new column's.
        if (old.order, new.order) == (FieldOrder::Fixed, FieldOrder::Fixed)
            && let Some(moved) = stayed.windows(2).position(|pair| pair[0].0 > pair[1].0)
        {
            if stayed[moved + 1..].iter().all(|(at, _)| *at < stayed[moved].0) {
                stayed.truncate(moved + 1);
            } else {
                change.unclear.push((vec![stayed[moved + 1].1], vec![stayed[moved].1]));
            }
        }
        let stayed: HashSet<_> = stayed.into_iter().map(|(_, name)| name).collect();
        change.kept.extend(stayed.iter().map(|name| (*name, *name)));

        let names = |fields: &[&'a SourceField]| fields.iter().map(|field| &*field.name).collect::<Vec<_>>();
        let mut dropped = Vec::new();
        for ([_, after], [gone, come]) in gaps([old, new], &stayed, is_ordered) {
            let is_alike = |(old, new): (&&SourceField, &&SourceField)| {
                old.masked == new.masked && old.ty.zip(new.ty).is_none_or(|(old, new)| old == new)
            };
            if after.is_some() && gone.len() == come.len() && gone.iter().zip(&come).all(is_alike) {
                change.kept.extend(names(&gone).into_iter().zip(names(&come)));
            } else if come.is_empty() {
                dropped.extend(names(&gone));
            } else if !gone.is_empty() && names(&gone) != names(&come) {
                change.unclear.push((names(&gone), names(&come)));
            }
        }
        let is_back = |name: &&str| new.fields.iter().any(|field| field.name == *name);
        change.unclear.extend(dropped.into_iter().filter(is_back).map(|name| (vec![name], vec![name])));
        change
    }
}

fn gaps<'a>(schemas: [&'a SourceSchema; 2], stayed: &HashSet<&'a str>, is_ordered: bool) -> Gaps<'a> {
    let mut gaps = Gaps::new();
    for (side, schema) in schemas.into_iter().enumerate() {
        let (mut before, mut gap) = (None, Vec::new());
        for field in &schema.fields {
            if !stayed.contains(&*field.name) {
                gap.push(field);
            } else if is_ordered {
                let after = Some(&*field.name);
                if !gap.is_empty() {
                    gaps.entry([before, after]).or_default()[side] = std::mem::take(&mut gap);
                }
                before = after;
            }
        }
        gaps.entry([before, None]).or_default()[side] = gap;
    }
    gaps
}
