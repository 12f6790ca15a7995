//! The source's fields, and the type that the stream gives each.

use std::sync::Arc;

use snowsink_model::Column;

use crate::error::OptionsError;
use crate::mapping::{Rules, root, same_name};
use crate::options::DecodeOptions;
use crate::types::{Kind, Unit, kind_of, recorded_kind};

/// All that is known of the source's fields.
pub struct KnownFields<'a> {
    columns: &'a [Column],
    rules: Rules,
}

/// What the changelog or the configuration says of one field.
pub struct Expected {
    pub kind: Kind,
    /// The stream has no schemas, so the column holds Debezium's encoding and not the value.
    pub is_undecoded: bool,
}

impl<'a> KnownFields<'a> {
    pub fn new(options: Arc<DecodeOptions>, columns: &'a [Column]) -> Result<Self, OptionsError> {
        Ok(Self { columns, rules: Rules::new(options)? })
    }

    pub fn has_columns(&self) -> bool {
        !self.columns.is_empty()
    }

    pub fn excludes(&self, name: &str) -> bool {
        self.rules.excludes(name)
    }

    /// Whether a column rule or a filter reads the field.
    pub fn is_used(&self, name: &str) -> bool {
        let filtered = self.rules.options.filters.iter().map(|filter| root(&filter.field));
        self.rules.columns.iter().flat_map(|rule| rule.fields()).chain(filtered).any(|it| same_name(it, name))
    }

    /// Every field that the changelog or the options name. One may come twice.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let options = &self.rules.options;
        let listed = options.key.iter().chain(&options.include).chain(&options.exclude);
        (self.columns.iter().map(|column| root(&column.source_name)))
            .chain(self.rules.columns.iter().flat_map(|rule| rule.fields()))
            .chain(options.filters.iter().map(|filter| root(&filter.field)))
            .chain(listed.map(String::as_str).filter(|name| !name.starts_with('^')))
    }

    /// `own` is the kind that a typed export gives the column.
    pub fn expected(&self, name: &str, own: Option<&Kind>) -> Option<Expected> {
        let is_transformed = |column: &Column| {
            self.rules.columns.iter().any(|rule| {
                same_name(&rule.name, column.field().0) && (rule.mask.is_some() || rule.cast.is_some())
            })
        };
        let is_exact =
            self.columns.iter().any(|column| column.source_name == name && !same_name(&column.name, name));
        let is_its = |column: &&Column| {
            column.source_name == name || !is_exact && same_name(&column.source_name, name)
        };
        let (transformed, plain): (Vec<_>, Vec<_>) =
            self.columns.iter().filter(is_its).partition(|column| is_transformed(column));
        let own_type = own.and_then(Kind::column_type);
        let column = plain.iter().find(|column| Some(column.ty) == own_type).or(plain.last());
        let stored = match column {
            Some(column) => kind_of(column),
            None => transformed.iter().rev().find_map(|column| recorded_kind(column)),
        };
        let declared = self.rules.declared(name);
        let kind = match (stored, declared) {
            (Some(stored), Some(declared)) => stored.declared_as(declared).0,
            (stored, declared) => stored.or(declared.cloned())?,
        };
        let is_undecoded =
            declared.is_none() && column.is_some_and(|column| column.source_type.starts_with("inferred"));
        Some(Expected { kind: as_written(kind), is_undecoded })
    }
}

/// An export has digits where the stream has base64, and documents as text.
pub fn as_written(kind: Kind) -> Kind {
    match kind {
        Kind::Decimal { scale, precision, .. } => Kind::Decimal { scale, precision, digits: true },
        Kind::Time(_) => Kind::Time(Unit::Nano),
        Kind::Array(items) => Kind::Array(Box::new(as_written(*items))),
        Kind::Any => Kind::Json,
        Kind::Bits => Kind::Bytes,
        kind => kind,
    }
}
