//! Which of the source's fields an export's column is, and what kind the stream gives that field.

use super::Destination;
use crate::Column;
use crate::mapping::{Rules, Source, root, same_name};
use crate::types::{Kind, Unit, kind_of, recorded_kind};

/// All that is known of the source's fields.
pub(super) struct Known<'a> {
    columns: &'a [Column],
    rules: Rules,
}

/// What the changelog or the configuration says of one field.
pub(super) struct Expected {
    pub kind: Kind,
    /// The stream has no schemas, so the column holds Debezium's encoding and not the value.
    pub is_undecoded: bool,
}

/// Letters and digits alone, so that `Signed Up` finds `signed_up`.
fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_uppercase).collect()
}

impl<'a> Known<'a> {
    pub fn new(destination: &'a Destination) -> Result<Self, String> {
        Ok(Self { columns: &destination.columns, rules: Rules::new(destination.options.clone())? })
    }

    pub fn has_columns(&self) -> bool {
        !self.columns.is_empty()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let options = &self.rules.options;
        let listed = options.key.iter().chain(&options.include).chain(&options.exclude);
        (self.columns.iter().map(|column| root(&column.source_name)))
            .chain(self.rules.columns.iter().flat_map(|rule| rule.fields()))
            .chain(options.filters.iter().map(|filter| root(&filter.field)))
            .chain(listed.map(String::as_str).filter(|name| !name.starts_with('^')))
    }

    /// How many of these are names of fields.
    pub fn count_among<'b>(&self, headings: impl Iterator<Item = &'b str>) -> usize {
        let names: std::collections::HashSet<_> = self.names().map(loosely).collect();
        headings.map(loosely).filter(|heading| !heading.is_empty() && names.contains(heading)).count()
    }

    /// The source's spelling of each heading.
    pub fn resolve(&self, headings: &[&str]) -> Result<Vec<String>, String> {
        let is_taken = |name: &str| headings.iter().any(|heading| same_name(heading.trim(), name));
        let resolve = |heading: &&str| {
            let (trimmed, loose) = (heading.trim(), loosely(heading));
            let found = (self.names().find(|name| name == heading))
                .or_else(|| self.names().find(|name| same_name(name, trimmed)));
            let mut alike =
                self.names().filter(|name| !loose.is_empty() && loosely(name) == loose && !is_taken(name));
            let only = || alike.next().filter(|first| alike.all(|other| same_name(first, other)));
            found.or_else(only).unwrap_or(trimmed).to_owned()
        };
        let names: Vec<String> = headings.iter().map(resolve).collect();
        for (at, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            if let Some(first) = names[..at].iter().position(|earlier| earlier == name) {
                return Err(format!(
                    "columns {} and {} are both `{name}`; remove or rename one",
                    first + 1,
                    at + 1
                ));
            }
        }
        Ok(names)
    }

    /// `own` is the kind that a typed export gives the column.
    pub fn expected(&self, name: &str, own: Option<&Kind>) -> Option<Expected> {
        let rules = || self.rules.columns.iter();
        let is_transformed = |column: &Column| {
            rules().any(|rule| {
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
        let declares = |source: &Source| matches!(source, Source::Field(field) if same_name(field, name));
        let declared = rules().filter(|rule| declares(&rule.source)).find_map(|rule| rule.declared.as_ref());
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
pub(super) fn as_written(kind: Kind) -> Kind {
    match kind {
        Kind::Decimal { scale, precision, .. } => Kind::Decimal { scale, precision, digits: true },
        Kind::Time(_) => Kind::Time(Unit::Nano),
        Kind::Array(items) => Kind::Array(Box::new(as_written(*items))),
        Kind::Any => Kind::Json,
        Kind::Bits => Kind::Bytes,
        kind => kind,
    }
}

/// The end of a message about a value in such a column.
pub(super) fn advice(name: &str, is_undecoded: bool) -> String {
    match is_undecoded {
        true => format!(
            "The stream has no schemas, so its column holds dates, times and decimals as Debezium encodes them; \
             declare the type with columns.{name} = {{ type = \"…\" }}"
        ),
        false => "Correct the export, or keep such values in __RESCUED with --lenient".into(),
    }
}
