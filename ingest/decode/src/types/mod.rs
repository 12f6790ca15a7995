//! Logical types: what a wire value means, whatever format carried it.
//!
//! [`Converter`] turns a `Value` of some [`Kind`] into a [`Datum`].

mod connect;
pub(crate) mod convert;
mod datum;
pub(crate) mod decimal;
mod declared;
pub(crate) mod document;
mod kind;
pub(crate) mod number;
mod placeholder;
mod scalar;
pub(crate) mod time;

pub(crate) use self::connect::describe_connect;
pub(crate) use self::convert::Converter;
pub(crate) use self::datum::Datum;
pub(crate) use self::declared::{kind_of, recorded_kind};
pub use self::kind::Kind;
pub(crate) use self::placeholder::Placeholder;
pub(crate) use self::scalar::Scratch;
pub use self::time::{Instant, Unit};
