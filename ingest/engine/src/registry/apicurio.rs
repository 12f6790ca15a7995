//! Apicurio's own API, for the ids that its Confluent API does not take. Its versions 2 and 3 both serve `v2`.

use serde::Deserialize;
use serde_json::Value as Json;

use super::error::RegistryError;
use super::server::{Reference, SchemaReply, Server};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactReference {
    group_id: Option<String>,
    artifact_id: String,
    version: String,
}

/// `path` leads to a schema's text, from the root of the API.
pub(super) async fn get(
    http: &reqwest::Client,
    server: &Server,
    path: &[&str],
) -> Result<SchemaReply, RegistryError> {
    let get = async |last: Option<&str>| {
        let mut url = server.url.clone();
        url.set_path(server.url.path().rsplit_once("/apis/").map_or(server.url.path(), |(root, _)| root));
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["apis", "registry", "v2"]).extend(path).extend(last);
        }
        server.get_body(http, url, "*/*").await
    };
    let schema = String::from_utf8_lossy(&get(None).await?).into_owned();
    let references: Vec<ArtifactReference> = serde_json::from_slice(&get(Some("references")).await?)
        .map_err(|_| RegistryError::Request(server.describe("answers with no list of references".into())))?;
    let reference = |ArtifactReference { group_id, artifact_id, version }| {
        Reference::Artifact([group_id.unwrap_or_else(|| "default".into()), artifact_id, version])
    };
    let references = Some(references.into_iter().map(reference).collect());
    Ok(SchemaReply { schema_type: Some(type_of(&schema).into()), schema, references })
}

/// A content id has no artifact, and so the registry gives no type for it.
fn type_of(schema: &str) -> &'static str {
    match serde_json::from_str::<Json>(schema) {
        Err(_) => "PROTOBUF",
        Ok(json) if json.is_object() && (json["type"] == "object" || json["type"].is_null()) => "JSON",
        Ok(_) => "AVRO",
    }
}
