//! FLATTEN, ERROR_TABLE and INFORMATION_SCHEMA.

use sqlparser::ast::Expr;

use super::functions::Call;
use super::{Field, FromClause, Relation, Translator, Typed};
use crate::account::catalog::{Name, Object, Space};
use crate::account::clock::DAY_MS;
use crate::account::history::Run;
use crate::cursor::{Cursor, fold};
use crate::result::{Listing, Rows};
use crate::sql_error::{Result, SqlError};
use crate::value::{Json, Ty, Value};

impl From<Rows> for Relation {
    fn from(rows: Rows) -> Relation {
        Relation::of_rows(
            rows.columns,
            rows.data.iter().map(|row| row.iter().map(Value::to_sqlite).collect()),
        )
    }
}

impl Translator<'_> {
    pub(super) fn flatten(&mut self, call: &Call<'_>, qualifier: &Name) -> Result<FromClause> {
        let input = match (&call.arguments[..], &call.named[..]) {
            ([input], []) => input,
            ([], [(name, input)]) if name == "INPUT" => input,
            _ => return Err(SqlError::unsupported("FLATTEN with more than its INPUT")),
        };
        let input = self.expr(input)?;
        // Each value goes through SQLite's `json_each` as a string, which keeps its numbers exact.
        let entries = self.call("flatten", vec![self.cast(input, Ty::Variant)], Ty::Array, |values| {
            let entry =
                |key, index, value: &Json| Json::Array(vec![key, index, Json::String(value.to_string())]);
            let index = |at: usize| Json::Decimal(crate::value::Decimal::integer(at as u64));
            Ok(Value::Variant(Json::Array(match &values[0] {
                Value::Variant(Json::Array(items)) => {
                    items.iter().zip(0..).map(|(v, at)| entry(Json::Null, index(at), v)).collect()
                }
                Value::Variant(Json::Object(members)) => {
                    members.iter().map(|(k, v)| entry(Json::String(k.clone()), Json::Null, v)).collect()
                }
                _ => Vec::new(),
            })))
        });
        let alias = self.fresh_name();
        let part = |at: u8| format!("([{alias}].value ->> {at})");
        let fields = vec![
            Field::new(qualifier, "KEY", Typed::new(part(0), Ty::TEXT)),
            Field::new(qualifier, "INDEX", self.native_integer(part(1))),
            Field::new(qualifier, "VALUE", Typed::new(part(2), Ty::Variant)),
        ];
        Ok(FromClause { sql: format!("json_each({}) AS {alias}", entries.sql), fields })
    }

    pub(super) fn table_function(&mut self, call: &Call<'_>) -> Result<Relation> {
        self.footprint.needs_warehouse = true;
        let name = call.name.rsplit_once("INFORMATION_SCHEMA.").map(|(_, name)| name);
        match (name, call.name.as_str(), &call.arguments[..]) {
            (Some("DYNAMIC_TABLE_REFRESH_HISTORY"), _, []) => {
                Ok(refresh_history(self.history(call, false)?).into())
            }
            (Some("TASK_HISTORY"), _, []) => Ok(task_history(self.history(call, true)?).into()),
            (None, "ERROR_TABLE", [Expr::Identifier(table)]) => self.error_table(vec![fold(table)]),
            (None, "ERROR_TABLE", [Expr::CompoundIdentifier(table)]) => {
                self.error_table(table.iter().map(fold).collect())
            }
            _ => Err(SqlError::unsupported(format_args!("the table function {}", call.name))),
        }
    }

    fn error_table(&self, table: Vec<String>) -> Result<Relation> {
        let table = self.account.find_relation(&self.session, table)?;
        self.account.require(&self.session.role, "SELECT ERROR TABLE", &table)?;
        if !table.flag("ERROR_LOGGING") {
            return Err(SqlError::invalid(format_args!("Error logging is not enabled on '{}'.", table.name)));
        }
        let columns = [
            ("TIMESTAMP", Ty::LTZ),
            ("QUERY_ID", Ty::TEXT),
            ("ERROR_CODE", Ty::INTEGER),
            ("ERROR_METADATA", Ty::Object),
            ("ERROR_DATA", Ty::Object),
        ];
        let sql = format!("SELECT c0, c1, c2, c3, c4 FROM errors WHERE table_id = {}", table.id);
        Ok(Relation { sql, columns: columns.map(|(name, ty)| (name.into(), ty)).into() })
    }

    fn history(&mut self, call: &Call<'_>, tasks: bool) -> Result<Vec<Run>> {
        let (mut since_ms, mut limit) = (self.now_ms - if tasks { 7 * DAY_MS } else { DAY_MS }, 100);
        let (mut name, mut prefix, mut errors_only) = (Vec::new(), String::new(), false);
        for (parameter, value) in &call.named {
            match (parameter.as_str(), tasks) {
                ("NAME", false) | ("TASK_NAME", true) => name = Cursor::name_in(&self.constant_text(value)?)?,
                ("NAME_PREFIX", false) => prefix = self.constant_text(value)?.replace('"', ""),
                ("DATA_TIMESTAMP_START", false) | ("SCHEDULED_TIME_RANGE_START", true) => {
                    since_ms = self.constant_ms(value)?
                }
                ("RESULT_LIMIT", _) => limit = self.whole_number(value)? as usize,
                ("ERROR_ONLY", _) => errors_only = self.constant(value, Ty::Bool)? == Value::Bool(true),
                _ => {
                    return Err(SqlError::unsupported(format_args!(
                        "the argument {parameter} of {}",
                        call.name
                    )));
                }
            }
        }
        if tasks && name.len() > 1 {
            return Err(SqlError::invalid("TASK_NAME must be a name without database and schema."));
        }
        self.account.runs(&self.session.role, name.last().map(String::as_str), since_ms, limit, |run| {
            let named = run.object.0.ends_with(&name) && run.object.to_string().starts_with(&prefix);
            named && run.is_task == tasks && (!errors_only || run.error.is_some())
        })
    }

    pub(super) fn information_schema(&mut self, view: &Name) -> Result<Relation> {
        self.footprint.needs_warehouse = true;
        let (account, role) = (self.account, &self.session.role);
        let database = account.find(role, Space::Database, &view.prefix(1))?;
        let all = account.catalog.within(Space::Relation, &database.name);
        let tables = all.filter(|object| {
            object.noun() != "STREAM" && account.find(role, Space::Relation, &object.name).is_ok()
        });
        let tables: Vec<&Object> = tables.map(|object| &**object).collect();
        let yes_no = |flag: bool| Value::from(if flag { "YES" } else { "NO" });
        let rows = match view.last() {
            "TABLES" => {
                Rows::listing(&tables)
                    .text("TABLE_CATALOG", |t| t.name.0[0].clone())
                    .text("TABLE_SCHEMA", |t| t.name.0[1].clone())
                    .text("TABLE_NAME", |t| t.name.0[2].clone())
                    .text("TABLE_OWNER", |t| t.owner.clone())
                    .text("TABLE_TYPE", |t| if t.noun() == "VIEW" { "VIEW" } else { "BASE TABLE" })
                    .column("ROW_COUNT", Ty::INTEGER, |t| account.row_count(t).ok().map(Value::integer))
                    .text("IS_DYNAMIC", |t| yes_no(t.dynamic().is_some()))
                    .text("COMMENT", |t| t.properties.get("COMMENT").cloned())
                    .rows
            }
            "COLUMNS" => {
                let columns = tables.iter().flat_map(|table| {
                    table.columns().unwrap_or(&[]).iter().zip(1..).map(move |(c, n)| (table, c, n))
                });
                Rows::listing(&columns.collect::<Vec<_>>())
                    .text("TABLE_CATALOG", |(t, ..)| t.name.0[0].clone())
                    .text("TABLE_SCHEMA", |(t, ..)| t.name.0[1].clone())
                    .text("TABLE_NAME", |(t, ..)| t.name.0[2].clone())
                    .text("COLUMN_NAME", |(_, c, _)| c.name.clone())
                    .column("ORDINAL_POSITION", Ty::INTEGER, |(.., n)| Value::count(*n))
                    .text("IS_NULLABLE", |(_, c, _)| yes_no(c.nullable))
                    .text("DATA_TYPE", |(_, c, _)| {
                        c.ty.api_name().replace("fixed", "number").replace("real", "float").to_uppercase()
                    })
                    .column("NUMERIC_PRECISION", Ty::INTEGER, |(_, c, _)| {
                        c.ty.precision().map(Value::integer)
                    })
                    .column("NUMERIC_SCALE", Ty::INTEGER, |(_, c, _)| {
                        c.ty.precision().and(c.ty.scale()).map(Value::integer)
                    })
                    .text("COMMENT", |(_, c, _)| c.comment.clone())
                    .rows
            }
            _ => return Err(SqlError::unsupported(view)),
        };
        Ok(rows.into())
    }
}

