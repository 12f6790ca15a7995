//! The `KEY = value` properties of each kind of object.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::command::Command;
use super::iceberg;
use crate::account::catalog::Properties;
use crate::account::clock::{next_run_ms, parse_span_ms};
use crate::cursor::{Cursor, fold};
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError};
use crate::tokens::public_key;
use crate::translate::list;

fn is_allowed(noun: &str, key: &str) -> bool {
    let keys = match noun {
        "TABLE" => {
            "CHANGE_TRACKING ENABLE_SCHEMA_EVOLUTION ERROR_LOGGING DATA_RETENTION_TIME_IN_DAYS MAX_DATA_EXTENSION_TIME_IN_DAYS"
        }
        "DYNAMIC TABLE" => {
            "TARGET_LAG WAREHOUSE REFRESH_MODE INITIALIZE DATA_RETENTION_TIME_IN_DAYS MAX_DATA_EXTENSION_TIME_IN_DAYS"
        }
        "STREAM" => "APPEND_ONLY SHOW_INITIAL_ROWS",
        "TASK" => "WAREHOUSE SCHEDULE AUTOCOMMIT SUSPEND_TASK_AFTER_NUM_FAILURES USER_TASK_TIMEOUT_MS",
        "WAREHOUSE" => "WAREHOUSE_SIZE AUTO_SUSPEND AUTO_RESUME INITIALLY_SUSPENDED",
        "USER" => {
            "RSA_PUBLIC_KEY RSA_PUBLIC_KEY_2 DEFAULT_ROLE DEFAULT_WAREHOUSE TYPE AUTOCOMMIT QUOTED_IDENTIFIERS_IGNORE_CASE"
        }
        "ACCOUNT" => "BINARY_INPUT_FORMAT AUTOCOMMIT QUOTED_IDENTIFIERS_IGNORE_CASE",
        "DATABASE" | "SCHEMA" => "DATA_RETENTION_TIME_IN_DAYS",
        _ => "",
    };
    key == "COMMENT"
        || noun.ends_with("TABLE") && iceberg::OPTIONS.contains(&key)
        || keys.split(' ').any(|allowed| allowed == key)
}

fn is_valid(key: &str, value: &str) -> bool {
    match key {
        "CHANGE_TRACKING"
        | "ENABLE_SCHEMA_EVOLUTION"
        | "ERROR_LOGGING"
        | "AUTOCOMMIT"
        | "QUOTED_IDENTIFIERS_IGNORE_CASE"
        | "APPEND_ONLY"
        | "SHOW_INITIAL_ROWS" => {
            matches!(value, "TRUE" | "FALSE")
        }
        "DATA_RETENTION_TIME_IN_DAYS" | "MAX_DATA_EXTENSION_TIME_IN_DAYS" => {
            value.parse().is_ok_and(|days: u8| days <= 90)
        }
        "TARGET_LAG" => value == "DOWNSTREAM" || parse_span_ms(value) >= Some(60_000),
        "REFRESH_MODE" => matches!(value, "AUTO" | "FULL" | "INCREMENTAL" | "CUSTOM_INCREMENTAL"),
        "ICEBERG_VERSION" => matches!(value, "2" | "3"),
        "INITIALIZE" => matches!(value, "ON_CREATE" | "ON_SCHEDULE"),
        "SCHEDULE" => next_run_ms(Some(value), 0).is_ok(),
        "BINARY_INPUT_FORMAT" => matches!(value, "HEX" | "BASE64" | "UTF8" | "UTF-8"),
        "RSA_PUBLIC_KEY" | "RSA_PUBLIC_KEY_2" => public_key(value).is_some(),
        _ => true,
    }
}

impl Command<'_> {
    /// Reads as many properties as follow.
    pub(super) fn read_properties(&mut self, noun: &str, properties: &mut Properties) -> Result<()> {
        while self.cursor.sees_assignment() {
            let key = self.property_key(noun)?;
            self.cursor.expect_token(Token::Eq)?;
            let mut value =
                if key == "COMMENT" { self.cursor.string()? } else { self.cursor.property_value()? };
            if key == "BINARY_INPUT_FORMAT" {
                value.make_ascii_uppercase();
            }
            let needs_enterprise = key == "DATA_RETENTION_TIME_IN_DAYS" && !matches!(&*value, "0" | "1");
            if !is_valid(&key, &value) || needs_enterprise && self.account.has(Quirk::StandardEdition) {
                let message = format_args!("invalid value [{value}] for parameter '{key}'");
                return Err(SqlError::compilation("001008", "22023", message));
            }
            if key == "WAREHOUSE" && self.account.usable_warehouse(&self.session.role, Some(&value)).is_none()
            {
                return Err(SqlError::missing("Warehouse", value));
            }
            properties.insert(key, value);
            self.cursor.eat_token(Token::Comma);
        }
        Ok(())
    }

    pub(super) fn property_key(&mut self, noun: &str) -> Result<String> {
        let key = self.cursor.word()?;
        let invalid = || {
            SqlError::compilation("001420", "22023", format_args!("invalid property '{key}' for '{noun}'"))
        };
        if is_allowed(noun, &key) { Ok(key) } else { Err(invalid()) }
    }

    /// Reads what follows CLUSTER BY. Returns its text, and the columns that it names directly.
    pub(super) fn clustering(&mut self) -> Result<(String, Vec<String>)> {
        let keys = self.cursor.list(Cursor::expr)?;
        let columns = keys
            .iter()
            .filter_map(|key| if let Expr::Identifier(name) = key { Some(fold(name)) } else { None });
        Ok((format!("LINEAR({})", list(keys.iter().map(ToString::to_string))), columns.collect()))
    }
}
