//! What one table's SQL depends on: its columns, how its rows are matched, and the merge rules that it needs.

use std::collections::BTreeMap;

use itertools::Itertools;
use snowsink_model::{ColumnType, Key, meta};

use super::fields::{Field, Fields};
use super::identity::{Identity, Matching};
use crate::columns::Described;
use crate::doubt::Doubt;
use crate::migrations::{KeyPeriod, Migrations};
use crate::source::{Source, UnhintedRows};
use crate::spec::{Deletes, Keyless, TableSpec};

pub(super) const COUNT: &str = "__COUNT";
pub(crate) const DROPPED_SUFFIX: &str = "__SNOWFLAKE_DELETED";

/// All that the SQL of one table depends on.
pub(crate) struct Model<'a> {
    pub spec: &'a TableSpec,
    pub source: &'a Source,
    /// Every column of the changelog, in its order.
    pub(super) changelog: &'a [Described],
    /// The topic of rows whose `__TOPIC` is null: the table's only one when they were written.
    pub(super) first_topic: &'a str,
    pub(super) fields: Vec<Field>,
    /// One for each key that the source has had, the newest last. Never empty.
    pub(super) identities: Vec<Identity>,
    pub(super) rules: Rules,
    /// By the names in `T`, sorted, and never `Unknown`.
    pub key: Key,
    /// Why `T` may differ from the source, each with the time of its latest sign. Cleared ones are left out.
    pub doubts: BTreeMap<String, i64>,
}

impl<'a> Model<'a> {
    /// `None` while the key is not known.
    pub fn new(
        spec: &'a TableSpec,
        changelog: &'a [Described],
        source: &'a Source,
        first_topic: &'a str,
    ) -> Option<Self> {
        let migrations = Migrations::new(source, spec.key.is_empty());
        let mut doubts = migrations.doubts.clone();
        let schema_id = read_metadata(changelog, meta::SCHEMA_ID);
        let fields = Fields {
            source,
            declared: &spec.declared,
            format: spec.format,
            schema_id: &schema_id,
            doubts: &mut doubts,
        };
        let fields = fields.of(changelog, &migrations);
        doubts.extend(source.traits.doubts.clone());
        doubts.extend(source.plain_text_doubts(&spec.masked));
        // A backfill counts even if it came first, unless it may have been another topic's.
        let is_backfilled = !source.shared && source.cleared.contains_key(Doubt::ExpiredBeginning.cause());
        let is_made_up_for = |ms: &i64| is_backfilled || source.traits.snapshot_ended_ms > Some(*ms);
        doubts.retain(|cause, ms| cause != Doubt::ExpiredBeginning.cause() || !is_made_up_for(ms));
        doubts.retain(|cause, ms| source.cleared.get(cause).is_none_or(|cleared_ms| cleared_ms < ms));

        let mut model = Self {
            spec,
            source,
            changelog,
            first_topic,
            fields,
            identities: Vec::new(),
            rules: Rules::default(),
            key: Key::Hash,
            doubts,
        };
        let mut identities = Vec::new();
        for (at, period) in migrations.key_periods.iter().enumerate() {
            let end = migrations.key_periods.get(at + 1).map_or(usize::MAX, |next| next.first_schema);
            identities.push(model.identity_of(period, end, &migrations)?);
        }
        if identities.is_empty() {
            identities.push(model.only_identity(&migrations)?);
        }
        (model.key, model.identities) =
            (identities.last()?.0.clone(), identities.into_iter().map(|it| it.1).collect());
        model.rules = Rules::of(&model);
        Some(model)
    }

    /// `end` is the first schema after the period.
    fn identity_of(
        &self,
        period: &KeyPeriod,
        end: usize,
        migrations: &Migrations,
    ) -> Option<(Key, Identity)> {
        let field = |column: &usize| self.fields.iter().find(|field| field.lineage == Some(*column));
        let (key, identity) = match period.key.iter().map(field).collect::<Option<Vec<_>>>()? {
            fields if fields.is_empty() => (Key::Hash, self.content(end, migrations)),
            fields => self.keyed(fields, period.has_member, period.lacks_key),
        };
        Some((key, Identity { first_schema: period.first_schema, ..identity }))
    }

    /// For a configured key, which holds for the whole changelog, and where no schema is recorded.
    fn only_identity(&self, migrations: &Migrations) -> Option<(Key, Identity)> {
        let columns = match &self.source.key {
            Key::Unknown => return None,
            Key::Hash => return Some((Key::Hash, self.content(usize::MAX, migrations))),
            Key::Columns(columns) => columns,
        };
        let is_in_key =
            |field: &&Field| !field.is_hidden && field.members.iter().any(|it| columns.contains(it));
        let fields: Vec<_> = self.fields.iter().filter(is_in_key).collect();
        let lacks_values =
            |field: &&Field| field.lineage.is_some_and(|at| migrations.columns[at].lacks_values);
        let (has_member, lacks_key) =
            (columns.iter().any(|it| it == meta::MEMBER), fields.iter().any(lacks_values));
        (!fields.is_empty()).then(|| self.keyed(fields, has_member, lacks_key))
    }

