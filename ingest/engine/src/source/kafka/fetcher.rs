//! Fetches partitions from given offsets, many records a call, and lends them out uncopied.
//!
//! This is librdkafka's per-partition consumer. It knows nothing of the group, so starting and
//! stopping a partition cannot race with a rebalance, and not reading cannot cost the membership.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use snowsink_decode::{Headers, Record};

use super::client::{KafkaSettings, Logs, create, serve_events};
use super::decompression::take_refusal;
use super::describe::text;
use super::native::{Owned, slice_of};
use crate::source::api::{HeaderList, Item, PartitionId, RecordSource};
use crate::source::error::SourceError;
use crate::topic::TopicPartition;

const MESSAGES_PER_POLL: usize = 512;
const HOUSEKEEPING: Duration = Duration::from_millis(400);
const OFFSET_BEGINNING: i64 = -2;

/// librdkafka's limits count compressed bytes until a fetch is unpacked, so fetches stay small. Each fetch costs
/// time for every partition, even an empty one, so a trickle of records is left to gather.
const DEFAULTS: [(&str, &str); 8] = [
    ("isolation.level", "read_committed"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.min.bytes", "65536"),
    ("fetch.wait.max.ms", "500"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "50"),
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "100000"),
];

type Wake = Box<dyn Fn() + Send + Sync>;

/// Fields drop in order, and the client must go last.
pub struct Fetcher {
    /// By the address of the topic's handle, which each message carries.
    ids: HashMap<(usize, i32), PartitionId>,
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
        let consumer: BaseConsumer<Logs> = create(&config, Logs::new(settings))?;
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
        let (ids, topics) = Default::default();
        Ok(Self { ids, topics, queue, consumer, _wake: wake, served: Instant::now(), warned: None })
    }

    fn problem(&mut self, message: &Message) -> Option<Item<'static>> {
        use RDKafkaErrorCode::*;
        // SAFETY: the message is live.
        let cause = || unsafe { text(rd::rd_kafka_message_errstr(message.0.ptr())) };
        match RDKafkaErrorCode::from(message.fields().err) {
            PartitionEOF => Some(Item::CaughtUp { next: message.fields().offset }),
            AutoOffsetReset | OffsetOutOfRange | LogTruncation => Some(Item::OutOfRange),
            BadCompression if take_refusal() => None,
            BadCompression | BadMessage | NotImplemented | UnsupportedCompressionType => Some(Item::Broken(
                format!("offset {}: Kafka sent what cannot be read: {}", message.fields().offset, cause()),
            )),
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
        self.ids.insert((topic.ptr().addr(), at.partition), id);
        Ok(())
    }

    fn stop(&mut self, at: &TopicPartition) {
        let Some(topic) = self.topics.get(&at.topic) else { return };
        if self.ids.remove(&(topic.ptr().addr(), at.partition)).is_none() {
            return;
        }
        // SAFETY: the handles are live, the partition is started, and its queue's handle is new.
        unsafe {
            rd::rd_kafka_consume_stop(topic.ptr(), at.partition);
            // A stop detaches the partition's queue, where a fetch that was under way would then lie unpacked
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
        let mut messages = [std::ptr::null_mut(); MESSAGES_PER_POLL];
        // SAFETY: the queue is live, and the array has the length given.
        let count = unsafe {
            rd::rd_kafka_consume_batch_queue(self.queue.ptr(), 0, messages.as_mut_ptr(), messages.len())
        };
        let count = usize::try_from(count).unwrap_or(0);
        let mut last = None;
        for (index, &message) in messages[..count].iter().enumerate() {
            // SAFETY: each message is handed over once, and is dropped within this call.
            let message = Message(unsafe { Owned::new(message, rd::rd_kafka_message_destroy)? });
            let fields = message.fields();
            let partition = (fields.rkt.addr(), fields.partition);
            let id = match last {
                Some((same, id)) if same == partition => id,
                _ => last.insert((partition, self.ids.get(&partition).copied())).1,
            };
            let Some(id) = id else { continue };
            if fields.err == rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                // SAFETY: the next message is live until its own turn.
                let upcoming = unsafe {
                    messages[..count]
                        .get(index + 1)
                        .and_then(|next| slice_of((**next).payload.cast(), (**next).len))
                };
                deliver(id, Item::Record(&message.record(), &message, upcoming.unwrap_or_default()));
            } else if let Some(item) = self.problem(&message) {
                deliver(id, item);
            }
        }
        Ok(count == MESSAGES_PER_POLL)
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

struct Message(Owned<rd::rd_kafka_message_t>);

impl Message {
    fn fields(&self) -> &rd::rd_kafka_message_t {
        // SAFETY: the message is live, and librdkafka does not change its public fields.
        unsafe { &*self.0.ptr() }
    }

    fn record(&self) -> Record<'_> {
        let fields = self.fields();
        // SAFETY: key and payload belong to the message, which the record borrows.
        unsafe {
            let timestamp = rd::rd_kafka_message_timestamp(self.0.ptr(), std::ptr::null_mut());
            Record {
                offset: fields.offset,
                timestamp_ms: (timestamp >= 0).then_some(timestamp),
                key: slice_of(fields.key.cast(), fields.key_len),
                value: slice_of(fields.payload.cast(), fields.len),
                headers: self,
            }
        }
    }

    fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        const FOUND: rd::rd_kafka_resp_err_t = rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut headers = std::ptr::null_mut();
        // SAFETY: the message is live. The headers that it parses on first use stay its own.
        let any = unsafe { rd::rd_kafka_message_headers(self.0.ptr(), &mut headers) } == FOUND;
        (0..).map_while(move |index| {
            let (mut name, mut value, mut len) = (std::ptr::null(), std::ptr::null(), 0);
            // SAFETY: `headers` is set when `any`, and names and values live as long as the message.
            unsafe {
                let found = any
                    && rd::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len) == FOUND;
                found.then(|| (CStr::from_ptr(name).to_bytes(), slice_of(value.cast(), len)))
            }
        })
    }
}

impl Headers for Message {
    fn get(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|(key, _)| *key == name.as_bytes()).last()?.1
    }
}

impl HeaderList for Message {
    fn all(&self) -> Vec<(String, Option<Bytes>)> {
        let owned = |(name, value): (&[u8], Option<&[u8]>)| {
            (String::from_utf8_lossy(name).into_owned(), value.map(Bytes::copy_from_slice))
        };
        self.headers().map(owned).collect()
    }
}
