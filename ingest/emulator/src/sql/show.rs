//! SHOW and DESCRIBE. The columns are a subset of Snowflake's, so they must be read by name.

use std::sync::Arc;

use super::command::{Command, NOUNS, plural};
use super::iceberg::VOLUME;
use crate::account::Account;
use crate::account::catalog::{CLUSTER_BY, Dynamic, Kind, Name, Object, Pipe, Space};
use crate::account::channels::StoredChannel;
use crate::account::clock::{millis_of, parse_span_ms};
use crate::account::iceberg::VERSION;
use crate::result::{Listing, Rows};
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError};
use crate::translate::scalars::like;
use crate::value::{Ty, Value};

const MAX_ROWS: usize = 10_000;

type Objects<'a> = Listing<'a, Arc<Object>>;

impl Command<'_> {
    pub(super) fn show(&mut self) -> Result<Rows> {
        if self.cursor.eat("GRANTS") {
            return self.show_grants();
        }
        self.cursor.eat("TERSE");
        let mut nouns = NOUNS.into_iter().chain(["OBJECT", "ICEBERG TABLE", "CHANNEL", "PARAMETER"]);
        let noun = nouns.find(|noun| self.cursor.eat(&plural(noun)));
        let noun = noun.ok_or_else(|| self.cursor.unexpected("something that it can show"))?;
        let pattern = self.cursor.eat("LIKE").then(|| self.cursor.string()).transpose()?;
        let user = if self.cursor.sees("IN ACCOUNT") { "" } else { &self.session.user.clone() };
        let (space, scope) = self.show_scope()?;
        let start =
            self.cursor.eat("STARTS WITH").then(|| self.cursor.string()).transpose()?.unwrap_or_default();
        let limit = self.cursor.eat("LIMIT").then(|| self.cursor.property_value()).transpose()?;
        let limit =
            limit.map_or(Ok(MAX_ROWS), |limit| limit.parse().map_err(SqlError::syntax))?.min(MAX_ROWS);
        let is_named = |name: &str| {
            name.starts_with(&start)
                && pattern.as_ref().is_none_or(|p| like(name, p, "\\", true).unwrap_or(false))
        };

        let (account, role) = (&*self.account, &self.session.role);
        match noun {
            "PARAMETER" => return Ok(parameters(account, user, is_named)),
            "CHANNEL" => return Ok(channels(account, role, (space, scope), is_named)),
            _ => {}
        }
        let is_kind = |object: &Object| match noun {
            "OBJECT" => object.noun() != "STREAM",
            "TABLE" => object.table().is_ok(),
            "ICEBERG TABLE" => object.is_iceberg(),
            _ => object.noun() == noun,
        };
        let candidates = account.catalog.within(Space::of(noun), &scope.prefix(Space::of(noun).depth() - 1));
        let shown = candidates.filter(|o| {
            is_kind(o) && is_named(o.name.last()) && account.find(role, o.space(), &o.name).is_ok()
        });
        let objects: Vec<_> = shown.take(limit).cloned().collect();
        let mut listing = Rows::listing(&objects)
            .instant("created_on", |o| Some(millis_of(o.id)))
            .text("name", |o| o.name.last());
        for (part, column) in
            ["database_name", "schema_name"].into_iter().enumerate().take(Space::of(noun).depth() - 1)
        {
            listing = listing.text(column, |o| o.name.0[part].clone());
        }
        let listing = listing
            .text("owner", |o| o.owner.clone())
            .text("comment", |o| o.property("COMMENT").unwrap_or(""));
        Ok(match noun {
            "OBJECT" => relations(listing, account, |o| if o.noun() == "VIEW" { "VIEW" } else { "TABLE" }),
            "TABLE" => tables(
                relations(listing, account, |o| if o.transient { "TRANSIENT" } else { "TABLE" }),
                account,
            ),
            "SCHEMA" | "DATABASE" => {
                listing.text("retention_time", |o| account.retention_days(o).to_string())
            }
            "ICEBERG TABLE" => listing
                .text("external_volume_name", |o| o.property(VOLUME).map(|name| name.trim_matches('"')))
                .text("catalog_name", |_| "SNOWFLAKE")
                .text("iceberg_table_type", |_| "MANAGED")
                .text("iceberg_table_format_version", |o| o.property(VERSION)),
            "DYNAMIC TABLE" => dynamic_tables(listing, account),
            "VIEW" => listing.text("text", |o| o.kind.try_as_view_ref().map(|view| &*view.text)),
            "STREAM" => streams(listing, account),
            "PIPE" => pipes(listing, account),
            "TASK" => tasks(listing),
            "WAREHOUSE" => listing
                .text("state", |_| "STARTED")
                .text("size", |o| o.property("WAREHOUSE_SIZE").unwrap_or("X-Small")),
            _ => listing,
        }
        .rows)
    }

    fn show_scope(&mut self) -> Result<(Space, Name)> {
        if !self.cursor.eat("IN") {
            return Ok((Space::Schema, self.session.path.clone()));
        }
        let space =
            match self.cursor.eat_one_of(&["ACCOUNT", "SESSION", "DATABASE", "SCHEMA", "TABLE", "PIPE"]) {
                Some("ACCOUNT" | "SESSION") => return Ok((Space::Account, Name::default())),
                noun => Space::of(noun.unwrap_or("SCHEMA")),
            };
        let name = if self.cursor.at_end() {
            self.session.path.prefix(space.depth())
        } else {
            self.full_name(space)?
        };
        let message = "Object does not exist, or operation cannot be performed.";
        let missing = |_| SqlError::compilation("002043", "02000", message);
        self.account.find(&self.session.role, space, &name).map_err(missing).map(|_| (space, name))
    }

    pub(super) fn describe(&mut self) -> Result<Rows> {
        let noun = self.noun()?;
        let object =
            if matches!(noun, "TABLE" | "VIEW") { self.any_relation()? } else { self.existing(noun)? };
        let Ok(columns) = object.columns() else {
            let objects = [object.clone()];
            let listing = Rows::listing(&objects)
                .text("name", |o| o.name.last())
                .text("comment", |o| o.property("COMMENT"));
            return match object.kind {
                Kind::Pipe(_) => Ok(pipes(listing, self.account).rows),
                Kind::Stream(_) => Ok(streams(listing, self.account).rows),
                Kind::Task(_) => Ok(tasks(listing).rows),
                _ => Err(SqlError::unsupported(format_args!("DESCRIBE {noun}"))),
            };
        };
        Ok(Rows::listing(columns)
            .text("name", |column| column.name.clone())
            .text("type", |column| column.ty.to_string())
            .text("kind", |_| "COLUMN")
            .text("null?", |column| yes_no(column.nullable))
            .text("default", |_| Value::Null)
            .text("primary key", |column| yes_no(column.key.is_some()))
            .text("comment", |column| column.comment.clone())
            .rows)
    }
}

