//! What the decoder, the tables and the engine know of a table. There is no I/O here.

pub mod meta;
mod order;
mod schema;
mod shape;
mod traits;

pub use order::{Arrival, OrderHint, OrderState, OrderTrail, RESTART_GAP_MS};
pub use schema::{FieldOrder, Moment, SourceField, SourceSchema};
pub use shape::{Column, ColumnType, DeclaredType, Key, Reading, Shape};
pub use traits::{Digits, Traits};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
