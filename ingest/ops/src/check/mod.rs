//! Tries all that a run needs, and gives the fix for each failure. Only the probes change anything.

mod account;
mod connector;
mod probe;
mod records;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use snowsink_engine::source::Topics;
use snowsink_snowflake::ObjectName;
use snowsink_tables::{CurrentMode, TableSpec};

pub use self::connector::check as connector;
pub use self::probe::{Checked, names as probe_names};
pub use self::report::{Entry, Level, Report};
use crate::deployment::{Deployment, TABLES_AT_ONCE};
use crate::sample::{self, TableSample};
use crate::source::Source;

/// `source` comes with the topics that a run would read, of whose partitions `sample_size` records are read at
/// each end. `topics_are_chosen` says whether the configuration or the command line names any.
pub fn run(
    deployment: &Deployment,
    source: Option<&(Source, Topics)>,
    sample_size: u32,
    topics_are_chosen: bool,
    report: &mut Report,
) -> Checked {
    let topics = match source {
        Some((source, wanted)) => records::list_topics(report, deployment, source, wanted),
        None => {
            report.add(Level::Skip, "source", "no `brokers` are set under [kafka], and no dump is given");
            Vec::new()
        }
    };
    let registry = &deployment.settings.registry;
    if let Some(url) = registry.url()
        && report.passed("registry", deployment.block_on(registry.ping())).is_some()
    {
        report.ok("registry", format!("{url} answers"));
    }

    let account = deployment.block_on(account::sign_in(report, &deployment.connection));
    let ddl = account.is_some().then_some(&deployment.ddl);
    let sampled = source.filter(|_| !topics.is_empty());
    let samples = sampled.map(|(source, _)| sample::read(deployment, ddl, source, &topics, sample_size));
    let samples = samples.and_then(|samples| report.passed("records", samples)).unwrap_or_default();

    let specs = specs_in_use(deployment, &samples, topics_are_chosen);
    let mut held = None;
    if let Some(account) = &account {
        held = deployment.block_on(account.check_grants(report, &specs));
        deployment.block_on(account.check_warehouses(report, &specs));
    }
    records::check(report, &samples);
    match held.filter(|held| held.reaches_schemas) {
        Some(held) => {
            check_retention(report, deployment, &specs);
            check_objects(report, deployment, &held, &samples);
        }
        None => report.add(Level::Skip, "objects", "the schema cannot be looked at"),
    }
    Checked { role: account.map(|account| account.role), specs }
}

/// One for each table that a run could write to, and for those that are yet to appear.
fn specs_in_use(
    deployment: &Deployment,
    samples: &BTreeMap<ObjectName, TableSample>,
    topics_are_chosen: bool,
) -> Vec<TableSpec> {
    let tables: BTreeSet<_> =
        deployment.router.configured_tables().into_iter().chain(samples.keys().cloned()).collect();
    let mut default = deployment.router.default_spec();
    let more_may_come = tables.is_empty()
        || topics_are_chosen
            && (samples.is_empty() || !deployment.settings.kafka.topics.patterns().is_empty());
    if !more_may_come {
        // The default schema still gets the dead letters.
        (default.current, default.history) = (CurrentMode::None, false);
    }
    tables.iter().map(|table| deployment.router.route_to(table).spec).chain([default]).collect()
}

/// A run tries to raise the retention, but only trying tells whether the account's edition allows it.
fn check_retention(report: &mut Report, deployment: &Deployment, specs: &[TableSpec]) {
    let dynamic = specs.iter().filter(|spec| spec.mode().is_dynamic());
    let problems = stream::iter(dynamic).map(|spec| deployment.ddl.retention_problem(spec));
    for problem in deployment.block_on(problems.buffered(TABLES_AT_ONCE).collect::<Vec<_>>()) {
        if let Some(problem) = report.passed("retention", problem).flatten() {
            report.fail("retention", problem);
        }
    }
}

/// Finds what exists in Snowflake and would be in a run's way.
fn check_objects(
    report: &mut Report,
    deployment: &Deployment,
    held: &account::RoleGrants,
    samples: &BTreeMap<ObjectName, TableSample>,
) {
    let looks = stream::iter(samples.values().filter(|sample| sample.stop.is_none())).map(async |sample| {
        let spec = &sample.route.spec;
        (spec, deployment.ddl.observe(spec).await, deployment.ddl.plan(spec, sample.first_rows()).await)
    });
    let looks: Vec<_> = deployment.block_on(looks.buffered(TABLES_AT_ONCE).collect());
    let (mut statements, mut is_clear) = (0, !looks.is_empty());
    for (spec, observed, planned) in looks {
        if matches!(observed, Ok(Some(_))) {
            is_clear &= held.check_existing(report, spec);
        }
        let (steps, problem) = planned.unwrap_or_else(|error| (Vec::new(), Some(error.to_string())));
        statements += steps.len();
        if let Some(problem) = problem {
            report.fail(&format!("table {}", spec.table.name), problem);
            is_clear = false;
        }
    }
    if is_clear {
        report.ok("objects", format!("nothing is in the way; `snowsink plan` shows the {statements} statement(s) that a run starts with"));
    }
}
