//! Imports the offset tokens of the Snowflake Kafka Connector's channels, which are read and never opened.

use snowsink_engine::{Offsets, TopicPartition};
use snowsink_snowflake::ObjectName;
use snowsink_snowflake::quote::resolve;
use snowsink_tables::queries::account::{self, Channel};

use super::import::{ImportOptions, Imported};
use super::moves::refuse_members;
use super::survey::{Survey, TopicPositions};
use crate::error::{Context, Result, refuse};

pub struct Connector {
    pub name: String,
    /// Where its tables are. The default is beside each changelog.
    pub database: Option<String>,
    pub schema: Option<String>,
}

impl Survey<'_> {
    pub fn import_connector(&self, connector: &Connector, options: &ImportOptions) -> Result<Imported> {
        if !options.dry_run {
            refuse_members(self.source, &format!("connect-{}", connector.name), "stop the connector first")?;
        }
        self.import(options, || {
            let mut offsets = Offsets::new();
            for surveyed in &self.topics {
                let channels = self.channels(connector, surveyed)?;
                for partition in &surveyed.topic.partitions {
                    let offset = last_offset(&channels, &connector.name, &partition.at)?;
                    offsets.extend(offset.map(|offset| (partition.at.clone(), offset)));
                }
            }
            Ok(offsets)
        })
    }

    fn channels(&self, connector: &Connector, surveyed: &TopicPositions) -> Result<Vec<Channel>> {
        let table = &surveyed.route.spec.table;
        let part = |given: &Option<String>, usual: &str| given.as_deref().map_or(usual.into(), resolve);
        let schema = ObjectName::new(
            part(&connector.database, &table.database),
            part(&connector.schema, &table.schema),
            "",
        );
        let channels = account::channels_of_topic(&self.deployment.sql, &schema, &surveyed.topic.name);
        self.deployment
            .block_on(channels)
            .context(format!("cannot list the channels of {}", schema.quoted_schema()))
    }
}

fn last_offset(channels: &[Channel], connector: &str, at: &TopicPartition) -> Result<Option<i64>> {
    // Version 3 leaves the connector's name out, unless it was told not to.
    let bare = format!("{}_{}", at.topic, at.partition);
    let named = format!("{}_{bare}", channel_prefix(connector));
    let rank = |channel: &Channel| {
        let place = [&bare, &named].iter().position(|name| channel.name.eq_ignore_ascii_case(name))?;
        // A connector that was upgraded leaves its classic channel behind, on the table itself.
        channel.offset_token.is_some().then_some((channel.is_on_pipe, place))
    };
    let Some(best) = channels.iter().filter_map(rank).max() else { return Ok(None) };
    let found: Vec<_> = channels.iter().filter(|channel| rank(channel) == Some(best)).collect();
    let token_of = |channel: &Channel| channel.offset_token.clone().unwrap_or_default();
    let (name, token) = (&found[0].name, token_of(found[0]));
    if found.iter().any(|channel| token_of(channel) != token) {
        let each = found.iter().map(|channel| format!("{} in {}", token_of(channel), channel.table));
        refuse!(
            "several tables have a channel {name}, at offsets {}; choose with `snowsink offsets set`",
            each.collect::<Vec<_>>().join(" and ")
        );
    }
    match token.parse() {
        Ok(offset) => Ok(Some(offset)),
        Err(_) => refuse!("the channel {name} is not the connector's: its token {token:?} is no offset"),
    }
}

/// The connector's name as it begins a channel's: one that is no plain identifier is cleaned, and gets its Java hash.
fn channel_prefix(connector: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$';
    let leads = connector.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if leads && connector.len() > 1 && connector.chars().all(is_plain) {
        return connector.to_ascii_uppercase();
    }
    let hash =
        connector.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let cleaned: String =
        connector.chars().map(|c| if is_plain(c) { c.to_ascii_uppercase() } else { '_' }).collect();
    format!("{}{cleaned}_{}", if leads { "" } else { "_" }, hash.wrapping_abs())
}

#[cfg(test)]
mod tests {
    use super::channel_prefix;

    #[test]
    fn channels_are_named_as_the_connector_names_them() {
        assert_eq!(channel_prefix("snowflake-sink"), "SNOWFLAKE_SINK_1996731346");
        assert_eq!(channel_prefix("orders_sink"), "ORDERS_SINK");
        assert_eq!(channel_prefix("1a"), "_1A_1616");
    }
}
