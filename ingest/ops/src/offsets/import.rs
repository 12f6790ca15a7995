//! Goes on where another sink has stopped, once its offsets are seen to stand still.

use std::time::Duration;

use snowsink_engine::Offsets;

use super::moves::{self, MoveOptions, Moved};
use super::survey::{Survey, TopicPositions};
use crate::error::{Result, refuse};

pub struct ImportOptions {
    /// Starts a partition that has records, but no offset to import, at its earliest record.
    pub missing_from_earliest: bool,
    /// The other sink's offsets must stand still for this long.
    pub settle: Duration,
    pub dry_run: bool,
}

pub struct Imported {
    pub moved: Vec<Moved>,
    /// How many partitions keep the position that snowsink has for them.
    pub kept: usize,
    /// The other sink has dynamic tables that were not taken over.
    pub left_dynamic_tables: bool,
}

impl Survey<'_> {
    /// `last_offsets` reads the last offset that the other sink has loaded of each partition.
    pub(super) fn import(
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
            tracing::info!("waiting {} s to see that the offsets stand still", options.settle.as_secs());
            std::thread::sleep(options.settle);
            let later = last_offsets()?;
            if let Some(at) = wanted.keys().find(|at| later.get(at) != loaded.get(at)) {
                refuse!("the other sink is still loading {at}; stop it first. Nothing was set");
            }
        }
        let moved =
            moves::make(self, &wanted, &MoveOptions { dry_run: options.dry_run, ..MoveOptions::default() })?;
        Ok(Imported { moved, kept, left_dynamic_tables: false })
    }
}
