//! Where dead letters go: a table in Snowflake, or a Kafka topic.

pub mod table;
mod topic;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use snowsink_snowflake::Remedy;

use super::Target;
use crate::partition::{DeadLetter, Fault};
use crate::settings::{OnBadRecord, Route};
use crate::source::TopicPartition;
use crate::token::LogIdentity;

/// The version of the table's columns and of the topic's headers.
pub const FORMAT: u32 = 1;
/// Begins the name of each header that a dead letter gains on the topic.
pub const HEADER_PREFIX: &str = "__snowsink.";

/// Dead letters of one partition, in offset order.
pub struct DeadLetterBatch {
    pub at: TopicPartition,
    pub route: Arc<Route>,
    pub identity: LogIdentity,
    pub epoch: u32,
    pub letters: Vec<DeadLetter>,
}

/// Made when the first dead letter comes.
#[derive(Default)]
pub struct Outlets {
    table_exists: AtomicBool,
    producer: OnceLock<Result<topic::Producer, String>>,
}

impl Target {
    /// Returns once they are safe.
    pub async fn store_dead_letters(&self, letters: DeadLetterBatch) -> Result<(), Fault> {
        let topic = self.settings.dead_letter_topic.as_ref();
        let stored = match topic.filter(|_| letters.route.on_bad_record == OnBadRecord::Topic) {
            None => self.store_in_table(&letters).await,
            Some(topic) => {
                match self.dead_letters.producer.get_or_init(|| topic::Producer::new(&self.settings.kafka)) {
                    Ok(producer) => producer.send(topic, &self.settings.name, &letters).await,
                    Err(problem) => Err(Fault::new(Remedy::Fatal, problem)),
                }
            }
        };
        stored.map_err(|fault| Fault {
            message: format!("cannot store dead letters: {}", fault.message),
            ..fault
        })
    }
}
