//! The integration tests, as one binary.

mod emulated;
mod scripted;
mod sign_in;
mod sql_api;
mod streaming;
