//! Goes on where the Snowflake Kafka Connector or Popsink has stopped, once its offsets are seen to stand still.

use std::time::Duration;

use snowsink_engine::{Offsets, TopicPartition};
use snowsink_snowflake::ObjectName;
use snowsink_snowflake::quote::resolve;
use snowsink_tables::CurrentMode;
use snowsink_tables::queries::account::{self, Channel};
use snowsink_tables::queries::changelog::TopicRows;

use super::moves::{self, MoveOptions, refuse_members};
use super::survey::{PartitionOffsets, Survey, TopicPositions};
use crate::error::{Context, Result, refuse};

/// How many of a partition's last offsets are read to see whether its records have a key.
const SAMPLE: i64 = 100;

#[derive(clap::Args)]
pub struct Connector {
    /// The connector's `name`.
    #[arg(long = "connector", value_name = "NAME")]
    name: String,
    /// The database of the connector's tables. The default is that of each changelog.
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// The schema of the connector's tables. The default is that of each changelog.
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,
}

#[derive(clap::Args)]
pub struct ImportOptions {
    /// Start a partition that has records, but no offset to import, at its earliest record.
    #[arg(long)]
    missing_from_earliest: bool,
    /// The other sink's offsets must stand still for this long.
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    settle: u64,
    /// Show what would be set, and set nothing.
    #[arg(long)]
    pub dry_run: bool,
}

pub struct Imported {
    pub moved: Vec<PartitionOffsets>,
    /// How many partitions keep the position that snowsink has for them.
    pub kept: usize,
    /// The other sink has dynamic tables that were not taken over.
    pub left_dynamic_tables: bool,
}

impl Survey<'_> {
    /// `last_offsets` reads the last offset that the other sink has loaded of each partition.
    fn import(
        &self,
        options: &ImportOptions,
        last_offsets: impl Fn() -> Result<Offsets>,
    ) -> Result<Imported> {
        let loaded = last_offsets()?;
        let (mut wanted, mut kept) = (Offsets::new(), 0);
        for (partition, position) in self.topics.iter().flat_map(TopicPositions::partitions) {
            let at = &partition.at;
            let has_own =
                position.newest().is_some() || position.group.as_ref().is_some_and(|it| it.token.offset >= 0);
            match loaded.get(at) {
                _ if has_own => kept += 1,
                Some(last) => drop(wanted.insert(at.clone(), last.saturating_add(1))),
                None if partition.earliest == partition.end || options.missing_from_earliest => {
                    wanted.insert(at.clone(), partition.earliest);
                }
                None => refuse!(
                    "there is no offset to import for {at}; nothing was set. Check the names, leave the topic out \
                     with `--topics`, or add `--missing-from-earliest` if none of it was ever loaded"
                ),
            }
        }
        if !options.dry_run && !wanted.is_empty() {
            tracing::info!("waiting {} s to see that the offsets stand still", options.settle);
            std::thread::sleep(Duration::from_secs(options.settle));
            let later = last_offsets()?;
            if let Some(at) = wanted.keys().find(|at| later.get(at) != loaded.get(at)) {
                refuse!("the other sink is still loading {at}; stop it first. Nothing was set");
            }
        }
        let moved =
            moves::make(self, &wanted, &MoveOptions { dry_run: options.dry_run, ..MoveOptions::default() })?;
        Ok(Imported { moved, kept, left_dynamic_tables: false })
    }

    /// The connector's channels are read, and never opened.
    pub fn import_connector(&self, connector: &Connector, options: &ImportOptions) -> Result<Imported> {
        if !options.dry_run {
            refuse_members(self.source, &format!("connect-{}", connector.name), "stop the connector first")?;
        }
        self.import(options, || {
            let mut offsets = Offsets::new();
            for surveyed in &self.topics {
                let channels = self.channels(connector, surveyed)?;
                for partition in &surveyed.topic.partitions {
                    let offset = connector_offset(&channels, &connector.name, &partition.at)?;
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

    /// With `take_over`, each of Popsink's dynamic tables is replaced when the table's next row comes.
    pub fn import_popsink(&self, take_over: bool, options: &ImportOptions) -> Result<Imported> {
        let mut inherited = Vec::new();
        for surveyed in &self.topics {
            if !popsink_offsets(self, surveyed)?.is_empty() {
                check_popsink(self, surveyed)?;
                inherited.push(&surveyed.route.spec);
            }
        }
        let imported = self.import(options, || {
            let each = self.topics.iter().map(|surveyed| popsink_offsets(self, surveyed));
            Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        })?;

        inherited.retain(|spec| spec.current != CurrentMode::None);
        if take_over && !options.dry_run {
            for spec in &inherited {
                self.deployment.block_on(self.deployment.ddl.adopt(spec))?;
            }
        }
        Ok(Imported { left_dynamic_tables: !take_over && !inherited.is_empty(), ..imported })
    }
}

fn popsink_offsets(survey: &Survey, surveyed: &TopicPositions) -> Result<Offsets> {
    let (deployment, spec, topic) = (survey.deployment, &surveyed.route.spec, &surveyed.topic.name);
    let offsets = match deployment.block_on(TopicRows::of_popsink(&deployment.sql, spec).last_offsets()) {
        Err(error) if error.is_missing() => return Ok(Offsets::new()),
        offsets => offsets.context(format!("cannot read the offsets in {}", spec.changelog()))?,
    };
    Ok(offsets
        .into_iter()
        .map(|((partition, _), last)| (TopicPartition::new(topic, partition), last))
        .collect())
}

/// Refuses a changelog that snowsink cannot go on with.
fn check_popsink(survey: &Survey, surveyed: &TopicPositions) -> Result<()> {
    let (spec, topic) = (&surveyed.route.spec, &surveyed.topic.name);
    if survey.topics.iter().any(|other| other.route.spec.table == spec.table && other.topic.name != *topic) {
        refuse!(
            "several topics go to {}, and Popsink's rows do not say which they came from; nothing was set. Use \
             `snowsink offsets set`",
            spec.table
        );
    }
    let decode = &surveyed.route.decode;
    if !decode.key.is_empty()
        || decode.columns.iter().any(|(_, rule)| rule.key)
        || spec.current == CurrentMode::None
    {
        return Ok(());
    }
    let mut keyed = None;
    for partition in &surveyed.topic.partitions {
        survey.source.for_each(partition, partition.end - SAMPLE..partition.end, |record| {
            keyed = keyed.max(Some(record.key.is_some()));
        })?;
        if keyed == Some(true) {
            return Ok(());
        }
    }
    let doubt = if keyed.is_some() { "has no key" } else { "has no record left that shows a key" };
    refuse!(
        "the topic {topic} {doubt}, so {} would be merged on __HASH. snowsink's hash differs from Popsink's, and \
         no old row would ever match its delete; nothing was set. Set the table's `key`, or leave the topic out \
         with `--topics` and load it into a new table from a snapshot",
        spec.table
    )
}

fn connector_offset(channels: &[Channel], connector: &str, at: &TopicPartition) -> Result<Option<i64>> {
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
