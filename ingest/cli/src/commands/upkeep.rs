//! `snowsink compact` and `erase`

use anyhow::Result;
use snowsink_ops::erase::{self, Report};
use snowsink_tables::Compaction;

use crate::confirm::Confirmation;
use crate::context::TargetArgs;
use crate::logging::tell;
use crate::output::count;

#[derive(clap::Args)]
pub struct CompactArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// T, SCHEMA.T or DATABASE.SCHEMA.T.
    #[arg(long, value_name = "TABLE")]
    table: String,
    /// Keep every row that has landed in this many days.
    #[arg(long, value_name = "N")]
    keep_days: u32,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("erased").required(true)))]
pub struct EraseArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// T, SCHEMA.T or DATABASE.SCHEMA.T.
    #[arg(long, value_name = "TABLE")]
    table: String,
    /// Such as 'id=42'. Repeat it, or use commas, for a key of several columns.
    #[arg(long, value_name = "COLUMN=VALUE", group = "erased")]
    key: Vec<String>,
    /// In place of a key: remove this column's values from all rows in which it is not masked.
    #[arg(long, value_name = "COLUMN", group = "erased")]
    column: Option<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub fn compact(CompactArgs { target, table, keep_days, confirmation }: CompactArgs) -> Result<()> {
    let context = target.context()?;
    let spec = context.route_to(&table)?.spec;
    context.require_changelog(&spec)?;
    let changelog = spec.changelog();
    confirmation.ask(&format!(
        "This deletes the rows of {changelog} that landed over {keep_days} day(s) ago and that a rebuild does not need."
    ))?;
    tell(&match context.block_on(context.ddl.compact(&spec, keep_days))? {
        Compaction::Deleted(rows) => format!("deleted {} row(s) of {changelog}", count(rows)),
        Compaction::HasHistory => {
            format!("deleted no row of {changelog}, since its history table needs every change")
        }
    });
    Ok(())
}

pub fn erase(EraseArgs { target, table, key, column, confirmation }: EraseArgs) -> Result<()> {
    let (key, context) = (erase::parse_key(&key)?, target.context()?);
    let (route, confirm) = (context.route_to(&table)?, &|plan: &str| confirmation.ask(plan));
    let report = match &column {
        Some(column) => erase::column(&context, &route, column, confirm)?,
        None => erase::key(&context, &route, &key, confirm)?,
    };
    let Report { changes, dead_letters, unreadable_letters, letters_on_topic, retention_days, .. } = report;
    let errors = if report.has_emptied_error_table { ", and emptied the error table" } else { "" };
    tell(&format!("erased {} changelog row(s) and {dead_letters} dead letter(s){errors}", count(changes)));
    let retention = retention_days.map_or("the tables' retention".into(), |days| format!("{days} day(s)"));
    let mut held = vec![
        format!(
            "Time Travel, for {retention}, and then Fail-safe, for 7 days where a table is not transient"
        ),
        "Kafka, until the topic's retention has passed; a new load of the topic would bring them back".into(),
        "the source, older exports of it, and any clone or copy of these tables".into(),
    ];
    held.extend(
        column.is_none().then(|| "Snowflake's query history, which has the key itself for a year, and perhaps a backfill's offset token".into()),
    );
    held.extend(
        (letters_on_topic > 0).then(|| format!("{letters_on_topic} record(s) of the dead-letter topic")),
    );
    held.extend(
        (unreadable_letters > 0)
            .then(|| format!("perhaps {unreadable_letters} dead letter(s) whose key cannot be read")),
    );
    tell(&format!("The values are still held by:\n- {}", held.join("\n- ")));
    Ok(())
}
