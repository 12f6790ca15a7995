//! The fields of a row or a key, as a format found them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::limits::MAX_CACHED_SCHEMAS;
use crate::metadata::MetaField;
use crate::types::Kind;
use crate::value::Value;

/// The members that mark MongoDB's envelope and a CloudEvent.
pub(crate) const UPDATE_DESCRIPTION: &str = "updateDescription";
pub(crate) const CLOUD_EVENT_OP: &str = "iodebeziumop";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Field {
    pub name: String,
    pub kind: Kind,
    /// The type as the source calls it, for the column's comment.
    pub source_type: String,
    pub optional: bool,
    /// The schema's default, unless null, as `JsonConverter` would write it.
    pub default: Option<String>,
}

impl Field {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), source_type: kind.to_string(), kind, optional: true, default: None }
    }

    /// What it holds, if its schema is that of YugabyteDB's `{value, set}`.
    pub fn cell_kind(&self) -> Option<&Kind> {
        let Kind::Struct(members) = &self.kind else { return None };
        let [(value, kind), (set, Kind::Boolean)] = members.as_slice() else { return None };
        (value == "value" && set == "set").then_some(kind)
    }
}

/// The fields of a row or a key. A plan is compiled for each layout. The default has no schema.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// The schema's name, such as `shop.public.orders.Value`.
    pub name: String,
    /// Whether a schema gave the fields. Otherwise they are all that records have had so far.
    pub has_schema: bool,
    /// Whether a field has hinted that the row lies deeper. Most records then need no closer look.
    pub may_be_wrapped: bool,
    /// Why its rows may differ from the source's.
    pub doubt: Option<&'static str>,
    fields: Vec<Field>,
    index: HashMap<String, usize>,
    /// The fields that hold source metadata if the record is flattened.
    metadata: Vec<(usize, MetaField)>,
    id: LayoutId,
    version: u64,
}

/// No two are equal.
#[derive(Debug)]
struct LayoutId(u64);

impl Default for LayoutId {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Layout {
    /// Of two fields with one name, the first counts.
    pub fn new(name: &str, fields: Vec<Field>) -> Self {
        let mut layout = Self { name: name.into(), has_schema: true, ..Self::default() };
        fields.into_iter().for_each(|field| layout.push(field));
        layout
    }

    pub fn push(&mut self, field: Field) {
        let at = self.fields.len();
        self.index.entry(field.name.clone()).or_insert(at);
        self.metadata.extend(MetaField::of_flattened_field(&field.name).map(|meta_field| (at, meta_field)));
        self.may_be_wrapped |=
            matches!(&*field.name, UPDATE_DESCRIPTION | CLOUD_EVENT_OP) || field.cell_kind().is_some();
        self.fields.push(field);
        self.version += 1;
    }

    pub fn truncate(&mut self, len: usize) {
        if len < self.fields.len() {
            self.fields.truncate(len);
            self.index.retain(|_, at| *at < len);
            self.metadata.retain(|(at, _)| *at < len);
            self.version += 1;
        }
    }

    #[inline]
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.index.get(name).copied()
    }

    pub fn metadata_fields(&self) -> &[(usize, MetaField)] {
        &self.metadata
    }

    /// Its id and its version. The version changes with the fields.
    #[inline]
    pub fn identity(&self) -> (u64, u64) {
        (self.id.0, self.version)
    }
}

/// Layouts that are made from others, each once.
#[derive(Default)]
pub(crate) struct Derived(Vec<((u64, u64), Layout)>);

impl Derived {
    pub fn get(&mut self, from: &Layout, fields: impl FnOnce() -> Vec<Field>) -> &Layout {
        let at = self.0.iter().position(|(known, _)| *known == from.identity()).unwrap_or_else(|| {
            self.0.retain(|(known, _)| known.0 != from.identity().0);
            self.0.truncate(MAX_CACHED_SCHEMAS - 1);
            let layout = Layout {
                has_schema: from.has_schema,
                doubt: from.doubt,
                ..Layout::new(&from.name, fields())
            };
            self.0.insert(0, (from.identity(), layout));
            0
        });
        &self.0[at].1
    }
}

/// One value for each field of a layout.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub layout: &'a Layout,
    pub values: &'a [Value<'a>],
}

impl<'a> Row<'a> {
    pub fn get(&self, name: &str) -> Value<'a> {
        self.layout.position(name).map_or(Value::Absent, |at| self.values[at])
    }
}

/// A record's Kafka key.
#[derive(Clone, Copy)]
pub(crate) enum RecordKey<'a> {
    Null,
    Fields(Row<'a>),
    /// Bytes that name no fields: a bare string or number, or something unreadable.
    Opaque,
}
