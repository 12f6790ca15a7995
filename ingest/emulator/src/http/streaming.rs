//! The Snowpipe Streaming routes.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::server::{Request, Server};
use crate::account::Account;
use crate::account::catalog::Name;
use crate::account::channels::{Append, Channel, MUST_REOPEN};
use crate::account::payload::{Encoding, Payload};
use crate::account::streaming::Address;
use crate::faults::{Kind, Route};
use crate::refusal::{Answer, Refusal, reply};
use crate::settings::Quirk;

#[derive(Deserialize)]
struct StatusRequest {
    channel_names: Vec<String>,
}

/// A path segment follows the rules of SQL identifiers, but may hold any character bare.
fn resolve(segment: &str) -> String {
    let quoted = segment.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or_else(|| segment.to_uppercase(), |name| name.replace("\"\"", "\""))
}

impl Server {
    pub(super) async fn streaming(&self, request: Request) -> Answer {
        let role = self.streaming_role(&request).await?;
        if request.header("accept").is_none() {
            return Err(Refusal::new(400, "391902", "Unsupported Accept header null is specified."));
        }
        let payload = (request.route == Route::Append).then(|| payload(&request)).transpose()?;
        let body = self.worker.run(move |account| account.stream(&role, &request, payload)).await??;
        Ok(reply(200, body))
    }
}

fn payload(request: &Request) -> Result<Payload, Refusal> {
    let encoding = match request.header("content-encoding") {
        None | Some("identity") => Encoding::Identity,
        Some("gzip") => Encoding::Gzip,
        Some("zstd") => Encoding::Zstd,
        Some(other) => return Err(Refusal::new(415, "UNSUPPORTED_CONTENT_ENCODING", other)),
    };
    let unreadable =
        |error| Refusal::new(400, "INVALID_REQUEST_BODY", format_args!("The body cannot be read: {error}"));
    Payload::inspect(request.body.clone(), encoding).map_err(unreadable)
}

impl Account {
    fn stream(&mut self, role: &str, request: &Request, payload: Option<Payload>) -> Result<Value, Refusal> {
        let pipe = Name(request.names.iter().take(3).map(|segment| resolve(segment)).collect());
        let channel = request.names.get(3).map_or(String::new(), |segment| resolve(segment).to_uppercase());
        let to = Address { role, pipe, channel };
        let alternate = self.has(Quirk::AlternateFieldNames);
        Ok(match (request.route, payload) {
            (_, Some(payload)) => {
                let parameter = |name: &str| request.query.get(name).cloned();
                let append = Append {
                    payload,
                    start_token: parameter("startOffsetToken"),
                    end_token: parameter("endOffsetToken").or_else(|| parameter("offsetToken")),
                    at: Instant::now() + request.injected_delay(Kind::SlowCommit),
                };
                let next = self.append(&to, &parameter("continuationToken").unwrap_or_default(), append)?;
                if let Some(fault) = request.fault(Kind::Invalidate) {
                    let hit = self
                        .channels
                        .iter_mut()
                        .filter(|c| c.stored.pipe == to.pipe && c.stored.name == to.channel);
                    hit.for_each(|channel| channel.invalidate(fault.code.as_deref().unwrap_or(MUST_REOPEN)));
                }
                json!({ "next_continuation_token": next })
            }
            (Route::Open, _) => {
                let channel = self.open_channel(&to, request.json()?)?;
                json!({ "next_continuation_token": channel.continuation(), "channel_status": status(channel, alternate) })
            }
            (Route::Status, _) => {
                let channels = self.channel_statuses(&to, request.json::<StatusRequest>()?.channel_names)?;
                let statuses = channels
                    .into_iter()
                    .map(|channel| (channel.stored.name.clone(), status(channel, alternate)));
                json!({ "channel_statuses": Map::from_iter(statuses) })
            }
            (Route::Drop, _) => self.drop_channel(&to, &request.json()?).map(|()| json!({}))?,
            _ => self.streaming_target(&to).map(|_| pipe_info())?,
        })
    }
}

pub(super) fn status(channel: &Channel, alternate: bool) -> Value {
    let (healthy, errors) =
        if alternate { ("ACTIVE", "rows_errors") } else { ("SUCCESS", "rows_error_count") };
    let (state, error) = (&channel.stored, channel.stored.last_error.as_ref());
    let (inserted, rejected) = match channel.earlier_counts {
        Some((inserted, rejected, at)) if at.elapsed() < Duration::from_millis(500) => (inserted, rejected),
        _ => (state.rows_inserted, state.rows_error_count),
    };
    json!({
        "database_name": state.pipe.0[0],
        "schema_name": state.pipe.0[1],
        "pipe_name": state.pipe.0[2],
        "channel_name": state.name,
        "channel_status_code": channel.invalid.as_deref().unwrap_or(healthy),
        "last_committed_offset_token": state.token,
        "created_on_ms": state.created_ms,
        "rows_inserted": inserted,
        "rows_parsed": inserted + rejected,
        errors: rejected,
        "last_error_offset_upper_bound": error.map(|error| &error.token),
        "last_error_message": error.map(|error| &error.message),
        "last_error_timestamp": error.map(|error| error.at_ms),
    })
}

/// Snowflake's SDK asks for this before it opens a channel. The emulator has no stage to offer,
/// so the thresholds keep the SDK on the documented route for as long as they can.
fn pipe_info() -> Value {
    let stage = json!({
        "expiry_time_ms": 4_102_444_800_000_i64,
        "location_type": "S3",
        "location": "emulator/stage/",
        "path": "stage/",
        "bucket_name": "NO_STAGE",
        "path_prefix": "stage/",
        "region": "us-west-2",
        "use_s3_regional_url": false,
        "storage_account": null,
        "creds": { "AWS_KEY_ID": "none", "AWS_SECRET_KEY": "none", "AWS_TOKEN": "none" },
        "parameters": {
            "max_client_lag_seconds": 1,
            "rowset_flush_threshold_kb": 1024,
            "max_buffered_kb_for_rowset_mode": u16::MAX,
            "rowset_threshold_lookback_seconds": 10,
            "rowset_threshold_ewma_weight": 50,
            "target_file_size_compressed_mb": 16,
            "cpu_throttle_high_watermark_percent": 100,
            "cpu_throttle_low_watermark_percent": 100,
            "mem_throttle_high_watermark_percent": 95,
            "mem_throttle_low_watermark_percent": 90,
        },
    });
    json!({
        "rowset_stage_location": stage,
        "durable_stage_location": stage,
        "parameter_overrides": {},
        "encryption_info": { "pipe_key": format!("{}=", "A".repeat(43)), "pipe_key_id": 1, "diversifier": "emulator" },
    })
}
