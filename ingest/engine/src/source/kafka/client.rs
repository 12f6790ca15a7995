//! librdkafka's configuration, and what becomes of its logs.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use super::oauth::Tokens;
use crate::source::error::SourceError;
use crate::source::topics::Topics;

/// Properties that exactly-once rests on, each with what to do instead of setting it.
const RESERVED: [(&str, &str); 6] = [
    ("group.id", "the top-level `name` is the consumer group"),
    (
        "auto.offset.reset",
        "a new partition starts at its earliest record, and `snowsink offsets set` moves it",
    ),
    ("enable.auto.commit", "the group's offsets follow what Snowflake has committed"),
    ("enable.auto.offset.store", "the group's offsets follow what Snowflake has committed"),
    ("enable.partition.eof", "it is how the group's lag reaches 0"),
    ("allow.auto.create.topics", "a sink makes no topics"),
];

#[derive(Clone, Default)]
pub struct KafkaSettings {
    pub brokers: String,
    pub topics: Topics,
    /// Handed to librdkafka. May hold secrets.
    pub properties: BTreeMap<String, String>,
    pub oauth: Option<Arc<Tokens>>,
}

impl KafkaSettings {
    /// Checks the properties without connecting.
    pub fn validate(&self) -> Result<(), SourceError> {
        if let Some((key, instead)) = RESERVED.iter().find(|(key, _)| self.properties.contains_key(*key)) {
            return Err(SourceError::Settings(format!("remove the Kafka property `{key}`: {instead}")));
        }
        if self.properties.get("isolation.level").is_some_and(|level| level != "read_committed") {
            return Err(SourceError::Settings(
                "remove the Kafka property `isolation.level`: records of aborted transactions must not land"
                    .into(),
            ));
        }
        self.config(&[]).create_native_config().map(drop).map_err(describe)
    }

    /// `defaults`, and over them the user's properties.
    pub(crate) fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "snowsink");
        config.set("socket.keepalive.enable", "true").set("reconnect.backoff.max.ms", "5000");
        // This is how the group and the fetchers learn of an added partition.
        config.set("topic.metadata.refresh.interval.ms", "8000").set("metadata.max.age.ms", "900000");
        let users = self.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in defaults.iter().copied().chain(users) {
            config.set(key, value);
        }
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }
}

/// `client` finds the client in a consumer or a producer.
pub fn create<C: ClientContext + AsRef<Logs>, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
    client: fn(&T) -> &Client<C>,
) -> Result<T, SourceError> {
    let created = config.create_with_context(context).map_err(describe)?;
    let client = client(&created);
    C::as_ref(client.context()).client.get_or_init(|| AtomicPtr::new(client.native_ptr()));
    Ok(created)
}

/// rdkafka's own text for a bad property includes its value, which may be a secret.
fn describe(error: KafkaError) -> SourceError {
    match error {
        KafkaError::ClientConfig(_, problem, key, _) => {
            SourceError::Settings(format!("the Kafka property `{key}`: {problem}"))
        }
        other => SourceError::Kafka(format!("Kafka: {other}")),
    }
}

/// Passes librdkafka's logs on, remembers why a broker could not be reached, and supplies OAuth tokens.
pub struct Logs {
    last_failure: Mutex<Option<String>>,
    oauth: Option<Arc<Tokens>>,
    /// The client whose context this is.
    client: OnceLock<AtomicPtr<rd::rd_kafka_t>>,
}

impl AsRef<Self> for Logs {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Logs {
    pub fn new(settings: &KafkaSettings) -> Self {
        Self { last_failure: Mutex::default(), oauth: settings.oauth.clone(), client: OnceLock::new() }
    }

    pub fn last_failure(&self) -> Option<String> {
        self.last_failure.lock().ok()?.clone()
    }
}

impl ClientContext for Logs {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let tokens = self.oauth.as_ref().ok_or("OAUTHBEARER needs [kafka.oauth]")?;
        let token = tokens.get().and_then(|token| {
            if !tokens.has_extensions() {
                return Ok(Some(token));
            }
            let client = self.client.wait().load(Ordering::Relaxed);
            // SAFETY: only the client itself calls this, while it is polled.
            unsafe { tokens.hand_over(client, token) }.map(|()| None)
        });
        let token = token.map_err(|error| format!("no OAuth token for Kafka: {error}"));
        if let (Err(problem), Ok(mut last)) = (&token, self.last_failure.lock())
            && last.replace(problem.clone()).as_ref() != Some(problem)
        {
            tracing::warn!("{problem}");
        }
        // librdkafka ignores a failure without a text, and so keeps the token that it was handed.
        Ok(token?.ok_or("")?)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "FAIL"
            && let Ok(mut last) = self.last_failure.lock()
        {
            *last = Some(message.into());
        }
        match level {
            // Every client reports each failed connection; the source reports the outage once.
            _ if matches!(facility, "FAIL" | "CONFWARN") => tracing::debug!("Kafka: {message}"),
            RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice => {
                tracing::debug!("Kafka: {facility} {message}");
            }
            _ => tracing::warn!("Kafka: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("Kafka: {error}: {reason}");
    }
}

impl ConsumerContext for Logs {}

/// Handles what a client that is not the group's member has queued: logs, errors and token renewals.
pub fn serve_events(consumer: &BaseConsumer<Logs>) {
    // A poll handles one event, and does not tell a log line from an empty queue.
    (0..16).for_each(|_| drop(consumer.poll(Duration::ZERO)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_property_lets_aborted_records_in() {
        let with = |level: &str| {
            let properties = [("isolation.level".into(), level.into())].into();
            KafkaSettings { properties, ..KafkaSettings::default() }.validate()
        };
        assert_eq!(with("read_committed"), Ok(()));
        assert!(with("read_uncommitted").unwrap_err().to_string().contains("aborted transactions"));
    }
}
