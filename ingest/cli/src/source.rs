//! The flags of the commands that read Kafka, a dump or an export without running the sink.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use snowsink_engine::source::Topics;
use snowsink_engine::source::dump::Dump;
use snowsink_ops::Source;

use crate::config::{Config, Overrides};
use crate::context::TargetArgs;
use crate::logging::usage;
use crate::output::Format;

#[derive(clap::Args)]
#[group(id = "source")]
pub struct SourceArgs {
    #[command(flatten)]
    pub overrides: Overrides,
    /// The source is this dump, in place of Kafka.
    #[arg(long, value_name = "DUMP")]
    pub from: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(id = "sampling")]
pub struct SampleArgs {
    /// How many records to read at each end of each Kafka partition.
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    pub sample: u32,
}

// For the commands that look at the source and Snowflake together, and print a listing.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub source: SourceArgs,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

impl SourceArgs {
    /// `None` when neither brokers nor a dump are given.
    pub fn open_if_given(&self, config: &Config) -> Result<Option<Source>> {
        Ok(match &self.from {
            Some(path) => Some(Source::Dump(Dump::new(path).map_err(usage)?)),
            None if config.kafka.brokers.is_empty() => None,
            None => Some(Source::kafka(&config.kafka, &config.name)?),
        })
    }

    pub fn open(&self, config: &Config) -> Result<Source> {
        self.open_if_given(config)?
            .ok_or_else(|| usage("no source: set `brokers` under [kafka], or use `--brokers` or `--from`"))
    }

    /// The source, if one is given, and the topics that a run would read of it.
    pub fn open_with_topics(&self, config: &Config) -> Result<Option<(Source, Topics)>> {
        self.open_if_given(config)?.map(|source| Ok((source, self.topics(config)?))).transpose()
    }

    /// The topics that a run would read.
    pub fn topics(&self, config: &Config) -> Result<Topics> {
        if self.from.is_none() {
            config.require_kafka().map_err(usage)?;
        }
        let all = self.from.is_some() && !config.topics_are_chosen;
        Ok(if all { Topics::default() } else { config.kafka.topics.clone() })
    }
}

pub fn require_exports(files: &[PathBuf]) -> Result<()> {
    for file in files.iter().filter(|file| file.as_os_str() != "-") {
        let name = file.display();
        ensure!(file.exists(), usage(format!("there is no file {name}")));
        ensure!(!file.is_dir(), usage(format!("{name} is a folder; name its files, as in {name}/*.parquet")));
    }
    Ok(())
}
