//! The table `SNOWSINK_DEAD_LETTERS`. Each partition writes to it on a channel of its own, once for each record.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow_schema::{Field, Schema};
use base64::Engine;
use snowsink_snowflake::ndjson::{Body, Encoder};
use snowsink_snowflake::{ObjectName, Remedy};
use snowsink_tables::queries::dead_letters::{COLUMNS, FORMAT};

use super::doubt::in_doubt;
use crate::batch::{DeadLetter, DeadLetterBatch, Payload};
use crate::channel_name::{ChannelRole, channel_name};
use crate::clock::now_ms;
use crate::fault::Fault;
use crate::settings::Route;
use crate::target::api::Snowflake;
use crate::target::channel::{Channel, Uncommitted};
use crate::token::Token;

/// The default size of a BINARY column.
const MAX_BINARY_BYTES: usize = 8 << 20;

pub async fn store(snowflake: &impl Snowflake, route: &Route, batch: &DeadLetterBatch) -> Result<(), Fault> {
    let settings = snowflake.settings();
    let name = channel_name(&settings.name, &batch.at, ChannelRole::DeadLetters);
    let mut channel =
        Channel::open(snowflake, settings.dead_letter_pipe(), name, Uncommitted::Discard).await?;
    let is_current =
        |token: &&Token| token.epoch == batch.epoch && token.identity.is_same_log(&batch.identity);
    let highest = channel.committed().filter(is_current).map_or(-1, |token| token.offset);

    // A token does not prove that a record below it was stored: other settings may have let it pass.
    // So the table is asked, and if it cannot be, a second copy is better than none.
    let stored = match batch.letters.first().filter(|first| first.offset <= highest) {
        None => HashSet::new(),
        Some(first) => match snowflake.stored_dead_letters(batch, first.offset..highest + 1).await {
            Err(fault) if fault.remedy == Remedy::Retry => return Err(fault),
            stored => stored.unwrap_or_default(),
        },
    };
    let letters: Vec<_> = batch.letters.iter().filter(|letter| !stored.contains(&letter.offset)).collect();
    if letters.is_empty() {
        return Ok(());
    }
    let mut encoder = Encoder::new(snowflake.binary_format());
    let encode = |encoder: &mut Encoder, too_large: &[i64]| -> Result<Vec<Body>, Fault> {
        let fatal = |error: &dyn std::error::Error| Fault::new(Remedy::Fatal, error);
        let rows = rows_of(&settings.name, &route.spec.table, batch, &letters, too_large);
        encoder.encode(&rows.map_err(|error| fatal(&error))?, now_ms()).map_err(|error| fatal(&error))
    };
    let mut bodies = encode(&mut encoder, &[])?;
    // A letter that is too large for a request keeps only its position and reason.
    let too_large = bodies.iter().filter(|body| encoder.excess(body).is_some());
    let too_large: Vec<i64> = too_large.map(|body| body.first_offset).collect();
    if !too_large.is_empty() {
        bodies = encode(&mut encoder, &too_large)?;
    }
    let token = Token::new(highest, batch.identity.clone(), batch.epoch);
    in_doubt(snowflake, route, channel.write_all(bodies, &token)).await
}

fn rows_of(
    sink: &str,
    table: &ObjectName,
    batch: &DeadLetterBatch,
    letters: &[&DeadLetter],
    too_large: &[i64],
) -> Result<RecordBatch, arrow_schema::ArrowError> {
    let fits = |payload: &&Payload| {
        [&payload.key, &payload.value].into_iter().flatten().all(|part| part.len() <= MAX_BINARY_BYTES)
    };
    let payloads = letters
        .iter()
        .map(|letter| letter.payload.as_ref().filter(fits).filter(|_| !too_large.contains(&letter.offset)));
    let text = |value: &str| Arc::new(StringArray::from(vec![value; letters.len()])) as ArrayRef;
    let number = |value: i64| Arc::new(Int64Array::from(vec![value; letters.len()])) as ArrayRef;
    let arrays: [ArrayRef; COLUMNS.len() - 1] = [
        text(sink),
        text(&table.to_string()),
        text(&batch.at.topic),
        number(batch.at.partition.into()),
        Arc::new(Int64Array::from_iter_values(letters.iter().map(|letter| letter.offset))),
        number(batch.epoch.into()),
        Arc::new(StringArray::from_iter_values(letters.iter().map(|letter| &letter.reason))),
        Arc::new(Int64Array::from_iter(letters.iter().map(|letter| letter.timestamp_ms))),
        Arc::new(BooleanArray::from_iter(payloads.clone().map(|payload| Some(payload.is_some())))),
        Arc::new(BinaryArray::from_iter(payloads.clone().map(|payload| payload?.key.as_deref()))),
        Arc::new(BinaryArray::from_iter(payloads.clone().map(|payload| payload?.value.as_deref()))),
        Arc::new(StringArray::from_iter(payloads.map(|payload| payload.map(headers_json)))),
        number(FORMAT.into()),
    ];
    let fields = COLUMNS.iter().zip(&arrays).map(|((name, ty), array)| {
        let json = (*ty == "VARIANT").then(|| ("ARROW:extension:name".to_owned(), "arrow.json".to_owned()));
        Field::new(*name, array.data_type().clone(), true)
            .with_metadata(json.into_iter().collect::<std::collections::HashMap<_, _>>())
    });
    RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), arrays.into())
}

fn headers_json(payload: &Payload) -> String {
    let header = |(name, value): &(String, Option<bytes::Bytes>)| {
        let value = value.as_ref().map(|value| base64::engine::general_purpose::STANDARD.encode(value));
        serde_json::json!({ "name": name, "value": value })
    };
    serde_json::Value::from_iter(payload.headers.iter().map(header)).to_string()
}
