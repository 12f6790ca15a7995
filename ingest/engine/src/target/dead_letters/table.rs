//! The table `SNOWSINK_DEAD_LETTERS`. Each partition writes to it on a channel of its own, once for each record.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow_schema::{Field, Schema};
use base64::Engine;
use snowsink_decode::meta;
use snowsink_snowflake::ndjson::{Body, Encoder, MAX_BODY_BYTES};
use snowsink_snowflake::quote::{identifier, literal};
use snowsink_snowflake::{ObjectName, Remedy};

use super::{DeadLetterBatch, FORMAT};
use crate::channel_name::{ChannelRole, channel_name};
use crate::now_ms;
use crate::partition::{DeadLetter, Fault, Payload};
use crate::target::Target;
use crate::token::Token;

pub const NAME: &str = "SNOWSINK_DEAD_LETTERS";
/// The default size of a BINARY column.
const MAX_BINARY_BYTES: usize = 8 << 20;

/// A stored format. `RECORD_HEADERS` is a list of `{"name", "value"}`, with the values in base64.
const COLUMNS: [(&str, &str); 14] = [
    ("SINK", "VARCHAR"),
    ("TABLE_NAME", "VARCHAR"),
    (meta::TOPIC, "VARCHAR"),
    (meta::PARTITION, "NUMBER(38,0)"),
    (meta::OFFSET, "NUMBER(38,0)"),
    (meta::EPOCH, "NUMBER(38,0)"),
    ("REASON", "VARCHAR"),
    ("RECORD_TS_MS", "NUMBER(38,0)"),
    ("HAS_PAYLOAD", "BOOLEAN"),
    ("RECORD_KEY", "BINARY"),
    ("RECORD_VALUE", "BINARY"),
    ("RECORD_HEADERS", "VARIANT"),
    ("FORMAT_VERSION", "NUMBER(38,0)"),
    (meta::SNOWFLAKE_TS_MS, "NUMBER(38,0)"),
];

pub fn pipe_of(table: &ObjectName) -> ObjectName {
    table.sibling(format!("{}_STREAMING", table.name))
}

pub fn create_statements(table: &ObjectName) -> [String; 2] {
    let columns = COLUMNS.map(|(name, ty)| format!("{} {ty}", identifier(name))).join(", ");
    let comment = literal(&format!(r#"{{"snowsink":{FORMAT},"kind":"dead_letters"}}"#));
    [
        format!("CREATE TABLE IF NOT EXISTS {table} ({columns}) ERROR_LOGGING = TRUE COMMENT = {comment}"),
        format!(
            "CREATE PIPE IF NOT EXISTS {} COMMENT = {comment} AS COPY INTO {table} FROM TABLE(DATA_SOURCE(TYPE => \
             'STREAMING')) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE",
            pipe_of(table)
        ),
    ]
}

impl Target {
    pub(super) async fn store_in_table(&self, batch: &DeadLetterBatch) -> Result<(), Fault> {
        let stored = self.try_store_in_table(batch).await;
        // After any failure, the next attempt makes sure of the table again.
        self.dead_letters.table_exists.store(stored.is_ok(), Relaxed);
        stored
    }

    async fn try_store_in_table(&self, batch: &DeadLetterBatch) -> Result<(), Fault> {
        let table = &self.settings.dead_letter_table;
        if !self.dead_letters.table_exists.load(Relaxed) {
            self.create_dead_letter_table(table).await?;
        }
        let (pipe, channel) =
            (pipe_of(table), channel_name(&self.settings.name, &batch.at, ChannelRole::DeadLetters));
        let opened = self.open(&pipe, &channel, false).await?;
        let token = opened.status.committed_token.as_deref().and_then(|token| token.parse::<Token>().ok());
        let token =
            token.filter(|token| token.epoch == batch.epoch && token.identity.is_same_log(&batch.identity));
        let highest = token.map_or(-1, |token| token.offset);

        let known = self.stored_offsets(batch, highest).await;
        let letters: Vec<_> = batch.letters.iter().filter(|letter| !known.contains(&letter.offset)).collect();
        let bodies = self.bodies(batch, &letters)?;
        let base = Token::new(highest, batch.identity.clone(), batch.epoch);
        self.send_and_confirm(&pipe, &channel, opened, &base, bodies).await
    }

    async fn create_dead_letter_table(&self, table: &ObjectName) -> Result<(), Fault> {
        let [create_table, create_pipe] = create_statements(table);
        self.sql.execute(&create_table).await?;
        // A pipe drops the keys that its table lacks, without a word.
        let described = self.sql.execute(&format!("DESCRIBE TABLE {table}")).await?;
        let has = |column: &str| described.iter().any(|row| row.get("name") == Some(column));
        if let Some((missing, _)) = COLUMNS.iter().find(|(name, _)| !has(name)) {
            return Err(Fault::new(
                Remedy::Fatal,
                format!("{table} is not snowsink's: it has no column {missing}. Rename it"),
            ));
        }
        self.sql.execute(&create_pipe).await?;
        Ok(())
    }

    /// A token does not prove that a record below it was stored: other settings may have let it pass.
    /// So the table is asked, and if it cannot be, a second copy is better than none.
    async fn stored_offsets(&self, batch: &DeadLetterBatch, highest: i64) -> HashSet<i64> {
        let Some(lowest) =
            batch.letters.first().map(|letter| letter.offset).filter(|lowest| *lowest <= highest)
        else {
            return HashSet::new();
        };
        let [topic, partition, epoch, offset] =
            [meta::TOPIC, meta::PARTITION, meta::EPOCH, meta::OFFSET].map(identifier);
        let query = format!(
            "SELECT {offset} FROM {} WHERE \"SINK\" = {} AND {topic} = {} AND {partition} = {} AND {epoch} = {} AND \
             {offset} BETWEEN {lowest} AND {}",
            self.settings.dead_letter_table,
            literal(&self.settings.name),
            literal(&batch.at.topic),
            batch.at.partition,
            batch.epoch,
            batch.letters.last().map_or(lowest, |letter| letter.offset),
        );
        let rows = self.sql.execute(&query).await.ok();
        rows.iter()
            .flat_map(|rows| rows.iter())
            .filter_map(|row| row.get(meta::OFFSET)?.parse().ok())
            .collect()
    }

    /// A letter that is too large for a request keeps only its position and reason.
    fn bodies(&self, batch: &DeadLetterBatch, letters: &[&DeadLetter]) -> Result<Vec<Body>, Fault> {
        let mut encoder = Encoder::new(self.binary_format);
        let mut encode = |too_large: &[i64]| -> Result<Vec<Body>, Box<dyn std::error::Error>> {
            let rows = rows_of(&self.settings.name, batch, letters, too_large)?;
            Ok(encoder.encode(&rows, now_ms())?)
        };
        let bodies = encode(&[]).and_then(|bodies| {
            let too_large = bodies.iter().filter(|body| body.bytes.len() > MAX_BODY_BYTES);
            let too_large: Vec<i64> = too_large.map(|body| body.first_offset).collect();
            if too_large.is_empty() { Ok(bodies) } else { encode(&too_large) }
        });
        bodies.map_err(|error| Fault::new(Remedy::Fatal, error))
    }
}

fn rows_of(
    sink: &str,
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
        text(&batch.route.spec.table.to_string()),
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
