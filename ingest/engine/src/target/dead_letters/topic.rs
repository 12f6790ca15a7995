//! Dead letters on a Kafka topic: the record as it was, with its position and the reason in headers.

use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, ProducerContext, ThreadedProducer};
use snowsink_snowflake::{ObjectName, Remedy};
use snowsink_tables::queries::dead_letters::FORMAT;
use tokio::sync::oneshot;

use super::HEADER_PREFIX;
use crate::batch::{DeadLetter, DeadLetterBatch, Payload};
use crate::fault::Fault;
use crate::source::SourceError;
use crate::source::kafka::{KafkaSettings, Logs, create};

type Receipt = oneshot::Sender<Result<(), KafkaError>>;

struct Receipts(Logs);

impl AsRef<Logs> for Receipts {
    fn as_ref(&self) -> &Logs {
        &self.0
    }
}

impl ClientContext for Receipts {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.0.generate_oauth_token(config)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = Box<Receipt>;

    fn delivery(&self, result: &DeliveryResult<'_>, receipt: Box<Receipt>) {
        drop(receipt.send(result.as_ref().map(drop).map_err(|(error, _)| error.clone())));
    }
}

pub struct Producer(ThreadedProducer<Receipts>);

impl Producer {
    pub fn new(kafka: &KafkaSettings) -> Result<Self, SourceError> {
        let defaults =
            [("enable.idempotence", "true"), ("message.timeout.ms", "30000"), ("compression.type", "lz4")];
        let mut config = kafka.config(&defaults);
        create(config.set("acks", "all"), Receipts(Logs::new(kafka)), rdkafka::producer::Producer::client)
            .map(Self)
    }

    pub async fn send(
        &self,
        topic: &str,
        sink: &str,
        table: &ObjectName,
        batch: &DeadLetterBatch,
    ) -> Result<(), Fault> {
        let send = |letter, payload| self.send_one(topic, sink, table, batch, letter, payload);
        let sends = batch.letters.iter().map(|letter| async move {
            match send(letter, letter.payload.as_ref()).await {
                // The headers make it larger than the original, whose position still leads to it.
                Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge) => {
                    send(letter, None).await
                }
                sent => sent,
            }
        });
        let sent = futures_util::future::try_join_all(sends).await;
        sent.map(drop).map_err(|error| {
            use RDKafkaErrorCode::{TopicAuthorizationFailed, UnknownTopic, UnknownTopicOrPartition};
            let refused = matches!(
                error.rdkafka_error_code(),
                Some(TopicAuthorizationFailed | UnknownTopic | UnknownTopicOrPartition)
            );
            let remedy = if refused { Remedy::Fatal } else { Remedy::Retry };
            Fault::new(
                remedy,
                format!("{error}. Check that the topic {topic} exists, and that this user may write to it"),
            )
        })
    }

    async fn send_one(
        &self,
        topic: &str,
        sink: &str,
        table: &ObjectName,
        batch: &DeadLetterBatch,
        letter: &DeadLetter,
        payload: Option<&Payload>,
    ) -> Result<(), KafkaError> {
        let ours = [
            ("format", FORMAT.to_string()),
            ("sink", sink.to_owned()),
            ("topic", batch.at.topic.to_string()),
            ("partition", batch.at.partition.to_string()),
            ("offset", letter.offset.to_string()),
            ("epoch", batch.epoch.to_string()),
            ("timestamp_ms", letter.timestamp_ms.map(|ms| ms.to_string()).unwrap_or_default()),
            ("table", table.to_string()),
            ("reason", letter.reason.clone()),
            ("has_payload", payload.is_some().to_string()),
        ]
        .map(|(name, value)| (format!("{HEADER_PREFIX}{name}"), value));
        let theirs = payload
            .iter()
            .flat_map(|payload| &payload.headers)
            .map(|(key, value)| (key.as_str(), value.as_deref()));
        let all = theirs.chain(ours.iter().map(|(key, value)| (key.as_str(), Some(value.as_bytes()))));
        let headers =
            all.fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value }));

        let (receipt, delivered) = oneshot::channel();
        let mut record =
            BaseRecord::<[u8], [u8], _>::with_opaque_to(topic, Box::new(receipt)).headers(headers);
        record.key = payload.and_then(|payload| payload.key.as_deref());
        record.payload = payload.and_then(|payload| payload.value.as_deref());
        self.0.send(record).map_err(|(error, _)| error)?;
        delivered.await.unwrap_or(Err(KafkaError::Canceled))
    }
}
