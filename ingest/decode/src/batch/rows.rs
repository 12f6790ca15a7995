//! The open batch, and how one row is written to it.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;
use snowsink_model::{ColumnType, Digits, OrderHint, TableFormat, Traits, meta};

use super::builder::Builder;
use super::columns::Columns;
use super::fast_path::{self, FastPath, Target};
use super::hash::{self, Label, RowHash};
use super::plan::Plan;
use super::prefetch::Prefetch;
use super::slot::{Class, Slot, clash};
use crate::envelope::Op;
use crate::error::DecodeError;
use crate::json_text;
use crate::layout::Layout;
use crate::limits::MAX_ROW_BYTES;
use crate::mapping::Buffers;
use crate::record::{Counts, Origin};
use crate::types::{Converter, Datum, Placeholder};
use crate::value::Value;

/// What all the rows of one record share.
pub(crate) struct RecordMeta<'a> {
    pub offset: i64,
    pub source_ms: i64,
    pub processed_ms: Option<i64>,
    pub position: Option<i128>,
    pub member: Option<&'a str>,
}

/// What is known of a record only once its rows are written.
pub(crate) struct Annotation {
    pub schema_id: Option<u32>,
    pub hint: Option<OrderHint>,
    pub place_in_commit: Option<i128>,
    pub run: Option<u32>,
}

/// What writing a row needs from its record.
pub(crate) struct Context<'a> {
    pub record_meta: &'a RecordMeta<'a>,
    pub layout: &'a Layout,
    pub key: &'a [Value<'a>],
    pub placeholder: &'a Placeholder,
    pub hashes_member: bool,
    /// Whether the columns that the layout lacks are unchanged, and not null.
    pub is_partial: bool,
    /// The bytes of its value.
    pub record: &'a [u8],
}

pub(crate) struct NewRow<'a> {
    pub op: Op,
    pub values: &'a [Value<'a>],
    /// For `BEFORE_DATA`.
    pub before: Option<&'a [Value<'a>]>,
    pub key_only: bool,
}

#[derive(Clone, Copy)]
enum Meta {
    Op,
    Deleted,
    SourceMs,
    ProcessedMs,
    Partition,
    Offset,
    Hash,
    Position,
    Member,
    Before,
    Topic,
    Epoch,
    Unchanged,
    Rescued,
    SchemaId,
    OrderHint,
    PlaceInCommit,
    Run,
}

const META: [&str; 18] = [
    meta::OP,
    meta::DELETED,
    meta::SOURCE_TS_MS,
    meta::POPSINK_TS_MS,
    meta::PARTITION,
    meta::OFFSET,
    meta::HASH,
    meta::SOURCE_POS,
    meta::MEMBER,
    meta::BEFORE_DATA,
    meta::TOPIC,
    meta::EPOCH,
    meta::UNCHANGED,
    meta::RESCUED,
    meta::SCHEMA_ID,
    meta::ORDER_HINT,
    meta::SOURCE_SEQ,
    meta::RUN_ID,
];

#[derive(Default)]
pub(crate) struct OpenBatch {
    pub columns: Columns,
    pub origin: Origin,
    pub totals: Totals,
    /// Set when a placeholder is met, for the caller to clear.
    pub met_placeholder: bool,
    /// The slots that were left null for a placeholder, each with its row's operation. For the caller to take.
    pub unsent: Vec<(usize, Op)>,
    pub traits: Traits,
    pub upcoming: Prefetch,
    pub uses_fast_paths: bool,
    /// Dropped with each batch, so that an idle decoder holds no buffers.
    open: Option<Box<RowBuffers>>,
    meta: Vec<Builder>,
}

/// The batch's size so far. [`OpenBatch::undo`] rolls back to an earlier one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub rows: usize,
    pub bytes: usize,
    pub counts: Counts,
}

#[derive(Default)]
struct RowBuffers {
    converter: Converter,
    mapping: Buffers,
    scratch: fast_path::Scratch,
    busy_slots: Vec<u32>,
    hash: RowHash,
    json_columns: JsonColumns,
}

/// The JSON of a row's `__UNCHANGED`, `__RESCUED` and `BEFORE_DATA`, each without its closing bracket.
#[derive(Default)]
struct JsonColumns {
    unchanged: String,
    rescued: String,
    before: String,
}

impl OpenBatch {
    pub fn new(columns: Columns, origin: Origin) -> Self {
        Self { columns, origin, uses_fast_paths: true, ..Self::default() }
    }

    pub fn buffers(&mut self) -> (&mut Converter, &mut Buffers) {
        let open = self.open.get_or_insert_default();
        (&mut open.converter, &mut open.mapping)
    }

