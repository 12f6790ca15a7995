//! The source's columns as `T` has them, each made from the changelog's columns that have held it.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use snowsink_model::{Column, ColumnType, DeclaredType, Digits, Reading, TableFormat};
use snowsink_snowflake::quote::{identifier, literal};

use super::text::list;
use super::types;
use crate::columns::Described;
use crate::iceberg;
use crate::migrations::{Lineage, Migrations};
use crate::source::{Source, UnhintedRows};

pub(crate) struct Field {
    /// Its name and type in `T`.
    pub column: Described,
    /// Its value for a changelog row `c`.
    pub(super) value: String,
    /// What its value is made of, unless that is just the changelog's column of its name.
    pub recipe: Option<String>,
    /// The names that it has had, unless another field has had them too.
    pub own_names: Vec<String>,
    /// The changelog's columns that have held it.
    pub members: Vec<String>,
    /// Its place in [`Migrations::columns`], if a schema lists it.
    pub(super) lineage: Option<usize>,
    /// A later field has or had its name, so `T` does not show it.
    pub(super) is_hidden: bool,
}

impl Field {
    pub fn name(&self) -> &str {
        self.column.name()
    }

    pub(super) fn quoted(&self) -> String {
        identifier(self.name())
    }

    pub(super) fn reads_schema(&self) -> bool {
        self.value.contains("c.__sink_schema")
    }
}

pub(super) struct Fields<'a> {
    pub source: &'a Source,
    pub declared: &'a [DeclaredType],
    pub format: TableFormat,
    /// How to read a changelog row's `__SCHEMA_ID`.
    pub schema_id: &'a str,
    pub doubts: &'a mut BTreeMap<String, i64>,
}

