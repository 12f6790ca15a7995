//! The stated limits. Past one of them a record is a dead letter.

/// Bytes in a record's value, or in its key.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// Levels of arrays and objects in a record or a JSON document.
pub const MAX_NESTING: usize = 100;
/// Fields in a row, and source columns in a table.
pub const MAX_COLUMNS: usize = 4096;
/// Schemas that one decoder remembers. One that was dropped is only read again.
pub const MAX_CACHED_SCHEMAS: usize = 64;
/// The text of the registry schemas that a process keeps. One that was dropped is only fetched again.
pub(crate) const MAX_STORED_SCHEMA_BYTES: usize = 32 << 20;

/// Snowflake allows 255, and a type change adds a suffix.
pub(crate) const MAX_NAME_CHARS: usize = 250;
pub(crate) const MAX_VARCHAR_CHARS: u32 = 16 << 20;
pub(crate) const MAX_BINARY_BYTES: u32 = 8 << 20;
/// PostgreSQL's `numeric`, the widest there is, has up to 147,455 digits.
pub(crate) const MAX_DECIMAL_DIGITS: usize = 150_000;
/// Decoded values can be longer than their record. Snowflake's rows end here.
pub(crate) const MAX_ROW_BYTES: usize = 128_000_000;
/// Keeps Arrow's 32-bit offsets in range.
pub(crate) const MAX_BATCH_BYTES: usize = 1 << 30;