    pub fn write(
        &mut self,
        plan: &mut Plan,
        new: &NewRow<'_>,
        context: &Context<'_>,
    ) -> Result<(), DecodeError> {
        let Self { columns, totals, open, .. } = self;
        let RowBuffers { converter, mapping, scratch, busy_slots, hash, json_columns } =
            &mut **open.get_or_insert_default();
        let row = totals.rows;
        hash.begin();
        json_columns.unchanged.clear();
        json_columns.rescued.clear();
        json_columns.before.clear();

        let mut busy = fast_path::busy_slots(&plan.optional_fields, new.values, busy_slots);
        self.upcoming.spread(busy.len());
        let Context { placeholder, record, .. } = *context;
        loop {
            if self.uses_fast_paths && !new.key_only {
                let builders = &mut columns.builders;
                let target = &mut Target { row, builders, hash, scratch, placeholder, record };
                busy =
                    &busy[fast_path::run(&plan.fast_paths, busy, new.values, target, &mut self.upcoming)..];
            }
            let Some(at) = busy.split_off_first().map(|at| *at as usize) else { break };
            let (slot, fast_path) = (&mut plan.slots[at], &mut plan.fast_paths[at]);
            let value = fetch(slot, new.values, context)?;
            if new.key_only && !slot.is_key {
                continue;
            }
            let (datum, hashed) = match &slot.transform {
                Some(transform) => transform.apply(value, new.values, placeholder, mapping)?,
                None => {
                    let datum = converter.decode(&slot.kind, value, placeholder);
                    (datum, datum)
                }
            };
            slot.hash_label.iter().for_each(|label| hash.add(label, &hashed));
            if datum.is_value() {
                let place = json_columns.store(slot, datum, columns, totals)?;
                if slot.holds_digits {
                    measure(&columns.bound[place].name, datum, &mut self.traits);
                }
                if slot.is_inferred() {
                    *fast_path = FastPath::new(slot, Class::of(&datum), &columns.builders);
                }
            } else {
                self.met_placeholder |= datum == Datum::Unchanged;
                json_columns.no_value(slot, datum, new.op, columns, &mut totals.counts)?;
                self.traits.null_keys |= slot.is_key;
                self.unsent.extend((datum == Datum::Unchanged).then_some((at, new.op)));
            }
        }
        if context.is_partial && new.op == Op::Update {
            json_columns.keep_others(plan, columns, &mut self.traits);
        }
        if let (true, Some(member)) = (context.hashes_member, context.record_meta.member) {
            static LABEL: LazyLock<Label> = LazyLock::new(|| hash::label(meta::MEMBER));
            hash.add(&LABEL, &Datum::Text(member));
        }
        if let Some(before) = new.before {
            json_columns.before.push('{');
            for slot in &plan.slots {
                let value = fetch(slot, before, context)?;
                let datum = match &slot.transform {
                    Some(transform) => transform.apply(value, before, context.placeholder, mapping)?.0,
                    None if value == Value::Absent => continue,
                    None => converter.decode(&slot.kind, value, context.placeholder),
                };
                self.met_placeholder |= datum == Datum::Unchanged;
                if datum != Datum::Unchanged && json_columns.before.len() <= MAX_ROW_BYTES {
                    json_text::write_name(&slot.spelling, &mut json_columns.before);
                    datum.write_json(&mut json_columns.before);
                }
            }
        }

        let size = hash.len()
            + json_columns.unchanged.len()
            + json_columns.rescued.len()
            + json_columns.before.len();
        if size > MAX_ROW_BYTES {
            return Err(DecodeError::BadRecord(format!(
                "the decoded row has more than {MAX_ROW_BYTES} bytes; exclude its largest columns"
            )));
        }
        totals.bytes += size + 8 * columns.builders.len();
        let hash = hash.finish();
        self.write_meta(new.op, context.record_meta);
        self.meta[Meta::Hash as usize].wide(row, hash);
        if let Some(RowBuffers { json_columns, .. }) = self.open.as_deref_mut() {
            for (column, json, end) in [
                (Meta::Unchanged, &mut json_columns.unchanged, ']'),
                (Meta::Rescued, &mut json_columns.rescued, '}'),
                (Meta::Before, &mut json_columns.before, '}'),
            ] {
                if !json.is_empty() {
                    json.push(end);
                    self.meta[column as usize].text(row, json);
                }
            }
        }
        Ok(())
    }

