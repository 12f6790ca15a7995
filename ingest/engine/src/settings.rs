//! What the engine is told before it starts.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use snowsink_decode::DecodeOptions;
use snowsink_snowflake::ObjectName;
use snowsink_tables::TableSpec;

use crate::channel_name::short_hash;
use crate::channel_writer::ChannelLimits;
use crate::registry::Registry;
use crate::source::kafka::KafkaSettings;
use crate::token::GroupOffset;

/// Snowflake's limit for one channel, in uncompressed bytes a second.
pub const CHANNEL_BYTES_PER_SECOND: u64 = 20_000_000;

#[derive(Clone)]
pub struct Settings {
    /// The consumer group, and the prefix of the channel names.
    pub name: String,
    /// Tells this Snowflake account from another that a second deployment might write to.
    pub account: String,
    pub kafka: KafkaSettings,
    pub registry: Registry,
    pub router: Arc<dyn Router>,
    pub dead_letter_table: ObjectName,
    pub dead_letter_topic: Option<String>,
    pub tuning: Tuning,
    /// A finite run ends by bringing the current-state tables up to date.
    pub refresh_at_end: bool,
}

impl Settings {
    /// The account and the default schema: what all processes of one deployment have in common.
    pub fn destination(&self) -> String {
        format!("{}/{}", self.account, self.dead_letter_table)
    }

    pub(crate) fn dead_letter_pipe(&self) -> ObjectName {
        snowsink_tables::queries::dead_letters::pipe_of(&self.dead_letter_table)
    }

    /// What the group's commits for this table say they were made for.
    pub fn target_of(&self, spec: &TableSpec) -> String {
        short_hash(&format!("{}/{}", self.account, spec.changelog()))
    }

    /// What the group committed for another account or table says nothing about this one.
    pub fn is_target_of(&self, group: &GroupOffset, spec: &TableSpec) -> bool {
        group.token.target.as_ref().is_none_or(|made_for| *made_for == self.target_of(spec))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tuning {
    pub workers: usize,
    pub memory_bytes: usize,
    /// A batch closes at this size in memory (for each shard), or at this age.
    pub batch_bytes: usize,
    pub flush_interval: Duration,
    /// The pace of each channel. 0 sends as fast as Snowflake answers.
    pub channel_bytes_per_second: u64,
    /// How often to ask for the status of channels that have uncommitted rows.
    pub status_interval: Duration,
    /// A channel that commits nothing for this long is reopened.
    pub commit_timeout: Duration,
    /// How long a shutdown or a revoked partition waits for its rows to commit.
    pub drain_timeout: Duration,
    /// How often each current-state table is checked and repaired.
    pub check_interval: Duration,
}

impl Tuning {
    pub(crate) fn channel_limits(&self) -> ChannelLimits {
        ChannelLimits { bytes_per_second: self.channel_bytes_per_second, commit_timeout: self.commit_timeout }
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            workers: std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)),
            memory_bytes: 128 << 20,
            batch_bytes: 2 << 20,
            flush_interval: Duration::from_secs(1),
            channel_bytes_per_second: CHANNEL_BYTES_PER_SECOND,
            status_interval: Duration::from_secs(1),
            commit_timeout: Duration::from_secs(60),
            drain_timeout: Duration::from_secs(25),
            check_interval: Duration::from_secs(300),
        }
    }
}

/// Says which table a topic goes to.
pub trait Router: Send + Sync {
    /// Hears of every topic that the deployment reads, before any of them is routed.
    fn learn(&self, topics: &mut dyn Iterator<Item = &str>);
    fn route(&self, topic: &str) -> Arc<Route>;
}

/// A topic's table, and how its records are treated.
#[derive(Clone)]
pub struct Route {
    pub spec: TableSpec,
    pub decode: Arc<DecodeOptions>,
    pub channels_per_partition: usize,
    pub on_bad_record: OnBadRecord,
    /// Whether a dead letter keeps the record's key, value and headers.
    pub dead_letter_payload: bool,
    /// The table stops when more than `max_bad_share` of `bad_sample` records are bad.
    pub max_bad_share: f64,
    pub bad_sample: u64,
    pub on_rejected_row: OnRejectedRow,
    /// Why this topic may not write to the table. It matters only once the topic makes a row.
    pub refusal: Option<String>,
}

impl Route {
    /// With the default for every option.
    pub fn new(spec: TableSpec) -> Self {
        Self {
            spec,
            decode: Arc::default(),
            channels_per_partition: 1,
            on_bad_record: OnBadRecord::default(),
            dead_letter_payload: true,
            max_bad_share: 0.5,
            bad_sample: 1000,
            on_rejected_row: OnRejectedRow::default(),
            refusal: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnBadRecord {
    #[default]
    Table,
    Topic,
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnRejectedRow {
    #[default]
    Warn,
    Stop,
}
