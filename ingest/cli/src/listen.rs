//! `[monitoring]`: where the status page and the metrics are served.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

pub const USUAL: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);
/// Outlasts the default commit timeout, and the reopen that follows it.
const USUAL_STALL_SECONDS: u32 = 120;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: Option<Listen>,
    stall_seconds: Option<NonZeroU32>,
}

impl Settings {
    pub fn stall(&self) -> Duration {
        Duration::from_secs(self.stall_seconds.map_or(USUAL_STALL_SECONDS, NonZeroU32::get).into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listen {
    Off,
    On(SocketAddr),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        if text == "off" {
            return Ok(Self::Off);
        }
        let port = text.strip_prefix("localhost:").unwrap_or(&text).parse();
        let address = port.map(|port| SocketAddr::new(USUAL.ip(), port)).or_else(|_| text.parse());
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
