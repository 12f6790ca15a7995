//! What the decoder, the tables and the engine know of a table. There is no I/O here.

mod column;
mod column_type;
pub mod meta;
mod order;
mod schema;
mod table_format;
mod traits;

pub use column::{Column, DeclaredType, Key, Reading, array_has_placeholder};
pub use column_type::ColumnType;
pub use order::{Arrival, OrderHint, OrderState, OrderTrail, RESTART_GAP_MS};
pub use schema::{FieldOrder, Moment, Shape, SourceField, SourceSchema};
pub use table_format::TableFormat;
pub use traits::{Digits, Traits};
