//! How Snowflake stores a table, and what that means for its times.

use serde::Deserialize;

use crate::column::Column;
use crate::column_type::ColumnType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableFormat {
    #[default]
    Native,
    /// Apache Iceberg, version 3, with Snowflake as the catalog.
    Iceberg,
}

impl TableFormat {
    /// The [`Column::limit`] of a new column. Iceberg counts nanoseconds in 64 bits, which end in the year 2262,
    /// so only a field that is counted in them too gets them.
    pub fn limit(self, ty: ColumnType, counts_nanos: bool) -> Option<u32> {
        match (self, ty) {
            (Self::Iceberg, _) if ty.is_timestamp() && counts_nanos => Some(9),
            (Self::Iceberg, _) if ty.is_timestamp() || ty == ColumnType::Time => Some(6),
            _ => None,
        }
    }
}

impl Column {
    /// Whether it is an Iceberg timestamp in nanoseconds. A native one has no limit.
    pub fn counts_nanos(&self) -> bool {
        self.ty.is_timestamp() && self.limit == Some(9)
    }
}
