//! The changelog and its pipe.

use std::collections::HashSet;

use itertools::Itertools;
use snowsink_model::{Key, Shape, meta};

use super::hidden_fields::check_renames;
use super::planner::{Context, Step, Strategy, add_column, check_owner, column_list};
use crate::columns::Described;
use crate::comment::{ObjectComment, Owner};
use crate::doubt::Doubt;
use crate::error::DdlError;
use crate::observe::{Changelog, ChangelogObjects, Pipe};
use crate::source::{Source, UnhintedRows};
use crate::spec::TableSpec;
use crate::sql::copy_into;
use snowsink_snowflake::quote;

const SORTING: &str = "CLUSTER_AT_INGEST_TIME";

/// Rows that are about to be sent.
#[derive(Clone, Copy)]
pub(crate) struct NewRows<'a> {
    /// Empty for a backfill.
    pub topic: &'a str,
    pub shape: &'a Shape,
    /// The source's time of the newest.
    pub as_of_ms: Option<i64>,
}

pub(crate) struct ChangelogPlan {
    pub steps: Vec<Step>,
    /// The objects as the steps will leave them.
    pub after: ChangelogObjects,
    pub source: Source,
}

/// `remembered` is what this process knows, which the changelog's comment may have lost or may be unable to hold.
pub(crate) fn changelog_objects(
    spec: &TableSpec,
    new_rows: Option<NewRows<'_>>,
    observed: &ChangelogObjects,
    remembered: &Source,
    context: &Context,
) -> Result<ChangelogPlan, DdlError> {
    check(spec, new_rows, observed)?;
    let (mut steps, mut after) = (Vec::new(), observed.clone());
    let known = observed.changelog.as_ref().map_or(&[][..], |changelog| &changelog.columns);
    let recorded = observed.changelog.as_ref().and_then(Changelog::source);
    let may_add = new_rows.is_some() || recorded.is_some();
    let missing = if may_add { missing_columns(spec, new_rows, known) } else { Vec::new() };
    let columns = [known, &missing].concat();
    let mut source = recorded.unwrap_or(remembered).clone();
    match &observed.changelog {
        None => {
            // Dead letters can come before the first row.
            let letters = source.traits.doubts.remove_entry(Doubt::DeadLetters.cause());
            source = Source { key: source.key, unhinted_rows: Some(UnhintedRows::None), ..Source::default() };
            source.traits.doubts.extend(letters);
        }
        Some(_) if source.unhinted_rows.is_none() => {
            let fields = known.iter().filter(|column| column.is_source()).map(Described::field);
            source.begin_after_rows(fields.unique().map(String::from).collect());
        }
        Some(_) => {}
    }
    if recorded.is_some() {
        source.join(remembered);
    }
    if spec.shared && !source.shared && recorded.is_some() {
        source.unnamed_topic = observed.first_topic().map(String::from);
    }
    let earlier = source;
    let mut source = update_source(spec, new_rows, &earlier, &columns, !missing.is_empty());
    if let Some(new_rows) = new_rows {
        note_schemas(new_rows.shape, &mut source, context.now_ms);
        check_renames(spec, &earlier, known, &source)?;
    }

    let name = spec.changelog();
    let comment = ObjectComment::Changelog(source.clone());
    let cluster_by = source.cluster_by.iter().map(|name| quote::identifier(name)).join(", ");
    match &mut after.changelog {
        None if new_rows.is_none() => {}
        None => {
            let sql = format!(
                "CREATE {} IF NOT EXISTS {name} {}{}{}\n\
                 ENABLE_SCHEMA_EVOLUTION = TRUE CHANGE_TRACKING = {} ERROR_LOGGING = TRUE\n{}",
                spec.table_keyword(),
                column_list(columns.iter().map(|column| column.definition(spec.format))),
                if cluster_by.is_empty() { String::new() } else { format!(" CLUSTER BY ({cluster_by})") },
                spec.storage_options(),
                boolean(spec.change_tracking),
                comment.clause(),
            );
            steps.push(Step::new(format!("create the changelog {name}"), sql));
            after.changelog = Some(Changelog {
                owner: Owner::Us(comment),
                created_on: String::new(),
                columns,
                is_empty: true,
                is_iceberg: spec.is_iceberg(),
                change_tracking: spec.change_tracking,
                schema_evolution: !spec.is_iceberg(),
                error_logging: Some(true),
                retention_days: None,
            });
        }
        Some(changelog) => {
            let alter = |action: &str, how: String| Step::alter(action, spec.table_keyword(), &name, &how);
            if !context.refused.contains(&Strategy::AddColumn) {
                let strategy = changelog.schema_evolution.then_some(Strategy::AddColumn);
                let add =
                    |column: &Described| Step { strategy, ..add_column(spec, &name, column, column.name()) };
                steps.extend(missing.iter().map(add));
                changelog.columns = columns;
            }
            // On a changelog that is not ours, the first dynamic table or stream turns it on if the role may.
            if changelog.change_tracking != spec.change_tracking && recorded.is_some() {
                let how = format!("SET CHANGE_TRACKING = {}", boolean(spec.change_tracking));
                steps.push(alter("set the change tracking of", how));
            }
            if let Some(recorded) = recorded.filter(|recorded| **recorded != source) {
                if recorded.cluster_by != source.cluster_by {
                    let pipe_sorts = observed.pipe.as_ref().is_some_and(|it| it.definition.contains(SORTING));
                    steps.push(match cluster_by.is_empty() {
                        // Such a pipe needs the key, and cannot be altered.
                        true if pipe_sorts => alter("stop clustering", "SUSPEND RECLUSTER".into()),
                        true => alter("stop clustering", "DROP CLUSTERING KEY".into()),
                        false => alter("cluster", format!("CLUSTER BY ({cluster_by})")),
                    });
                }
                steps.push(alter("update the comment of", format!("SET {}", comment.clause())));
            }
        }
    }

    if let (None, Some(new_rows)) = (&observed.pipe, new_rows) {
        let columns = after.changelog.as_ref().map(Changelog::columns_fingerprint).unwrap_or_default();
        let comment =
            ObjectComment::Pipe { changelog: name.name.clone(), topic: new_rows.topic.into(), columns };
        let mut definition = copy_into(&name);
        if !cluster_by.is_empty() && after.changelog.as_ref().and_then(Changelog::source).is_some() {
            definition += &format!(" {SORTING} = TRUE");
        }
        let sql = format!("CREATE PIPE IF NOT EXISTS {}\n{}\nAS {definition}", spec.pipe(), comment.clause());
        steps.push(Step::new(format!("create the pipe {}", spec.pipe()), sql));
        after.pipe = Some(Pipe { owner: Owner::Us(comment), definition });
    }
    if let Some(Pipe { owner: Owner::Us(comment), .. }) = &mut after.pipe
        && let (ObjectComment::Pipe { topic: first, .. }, Some(NewRows { topic, .. })) =
            (&mut *comment, new_rows)
        && first.is_empty()
        && !topic.is_empty()
    {
        *first = topic.into();
        steps.push(Step::alter(
            "record the topic of",
            "PIPE",
            &spec.pipe(),
            &format!("SET {}", comment.clause()),
        ));
    }
    Ok(ChangelogPlan { steps, after, source })
}

