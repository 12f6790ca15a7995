//! PostgreSQL, whose values come in their binary form.

use std::error::Error as _;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use itertools::Itertools;
use snowsink_decode::rows::{Kind, Unit};
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, Type};
use tokio_postgres::{Client, Config};

use super::catalog::{Connection, Description, KeyColumn, Moment, Reading, SourceColumn, TableName, Visit};
use super::url::{DatabaseUrl, Tls};
use super::wire::Wire;
use crate::error::{Error, Result, refuse};

/// Values are spelled as for Debezium. A row policy fails a query and hides no row, and scans repeat their order.
/// A key must compare as it sorts, which takes the operators of its extension, such as citext.
const SETTINGS: &str = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 3; SET row_security = off; \
    SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0; SET statement_timeout = 0; \
    SET default_transaction_read_only = on; \
    SELECT set_config('search_path', string_agg(DISTINCT opcnamespace::regnamespace::text, ','), false) FROM pg_opclass \
    WHERE opcnamespace <> 'pg_catalog'::regnamespace HAVING count(*) > 0";
const WAIT_FOR_WRITERS: Duration = Duration::from_secs(60);
const NOW: &str =
    "(pg_current_wal_insert_lsn() - '0/0')::text, ceil(extract(epoch FROM clock_timestamp()) * 1000)::text";

/// Follows each column's type through domains and an array to its base.
const COLUMNS: &str = "WITH RECURSIVE chain AS (
    SELECT attnum, atttypid AS id, atttypmod AS modifier, FALSE AS is_array, 0 AS depth FROM pg_attribute
    WHERE attrelid = ? AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, GREATEST(modifier, typtypmod),
      is_array OR typtype <> 'd', depth + 1
    FROM chain JOIN pg_type ON pg_type.oid = id WHERE typtype = 'd' OR typcategory = 'A' AND typlen = -1)
  SELECT DISTINCT ON (a.attnum) a.attname::text, CASE typtype WHEN 'e' THEN 'text' ELSE typname::text END,
    modifier::text, is_array::text, COALESCE(to_jsonb(a) ->> 'attgenerated', '')
  FROM chain JOIN pg_type ON pg_type.oid = id JOIN pg_attribute a ON a.attrelid = ? AND a.attnum = chain.attnum
  ORDER BY a.attnum, depth DESC";
/// A bound takes its column's collation, or it would be compared byte by byte.
const KEY: &str = "SELECT a.attname::text, format_type(a.atttypid, a.atttypmod) || COALESCE((
    SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = a.attcollation), '')
  FROM (SELECT * FROM pg_index WHERE indrelid = ? AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1) i
  CROSS JOIN unnest(i.indkey) WITH ORDINALITY AS k(attnum, place)
  JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum WHERE place <= i.indnkeyatts ORDER BY place";

