//! The configuration: one TOML file, checked whole before anything is contacted.

mod file;
mod kafka;
#[cfg(test)]
mod reference;
mod routing;
mod snowflake;
mod table;
mod text;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use file::Listen;
pub use kafka::Overrides;
pub use routing::Routing;
use routing::TableEntry;
use snowflake::{DEFAULT_SCHEMA, Snowflake};
use snowsink_engine::source::kafka::KafkaSettings;
use snowsink_engine::{MAX_SINK_NAME_CHARS, Registry, Settings, Tuning};
use snowsink_snowflake::{Connection, ObjectName, quote};
use snowsink_tables::TableSpec;
use snowsink_tables::queries::dead_letters;
use text::ConfigText;

const DEFAULT_NAME: &str = "snowsink";
const LOCAL_DATABASE: &str = "LOCAL";
const LOCAL_WAREHOUSE: &str = "LOCAL_WH";
/// The embedded emulator commits at once, so waiting longer only adds delay.
const LOCAL_STATUS_INTERVAL: Duration = Duration::from_millis(100);

pub struct Config {
    text: ConfigText,
    pub name: String,
    pub kafka: KafkaSettings,
    pub registry: Registry,
    pub routing: Arc<Routing>,
    pub tuning: Tuning,
    pub monitoring: file::Monitoring,
    pub is_local: bool,
    pub dead_letter_topic: Option<String>,
    snowflake: Snowflake,
    /// Whether `[kafka]` or `--topics` chose the topics, as opposed to `[tables]` alone.
    pub topics_are_chosen: bool,
}

impl Config {
    /// With `is_local` the target is the embedded emulator, whatever `[snowflake]` says.
    pub fn load(path: Option<&Path>, is_local: bool, overrides: &Overrides) -> Result<Self, String> {
        let text = match path {
            Some(path) => ConfigText::read(path)?,
            None => ConfigText::new(Path::new("the configuration"), String::new()),
        };
        Self::from_text(text, is_local, overrides)
    }

    /// Checks a file that is yet to be written.
    pub fn parse(path: &Path, text: String, overrides: &Overrides) -> Result<Self, String> {
        Self::from_text(ConfigText::new(path, text), false, overrides)
    }

    fn from_text(text: ConfigText, is_local: bool, overrides: &Overrides) -> Result<Self, String> {
        let file: file::File = text.parse(&|name| std::env::var(name).ok())?;
        if let Some(name) = file.name.as_ref().filter(|name| !is_sink_name(name.get_ref())) {
            let rule = format!("`name` must be 1 to {MAX_SINK_NAME_CHARS} letters, digits, `.`, `_` or `-`");
            return Err(text.error(name.span().start, rule));
        }
        let snowflake = file.snowflake;
        let dead_letter_topic = file.dead_letters.topic;

        let (defaults_at, mut defaults) =
            file.defaults.map(|defaults| (defaults.span().start, defaults.into_inner())).unwrap_or_default();
        if defaults.options() != defaults {
            return Err(text
                .error(defaults_at, "`name`, `topics`, `database` and `schema` cannot be under [defaults]"));
        }
        let mut tables: Vec<_> = file.tables.into_iter().collect();
        if is_local {
            // The embedded emulator has one warehouse.
            defaults.warehouse = None;
            tables.iter_mut().for_each(|(_, settings)| settings.warehouse = None);
        }
        let base = base_spec(&snowflake, is_local);
        let validate = |settings: &table::TableConfig| {
            table::validate(&settings.clone().route(base.clone()), dead_letter_topic.is_some())
        };
        base.validate().map_err(|problem| text.in_file(format!("[snowflake]: {problem}")))?;
        validate(&defaults).map_err(|problem| text.error(defaults_at, format!("[defaults]: {problem}")))?;

        tables.sort_by_key(|(key, _)| key.span().start);
        let entry = |(key, settings): &(toml::Spanned<String>, table::TableConfig)| {
            let entry = TableEntry::new(key.get_ref(), settings.over(&defaults));
            let entry = entry.and_then(|entry| validate(&entry.settings).map(|()| entry));
            entry.map_err(|problem| {
                text.error(key.span().start, format!("[tables.{}]: {problem}", key.get_ref()))
            })
        };
        let entries = tables.iter().map(entry).collect::<Result<Vec<_>, _>>()?;

        let topics_are_chosen = !overrides.topics.is_empty() || file.kafka.topics.is_some();
        let kafka = kafka::settings(&text, file.kafka, &entries, overrides)?;
        Ok(Self {
            name: file.name.map_or(DEFAULT_NAME.into(), toml::Spanned::into_inner),
            kafka,
            registry: file.schema_registry.open(&text, overrides.schema_registry.as_deref())?,
            routing: Arc::new(Routing::new(base, defaults, entries)),
            tuning: tuning(&file.tuning, is_local),
            monitoring: file.monitoring,
            is_local,
            dead_letter_topic,
            snowflake,
            topics_are_chosen,
            text,
        })
    }

