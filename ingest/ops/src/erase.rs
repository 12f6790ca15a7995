//! Removes a key's values, or a column's, from all that snowsink keeps of a table.

use itertools::Itertools;
use regex::bytes::Regex;
use snowsink_decode::rows::same_name;
use snowsink_decode::{Column, ColumnType};
use snowsink_engine::Route;
use snowsink_tables::{Doubt, KeyPart};

use crate::backfill::Confirm;
use crate::dead_letters::{Letter, Store, pages};
use crate::deployment::Deployment;
use crate::error::{Error, Result, refuse};
use crate::scanner::{OwnedRecord, RecordDecoder};
use crate::verify::Fields;

#[derive(Default)]
pub struct Report {
    pub changes: u64,
    pub dead_letters: usize,
    /// Those whose key could not be told, and that still have their payload.
    pub unreadable_letters: usize,
    /// Those on a dead-letter topic, which only its retention removes.
    pub letters_on_topic: usize,
    pub has_emptied_error_table: bool,
    /// Time Travel's, for the changelog.
    pub retention_days: Option<u32>,
}

pub fn key(deployment: &Deployment, route: &Route, key: &[KeyPart], confirm: Confirm<'_>) -> Result<Report> {
    let (ddl, spec) = (&deployment.ddl, &route.spec);
    let found = deployment.block_on(ddl.find_key(spec, key))?;
    if let Some((name, _)) = found.columns.iter().find(|(name, _)| spec.masked.contains(name)) {
        // The plain value would find nothing, which looks like success.
        if found.changes == 0 {
            refuse!("{name} is hashed, so give the hash that {} shows", spec.table);
        }
    }
    let known = deployment.block_on(ddl.observe(spec))?.unwrap_or_default();
    let wanted = Vec::from_iter(
        found.columns.iter().zip(key).map(|((name, source), (_, value))| [name, source, value]),
    );
    let mut report = Report { retention_days: found.retention_days, ..Report::default() };
    let letters = letters_of(deployment, route, &mut report, |record| {
        has_key(deployment, route, &known, &wanted, record)
    })?;
    // A mistyped key must not look like success.
    if found.changes + found.rows + found.rejected == 0 && letters.len() + report.letters_on_topic == 0 {
        refuse!(
            "{} has nothing of this key; check its spelling, unless it has been erased before",
            spec.table
        );
    }
    let errors = match found.rejected {
        0 => "",
        _ => " It also empties the error table, whose rows cannot be removed singly.",
    };
    confirm(&format!(
        "This removes the key from {} for good, and the values of its {} changelog row(s) and {} dead letter(s).{errors}",
        spec.table,
        found.changes,
        letters.len(),
    ))?;
    report.changes = deployment.block_on(ddl.erase_key(spec, key))?;
    report.has_emptied_error_table = found.rejected > 0;
    finish(deployment, route, &letters, report)
}

/// Dead letters keep their place, since Kafka may still have their records.
pub fn column(deployment: &Deployment, route: &Route, name: &str, confirm: Confirm<'_>) -> Result<Report> {
    let (ddl, spec) = (&deployment.ddl, &route.spec);
    deployment.require_changelog(spec)?;
    let mut report = Report { has_emptied_error_table: true, ..Report::default() };
    let letters = letters_of(deployment, route, &mut report, |_| Some(true))?;
    confirm(&format!(
        "This makes {name} null for good wherever {} has it unmasked, with those rows' BEFORE_DATA and __RESCUED. It \
         also removes the payloads of {} dead letter(s), empties the error table, and rebuilds {}.",
        spec.changelog(),
        letters.len(),
        spec.table,
    ))?;
    report.changes = deployment.block_on(ddl.erase_column(spec, name))?;
    for page in pages(&letters) {
        let (Letter { at, epoch, .. }, offsets) = (&page[0], Vec::from_iter(page.iter().map(|it| it.offset)));
        deployment.block_on(deployment.dead_letter_table().drop_payloads(
            &at.topic,
            at.partition,
            *epoch,
            &offsets,
        ))?;
    }
    finish(deployment, route, &[], report).map(|report| Report { dead_letters: letters.len(), ..report })
}

