//! A table's column rules and row filters: rename, exclude, cast, hash and encrypt.

mod cast;
pub(crate) mod filter;
mod mask;
pub(crate) mod rules;
pub(crate) mod transform;
