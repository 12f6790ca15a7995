//! Probes that take snowsink's own path into Iceberg tables.

use serde_json::{Value, json};
use snowsink_decode::{ColumnRule, DecodeOptions, TableFormat};
use snowsink_tables::queries::probes;
use snowsink_tables::{CurrentMode, TableSpec};

use super::end_to_end::{ANOTHER_MODE, Table};
use super::scratch::Finding::Breaks;
use super::scratch::{Outcome, Scratch};

/// Starts the name of each.
pub const PREFIX: &str = "iceberg-";
const NATIVE: &str = "Set table_format = \"native\"";

/// A column, its type, and a value at that type's limit, as `snowsink sql` prints it.
const VALUES: [(&str, &str, &str); 7] = [
    ("WIDE", "double", "0.1234567890123456"),
    ("EXACT", "decimal(38,18)", "99999999999999999999.999999999999999999"),
    ("CLOCK", "time", "23:59:59.999999"),
    ("LATEST", "timestamp", "9999-12-31T23:59:59.999999"),
    ("FINEST", "timestamp_ns", "2262-04-11T23:47:16.854775807"),
    ("INSTANT", "timestamptz", "2024-06-30T12:00:00.000001Z"),
    ("NESTED", "json", "[1,null]"),
];

fn spec(scratch: &Scratch, current: CurrentMode) -> TableSpec {
    TableSpec { format: TableFormat::Iceberg, current, ..scratch.spec.clone() }
}

/// The columns come with the second row, so that ALTER adds them.
pub async fn values(scratch: &Scratch) -> Outcome {
    let rule = |ty: &str| ColumnRule { ty: Some(ty.into()), ..ColumnRule::default() };
    let columns = VALUES.map(|(name, ty, _)| (name.into(), rule(ty))).into();
    let spec = spec(scratch, CurrentMode::None);
    let mut table =
        Table::empty(scratch, spec.clone(), DecodeOptions { columns, ..DecodeOptions::default() })?;
    table.load_rows([(1, "c", json!({ "id": 1 }))]).await?;
    let mut row = json!({ "id": 2 });
    for (name, _, value) in VALUES {
        row[name] = Value::from(value);
    }
    table.load_rows([(2, "c", row)]).await?;
    let query = probes::select(&VALUES.map(|(name, ..)| name).join(", "), &spec.changelog());
    let wanted =
        format!("{}; {}", VALUES.map(|_| "NULL").join(","), VALUES.map(|(.., value)| value).join(","));
    Breaks(NATIVE).unless_equal(&scratch.select(query).await?, &wanted)
}

pub async fn dynamic(scratch: &Scratch) -> Outcome {
    Table::new(scratch, spec(scratch, CurrentMode::Dynamic), Breaks(ANOTHER_MODE)).await?.ends_right().await
}

pub async fn query(scratch: &Scratch) -> Outcome {
    let spec = TableSpec { history: true, ..spec(scratch, CurrentMode::DynamicQuery) };
    Table::new(scratch, spec, Breaks(ANOTHER_MODE)).await?.ends_right().await
}

pub async fn merge(scratch: &Scratch) -> Outcome {
    Table::new(scratch, spec(scratch, CurrentMode::Merge), Breaks(NATIVE)).await?.ends_right().await
}
