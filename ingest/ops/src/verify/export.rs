//! The current state against an export of the source, or the source itself.
//! Memory holds 17 bytes for each of the export's rows:
//! digests of its key and its values, and what became of it. A second reading describes those that differ.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use indicatif::HumanCount;
use snowsink_decode::meta::{self, HASH};
use snowsink_engine::Route;
use snowsink_tables::Keyless;
use snowsink_tables::queries::current;

use super::Options;
use super::report::Report;
use super::values::{Fields, Row, contrast, identify, is_delete, offset_of};
use crate::database::SourceTable;
use crate::deployment::Deployment;
use crate::error::{Result, refuse};
use crate::export::{Destination, Export, Place, destination};
use crate::part::Part;

const BATCH_BYTES: usize = 2 << 20;
const COUNT: &str = "__COUNT";

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Unseen,
    Matched,
    Differs,
}

/// What of a row is compared.
struct Projection<'a> {
    key: &'a [String],
    /// The fields that the export has.
    fields: HashSet<String>,
}

impl Projection<'_> {
    /// Returns the digests of its key and of its values.
    fn apply(&self, row: &mut Row) -> (u64, u64) {
        fn digest(value: impl Hash) -> u64 {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            hasher.finish()
        }
        row.retain(|name, _| {
            self.fields.contains(&**name)
                || &**name == meta::MEMBER && self.key.iter().any(|it| it == meta::MEMBER)
        });
        let key: Vec<_> = self.key.iter().map(|name| row.get(name.as_str())).collect();
        // A keyless row goes by its values and not by `__HASH`, which tells two spellings of a document apart.
        (if self.key == [HASH] { digest(&*row) } else { digest(key) }, digest(&*row))
    }
}

struct Reading<'a> {
    exports: Vec<Part<'a>>,
    destination: Destination,
    fields: Fields,
    projection: Projection<'a>,
}

impl Reading<'_> {
    /// Returns the number of rows that were skipped.
    fn each(&mut self, mut visit: impl FnMut(&Part<'_>, i64, Row, (u64, u64))) -> Result<u64> {
        let mut skipped = 0;
        for export in &self.exports {
            export.read(&Place::default(), &self.destination, BATCH_BYTES, &mut |next| {
                skipped += next.skipped;
                self.projection
                    .fields
                    .extend(next.batch.shape.columns.iter().map(|column| column.field().0.to_owned()));
                for mut row in self.fields.decoded(&next.batch) {
                    let number = offset_of(&row) + 1;
                    let digests = self.projection.apply(&mut row);
                    visit(export, number, row, digests);
                }
                true
            })?;
        }
        Ok(skipped)
    }
}

