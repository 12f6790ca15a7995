//! The messages that reach the coordinator.

use snowsink_snowflake::ObjectName;
use snowsink_tables::Health;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::partition::Event;
use crate::source::SourceEvent;
use crate::worker::{Address, WorkerEvent};

pub enum Message {
    Source(SourceEvent),
    Worker(Address, WorkerEvent),
    /// The answer to an action.
    Partition(Address, Event),
    /// The outcome of an attempt to fetch a schema: its failure, if any. Attempts go on until one succeeds.
    SchemaFetched(Address, Option<String>),
    StatusAnswered(ObjectName),
    CurrentState(ObjectName, Health),
    /// Something is wrong with the current-state table, while its changelog is fine.
    CurrentProblem(ObjectName, String),
    Stop,
}

#[derive(Clone)]
pub struct Inbox(UnboundedSender<Message>);

impl Inbox {
    pub fn new() -> (Self, UnboundedReceiver<Message>) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), receiver)
    }

    /// Nobody listens once the run has ended.
    pub fn send(&self, message: Message) {
        drop(self.0.send(message));
    }
}
