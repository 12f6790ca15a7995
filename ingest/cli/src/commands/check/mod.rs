//! `snowsink check`: tries all that a run needs, and gives the fix for each failure. Only `--probe` changes anything.

mod account;
mod grants;
mod probe;
mod records;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use report::{Level, Report};
use snowsink_engine::settings::Router;
use snowsink_snowflake::ObjectName;
use snowsink_tables::{CurrentMode, Ddl, TableSpec};

use crate::config::Config;
use crate::context::{Context, TargetArgs};
use crate::sample::{SampleArgs, TABLES_AT_ONCE, TableSample};
use crate::source::SourceArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    sampling: SampleArgs,
    /// Also test snowsink's assumptions about Snowflake, or just those named, in scratch objects that are then
    /// dropped. It runs the warehouse for some minutes.
    #[arg(long, value_name = "NAME", num_args = 0.., value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(probe::names()))]
    probe: Option<Vec<String>>,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let source = args.source.open_if_given(&config)?;
    let wanted = source.as_ref().map(|_| args.source.topics(&config)).transpose()?;
    let context = args.target.open(&config)?;
    let mut report = Report::default();

    let topics = match source.as_ref().zip(wanted) {
        Some((source, wanted)) => records::list_topics(&mut report, &context, source, &wanted),
        None => {
            report.add(Level::Skip, "source", "no `brokers` are set under [kafka], and no dump is given");
            Vec::new()
        }
    };
    config.routing.learn(&mut topics.iter().map(|topic| &*topic.name));
    let registry = &context.settings.registry;
    if let Some(url) = registry.url()
        && report.passed("registry", context.runtime.block_on(registry.ping())).is_some()
    {
        report.ok("registry", format!("{url} answers"));
    }

    let account = context.runtime.block_on(account::sign_in(&mut report, &context.connection));
    let ddl = account.as_ref().map(|_| Ddl::new(context.session.sql()));
    let sampled = source.filter(|_| !topics.is_empty());
    let samples = sampled.map(|source| args.sampling.read(&context, ddl.as_ref(), &source, &topics));
    let samples = samples.and_then(|samples| report.passed("records", samples)).unwrap_or_default();

    let specs = specs_in_use(&config, &samples);
    let mut held = None;
    if let Some(account) = &account {
        held = context.runtime.block_on(grants::check(&mut report, account, &specs));
        context.runtime.block_on(account.check_warehouse(&mut report, &specs));
    }
    records::check(&mut report, &samples);
    match ddl.zip(held.filter(|held| held.reaches_schemas)) {
        Some((ddl, held)) => check_objects(&mut report, &context, &ddl, &held, &samples),
        None => report.add(Level::Skip, "objects", "the schema cannot be looked at"),
    }
    if let Some(names) = &args.probe {
        match &account {
            Some(account) => {
                let modes: Vec<_> = specs.iter().map(TableSpec::mode).collect();
                let scratch = config.routing.default_spec();
                context.runtime.block_on(probe::run(
                    &mut report,
                    &context,
                    &account.role,
                    &scratch,
                    &modes,
                    names,
                ))?;
            }
            None => report.add(Level::Skip, "probe", "it needs to sign in"),
        }
    }
    report.close()
}

/// One for each table that a run could write to, and for those that are yet to appear.
fn specs_in_use(config: &Config, samples: &BTreeMap<ObjectName, TableSample>) -> Vec<TableSpec> {
    let tables: BTreeSet<_> =
        config.routing.configured_tables().into_iter().chain(samples.keys().cloned()).collect();
    let mut default = config.routing.default_spec();
    let more_may_come = tables.is_empty()
        || config.topics_are_chosen && (samples.is_empty() || !config.kafka.topics.patterns().is_empty());
    if !more_may_come {
        // The default schema still gets the dead letters.
        (default.current, default.history) = (CurrentMode::None, false);
    }
    tables.iter().map(|table| config.routing.route_to(table).spec).chain([default]).collect()
}

/// Finds what exists in Snowflake and would be in a run's way.
fn check_objects(
    report: &mut Report,
    context: &Context,
    ddl: &Ddl,
    held: &grants::Held,
    samples: &BTreeMap<ObjectName, TableSample>,
) {
    let looks = stream::iter(samples.values().filter(|sample| sample.stop.is_none())).map(async |sample| {
        let spec = &sample.route.spec;
        (spec, ddl.observe(spec).await, ddl.plan(spec, sample.first_rows()).await)
    });
    let looks: Vec<_> = context.runtime.block_on(looks.buffered(TABLES_AT_ONCE).collect());
    let (mut statements, mut is_clear) = (0, !looks.is_empty());
    for (spec, observed, planned) in looks {
        if matches!(observed, Ok(Some(_))) {
            is_clear &= held.check_existing(report, spec);
        }
        match planned
            .map_err(|error| error.to_string())
            .and_then(|(steps, problem)| problem.map_or(Ok(steps), Err))
        {
            Ok(steps) => statements += steps.len(),
            Err(problem) => {
                report.fail(&format!("table {}", spec.table.name), problem);
                is_clear = false;
            }
        }
    }
    if is_clear {
        report.ok("objects", format!("nothing is in the way; `snowsink plan` shows the {statements} statement(s) that a run starts with"));
    }
}