fn run_listing(runs: &[Run]) -> Listing<'_, Run> {
    Rows::listing(runs)
        .text("NAME", |run| run.object.0[2].clone())
        .text("SCHEMA_NAME", |run| run.object.0[1].clone())
        .text("DATABASE_NAME", |run| run.object.0[0].clone())
        .text("QUERY_ID", |run| run.query_id.clone())
        .text("STATE", |run| match run.error {
            Some(_) => "FAILED",
            None if run.action == "SKIPPED" => "SKIPPED",
            None => "SUCCEEDED",
        })
}

fn refresh_history(runs: Vec<Run>) -> Rows {
    let statistics =
        |run: &Run| format!(r#"{{"numInsertedRows":{},"numDeletedRows":{}}}"#, run.inserted, run.deleted);
    run_listing(&runs)
        .text("QUALIFIED_NAME", |run| run.object.to_string())
        .text("STATE_CODE", |run| run.error.as_ref().map_or("SUCCESS".into(), |error| error.code.clone()))
        .text("STATE_MESSAGE", |run| run.error.as_ref().map(|error| error.message.clone()))
        .instant("DATA_TIMESTAMP", |run| Some(run.started_ms))
        .instant("REFRESH_START_TIME", |run| Some(run.started_ms))
        .instant("REFRESH_END_TIME", |run| Some(run.ended_ms))
        .text("REFRESH_ACTION", |run| run.action.clone())
        .text("REFRESH_TRIGGER", |run| run.trigger.clone())
        .column("STATISTICS", Ty::Object, |run| Json::parse(&statistics(run)).ok().map(Value::Variant))
        .column("EMULATOR_CHANGES_READ", Ty::INTEGER, |run| Value::integer(run.changes_read))
        .column("EMULATOR_CTE_ROWS", Ty::Object, |run| {
            Json::parse(&serde_json::json!(run.cte_rows).to_string()).ok().map(Value::Variant)
        })
        .rows
}

fn task_history(runs: Vec<Run>) -> Rows {
    run_listing(&runs)
        .text("ERROR_CODE", |run| run.error.as_ref().map(|error| error.code.clone()))
        .text("ERROR_MESSAGE", |run| run.error.as_ref().map(|error| error.message.clone()))
        .instant("SCHEDULED_TIME", |run| Some(run.started_ms))
        .instant("QUERY_START_TIME", |run| Some(run.started_ms))
        .instant("COMPLETED_TIME", |run| Some(run.ended_ms))
        .text("SCHEDULED_FROM", |run| run.trigger.clone())
        .rows
}
