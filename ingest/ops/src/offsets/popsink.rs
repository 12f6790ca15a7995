//! Imports the offsets in the changelogs that Popsink has written.

use snowsink_engine::{Offsets, TopicPartition};
use snowsink_tables::CurrentMode;
use snowsink_tables::queries::changelog::TopicRows;

use super::import::{ImportOptions, Imported};
use super::survey::{Survey, TopicPositions};
use crate::error::{Context, Result, refuse};

/// How many of a partition's last offsets are read to see whether its records have a key.
const SAMPLE: i64 = 100;

impl Survey<'_> {
    /// With `take_over`, each of Popsink's dynamic tables is replaced when the table's next row comes.
    pub fn import_popsink(&self, take_over: bool, options: &ImportOptions) -> Result<Imported> {
        let mut inherited = Vec::new();
        for surveyed in &self.topics {
            if !last_offsets(self, surveyed)?.is_empty() {
                check(self, surveyed)?;
                inherited.push(&surveyed.route.spec);
            }
        }
        let imported = self.import(options, || {
            let each = self.topics.iter().map(|surveyed| last_offsets(self, surveyed));
            Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        })?;

        inherited.retain(|spec| spec.current != CurrentMode::None);
        if take_over && !options.dry_run {
            for spec in &inherited {
                self.deployment.block_on(self.deployment.ddl.adopt(spec))?;
            }
        }
        Ok(Imported { left_dynamic_tables: !take_over && !inherited.is_empty(), ..imported })
    }
}

fn last_offsets(survey: &Survey, surveyed: &TopicPositions) -> Result<Offsets> {
    let (deployment, spec, topic) = (survey.deployment, &surveyed.route.spec, &surveyed.topic.name);
    let offsets = match deployment.block_on(TopicRows::of_popsink(&deployment.sql, spec).last_offsets()) {
        Err(error) if error.is_missing() => return Ok(Offsets::new()),
        offsets => offsets.context(format!("cannot read the offsets in {}", spec.changelog()))?,
    };
    Ok(offsets
        .into_iter()
        .map(|((partition, _), last)| (TopicPartition::new(topic, partition), last))
        .collect())
}

/// Refuses a changelog that snowsink cannot go on with.
fn check(survey: &Survey, surveyed: &TopicPositions) -> Result<()> {
    let (spec, topic) = (&surveyed.route.spec, &surveyed.topic.name);
    if survey.topics.iter().any(|other| other.route.spec.table == spec.table && other.topic.name != *topic) {
        refuse!(
            "several topics go to {}, and Popsink's rows do not say which they came from; nothing was set. Use \
             `snowsink offsets set`",
            spec.table
        );
    }
    let decode = &surveyed.route.decode;
    if !decode.key.is_empty()
        || decode.columns.iter().any(|(_, rule)| rule.key)
        || spec.current == CurrentMode::None
    {
        return Ok(());
    }
    let mut keyed = None;
    for partition in &surveyed.topic.partitions {
        survey.source.for_each(partition, partition.end - SAMPLE..partition.end, |record| {
            keyed = keyed.max(Some(record.key.is_some()));
        })?;
        if keyed == Some(true) {
            return Ok(());
        }
    }
    let doubt = if keyed.is_some() { "has no key" } else { "has no record left that shows a key" };
    refuse!(
        "the topic {topic} {doubt}, so {} would be merged on __HASH. snowsink's hash differs from Popsink's, and \
         no old row would ever match its delete; nothing was set. Set the table's `key`, or leave the topic out \
         with `--topics` and load it into a new table from a snapshot",
        spec.table
    )
}