    /// Reads the key, which commands that do not contact Snowflake do not need.
    pub fn connection(&self) -> Result<Connection, String> {
        self.snowflake.connection(&self.text).map_err(|problem| self.text.in_file(problem))
    }

    pub fn settings(&self, account: String) -> Settings {
        Settings {
            name: self.name.clone(),
            account,
            kafka: self.kafka.clone(),
            registry: self.registry.clone(),
            router: self.routing.clone(),
            dead_letter_table: self.routing.in_default_schema(dead_letters::NAME),
            dead_letter_topic: self.dead_letter_topic.clone(),
            tuning: self.tuning.clone(),
            refresh_at_end: self.is_local,
        }
    }

    /// For commands that read from Kafka.
    pub fn require_kafka(&self) -> Result<(), String> {
        if self.kafka.brokers.is_empty() {
            return Err("no brokers: set `brokers` under [kafka], or use `--brokers`".into());
        }
        if self.kafka.topics.is_empty() {
            return Err("no topics: set `topics` under [kafka], or use `--topics`".into());
        }
        Ok(())
    }
}

fn is_sink_name(name: &str) -> bool {
    (1..=MAX_SINK_NAME_CHARS).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn base_spec(snowflake: &Snowflake, is_local: bool) -> TableSpec {
    let exact = |name: &Option<String>| name.as_deref().filter(|_| !is_local).map(quote::resolve);
    let database = exact(&snowflake.database).unwrap_or(LOCAL_DATABASE.into());
    let schema = exact(&snowflake.schema).unwrap_or(DEFAULT_SCHEMA.into());
    let spec = TableSpec::new(ObjectName::new(database, schema, "T"));
    TableSpec {
        warehouse: if is_local { Some(LOCAL_WAREHOUSE.into()) } else { exact(&snowflake.warehouse) },
        external_volume: exact(&snowflake.external_volume).filter(|name| !name.is_empty()),
        append_suffix: snowflake.append_suffix.clone().unwrap_or_else(|| spec.append_suffix.clone()),
        ..spec
    }
}

fn tuning(file: &file::Tuning, is_local: bool) -> Tuning {
    let mut usual = Tuning::default();
    if is_local {
        (usual.channel_bytes_per_second, usual.status_interval) = (0, LOCAL_STATUS_INTERVAL);
    }
    let millis = |value: std::num::NonZeroU32| Duration::from_millis(value.get().into());
    let seconds = |value: std::num::NonZeroU32| Duration::from_secs(value.get().into());
    Tuning {
        workers: file.workers.map_or(usual.workers, |workers| workers.get().into()),
        memory_bytes: file.memory_mb.map_or(usual.memory_bytes, |mb| (mb.get() as usize) << 20),
        batch_bytes: file.batch_kb.map_or(usual.batch_bytes, |kb| usize::from(kb.get()) << 10),
        flush_interval: file.flush_interval_ms.map_or(usual.flush_interval, millis),
        channel_bytes_per_second: file
            .channel_mb_per_second
            .map_or(usual.channel_bytes_per_second, |mb| u64::from(mb) * 1_000_000),
        status_interval: file.status_interval_ms.map_or(usual.status_interval, millis),
        commit_timeout: file.commit_timeout_seconds.map_or(usual.commit_timeout, seconds),
        drain_timeout: file
            .drain_timeout_seconds
            .map_or(usual.drain_timeout, |value| Duration::from_secs(value.into())),
        check_interval: file.check_interval_seconds.map_or(usual.check_interval, seconds),
    }
}
