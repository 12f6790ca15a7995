//! The configuration file's keys, as they are written.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU16, NonZeroU32};

use serde::Deserialize;
use toml::Spanned;

use super::kafka_oauth::KafkaOAuth;
use super::list::List;
use super::registry::SchemaRegistry;
use super::snowflake::Snowflake;
use super::table::TableConfig;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub name: Option<Spanned<String>>,
    pub kafka: Kafka,
    pub schema_registry: SchemaRegistry,
    pub snowflake: Snowflake,
    pub dead_letters: DeadLetters,
    pub tuning: Tuning,
    pub monitoring: crate::listen::Settings,
    pub defaults: Option<Spanned<TableConfig>>,
    pub tables: BTreeMap<Spanned<String>, TableConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    pub brokers: Option<List>,
    pub topics: Option<Spanned<List>>,
    pub properties: Option<Spanned<toml::Table>>,
    pub oauth: Option<KafkaOAuth>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeadLetters {
    pub topic: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    pub workers: Option<NonZeroU8>,
    pub memory_mb: Option<NonZeroU32>,
    pub batch_kb: Option<NonZeroU16>,
    pub flush_interval_ms: Option<NonZeroU32>,
    pub channel_mb_per_second: Option<u32>,
    pub status_interval_ms: Option<NonZeroU32>,
    pub commit_timeout_seconds: Option<NonZeroU32>,
    pub drain_timeout_seconds: Option<u32>,
    pub check_interval_seconds: Option<NonZeroU32>,
}
