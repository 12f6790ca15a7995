//! Statements that run or have finished, and their results page by page.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use crate::refusal::{Answer, Refusal, reply};
use crate::result::Rows;
use crate::sql_error::{Result, SqlError};
use crate::value::{Ty, Value};

const KEPT_EXECUTIONS: usize = 2000;
const KEPT_CELLS: usize = 4_000_000;
pub(super) const TIMED_OUT: &str = "000630";

/// A result as the API gives it.
pub(super) struct ResultSet {
    pub columns: Vec<(String, Ty)>,
    pub data: Vec<Vec<Option<String>>>,
}

/// One table for each statement. `None` while they run.
type Outcome = Option<Result<Vec<ResultSet>>>;

pub(super) struct Execution {
    pub handle: String,
    pub request_id: Option<String>,
    pub user: String,
    pub created_ms: i64,
    pub page_rows: usize,
    pub cancelled: Arc<AtomicBool>,
    pub outcome: watch::Receiver<Outcome>,
}

#[derive(Default)]
pub(super) struct Executions {
    /// Oldest first.
    latest: VecDeque<Arc<Execution>>,
    /// In all their results.
    pub cells: Arc<AtomicUsize>,
}

pub(super) fn cells_in(result: &Result<Vec<ResultSet>>) -> usize {
    result.iter().flatten().map(|table| table.data.len() * table.columns.len()).sum()
}

impl Executions {
    pub fn add(&mut self, execution: Arc<Execution>) {
        // A few stay whatever their size, as their pages may still be on their way.
        while self.latest.len() >= KEPT_EXECUTIONS
            || self.latest.len() > 16 && self.cells.load(Ordering::Relaxed) > KEPT_CELLS
        {
            let Some(cells) = self.latest[0].outcome.borrow().as_ref().map(cells_in) else { break };
            self.cells.fetch_sub(cells, Ordering::Relaxed);
            self.latest.pop_front();
        }
        self.latest.push_back(execution);
    }

    pub fn find(&self, user: &str, wanted: impl Fn(&Execution) -> bool) -> Option<Arc<Execution>> {
        self.latest.iter().rfind(|execution| execution.user == user && wanted(execution)).cloned()
    }
}

impl TryFrom<Rows> for ResultSet {
    type Error = SqlError;

    fn try_from(Rows { columns, data }: Rows) -> Result<ResultSet> {
        let texts = |row: Vec<Value>| {
            row.into_iter().zip(&columns).map(|(value, (_, ty))| value.into_api_text(*ty)).collect()
        };
        Ok(ResultSet { data: data.into_iter().map(texts).collect::<Result<_>>()?, columns })
    }
}

impl Execution {
    /// The fields that every reply about it has.
    pub fn envelope(&self, code: &str, message: &str) -> serde_json::Value {
        let url = format!("/api/v2/statements/{}", self.handle);
        json!({ "code": code, "message": message, "statementHandle": self.handle, "statementStatusUrl": url, "createdOn": self.created_ms })
    }

    pub fn still_running(&self) -> Response {
        reply(202, self.envelope("333334", "Asynchronous execution in progress."))
    }

    pub fn respond(&self, position: Option<usize>, page: usize) -> Answer {
        let outcome = self.outcome.borrow();
        let tables = match &*outcome {
            None => return Ok(self.still_running()),
            Some(Ok(tables)) => tables,
            Some(Err(error)) => {
                let mut body = self.envelope(&error.code, &error.message);
                body["sqlState"] = error.state.as_str().into();
                return Ok(reply(if error.code == TIMED_OUT { 408 } else { 422 }, body));
            }
        };
        let mut body = self.envelope("090001", "Statement executed successfully.");
        let summary = ResultSet::try_from(Rows::status("Multiple statements executed successfully."))?;
        let table = match (position, &tables[..]) {
            (Some(at), _) => {
                tables.get(at).ok_or_else(|| Refusal::new(422, "000709", "Statement not found"))?
            }
            (None, [only]) => only,
            (None, _) => {
                body["statementHandles"] =
                    (0..tables.len()).map(|at| format!("{}_{at}", self.handle)).collect();
                &summary
            }
        };
        let mut pages: Vec<_> = table.data.chunks(self.page_rows).collect();
        pages.resize(pages.len().max(1), &[]);
        let rows =
            pages.get(page).ok_or_else(|| Refusal::new(400, "391922", "Invalid partition requested."))?;
        if page > 0 {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            let compressed =
                gzip.write_all(json!({ "data": rows }).to_string().as_bytes()).and_then(|()| gzip.finish());
            let headers = [("content-type", "application/json"), ("content-encoding", "gzip")];
            return Ok((headers, compressed.map_err(SqlError::internal)?).into_response());
        }
        body["sqlState"] = "00000".into();
        let metadata = Metadata {
            num_rows: table.data.len(),
            format: "jsonv2",
            row_type: table.columns.iter().map(|(name, ty)| RowType::of(name, *ty)).collect(),
            partition_info: pages.iter().map(|page| json!({ "rowCount": page.len() })).collect(),
        };
        Ok(reply(200, FirstPage { envelope: body, data: rows, metadata }))
    }
}

#[derive(Serialize)]
struct FirstPage<'a> {
    #[serde(flatten)]
    envelope: serde_json::Value,
    data: &'a [Vec<Option<String>>],
    #[serde(rename = "resultSetMetaData")]
    metadata: Metadata<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    num_rows: usize,
    format: &'a str,
    row_type: Vec<RowType<'a>>,
    partition_info: Vec<serde_json::Value>,
}

#[derive(Serialize)]
struct RowType<'a> {
    name: &'a str,
    r#type: &'a str,
    nullable: bool,
    precision: Option<u8>,
    scale: Option<u8>,
    length: Option<u32>,
}

impl<'a> RowType<'a> {
    fn of(name: &'a str, ty: Ty) -> Self {
        let length = if let Ty::Text(length) | Ty::Binary(length) = ty { Some(length) } else { None };
        Self {
            name,
            r#type: ty.api_name(),
            nullable: true,
            precision: ty.precision(),
            scale: ty.scale(),
            length,
        }
    }
}
