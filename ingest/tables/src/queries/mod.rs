//! The statements that the engine and the commands send, apart from the DDL that [`Ddl`](crate::Ddl) plans.

pub mod account;
pub mod changelog;
pub mod current;
pub mod dead_letters;
pub mod demo;
mod fetch;
pub mod grants;
pub mod partitions;
pub mod probes;
pub mod self_test;
