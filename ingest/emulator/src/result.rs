//! The result of a statement.

use crate::value::{Ty, Value};

#[derive(Debug, Default)]
pub(crate) struct Rows {
    pub columns: Vec<(String, Ty)>,
    pub data: Vec<Vec<Value>>,
}

impl Rows {
    pub fn status(text: impl Into<Value>) -> Rows {
        Rows { columns: vec![("status".into(), Ty::TEXT)], data: vec![vec![text.into()]] }
    }

    pub fn done() -> Rows {
        Rows::status("Statement executed successfully.")
    }

    /// A row for each item, to be built column by column.
    pub fn listing<T>(items: &[T]) -> Listing<'_, T> {
        Listing { items, rows: Rows { columns: Vec::new(), data: vec![Vec::new(); items.len()] } }
    }
}

pub(crate) struct Listing<'a, T> {
    items: &'a [T],
    pub rows: Rows,
}

impl<'a, T> Listing<'a, T> {
    pub fn column<V: Into<Value>>(mut self, name: &str, ty: Ty, value: impl Fn(&'a T) -> V) -> Self {
        self.rows.columns.push((name.into(), ty));
        self.rows.data.iter_mut().zip(self.items).for_each(|(row, item)| row.push(value(item).into()));
        self
    }

    pub fn text<V: Into<Value>>(self, name: &str, value: impl Fn(&'a T) -> V) -> Self {
        self.column(name, Ty::TEXT, value)
    }

    pub fn instant(self, name: &str, millis: impl Fn(&'a T) -> Option<i64>) -> Self {
        self.column(name, Ty::LTZ, |item| millis(item).map(Value::instant))
    }
}
