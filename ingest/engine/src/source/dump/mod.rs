//! A dump as a source. It is read in passes, and a partition that rewinds joins the next one.

mod lines;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossbeam_channel::Sender;
pub use lines::{DumpReader, DumpRecord, OwnedHeaders};
use tempfile::NamedTempFile;

use super::{Item, Opened, RecordSource, Reply, SourceAdmin, SourceMetadata, TopicPartition, Topics};
use crate::file::copy_if_piped;
use crate::inbox::{Inbox, Offsets, PartitionId};
use crate::partition::GroupOffset;
use crate::settings::Settings;
use crate::token::LogIdentity;

const RECORDS_PER_POLL: usize = 256;

/// A dump that can be read any number of times.
pub struct Dump {
    name: PathBuf,
    copy: Option<NamedTempFile>,
}

impl Dump {
    /// `-` is standard input.
    pub fn new(path: &Path) -> Result<Self, String> {
        let copy = copy_if_piped(path)
            .map_err(|error| format!("cannot read the dump {}: {error}", path.display()))?;
        Ok(Self { name: path.into(), copy })
    }

    pub fn read(&self) -> Result<DumpReader, String> {
        DumpReader::open(self.copy.as_ref().map_or(&self.name, NamedTempFile::path), &self.name)
    }

    /// Checks every line, and finds where each partition ends. No topics means all of them.
    pub fn ends(&self, topics: &Topics) -> Result<Offsets, String> {
        let (mut reader, mut ends) = (self.read()?, Offsets::new());
        while let Some(DumpRecord { at, offset, .. }) = reader.next_record()? {
            if let Some(end) = ends.insert(at.clone(), offset + 1).filter(|end| offset < *end) {
                return Err(reader.error(format!(
                    "offset {offset} of {at} comes after offset {}. Sort the dump by offset and remove repeats",
                    end - 1
                )));
            }
        }
        let held_records = !ends.is_empty();
        ends.retain(|at, _| topics.is_empty() || topics.matches(&at.topic));
        if held_records && ends.is_empty() {
            return Err(format!("no topic in {} matches the topics asked for", self.name.display()));
        }
        Ok(ends)
    }
}

pub(crate) fn open(path: &Path, settings: &Settings, inbox: &Sender<Inbox>) -> Result<Opened, String> {
    let dump = Dump::new(path)?;
    let mut ends = dump.ends(&settings.kafka.topics)?;
    ends.retain(|at, _| settings.dead_letter_topic.as_deref() != Some(&at.topic));
    settings.router.learn(&mut ends.keys().map(|at| &*at.topic));
    let mut partitions: Vec<_> = ends.keys().cloned().collect();
    partitions.sort();
    drop(inbox.send(Inbox::Ends(ends.clone())));
    drop(inbox.send(Inbox::Assigned(partitions.clone())));
    let feed = DumpFeed { dump, pass: None, passed: Offsets::new(), wanted: HashMap::new() };
    Ok(Opened {
        feeds: vec![Box::new(feed)],
        catalog: Arc::new(DumpCatalog { partitions }),
        until: Some(ends),
    })
}

struct Wanted {
    lane: PartitionId,
    /// False until a pass comes that has not gone past the first wanted offset.
    in_this_pass: bool,
}

struct DumpFeed {
    dump: Dump,
    pass: Option<DumpReader>,
    /// The last offset of each partition that this pass has read.
    passed: Offsets,
    wanted: HashMap<TopicPartition, Wanted>,
}

impl RecordSource for DumpFeed {
    fn start(&mut self, lane: PartitionId, at: &TopicPartition, from: Option<i64>) -> Result<(), String> {
        let in_this_pass = self.passed.get(at).is_none_or(|passed| Some(*passed) < from);
        self.wanted.insert(at.clone(), Wanted { lane, in_this_pass });
        Ok(())
    }

    fn stop(&mut self, at: &TopicPartition) {
        self.wanted.remove(at);
    }

    fn poll(&mut self, deliver: &mut dyn FnMut(PartitionId, Item<'_>)) -> Result<bool, String> {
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
                deliver(wanted.lane, Item::Record(&record.as_record(), &record.headers, &[]));
            }
            self.passed.insert(record.at, record.offset);
        }
        Ok(true)
    }
}

struct DumpCatalog {
    partitions: Vec<TopicPartition>,
}

impl SourceAdmin for DumpCatalog {
    fn facts(&self, at: &TopicPartition, reply: Reply<Result<SourceMetadata, String>>) {
        let partitions =
            self.partitions.iter().filter(|other| other.topic == at.topic).map(|other| other.partition);
        reply(Ok(SourceMetadata {
            identity: LogIdentity::dump(),
            partitions: partitions.collect(),
            group: None,
        }));
    }

    fn identify(&self, _: &Arc<str>, reply: Reply<Option<LogIdentity>>) {
        reply(Some(LogIdentity::dump()));
    }

    fn commit(&self, _: &TopicPartition, _: GroupOffset) {}

    fn close(&self) {}
}
