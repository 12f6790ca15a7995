//! All that the engine asks of Snowflake. [`Target`](super::Target) is the real thing, and the simulation has a model.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Instant;

use snowsink_decode::{Column, OrderState, Shape};
use snowsink_snowflake::{BinaryFormat, ChannelStatus, ObjectName, Opened};
use snowsink_tables::queries::changelog::RejectedRow;
use snowsink_tables::{Doubt, Ensured, Health, TableSpec};

use crate::batch::DeadLetterBatch;
use crate::channel_writer::Request;
use crate::fault::Fault;
use crate::resume::LastRowLookup;
use crate::settings::{Route, Settings};
use crate::topic::TopicPartition;

/// Each call is one attempt.
pub trait Answer<T>: Future<Output = Result<T, Fault>> + Send {}

impl<T, F: Future<Output = Result<T, Fault>> + Send> Answer<T> for F {}

pub trait Snowflake: Send + Sync + 'static {
    fn settings(&self) -> &Settings;
    fn binary_format(&self) -> BinaryFormat;

    /// Fences the channel's last writer.
    fn open(&self, pipe: &ObjectName, channel: &str, fail_on_uncommitted_rows: bool) -> impl Answer<Opened>;
    /// The same, and replaces the channel's token in that one step.
    fn open_with_token(&self, pipe: &ObjectName, channel: &str, token: String) -> impl Answer<Opened>;
    /// The names of the pipe's channels that end so, whoever writes to them.
    fn channels_ending_in(&self, pipe: &ObjectName, ending: &str) -> impl Answer<Vec<String>>;
    /// Gives the next continuation token.
    fn append(&self, pipe: &ObjectName, channel: &str, request: Request) -> impl Answer<String>;
    /// Leaves out the channels that Snowflake does not know.
    fn statuses(&self, pipe: &ObjectName, channels: &[String])
    -> impl Answer<HashMap<String, ChannelStatus>>;

    /// The changelog's columns at some moment after `since`, or `None` without a changelog and its pipe.
    fn columns(&self, spec: &TableSpec, since: Instant) -> impl Answer<Option<Vec<Column>>>;
    /// Drops what is cached about the table's objects.
    fn forget(&self, spec: &TableSpec);
    /// Runs the DDL that rows of this shape need.
    fn ensure(
        &self,
        route: &Route,
        topic: &str,
        shape: &Shape,
        as_of_ms: Option<i64>,
    ) -> impl Answer<Ensured>;

    /// `has_sent` says that the partition is known to have written rows, and `exists` that the pipe does.
    fn last_row(
        &self,
        spec: &TableSpec,
        at: &TopicPartition,
        has_sent: bool,
        exists: bool,
    ) -> impl Answer<LastRowLookup>;
    /// What the changelog's rows tell of a decoder's state that no token has. Offsets count only in `epoch`.
    fn stored_order(
        &self,
        spec: &TableSpec,
        at: &TopicPartition,
        epoch: Option<u32>,
    ) -> impl Answer<OrderState>;
    /// Needs no warehouse.
    fn row_count(&self, spec: &TableSpec) -> impl Answer<u64>;
    /// Fails unless a row count of 0 can be believed.
    fn trust_row_count(&self, _: &TableSpec) -> impl Answer<()> {
        async { Ok(()) }
    }
    /// From the changelog's error table.
    fn rejected_rows(
        &self,
        spec: &TableSpec,
        channel: &str,
        epoch: u32,
        offsets: Range<i64>,
    ) -> impl Answer<Vec<RejectedRow>>;
    fn raise_doubt(&self, spec: &TableSpec, doubt: Doubt) -> impl Answer<()>;

    /// Returns once they are safe.
    fn store_dead_letters(&self, route: &Route, batch: &DeadLetterBatch) -> impl Answer<()>;
    /// Those of `offsets` that the dead-letter table has for the batch's partition.
    fn stored_dead_letters(&self, batch: &DeadLetterBatch, offsets: Range<i64>) -> impl Answer<HashSet<i64>>;

    /// Checks and repairs the current-state table.
    fn maintain(&self, spec: &TableSpec) -> impl Future<Output = Health> + Send;
    /// Runs until it is dropped, and reports each failure. Ends at once unless `current = "merge"`.
    fn merge_on_schedule(
        &self,
        spec: &TableSpec,
        report: impl Fn(String) + Send + Sync,
    ) -> impl Future<Output = ()> + Send;
    /// The last step of a finite run. A refresh or merge that fails is the error.
    fn finish(&self, spec: &TableSpec) -> impl Answer<Health>;
}
