//! A client for the Confluent schema registry API, which fills the decoders' store of schemas.

mod server;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use snowsink_decode::{DecodeError, Decoder, Record, Registered, Schemas};
use snowsink_snowflake::{Secret, certificates, is_loopback};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};

use self::server::{Answer, Failure, Reference, Server, explain, printable};
use crate::backoff::Backoff;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Thousands of topics ask at once when a process starts, and hosted registries limit the rate.
const MAX_FETCHES: usize = 8;
const MAX_REFERENCES: usize = 1000;
/// A replica may not yet have a schema that a producer has just registered.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(500);
/// For commands that someone waits for. The sink itself never gives up.
const PATIENT_ATTEMPTS: usize = 4;
const SCHEMA_NOT_FOUND: u32 = 40403;

#[derive(Debug, Clone, Default)]
pub enum RegistryAuth {
    /// Unless the URL has a user and a password.
    #[default]
    None,
    Basic {
        user: String,
        password: Secret,
    },
    Bearer(Secret),
}

/// The schemas that a process knows, and the way to learn more. The default has no registry to ask.
#[derive(Clone, Default)]
pub struct Registry {
    schemas: Schemas,
    client: Option<Arc<Client>>,
}

/// One fetch, whose outcome all who asked meanwhile share.
type Flight = Arc<OnceCell<Result<(), String>>>;

struct Client {
    http: reqwest::Client,
    /// Members of one registry, tried in this order.
    servers: Vec<Server>,
    flights: Mutex<HashMap<u32, Flight>>,
    turns: Semaphore,
}

impl Registry {
    /// `urls` has commas between. Contacts nobody, and its errors never repeat a URL.
    pub fn new(urls: &str, auth: RegistryAuth, ca_pem: Option<&[u8]>) -> Result<Self, String> {
        let servers: Vec<_> =
            split_urls(urls).map(|url| Server::new(url, &auth)).collect::<Result<_, _>>()?;
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("snowsink/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        if servers.iter().all(|server| is_loopback(&server.url)) {
            builder = builder.no_proxy();
        }
        if let Some(pem) = ca_pem {
            builder = builder.tls_certs_merge(certificates(pem).map_err(|error| error.to_string())?);
        }
        let http = builder.build().map_err(|error| format!("cannot set up TLS: {}", explain(&error)))?;
        let client = Client { http, servers, flights: Mutex::default(), turns: Semaphore::new(MAX_FETCHES) };
        Ok(Self { schemas: Schemas::default(), client: Some(Arc::new(client)) })
    }

    /// What to make decoders with.
    pub fn schemas(&self) -> Schemas {
        self.schemas.clone()
    }

    /// Its address without credentials, if there is a registry.
    pub fn url(&self) -> Option<&str> {
        Some(self.client.as_ref()?.servers[0].url.as_str())
    }

    pub(crate) fn missing(id: u32) -> String {
        format!("a record has schema id {id}; set `url` under [schema_registry], or use `--schema-registry`")
    }

    /// Whether the registry answers, and takes the credentials.
    pub async fn ping(&self) -> Result<(), String> {
        let client = self.client.as_ref().ok_or("no schema registry is configured")?;
        // The one request that the sink needs a right to.
        match client.get(&["schemas", "ids", "1"], None).await {
            Err(failure) if failure.code != Some(SCHEMA_NOT_FOUND) => Err(failure.text),
            _ => Ok(()),
        }
    }

    /// Makes one attempt. After `Ok` a decoder can take, or refuse, a record with this id.
    pub async fn fetch(&self, id: u32) -> Result<(), String> {
        let client = self.client.as_ref().ok_or_else(|| Self::missing(id))?;
        let flights = || client.flights.lock().unwrap_or_else(PoisonError::into_inner);
        let flight = flights().entry(id).or_default().clone();
        let attempt = || async {
            if !self.schemas.contains(id) {
                let registered = client.look_up(id).await;
                self.schemas
                    .insert(id, registered.map_err(|why| format!("cannot fetch schema {id}: {why}"))?);
            }
            Ok(())
        };
        let outcome = flight.get_or_init(attempt).await.clone();
        flights().retain(|_, other| !Arc::ptr_eq(other, &flight));
        outcome
    }

