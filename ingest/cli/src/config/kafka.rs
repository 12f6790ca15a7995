//! `[kafka]` and `[schema_registry]`, and the flags that take the place of their keys.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use snowsink_engine::source::Topics;
use snowsink_engine::source::kafka::{KafkaSettings, TokenSource, Tokens};
use snowsink_engine::{Registry, RegistryAuth};
use snowsink_snowflake::{ClientCredentials, Secret};
use toml::Spanned;

use super::routing::TableEntry;
use super::text::{ConfigText, List};

const MECHANISM: &str = "OAUTHBEARER";
#[cfg(not(feature = "aws"))]
const NO_AWS: &str = "`aws_region` needs a build with the cargo feature `aws`";

/// Flags that take the place of keys in the file.
#[derive(clap::Args, Clone, Default)]
pub struct Overrides {
    /// Kafka's brokers, as host:port with commas between.
    #[arg(long, value_name = "HOSTS")]
    pub brokers: Option<String>,
    /// Topic names with commas between, or a regular expression that starts with ^.
    #[arg(long, value_name = "TOPICS", num_args = 1..)]
    pub topics: Vec<String>,
    /// The schema registry for Avro and Protobuf records.
    #[arg(long, value_name = "URL")]
    pub schema_registry: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    pub brokers: Option<List>,
    pub topics: Option<Spanned<List>>,
    pub properties: Option<Spanned<toml::Table>>,
    pub oauth: Option<KafkaOAuth>,
}

/// Where the tokens for SASL OAUTHBEARER come from.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaOAuth {
    token_file: Option<PathBuf>,
    token_url: Option<String>,
    client_id: Option<String>,
    client_secret: Option<String>,
    scope: Option<String>,
    aws_region: Option<String>,
    extensions: BTreeMap<String, String>,
    ca_file: Option<PathBuf>,
}

pub fn settings(
    text: &ConfigText,
    kafka: Kafka,
    entries: &[TableEntry],
    overrides: &Overrides,
) -> Result<KafkaSettings, String> {
    let topics = if overrides.topics.is_empty() {
        let (at, listed) =
            kafka.topics.map(|topics| (topics.span().start, topics.into_inner().0)).unwrap_or_default();
        let all = listed
            .iter()
            .flat_map(|entry| split_topics(entry))
            .chain(entries.iter().flat_map(TableEntry::topics));
        Topics::new(all).map_err(|problem| text.error(at, problem))?
    } else {
        Topics::new(overrides.topics.iter().flat_map(|entry| split_topics(entry)))
            .map_err(|problem| format!("--topics: {problem}"))?
    };
    let brokers = overrides.brokers.clone().unwrap_or_else(|| kafka.brokers.unwrap_or_default().0.join(","));
    let mut settings = KafkaSettings { brokers, topics, ..KafkaSettings::default() };
    if let Some(properties) = kafka.properties {
        let flattened = flatten("", properties.get_ref(), &mut settings.properties);
        flattened
            .and_then(|()| settings.validate().map_err(|error| error.to_string()))
            .map_err(|problem| text.error(properties.span().start, problem))?;
    }
    apply_oauth(kafka.oauth, text, &mut settings).map_err(|problem| text.in_file(problem))?;
    Ok(settings)
}

/// A pattern may hold commas, so it is never split.
fn split_topics(entry: &str) -> Vec<&str> {
    if entry.starts_with('^') {
        vec![entry]
    } else {
        entry.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
    }
}

/// TOML reads `security.protocol` without quotes as a table inside a table.
fn flatten(prefix: &str, table: &toml::Table, into: &mut BTreeMap<String, String>) -> Result<(), String> {
    for (key, value) in table {
        let key = format!("{prefix}{key}");
        match value {
            toml::Value::Table(inner) => flatten(&format!("{key}."), inner, into)?,
            toml::Value::Array(_) => {
                return Err(format!("the Kafka property `{key}` takes one value, not a list"));
            }
            toml::Value::String(text) => drop(into.insert(key, text.clone())),
            other => drop(into.insert(key, other.to_string())),
        }
    }
    Ok(())
}

