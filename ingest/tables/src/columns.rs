//! The changelog's columns, as DESCRIBE shows them and as DDL writes them.

use snowsink_model::{Column, ColumnType, TableFormat, meta};

use crate::comment::{self, ColumnComment};
use crate::iceberg;
use snowsink_snowflake::quote;

const DEFAULT_VARCHAR_CHARS: u32 = 16_777_216;
const DEFAULT_BINARY_BYTES: u32 = 8_388_608;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Described {
    pub column: Column,
    /// A type that holds all its values, as written in DDL.
    pub declared: String,
}

impl Described {
    pub fn new(column: Column) -> Self {
        Self { declared: column.ty.to_string(), column }
    }

    pub fn metadata(name: &str, ty: ColumnType) -> Self {
        let (source_name, source_type) = Default::default();
        Self::new(Column { name: name.into(), ty, limit: None, source_name, source_type })
    }

    /// From a row of DESCRIBE TABLE.
    pub fn parse(name: &str, shown: &str, comment: &str, format: TableFormat) -> Self {
        let is_iceberg = format == TableFormat::Iceberg;
        let (base, rest) = shown.split_once('(').unwrap_or((shown, ""));
        let mut arguments = rest.split([',', ')']).map(|argument| argument.trim().parse::<u32>().ok());
        let (size, scale) = (arguments.next().flatten(), arguments.next().flatten());
        let (ty, full_size) = match base.split_whitespace().next().unwrap_or_default() {
            "NUMBER" => (ColumnType::Number { scale: scale.unwrap_or(0).min(37) as u8 }, 38),
            "FLOAT" | "DOUBLE" => (ColumnType::Float, 0),
            "BOOLEAN" => (ColumnType::Boolean, 0),
            "VARCHAR" => (ColumnType::Varchar, DEFAULT_VARCHAR_CHARS),
            "BINARY" => (ColumnType::Binary, DEFAULT_BINARY_BYTES),
            "DATE" => (ColumnType::Date, 0),
            "TIME" => (ColumnType::Time, 9),
            "TIMESTAMP_NTZ" => (ColumnType::TimestampNtz, 9),
            "TIMESTAMP_TZ" => (ColumnType::TimestampTz, 9),
            "TIMESTAMP_LTZ" if is_iceberg => (ColumnType::TimestampTz, 9),
            "VARIANT" => (ColumnType::Variant, 0),
            _ => (ColumnType::Other, 0),
        };
        let comment =
            ColumnComment::parse(comment).unwrap_or(ColumnComment { source: name.into(), ty: String::new() });
        let limit = size.filter(|size| *size < full_size).or(format.limit(ty, size == Some(9)));
        let column =
            Column { name: name.into(), ty, limit, source_name: comment.source, source_type: comment.ty };
        if ty == ColumnType::Other || size.is_some_and(|size| size > full_size) {
            return Self { column, declared: shown.into() };
        }
        Self::new(column)
    }

    pub fn name(&self) -> &str {
        &self.column.name
    }

    /// The name of the field that it is for: `COL` for the `COL__2` of a changed type.
    pub fn field(&self) -> &str {
        self.column.field().0
    }

    pub fn is_source(&self) -> bool {
        !meta::is_reserved(self.name())
    }

    /// The column's definition under `name`.
    pub fn definition_as(&self, name: &str, format: TableFormat) -> String {
        let Column { source_name, source_type, .. } = &self.column;
        let own = iceberg::type_of(&self.column).filter(|_| format == TableFormat::Iceberg);
        let definition = format!("{} {}", quote::identifier(name), own.as_ref().unwrap_or(&self.declared));
        if !self.is_source() {
            return definition;
        }
        let comment = ColumnComment { source: source_name.clone(), ty: source_type.clone() };
        format!("{definition} COMMENT {}", comment::literal(&comment))
    }

    pub fn definition(&self, format: TableFormat) -> String {
        self.definition_as(self.name(), format)
    }
}
