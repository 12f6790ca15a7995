//! MySQL and MariaDB, whose values come as text.

use itertools::Itertools;
use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder, SslOpts, Value};
use snowsink_decode::rows::{Kind, Unit, log_position};

use super::catalog::{Connection, Description, KeyColumn, Moment, Reading, SourceColumn, TableName, Visit};
use super::url::{DatabaseUrl, Tls};
use super::wire::Wire;
use crate::error::{Error, Result, refuse};

/// The server waits for a slow Snowflake, and gives up a lock before writers queue behind it for long.
const SETTINGS: [&str; 3] = [
    "SET NAMES utf8mb4",
    "SET time_zone = '+00:00', sql_mode = '', net_write_timeout = 600, lock_wait_timeout = 10, sql_select_limit = 18446744073709551615",
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
];
/// Access denied to a database, a table, a column or a statement.
const NOT_GRANTED: [u16; 4] = [1044, 1142, 1143, 1227];

pub struct Mysql {
    connection: Conn,
    url: DatabaseUrl,
}

fn failure(url: &DatabaseUrl, error: &mysql::Error) -> Error {
    let cause = match error {
        mysql::Error::MySqlError(refusal) if NOT_GRANTED.contains(&refusal.code) => {
            format!("{}; grant {} that privilege", refusal.message, url.user)
        }
        mysql::Error::MySqlError(refusal) => refusal.message.clone(),
        _ => format!("{error}; check the URL's host, port, sslmode and sslrootcert"),
    };
    Error::Input(format!("MySQL at {url}: {cause}"))
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Mysql {
    pub fn connect(url: &DatabaseUrl) -> Result<Self> {
        let tls = SslOpts::default()
            .with_root_cert_path(url.root_certificate.clone())
            .with_danger_accept_invalid_certs(url.tls < Tls::VerifyCa)
            .with_danger_skip_domain_validation(url.tls < Tls::VerifyFull);
        let options = OptsBuilder::new()
            .ip_or_hostname(Some(&url.host))
            .tcp_port(url.port)
            .prefer_socket(false)
            .tcp_connect_timeout(Some(super::CONNECT_TIMEOUT))
            .read_timeout(Some(super::CONNECT_TIMEOUT * 20))
            .user(Some(&url.user))
            .pass(url.password.as_ref().map(|password| password.expose()))
            .db_name(Some(&url.database))
            .ssl_opts((url.tls != Tls::Disable).then_some(tls))
            .init(SETTINGS.into());
        Ok(Self { connection: Conn::new(options).map_err(|error| failure(url, &error))?, url: url.clone() })
    }

    fn now_ms(&mut self) -> Result<i64> {
        let time = self.text("SELECT CEIL(UNIX_TIMESTAMP(SYSDATE(6)) * 1000)")?;
        time.parse().map_err(|_| Error::Input(format!("MySQL at {} gives no time", self.url)))
    }

    /// Starts a transaction. MariaDB and Percona tell where in the log its snapshot stands.
    fn begin(&mut self) -> Result<Option<i128>> {
        self.text("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?;
        let status = self.texts("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")?;
        let value = |ending: &str| status.iter().find(|row| row[0].ends_with(ending))?.get(1);
        Ok(value("_file").zip(value("_position")).and_then(|(file, position)| position_of(file, position)))
    }
}

fn position_of(file: &str, position: &str) -> Option<i128> {
    log_position(file, position.parse().ok()?)
}

impl Connection for Mysql {
    fn scan(&mut self, query: &str, visit: &mut Visit<'_>) -> Result<()> {
        let failed = |error| failure(&self.url, &error);
        for row in self.connection.query_iter(query).map_err(failed)? {
            let row = row.map_err(failed)?;
            let raw =
                |at| if let Some(Value::Bytes(bytes)) = row.as_ref(at) { Some(&bytes[..]) } else { None };
            if !visit(&Vec::from_iter((0..row.len()).map(raw)))? {
                break;
            }
        }
        Ok(())
    }

    fn tables(&mut self) -> Result<Vec<TableName>> {
        let query = "SELECT table_schema, table_name FROM information_schema.tables \
                     WHERE table_schema = DATABASE() AND table_type <> 'VIEW'";
        let rows = self.texts(query)?.into_iter().filter_map(|row| row.into_iter().collect_tuple());
        Ok(rows.map(|(schema, name)| TableName { schema, name }).collect())
    }

    fn describe(&mut self, table: &TableName) -> Result<Description> {
        let name = format!("{}.{}", quoted(&table.schema), quoted(&table.name));
        // The catalog hides the columns that are not granted, and this fails for them.
        self.text(&format!("SELECT * FROM {name} LIMIT 0"))?;
        let is_it = format!(
            "table_schema = DATABASE() AND CAST(table_name AS BINARY) = X'{}'",
            hex::encode(&table.name)
        );
        let described = self.texts(&format!(
            "SELECT column_name, data_type, column_type, COALESCE(numeric_precision, datetime_precision), numeric_scale, \
             is_nullable, column_key FROM information_schema.columns WHERE {is_it} ORDER BY ordinal_position"
        ))?;
        let (mut columns, mut key) = (Vec::new(), Vec::new());
        for row in described {
            let Some((name, ty, full_type, precision, scale, nullable, role)) =
                row.into_iter().collect_tuple()
            else {
                continue;
            };
            let (value, sizes) =
                (format!("t.{}", quoted(&name)), [precision, scale].map(|it| it.parse().unwrap_or(0)));
            key.extend((role == "PRI").then(|| key_column(&name, &value, &ty, sizes)));
            let reading = reading(&value, &ty, &full_type, sizes, nullable == "YES");
            columns.push(SourceColumn { name, reading, is_generated: false });
        }
        let order = self.texts(&format!(
            "SELECT column_name FROM information_schema.statistics WHERE {is_it} AND non_unique = 0 \
             ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
        ))?;
        key.sort_by_key(|column| order.iter().position(|row| row[0] == column.name));
        let rows = self.text(&format!("SELECT table_rows FROM information_schema.tables WHERE {is_it}"))?;
        Ok(Description { quoted: name, columns, key, rows: rows.parse().unwrap_or(0) })
    }

    /// Spelled out, since a comparison of rows uses no index.
    fn is_above(&self, key: &[KeyColumn], values: &[String]) -> String {
        let parts = key.iter().zip(values).rev();
        parts.fold("FALSE".into(), |rest, (KeyColumn { quoted, .. }, value)| {
            format!("({quoted} > {value} OR {quoted} = {value} AND {rest})")
        })
    }

    /// To ask for the replication's status takes a privilege, and this does not.
    fn is_replica(&mut self) -> Result<bool> {
        Ok(!matches!(&*self.text("SELECT @@read_only")?, "0" | "OFF"))
    }

    fn past_moment(&mut self, _: &Description) -> Result<Moment> {
        let position = self.begin()?;
        self.text("ROLLBACK")?;
        Ok(Moment { time_ms: self.now_ms()?, position })
    }

    fn begin_snapshot(&mut self, table: &Description) -> Result<Moment> {
        let mut position = self.begin()?;
        if position.is_none() && self.text("SELECT @@log_bin")? == "1" {
            // Nothing writes the table for the instant between the snapshot and the reading of the log's end.
            let mut other = Self::connect(&self.url)?;
            other.text(&format!("LOCK TABLES {} READ", table.quoted))?;
            self.begin()?;
            let is_renamed = other.text("SELECT 0 /*!80200 + 1 */")? == "1";
            let status =
                other.texts(if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })?;
            position = status.first().and_then(|row| position_of(row.first()?, row.get(1)?));
        }
        if position.is_none() {
            refuse!("MySQL at {} has no binary log, so it is not the server that Debezium reads", self.url);
        }
        Ok(Moment { time_ms: self.now_ms()?, position })
    }
}

fn key_column(name: &str, value: &str, ty: &str, [precision, scale]: [u32; 2]) -> KeyColumn {
    let text = "_utf8mb4 X'?'";
    let as_text = format!("HEX(CAST({value} AS CHAR))");
    let (as_hex, from_hex) = match ty {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => {
            (as_text, Some(format!("CAST({text} AS DECIMAL(20))")))
        }
        "decimal" => (as_text, Some(format!("CAST({text} AS DECIMAL({precision}, {scale}))"))),
        "binary" | "varbinary" => (format!("HEX({value})"), Some("X'?'".into())),
        "char" | "varchar" | "date" | "datetime" | "timestamp" | "uuid" => (as_text, Some(text.into())),
        // These are rounded as text, or sort otherwise than they compare.
        _ => (as_text, None),
    };
    KeyColumn { name: name.into(), quoted: value.into(), as_hex, from_hex }
}

/// `None` for the spatial and vector types.
fn reading(
    value: &str,
    ty: &str,
    full_type: &str,
    [precision, scale]: [u32; 2],
    is_nullable: bool,
) -> Option<Reading> {
    // A zero date is null, or 1970 where it cannot be.
    let dated = |count: String| if is_nullable { count } else { format!("COALESCE({count}, 0)") };
    let micros = format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {value})");
    let (select, wire, kind) = match ty {
        "bigint" if full_type.contains("unsigned") => (format!("{value} + 0"), Wire::Integer, Kind::Unsigned),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
            (value.into(), Wire::Integer, Kind::Integer)
        }
        "decimal" => {
            let kind = Kind::Decimal { scale: scale as i32, precision: Some(precision), digits: true };
            (format!("{value} + 0"), Wire::Decimal, kind)
        }
        // As a double, since a float is printed with six digits.
        "float" => (format!("{value} * 1e0"), Wire::Text, Kind::Float32),
        "double" => (format!("{value} * 1e0"), Wire::Text, Kind::Float64),
        "bit" if precision == 1 => (format!("{value} + 0"), Wire::Integer, Kind::Boolean),
        "bit" => (format!("BIN({value} + 0)"), Wire::Bits(precision.div_ceil(8) as usize), Kind::Bits),
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set" | "uuid"
        | "inet4" | "inet6" => (value.into(), Wire::Text, Kind::Text),
        "json" => (value.into(), Wire::SpacedJson, Kind::Json),
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
            (value.into(), Wire::Bytes, Kind::Bytes)
        }
        "date" => (dated(format!("DATEDIFF({value}, '1970-01-01')")), Wire::Integer, Kind::Date),
        "datetime" if precision <= 3 => {
            (dated(format!("{micros} DIV 1000")), Wire::Integer, Kind::Timestamp(Unit::Milli))
        }
        "datetime" => (dated(micros), Wire::Integer, Kind::Timestamp(Unit::Micro)),
        "timestamp" => (dated(micros), Wire::Integer, Kind::ZonedTimestamp(Unit::Micro)),
        "time" => {
            let seconds = format!("(HOUR({value}) * 60 + MINUTE({value})) * 60 + SECOND({value})");
            let micros =
                format!("IF(LEFT({value}, 1) = '-', -1, 1) * (({seconds}) * 1000000 + MICROSECOND({value}))");
            (micros, Wire::Integer, Kind::Time(Unit::Micro))
        }
        _ => return None,
    };
    Some(Reading { select, wire, kind })
}
