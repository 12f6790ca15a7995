//! What sets an Iceberg table's DDL apart from a native one's. Queries and merges are the same for both.

use snowsink_model::{Column, ColumnType, TableFormat};
use snowsink_snowflake::quote;

use crate::error::InvalidSpec;
use crate::spec::{CurrentMode, Grant, TableSpec};

/// The reserved name of Snowflake's own storage. It is no object, and takes no grant.
const SNOWFLAKE_STORAGE: &str = "SNOWFLAKE_MANAGED";

impl TableSpec {
    pub fn is_iceberg(&self) -> bool {
        self.format == TableFormat::Iceberg
    }

    /// As it follows CREATE or ALTER for a table that is not dynamic. DROP and DESCRIBE take `TABLE` for both.
    pub(crate) fn table_keyword(&self) -> &'static str {
        if self.is_iceberg() { "ICEBERG TABLE" } else { "TABLE" }
    }

    /// For a table that is not dynamic, and can be made again. An Iceberg one is transient only in Snowflake's storage.
    pub(crate) fn transient_table_keyword(&self) -> String {
        let may = !self.is_iceberg() || self.external_volume.as_deref() == Some(SNOWFLAKE_STORAGE);
        format!("{}{}", if may { "TRANSIENT " } else { "" }, self.table_keyword())
    }

    /// The options of a CREATE, each after a space. VARIANT needs version 3.
    pub(crate) fn storage_options(&self) -> String {
        if !self.is_iceberg() {
            return String::new();
        }
        let volume = self.external_volume.as_deref().map(quote::identifier_if_needed);
        let volume = volume.map(|name| format!(" EXTERNAL_VOLUME = {}", quote::literal(&name)));
        format!("{} CATALOG = 'SNOWFLAKE' ICEBERG_VERSION = 3", volume.unwrap_or_default())
    }

    pub(crate) fn grant_on_volume(&self) -> Option<Grant> {
        let name =
            self.external_volume.as_ref().filter(|name| self.is_iceberg() && *name != SNOWFLAKE_STORAGE)?;
        Some(Grant { privilege: "USAGE", on: format!("EXTERNAL VOLUME {}", quote::identifier(name)) })
    }

    /// Iceberg identifies no row by a float or a document.
    pub(crate) fn allows_in_primary_key(&self, ty: ColumnType) -> bool {
        !self.is_iceberg() || !matches!(ty, ColumnType::Float | ColumnType::Variant)
    }

    pub(crate) fn validate_iceberg(&self) -> Result<(), InvalidSpec> {
        let problem = match self.format {
            TableFormat::Iceberg if self.mode() == CurrentMode::View => {
                "a view stores no rows, so current = \"view\" cannot be an Iceberg table; choose another mode, or \
                 table_format = \"native\""
            }
            TableFormat::Iceberg if !self.change_tracking => {
                "an Iceberg table always tracks its changes; remove change_tracking = false"
            }
            _ => return Ok(()),
        };
        Err(InvalidSpec(problem.into()))
    }
}

/// The column's type in Iceberg DDL, where a native table's spelling would mean something else or nothing.
pub(crate) fn type_of(column: &Column) -> Option<String> {
    let digits = if column.counts_nanos() { 9 } else { 6 };
    match column.ty {
        // Iceberg's FLOAT has 32 bits.
        ColumnType::Float => Some("DOUBLE".into()),
        ColumnType::Time => Some("TIME(6)".into()),
        ColumnType::TimestampNtz => Some(format!("TIMESTAMP_NTZ({digits})")),
        // It keeps the instant, and not the offset.
        ColumnType::TimestampTz => Some(format!("TIMESTAMP_LTZ({digits})")),
        _ => None,
    }
}
