//! A backfill that reads the source table itself.

use std::sync::atomic::Ordering::Relaxed;

use snowsink_decode::{Key, Shape};
use snowsink_engine::target::{Channel, Snowflake, Uncommitted};
use snowsink_engine::{Fault, Route, now_ms};

use super::job::{Job, Progress};
use super::load::{PartReport, began_ms};
use super::{Named, resync};
use crate::database::{DatabaseOptions, DatabaseUrl, MAX_RANGES, Ranges, SourceTable, check_migrations};
use crate::deployment::{Deployment, with_retry};
use crate::error::Result;
use crate::part::Part;

/// Goes on after an earlier load of the same table, unless `again`.
pub fn from_database(
    deployment: &Deployment,
    route: &Route,
    (url, options): (&DatabaseUrl, &DatabaseOptions),
    again: bool,
    progress: &Progress,
) -> Result<Vec<PartReport>> {
    let mut job = Job::new(deployment, route, progress)?;
    let (table, shape) = job.check_table(url, options)?;
    // Only a place in the log tells a copied row from the same row in the stream, which is what a resync has.
    if shape.key == Key::Hash && !route.spec.shared {
        return resync::with_table(&mut job, table, &shape);
    }
    let earlier = match again || !table.has_ranges() {
        true => None,
        false => deployment.block_on(with_retry(async || job.earlier_ranges(&table).await))?,
    };
    let (began_ms, ranges) = match earlier {
        Some(earlier) => earlier,
        None => (now_ms(), table.split()?),
    };
    job.create(&shape)?;
    let reports = job.load(&job.parts_of(&table, &ranges), began_ms)?;
    job.refresh().map(|()| reports)
}

impl Job<'_> {
    /// Changes nothing.
    pub(super) fn check_table(
        &mut self,
        url: &DatabaseUrl,
        options: &DatabaseOptions,
    ) -> Result<(SourceTable, Shape)> {
        let table = SourceTable::open(self.deployment, self.route, url, options, &mut self.planned)?;
        let shape = table.shape(&self.planned)?;
        let streamed = self.deployment.block_on(self.target.ddl.streamed_fields(&self.route.spec))?;
        check_migrations(&shape.columns, &self.planned, &streamed).map_err(|error| table.error(error))?;
        self.plan(&table, &shape, false);
        self.progress.rows.store(table.rows(), Relaxed);
        Ok((table, shape))
    }

    /// Makes the objects, which an empty table gets too.
    pub(super) fn create(&self, shape: &Shape) -> Result<()> {
        let key = if self.planned.key == Key::Unknown { shape.key.clone() } else { Key::Unknown };
        let shape = Shape { key, ..shape.clone() };
        self.deployment
            .block_on(with_retry(async || self.target.ensure(self.route, "", &shape, Some(0)).await))?;
        Ok(())
    }

    pub(super) fn parts_of<'t>(&self, table: &'t SourceTable, ranges: &Ranges) -> Vec<Named<'t>> {
        let names = (0..).map(|range| self.channel_name(&table.fingerprint(), range));
        Part::of_table(table, ranges).into_iter().zip(names).collect()
    }

    /// When the table's latest load began, and its ranges.
    async fn earlier_ranges(&self, table: &SourceTable) -> Result<Option<(i64, Ranges)>, Fault> {
        let (spec, mut loads) = (&self.route.spec, Vec::new());
        if self.target.ddl.observe(spec).await?.is_none() {
            return Ok(None);
        }
        let names =
            Vec::from_iter((0..MAX_RANGES).map(|range| self.channel_name(&table.fingerprint(), range)));
        let existing = self.target.statuses(&spec.pipe(), &names).await?;
        for (name, range) in names.iter().zip(0..).filter(|(name, _)| existing.contains_key(*name)) {
            // A load that was killed may have rows on their way.
            let channel = Channel::open(&*self.target, spec.pipe(), name.clone(), Uncommitted::Await).await?;
            let Some(token) = channel.committed() else { continue };
            loads.extend(
                began_ms(token).map(|ms| (ms - range, token.bookmark.as_deref().and_then(Ranges::parse))),
            );
        }
        let latest = loads.into_iter().max_by_key(|(began_ms, _)| *began_ms);
        let latest = latest.and_then(|(began_ms, bookmark)| Some((began_ms, bookmark?.0)));
        Ok(latest.filter(|(_, ranges)| ranges.key == table.one_range().key))
    }
}
