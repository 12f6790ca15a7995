//! Fetches partitions from given offsets, many records a call, and lends them out uncopied.
//!
//! This is librdkafka's per-partition consumer. It knows nothing of the group, so starting and
//! stopping a partition cannot race with a rebalance, and not reading cannot cost the membership.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::ffi::{CString, c_void};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use snowsink_decode::Record;

use super::client::{KafkaSettings, Logs, create, serve_events};
use super::compressed::BATCH_KEY;
use super::decompressor::Decompressor;
use super::describe::text;
use super::message::Message;
use super::native::Owned;
use super::record_batch::{BatchHeader, BatchRecord};
use crate::source::api::{Item, PartitionId, RecordSource};
use crate::source::error::SourceError;
use crate::topic::TopicPartition;

const MESSAGES_PER_POLL: usize = 512;
/// A poll ends after the batch that takes it past this, so that the memory budget is looked at in time.
const DECOMPRESSED_BYTES_PER_POLL: usize = 4 << 20;
const HOUSEKEEPING: Duration = Duration::from_millis(400);
const OFFSET_BEGINNING: i64 = -2;

/// Each fetch costs time for every partition, even an empty one, so a trickle of records is left to gather.
const DEFAULTS: [(&str, &str); 7] = [
    ("isolation.level", "read_committed"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.min.bytes", "65536"),
    ("fetch.wait.max.ms", "500"),
    ("fetch.queue.backoff.ms", "5"),
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "100000"),
];

type Wake = Box<dyn Fn() + Send + Sync>;

/// Fields drop in order, and the client must go last.
pub struct Fetcher {
    /// Each with its first wanted offset, by `Message::partition`.
    ids: HashMap<(usize, i32), (PartitionId, i64)>,
    /// Taken from librdkafka, and not yet delivered.
    messages: VecDeque<Message>,
    decompressor: Decompressor,
    topics: HashMap<Arc<str>, Owned<rd::rd_kafka_topic_t>>,
    queue: Owned<rd::rd_kafka_queue_t>,
    consumer: BaseConsumer<Logs>,
    _wake: Box<Wake>,
    served: Instant,
    warned: Option<Instant>,
}

impl Fetcher {
    /// `wake` is called from another thread when records arrive.
    pub fn new(
        settings: &KafkaSettings,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, SourceError> {
        unsafe extern "C" fn on_arrival(_: *mut rd::rd_kafka_t, wake: *mut c_void) {
            // SAFETY: this is `Fetcher::_wake`, which outlives the client and so every callback.
            unsafe { (*wake.cast::<Wake>())() }
        }
        let mut config = settings.config(&DEFAULTS);
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        let consumer: BaseConsumer<Logs> = create(&config, Logs::new(settings), BaseConsumer::client)?;
        serve_events(&consumer);
        let mut wake: Box<Wake> = Box::new(Box::new(wake));
        // SAFETY: the queue is new, and the order of the fields drops it before the client.
        let queue = unsafe {
            let queue = Owned::new(
                rd::rd_kafka_queue_new(consumer.client().native_ptr()),
                rd::rd_kafka_queue_destroy,
            )?;
            rd::rd_kafka_queue_cb_event_enable(queue.ptr(), Some(on_arrival), (&raw mut *wake).cast());
            queue
        };
        let ((ids, messages, topics), decompressor) = (Default::default(), Decompressor::new()?);
        Ok(Self {
            ids,
            messages,
            decompressor,
            topics,
            queue,
            consumer,
            _wake: wake,
            served: Instant::now(),
            warned: None,
        })
    }

    fn take_messages(&mut self) -> Result<(), SourceError> {
        let mut taken = [std::ptr::null_mut(); MESSAGES_PER_POLL];
        // SAFETY: the queue is live, and the array has the length given.
        let count =
            unsafe { rd::rd_kafka_consume_batch_queue(self.queue.ptr(), 0, taken.as_mut_ptr(), taken.len()) };
        for &message in &taken[..usize::try_from(count).unwrap_or(0)] {
            // SAFETY: each message is handed over once, and the order of the fields drops it before the client.
            self.messages.push_back(Message(unsafe { Owned::new(message, rd::rd_kafka_message_destroy)? }));
        }
        Ok(())
    }

    /// Gives the decompressed size of the batch.
    fn deliver_batch(
        &mut self,
        batch: &[u8],
        from: i64,
        deliver: &mut impl FnMut(Item<'_>),
    ) -> io::Result<usize> {
        let malformed = || io::Error::other("a record batch is malformed");
        let (header, compressed) = batch.split_first_chunk().ok_or_else(malformed)?;
        let header = BatchHeader::read(header);
        let mut records = self.decompressor.decompress(header.codec, compressed)?;
        let bytes = records.len();
        while !records.is_empty() {
            let BatchRecord { offset, timestamp_ms, key, value, headers } =
                header.take_record(&mut records).ok_or_else(malformed)?;
            if offset >= from {
                deliver(Item::Record(
                    &Record { offset, timestamp_ms, key, value, headers: &headers },
                    &headers,
                    &[],
                ));
            }
        }
        Ok(bytes)
    }

    fn problem(&mut self, message: &Message) -> Option<Item<'static>> {
        use RDKafkaErrorCode::*;
        // SAFETY: the message is live.
        let cause = || unsafe { text(rd::rd_kafka_message_errstr(message.0.ptr())) };
        match RDKafkaErrorCode::from(message.fields().err) {
            PartitionEOF => Some(Item::CaughtUp { next: message.fields().offset }),
            AutoOffsetReset | OffsetOutOfRange | LogTruncation => Some(Item::OutOfRange),

            BadCompression | BadMessage | NotImplemented | UnsupportedCompressionType => {
                Some(Item::Broken(unreadable(message.fields().offset, cause())))
            }
            TopicAuthorizationFailed => {
                Some(Item::Broken(format!("{}; allow this user to read the topic", cause())))
            }
            _ => {
                if self.warned.is_none_or(|at| at.elapsed() > Duration::from_secs(30)) {
                    self.warned = Some(Instant::now());
                    tracing::warn!("Kafka: {}", cause());
                }
                None
            }
        }
    }
}

fn unreadable(offset: i64, cause: impl std::fmt::Display) -> String {
    format!("offset {offset}: Kafka sent what cannot be read: {cause}")
}

impl RecordSource for Fetcher {
    fn start(&mut self, id: PartitionId, at: &TopicPartition, from: Option<i64>) -> Result<(), SourceError> {
        self.stop(at);
        let topic = match self.topics.entry(at.topic.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let name =
                    CString::new(&*at.topic).map_err(|error| SourceError::Settings(error.to_string()))?;
                let client = self.consumer.client().native_ptr();
                // SAFETY: the handle is new, and the order of the fields drops it before the client.
                new.insert(unsafe {
                    Owned::new(
                        rd::rd_kafka_topic_new(client, name.as_ptr(), std::ptr::null_mut()),
                        rd::rd_kafka_topic_destroy,
                    )?
                })
            }
        };
        let offset = from.unwrap_or(OFFSET_BEGINNING);
        // SAFETY: both handles are live, and the partition is not started.
        if unsafe { rd::rd_kafka_consume_start_queue(topic.ptr(), at.partition, offset, self.queue.ptr()) }
            != 0
        {
            return Err(SourceError::Kafka(format!("cannot start reading {at} at offset {offset}")));
        }
        self.ids.insert((topic.ptr().addr(), at.partition), (id, offset));
        Ok(())
    }

