//! Probes that take a few changes down snowsink's own path: its decoder, DDL, encoder and merge rules.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value, json};
use snowsink_decode::{DecodeOptions, Decoder, Origin, Record, Schemas};
use snowsink_snowflake::OpenOptions;
use snowsink_snowflake::ndjson::Encoder;
use snowsink_tables::queries::probes;
use snowsink_tables::{CurrentMode, Ddl, TableSpec};

use super::scratch::Finding::{Breaks, Differs, Untested};
use super::scratch::{Consequence, OrFinding, Outcome, Scratch};

const TOPIC: &str = "probe";
const UNCHANGED: &str = "__debezium_unavailable_value";
pub(super) const ANOTHER_MODE: &str = "Set current = \"merge\" or \"task\"";

/// A log position, an operation, a key and a value.
type Change = (i64, &'static str, i64, &'static str);

/// A truncate; then an update, a delete, and a TOAST placeholder whose value an earlier refresh has merged.
const FIRST: &[Change] =
    &[(1, "c", 9, "cut"), (2, "t", 0, ""), (3, "c", 1, "old"), (4, "c", 2, "gone"), (5, "c", 3, "kept")];
const SECOND: &[Change] =
    &[(6, "u", 1, "new"), (7, "d", 2, "gone"), (8, "u", 3, UNCHANGED), (9, "c", 4, "added")];
const RESULT: &str = "1,new; 3,kept; 4,added";
/// A resend, for which a refresh reads the changelog, and a key update whose placeholder takes a recursive query.
const THIRD: &[Change] = &[(4, "c", 2, "gone"), (10, "d", 3, ""), (10, "c", 5, UNCHANGED)];
const LAST_RESULT: &str = "1,new; 4,added; 5,kept";

pub(super) struct Table<'a> {
    scratch: &'a Scratch,
    spec: TableSpec,
    ddl: Ddl,
    decoder: Decoder,
    offset: i64,
}

impl<'a> Table<'a> {
    pub fn empty(scratch: &'a Scratch, spec: TableSpec, options: DecodeOptions) -> Outcome<Self> {
        scratch.warehouse()?;
        let origin = Origin { topic: TOPIC.into(), ..Origin::default() };
        let options = DecodeOptions { table_format: spec.format, ..options };
        let decoder = Decoder::new(Arc::new(options), origin, &[], Schemas::default());
        Ok(Self { scratch, spec, ddl: Ddl::new(scratch.session.sql()), decoder, offset: 0 })
    }

    /// With the first changes merged. A refusal of the current-state table is `refused`.
    pub async fn new(scratch: &'a Scratch, spec: TableSpec, refused: Consequence<'_>) -> Outcome<Self> {
        let mut table = Self::empty(scratch, spec, DecodeOptions::default())?;
        table.load(FIRST).await?;
        table.ddl.refresh(&table.spec).await.or_finding(refused)?;
        Ok(table)
    }

    async fn load(&mut self, changes: &[Change]) -> Outcome {
        let change = |&(position, op, id, value): &Change| (position, op, json!({ "id": id, "v": value }));
        self.load_rows(changes.iter().map(change)).await
    }

    /// Each after its log position and its operation. Its key is `id`.
    pub async fn load_rows(&mut self, rows: impl IntoIterator<Item = (i64, &str, Value)>) -> Outcome {
        for (position, op, row) in rows {
            self.offset += 1;
            let id = row["id"].clone();
            let (before, after) = match op {
                "t" => (Value::Null, Value::Null),
                "d" => (row, Value::Null),
                _ => (Value::Null, row),
            };
            let source = json!({ "connector": "postgresql", "ts_ms": position, "lsn": position });
            let key = (op != "t").then(|| json!({ "id": id }).to_string());
            let value = json!({ "before": before, "after": after, "source": source, "op": op }).to_string();
            let (key, value) = (key.as_deref().map(str::as_bytes), Some(value.as_bytes()));
            self.decoder.push(&Record {
                offset: self.offset,
                timestamp_ms: None,
                key,
                value,
                headers: &(),
            })?;
        }
        let batch = self.decoder.finish();
        let ensured = self.ddl.ensure(&self.spec, TOPIC, &batch.shape).await;
        ensured.or_finding(Breaks("No changelog can be made"))?;
        let mut channel = self.scratch.open(OpenOptions::default()).await?;
        let mut encoder = Encoder::new(self.scratch.session.sql().binary_format().await?);
        for body in encoder.encode(&batch.rows, jiff::Timestamp::now().as_millisecond())? {
            let token = body.last_offset.to_string();
            channel.send(&channel.request_of(&token, body.bytes.into(), body.uncompressed_len)).await?;
        }
        channel.wait_for(&self.offset.to_string()).await.map(drop)
    }

    async fn rows(&self) -> Outcome<String> {
        Ok(self.scratch.select(probes::select("ID, V", &self.spec.table)).await?)
    }

    pub async fn ends_right(mut self) -> Outcome {
        for (changes, result) in [(SECOND, RESULT), (THIRD, LAST_RESULT)] {
            self.load(changes).await?;
            self.ddl.refresh(&self.spec).await.or_finding(Breaks(ANOTHER_MODE))?;
            Breaks(ANOTHER_MODE).unless_equal(&self.rows().await?, result)?;
        }
        Ok(())
    }
}

pub async fn refresh_query(scratch: &Scratch) -> Outcome {
    Table::new(scratch, scratch.spec.clone(), Breaks(ANOTHER_MODE)).await?.ends_right().await
}

pub async fn incremental_query(scratch: &Scratch) -> Outcome {
    let spec = TableSpec { current: CurrentMode::DynamicQuery, history: true, ..scratch.spec.clone() };
    Table::new(scratch, spec, Breaks(ANOTHER_MODE)).await?.ends_right().await
}

pub async fn stable_text(scratch: &Scratch) -> Outcome {
    let table = Table::new(scratch, scratch.spec.clone(), Untested(ANOTHER_MODE)).await?;
    // As a new process would see it.
    let (steps, _) = Ddl::new(scratch.session.sql()).plan(&table.spec, None).await?;
    let actions = steps.iter().map(|step| &step.action).join("; ");
    Breaks(&*format!("Each periodic check would do that without need. {ANOTHER_MODE}"))
        .unless_equal(&actions, "")
}

pub async fn lost_changes(scratch: &Scratch) -> Outcome {
    let consequence = "A table that was suspended for longer than the retention needs `snowsink rebuild`";
    let mut table = Table::new(scratch, scratch.spec.clone(), Untested(ANOTHER_MODE)).await?;
    table.load(SECOND).await?;
    // Retention cannot be made to pass, but a gap in change tracking loses changes in the same way.
    for is_on in [false, true] {
        scratch.sql(probes::set_change_tracking(&table.spec.changelog(), is_on)).await?;
    }
    table.ddl.refresh(&table.spec).await.or_finding(Differs(consequence))?;
    Breaks(consequence).unless_equal(&table.rows().await?, RESULT)
}
