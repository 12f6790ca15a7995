//! Tries out what no source promises of a pipe, before the first row that relies on it is sent.
//!
//! Each trial sends rows that load under one reading and are rejected under the other. So the channel's counts tell,
//! and no warehouse is needed. They also keep the answer for later runs, until the channel expires.

use snowsink_decode::{ColumnType, Shape};
use snowsink_snowflake::ndjson::Body;
use snowsink_snowflake::{BinaryFormat, ChannelStatus, ObjectName, Remedy, SqlClient};
use snowsink_tables::TableSpec;
use snowsink_tables::queries::self_test::{Layout, SelfTestTable, drop_pipe_statement};
use tokio::sync::OnceCell;

use super::api::Snowflake;
use super::channel::{Channel, Uncommitted};
use crate::fault::Fault;
use crate::resume::SET_OFFSETS;
use crate::token::{LogIdentity, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trial {
    NewColumns,
    Decimals,
    Binary,
    OmittedKey,
    RowCount,
}

/// What is sent on a channel, and how many of the rows must load.
struct Sample {
    channel: &'static str,
    rows: &'static [&'static str],
    loads: u64,
}

const PLAIN: Sample = Sample { channel: "PLAIN", rows: &[r#"{"ID":1}"#], loads: 1 };

impl Trial {
    /// Those that the values of these rows rely on.
    pub fn for_values(shape: &Shape) -> Vec<Self> {
        let has = |wanted: fn(ColumnType) -> bool| shape.columns.iter().any(|column| wanted(column.ty));
        let trials = [
            (Self::Decimals, has(|ty| matches!(ty, ColumnType::Number { scale: 1.. }))),
            (Self::Binary, has(|ty| ty == ColumnType::Binary)),
            (Self::OmittedKey, has(|ty| ty == ColumnType::Variant)),
        ];
        trials.into_iter().filter_map(|(trial, is_needed)| is_needed.then_some(trial)).collect()
    }

    fn sample(self, format: BinaryFormat) -> Sample {
        let (channel, rows, loads): (_, &[_], _) = match (self, format) {
            // A pipe that does not know the column drops the value, and loads the row.
            (Self::NewColumns, _) => ("NEW_COLUMNS", &[r#"{"ID":1,"ADDED":"no number"}"#], 0),
            // As a double it is 1e20, which does not fit.
            (Self::Decimals, _) => ("DECIMALS", &[r#"{"EXACT":99999999999999999999.999999999999999999}"#], 1),
            (Self::Binary, BinaryFormat::Hex) => {
                ("HEX", &[r#"{"BYTES":"00ff10"}"#, r#"{"BYTES":"00ff10"}"#, r#"{"BYTES":"zzzz"}"#], 2)
            }
            (Self::Binary, BinaryFormat::Base64) => {
                ("ONLY_BASE64", &[r#"{"BYTES":"zzzz"}"#, r#"{"BYTES":"zzzz"}"#, r#"{"BYTES":"z!"}"#], 2)
            }
            (Self::Binary, BinaryFormat::Utf8) => ("UTF8", &[r#"{"BYTES":"z!"}"#], 1),
            (Self::OmittedKey, _) => ("OMITTED_KEY", &[r#"{"ID":1}"#], 0),
            (Self::RowCount, _) => return PLAIN,
        };
        Sample { channel, rows, loads }
    }

    fn failure(self, spec: &TableSpec, format: BinaryFormat) -> String {
        let as_text = "Give such columns cast = \"string\" under `columns`, or exclude them";
        match self {
            Self::NewColumns => format!(
                "a pipe on this account drops the values of a column that was added after it. Stop the sink, run {}, \
                 and start it again: it makes a new pipe, and finds its position in the changelog",
                drop_pipe_statement(spec)
            ),
            Self::Decimals => format!("a pipe on this account does not load decimals exactly. {as_text}"),
            Self::Binary => format!(
                "a pipe on this account does not read binary values as BINARY_INPUT_FORMAT says. Set that parameter \
                 to {} on the account, and restart",
                if format == BinaryFormat::Base64 { "HEX" } else { "BASE64" }
            ),
            Self::OmittedKey => {
                format!("a pipe on this account stores a null VARIANT as a JSON null. {as_text}")
            }
            Self::RowCount => format!(
                "the channel has no offset token, and SHOW TABLES on this account does not count streamed rows, so \
                 the changelog may have some. Give the role a warehouse, or {SET_OFFSETS}"
            ),
        }
    }
}

/// For each table format and trial, whether it has passed.
#[derive(Default)]
pub struct SelfTest([[OnceCell<bool>; 5]; 2]);

impl SelfTest {
    /// Fails unless the trial passes, in the schema of `spec` if it has not yet run.
    pub async fn require(
        &self,
        snowflake: &impl Snowflake,
        sql: &SqlClient,
        spec: &TableSpec,
        trial: Trial,
    ) -> Result<(), Fault> {
        let outcome = self.0[spec.format as usize][trial as usize]
            .get_or_try_init(|| passes(snowflake, sql, spec, trial));
        let has_passed = outcome.await.map_err(|fault| {
            // Another process may be running the same trial.
            let remedy = if fault.remedy == Remedy::Fatal { Remedy::Fatal } else { Remedy::Retry };
            Fault::new(remedy, format!("cannot test how pipes load: {fault}"))
        })?;
        match has_passed {
            true => Ok(()),
            false => Err(Fault::new(Remedy::Fatal, trial.failure(spec, snowflake.binary_format()))),
        }
    }
}

async fn passes(
    snowflake: &impl Snowflake,
    sql: &SqlClient,
    neighbour: &TableSpec,
    trial: Trial,
) -> Result<bool, Fault> {
    let layout = if trial == Trial::OmittedKey { Layout::Nulls } else { Layout::Values };
    let table = SelfTestTable::beside(sql, neighbour, layout).await?;
    let sample = trial.sample(snowflake.binary_format());
    let earlier = snowflake.statuses(&table.pipe, &[sample.channel.into()]).await.unwrap_or_default();
    let status = match earlier.into_values().find(|status| status.committed_token.is_some()) {
        Some(status) => status,
        None => {
            tracing::info!("testing how pipes load, on {}", table.pipe);
            table.create().await?;
            if trial == Trial::NewColumns {
                // The pipe has been in use, as a changelog's has.
                load(snowflake, &table.pipe, &Sample { channel: "BEFORE_NEW_COLUMNS", ..PLAIN }).await?;
                table.add_column().await?;
            }
            load(snowflake, &table.pipe, &sample).await?
        }
    };
    if status.rows_inserted + status.rows_error_count < sample.rows.len() as u64 {
        return Err(Fault::new(
            Remedy::Retry,
            format!("Snowflake has not counted the rows of {}", table.pipe),
        ));
    }
    Ok(status.rows_inserted == sample.loads && (trial != Trial::RowCount || table.row_count().await? > 0))
}

/// Sends the rows, unless the channel has them.
async fn load(
    snowflake: &impl Snowflake,
    pipe: &ObjectName,
    sample: &Sample,
) -> Result<ChannelStatus, Fault> {
    let mut channel =
        Channel::open(snowflake, pipe.clone(), sample.channel.into(), Uncommitted::Await).await?;
    if channel.status().committed_token.is_none() {
        let text = sample.rows.join("\n") + "\n";
        let bytes = zstd::bulk::compress(text.as_bytes(), 1).map_err(|it| Fault::new(Remedy::Fatal, it))?;
        let (uncompressed_len, rows) = (text.len(), sample.rows.len());
        let body = Body {
            bytes: bytes.into(),
            uncompressed_len,
            value_bytes: 0,
            rows,
            first_offset: 0,
            last_offset: 0,
        };
        let token = Token::new(0, LogIdentity { cluster: String::new(), topic: "self-test".into() }, 0);
        channel.send(body, token.clone(), token).await?;
        channel.flush().await?;
    }
    Ok(channel.status().clone())
}
