//! Signs requests to AWS, with credentials from its SDK's usual chain.

use std::time::{Duration, SystemTime};

use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::{Request, Url};
use snowsink_snowflake::{HttpSettings, Secret, read_body};
use tokio::sync::Mutex;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const MSK_TOKEN_LIFETIME: Duration = Duration::from_secs(900);
/// Long enough that thousands of schemas are fetched with one set, and short enough to follow a rotated key.
const CREDENTIALS_KEPT: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// It never holds a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AwsError(String);

pub struct Aws {
    region: String,
    /// With the time up to which they are used.
    credentials: Mutex<Option<(Credentials, SystemTime)>>,
}

impl Aws {
    /// Sends no request.
    pub fn new(region: &str) -> Result<Self, AwsError> {
        let is_name = region.contains('-')
            && region.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        match is_name {
            true => Ok(Self { region: region.into(), credentials: Mutex::default() }),
            false => Err(AwsError("`aws_region` is not the name of a region, such as eu-west-1".into())),
        }
    }

    pub(crate) fn endpoint(&self, service: &str) -> String {
        let country = if self.region.starts_with("cn-") { ".cn" } else { "" };
        format!("https://{service}.{}.amazonaws.com{country}/", self.region)
    }

    /// What Amazon MSK takes as an OAUTHBEARER token, and for how long: a presigned URL, which is never requested.
    pub(crate) async fn msk_token(&self) -> Result<(Secret, Duration), AwsError> {
        let (credentials, now) = (self.credentials().await?, SystemTime::now());
        let left = credentials.expiry().map(|expiry| expiry.duration_since(now).unwrap_or_default());
        // In China too, AWS's own signers name this host.
        let url = format!("https://kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect", self.region);
        let mut settings = SigningSettings::default();
        (settings.signature_location, settings.expires_in) =
            (SignatureLocation::QueryParams, Some(MSK_TOKEN_LIFETIME));
        let signed = || -> Result<Url, BoxError> {
            let request = SignableRequest::new("GET", &url, std::iter::empty(), SignableBody::empty())?;
            let (signature, mut url) =
                (self.signature("kafka-cluster", credentials, settings, request)?, Url::parse(&url)?);
            let agent = concat!("snowsink/", env!("CARGO_PKG_VERSION"));
            url.query_pairs_mut().extend_pairs(signature.params()).append_pair("User-Agent", agent);
            Ok(url)
        };
        let token = BASE64_URL_SAFE_NO_PAD.encode(signed().map_err(unsigned)?.as_str());
        Ok((Secret::new(token), left.unwrap_or(MSK_TOKEN_LIFETIME).min(MSK_TOKEN_LIFETIME)))
    }

    pub(crate) async fn sign(&self, service: &str, request: &mut Request) -> Result<(), AwsError> {
        let credentials = self.credentials().await?;
        let signed = || -> Result<(), BoxError> {
            let headers = request
                .headers()
                .iter()
                .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
            let body =
                SignableBody::Bytes(request.body().and_then(|body| body.as_bytes()).unwrap_or_default());
            let signable =
                SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
            for header in
                self.signature(service, credentials, SigningSettings::default(), signable)?.into_parts().0
            {
                request.headers_mut().insert(header.name(), header.value().parse()?);
            }
            Ok(())
        };
        signed().map_err(unsigned)
    }

    fn signature(
        &self,
        service: &str,
        credentials: Credentials,
        settings: SigningSettings,
        request: SignableRequest<'_>,
    ) -> Result<SigningInstructions, BoxError> {
        let identity = credentials.into();
        let params = SigningParams::builder().identity(&identity).region(&self.region).name(service);
        Ok(sign(request, &params.time(SystemTime::now()).settings(settings).build()?.into())?.into_parts().0)
    }

    async fn credentials(&self) -> Result<Credentials, AwsError> {
        let mut kept = self.credentials.lock().await;
        if let Some((credentials, _)) = kept.as_ref().filter(|(_, until)| SystemTime::now() < *until) {
            return Ok(credentials.clone());
        }
        let http = http_client_fn(|settings, _| {
            SharedHttpConnector::new(Connector(settings.connect_timeout().unwrap_or(TIMEOUT)))
        });
        let loader = aws_config::defaults(BehaviorVersion::latest()).region(Region::new(self.region.clone()));
        let chain = loader.http_client(http).load().await.credentials_provider();
        let missing = |why: String| {
            AwsError(format!(
                "there are no AWS credentials: {why}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or give the process a role"
            ))
        };
        let chain = chain.ok_or_else(|| missing("the SDK has no provider".into()))?;
        let found = tokio::time::timeout(TIMEOUT, chain.provide_credentials()).await;
        let found = found.map_err(|_| missing("their provider does not answer".into()))?;
        // Deeper causes can quote a credentials file or a provider's reply.
        let credentials = found.map_err(|error| missing(error.to_string()))?;
        let until = SystemTime::now() + CREDENTIALS_KEPT;
        let until = credentials.expiry().map_or(until, |expiry| until.min(expiry - CREDENTIALS_KEPT));
        *kept = Some((credentials.clone(), until));
        Ok(credentials)
    }
}

fn unsigned(error: BoxError) -> AwsError {
    AwsError(format!("cannot sign the request to AWS: {error}"))
}

/// The SDK's requests go through `reqwest`, so that OpenSSL stays the only TLS library. Has the time to connect.
#[derive(Debug)]
struct Connector(Duration);

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let settings = HttpSettings { proxy: None, ca_pem: None, connect_timeout: self.0, timeout: TIMEOUT };
        let exchange = async move {
            // Plain HTTP goes to the instance's or the container's own endpoint, and never through a proxy.
            let http = settings.client(request.uri().starts_with("http:"))?;
            let request = request.try_into_http1x()?.map(|body| body.bytes().unwrap_or_default().to_vec());
            let reply = http.execute(request.try_into()?).await?;
            let mut response = HttpResponse::new(reply.status().as_u16().try_into()?, SdkBody::empty());
            *response.headers_mut() = reply.headers().clone().try_into()?;
            *response.body_mut() = read_body(reply, MAX_REPLY_BYTES).await?.into();
            Ok::<_, BoxError>(response)
        };
        HttpConnectorFuture::new(async { exchange.await.map_err(ConnectorError::io) })
    }
}