/// Sets the properties that go with `oauth`, unless the user has.
fn apply_oauth(
    oauth: Option<KafkaOAuth>,
    text: &ConfigText,
    settings: &mut KafkaSettings,
) -> Result<(), String> {
    let properties = &mut settings.properties;
    let mechanism = ["sasl.mechanism", "sasl.mechanisms"].iter().find_map(|key| properties.get(*key));
    let is_oauth = mechanism.map(|mechanism| mechanism.eq_ignore_ascii_case(MECHANISM));
    match (oauth, is_oauth) {
        (None, Some(true)) => {
            Err(format!("{MECHANISM} needs [kafka.oauth], which says where its tokens come from"))
        }
        (None, _) => Ok(()),
        (Some(_), Some(false)) => {
            Err(format!("[kafka.oauth] is for {MECHANISM}; remove it or `sasl.mechanism`"))
        }
        (Some(mut oauth), _) => {
            properties.entry("sasl.mechanism".into()).or_insert(MECHANISM.into());
            properties.entry("security.protocol".into()).or_insert("SASL_SSL".into());
            let extensions = std::mem::take(&mut oauth.extensions);
            let tokens = Tokens::new(oauth.source(text)?, &extensions).map_err(|error| error.to_string())?;
            settings.oauth = Some(Arc::new(tokens));
            Ok(())
        }
    }
}

impl KafkaOAuth {
    fn source(self, text: &ConfigText) -> Result<TokenSource, String> {
        match (self.token_file, self.token_url, self.client_id, self.client_secret, self.aws_region) {
            #[cfg(feature = "aws")]
            (None, None, None, None, Some(region)) => aws(&region).map(TokenSource::Aws),
            #[cfg(not(feature = "aws"))]
            (.., Some(_)) => Err(NO_AWS.into()),
            (Some(path), None, None, None, None) => Ok(TokenSource::File(text.folder().join(path))),
            (None, Some(token_url), Some(client_id), Some(secret), None) => {
                let ca_pem = self.ca_file.map(|path| text.read_file("ca_file", &path)).transpose()?;
                let client_secret = Secret::new(secret);
                let credentials =
                    ClientCredentials { token_url, client_id, client_secret, scope: self.scope };
                Ok(TokenSource::Provider { credentials, ca_pem })
            }
            _ => Err(
                "[kafka.oauth] needs either `token_file`, or `token_url`, `client_id` and `client_secret`, or `aws_region`"
                    .into(),
            ),
        }
    }
}

#[cfg(feature = "aws")]
fn aws(region: &str) -> Result<snowsink_engine::Aws, String> {
    snowsink_engine::Aws::new(region.trim()).map_err(|error| error.to_string())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchemaRegistry {
    url: List,
    user: Option<String>,
    password: Option<String>,
    token: Option<String>,
    aws_region: Option<String>,
    ca_file: Option<PathBuf>,
}

impl SchemaRegistry {
    /// `flag` takes the place of the section's `url` alone.
    pub fn open(self, text: &ConfigText, flag: Option<&str>) -> Result<Registry, String> {
        let in_file = |problem: &str| text.in_file(format!("[schema_registry]: {problem}"));
        // `${NAME:-}` leaves an empty value, which means none.
        let given = |value: Option<String>| value.filter(|value| !value.trim().is_empty());
        let auth = match (given(self.user), given(self.password), given(self.token)) {
            (None, None, None) => RegistryAuth::None,
            (Some(user), Some(password), None) => {
                RegistryAuth::Basic { user: user.trim().into(), password: Secret::new(password) }
            }
            (None, None, Some(token)) => RegistryAuth::Bearer(Secret::new(token)),
            _ => return Err(in_file("set both `user` and `password`, or `token` alone")),
        };
        let ca_pem = self
            .ca_file
            .map(|path| text.read_file("ca_file", &path))
            .transpose()
            .map_err(|problem| in_file(&problem))?;
        let url = given(Some(self.url.0.join(",")));
        match (given(self.aws_region), &auth) {
            (None, _) => {}
            #[cfg(feature = "aws")]
            (Some(region), RegistryAuth::None) => {
                let aws = aws(&region).map_err(|problem| in_file(&problem))?;
                return Registry::glue(aws, flag.or(url.as_deref()), ca_pem.as_deref())
                    .map_err(|error| in_file(&error.to_string()));
            }
            #[cfg(not(feature = "aws"))]
            (Some(_), RegistryAuth::None) => return Err(in_file(NO_AWS)),
            (Some(_), _) => {
                return Err(in_file("AWS Glue takes AWS credentials; remove `user`, `password` and `token`"));
            }
        }
        match (flag, url) {
            (Some(url), _) => Registry::new(url, auth, ca_pem.as_deref())
                .map_err(|problem| format!("--schema-registry: {problem}")),
            (None, Some(url)) => {
                Registry::new(&url, auth, ca_pem.as_deref()).map_err(|error| in_file(&error.to_string()))
            }
            (None, None) => Ok(Registry::default()),
        }
    }
}
