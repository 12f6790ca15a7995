//! Which of the table's columns a field goes to: `COL`, or after a type change `COL__2` and so on.

use snowsink_model::{Column, ColumnType, TableFormat};

use super::builder::Builder;
use super::slot::{Class, Slot};
use crate::error::DecodeError;
use crate::limits::MAX_COLUMNS;
use crate::options::{DecodeOptions, OnTypeChange};
use crate::types::{Kind, Unit, kind_of};

#[derive(Default)]
pub(crate) struct Columns {
    /// The changelog's columns when the decoder was made.
    known: Vec<Column>,
    /// The columns that fields are bound to, each with its builder.
    pub bound: Vec<Column>,
    pub builders: Vec<Builder>,
    on_type_change: OnTypeChange,
    pub table_format: TableFormat,
    warned: Vec<String>,
    /// How many of `warned` have been handed out.
    reported: usize,
}

/// Whether a column of another type also holds the slot's values of type `ty`.
fn fits(slot: &Slot, ty: ColumnType, column: &Column) -> bool {
    match (ty, column.ty) {
        (_, ColumnType::Variant) => true,
        (ColumnType::Number { scale: from }, ColumnType::Number { scale: to }) => {
            from <= to && slot.kind.whole_digits().unwrap_or(0) + i64::from(to) <= 38
        }
        (ColumnType::Number { .. }, ColumnType::Float) => slot.is_inferred(),
        (ColumnType::Number { .. }, ColumnType::Varchar) => column.source_type.starts_with("decimal"),
        _ => false,
    }
}

impl Columns {
    pub fn new(known: &[Column], options: &DecodeOptions) -> Self {
        let DecodeOptions { on_type_change, table_format, .. } = *options;
        Self { known: known.to_vec(), on_type_change, table_format, ..Self::default() }
    }

    /// A column may come twice.
    pub fn all(&self) -> impl Iterator<Item = &Column> {
        self.known.iter().chain(&self.bound)
    }

    /// The columns of the field with this name, oldest first.
    pub fn of(&self, name: &str) -> Vec<&Column> {
        let mut found: Vec<_> =
            self.all().filter(|column| column.name.starts_with(name) && column.field().0 == name).collect();
        found.sort_by_key(|column| column.field().1);
        found.dedup_by_key(|column| &column.name);
        found
    }

    /// The name that the field's first column has, or will have.
    pub fn first_name(&self, name: &str) -> String {
        self.of(name).first().map_or_else(|| self.free_name(name), |column| column.name.clone())
    }

    fn free_name(&self, name: &str) -> String {
        let mut names = std::iter::once(name.to_owned()).chain((2..).map(|place| format!("{name}__{place}")));
        names.find(|name| self.all().all(|column| column.name != *name)).unwrap_or_default()
    }

    /// The kind that a schema gave this field, for a record that has none.
    pub fn known_kind(&self, name: &str) -> Option<Kind> {
        let column = self.of(name).pop()?;
        (!column.source_type.starts_with("inferred")).then(|| kind_of(column))?
    }

    /// Binds the slot's values of this class, or of its own type, to a column. Gives its place in `builders`.
    #[cold]
    pub fn bind(&mut self, slot: &mut Slot, class: Class) -> Result<usize, DecodeError> {
        let ty = slot.ty.unwrap_or(Class::TYPES[class as usize]);
        let place = self.find_or_propose(slot, ty)?;
        slot.holds_digits |= self.bound[place].holds_digits();
        match slot.ty {
            Some(_) => slot.builders.fill(Some(place as u32)),
            None => slot.builders[class as usize] = Some(place as u32),
        }
        Ok(place)
    }

    fn find_or_propose(&mut self, slot: &Slot, ty: ColumnType) -> Result<usize, DecodeError> {
        let family = self.of(&slot.name);
        let same_type = family.iter().find(|column| column.ty == ty);
        let column = match same_type.or_else(|| family.iter().find(|column| fits(slot, ty, column))) {
            Some(column) => match self.bound.iter().position(|bound| bound.name == column.name) {
                Some(place) => return Ok(place),
                None => (*column).clone(),
            },
            None => self.propose(slot, ty, family.last().map(|column| (*column).clone()))?,
        };
        self.builders.push(Builder::of(&column));
        self.bound.push(column);
        Ok(self.bound.len() - 1)
    }

    fn propose(
        &mut self,
        slot: &Slot,
        ty: ColumnType,
        latest: Option<Column>,
    ) -> Result<Column, DecodeError> {
        let (field, name) = (&slot.source_name, self.free_name(&slot.name));
        if self.known.len() + self.bound.len() >= MAX_COLUMNS {
            let names: std::collections::HashSet<_> = self.all().map(|column| &column.name).collect();
            if names.len() >= MAX_COLUMNS {
                return Err(DecodeError::BadRecord(format!(
                    "field `{field}` would take the table past {MAX_COLUMNS} columns; limit them with `include` or `exclude`"
                )));
            }
        }
        if let Some(old) = latest {
            let change = format!("field `{field}` now needs {ty}, which {} {} cannot hold", old.name, old.ty);
            // One odd record must not change how every key is compared.
            if slot.is_key && slot.is_inferred() {
                return Err(DecodeError::BadRecord(format!(
                    "key {change}; if that is meant, declare its type"
                )));
            }
            if self.on_type_change == OnTypeChange::Stop {
                return Err(DecodeError::StopTable(format!(
                    "{change}; cast it, or set on_type_change = \"new_column\" to write it to {name}"
                )));
            }
            let advice = if slot.is_inferred() { "; declare its type to keep it in one column" } else { "" };
            self.warn(format!("{change}, so such values go to {name}{advice}"));
        }
        let counts_nanos =
            matches!(slot.kind, Kind::Timestamp(Unit::Nano) | Kind::ZonedTimestamp(Unit::Nano));
        let limit = self.table_format.limit(ty, counts_nanos);
        // `Column::field` reads the source name to tell `COL__2` from a field of that name.
        Ok(Column { name, ty, limit, source_name: field.into(), source_type: slot.source_type.clone() })
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warned.contains(&warning) {
            self.warned.push(warning);
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        let from = std::mem::replace(&mut self.reported, self.warned.len());
        self.warned[from..].to_vec()
    }

    /// How many columns and warnings there are, for [`Self::restore`].
    #[inline]
    pub fn extent(&self) -> (usize, usize) {
        (self.bound.len(), self.warned.len())
    }

    pub fn restore(&mut self, (columns, warnings): (usize, usize)) {
        self.bound.truncate(columns);
        self.builders.truncate(columns);
        self.warned.truncate(warnings);
    }
}
