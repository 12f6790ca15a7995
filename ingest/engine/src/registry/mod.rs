//! A client for the schema registries of Confluent, Apicurio and AWS Glue, which fills the decoders' store of schemas.

mod apicurio;
mod error;
#[cfg(feature = "aws")]
mod glue;
mod server;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use backon::{ConstantBuilder, ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use snowsink_decode::{DecodeError, Decoder, Record, Registered, SchemaId, Schemas};
use snowsink_snowflake::{HttpSettings, is_loopback};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};

pub use self::error::RegistryError;
pub use self::server::RegistryAuth;
use self::server::{Reference, SchemaReply, Server, printable};
#[cfg(feature = "aws")]
use crate::aws::Aws;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Thousands of topics ask at once when a process starts, and hosted registries limit the rate.
const MAX_FETCHES: usize = 8;
const MAX_REFERENCES: usize = 1000;
/// A replica may not yet have a schema that a producer has just registered.
const UNKNOWN_ID_RETRY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(1);
/// For commands that someone waits for. The sink itself never gives up.
const COMMAND_RETRY: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(3).with_jitter();

/// The schema cache of a process, and the client that fills it. The default has no client.
#[derive(Clone, Default)]
pub struct Registry {
    schemas: Schemas,
    client: Option<Arc<Client>>,
}

/// A fetch in progress. Concurrent callers for one id share its result.
type Fetch = Arc<OnceCell<Result<(), RegistryError>>>;

type Http = Result<reqwest::Client, RegistryError>;

#[derive(Clone, Copy)]
enum Api {
    Confluent,
    Apicurio,
}

struct Client {
    /// Made for the first schema, since a registry is often configured for topics that have none.
    http: LazyLock<Http, Box<dyn FnOnce() -> Http + Send>>,
    /// Members of one registry, tried in this order.
    servers: Vec<Server>,
    fetches: Mutex<HashMap<SchemaId, Fetch>>,
    /// Set if the one server is AWS Glue.
    #[cfg(feature = "aws")]
    glue: Option<Aws>,
    permits: Semaphore,
}

impl Registry {
    /// `urls` is separated by commas. Sends no request, and its errors never repeat a URL.
    pub fn new(urls: &str, auth: RegistryAuth, ca_pem: Option<&[u8]>) -> Result<Self, RegistryError> {
        Client::new(urls, auth, ca_pem).map(Self::of)
    }

    /// AWS Glue's registry, at its usual address unless `url` is given.
    #[cfg(feature = "aws")]
    pub fn glue(aws: Aws, url: Option<&str>, ca_pem: Option<&[u8]>) -> Result<Self, RegistryError> {
        let client = Client::new(url.unwrap_or(&aws.endpoint("glue")), RegistryAuth::None, ca_pem)?;
        Ok(Self::of(Client { glue: Some(aws), ..client }))
    }

    fn of(client: Client) -> Self {
        Self { schemas: Schemas::default(), client: Some(Arc::new(client)) }
    }

    /// What to make decoders with.
    pub fn schemas(&self) -> Schemas {
        self.schemas.clone()
    }

    /// Its address without credentials, if there is a registry.
    pub fn url(&self) -> Option<&str> {
        Some(self.client.as_ref()?.servers[0].url.as_str())
    }

    /// Whether the registry answers, and takes the credentials.
    pub async fn ping(&self) -> Result<(), RegistryError> {
        let client = self
            .client
            .as_ref()
            .ok_or_else(|| RegistryError::Settings("no schema registry is configured".into()))?;
        // The only request that the sink needs permission for.
        let any = if client.is_glue() { SchemaId::Glue(Default::default()) } else { SchemaId::Number(1) };
        match client.get_schema(any).await {
            Err(error) if !error.is_unknown_schema() => Err(error),
            _ => Ok(()),
        }
    }

    /// An error if no attempt to fetch this id can succeed.
    pub(crate) fn serves(&self, id: SchemaId) -> Result<(), RegistryError> {
        self.client_for(id).map(drop)
    }

    fn client_for(&self, id: SchemaId) -> Result<&Client, RegistryError> {
        match (self.client.as_deref(), matches!(id, SchemaId::Glue(_))) {
            (None, false) => Err(RegistryError::NotConfigured(id)),
            (Some(client), is_glue) if client.is_glue() == is_glue => Ok(client),
            _ => Err(RegistryError::OtherRegistry(id)),
        }
    }

    /// Makes one attempt. After `Ok` a decoder can take, or refuse, a record with this id.
    pub async fn fetch(&self, id: SchemaId) -> Result<(), RegistryError> {
        let client = self.client_for(id)?;
        let fetches = || client.fetches.lock();
        let fetch = fetches().entry(id).or_default().clone();
        let attempt = || async {
            if !self.schemas.contains(id) {
                let failed = |cause| RegistryError::Request(format!("cannot fetch schema {id}: {cause}"));
                self.schemas.insert(id, client.look_up(id).await.map_err(failed)?);
            }
            Ok(())
        };
        let outcome = fetch.get_or_init(attempt).await.clone();
        fetches().retain(|_, other| !Arc::ptr_eq(other, &fetch));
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
                    let fetched = runtime.block_on(self.fetch_with_retry(id));
                    fetched.map_err(|error| DecodeError::StopTable(error.to_string()))?;
                }
                pushed => return pushed,
            }
        }
    }

    /// A few attempts, some seconds in all.
    pub async fn fetch_with_retry(&self, id: SchemaId) -> Result<(), RegistryError> {
        let attempt = || self.fetch(id);
        attempt.retry(COMMAND_RETRY).when(|error| matches!(error, RegistryError::Request(_))).await
    }
}