    /// Writes the metadata columns, which ends a row. A truncate has no other columns.
    #[inline]
    pub fn write_meta(&mut self, op: Op, record_meta: &RecordMeta<'_>) {
        if self.meta.is_empty() {
            let type_of =
                |name| meta::ALL.iter().find(|(known, _)| *known == name).map_or(ColumnType::Other, |m| m.1);
            self.meta = META.iter().map(|name| Builder::new(type_of(*name), None)).collect();
        }
        let (row, meta) = (self.totals.rows, &mut self.meta[..META.len()]);
        let letter = op as usize;
        meta[Meta::Op as usize].text(row, &"RCUDT"[letter..letter + 1]);
        meta[Meta::Deleted as usize].word(row, (op == Op::Delete).into());
        meta[Meta::SourceMs as usize].word(row, record_meta.source_ms);
        meta[Meta::Partition as usize].word(row, self.origin.partition.into());
        meta[Meta::Offset as usize].word(row, record_meta.offset);
        if let Some(ms) = record_meta.processed_ms {
            meta[Meta::ProcessedMs as usize].word(row, ms);
        }
        if let Some(position) = record_meta.position {
            let column = &mut meta[Meta::Position as usize];
            if !i64::try_from(position).is_ok_and(|position| column.try_word(row, position)) {
                column.set(row, &Datum::Decimal(position, 0));
            }
        }
        if let Some(member) = record_meta.member {
            meta[Meta::Member as usize].set(row, &Datum::Text(member));
            self.totals.bytes += member.len();
        }
        if self.origin.shared_table {
            meta[Meta::Topic as usize].text(row, &self.origin.topic);
            self.totals.bytes += self.origin.topic.len();
        }
        if self.origin.epoch != 0 {
            meta[Meta::Epoch as usize].word(row, self.origin.epoch.into());
        }
        self.totals.bytes += 72;
        self.totals.rows += 1;
    }

    /// Completes the rows from `first` on, which are one record's.
    #[inline(always)]
    pub fn annotate(&mut self, first: usize, annotation: &Annotation) {
        for row in first..self.totals.rows {
            let meta = &mut self.meta[..META.len()];
            if let Some(id) = annotation.schema_id {
                meta[Meta::SchemaId as usize].word(row, id.into());
            }
            if let Some(hint) = annotation.hint {
                meta[Meta::OrderHint as usize].text(row, hint.name());
            }
            if let Some(place) = annotation.place_in_commit {
                meta[Meta::PlaceInCommit as usize].wide(row, place);
            }
            if let Some(run) = annotation.run {
                meta[Meta::Run as usize].word(row, run.into());
            }
        }
    }

    pub fn undo(&mut self, to: Totals) {
        self.unsent.clear();
        // The row that failed is not counted, and may be half written.
        let rows = to.rows..std::mem::replace(&mut self.totals, to).rows + 1;
        self.columns.builders.iter_mut().chain(&mut self.meta).for_each(|builder| builder.undo(rows.clone()));
    }

    pub fn finish(&mut self) -> (RecordBatch, Counts) {
        let Totals { rows, counts, .. } = std::mem::take(&mut self.totals);
        self.open = None;
        let names = self.columns.bound.iter().map(|column| column.name.as_str()).chain(META);
        let builders = self.columns.builders.iter_mut().chain(&mut self.meta);
        let (fields, arrays): (Vec<_>, Vec<_>) =
            builders.zip(names).filter_map(|(builder, name)| builder.finish(name, rows)).unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options);
        (batch.expect("every builder pads its column to the batch's rows"), counts)
    }
}

/// A slot's value from whichever spelling has it, or else from the Kafka key.
fn fetch<'a>(slot: &Slot, values: &[Value<'a>], context: &Context<'a>) -> Result<Value<'a>, DecodeError> {
    let mut present =
        slot.fields.iter().filter(|at| !matches!(values[**at], Value::Absent | Value::Unchanged));
    let (first, second) = (present.next(), present.next());
    if let (Some(first), Some(second)) = (first, second) {
        let fields = context.layout.fields();
        return Err(DecodeError::BadRecord(clash(&fields[*first].name, &fields[*second].name, &slot.name)));
    }
    let value = first.or(slot.fields.first()).map_or(Value::Absent, |at| values[*at]);
    match (slot.key_field, value) {
        (Some(at), Value::Absent | Value::Null | Value::Unchanged) => Ok(context.key[at]),
        (Some(at), _) if context.placeholder.is(&slot.kind, value) => Ok(context.key[at]),
        (None, Value::Absent) if slot.is_key && !slot.fields.is_empty() => Err(DecodeError::BadRecord(
            format!("key `{}` is missing; check the table's `key`", slot.spelling),
        )),
        _ => Ok(value),
    }
}