    fn keyed(&self, mut fields: Vec<&Field>, has_member: bool, lacks_key: bool) -> (Key, Identity) {
        fields.sort_by_key(|field| field.name());
        let names = fields.iter().map(|field| field.name()).chain(has_member.then_some(meta::MEMBER));
        let names = names.map(String::from).sorted().collect();
        let null_keys = self.source.traits.null_keys || self.is_unsurveyed();
        (Key::Columns(names), Identity::of_key(&fields, has_member, null_keys, lacks_key))
    }

    /// A row without a key is its `__HASH`, until a migration gives the same row another.
    fn content(&self, end: usize, migrations: &Migrations) -> Identity {
        let is_live = |field: &&Field| {
            self.source.has_parallel_schemas()
                || field.lineage.is_none_or(|at| migrations.has_before(end, at))
        };
        let live: Vec<_> = self.fields.iter().filter(is_live).collect();
        let is_sent = |field: &&&Field| {
            !field.lineage.is_some_and(|at| migrations.columns[at].lacks_values)
                && !field.members.iter().any(|name| self.source.traits.unsent_in_before.contains(name))
        };
        let is_migrated = migrations.key_periods.len() > 1
            || live.len() < self.fields.len()
            || live.iter().any(|field| {
                field.members.len() > 1
                    || field.reads_schema()
                    || field.value.contains("REVERSE(")
                    || field.own_names.len() > 1
            });
        let quoted = |field: &&Field| field.quoted();
        let exact: Vec<_> =
            if is_migrated { live.iter().map(quoted).collect() } else { vec![meta::HASH.into()] };
        let (matching, columns) = match self.spec.keyless {
            Keyless::Collapse if end == usize::MAX => (Matching::Newest, exact),
            Keyless::Count if end == usize::MAX => (Matching::Count, exact),
            _ if live.iter().all(|field| is_sent(&field)) => (Matching::Copies(exact.clone()), exact),
            _ => (Matching::Copies(exact), live.iter().filter(is_sent).map(quoted).collect()),
        };
        Identity {
            matching,
            is_nullable: columns != [meta::HASH],
            columns,
            lacks_key: false,
            first_schema: 0,
        }
    }

    /// That of `T`.
    pub(super) fn identity(&self) -> &Identity {
        &self.identities[self.identities.len() - 1]
    }

    pub fn is_counted(&self) -> bool {
        self.identity().matching == Matching::Count
    }

    pub fn has_copies(&self) -> bool {
        matches!(self.identity().matching, Matching::Copies(_))
    }

    /// How rows are matched, where [`Self::key`] does not say it all.
    pub fn matching(&self) -> String {
        let exact = |identity: &Identity| match &identity.matching {
            Matching::Copies(columns) => columns.join(","),
            _ => identity.columns.join(","),
        };
        match &self.identities[..] {
            [only] if !only.lacks_key && (self.key != Key::Hash || exact(only) == meta::HASH) => {
                String::new()
            }
            identities => identities.iter().map(exact).join(";"),
        }
    }

    /// Empty unless these columns are unique in `T` and never null.
    pub fn primary_key(&self) -> Vec<String> {
        let identity = self.identity();
        let is_unique = !identity.is_nullable && !self.has_copies();
        if is_unique { identity.columns.clone() } else { Vec::new() }
    }

    /// The columns of `T`, by their names in the rows that are merged.
    pub fn columns(&self) -> Vec<Described> {
        let count = self.is_counted().then(|| Described::metadata(COUNT, ColumnType::INTEGER));
        self.carried().chain(count).collect()
    }

    pub(super) fn carried(&self) -> impl Iterator<Item = Described> {
        let fields = self.shown_fields().map(|field| field.column.clone());
        fields.chain(metadata().map(|(name, ty)| Described::metadata(name, ty)))
    }

