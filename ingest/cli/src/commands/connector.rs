//! The Debezium connector that `snowsink init` proposes.

use serde_json::{Value, json};

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SourceType {
    Postgres,
    Mysql,
    Mariadb,
}

/// The body of `POST /connectors`. What the user must fill in is in angle brackets.
pub fn config(source: SourceType, topics: &[String], brokers: Option<&str>) -> Value {
    let prefix = topics.iter().find_map(|topic| prefix_of(topic)).unwrap_or("<PREFIX>");
    let binlog = json!({
        "database.server.id": "5401",
        "database.include.list": "<DATABASE>",
        "schema.history.internal.kafka.bootstrap.servers": brokers.unwrap_or("<BROKERS>"),
        "schema.history.internal.kafka.topic": format!("schema-history.{prefix}"),
        "bigint.unsigned.handling.mode": "precise",
    });
    let postgres = json!({
        "database.dbname": "<DATABASE>",
        "plugin.name": "pgoutput",
        "publish.via.partition.root": "true",
    });
    let (class, port, own) = match source {
        SourceType::Postgres => ("postgresql.PostgresConnector", "5432", postgres),
        SourceType::Mysql => ("mysql.MySqlConnector", "3306", binlog),
        SourceType::Mariadb => ("mariadb.MariaDbConnector", "3306", binlog),
    };
    let connection = json!({
        "connector.class": format!("io.debezium.connector.{class}"),
        "topic.prefix": prefix,
        "database.hostname": "<HOST>",
        "database.port": port,
        "database.user": "<USER>",
        "database.password": "<PASSWORD>",
    });
    let events = json!({
        "skipped.operations": "none",
        "heartbeat.interval.ms": "10000",
        "key.converter": JSON_CONVERTER,
        "value.converter": JSON_CONVERTER,
        "value.converter.replace.null.with.default": "false",
    });
    let parts = [connection, own, events];
    let settings = parts.iter().filter_map(Value::as_object).flatten();
    json!({ "name": prefix, "config": Value::from_iter(settings.map(|(key, value)| (key, value.clone()))) })
}

/// `shop`, of `shop.public.orders` or `^shop\..*`.
fn prefix_of(topic: &str) -> Option<&str> {
    let name = topic.trim_start_matches('^');
    let (prefix, rest) = name.split_at(name.find(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))?);
    (!prefix.is_empty() && [".", r"\.", "[.]"].iter().any(|dot| rest.starts_with(dot))).then_some(prefix)
}