pub fn compare_export(
    deployment: &Deployment,
    route: &Route,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let (Deployment { ddl, sql, runtime, .. }, spec) = (deployment, &route.spec);
    let Some(latest) = runtime.block_on(ddl.latest(spec))? else {
        refuse!("{} has no rows yet", spec.changelog())
    };
    let mut destination = runtime.block_on(destination(ddl, route))?;
    let open = |url| SourceTable::open(deployment, route, &url, &options.database, &mut destination);
    let table = options.url()?.map(open).transpose()?;
    let open = |file: &std::path::PathBuf| {
        let export = Export::open(file, &destination, &options.export)?;
        export.warnings().iter().for_each(|it| tracing::warn!("{}", export.error(it)));
        Ok(Part::File(export))
    };
    let (exports, name, copy) = match &table {
        Some(table) => {
            (Part::of_table(table, &table.one_range()), "database = current state", "the database")
        }
        None => {
            (options.against.iter().map(open).collect::<Result<_>>()?, "export = current state", "the export")
        }
    };
    let (key, fields) = (latest.key.as_slice(), Fields::new(&destination.columns, &route.decode));
    let mut reading =
        Reading { exports, destination, fields, projection: Projection { key, fields: HashSet::new() } };

    let mut digests = Vec::new();
    let skipped = reading.each(|_, _, _, of_row| digests.push(of_row))?;
    digests.sort_unstable();
    let comparison = report.of(&spec.table, name);
    comparison.rows = digests.len() as u64;
    if skipped > 0 {
        comparison.note("row(s) of the export skipped", skipped);
    }
    let all_fields: HashSet<_> = reading.destination.columns.iter().map(|column| column.field().0).collect();
    if digests.is_empty() {
        reading.projection.fields.extend(all_fields.iter().map(|name| name.to_string()));
    }
    let lacking = all_fields.iter().filter(|name| !reading.projection.fields.contains(**name)).count();
    if lacking > 0 {
        comparison.note("column(s) not in the export", lacking as u64);
    }

    let (mut outcomes, mut differing) = (vec![Outcome::Unseen; digests.len()], HashMap::new());
    let has_copies = key == [HASH] && spec.keyless == Keyless::Copies;
    let places_of = |of_key: u64| {
        digests.partition_point(|it| it.0 < of_key)..digests.partition_point(|it| it.0 <= of_key)
    };
    runtime.block_on(current::read_pages(&spec.client(sql), spec, &latest, |page| {
        for mut row in reading.fields.stored(page) {
            if is_delete(&row) {
                continue;
            }
            let copies = row.get(COUNT).and_then(|copies| copies.parse::<usize>().ok());
            let (of_key, of_values) = reading.projection.apply(&mut row);
            let mut places = places_of(of_key);
            if places.is_empty() {
                comparison.differ(1, || format!("the row {} is not in {copy}", identify(&row, key)));
            } else if has_copies {
                // Each copy in the table stands for one in the export, and they are taken from the front.
                let taken = outcomes[places.clone()].partition_point(|outcome| *outcome != Outcome::Unseen);
                places = places.start + taken..places.end.min(places.start + taken + 1);
                if places.is_empty() {
                    comparison
                        .differ(1, || format!("the table has a copy too many of {}", identify(&row, key)));
                }
            } else if key != [HASH] && outcomes[places.start] != Outcome::Unseen {
                comparison.differ(1, || format!("the row {} is in the table twice", identify(&row, key)));
                continue;
            } else if let Some(copies) = copies.filter(|copies| *copies != places.len()) {
                let exported = HumanCount(places.len() as u64);
                comparison.differ(1, || {
                    format!("the row {} has {COUNT} {copies}, and {copy} has {exported}", identify(&row, key))
                });
            }
            for at in places {
                outcomes[at] = if digests[at].1 == of_values { Outcome::Matched } else { Outcome::Differs };
                if outcomes[at] == Outcome::Differs && differing.len() < comparison.show {
                    differing.insert(of_key, row.clone());
                }
            }
        }
    }))?;

    let (mut unshown, mut seen) = (0, HashMap::new());
    if outcomes.iter().any(|outcome| *outcome != Outcome::Matched) {
        reading.each(|export, number, row, of_row| {
            let place = || format!("the row {} ({export} row {number})", identify(&row, key));
            let mut places = places_of(of_row.0);
            let at = match has_copies {
                true => places.nth(*seen.entry(of_row.0).and_modify(|copies| *copies += 1).or_insert(0)),
                false => places.find(|at| digests[*at] == of_row),
            };
            match (at.map(|at| outcomes[at]), differing.get(&of_row.0)) {
                (Some(Outcome::Matched), _) => {}
                (Some(Outcome::Differs), None) => unshown += 1,
                (Some(Outcome::Differs), Some(stored)) => comparison.differ(1, || {
                    format!("{} differs: {}", place(), contrast([stored, &row], ["the table", copy]))
                }),
                _ => comparison.differ(1, || format!("{} is missing from the table", place())),
            }
        })?;
    }
    if unshown > 0 {
        comparison.differ(unshown, || format!("{} more rows differ", HumanCount(unshown)));
    }
    Ok(())
}
