//! Real Debezium output, replayed and compared with the databases' own rows.

use std::collections::BTreeMap;
use std::fs::read_to_string;
use std::sync::Mutex;

use serde_json::Value;
use serde_json::value::RawValue;
use snowsink_decode::{Batch, ColumnRule, DecodeOptions, Key, Origin, meta};

use crate::support::*;

fn tables(set: &str) -> BTreeMap<String, Value> {
    serde_json::from_str(&read_to_string(corpus_path(set, "tables.json")).unwrap()).unwrap()
}

fn decode(set: &str) -> BTreeMap<String, Batch> {
    static DONE: Mutex<BTreeMap<String, BTreeMap<String, Batch>>> = Mutex::new(BTreeMap::new());
    DONE.lock().unwrap().entry(set.into()).or_insert_with(|| decode_afresh(set)).clone()
}

/// One batch for each topic. A set without schemas has its types declared as the database prints them.
fn decode_afresh(set: &str) -> BTreeMap<String, Batch> {
    let (tables, mut sinks) = (tables(set), BTreeMap::new());
    for event in events(set) {
        let sink = sinks.entry(event.topic.clone()).or_insert_with(|| {
            let table =
                tables.values().find(|table| table["topic"] == event.topic && set.ends_with("schemaless"));
            let columns = table.into_iter().flat_map(|table| table["columns"].as_object().unwrap());
            let rule = |ty: &Value| ColumnRule { ty: ty.as_str().map(Into::into), ..ColumnRule::default() };
            let columns = columns.map(|(name, ty)| (name.clone(), rule(ty))).collect();
            Sink::of(DecodeOptions { columns, ..DecodeOptions::default() }, Origin::default())
        });
        sink.event(&event).unwrap_or_else(|error| panic!("{set} {}: {error}", event.topic));
    }
    for (topic, sink) in &sinks {
        assert!(sink.twins.unpredicted() <= 4, "{topic}: only a new schema needs the plain reader");
    }
    sinks.into_iter().map(|(topic, mut sink)| (topic, sink.finish())).collect()
}

/// Applies the changes in the order of the log.
fn replay(batch: &Batch) -> Vec<Row> {
    let key = match &batch.shape.key {
        Key::Columns(names) => names.clone(),
        _ => vec![meta::HASH.into()],
    };
    let mut table: BTreeMap<Vec<Option<String>>, Row> = BTreeMap::new();
    for mut row in rows(&batch.rows) {
        let identity = key.iter().map(|name| row.get(name).cloned()).collect();
        let old = table.remove(&identity).unwrap_or_default();
        let unchanged: Vec<String> =
            row.get(meta::UNCHANGED).map_or(vec![], |json| serde_json::from_str(json).unwrap());
        row.extend(old.into_iter().filter(|(name, _)| unchanged.contains(name)));
        match row[meta::OP].as_str() {
            "T" => table.clear(),
            "D" => {}
            _ => drop(table.insert(identity, row)),
        }
    }
    table.into_values().collect()
}

fn cell<'a>(row: &'a Row, field: &str) -> Option<&'a str> {
    let name = field.to_uppercase();
    [format!("SRC{name}"), format!("{name}__2"), name]
        .iter()
        .find_map(|name| row.get(name))
        .map(String::as_str)
}

/// One spelling for each number and each time.
fn canonical(text: &str) -> String {
    let (body, zone) = text.strip_suffix('Z').map_or((text, ""), |body| (body, "Z"));
    match body.rsplit_once('.') {
        Some((_, fraction)) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => {
            body.trim_end_matches('0').trim_end_matches('.').to_owned() + zone
        }
        _ => text.into(),
    }
}

fn agrees(got: &str, wanted: &str, ty: &str) -> bool {
    let text = |json: &str| serde_json::from_str::<String>(json).unwrap_or_else(|_| json.into());
    if let Some(ty) = ty.strip_suffix("[]") {
        let [got, wanted] = [got, wanted].map(|json| serde_json::from_str::<Vec<&RawValue>>(json).unwrap());
        let item = |json: &RawValue| if ty == "jsonb" { json.get().into() } else { text(json.get()) };
        return got.len() == wanted.len()
            && got.iter().zip(wanted).all(|(got, wanted)| agrees(&item(got), wanted.get(), ty));
    }
    match ty {
        _ if wanted == "null" => got == "null",
        "json" | "jsonb" | "hstore" => {
            serde_json::from_str::<Value>(got).unwrap() == serde_json::from_str::<Value>(wanted).unwrap()
        }
        "real" | "float" | "double" | "double precision" => {
            got.parse::<f64>().unwrap().total_cmp(&text(wanted).parse().unwrap()).is_eq()
        }
        "text" => got == text(wanted),
        _ => canonical(got) == canonical(&text(wanted)),
    }
}