/// Adds the metadata columns that a changelog from an earlier release or other settings lacks.
pub(crate) fn missing_metadata(spec: &TableSpec, changelog: &Changelog) -> Vec<Step> {
    let missing = missing_columns(spec, None, &changelog.columns);
    missing.iter().map(|column| add_column(spec, &spec.changelog(), column, column.name())).collect()
}

fn boolean(value: bool) -> &'static str {
    if value { "TRUE" } else { "FALSE" }
}

/// Refuses a pipe that loads another table than the changelog.
pub(crate) fn check_suffix(spec: &TableSpec, observed: &ChangelogObjects) -> Result<(), DdlError> {
    let (changelog, name) = (spec.changelog().name, spec.pipe());
    let Some(pipe) = &observed.pipe else { return Ok(()) };
    let target = match &pipe.owner {
        Owner::Us(ObjectComment::Pipe { changelog, .. }) => Some(changelog.clone()),
        Owner::Other => target_of(&pipe.definition),
        owner => return check_owner(&name, owner, |_| false),
    };
    match target {
        Some(target) if target != changelog => Err(DdlError::Conflict(format!(
            "the pipe {name} loads {target}, not {changelog}, and replacing it would lose its offsets; \
             set append_suffix back, or give the table another name"
        ))),
        _ => Ok(()),
    }
}

/// Refuses a second topic that only happens to have the table's name.
pub(crate) fn check_topic(spec: &TableSpec, first: Option<&str>, topic: &str) -> Result<(), DdlError> {
    let is_clash = |first: &&str| *first != topic && !topic.is_empty() && !spec.shared;
    let Some(first) = first.filter(is_clash) else { return Ok(()) };
    Err(DdlError::Conflict(format!(
        "the topics {first} and {topic} both map to the table {}; give one a table of its own under \
         [tables], or list both in that table's `topics`",
        spec.table
    )))
}

