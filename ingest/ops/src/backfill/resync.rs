//! A backfill whose copy then replaces all that came before it, so that `T` equals the source.

use std::path::PathBuf;

use indicatif::HumanCount;
use snowsink_decode::{Key, Shape};
use snowsink_engine::{Route, now_ms};
use snowsink_tables::{Copied, Resync, TableSpec};

use super::Named;
use super::job::{Job, Progress};
use super::load::PartReport;
use crate::database::{DatabaseOptions, DatabaseUrl, SourceTable};
use crate::deployment::Deployment;
use crate::error::{Context, Error, Result, refuse};
use crate::export::ExportOptions;
use crate::part::Part;

/// Above every `__SOURCE_POS`, so that the time alone decides.
const ANY_POSITION: i128 = 10_i128.pow(37);
/// With a key, a time that is this much too early only leaves a few more changes in force.
const USUAL_EXPORT_MS: i64 = 600_000;
const UNCHANGED: &str = "no row was removed";

/// Hears what is about to be done, and fails unless it may be.
pub type Confirm<'a> = &'a dyn Fn(&str) -> Result<()>;

/// The files are together a whole export that was begun at `as_of`, or else when the oldest of them was.
pub fn resync_with_files(
    deployment: &Deployment,
    route: &Route,
    (paths, options): (&[PathBuf], &ExportOptions),
    as_of: Option<jiff::Timestamp>,
    progress: &Progress,
    confirm: Confirm<'_>,
) -> Result<Vec<PartReport>> {
    let (mut job, spec) = (
        Job { lenient: options.lenient, again: true, ..Job::new(deployment, route, progress)? },
        &route.spec,
    );
    deployment.require_changelog(spec)?;
    job.planned.is_whole_copy = job.planned.key == Key::Hash;
    let known = job.planned.columns.clone();
    let (parts, shapes) = job.check_files(paths, options)?;
    let exports = || {
        parts.iter().filter_map(|(part, _)| if let Part::File(export) = part { Some(export) } else { None })
    };
    let written_ms = exports().map(|export| export.written_ms()).min().flatten();
    let Some([taken_ms, ended_ms]) = as_of.map(|time| [time.as_millisecond(); 2]).or(written_ms) else {
        return Err(Error::Usage(
            "a pipe does not tell when the export was begun; give that time with --as-of".into(),
        ));
    };
    if taken_ms > now_ms() {
        refuse!("the export's time is in the future; give the time when it was begun with --as-of");
    }
    let mut fields = deployment.block_on(job.target.ddl.streamed_fields(spec))?;
    if fields.is_empty() {
        fields.extend(known.iter().map(|column| column.field().0.to_owned()));
    }
    let lacks = |shape: &Shape, name: &str| {
        !name.starts_with("__") && shape.columns.iter().all(|it| it.field().0 != name)
    };
    if let Some(name) = fields.iter().find(|name| shapes.iter().any(|shape| lacks(shape, name))) {
        refuse!("the export has no {name}, which would become null in every row; export every column");
    }
    job.refuse_erased("the export", taken_ms)?;
    let resync = deployment.block_on(job.target.ddl.begin_resync(spec, Some(taken_ms)))?;
    // A file that was written over keeps the time when it was first made.
    if ended_ms - taken_ms > if job.planned.is_whole_copy { 0 } else { USUAL_EXPORT_MS }
        && !deployment.block_on(job.target.ddl.begin_resync(spec, Some(ended_ms)))?.replaces_same(&resync)
    {
        refuse!(
            "the table changed between the making of the file and its last write, so its time does not tell which \
             changes the export has; give the time when the export was begun with --as-of"
        );
    }
    let (rows, time) =
        (exports().map(|export| export.rows()).sum(), jiff::Timestamp::from_millisecond(taken_ms));
    confirm(&format!(
        "This makes {} equal the export's {} rows, and removes all others. Changes made since {} still win{}.",
        spec.table,
        HumanCount(rows),
        time.unwrap_or_default(),
        if as_of.is_some() {
            ""
        } else {
            ", which is the time of the file; if the export was begun earlier, use --as-of"
        },
    ))?;
    let position = job.planned.is_whole_copy.then_some(ANY_POSITION);
    replace(
        &job,
        &parts,
        resync,
        Copied { taken_ms, is_time_assumed: as_of.is_none(), position, ..Copied::default() },
    )
}

pub fn resync_with_database(
    deployment: &Deployment,
    route: &Route,
    (url, options): (&DatabaseUrl, &DatabaseOptions),
    progress: &Progress,
    confirm: Confirm<'_>,
) -> Result<Vec<PartReport>> {
    if route.spec.shared {
        return Err(shared(&route.spec));
    }
    let mut job = Job::new(deployment, route, progress)?;
    let (name, is_new) = (&route.spec.table, job.planned.columns.is_empty());
    let (table, shape) = job.check_table(url, options)?;
    let copy = format!("{table}, which has about {} row(s)", HumanCount(table.rows()));
    confirm(&match is_new {
        true => format!("{name} does not exist, so check its name. This creates it from {copy}."),
        false => {
            format!("This makes {name} equal {copy}, and removes all others. Changes made meanwhile win.")
        }
    })?;
    with_table(&mut job, table, &shape)
}

pub(super) fn with_table(
    job: &mut Job<'_>,
    mut table: SourceTable,
    shape: &Shape,
) -> Result<Vec<PartReport>> {
    let spec = &job.route.spec;
    // Whatever the changelog has by now was committed before the copy begins.
    let resync = job.deployment.block_on(job.target.ddl.begin_resync(spec, None))?;
    if resync.is_shared {
        return Err(shared(spec));
    }
    job.planned.is_whole_copy = shape.key == Key::Hash;
    let moment = table.begin_copy(job.planned.is_whole_copy)?;
    // Without a position the time is compared with the connector's, so the earlier clock is the safe one.
    let taken_ms = if moment.position.is_some() { moment.time_ms } else { moment.time_ms.min(now_ms()) };
    let parts = job.parts_of(&table, &table.split()?);
    job.create(shape)?;
    replace(job, &parts, resync, Copied { taken_ms, position: moment.position, ..Copied::default() })
}

fn shared(spec: &TableSpec) -> Error {
    Error::Input(format!(
        "{} takes several topics, and the rows of the others would be removed; resync it with exports of them all",
        spec.table
    ))
}

fn replace(job: &Job<'_>, parts: &[Named<'_>], resync: Resync, copied: Copied) -> Result<Vec<PartReport>> {
    let began_ms = now_ms();
    let reports = job.load(parts, began_ms).context(UNCHANGED)?;
    if let Some(PartReport { name, skipped, rejected, .. }) =
        reports.iter().find(|it| it.skipped + it.rejected > 0)
    {
        refuse!(
            "{UNCHANGED}: {skipped} row(s) of {name} were skipped and {rejected} rejected, so the copy is incomplete"
        );
    }
    let (loads, rows) =
        (began_ms..began_ms + parts.len() as i64, reports.iter().map(|report| report.loaded).sum());
    let copied = Copied { loads, rows, ..copied };
    job.deployment.block_on(job.target.ddl.finish_resync(&job.route.spec, resync, &copied))?;
    job.refresh().map(|()| reports)
}