pub struct Postgres {
    client: Client,
    /// Its own, so that rows pass from the socket to the decoder on one thread.
    runtime: Runtime,
    url: DatabaseUrl,
}

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn failure(url: &DatabaseUrl, error: &tokio_postgres::Error) -> Error {
    let cause = match (error.as_db_error(), error.source()) {
        (Some(refusal), _) if *refusal.code() == SqlState::INSUFFICIENT_PRIVILEGE => format!(
            "{}; grant {} USAGE on the schema and SELECT on the table, and BYPASSRLS if it has row security",
            refusal.message(),
            url.user
        ),
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => {
            format!("{error}: {cause}; check the URL's host, port, sslmode and sslrootcert")
        }
        (None, None) => error.to_string(),
    };
    Error::Input(format!("PostgreSQL at {url}: {cause}"))
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// SQL for a text, whatever the server makes of backslashes.
fn text_of_hex(digits: &str) -> String {
    format!("convert_from(decode('{digits}', 'hex'), 'UTF8')")
}

fn oid_of(quoted: &str) -> String {
    format!("{}::regclass", text_of_hex(&hex::encode(quoted)))
}

/// SQL for the table and its partitions, as a step named `family`.
fn family_of(quoted: &str) -> String {
    format!(
        "WITH RECURSIVE family AS (SELECT {}::oid AS id UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)",
        oid_of(quoted)
    )
}

/// SQL for the transactions that have written to the table and are still open, after [`family_of`].
const WRITERS: &str = "(SELECT COALESCE(string_agg(DISTINCT virtualtransaction, ' '), '') FROM pg_locks \
    WHERE relation IN (SELECT id FROM family) AND granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') \
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))";

impl Postgres {
    pub fn connect(url: &DatabaseUrl) -> Result<Self> {
        let mut config = Config::new();
        config
            .host(&url.host)
            .port(url.port)
            .user(&url.user)
            .dbname(&url.database)
            .application_name("snowsink");
        config.ssl_mode(if url.tls == Tls::Disable { SslMode::Disable } else { SslMode::Require });
        url.password.iter().for_each(|password| _ = config.password(password.expose()));
        let mut tls = native_tls::TlsConnector::builder();
        tls.danger_accept_invalid_certs(url.tls < Tls::VerifyCa)
            .danger_accept_invalid_hostnames(url.tls < Tls::VerifyFull);
        if let Some(path) = &url.root_certificate {
            let pem = std::fs::read(path).map_err(Error::input);
            let certificates =
                pem.and_then(|pem| native_tls::Certificate::stack_from_pem(&pem).map_err(Error::input));
            let unread =
                |error| Error::Usage(format!("cannot read the sslrootcert {}: {error}", path.display()));
            certificates
                .map_err(unread)?
                .into_iter()
                .for_each(|certificate| _ = tls.add_root_certificate(certificate));
            tls.disable_built_in_roots(true);
        }
        let tls = postgres_native_tls::MakeTlsConnector::new(tls.build().map_err(Error::input)?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connected = runtime
            .block_on(async { tokio::time::timeout(super::CONNECT_TIMEOUT, config.connect(tls)).await });
        let silent =
            |_| Error::Input(format!("PostgreSQL at {url} does not answer; check the URL's host and port"));
        let (client, connection) = connected.map_err(silent)?.map_err(|error| failure(url, &error))?;
        runtime.spawn(connection);
        let this = Self { client, runtime, url: url.clone() };
        this.execute(SETTINGS).map(|()| this)
    }

    fn execute(&self, statements: &str) -> Result<()> {
        self.runtime
            .block_on(self.client.batch_execute(statements))
            .map_err(|error| failure(&self.url, &error))
    }

    /// The present moment, and the other values that `query` selects after [`NOW`].
    fn moment(&mut self, query: &str) -> Result<(Moment, Vec<String>)> {
        let mut row = self.texts(query)?.into_iter().flatten();
        let (position, time_ms) =
            (row.next().and_then(|it| it.parse().ok()), row.next().and_then(|it| it.parse().ok()));
        let time_ms =
            time_ms.ok_or_else(|| Error::Input(format!("PostgreSQL at {} gives no time", self.url)))?;
        Ok((Moment { time_ms, position }, row.collect()))
    }
}

impl Connection for Postgres {
    fn scan(&mut self, query: &str, visit: &mut Visit<'_>) -> Result<()> {
        let failed = |error| failure(&self.url, &error);
        self.runtime.block_on(async {
            let mut rows =
                pin!(self.client.query_raw(query, std::iter::empty::<i32>()).await.map_err(failed)?);
            while let Some(row) = rows.try_next().await.map_err(failed)? {
                let mut values = Vec::with_capacity(row.len());
                for at in 0..row.len() {
                    values.push(row.try_get::<_, Option<Raw<'_>>>(at).map_err(failed)?.map(|raw| raw.0));
                }
                if !visit(&values)? {
                    break;
                }
            }
            Ok(())
        })
    }

    fn tables(&mut self) -> Result<Vec<TableName>> {
        let query = "SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
                     WHERE relkind IN ('r', 'p') AND nspname NOT IN ('pg_catalog', 'information_schema')";
        let rows = self.texts(query)?.into_iter().filter_map(|row| row.into_iter().collect_tuple());
        Ok(rows.map(|(schema, name)| TableName { schema, name }).collect())
    }

    fn describe(&mut self, table: &TableName) -> Result<Description> {
        let name = format!("{}.{}", quoted(&table.schema), quoted(&table.name));
        let (oid, mut columns, mut key) = (oid_of(&name), Vec::new(), Vec::new());
        for row in self.texts(&COLUMNS.replace('?', &oid))? {
            let Some((name, ty, modifier, is_array, generated)) = row.into_iter().collect_tuple() else {
                continue;
            };
            let (value, modifier) = (format!("t.{}", quoted(&name)), modifier.parse().unwrap_or(-1));
            let reading = if is_array == "true" {
                array(&value, &ty, modifier)
            } else {
                reading(&value, &ty, modifier)
            };
            columns.push(SourceColumn { name, reading, is_generated: !generated.is_empty() });
        }
        for row in self.texts(&KEY.replace('?', &oid))? {
            let Some((name, ty)) = row.into_iter().collect_tuple() else { continue };
            let quoted = format!("t.{}", quoted(&name));
            let as_hex = format!("encode(convert_to({quoted}::text, 'UTF8'), 'hex')");
            key.push(KeyColumn {
                name,
                quoted,
                as_hex,
                from_hex: Some(format!("{}::{ty}", text_of_hex("?"))),
            });
        }
        let family = family_of(&name);
        let rows = self.text(&format!(
            "{family} SELECT sum(GREATEST(reltuples, 0))::bigint::text FROM pg_class JOIN family ON oid = id WHERE relkind = 'r'"
        ))?;
        // The rows of a table that inherits from this one come under its own name, and a partition's do not.
        let is_partitioned =
            self.text(&format!("SELECT relkind::text FROM pg_class WHERE oid = {oid}"))? == "p";
        let quoted = if is_partitioned { name } else { format!("ONLY {name}") };
        Ok(Description { quoted, columns, key, rows: rows.parse().unwrap_or(0) })
    }

    fn is_above(&self, key: &[KeyColumn], values: &[String]) -> String {
        format!("({}) > ({})", key.iter().map(|column| &column.quoted).join(", "), values.join(", "))
    }

    fn is_replica(&mut self) -> Result<bool> {
        Ok(self.text("SELECT pg_is_in_recovery()::text")? == "true")
    }

    /// A change's position is where it was written, which can be long before its commit.
    fn past_moment(&mut self, table: &Description) -> Result<Moment> {
        let (deadline, (before, _)) =
            (Instant::now() + WAIT_FOR_WRITERS, self.moment(&format!("SELECT {NOW}"))?);
        let query =
            format!("{} SELECT {NOW}, {WRITERS}", family_of(table.quoted.trim_start_matches("ONLY ")));
        let first = self.moment(&query)?.1.concat();
        while Instant::now() < deadline {
            let (now, writers) = self.moment(&query)?;
            if writers
                .concat()
                .split_whitespace()
                .all(|writer| first.split_whitespace().all(|it| it != writer))
            {
                return Ok(Moment { position: before.position, ..now });
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(Moment { position: None, ..before })
    }

    /// A snapshot fits a position if nobody is writing the table then, and nothing has been committed since.
    fn begin_snapshot(&mut self, table: &Description) -> Result<Moment> {
        let (mut other, deadline) = (Self::connect(&self.url)?, Instant::now() + WAIT_FOR_WRITERS);
        let query =
            format!("{} SELECT {NOW}, {WRITERS}", family_of(table.quoted.trim_start_matches("ONLY ")));
        let snapshot = "SELECT txid_current_snapshot()::text";
        while Instant::now() < deadline {
            // The lock comes first, since a TRUNCATE empties even an older snapshot.
            self.execute(&format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK {} IN ACCESS SHARE MODE",
                table.quoted
            ))?;
            let seen = self.text(snapshot)?;
            let (moment, writers) = other.moment(&query)?;
            if writers.concat().is_empty() && other.text(snapshot)? == seen {
                return Ok(moment);
            }
            self.execute("ROLLBACK")?;
            std::thread::sleep(Duration::from_millis(2));
        }
        refuse!(
            "a table without a key can be copied only from an instant when no transaction is writing it or \
             committing, and there was none for a minute; pause its writers briefly, or have Debezium snapshot it"
        )
    }
}

/// `modifier` is the type's, such as a precision. `None` for the types that Debezium leaves out, and for PostGIS's.
fn reading(value: &str, ty: &str, modifier: i32) -> Option<Reading> {
    let (unit, divisor) = if (0..=3).contains(&modifier) { (Unit::Milli, 1000) } else { (Unit::Micro, 1) };
    let decimal = |scale, precision| Kind::Decimal { scale, precision, digits: true };
    let (select, wire, kind) = match ty {
        "bool" => (value.into(), Wire::Boolean, Kind::Boolean),
        "int2" | "int4" | "int8" => (value.into(), Wire::Count(1), Kind::Integer),
        "oid" => (format!("{value}::int8"), Wire::Count(1), Kind::Integer),
        "float4" => (value.into(), Wire::Float, Kind::Float32),
        "float8" => (value.into(), Wire::Float, Kind::Float64),
        "numeric" if modifier < 0 => (format!("{value}::text"), Wire::TrimmedDecimal, Kind::VariableDecimal),
        "numeric" => {
            // The scale has eleven bits and a sign.
            let (precision, scale) = ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400);
            (format!("{value}::text"), Wire::Decimal, decimal(scale, Some(precision as u32)))
        }
        "money" => (format!("{value}::numeric::text"), Wire::Decimal, decimal(2, None)),
        "text" | "varchar" | "bpchar" | "name" => (value.into(), Wire::Text, Kind::Text),
        "char" | "citext" | "uuid" | "xml" | "cidr" | "macaddr" | "macaddr8" | "ltree" | "tsvector"
        | "int4range" | "int8range" | "numrange" | "daterange" | "tsrange" | "tstzrange" => {
            (format!("{value}::text"), Wire::Text, Kind::Text)
        }
        "inet" => (format!("abbrev({value})"), Wire::Text, Kind::Text),
        "json" | "jsonb" => (format!("{value}::text"), Wire::Text, Kind::Json),
        "hstore" => (format!("to_json({value})::text"), Wire::Hstore, Kind::Json),
        "bytea" => (value.into(), Wire::Bytes, Kind::Bytes),
        "bit" | "varbit" if modifier == 1 => (format!("{value} = B'1'"), Wire::Boolean, Kind::Boolean),
        "bit" | "varbit" => (format!("{value}::text"), Wire::Bits(0), Kind::Bits),
        "date" => (value.into(), Wire::Date, Kind::Date),
        "time" => (value.into(), Wire::Count(divisor), Kind::Time(unit)),
        "timetz" => (format!("({value} AT TIME ZONE 'UTC')::time"), Wire::Count(1), Kind::Time(Unit::Micro)),
        "timestamp" => (value.into(), Wire::Timestamp(divisor), Kind::Timestamp(unit)),
        "timestamptz" => (value.into(), Wire::ZonedTimestamp, Kind::ZonedTimestamp(Unit::Micro)),
        "interval" => (value.into(), Wire::Interval, Kind::Integer),
        "point" => {
            let fields =
                [("x", Kind::Float64), ("y", Kind::Float64), ("wkb", Kind::Bytes), ("srid", Kind::Integer)];
            (value.into(), Wire::Point, Kind::Struct(fields.map(|(name, kind)| (name.into(), kind)).into()))
        }
        _ => return None,
    };
    Some(Reading { select, wire, kind })
}

/// As in the stream, an array of several dimensions has a null for each item of its first.
fn array(value: &str, ty: &str, modifier: i32) -> Option<Reading> {
    let Reading { select, wire, kind } = reading(&format!("({value})[i]"), ty, modifier)?;
    let items = format!("ARRAY(SELECT {select} FROM generate_subscripts({value}, 1) AS i ORDER BY i)");
    let select = format!("CASE WHEN {value} IS NOT NULL THEN {items} END");
    Some(Reading { select, wire: Wire::Array(wire.into()), kind: Kind::Array(kind.into()) })
}
