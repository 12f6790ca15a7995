//! A dump as a source. It is read in passes, and a partition that rewinds joins the next one.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;

use super::lines::{DumpReader, DumpRecord};
use crate::batch::DeadLetter;
use crate::file::copy_if_piped;
use crate::source::api::{
    Events, Item, OpenSource, PartitionId, PartitionMetadata, RecordSource, Reply, SourceAdmin, SourceEvent,
    Subscription,
};
use crate::source::error::SourceError;
use crate::source::payloads::add_payloads_from;
use crate::source::topics::Topics;
use crate::token::{GroupOffset, LogIdentity};
use crate::topic::{Offsets, TopicPartition};

const RECORDS_PER_POLL: usize = 256;

/// A dump that can be read any number of times.
#[derive(Clone)]
pub struct Dump {
    name: PathBuf,
    copy: Option<Arc<NamedTempFile>>,
}

impl Dump {
    /// `-` is standard input.
    pub fn new(path: &Path) -> Result<Self, SourceError> {
        let copy = copy_if_piped(path)
            .map_err(|error| SourceError::Dump { path: path.into(), cause: error.to_string() })?;
        Ok(Self { name: path.into(), copy: copy.map(Arc::new) })
    }

    pub fn read(&self) -> Result<DumpReader, SourceError> {
        DumpReader::open(self.copy.as_deref().map_or(&self.name, NamedTempFile::path), &self.name)
    }

    /// Checks every line, and finds each partition's offsets. No topics means all of them.
    pub fn ranges(&self, topics: &Topics) -> Result<HashMap<TopicPartition, Range<i64>>, SourceError> {
        let (mut reader, mut ranges) = (self.read()?, HashMap::new());
        while let Some(DumpRecord { at, offset, .. }) = reader.next_record()? {
            let end =
                std::mem::replace(&mut ranges.entry(at.clone()).or_insert(offset..offset).end, offset + 1);
            if offset < end {
                return Err(reader.error(format!(
                    "offset {offset} of {at} comes after offset {}. Sort the dump by offset and remove repeats",
                    end - 1
                )));
            }
        }
        let held_records = !ranges.is_empty();
        ranges.retain(|at, _| topics.is_empty() || topics.matches(&at.topic));
        if held_records && ranges.is_empty() {
            return Err(SourceError::Settings(format!(
                "no topic in {} matches the topics asked for",
                self.name.display()
            )));
        }
        Ok(ranges)
    }
}

pub fn open(path: &Path, subscription: &Subscription, events: &Events) -> Result<OpenSource, SourceError> {
    let dump = Dump::new(path)?;
    let ranges = dump.ranges(&subscription.topics)?;
    let partitions = subscription.select(ranges.keys().cloned().collect());
    let until = Some(partitions.iter().map(|at| (at.clone(), ranges[at].end)).collect());
    events(SourceEvent::Assigned(partitions));
    let sources = vec![Box::new(DumpSource::new(dump.clone())) as _];
    Ok(OpenSource { sources, admin: Arc::new(DumpAdmin { dump, ranges }), until })
}

struct Wanted {
    id: PartitionId,
    /// False until a pass comes that has not gone past the first wanted offset.
    in_this_pass: bool,
}

struct DumpSource {
    dump: Dump,
    pass: Option<DumpReader>,
    /// The last offset of each partition that this pass has read.
    passed: Offsets,
    wanted: HashMap<TopicPartition, Wanted>,
}

impl DumpSource {
    fn new(dump: Dump) -> Self {
        Self { dump, pass: None, passed: Offsets::new(), wanted: HashMap::new() }
    }
}

impl RecordSource for DumpSource {
    fn start(&mut self, id: PartitionId, at: &TopicPartition, from: Option<i64>) -> Result<(), SourceError> {
        let in_this_pass = self.passed.get(at).is_none_or(|passed| Some(*passed) < from);
        self.wanted.insert(at.clone(), Wanted { id, in_this_pass });
        Ok(())
    }

    fn stop(&mut self, at: &TopicPartition) {
        self.wanted.remove(at);
    }

    fn poll(&mut self, deliver: &mut dyn FnMut(PartitionId, Item<'_>)) -> Result<bool, SourceError> {
        if self.wanted.is_empty() {
            return Ok(false);
        }
        let pass = match &mut self.pass {
            Some(pass) if self.wanted.values().any(|wanted| wanted.in_this_pass) => pass,
            stale => {
                self.passed.clear();
                self.wanted.values_mut().for_each(|wanted| wanted.in_this_pass = true);
                stale.insert(self.dump.read()?)
            }
        };
        for read in 0..RECORDS_PER_POLL {
            let Some(record) = pass.next_record()? else {
                // A partition stops at its last record, so by the next call none is waiting for this pass.
                return if read > 0 {
                    Ok(true)
                } else {
                    Err(pass.error("the dump changed while it was read"))
                };
            };
            if let Some(wanted) = self.wanted.get(&record.at).filter(|wanted| wanted.in_this_pass) {
                deliver(wanted.id, Item::Record(&record.as_record(), &record.headers, &[]));
            }
            self.passed.insert(record.at, record.offset);
        }
        Ok(true)
    }
}

struct DumpAdmin {
    dump: Dump,
    ranges: HashMap<TopicPartition, Range<i64>>,
}

impl SourceAdmin for DumpAdmin {
    fn metadata(&self, at: &TopicPartition, reply: Reply<Result<PartitionMetadata, SourceError>>) {
        let of_topic = self.ranges.keys().filter(|other| other.topic == at.topic);
        let partitions = of_topic.map(|other| other.partition as u32 + 1).max().unwrap_or(0);
        let range = |partition| self.ranges.get(&TopicPartition { partition, ..at.clone() });
        let beginnings =
            (0..partitions as i32).map(|partition| range(partition).map_or(0, |it| it.start)).collect();
        reply(Ok(PartitionMetadata { identity: LogIdentity::dump(), partitions, group: None, beginnings }));
    }

    fn identify(&self, _: &Arc<str>, reply: Reply<Option<LogIdentity>>) {
        reply(Some(LogIdentity::dump()));
    }

    fn add_payloads(&self, at: &TopicPartition, letters: Vec<DeadLetter>, reply: Reply<Vec<DeadLetter>>) {
        let source = DumpSource::new(self.dump.clone());
        add_payloads_from(|| Ok(source), at.clone(), letters, reply);
    }

    fn commit(&self, _: &TopicPartition, _: GroupOffset) {}

    fn close(&self) {}
}