    fn stop(&mut self, at: &TopicPartition) {
        let Some(topic) = self.topics.get(&at.topic) else { return };
        if self.ids.remove(&(topic.ptr().addr(), at.partition)).is_none() {
            return;
        }
        self.messages.retain(|message| message.partition() != (topic.ptr().addr(), at.partition));
        // SAFETY: the handles are live, the partition is started, and its queue's handle is new.
        unsafe {
            rd::rd_kafka_consume_stop(topic.ptr(), at.partition);
            // A stop detaches the partition's queue, where a fetch that was under way would then lie decompressed
            // until the partition resumes. In our queue it is dropped as outdated.
            let (client, name) = (self.consumer.client().native_ptr(), rd::rd_kafka_topic_name(topic.ptr()));
            let own = rd::rd_kafka_queue_get_partition(client, name, at.partition);
            if let Ok(own) = Owned::new(own, rd::rd_kafka_queue_destroy) {
                rd::rd_kafka_queue_forward(own.ptr(), self.queue.ptr());
            }
        }
    }

    fn poll(&mut self, deliver: &mut dyn FnMut(PartitionId, Item<'_>)) -> Result<bool, SourceError> {
        self.keep_alive();
        // librdkafka tells of new messages only once its queue has been empty.
        let mut may_have_more = true;
        if self.messages.is_empty() {
            self.take_messages()?;
            may_have_more = self.messages.len() == MESSAGES_PER_POLL;
        }
        let (mut last, mut decompressed) = (None, 0);
        while decompressed < DECOMPRESSED_BYTES_PER_POLL
            && let Some(message) = self.messages.pop_front()
        {
            let partition = message.partition();
            let started = match last {
                Some((same, started)) if same == partition => started,
                _ => last.insert((partition, self.ids.get(&partition).copied())).1,
            };
            let Some((id, from)) = started else { continue };
            if message.fields().err != rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                self.problem(&message).into_iter().for_each(|item| deliver(id, item));
                continue;
            }
            let record = message.record();
            if record.key == Some(&*BATCH_KEY) {
                match self
                    .deliver_batch(record.value.unwrap_or_default(), from, &mut |item| deliver(id, item))
                {
                    Ok(bytes) => decompressed += bytes,
                    Err(error) => deliver(id, Item::Broken(unreadable(record.offset, error))),
                }
            } else {
                let upcoming = self.messages.front().and_then(Message::value);
                deliver(id, Item::Record(&record, &message, upcoming.unwrap_or_default()));
            }
        }
        Ok(may_have_more || !self.messages.is_empty())
    }

    /// Serves the client's own queue: logs, errors and token renewals.
    fn keep_alive(&mut self) {
        if self.served.elapsed() >= HOUSEKEEPING {
            self.served = Instant::now();
            serve_events(&self.consumer);
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        for topic in self.topics.values() {
            for (_, partition) in self.ids.keys().filter(|(address, _)| *address == topic.ptr().addr()) {
                // SAFETY: the handle is live, and the partition is started.
                unsafe { rd::rd_kafka_consume_stop(topic.ptr(), *partition) };
            }
        }
    }
}
