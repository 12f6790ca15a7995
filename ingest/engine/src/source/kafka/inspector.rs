//! Answers the partitions' questions about topics, many with one request.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::cluster::Cluster;
use crate::source::api::{PartitionMetadata, Reply};
use crate::source::error::SourceError;
use crate::token::LogIdentity;
use crate::topic::TopicPartition;

/// Questions gather for at least this long after the last request.
const SPACING: Duration = Duration::from_millis(20);
const SPACING_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub enum Question {
    Metadata(TopicPartition, Reply<Result<PartitionMetadata, SourceError>>),
    Identity(Arc<str>, Reply<Option<LogIdentity>>),
    Close,
}

pub fn run(cluster: &Cluster, questions: &Receiver<Question>) {
    let mut open = Vec::new();
    let mut not_before = Instant::now();
    loop {
        match questions.recv_deadline(if open.is_empty() {
            Instant::now() + Duration::from_secs(1)
        } else {
            not_before
        }) {
            Ok(Question::Close) | Err(RecvTimeoutError::Disconnected) => return,
            Ok(question) => open.push(question),
            Err(RecvTimeoutError::Timeout) if open.is_empty() => {}
            Err(RecvTimeoutError::Timeout) => {
                let wait = if answer(cluster, &mut open) { SPACING } else { SPACING_AFTER_FAILURE };
                not_before = Instant::now() + wait;
            }
        }
    }
}

/// Whether all were answered. A question of identity stays open until Kafka answers it.
fn answer(cluster: &Cluster, open: &mut Vec<Question>) -> bool {
    let (mut topics, mut partitions) = (BTreeSet::new(), BTreeSet::new());
    for question in open.iter() {
        match question {
            Question::Metadata(at, _) => _ = (topics.insert(&*at.topic), partitions.insert(at.clone())),
            Question::Identity(topic, _) => _ = topics.insert(topic),
            Question::Close => {}
        }
    }
    let described = cluster.describe(&Vec::from_iter(topics));
    let offsets = if described.is_ok() {
        cluster.group_offsets(&Vec::from_iter(partitions.iter().cloned()))
    } else {
        Ok(HashMap::new())
    };
    let topic = |name: &str| described.as_ref().map_err(Clone::clone)?.get(name).cloned().transpose();

    // Asking needs the leader of every partition, so it is left out where no answer depends on it.
    let needs_beginnings = |at: &TopicPartition| {
        offsets.as_ref().is_ok_and(|offsets| offsets.get(at).is_none_or(|group| group.token.offset < 0))
    };
    let partitions_of = |at: &TopicPartition| {
        let (count, at) = (topic(&at.topic).ok().flatten().map_or(0, |(_, count)| count as i32), at.clone());
        (0..count).map(move |partition| TopicPartition { partition, ..at.clone() })
    };
    let wanted =
        BTreeSet::from_iter(partitions.iter().filter(|at| needs_beginnings(at)).flat_map(partitions_of));
    let beginnings = cluster.beginnings(&Vec::from_iter(wanted));

    for question in std::mem::take(open) {
        match question {
            Question::Metadata(at, reply) => reply(topic(&at.topic).and_then(|found| {
                let (identity, partitions) =
                    found.ok_or_else(|| SourceError::Kafka("the topic does not exist".into()))?;
                let group = offsets.as_ref().map_err(Clone::clone)?.get(&at).cloned();
                let beginnings = match needs_beginnings(&at) {
                    true => {
                        let all = beginnings.as_ref().map_err(Clone::clone)?;
                        partitions_of(&at).map(|at| all.get(&at).copied().unwrap_or(0)).collect()
                    }
                    false => Vec::new(),
                };
                Ok(PartitionMetadata { identity, partitions: partitions as u32, group, beginnings })
            })),
            Question::Identity(name, reply) => match topic(&name) {
                Ok(found) => reply(found.map(|(identity, _)| identity)),
                Err(_) => open.push(Question::Identity(name, reply)),
            },
            Question::Close => {}
        }
    }
    open.is_empty()
}