/// Refuses objects that would take the rows to the wrong place.
fn check(
    spec: &TableSpec,
    new_rows: Option<NewRows<'_>>,
    observed: &ChangelogObjects,
) -> Result<(), DdlError> {
    let (name, conflict) = (spec.changelog(), |text| Err(DdlError::Conflict(text)));
    check_suffix(spec, observed)?;
    if let Some(Pipe { owner: Owner::Other, definition }) = &observed.pipe
        && !definition.is_empty()
        && !definition.to_uppercase().contains("MATCH_BY_COLUMN_NAME")
    {
        let pipe = spec.pipe();
        return conflict(format!(
            "the pipe {pipe} does not match columns by name; give the table another name"
        ));
    }
    if let Some(new_rows) = new_rows {
        check_topic(spec, observed.first_topic(), new_rows.topic)?;
    }
    match &observed.changelog {
        // DESCRIBE does not tell a float of 32 bits from one of 64.
        Some(Changelog { owner: Owner::Other, is_iceberg: true, .. }) => conflict(format!(
            "{name} is an Iceberg table that snowsink did not make, whose columns may round values; rename it, or \
             give the table another name"
        )),
        Some(changelog) if changelog.is_iceberg != spec.is_iceberg() => {
            let format = if changelog.is_iceberg { "iceberg" } else { "native" };
            conflict(format!(
                "{name} exists in another format, and no table changes its own; set table_format = \"{format}\" for \
                 it, or give the table another name"
            ))
        }
        Some(changelog @ Changelog { owner: Owner::Other, .. }) => {
            if changelog.is_empty || changelog.columns.iter().any(|column| column.name() == meta::OP) {
                return Ok(());
            }
            conflict(format!(
                "{name} holds rows and is no changelog; rename it, or give the table another name"
            ))
        }
        Some(changelog) => {
            check_owner(&name, &changelog.owner, |comment| matches!(comment, ObjectComment::Changelog(_)))
        }
        None => Ok(()),
    }
}

/// The last part of the name that follows `COPY INTO`.
fn target_of(definition: &str) -> Option<String> {
    let start = definition.to_ascii_uppercase().find("INTO")? + "INTO".len();
    let (mut part, mut quoted) = (String::new(), false);
    for c in definition[start..].trim_start().chars() {
        quoted ^= c == '"';
        match c {
            '.' if !quoted => part.clear(),
            _ if !quoted && (c.is_whitespace() || c == '(') => break,
            _ => part.push(c),
        }
    }
    Some(quote::resolve(&part))
}

fn missing_columns(spec: &TableSpec, new_rows: Option<NewRows<'_>>, known: &[Described]) -> Vec<Described> {
    let mut names: HashSet<_> = known.iter().map(Described::name).collect();
    let sources =
        new_rows.iter().flat_map(|it| &it.shape.columns).filter(|column| names.insert(&column.name));
    let mut missing: Vec<_> = sources.cloned().map(Described::new).collect();
    let metadata = meta::ALL.iter().filter(|(name, _)| spec.before_image || *name != meta::BEFORE_DATA);
    missing.extend(
        metadata.filter(|(name, _)| !names.contains(name)).map(|(name, ty)| Described::metadata(name, *ty)),
    );
    missing
}

/// What is known of the source once the records and the configuration have had their say.
fn update_source(
    spec: &TableSpec,
    new_rows: Option<NewRows<'_>>,
    known: &Source,
    columns: &[Described],
    has_new_columns: bool,
) -> Source {
    let mut source = known.clone();
    let find = |typed: &String| {
        let is_it = |c: &&Described| c.column.source_name == *typed || c.name() == typed.to_uppercase();
        columns.iter().find(is_it).map(|column| column.field().to_string())
    };
    source.shared |= spec.shared;
    source.cluster_by = spec.cluster_by.iter().filter_map(find).collect();

    let is_newer =
        |new_rows: &NewRows<'_>| new_rows.as_of_ms.is_none() || new_rows.as_of_ms >= known.as_of_ms;
    let telling = new_rows.filter(|new_rows| new_rows.shape.key != Key::Unknown);
    if let Some(NewRows { shape, as_of_ms, .. }) = telling.filter(is_newer) {
        source.key = match &shape.key {
            Key::Columns(names) => key_of(names.iter().map(|name| field_of(name, columns))),
            key => key.clone(),
        };
        if spec.rename_dropped_columns {
            let present: HashSet<_> =
                shape.columns.iter().map(|column| field_of(&column.name, columns)).collect();
            let dropped = columns.iter().filter(|c| c.is_source() && !present.contains(c.field()));
            source.dropped = dropped.map(|column| column.name().into()).collect();
        }
        if (&source.key, &source.dropped) != (&known.key, &known.dropped)
            || (has_new_columns && spec.rename_dropped_columns)
        {
            source.as_of_ms = as_of_ms.or(known.as_of_ms);
        }
    }

    // A configured key applies without waiting for a record, and whatever a record's age.
    if let Some(mut names) =
        spec.key.iter().map(find).collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
    {
        if matches!(&source.key, Key::Columns(told) if told.iter().any(|name| name == meta::MEMBER)) {
            names.push(meta::MEMBER.into());
        }
        source.key = key_of(names);
    }
    source
}

fn note_schemas(shape: &Shape, source: &mut Source, now_ms: i64) {
    source.traits.join(&shape.traits);
    source.record(shape.schemas.iter().map(|schema| (schema, now_ms)));
}

fn field_of(name: &str, columns: &[Described]) -> String {
    columns.iter().find(|column| column.name() == name).map_or(name, Described::field).into()
}

/// The order of a key's parts does not matter.
fn key_of(names: impl IntoIterator<Item = String>) -> Key {
    Key::Columns(names.into_iter().sorted().dedup().collect())
}
