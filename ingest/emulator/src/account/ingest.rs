//! From NDJSON to rows. A row that does not cast is dropped and counted, and its append still commits.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rusqlite::params;
use serde_json::json;
use serde_json::value::RawValue;

use super::Account;
use super::catalog::{Column, Kind, Name, Object, Pipe, Space};
use super::channels::{Append, Channel, RowError};
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError};
use crate::value::json::{Members, duplicate_key};
use crate::value::{Json, Ty, Value};

#[derive(Clone, Copy)]
enum BinaryFormat {
    Hex,
    Base64,
    Utf8,
}

/// How a channel's keys reach a table's columns.
struct Mapping<'a> {
    columns: &'a [Column],
    /// `None` for a column that the channel does not know, whose values are dropped.
    positions: HashMap<String, Option<usize>>,
    case_sensitive: bool,
    evolves: bool,
    binary: BinaryFormat,
    inexact_decimals: bool,
    omitted_is_json_null: bool,
}

enum Line {
    Row(Vec<Value>),
    NeedsColumn(Column),
}

impl Mapping<'_> {
    fn read(&self, line: &[u8]) -> Result<Line> {
        let mut row = vec![Value::Null; self.columns.len()];
        let mut seen = vec![false; self.columns.len()];
        for (key, raw) in Members::parse(line)?.0 {
            let name = if self.case_sensitive { key.0 } else { key.0.to_uppercase().into() };
            match self.positions.get(&*name) {
                Some(&Some(at)) if seen[at] => return Err(duplicate_key(&name)),
                Some(&Some(at)) => (seen[at], row[at]) = (true, self.cast(raw, self.columns[at].ty)?),
                None if self.evolves && raw.get() != "null" => {
                    let ty = match Json::from_raw(raw)?.unwrap().ty() {
                        Ty::Number(_, scale) => Ty::decimal(scale),
                        other => other,
                    };
                    return Ok(Line::NeedsColumn(Column::new(name.into(), ty)));
                }
                _ => {}
            }
        }
        for (column, value) in self.columns.iter().zip(&mut row) {
            if self.omitted_is_json_null && column.ty == Ty::Variant && value.is_null() {
                *value = Value::Variant(Json::Null);
            }
            column.check(value)?;
        }
        Ok(Line::Row(row))
    }

    fn cast(&self, raw: &RawValue, ty: Ty) -> Result<Value> {
        let refused =
            || SqlError::new("100071", "22000", format_args!("Failed to cast variant value {raw} to {ty}"));
        match (raw.get().as_bytes()[0], ty) {
            (_, Ty::Variant) => Json::from_raw(raw).map(Value::Variant),
            (b'-' | b'0'..=b'9', Ty::Number(..)) if self.inexact_decimals && raw.get().contains('.') => {
                Value::parse(raw.get(), Ty::Float)?.cast(ty)
            }
            (b'-' | b'0'..=b'9', Ty::Number(..) | Ty::Float) => Value::parse(raw.get(), ty),
            (b'-' | b'0'..=b'9', Ty::Bool) | (b't' | b'f', Ty::Number(..)) => Err(refused()),
            _ => match (Json::from_raw(raw)?.unwrap(), ty, self.binary) {
                (Value::Text(text), Ty::Binary(_), BinaryFormat::Base64) => {
                    Value::Binary(BASE64_STANDARD.decode(text).map_err(|_| refused())?).cast(ty)
                }
                (Value::Text(text), Ty::Binary(_), BinaryFormat::Utf8) => Value::Binary(text.into()).cast(ty),
                (value, ..) => value.cast(ty),
            },
        }
    }
}

impl Account {
    /// The sink's self-test goes by which of its rows are rejected, so those are always read.
    pub(super) fn discards(&self, pipe: &Name) -> bool {
        self.discard && !pipe.last().starts_with("SNOWSINK_SELF_TEST_")
    }

    pub(super) fn ingest(&mut self, channel: &mut Channel, append: &Append) -> Result<()> {
        let lost = || SqlError::missing("Pipe", &channel.stored.pipe);
        let pipe = self.catalog.get(Space::Pipe, &channel.stored.pipe).ok_or_else(lost)?;
        let Kind::Pipe(pipe) = &pipe.kind else { return Err(lost()) };
        let table = self.catalog.get(Space::Relation, &pipe.target.name);
        let mut table = table.filter(|table| table.id == channel.stored.table_id).ok_or_else(lost)?;
        if self.discards(&channel.stored.pipe) {
            channel.stored.rows_inserted += append.payload.rows;
            let count =
                |table: &mut Object| table.table_mut().map(|table| table.discarded += append.payload.rows);
            return self.try_edit(&table, count).map(drop);
        }
        let text = append.payload.text().map_err(SqlError::internal)?;
        let mut rest = &text[..];
        while let Some(column) = self.load_lines(&mut rest, pipe, &table, channel, append)? {
            table = self.evolve(&table, column, channel)?;
        }
        Ok(())
    }

