//! The configuration file's keys, as they are written.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::{NonZeroU8, NonZeroU16, NonZeroU32};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::kafka::{Kafka, SchemaRegistry};
use super::snowflake::Snowflake;
use super::table::TableConfig;

/// Outlasts the default commit timeout, and the reopen that follows it.
const USUAL_STALL_SECONDS: u32 = 120;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub name: Option<Spanned<String>>,
    pub kafka: Kafka,
    pub schema_registry: SchemaRegistry,
    pub snowflake: Snowflake,
    pub dead_letters: DeadLetters,
    pub tuning: Tuning,
    pub monitoring: Monitoring,
    pub defaults: Option<Spanned<TableConfig>>,
    pub tables: BTreeMap<Spanned<String>, TableConfig>,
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

/// Where the status page and the metrics are served.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Monitoring {
    pub listen: Option<Listen>,
    stall_seconds: Option<NonZeroU32>,
}

impl Monitoring {
    pub fn stall(&self) -> Duration {
        Duration::from_secs(self.stall_seconds.map_or(USUAL_STALL_SECONDS, NonZeroU32::get).into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listen {
    Off,
    On(SocketAddr),
}

impl Listen {
    pub const USUAL: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        if text == "off" {
            return Ok(Self::Off);
        }
        let port = text.strip_prefix("localhost:").unwrap_or(&text).parse();
        let address = port.map(|port| SocketAddr::new(Self::USUAL.ip(), port)).or_else(|_| text.parse());
        address
            .map(Self::On)
            .map_err(|_| "expected a port on loopback, an address such as 0.0.0.0:9464, or \"off\"")
    }
}

impl<'de> Deserialize<'de> for Listen {
    fn deserialize<D: serde::Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(value)? {
            toml::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(serde::de::Error::custom)
    }
}