    pub(super) fn shown_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| !field.is_hidden)
    }

    /// By name, how the columns are made that are more than a copy of the changelog's.
    pub fn recipes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.shown_fields().filter_map(|field| Some((field.name(), field.recipe.as_deref()?)))
    }

    /// A column's name in `T`.
    pub fn stored_name(&self, name: &str) -> String {
        let is_dropped = self.spec.rename_dropped_columns && self.source.dropped.iter().any(|it| it == name);
        format!("{name}{}", if is_dropped { DROPPED_SUFFIX } else { "" })
    }

    /// Metadata columns that a changelog under another owner has not gained yet. They read as null.
    pub fn absent(&self) -> Vec<String> {
        let names = meta::ALL.iter().map(|(name, _)| *name).filter(|name| *name != meta::BEFORE_DATA);
        names.filter(|name| self.is_absent(name)).map(String::from).collect()
    }

    pub(super) fn is_absent(&self, name: &str) -> bool {
        self.changelog.iter().rev().all(|column| column.name() != name)
    }

    /// A metadata column of the changelog row `c`.
    pub(super) fn read(&self, name: &str) -> String {
        read_metadata(self.changelog, name)
    }

    /// Until its older rows have been surveyed, a changelog may need every rule.
    pub fn is_unsurveyed(&self) -> bool {
        self.source.unhinted_rows == Some(UnhintedRows::Unsurveyed)
    }

    pub fn is_recursive(&self) -> bool {
        self.rules.placeholders_across_keys
    }

    pub(super) fn has_changed_key(&self) -> bool {
        self.identities.len() > 1
    }

    /// Whether it takes more than offsets to order some key's changes.
    pub(super) fn ranks(&self) -> bool {
        let Rules { late_changes, key_updates, backfills, unhinted_rows, scattered_keys, .. } = self.rules;
        late_changes || key_updates || backfills || unhinted_rows || scattered_keys || self.has_changed_key()
    }

    /// Whether a refresh may have to read some keys' earlier changes.
    pub(super) fn rereads(&self) -> bool {
        self.ranks() || self.rules.racing_channels || self.rules.placeholders_across_keys || self.is_counted()
    }

    /// Whether a key's last row is all that it takes.
    pub(super) fn is_plain(&self) -> bool {
        self.rules == Rules::default() && !self.rereads() && !self.has_copies()
    }
}

/// The metadata columns of `T`.
pub(super) fn metadata() -> impl Iterator<Item = (&'static str, ColumnType)> {
    meta::ALL.into_iter().filter(|(name, _)| !meta::CHANGELOG_ONLY.contains(name))
}

fn read_metadata(changelog: &[Described], name: &str) -> String {
    match meta::ALL.iter().find(|(reserved, _)| *reserved == name) {
        Some((_, ty)) if changelog.iter().rev().all(|column| column.name() != name) => format!("NULL::{ty}"),
        _ => format!("c.{name}"),
    }
}

/// Which of the merge rules a table needs.
#[derive(Debug, Default, Clone, PartialEq)]
pub(super) struct Rules {
    pub truncates: bool,
    pub late_changes: bool,
    pub key_updates: bool,
    pub backfills: bool,
    pub resyncs: bool,
    pub erasures: bool,
    /// Some rows have no hints, and their offsets may not order them.
    pub unhinted_rows: bool,
    /// A key can have changes in several partitions or topics.
    pub scattered_keys: bool,
    /// A key can have changes on several channels of one partition, which commit in any order.
    pub racing_channels: bool,
    /// Places in the model's fields.
    pub placeholders: Vec<usize>,
    pub placeholders_across_keys: bool,
    pub soft_deletes: bool,
}

impl Rules {
    fn of(model: &Model<'_>) -> Self {
        let (source, traits, unknown) = (model.source, &model.source.traits, model.is_unsurveyed());
        let is_migrated = |column: &String| {
            model.fields.iter().any(|field| field.members.len() > 1 && field.quoted() == *column)
        };
        let keys_move = traits.scattered_keys
            || traits.partition_counts.len() > 1
            || traits.key_encodings.len() > 1
            || model.identities.len() > 1
            || model.identity().columns.iter().any(is_migrated);
        let placeholders = model.fields.iter().enumerate().filter(|(_, field)| {
            let is_large = matches!(
                field.column.column.ty,
                ColumnType::Varchar | ColumnType::Binary | ColumnType::Variant
            );
            let mut names = field.members.iter().chain(&field.own_names);
            let is_suspect = unknown && is_large && !model.identity().columns.contains(&field.quoted());
            is_suspect || names.any(|name| traits.placeholders.contains(name))
        });
        let placeholders: Vec<_> = placeholders.map(|(at, _)| at).collect();
        Self {
            truncates: traits.truncates || traits.resyncs || unknown,
            late_changes: traits.late_changes,
            key_updates: traits.key_updates,
            backfills: traits.backfills || traits.resyncs || unknown,
            resyncs: traits.resyncs,
            erasures: traits.erasures,
            unhinted_rows: unknown || source.unhinted_rows == Some(UnhintedRows::OutOfOrder),
            scattered_keys: source.shared || unknown || (keys_move && traits.several_partitions),
            racing_channels: keys_move && model.spec.has_several_channels && model.key != Key::Hash,
            placeholders_across_keys: (traits.placeholders_across_keys || unknown)
                && !placeholders.is_empty(),
            placeholders,
            soft_deletes: model.spec.deletes == Deletes::Soft,
        }
    }
}