fn yes_no(flag: bool) -> &'static str {
    if flag { "Y" } else { "N" }
}

fn with_rows<'a>(listing: Objects<'a>, account: &Account) -> Objects<'a> {
    let is_hidden = |o: &Object| {
        let mut pipes = account.catalog.within(Space::Pipe, &o.name.parent());
        account.has(Quirk::StreamedRowsNotShown)
            && pipes.any(|pipe| pipe.kind.try_as_pipe_ref().is_some_and(|pipe| pipe.target.name == o.name))
    };
    let rows = |o: &Object| if is_hidden(o) { 0 } else { account.row_count(o).unwrap_or(0) };
    let counted = listing.column("rows", Ty::INTEGER, |o| Value::integer(rows(o)));
    counted
        .text("cluster_by", |o| o.property(CLUSTER_BY).unwrap_or(""))
        .text("is_iceberg", |o| yes_no(o.is_iceberg()))
}

fn relations<'a>(listing: Objects<'a>, account: &Account, kind: fn(&Object) -> &'static str) -> Objects<'a> {
    with_rows(listing, account)
        .text("kind", |o| kind(o))
        .text("retention_time", |o| account.retention_days(o).to_string())
        .text("is_dynamic", |o| yes_no(o.dynamic().is_some()))
}

fn tables<'a>(mut listing: Objects<'a>, account: &Account) -> Objects<'a> {
    if !account.has(Quirk::ErrorLoggingNotShown) {
        listing = listing.text("error_logging", |o| yes_no(o.flag("ERROR_LOGGING")));
    }
    listing
        .text("change_tracking", |o| {
            if o.flag("CHANGE_TRACKING") || o.dynamic().is_some() { "ON" } else { "OFF" }
        })
        .text("enable_schema_evolution", |o| yes_no(o.flag("ENABLE_SCHEMA_EVOLUTION")))
}

/// Snowflake prints a lag in its largest whole unit: `60 minutes` comes back as `1 hour`.
fn lag_text(lag: &str) -> String {
    let Some(seconds) = parse_span_ms(lag).map(|millis| millis / 1000) else { return lag.to_owned() };
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|unit| seconds % unit.0 == 0).unwrap_or((1, "second"));
    format!("{} {unit}{}", seconds / length, if seconds == length { "" } else { "s" })
}