impl Client {
    fn new(urls: &str, auth: RegistryAuth, ca_pem: Option<&[u8]>) -> Result<Self, RegistryError> {
        let servers: Vec<_> =
            split_urls(urls).map(|url| Server::new(url, &auth)).collect::<Result<_, _>>()?;
        let settings =
            HttpSettings { proxy: None, ca_pem, connect_timeout: CONNECT_TIMEOUT, timeout: REQUEST_TIMEOUT };
        let unusable = |error: snowsink_snowflake::Error| RegistryError::Settings(error.to_string());
        let make = settings
            .client_on_demand(servers.iter().all(|server| is_loopback(&server.url)))
            .map_err(unusable)?;
        Ok(Self {
            http: LazyLock::new(Box::new(move || make().map_err(unusable))),
            servers,
            fetches: Mutex::default(),
            #[cfg(feature = "aws")]
            glue: None,
            permits: Semaphore::new(MAX_FETCHES),
        })
    }

    fn http(&self) -> Result<&reqwest::Client, RegistryError> {
        self.http.as_ref().map_err(Clone::clone)
    }

    fn is_glue(&self) -> bool {
        #[cfg(feature = "aws")]
        return self.glue.is_some();
        #[cfg(not(feature = "aws"))]
        false
    }

    async fn look_up(&self, id: SchemaId) -> Result<Registered, RegistryError> {
        let _permit = self.permits.acquire().await;
        let attempt = || self.get_schema(id);
        let SchemaReply { schema, schema_type, references } =
            match attempt.retry(UNKNOWN_ID_RETRY).when(RegistryError::is_unknown_schema).await {
                Err(RegistryError::UnknownSchema(_)) => return Ok(Registered::Unknown),
                reply => reply?,
            };
        let ty = schema_type.filter(|ty| !ty.is_empty()).unwrap_or_else(|| "AVRO".into()).to_uppercase();
        let references = self.resolve(references.filter(|_| Registered::needs_references(&ty))).await?;
        Ok(Registered::Schema { ty: printable(&ty), text: schema, references })
    }

    /// The schemas that are referred to, directly or not, each once and after those that it needs.
    async fn resolve(&self, references: Option<Vec<Reference>>) -> Result<Vec<String>, RegistryError> {
        let (mut resolved, mut seen) = (Vec::new(), HashSet::new());
        let mut open = vec![(None, references.unwrap_or_default().into_iter())];
        while let Some((_, references)) = open.last_mut() {
            let Some(reference) = references.find(|reference| seen.insert(reference.clone())) else {
                resolved.extend(open.pop().and_then(|(schema, _)| schema));
                continue;
            };
            if seen.len() > MAX_REFERENCES {
                return Err(RegistryError::Request(format!("it has more than {MAX_REFERENCES} references")));
            }
            let (answer, name, version) = match reference {
                Reference::Subject { subject, version } => {
                    let version = if version < 0 { "latest".into() } else { version.to_string() };
                    // Records outlive the deletion of a subject.
                    let path = ["subjects", &subject, "versions", &version];
                    (self.get(Api::Confluent, &path, Some("deleted=true")).await, subject, version)
                }
                Reference::Artifact([group, artifact, version]) => {
                    let path = ["groups", &group, "artifacts", &artifact, "versions", &version];
                    (self.get(Api::Apicurio, &path, None).await, artifact, version)
                }
            };
            let answer = answer.map_err(|cause| {
                let (name, version) = (printable(&name), printable(&version));
                RegistryError::Request(format!("it refers to version {version} of `{name}`, and {cause}"))
            })?;
            open.push((Some(answer.schema), answer.references.unwrap_or_default().into_iter()));
        }
        Ok(resolved)
    }

    async fn get_schema(&self, id: SchemaId) -> Result<SchemaReply, RegistryError> {
        let (api, [root, kind], id) = match id {
            SchemaId::Number(id) => (Api::Confluent, ["schemas", "ids"], id.to_string()),
            SchemaId::Guid(id) => (Api::Confluent, ["schemas", "guids"], id.to_string()),
            SchemaId::Global(id) => (Api::Apicurio, ["ids", "globalIds"], id.to_string()),
            SchemaId::Content(id) => (Api::Apicurio, ["ids", "contentIds"], id.to_string()),
            SchemaId::Glue(version) => {
                #[cfg(feature = "aws")]
                if let Some(aws) = &self.glue {
                    return glue::get(aws, self.http()?, &self.servers[0], &version.to_string()).await;
                }
                return Err(RegistryError::OtherRegistry(SchemaId::Glue(version)));
            }
        };
        self.get(api, &[root, kind, &id], None).await
    }

    /// An id counts as unknown only if every server says so.
    async fn get(&self, api: Api, path: &[&str], query: Option<&str>) -> Result<SchemaReply, RegistryError> {
        let mut failures = Vec::new();
        for server in &self.servers {
            let answer = match api {
                Api::Confluent => server.get(self.http()?, path, query).await,
                Api::Apicurio => apicurio::get(self.http()?, server, path).await,
            };
            match answer {
                Ok(answer) => return Ok(answer),
                Err(failure) => failures.push(failure),
            }
        }
        let other_failure = failures.iter().position(|failure| !failure.is_unknown_schema());
        Err(failures.swap_remove(other_failure.unwrap_or(0)))
    }
}

/// A password may hold a comma, so only one before a scheme separates two URLs.
fn split_urls(urls: &str) -> impl Iterator<Item = &str> {
    let begins_url =
        |rest: &str| ["http://", "https://"].iter().any(|scheme| rest.trim_start().starts_with(scheme));
    let commas = urls.match_indices(',').map(|(at, _)| at).filter(move |at| begins_url(&urls[at + 1..]));
    commas.chain([urls.len()]).scan(0, |start, end| Some(urls[std::mem::replace(start, end + 1)..end].trim()))
}
