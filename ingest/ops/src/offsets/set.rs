//! Sets partitions to the offsets that the user chooses.

use std::str::FromStr;

use snowsink_engine::TopicPartition;
use snowsink_engine::source::Topics;

use super::moves::{self, MoveOptions, Moved};
use super::survey::Survey;
use crate::error::{Error, Result, refuse};
use crate::source::Partition;

/// `TOPIC[:PARTITION]=OFFSET|earliest|latest`
#[derive(Clone)]
pub struct Choice {
    /// A name, or a pattern.
    pub topic: String,
    matcher: Topics,
    partition: Option<i32>,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    Earliest,
    Latest,
    Offset(i64),
}

impl FromStr for Choice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((whose, place)) = text.rsplit_once('=') else {
            return Err(Error::Usage("add `=` and an offset, `earliest` or `latest`".into()));
        };
        let place = match (place, place.parse()) {
            ("earliest", _) => Place::Earliest,
            ("latest", _) => Place::Latest,
            (_, Ok(offset @ 0..)) => Place::Offset(offset),
            _ => return Err(Error::Usage(format!("{place:?} is not an offset, `earliest` or `latest`"))),
        };
        let numbered = whose.rsplit_once(':').and_then(|(topic, n)| Some((topic, Some(n.parse().ok()?))));
        let (topic, partition) = numbered.unwrap_or((whose, None));
        let matcher = Topics::new([topic]).map_err(|error| Error::Usage(error.to_string()))?;
        Ok(Self { topic: topic.into(), matcher, partition, place })
    }
}

impl Choice {
    fn matches(&self, at: &TopicPartition) -> bool {
        self.matcher.matches(&at.topic) && self.partition.is_none_or(|partition| partition == at.partition)
    }

    fn offset(&self, partition: &Partition) -> i64 {
        match self.place {
            Place::Earliest => partition.earliest,
            Place::Latest => partition.end,
            Place::Offset(offset) => offset,
        }
    }
}

impl Survey<'_> {
    /// Where several choices match a partition, the last one counts.
    pub fn set(&self, choices: &[Choice], options: &MoveOptions) -> Result<Vec<Moved>> {
        let partitions = || self.topics.iter().flat_map(|surveyed| &surveyed.topic.partitions);
        if let Some(idle) = choices.iter().find(|choice| !partitions().any(|it| choice.matches(&it.at))) {
            let partition = idle.partition.map(|n| format!(" with a partition {n}")).unwrap_or_default();
            refuse!("the source has no topic {}{partition}; nothing was set", idle.topic);
        }
        let wanted = partitions().filter_map(|partition| {
            let choice = choices.iter().rfind(|choice| choice.matches(&partition.at))?;
            Some((partition.at.clone(), choice.offset(partition)))
        });
        moves::make(self, &wanted.collect(), options)
    }
}
