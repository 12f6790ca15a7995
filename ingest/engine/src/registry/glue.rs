//! AWS Glue's schema registry, of which one request is needed: `GetSchemaVersion`.

use reqwest::header::CONTENT_TYPE;
use serde_json::{Value as Json, json};

use super::error::RegistryError;
use super::server::{SchemaReply, Server, printable};
use crate::aws::Aws;

pub(super) async fn get(
    aws: &Aws,
    http: &reqwest::Client,
    server: &Server,
    id: &str,
) -> Result<SchemaReply, RegistryError> {
    let request = http.post(server.url.clone()).header(CONTENT_TYPE, "application/x-amz-json-1.1");
    let request = request
        .header("X-Amz-Target", "AWSGlue.GetSchemaVersion")
        .body(json!({"SchemaVersionId": id}).to_string());
    let mut request = request.build().map_err(|error| server.unanswered(&error))?;
    aws.sign("glue", &mut request).await.map_err(|error| RegistryError::Request(error.to_string()))?;
    let (status, body) = server.exchange(http.execute(request).await).await?;
    let reply: Json = serde_json::from_slice(&body).unwrap_or_default();
    if let (true, Some(ty), Some(text)) =
        (status.is_success(), reply["DataFormat"].as_str(), reply["SchemaDefinition"].as_str())
    {
        return Ok(SchemaReply { schema: text.into(), schema_type: Some(ty.into()), references: None });
    }
    // Its message is left out, since that of a wrong signature repeats the session's token.
    let error =
        printable(reply["__type"].as_str().and_then(|ty| ty.rsplit('#').next()).unwrap_or("with no schema"));
    let message = server.describe(format!("answers {status} {error}"));
    Err(match error.as_str() {
        "EntityNotFoundException" => RegistryError::UnknownSchema(message),
        _ => RegistryError::Request(format!(
            "{message}; check `aws_region`, and that the credentials allow glue:GetSchemaVersion"
        )),
    })
}
