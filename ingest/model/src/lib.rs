//! What the decoder, the tables and the engine know of a table. There is no I/O here.

mod column;
mod column_type;
pub mod meta;
mod order;
mod schema;
mod shape;
mod skip;
mod traits;

pub use column::{Column, DeclaredType, Key, Reading};
pub use column_type::ColumnType;
pub use order::{Arrival, OrderHint, OrderState, OrderTrail, RESTART_GAP_MS};
pub use schema::{FieldOrder, Moment, SourceField, SourceSchema};
pub use shape::Shape;
pub use traits::{Digits, Traits};
