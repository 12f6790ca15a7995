//! What the parts of one backfill share, and the check that each passes before any is loaded.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use snowsink_decode::{Column, Key, Shape};
use snowsink_engine::Route;
use snowsink_engine::target::Target;
use snowsink_tables::Keyless;

use crate::deployment::Deployment;
use crate::error::{Result, refuse};
use crate::export::{self, Destination, Export};

#[derive(Default)]
pub struct Progress {
    /// The rows of the files checked so far, or about as many as the source table has.
    pub rows: AtomicU64,
    pub rows_done: AtomicU64,
    pub is_loading: AtomicBool,
    pub is_refreshing: AtomicBool,
}

pub struct Job<'a> {
    pub deployment: &'a Deployment,
    pub target: Arc<Target>,
    pub route: &'a Route,
    pub lenient: bool,
    /// Load files even if they have been loaded before.
    pub again: bool,
    pub progress: &'a Progress,
    /// The table, with the columns that the files add.
    pub planned: Destination,
    pub warned: Mutex<HashSet<String>>,
}

impl<'a> Job<'a> {
    pub fn new(deployment: &'a Deployment, route: &'a Route, progress: &'a Progress) -> Result<Self> {
        let target = Arc::new(deployment.target()?);
        if let Some(refusal) = &route.refusal {
            refuse!("{refusal}");
        }
        let planned = deployment.block_on(export::destination(&target.ddl, route))?;
        Ok(Self {
            deployment,
            target,
            route,
            lenient: false,
            again: false,
            progress,
            planned,
            warned: Mutex::default(),
        })
    }

    pub fn warn(&self, part: &dyn Display, warning: &str) {
        if self.warned.lock().insert(warning.into()) {
            tracing::warn!("{part}: {warning}");
        }
    }

    /// Finds the file's columns. Text is read to its end, since a corrected file would be a new one. `None` if
    /// it has no row.
    pub fn check(&mut self, export: &Export) -> Result<Option<Arc<Shape>>> {
        let name = &export.name.display();
        export.warnings().iter().for_each(|warning| self.warn(name, warning));
        let mut shape = None;
        for next in export.read(0, &self.planned, self.target.settings.tuning.batch_bytes)? {
            let next = next?;
            shape = (next.batch.rows.num_rows() > 0).then_some(next.batch.shape).or(shape);
            if shape.is_some() && (self.lenient || !export.is_text()) {
                break;
            }
        }
        let Some(shape) = shape else {
            self.warn(name, "there is no row to load");
            return Ok(None);
        };
        let is_merged = shape.key == Key::Hash && self.route.spec.keyless != Keyless::Collapse;
        if is_merged && !self.planned.columns.is_empty() && !self.planned.is_whole_copy {
            self.warn(name, "without a key, a row that is the same as one that the stream has brought is taken for that one");
        }
        self.plan(name, &shape, export.is_text());
        Ok(Some(shape))
    }

    /// Adds a part's columns to those planned, and warns of how they differ from the table's.
    pub fn plan(&mut self, part: &dyn Display, shape: &Shape, is_text: bool) {
        let known = &self.planned.columns;
        let is_new = |column: &&Column| known.iter().all(|other| other.name != column.name);
        let new: Vec<Column> = shape.columns.iter().filter(is_new).cloned().collect();
        if !new.is_empty() && (is_text || !known.is_empty()) {
            let names: Vec<_> = new.iter().map(|column| format!("{} {}", column.name, column.ty)).collect();
            let basis = match is_text {
                true => ". A type that is not declared under `columns` is taken from the values",
                false => "",
            };
            self.warn(part, &format!("the table gains {}{basis}", names.join(", ")));
        }
        let is_lacking =
            |name: &&str| !name.starts_with("__") && shape.columns.iter().all(|it| it.field().0 != *name);
        let mut lacking: Vec<_> = known.iter().map(|column| column.field().0).filter(is_lacking).collect();
        lacking.dedup();
        if !lacking.is_empty() {
            let keyless =
                if shape.key == Key::Hash { ", so that later changes may not match them" } else { "" };
            self.warn(
                part,
                &format!("there is no {}, which stays null in these rows{keyless}", lacking.join(", ")),
            );
        }
        self.planned.columns.extend(new);
    }
}
