//! The column list of a CREATE, and its primary key.

use sqlparser::tokenizer::Token;

use crate::account::catalog::{Column, KeyPart};
use crate::account::iceberg;
use crate::cursor::Cursor;
use crate::sql_error::{Result, SqlError};
use crate::translate::Relation;
use crate::value::Ty;

/// Empty if there is none. A column without a type has `Ty::Null`.
pub(super) fn column_list(cursor: &mut Cursor<'_>, is_iceberg: bool) -> Result<Vec<Column>> {
    if *cursor.peek() != Token::LParen {
        return Ok(Vec::new());
    }
    let (mut columns, mut keys) = (Vec::new(), Vec::new());
    let entry = |cursor: &mut Cursor<'_>| {
        let named = cursor.eat("CONSTRAINT");
        if named {
            cursor.identifier()?;
        }
        match cursor.eat_one_of(&["PRIMARY KEY", "UNIQUE"]) {
            // Snowflake does not enforce uniqueness.
            Some(kind) => {
                let names = cursor.list(Cursor::identifier)?;
                let rely = relies(cursor);
                keys.extend((kind == "PRIMARY KEY").then_some((names, rely)));
            }
            None if named => return Err(cursor.unexpected("PRIMARY KEY or UNIQUE")),
            None => columns.push(column_definition(cursor, is_iceberg)?),
        }
        Ok(())
    };
    cursor.list(entry)?;
    if keys.len() + columns.iter().filter(|column| column.key.is_some()).count() > 1 {
        return Err(SqlError::invalid("A table can have only one primary key."));
    }
    for (names, rely) in keys {
        for (position, name) in names.iter().enumerate() {
            let column = columns.iter_mut().find(|column| column.name == *name);
            let column = column.ok_or_else(|| SqlError::unknown_column(name))?;
            column.nullable = false;
            if column.key.replace(KeyPart { position, rely }).is_some() {
                return Err(SqlError::duplicate_column(name));
            }
        }
    }
    Ok(columns)
}

fn relies(cursor: &mut Cursor<'_>) -> bool {
    cursor.eat("NOT ENFORCED");
    cursor.eat_one_of(&["RELY", "NORELY"]) == Some("RELY")
}

pub(super) fn column_definition(cursor: &mut Cursor<'_>, is_iceberg: bool) -> Result<Column> {
    let name = cursor.identifier()?;
    let has_type = matches!(cursor.peek(), Token::Word(_)) && !cursor.sees("COMMENT");
    let ty = match has_type {
        true if is_iceberg => iceberg::parse_type(&cursor.type_name()?)?,
        true => cursor.data_type()?,
        false => Ty::Null,
    };
    let mut column = Column::new(name, ty);
    while let Some(option) = cursor.eat_one_of(&["NOT NULL", "NULL", "PRIMARY KEY", "UNIQUE", "COMMENT"]) {
        match option {
            "COMMENT" => column.comment = Some(cursor.string()?),
            "NOT NULL" => column.nullable = false,
            "PRIMARY KEY" => {
                (column.nullable, column.key) = (false, Some(KeyPart { position: 0, rely: relies(cursor) }))
            }
            "UNIQUE" => _ = relies(cursor),
            _ => {}
        }
    }
    Ok(column)
}

pub(super) fn typed_columns(columns: Vec<Column>) -> Result<Vec<Column>> {
    if columns.is_empty() || columns.iter().any(|column| column.ty == Ty::Null) {
        return Err(SqlError::syntax("a list of columns, each with its type, is required"));
    }
    Ok(columns)
}

/// The query's columns, under the names and types that were declared, if any.
pub(super) fn columns_for(mut declared: Vec<Column>, query: &Relation) -> Result<Vec<Column>> {
    if declared.is_empty() {
        declared = query.columns.iter().map(|(name, _)| Column::new(name.clone(), Ty::Null)).collect();
    }
    if declared.len() != query.columns.len() {
        return Err(SqlError::compilation("002026", "42601", "Invalid column definition list"));
    }
    for (column, (_, ty)) in
        declared.iter_mut().zip(&query.columns).filter(|(column, _)| column.ty == Ty::Null)
    {
        column.ty = if *ty == Ty::Null { Ty::TEXT } else { *ty };
    }
    Ok(declared)
}
