//! Reads connectors' settings from a file, or from Kafka Connect's REST API.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::StatusCode;
use serde_json::Value;
use snowsink_snowflake::{BodyError, HttpSettings, decode_text, is_loopback, read_body, root_cause};
use url::Url;

use super::Connector;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 16 << 20;
const URL_FORM: &str = "write the URL as http[s]://[user:password@]host:port[/connectors/NAME]";

/// Debezium's connectors alone, of which there is at least one.
pub async fn connectors(place: &str) -> Result<Vec<Connector>, String> {
    let (shown, mut found) = match place.split_once("://") {
        Some((scheme, rest)) => fetch(scheme, rest).await?,
        None => read_file(place)?,
    };
    found.retain(|connector| connector.database().is_some());
    if found.is_empty() {
        return Err(format!(
            "{shown} has no `connector.class` of a Debezium source; give a connector's JSON or .properties file, or \
             Kafka Connect's URL"
        ));
    }
    Ok(found)
}

fn read_file(path: &str) -> Result<(String, Vec<Connector>), String> {
    let bytes = std::fs::read(path).map_err(|error| match path.rsplit_once('@') {
        // It may be a URL that has a password and lacks its scheme.
        Some((_, rest)) => format!("cannot read ...@{rest} as a file ({error}); {URL_FORM}"),
        None => format!("cannot read the file {path}: {error}"),
    })?;
    // Java's properties may be in Latin-1, and the settings that matter here are ASCII.
    let text = decode_text(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes).into(), String::from);
    let found = if text.trim_start().starts_with(['{', '[']) {
        in_json(&serde_json::from_str(&text).map_err(|error| format!("{path} is not valid JSON: {error}"))?)
    } else {
        let properties = java_properties::read(text.as_bytes()).map_err(|error| {
            let line = error.line_number().map(|line| format!(", line {line}")).unwrap_or_default();
            format!("{path}{line}: this is no valid Java property; write a backslash as two")
        })?;
        vec![Connector(properties.into_iter().collect())]
    };
    Ok((path.into(), found))
}

/// Finds the settings in each form that the REST API takes or gives: bare, under `config`, or by name under `info`.
fn in_json(json: &Value) -> Vec<Connector> {
    let Some(members) = json.as_object() else { return Vec::new() };
    let config = if json["config"].is_object() { &json["config"] } else { json };
    let Some(config) = config.as_object().filter(|config| config.contains_key("connector.class")) else {
        return members.values().flat_map(|member| in_json(&member["info"])).collect();
    };
    let settings =
        members.get_key_value("name").into_iter().chain(config).filter(|(_, value)| !value.is_null());
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    vec![Connector(settings.map(|(key, value)| (key.clone(), text(value))).collect())]
}

async fn fetch(scheme: &str, rest: &str) -> Result<(String, Vec<Connector>), String> {
    // Split by hand, since a password may hold `/` or `#`, which a URL parser would take for the path.
    let (credentials, address) = rest.rsplit_once('@').map_or((None, rest), |(it, rest)| (Some(it), rest));
    let url = Url::parse(&format!("{scheme}://{address}")).ok();
    let mut url = url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(URL_FORM)?;
    url.set_query(None);
    url.set_fragment(None);
    let shown = format!("Kafka Connect at {url}");
    let path = url.path().trim_end_matches('/').to_owned();
    if path.contains("/connectors/") {
        url.set_path(&path);
    } else {
        url.set_path(&format!("{}/connectors", path.trim_end_matches("/connectors")));
        url.set_query(Some("expand=info"));
    }

    let settings = HttpSettings { ca_pem: None, proxy: None, connect_timeout: TIMEOUT, timeout: TIMEOUT };
    let mut request = settings.client(is_loopback(&url)).map_err(|error| error.to_string())?.get(url);
    if let Some(credentials) = credentials {
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        request = request.basic_auth(decoded(user), Some(decoded(password)));
    }
    let unanswered = |error: reqwest::Error| format!("{shown} does not answer: {}", root_cause(&error));
    let response = request.send().await.map_err(unanswered)?;
    match response.status() {
        status if status.is_success() => {}
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            return Err(format!("{shown} answers {status}; check the user and the password in the URL"));
        }
        status => {
            return Err(format!("{shown} answers {status}; check the connector's name, and {URL_FORM}"));
        }
    }
    let body = read_body(response, MAX_REPLY_BYTES).await.map_err(|error| match error {
        BodyError::Connection(error) => unanswered(error),
        error => format!("{shown} answers with {error}"),
    })?;
    let json =
        serde_json::from_slice(&body).map_err(|_| format!("{shown} answers with no JSON; {URL_FORM}"))?;
    Ok((shown, in_json(&json)))
}