/// Returns how many cells were rescued.
fn assert_equals_source(set: &str) -> usize {
    let batches = decode(set);
    let differences = read_to_string(corpus_path(set, "differences.jsonl")).unwrap_or_default();
    let differences: Vec<Value> =
        differences.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut rescued = 0;
    for (name, table) in tables(set).iter().filter(|(_, table)| table["key"][0].is_string()) {
        let types = table["columns"].as_object().unwrap();
        let key: Vec<&str> =
            table["key"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
        let landed = replay(&batches[table["topic"].as_str().unwrap()]);
        let expected = read_to_string(corpus_path(set, &format!("expected/{name}.jsonl"))).unwrap();
        assert_eq!(landed.len(), expected.lines().count(), "{set} {name}");
        let identity =
            |cell: &dyn Fn(&str) -> String| key.iter().map(|name| canonical(&cell(name))).collect::<Vec<_>>();
        let landed: BTreeMap<_, _> =
            landed.iter().map(|row| (identity(&|name| cell(row, name).unwrap().into()), row)).collect();
        for line in expected.lines() {
            let source: BTreeMap<String, &RawValue> = serde_json::from_str(line).unwrap();
            let text = |name: &str| {
                serde_json::from_str(source[name].get()).unwrap_or_else(|_| source[name].get().to_owned())
            };
            let row = landed[&identity(&text)];
            for (field, wanted) in &source {
                let (ty, got) = (types[field].as_str().unwrap(), cell(row, field));
                let is_listed = differences.iter().any(|cell| {
                    cell["table"] == *name
                        && cell["column"] == *field
                        && cell["key"][key[0]].as_i64() == source[key[0]].get().parse().ok()
                });
                let is_respelled = ["bit", "interval", "point", "time with time zone"]
                    .iter()
                    .any(|name| ty.starts_with(name));
                let is_rescued = row
                    .get(meta::RESCUED)
                    .is_some_and(|json| json.contains(&format!("\"{}\":", field.to_uppercase())));
                rescued += usize::from(is_rescued);
                let is_right = match got {
                    _ if is_listed || is_respelled => true,
                    None => is_rescued || wanted.get() == "null",
                    Some(got) => is_rescued || agrees(got, wanted.get(), ty),
                };
                assert!(is_right, "{set} {name} {:?}: {field} is {got:?}, not {wanted}", identity(&text));
            }
        }
    }
    rescued
}

#[test]
fn ordinary_tables_equal_their_source_with_nothing_rescued() {
    for set in ["pg-shop", "pg-shop-schemaless", "pg-toast", "pg-unwrapped", "pg-unwrapped-schemaless"] {
        assert_eq!(assert_equals_source(set), 0, "{set}");
    }
}

#[test]
fn edge_values_equal_their_source_or_are_rescued() {
    let rescued = ["pg-types", "pg-types-keep-nulls", "mariadb-shop"].map(assert_equals_source);
    assert_eq!(rescued, [47, 47, 12]);
}

#[test]
fn only_changes_make_rows_and_keyless_rows_collapse() {
    let batches = decode("pg-shop");
    let sizes: Vec<_> = batches.values().map(|batch| batch.rows.num_rows()).collect();
    assert_eq!(sizes, [0, 0, 401, 1160, 832, 254, 0], "{:?}", batches.keys());
    assert_eq!(replay(&batches["shop.public.page_views"]).len(), 166);
    assert_eq!(decode("mariadb-shop")["maria"].rows.num_rows(), 0);
}

#[test]
fn declared_types_give_the_rows_and_hashes_that_a_schema_gives() {
    for set in ["pg-shop", "pg-unwrapped"] {
        let [mut declared, mut typed] = [decode(&format!("{set}-schemaless")), decode(set)];
        for table in tables(set).values() {
            let topic = table["topic"].as_str().unwrap();
            let [declared, typed] =
                [&mut declared, &mut typed].map(|batches| rows(&batches.remove(topic).unwrap().rows));
            assert_eq!(declared.len(), typed.len());
            for (mut declared, mut typed) in declared.into_iter().zip(typed) {
                assert_eq!(
                    declared.remove(meta::SCHEMA_ID).is_some(),
                    typed.remove(meta::SCHEMA_ID).is_some()
                );
                assert_eq!(declared, typed);
            }
        }
    }
}

#[test]
fn only_a_key_update_makes_placeholders_cross_keys() {
    let batches = decode("pg-toast");
    let crossing = batches.iter().filter(|(_, batch)| batch.shape.traits.placeholders_across_keys);
    assert_eq!(crossing.map(|(topic, _)| topic).collect::<Vec<_>>(), ["toast.public.moved"]);
    assert!(batches.values().all(|batch| batch.counts.lost_placeholders == 0));
}

#[test]
fn a_restart_before_any_record_gives_the_same_rows() {
    for set in ["pg-shop", "pg-toast", "pg-unwrapped", "mariadb-shop"] {
        let mut sinks = BTreeMap::new();
        for event in events(set) {
            let [steady, restarted] =
                sinks.entry(event.topic.clone()).or_insert_with(|| [Sink::new(""), Sink::new("")]);
            let [expected, batch] = [&mut *steady, &mut *restarted].map(|sink| {
                sink.event(&event).unwrap();
                sink.finish()
            });
            assert_eq!(rows(&batch.rows), rows(&expected.rows), "{set} {}", event.topic);
            restarted.restart(&batch.shape.columns);
        }
    }
}
