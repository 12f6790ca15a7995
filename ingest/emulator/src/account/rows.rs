//! A table's rows and columns in SQLite.

use std::sync::Arc;

use rusqlite::CachedStatement;

use super::catalog::{Column, Object};
use super::{Account, iceberg};
use crate::sql_error::{Result, SqlError};
use crate::value::Value;

/// SQLite reads the definitions of all its tables again after an ALTER TABLE, so each starts with some to spare.
const SPARE_COLUMNS: usize = 16;

impl Column {
    pub fn check(&self, value: &Value) -> Result<()> {
        if self.iceberg {
            iceberg::check(self, value)?;
        }
        if self.nullable || !value.is_null() {
            return Ok(());
        }
        Err(SqlError::new(
            "100072",
            "22000",
            format_args!("NULL result in a non-nullable column {}", self.name),
        ))
    }
}

/// Inserts rows that have a value of the right type for each of its columns.
pub(crate) struct Inserter<'a> {
    account: &'a Account,
    columns: &'a [Column],
    statement: CachedStatement<'a>,
}

impl Inserter<'_> {
    pub fn insert(&mut self, row: &[Value]) -> Result<()> {
        self.statement.raw_bind_parameter(1, self.account.clock.stamp())?;
        for (index, (column, value)) in self.columns.iter().zip(row).enumerate() {
            column.check(value)?;
            self.statement.raw_bind_parameter(index + 2, value)?;
        }
        self.statement.raw_execute()?;
        Ok(())
    }
}

impl Account {
    /// Stores a new table, which is empty.
    pub fn create_table(&mut self, mut object: Object) -> Result<Arc<Object>> {
        let columns = std::mem::take(&mut object.table_mut()?.columns);
        let columns: Vec<_> =
            columns.into_iter().map(|column| object.admit(column)).collect::<Result<_>>()?;
        let table = object.table_mut()?;
        for (id, column) in columns.into_iter().enumerate() {
            if table.position(&column.name).is_ok() {
                return Err(SqlError::duplicate_column(&column.name));
            }
            table.columns.push(Column { id, ..column });
        }
        let columns: String = (0..table.columns.len() + SPARE_COLUMNS).map(|id| format!(", c{id}")).collect();
        self.db.execute_batch(&format!("CREATE TABLE t{} (id INTEGER PRIMARY KEY{columns})", object.id))?;
        self.put(object)
    }

    pub fn add_column(&mut self, object: &Object, column: Column) -> Result<Arc<Object>> {
        let mut column = object.admit(column)?;
        let id = object.table()?.columns.iter().map(|column| column.id + 1).max().unwrap_or(0);
        if object.table()?.position(&column.name).is_ok() {
            return Err(SqlError::compilation(
                "001430",
                "42601",
                format_args!("column '{}' already exists", column.name),
            ));
        }
        if self.count_rows(object.id, 0)? > 0 {
            column.check(&Value::Null)?;
        }
        column.id = id;
        if !self.db.column_exists(None, &*format!("t{}", object.id), &*format!("c{id}"))? {
            self.db.execute_batch(&format!("ALTER TABLE t{} ADD COLUMN c{id}", object.id))?;
        }
        self.try_edit(object, |object| object.table_mut().map(|table| table.columns.push(column)))
    }

    pub fn drop_column(&mut self, object: &Object, name: &str) -> Result<Arc<Object>> {
        let table = object.table()?;
        let at = table.position(name)?;
        if table.columns.len() == 1 {
            return Err(SqlError::invalid("cannot drop the only column of a table"));
        }
        if table.columns[at].key.is_some() || object.attached.policy_columns.iter().any(|read| read == name) {
            return Err(SqlError::invalid(
                "cannot drop a column of the primary key or of a row access policy",
            ));
        }
        self.db
            .execute_batch(&format!("ALTER TABLE t{} DROP COLUMN c{}", object.id, table.columns[at].id))?;
        self.try_edit(object, |object| object.table_mut().map(|table| drop(table.columns.remove(at))))
    }

    pub fn inserter<'a>(&'a self, object: &'a Object) -> Result<Inserter<'a>> {
        let columns = &object.table()?.columns;
        let (names, marks) = (stored_names(columns), ", ?".repeat(columns.len()));
        let sql = format!("INSERT INTO t{} (id{names}) VALUES (?{marks})", object.id);
        Ok(Inserter { account: self, columns, statement: self.db.prepare_cached(&sql)? })
    }

    /// Copies the rows that `from` had at the stamp `until`. The columns match by position.
    pub fn copy_rows(&self, from: &Object, to: &Object, until: i64) -> Result<()> {
        if until < from.table()?.rewritten.max(from.id) {
            return Err(SqlError::no_time_travel(&from.name));
        }
        let (read, written) = (stored_names(&from.table()?.columns), stored_names(&to.table()?.columns));
        let sql =
            format!("INSERT INTO t{} (id{written}) SELECT id{read} FROM t{} WHERE id <= ?", to.id, from.id);
        self.db.execute(&sql, [until])?;
        Ok(())
    }

    /// Returns how many rows it removed.
    pub fn truncate(&mut self, object: &Object) -> Result<usize> {
        let removed = self.db.execute(&format!("DELETE FROM t{}", object.id), [])?;
        self.try_edit(object, |object| object.table_mut().map(|table| table.discarded = 0))?;
        self.mark_rewritten(object)?;
        Ok(removed)
    }

    pub fn truncate_errors(&mut self, object: &Object) -> Result<()> {
        if !object.flag("ERROR_LOGGING") {
            return Err(SqlError::invalid(format_args!(
                "Error logging is not enabled on '{}'.",
                object.name
            )));
        }
        self.db.execute("DELETE FROM errors WHERE table_id = ?", [object.id])?;
        Ok(())
    }

    pub fn mark_rewritten(&mut self, object: &Object) -> Result<()> {
        let stamp = self.clock.stamp();
        self.try_edit(object, |object| object.table_mut().map(|table| table.rewritten = stamp)).map(drop)
    }

    /// The stored rows that were inserted after a stamp.
    pub fn count_rows(&self, table_id: i64, after: i64) -> Result<u64> {
        let sql = format!("SELECT count(*) FROM t{table_id} WHERE id > ?");
        Ok(self.db.query_row(&sql, [after], |row| row.get::<_, i64>(0))?.unsigned_abs())
    }

    /// All rows, the discarded ones too.
    pub fn row_count(&self, object: &Object) -> Result<u64> {
        Ok(self.count_rows(object.id, 0)? + object.table()?.discarded)
    }
}

/// Each with a comma before it.
fn stored_names(columns: &[Column]) -> String {
    columns.iter().map(|column| format!(", c{}", column.id)).collect()
}