    /// Consumes lines until one needs a column that the table lacks.
    fn load_lines(
        &self,
        rest: &mut &[u8],
        pipe: &Pipe,
        table: &Object,
        channel: &mut Channel,
        append: &Append,
    ) -> Result<Option<Column>> {
        let mapping = self.mapping(pipe, table, channel)?;
        let mut inserter = self.inserter(table)?;
        while let Some(end) = memchr::memchr(b'\n', rest) {
            match mapping.read(&rest[..end]) {
                Ok(Line::NeedsColumn(column)) => return Ok(Some(column)),
                Ok(Line::Row(row)) => {
                    inserter.insert(&row)?;
                    channel.stored.rows_inserted += 1;
                }
                // Snowflake's own SDK sends an empty line in every append.
                Err(_) if end == 0 => {}
                Err(error) => self.reject(&rest[..end], error, table, channel, append)?,
            }
            *rest = &rest[end + 1..];
        }
        Ok(None)
    }

    fn mapping<'a>(&self, pipe: &Pipe, table: &'a Object, channel: &Channel) -> Result<Mapping<'a>> {
        let columns = &table.table()?.columns;
        let positions = columns.iter().enumerate().map(|(at, column)| {
            let known = channel.columns.get(at) == Some(&column.name)
                || channel.columns.contains(&column.name)
                || self.has(Quirk::ChannelSeesNewColumns);
            let name = if pipe.case_sensitive { column.name.clone() } else { column.name.to_uppercase() };
            (name, known.then_some(at))
        });
        let account = self.catalog.account();
        let binary = match account.as_ref().and_then(|account| account.property("BINARY_INPUT_FORMAT")) {
            _ if pipe.definition.is_none() || self.has(Quirk::CustomPipeBase64) => BinaryFormat::Base64,
            Some("BASE64") => BinaryFormat::Base64,
            Some("UTF8" | "UTF-8") => BinaryFormat::Utf8,
            _ => BinaryFormat::Hex,
        };
        let evolves = table.flag("ENABLE_SCHEMA_EVOLUTION");
        Ok(Mapping {
            columns,
            positions: positions.collect(),
            case_sensitive: pipe.case_sensitive,
            evolves,
            binary,
            inexact_decimals: self.has(Quirk::DecimalsLoadAsFloats),
            omitted_is_json_null: self.has(Quirk::OmittedVariantIsJsonNull),
        })
    }

    fn evolve(&mut self, table: &Object, column: Column, channel: &mut Channel) -> Result<Arc<Object>> {
        channel.columns.push(column.name.clone());
        let evolved =
            self.require(&channel.role, "EVOLVE SCHEMA", table).and_then(|()| self.add_column(table, column));
        evolved.map_err(|error| SqlError { code: "ERR_CHANNEL_SCHEMA_EVOLUTION_FAILED".into(), ..error })
    }

    fn reject(
        &self,
        line: &[u8],
        error: SqlError,
        table: &Object,
        channel: &mut Channel,
        append: &Append,
    ) -> Result<()> {
        let now = self.clock.now_ms();
        channel.stored.rows_error_count += u64::from(!self.has(Quirk::RejectedRowsUncounted));
        // Snowflake redacts the message in the status; only the error table has the data.
        let message = format!("A row was rejected with error {} (values redacted).", error.code);
        channel.stored.last_error = Some(RowError { message, token: append.end_token.clone(), at_ms: now });
        if !table.flag("ERROR_LOGGING") {
            return Ok(());
        }
        let variant = |json: serde_json::Value| Json::parse(&json.to_string()).map(Value::Variant);
        let metadata = variant(json!({
            "error_code": error.code,
            "error_message": error.message,
            "sql_state": error.state,
            "service": "snowpipe_streaming",
            "details": {
                "pipe_name": channel.stored.pipe.to_string(),
                "channel_name": (!self.has(Quirk::ErrorTableLacksChannel)).then_some(&channel.stored.name),
                "offset_token_lower_bound": append.start_token,
                "offset_token_upper_bound": append.end_token,
            },
        }))?;
        let data = variant(json!({ "$1": String::from_utf8_lossy(line) }))?;
        let code = Value::parse(&error.code, Ty::INTEGER)?;
        let row =
            params![table.id, Value::instant(now), uuid::Uuid::new_v4().to_string(), code, metadata, data];
        self.db.prepare_cached("INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;
        Ok(())
    }
}
