//! Logical types: what a wire value means, whatever format carried it.
//!
//! [`convert::Converter`] turns a `Value` of some [`kind::Kind`] into a [`datum::Datum`].

pub(crate) mod binary;
pub(crate) mod connect;
pub(crate) mod convert;
pub(crate) mod datum;
pub(crate) mod decimal;
mod declared;
pub(crate) mod document;
pub(crate) mod kind;
pub(crate) mod number;
pub(crate) mod placeholder;
pub(crate) mod recorded;
pub(crate) mod scalar;
pub(crate) mod time;
pub(crate) mod variant;