impl JsonColumns {
    #[cold]
    fn no_value(
        &mut self,
        slot: &mut Slot,
        datum: Datum<'_>,
        op: Op,
        columns: &mut Columns,
        counts: &mut Counts,
    ) -> Result<(), DecodeError> {
        let field = &slot.spelling;
        match datum {
            Datum::Null if slot.is_required && op != Op::Delete => {
                return Err(DecodeError::BadRecord(format!("`{field}` is required, and is null or missing")));
            }
            // The key's column must exist. A null has no type, so a new column is a VARIANT.
            Datum::Null if slot.is_key && slot.builders.iter().all(Option::is_none) => {
                let existing = columns.of(&slot.name).first().map(|column| column.ty);
                let own = std::mem::replace(&mut slot.ty, existing.or(Some(ColumnType::Variant)));
                let bound = columns.bind(slot, Class::Nested);
                slot.ty = own;
                bound?;
            }
            Datum::Null => {}
            _ if slot.is_key => return Err(unfit_key(slot, &slot.kind)),
            // Debezium sends "" for the columns that a delete does not carry.
            Datum::Unfit("\"\"") if op == Op::Delete => {}
            Datum::Unchanged => {
                // The old value of a concatenation is stale if any other part of it changed.
                let is_joined = slot.joins_fields();
                // After a type change the last real value may be in any of the field's columns.
                let family = columns.of(&slot.name);
                let names =
                    family.iter().map(|column| &column.name).chain(family.is_empty().then_some(&slot.name));
                for name in names.filter(|_| !is_joined) {
                    self.keep(name);
                }
            }
            _ => {
                let place = slot.builders[0].filter(|_| slot.ty.is_some());
                self.rescue(
                    place.map_or(&slot.name, |place| &columns.bound[place as usize].name),
                    datum,
                    counts,
                );
            }
        }
        Ok(())
    }

    fn keep(&mut self, column: &str) {
        self.unchanged.push(if self.unchanged.is_empty() { '[' } else { ',' });
        Datum::Text(column).write_json(&mut self.unchanged);
    }

    /// Lists as unchanged the table's columns whose fields this decoder has not met.
    #[cold]
    fn keep_others(&mut self, plan: &Plan, columns: &Columns, traits: &mut Traits) {
        let is_met = |field: &str| {
            let found = plan.slots.binary_search_by(|slot| slot.name.as_str().cmp(field));
            found.is_ok_and(|at| plan.slots[at].is_key || !plan.slots[at].reads().is_empty())
        };
        let others = columns.all().filter(|column| !is_met(column.field().0));
        for (name, field) in others.map(|it| (&it.name, it.field().0)).collect::<BTreeSet<_>>() {
            self.keep(name);
            traits.placeholders.insert(field.into());
        }
    }

    /// Puts a value in its column, which may be new, and rescues what the column cannot hold. Returns the column's place.
    fn store(
        &mut self,
        slot: &mut Slot,
        datum: Datum<'_>,
        columns: &mut Columns,
        totals: &mut Totals,
    ) -> Result<usize, DecodeError> {
        let class = Class::of(&datum);
        let place = match slot.builders[class as usize] {
            Some(place) => place as usize,
            None => columns.bind(slot, class)?,
        };
        let column = &columns.bound[place];
        match (columns.builders[place].set(totals.rows, &datum), datum.lost_digits()) {
            (true, None) => {}
            _ if slot.is_key => return Err(unfit_key(slot, &column.ty)),
            (_, Some(source)) => self.rescue(&column.name, Datum::Text(source), &mut totals.counts),
            (false, None) => {
                self.rescue(&column.name, datum, &mut totals.counts);
                // Some sources have a seventh digit in nearly every time, and a column of nulls would be of no use.
                if columns.table_format == TableFormat::Iceberg {
                    columns.builders[place].set(totals.rows, &datum.in_microseconds());
                }
            }
        }
        Ok(place)
    }

    #[cold]
    fn rescue(&mut self, column: &str, datum: Datum<'_>, counts: &mut Counts) {
        if self.rescued.is_empty() {
            self.rescued.push('{');
        }
        json_text::write_name(column, &mut self.rescued);
        datum.write_json(&mut self.rescued);
        counts.rescued += 1;
    }
}

/// Records how long a decimal is that its column keeps as text.
fn measure(column: &str, datum: Datum<'_>, traits: &mut Traits) {
    let count = |unscaled: u128| unscaled.checked_ilog10().map_or(0, |log| log as usize + 1);
    let digits = match datum {
        Datum::Int(int) => Digits::at_least(count(int.unsigned_abs().into()), 0),
        Datum::Decimal(unscaled, scale) => {
            Digits::at_least(count(unscaled.unsigned_abs()).saturating_sub(scale.into()), scale.into())
        }
        Datum::Digits(text) => {
            let (whole, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((text, ""));
            Digits::at_least(whole.len(), fraction.trim_end_matches('0').len())
        }
        _ => Digits::ANY_TEXT,
    };
    match traits.digits.get_mut(column) {
        Some(longest) => longest.widen(digits),
        None => drop(traits.digits.insert(column.into(), digits)),
    }
}

fn unfit_key(slot: &Slot, ty: &dyn std::fmt::Display) -> DecodeError {
    DecodeError::BadRecord(format!(
        "key `{}` has a value that {ty} cannot hold, so the row cannot be identified",
        slot.spelling
    ))
}
