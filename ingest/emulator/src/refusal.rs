//! The replies of the HTTP APIs: JSON, or a refusal with a status and a code.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::sql_error::{Result, SqlError};

pub(crate) const RETRY: &str = "ERR_GENERAL_EXCEPTION_RETRY_REQUEST";

#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: &str, message: impl ToString) -> Self {
        Refusal { status, code: code.into(), message: message.to_string() }
    }
}

impl From<SqlError> for Refusal {
    fn from(error: SqlError) -> Self {
        Refusal::new(500, RETRY, error)
    }
}

pub(crate) type Answer = Result<Response, Refusal>;

pub(crate) fn reply(status: u16, body: impl Serialize) -> Response {
    (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(body)).into_response()
}