fn dynamic_tables<'a>(listing: Objects<'a>, account: &Account) -> Objects<'a> {
    let running = if account.has(Quirk::SchedulingStateActive) { "ACTIVE" } else { "RUNNING" };
    let mode = |o: &'a Object, dynamic: &Dynamic| match o.property("REFRESH_MODE") {
        _ if dynamic.custom => "CUSTOM_INCREMENTAL",
        None | Some("AUTO") => "FULL",
        Some(mode) => mode,
    };
    with_rows(listing, account)
        .text("target_lag", |o| o.property("TARGET_LAG").map(lag_text))
        .text("refresh_mode", |o| o.dynamic().map(|dynamic| mode(o, dynamic)))
        .text("warehouse", |o| o.property("WAREHOUSE"))
        .text("text", |o| o.dynamic().map(|dynamic| dynamic.text.as_str()))
        .text("scheduling_state", |o| {
            o.dynamic().map(|dynamic| if dynamic.suspended { "SUSPENDED" } else { running })
        })
        .instant("last_suspended_on", |o| o.dynamic()?.last_suspended_ms)
        .instant("data_timestamp", |o| o.dynamic()?.data_ms)
}

fn streams<'a>(listing: Objects<'a>, account: &Account) -> Objects<'a> {
    let stream = |o: &'a Object| o.kind.try_as_stream_ref();
    listing
        .text("table_name", |o| stream(o).map(|stream| stream.source.name.to_string()))
        .text("mode", |_| "APPEND_ONLY")
        .text("stale", |o| {
            stream(o).map(|stream| account.stream_source(&o.name, stream).is_err().to_string())
        })
        .instant("stale_after", |o| stream(o).map(|stream| account.stale_after_ms(stream)))
}

fn pipes<'a>(listing: Objects<'a>, account: &Account) -> Objects<'a> {
    let pipe = |o: &'a Object| o.kind.try_as_pipe_ref();
    let is_orphan = |pipe: &&Pipe| account.catalog.get(Space::Relation, &pipe.target.name).is_none();
    listing
        .text("definition", |o| pipe(o).and_then(|pipe| pipe.definition.clone()))
        .text("kind", |_| "STREAMING")
        .text("invalid_reason", |o| {
            pipe(o).filter(is_orphan).map(|_| "The target table was dropped or renamed.")
        })
}

fn tasks<'a>(listing: Objects<'a>) -> Objects<'a> {
    let task = |o: &'a Object| o.kind.try_as_task_ref();
    listing
        .text("warehouse", |o| o.property("WAREHOUSE"))
        .text("schedule", |o| o.property("SCHEDULE"))
        .text("state", |o| task(o).map(|task| if task.due_ms.is_some() { "started" } else { "suspended" }))
        .text("definition", |o| task(o).map(|task| task.body.as_str()))
        .text("condition", |o| task(o).and_then(|task| task.condition.as_deref()))
}

fn parameters(account: &Account, user: &str, is_named: impl Fn(&str) -> bool) -> Rows {
    let defaults = [
        ("AUTOCOMMIT", "true"),
        ("BINARY_INPUT_FORMAT", "HEX"),
        ("QUOTED_IDENTIFIERS_IGNORE_CASE", "false"),
        ("TIMEZONE", "UTC"),
    ];
    let shown = |(value, _): (String, _)| {
        if matches!(&*value, "TRUE" | "FALSE") { value.to_lowercase() } else { value }
    };
    Rows::listing(&defaults.into_iter().filter(|(key, _)| is_named(key)).collect::<Vec<_>>())
        .text("key", |(key, _)| *key)
        .text("value", |(key, default)| account.parameter(user, key).map_or(default.to_string(), shown))
        .text("default", |(_, default)| *default)
        .text("level", |(key, _)| account.parameter(user, key).map_or("", |(_, level)| level))
        .rows
}

/// `scope` is a table, a pipe, or what holds pipes.
fn channels(account: &Account, role: &str, scope: (Space, Name), is_named: impl Fn(&str) -> bool) -> Rows {
    let table_of = |channel: &StoredChannel| {
        let pipe = account.catalog.get(Space::Pipe, &channel.pipe)?;
        let table = &pipe.kind.try_as_pipe_ref()?.target.name;
        let owner = if scope.0 == Space::Relation { table } else { &channel.pipe };
        account.find(role, Space::Relation, table).ok().filter(|_| owner.0.starts_with(&scope.1.0))
    };
    let named = account.channels.iter().map(|channel| &channel.stored).filter(|c| is_named(&c.name));
    let with_tables = named.filter_map(|channel| Some((channel, table_of(channel)?)));
    Rows::listing(&with_tables.take(MAX_ROWS).collect::<Vec<_>>())
        .instant("created_on", |(channel, _)| Some(channel.created_ms))
        .text("name", |(channel, _)| channel.name.clone())
        .text("database_name", |(channel, _)| channel.pipe.0[0].clone())
        .text("schema_name", |(channel, _)| channel.pipe.0[1].clone())
        .text("table_name", |(_, table)| table.name.last())
        .column("client_sequencer", Ty::INTEGER, |(channel, _)| Value::integer(channel.client_sequencer))
        .column("row_sequencer", Ty::INTEGER, |(channel, _)| Value::integer(channel.row_sequencer))
        .text("offset_token", |(channel, _)| channel.token.clone())
        .text("parent_name", |(channel, _)| channel.pipe.last())
        .text("parent_domain", |_| "PIPE")
        .rows
}
