mod account;
mod changelog;
mod life_cycle;
mod modes;
mod races;
mod rules;
mod settings;
mod statements;

use snowsink_model::{Column, ColumnType, Key, Shape};
use snowsink_snowflake::ObjectName;
use snowsink_tables::{CurrentMode, TableSpec};

const TOPIC: &str = "shop.public.items";

fn spec(current: CurrentMode) -> TableSpec {
    let table = ObjectName::new("LOCAL", "PUBLIC", "ITEMS");
    TableSpec { warehouse: Some("LOCAL_WH".into()), current, ..TableSpec::new(table) }
}

/// ID is an integer, and every other column text. `COL__2` is a later type of the field `col`.
fn shape(columns: &[&str], key: &[&str]) -> Shape {
    let column = |name: &&str| {
        let (ty, source_type) =
            if *name == "ID" { (ColumnType::INTEGER, "int32") } else { (ColumnType::Varchar, "string") };
        let source_name = name.trim_end_matches("__2").to_lowercase();
        Column { name: name.to_string(), ty, limit: None, source_name, source_type: source_type.into() }
    };
    let key =
        if key.is_empty() { Key::Hash } else { Key::Columns(key.iter().map(ToString::to_string).collect()) };
    Shape { columns: columns.iter().map(column).collect(), key, ..Shape::default() }
}

fn items() -> Shape {
    shape(&["ID", "BODY"], &["ID"])
}

fn items_with(column: &str) -> Shape {
    shape(&["ID", "BODY", column], &["ID"])
}

const MODES: [CurrentMode; 5] = [
    CurrentMode::Dynamic,
    CurrentMode::Merge,
    CurrentMode::Task,
    CurrentMode::DynamicQuery,
    CurrentMode::View,
];

fn named(name: &str, spec: &TableSpec) -> TableSpec {
    TableSpec { table: spec.table.sibling(name), ..spec.clone() }
}