impl Fields<'_> {
    /// In the order of the changelog's columns.
    pub fn of(mut self, changelog: &[Described], migrations: &Migrations) -> Vec<Field> {
        let mut columns: HashMap<&str, Vec<(usize, &Described)>> = HashMap::new();
        for (at, column) in changelog.iter().enumerate().filter(|(_, column)| column.is_source()) {
            columns.entry(column.field()).or_default().push((at, column));
        }
        let mut holders: HashMap<&str, Vec<usize>> = HashMap::new();
        for (at, lineage) in migrations.columns.iter().enumerate() {
            distinct_names(lineage).for_each(|name| holders.entry(name).or_default().push(at));
        }
        let unlisted: Vec<_> = (columns.keys().filter(|name| !holders.contains_key(*name)))
            .map(|name| Lineage {
                name: name.to_string(),
                names: [(0, name.to_string())].into(),
                ..Lineage::default()
            })
            .collect();
        let listed = migrations.columns.iter().enumerate().map(|(at, lineage)| (Some(at), lineage));

        let mut fields = Vec::new();
        for (at, lineage) in listed.chain(unlisted.iter().map(|lineage| (None, lineage))) {
            let is_reused = |name: &str| holders.get(name).is_some_and(|holders| holders.len() > 1);
            let mut members = Vec::new();
            for name in distinct_names(lineage) {
                let mut held = columns.get(name).cloned().unwrap_or_default();
                let is_its = |(_, column): &(usize, &Described)| lineage.types.contains(&column.column.ty);
                if is_reused(name) && held.iter().any(is_its) {
                    held.retain(is_its);
                }
                members.extend(held.into_iter().map(|(place, column)| (place, name, column)));
            }
            let Some(place) = members.iter().map(|(place, ..)| *place).min() else { continue };
            let members: Vec<_> = members.into_iter().map(|(_, name, column)| (name, column)).collect();
            let mut field = self.field(lineage, &members, &is_reused);
            let newest =
                |at: &usize| migrations.columns[*at].names.last_key_value().map(|(schema, _)| *schema);
            let mut rivals = holders.get(&*lineage.name).into_iter().flatten();
            field.is_hidden = at.is_some_and(|at| {
                rivals.any(|rival| {
                    let Lineage { name, names, .. } = &migrations.columns[*rival];
                    let mut later = names.iter().filter(|(schema, _)| Some(**schema) > newest(&at));
                    later.any(|(_, then)| [name, then].contains(&&lineage.name))
                })
            });
            if field.is_hidden {
                field.column.column.name = format!("__sink_dropped{}", fields.len());
            }
            fields.push((place, Field { lineage: at, ..field }));
        }
        fields.sort_by_key(|(place, _)| *place);
        fields.into_iter().map(|(_, field)| field).collect()
    }

    /// `members` are the changelog's columns, each after the name under which it held the field.
    fn field(
        &mut self,
        lineage: &Lineage,
        members: &[(&str, &Described)],
        is_reused: &dyn Fn(&str) -> bool,
    ) -> Field {
        let columns: Vec<_> = members.iter().map(|(_, member)| &member.column).collect();
        let (ty, mut recipe) = self.converted(lineage, &columns);
        let schemas = |name: Option<&str>| {
            let named = lineage.names.iter().filter(|(_, its)| name.is_none_or(|name| name == *its));
            list(named.map(|(schema, _)| schema.to_string()))
        };
        let while_named = |((name, _), value): (&(&str, _), &String)| match is_reused(name) {
            true => format!("IFF(c.__sink_schema IN ({}), {value}, NULL)", schemas(Some(name))),
            false => value.clone(),
        };
        let mut values: Vec<_> = members.iter().zip(&recipe).map(while_named).collect();
        if let Some((default, its_type)) = &lineage.default {
            let default = types::widen(&types::constant(&literal(default), *its_type), *its_type, ty);
            values.push(format!("IFF(c.__sink_schema IN ({}), NULL, {default})", schemas(None)));
            recipe.push(default);
        }
        if members.iter().any(|(name, _)| is_reused(name)) {
            let first =
                lineage.names.first_key_value().and_then(|(first, _)| self.source.schemas.get(*first));
            recipe.extend(first.map(|first| first.recorded_ms.to_string()));
        }

        let newest = members.iter().rfind(|(name, _)| *name == lineage.name).unwrap_or(&members[0]).1;
        let is_plain = recipe == [format!("c.{}", identifier(&lineage.name))];
        let is_in_nanos =
            |declared: &DeclaredType| declared.field == lineage.name && declared.fraction_digits > 6;
        let counts_nanos = columns.iter().any(|column| column.counts_nanos())
            || self.declared.iter().any(is_in_nanos)
                && columns.iter().all(|column| !column.ty.is_timestamp());
        let limit = self.format.limit(ty, counts_nanos);
        let column = Column { name: lineage.name.clone(), ty, limit, ..newest.column.clone() };
        let mut value = if values.len() == 1 { list(values) } else { format!("COALESCE({})", list(values)) };
        // A conversion gives a native type, which a query must not show where an Iceberg table has another.
        if let Some(ty) = iceberg::type_of(&column).filter(|_| limit.is_some() && !is_plain) {
            value = format!("({value})::{ty}");
        }
        let own_names = distinct_names(lineage).filter(|name| !is_reused(name));
        Field {
            column: if is_plain { newest.clone() } else { Described::new(column) },
            value,
            recipe: (!is_plain).then(|| format!("{ty} {}", list(recipe))),
            own_names: own_names.map(String::from).collect(),
            members: columns.iter().map(|column| column.name.clone()).collect(),
            lineage: None,
            is_hidden: false,
        }
    }

    /// The field's type, and each column's value in it.
    fn converted(&mut self, lineage: &Lineage, columns: &[&Column]) -> (ColumnType, Vec<String>) {
        let stored = |column: &Column| {
            let value = format!("c.{}", identifier(&column.name));
            let has_old_bits = lineage.bits && self.source.unhinted_rows != Some(UnhintedRows::None);
            match has_old_bits && column.ty == ColumnType::Binary {
                true => format!(
                    "IFF({} IS NULL AND c.__PARTITION >= 0, REVERSE({value}), {value})",
                    self.schema_id
                ),
                false => value,
            }
        };
        // An Iceberg instant has no offset, so its date and its text would be those of the session's time zone.
        let read = |column: &Column, to: ColumnType| match (self.format, column.ty) {
            (TableFormat::Iceberg, from @ ColumnType::TimestampTz) if from != to => {
                format!("CONVERT_TIMEZONE('UTC', {})", stored(column))
            }
            _ => stored(column),
        };
        let is_inferred = |column: &Column| column.source_type.starts_with("inferred");
        if let Some(declared) = self.declared.iter().find(|declared| declared.field == lineage.name) {
            let convert = |column: &&Column| {
                types::as_declared(&read(column, declared.ty), column.ty, is_inferred(column), declared)
            };
            // A declaration does not overrule a schema's logical type, so those values are as they should be.
            let is_due =
                declared.reading != Reading::Encoded || columns.iter().any(|column| is_inferred(column));
            let is_digits = declared.ty == ColumnType::Varchar
                && declared.is_decimal
                && columns.iter().all(|column| column.holds_digits());
            match columns.iter().map(convert).collect::<Option<Vec<_>>>() {
                _ if is_digits => {}
                Some(values) => return (declared.ty, values),
                None if is_due => {
                    let (name, ty) = (&lineage.name, declared.ty);
                    let cause = format!(
                        "{name} is declared as {ty}, which its older values cannot be read as; declare it under \
                         another name with `from`, or load the table afresh"
                    );
                    self.doubts.insert(cause, 0);
                }
                None => {}
            }
        }
        let ty = columns.iter().map(|column| self.type_of(column, columns)).reduce(types::common);
        // No Iceberg timestamp has both nanoseconds and every year.
        let is_held =
            |ty: &ColumnType| !ty.is_timestamp() || columns.iter().map(|it| it.counts_nanos()).all_equal();
        let ty = ty.filter(is_held).unwrap_or(ColumnType::Varchar);
        // Where each value told its own type, text was a string and never a document's source.
        let are_inferred = columns.iter().all(|column| is_inferred(column));
        let widen = |column: &&Column| match (column.ty, ty) {
            (ColumnType::Varchar, ColumnType::Variant) if are_inferred => {
                format!("TO_VARIANT({})", read(column, ty))
            }
            _ => types::widen(&read(column, ty), column.ty, ty),
        };
        (ty, columns.iter().map(widen).collect())
    }

    /// Decimals that are kept as text are numbers in `T`, unless one of them or of their `siblings` is too long.
    fn type_of(&self, column: &Column, siblings: &[&Column]) -> ColumnType {
        if !column.holds_digits() || self.source.unhinted_rows == Some(UnhintedRows::Unsurveyed) {
            return column.ty;
        }
        let mut digits = Digits::default();
        for sibling in siblings {
            digits.widen(match sibling.ty {
                // As many as the widest integer has.
                ColumnType::Number { scale } => Digits { whole: 20, fraction: scale.into() },
                _ => self.source.traits.digits.get(&sibling.name).copied().unwrap_or_default(),
            });
        }
        types::number_for(digits).unwrap_or(column.ty)
    }
}

/// The newest first.
fn distinct_names(lineage: &Lineage) -> impl Iterator<Item = &str> {
    lineage.names.values().rev().map(String::as_str).unique()
}