fn finish(deployment: &Deployment, route: &Route, erased: &[Letter], report: Report) -> Result<Report> {
    let (ddl, spec) = (&deployment.ddl, &route.spec);
    let doubt_ms = match erased {
        [] => None,
        _ => deployment.block_on(ddl.doubt_since(spec, Doubt::DeadLetters))?,
    };
    for page in pages(erased) {
        let (Letter { at, epoch, .. }, offsets) = (&page[0], Vec::from_iter(page.iter().map(|it| it.offset)));
        deployment.block_on(deployment.dead_letter_table().erase(
            &at.topic,
            at.partition,
            *epoch,
            &offsets,
        ))?;
    }
    if let Some(since_ms) = doubt_ms
        && waiting_letters(&Store::new(deployment)?, deployment, route)?.is_empty()
    {
        deployment.block_on(ddl.end_doubt(spec, Doubt::DeadLetters, since_ms))?;
    }
    if report.has_emptied_error_table {
        deployment.block_on(ddl.empty_error_table(spec))?;
    }
    Ok(Report { dead_letters: erased.len(), ..report })
}

fn waiting_letters(store: &Store<'_>, deployment: &Deployment, route: &Route) -> Result<Vec<Letter>> {
    let mut all = store.letters(None)?;
    all.retain(|letter| deployment.router.route(&letter.at.topic).spec.table == route.spec.table);
    Ok(all)
}

/// The table's letters in the dead-letter table whose payload `is_wanted`, which gives `None` where it cannot tell.
fn letters_of(
    deployment: &Deployment,
    route: &Route,
    report: &mut Report,
    is_wanted: impl Fn(&OwnedRecord) -> Option<bool>,
) -> Result<Vec<Letter>> {
    let store = Store::new(deployment)?;
    let (all, mut wanted) = (waiting_letters(&store, deployment, route)?, Vec::new());
    for page in pages(&all) {
        let records = store.records(page)?;
        for (letter, record) in page.iter().filter_map(|letter| Some((letter, records.get(&letter.offset)?)))
        {
            match is_wanted(record) {
                Some(true) if letter.is_on_topic() => report.letters_on_topic += 1,
                Some(true) => wanted.push(letter.clone()),
                Some(false) => {}
                None => report.unreadable_letters += 1,
            }
        }
    }
    Ok(wanted)
}

/// A dead letter does not decode, but its Kafka key mostly does, as a tombstone. Failing that, its JSON may name the
/// key. `wanted` has each column's name, its name at the source, and its value.
fn has_key(
    deployment: &Deployment,
    route: &Route,
    known: &[Column],
    wanted: &[[&String; 3]],
    record: &OwnedRecord,
) -> Option<bool> {
    let Deployment { settings, runtime, .. } = deployment;
    let is_plain = |name: &str| {
        known.iter().any(|it| {
            same_name(&it.name, name) && matches!(it.ty, ColumnType::Varchar | ColumnType::Number { .. })
        })
    };
    let tombstone = OwnedRecord { value: None, ..record.clone() };
    let mut is_another = false;
    for record in [record, &tombstone] {
        let mut decoder = RecordDecoder::new(&settings.registry, runtime, route, &record.at, 0, known);
        _ = decoder.push(record);
        for row in Fields::new(known, &route.decode).decoded(&decoder.decoder.finish()) {
            let equal =
                Vec::from_iter(wanted.iter().map(|[name, _, value]| Some(row.get(name.as_str())? == *value)));
            if equal.iter().all(|equal| *equal == Some(true)) {
                return Some(true);
            }
            // Other types have several spellings.
            is_another |=
                wanted.iter().zip(equal).any(|([name, ..], equal)| equal == Some(false) && is_plain(name));
        }
    }
    let is_named = |[_, source, value]: &[&String; 3]| {
        let [name, value] =
            [source, value].map(|text| regex::escape(serde_json::json!(text).to_string().trim_matches('"')));
        let pattern = Regex::new(&format!(r#""(?i:{name})"\s*:\s*"?{value}(?:["\s,}}]|$)"#));
        pattern.is_ok_and(|pattern| {
            [&record.key, &record.value].into_iter().flatten().any(|bytes| pattern.is_match(bytes))
        })
    };
    if is_another { Some(false) } else { wanted.iter().all(is_named).then_some(true) }
}

/// `id=42`, or `id=42,zone=a` for a key of several columns. A value may have commas where no `name=` follows them.
pub fn parse_key(typed: &[String]) -> Result<Vec<KeyPart>> {
    let mut parts: Vec<KeyPart> = Vec::new();
    for (piece, at) in typed.iter().flat_map(|text| text.split(',').zip(0..)) {
        match (piece.split_once('='), parts.last_mut()) {
            (Some((name, value)), _) => parts.push((name.trim().into(), value.into())),
            (None, Some((_, value))) if at > 0 => value.extend([",", piece]),
            _ => return Err(Error::Usage("write the key as COLUMN=VALUE, such as --key 'id=42'".into())),
        }
    }
    match parts.iter().map(|(name, _)| name.to_uppercase()).duplicates().next() {
        Some(name) => Err(Error::Usage(format!("--key has {name} twice; erase one key at a time"))),
        None => Ok(parts),
    }
}