    /// Pushes a record into a decoder that was made with [`Self::schemas`], fetching schemas as needed.
    /// Blocks, so it must not be called from within `runtime`. `NeedSchema` never comes back: when the
    /// registry stays away for some seconds, `StopTable` says why.
    pub fn push(
        &self,
        runtime: &Handle,
        decoder: &mut Decoder,
        record: &Record<'_>,
    ) -> Result<usize, DecodeError> {
        loop {
            match decoder.push(record) {
                Err(DecodeError::NeedSchema(id)) => {
                    runtime.block_on(self.fetch_with_retry(id)).map_err(DecodeError::StopTable)?;
                }
                pushed => return pushed,
            }
        }
    }

    /// A few attempts, some seconds in all.
    pub async fn fetch_with_retry(&self, id: u32) -> Result<(), String> {
        let mut backoff = Backoff::default();
        for _ in 1..PATIENT_ATTEMPTS {
            match self.fetch(id).await {
                Err(_) if self.client.is_some() => tokio::time::sleep(backoff.next_wait()).await,
                outcome => return outcome,
            }
        }
        self.fetch(id).await
    }
}

impl Client {
    async fn look_up(&self, id: u32) -> Result<Registered, String> {
        let _turn = self.turns.acquire().await;
        let path = ["schemas", "ids", &id.to_string()];
        let is_unknown = |failure: &Failure| failure.code == Some(SCHEMA_NOT_FOUND);
        let mut answer = self.get(&path, None).await;
        if answer.as_ref().is_err_and(is_unknown) {
            tokio::time::sleep(SECOND_LOOK_AFTER).await;
            answer = self.get(&path, None).await;
        }
        let Answer { schema, schema_type, references } = match answer {
            Err(failure) if is_unknown(&failure) => return Ok(Registered::Unknown),
            answer => answer.map_err(|failure| failure.text)?,
        };
        Ok(match schema_type.unwrap_or_default().to_uppercase().as_str() {
            "" | "AVRO" => Registered::Avro { schema, references: self.resolve(references).await? },
            "JSON" => Registered::JsonSchema(schema),
            other => Registered::Other(printable(other)),
        })
    }

    /// The schemas that are referred to, directly or not, each once and after those that it needs.
    async fn resolve(&self, references: Option<Vec<Reference>>) -> Result<Vec<String>, String> {
        let (mut resolved, mut seen) = (Vec::new(), HashSet::new());
        let mut open = vec![(None, references.unwrap_or_default().into_iter())];
        while let Some((_, references)) = open.last_mut() {
            let Some(reference) = references.find(|reference| seen.insert(reference.clone())) else {
                resolved.extend(open.pop().and_then(|(schema, _)| schema));
                continue;
            };
            if seen.len() > MAX_REFERENCES {
                return Err(format!("it has more than {MAX_REFERENCES} references"));
            }
            let Reference { subject, version } = &reference;
            let version = if *version < 0 { "latest".into() } else { version.to_string() };
            // Records outlive the deletion of a subject.
            let answer = self.get(&["subjects", subject, "versions", &version], Some("deleted=true")).await;
            let answer = answer.map_err(|failure| {
                format!("it refers to version {version} of `{}`, and {}", printable(subject), failure.text)
            })?;
            open.push((Some(answer.schema), answer.references.unwrap_or_default().into_iter()));
        }
        Ok(resolved)
    }

    /// An id counts as unknown only if no server failed to say so.
    async fn get(&self, path: &[&str], query: Option<&str>) -> Result<Answer, Failure> {
        let mut failures = Vec::new();
        for server in &self.servers {
            match server.get(&self.http, path, query).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failures.push(failure),
            }
        }
        let doubtful = failures.iter().position(|failure| failure.code != Some(SCHEMA_NOT_FOUND));
        Err(failures.swap_remove(doubtful.unwrap_or(0)))
    }
}

/// A password may hold a comma, so only one before a scheme parts two URLs.
fn split_urls(urls: &str) -> impl Iterator<Item = &str> {
    let begins_url =
        |rest: &str| ["http://", "https://"].iter().any(|scheme| rest.trim_start().starts_with(scheme));
    let commas = urls.match_indices(',').map(|(at, _)| at).filter(move |at| begins_url(&urls[at + 1..]));
    commas.chain([urls.len()]).scan(0, |start, end| Some(urls[std::mem::replace(start, end + 1)..end].trim()))
}
