//! Compares the source with the changelog, the changelog with the current state, and the current state with an
//! export. No channel is opened, so it can run beside the sink.

mod changelog;
mod current;
mod export;
mod report;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use snowsink_engine::Route;
use snowsink_engine::source::Topics;

use self::changelog::{OffsetRange, compare_changelogs};
pub use self::report::Comparison;
use self::report::{Listener, Report};
pub(crate) use self::values::{Fields, epoch_nanos};
use crate::database::{DatabaseOptions, DatabaseUrl};
use crate::deployment::Deployment;
use crate::error::{Error, Result, refuse};
use crate::export::ExportOptions;
use crate::source::Source;

#[derive(clap::Args)]
pub struct Options {
    /// Only this table: T, SCHEMA.T or DATABASE.SCHEMA.T. May be repeated.
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    #[command(flatten)]
    pub range: OffsetRange,
    /// Compare the current state with this export of the source table, Parquet or CSV, or with the database at this URL.
    #[arg(long, value_name = "FILE|URL", num_args = 1..)]
    pub against: Vec<PathBuf>,
    /// Leave out a comparison.
    #[arg(long, value_enum, value_name = "PART")]
    pub skip: Vec<Part>,
    /// Compare the current state as it is, without bringing it up to date first.
    #[arg(long)]
    no_refresh: bool,
    /// How many differences to show of each comparison. All are counted.
    #[arg(long, value_name = "N", default_value_t = 20)]
    show: usize,
    #[command(flatten)]
    export: ExportOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

impl Options {
    /// The database that `--against` names, if it names no files.
    pub fn url(&self) -> Result<Option<DatabaseUrl>> {
        let urls = self.against.iter().filter_map(|path| path.to_str().filter(|text| text.contains("://")));
        match (urls.map(DatabaseUrl::parse).next(), self.against.len()) {
            (Some(_), 2..) => Err(Error::Usage("`--against` takes files, or one URL".into())),
            (url, _) => url.transpose(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    /// Kafka or the dump against the changelog.
    Source,
    /// The current state against the changelog.
    Current,
}

/// `source` comes with the topics that a run would read. `listener` hears the differences as they are found.
pub fn run(
    deployment: &Deployment,
    source: Option<&(Source, Topics)>,
    options: &Options,
    listener: Listener,
) -> Result<Vec<Comparison>> {
    let router = &deployment.router;
    let mut topics = source.map_or(Ok(Vec::new()), |(source, wanted)| deployment.topics(source, wanted))?;
    let mut routes = BTreeMap::new();
    for typed in &options.tables {
        let route = deployment.route_to(typed)?;
        deployment.require_changelog(&route.spec)?;
        routes.insert(route.spec.table.clone(), route);
    }
    if !options.tables.is_empty() {
        topics.retain(|topic| routes.contains_key(&router.route(&topic.name).spec.table));
    } else if source.is_some() {
        let all = topics.iter().map(|topic| router.route(&topic.name));
        routes.extend(all.map(|route| (route.spec.table.clone(), Route::clone(&route))));
    } else {
        let tables = deployment.existing_tables()?;
        routes.extend(tables.into_keys().map(|table| (table.clone(), router.route_to(&table))));
    }
    if !options.against.is_empty() && routes.len() != 1 {
        return Err(Error::Usage("`--against` compares one table; name it with `--table`".into()));
    }

    let mut report = Report { show: options.show, listener, comparisons: Vec::new() };
    if let Some((source, _)) = source {
        if topics.is_empty() {
            refuse!("the source has no topic for this; check the topics and `--table`");
        }
        compare_changelogs(deployment, source, &topics, &options.range, &mut report)?;
    }
    for route in routes.values() {
        if !options.skip.contains(&Part::Current) {
            current::compare_current(deployment, &route.spec, !options.no_refresh, &mut report)?;
        }
        if !options.against.is_empty() {
            export::compare_export(deployment, route, options, &mut report)?;
        }
    }
    if report.comparisons.is_empty() {
        refuse!("there is nothing to compare; check the configuration and the range");
    }
    report.comparisons.sort_by(|left, right| left.table.cmp(&right.table));
    Ok(report.comparisons)
}
