//! The changelog's own columns. Their names and types are a stored format.

use crate::column_type::ColumnType;

pub const OP: &str = "__OP";
pub const DELETED: &str = "__DELETED";
pub const SOURCE_TS_MS: &str = "__SOURCE_TS_MS";
pub const POPSINK_TS_MS: &str = "__POPSINK_TS_MS";
pub const SNOWFLAKE_TS_MS: &str = "__SNOWFLAKE_TS_MS";
pub const PARTITION: &str = "__PARTITION";
pub const OFFSET: &str = "__OFFSET";
pub const HASH: &str = "__HASH";
pub const MEMBER: &str = "__MEMBER";
pub const BEFORE_DATA: &str = "BEFORE_DATA";
pub const SOURCE_POS: &str = "__SOURCE_POS";
pub const TOPIC: &str = "__TOPIC";
pub const EPOCH: &str = "__EPOCH";
pub const UNCHANGED: &str = "__UNCHANGED";
pub const RESCUED: &str = "__RESCUED";
pub const SCHEMA_ID: &str = "__SCHEMA_ID";
pub const ORDER_HINT: &str = "__ORDER_HINT";
pub const SOURCE_SEQ: &str = "__SOURCE_SEQ";
pub const RUN_ID: &str = "__RUN_ID";

pub const ALL: [(&str, ColumnType); 19] = [
    (OP, ColumnType::Varchar),
    (DELETED, ColumnType::Boolean),
    (SOURCE_TS_MS, ColumnType::INTEGER),
    (POPSINK_TS_MS, ColumnType::INTEGER),
    (SNOWFLAKE_TS_MS, ColumnType::INTEGER),
    (PARTITION, ColumnType::INTEGER),
    (OFFSET, ColumnType::INTEGER),
    (HASH, ColumnType::INTEGER),
    (MEMBER, ColumnType::Varchar),
    (BEFORE_DATA, ColumnType::Variant),
    (SOURCE_POS, ColumnType::INTEGER),
    (TOPIC, ColumnType::Varchar),
    (EPOCH, ColumnType::INTEGER),
    (UNCHANGED, ColumnType::Variant),
    (RESCUED, ColumnType::Variant),
    (SCHEMA_ID, ColumnType::INTEGER),
    (ORDER_HINT, ColumnType::Varchar),
    (SOURCE_SEQ, ColumnType::INTEGER),
    (RUN_ID, ColumnType::INTEGER),
];

/// SQL that leaves out backfill rows, whose offsets are a counter. Popsink's may name a real partition.
pub const IS_STREAMED: &str = "(__OP <> 'R' OR COALESCE(__SOURCE_TS_MS, 1) <> 0)";

/// Columns that only the current-state and history tables have.
pub const DERIVED: [&str; 4] = ["__COUNT", "__VALID_FROM", "__VALID_TO", "__IS_CURRENT"];

/// Those that the current-state table lacks.
pub const CHANGELOG_ONLY: [&str; 6] = [BEFORE_DATA, UNCHANGED, SCHEMA_ID, ORDER_HINT, SOURCE_SEQ, RUN_ID];

/// Whether a source column of this (upper-case) name needs the prefix `SRC`.
pub fn is_reserved(name: &str) -> bool {
    ALL.iter().any(|(reserved, _)| *reserved == name) || DERIVED.contains(&name)
        // Snowflake's own, in a stream and in `CHANGES`.
        || ["METADATA$ACTION", "METADATA$ISUPDATE", "METADATA$ROW_ID"].contains(&name)
}
