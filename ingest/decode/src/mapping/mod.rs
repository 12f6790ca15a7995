//! A table's column rules and row filters: rename, exclude, cast, hash and encrypt.

mod cast;
mod filter;
mod mask;
mod rules;
mod transform;

pub(crate) use self::filter::BoundCondition;
pub use self::rules::same_name;
pub(crate) use self::rules::{Rule, Rules, Source, root};
pub(crate) use self::transform::{Buffers, FieldPath, Input, Piece, Transform};
