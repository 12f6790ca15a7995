//! Turns the change events of one table and partition into changelog rows.

use std::collections::HashSet;
use std::sync::Arc;

use snowsink_model::{Column, ColumnType, Key, OrderHint, OrderState, Shape};

use super::change::{Change, doubt};
use super::columns::Columns;
use super::partitioning::{self, KeyHasher};
use super::plan::{Compiler, Identity, Plan};
use super::rows::{Annotation, Context, OpenBatch, RecordMeta};
use super::schema_history::SchemaHistory;
use super::{hash, order, toasted_nulls};
use crate::envelope::{self, ChangeEvent, EnvelopeOptions, EventSink, Form, Message, Op, SignalFilter};
use crate::error::{DecodeError, OptionsError};
use crate::json_text;
use crate::layout::RecordKey;
use crate::limits::{MAX_BATCH_BYTES, MAX_CACHED_SCHEMAS};
use crate::mapping::Rules;
use crate::metadata::MetaField;
use crate::options::DecodeOptions;
use crate::record::{Batch, Origin, Record};
use crate::types::Placeholder;

pub(crate) struct TableDecoder {
    rules: Result<Arc<Rules>, OptionsError>,
    pub envelope: EnvelopeOptions,
    /// Only until the topic has shown itself to be a real table's.
    signals: Option<SignalFilter>,
    key_hasher: KeyHasher,
    /// The latest first.
    plans: Vec<Plan>,
    pub rows: OpenBatch,
    key: Arc<Key>,
    /// The columns of the latest record's schema, if it had one. A dropped column leaves the shape.
    in_schema: Option<HashSet<usize>>,
    /// Those of the batch's other schemas. The latest record may be a resend from before one of them.
    in_other_schemas: HashSet<usize>,
    shape: Arc<Shape>,
    schemas: SchemaHistory,
    pub state: OrderState,
}

impl TableDecoder {
    pub fn new(options: Arc<DecodeOptions>, origin: Origin, known: &[Column]) -> Self {
        let signals =
            SignalFilter::for_topic(&origin.topic).filter(|_| known.is_empty() && !options.has_key());
        let mut rows = OpenBatch::new(Columns::new(known, &options), origin);
        partitioning::note_origin(&rows.origin, &mut rows.traits);
        let (records, tombstones) = (options.records, options.tombstones);
        Self {
            envelope: EnvelopeOptions { records, tombstones, has_key: options.has_key() },
            signals,
            key_hasher: KeyHasher::default(),
            plans: Vec::new(),
            rows,
            key: Arc::default(),
            in_schema: None,
            in_other_schemas: HashSet::new(),
            shape: Arc::default(),
            schemas: SchemaHistory::default(),
            state: OrderState::default(),
            rules: Rules::shared(options),
        }
    }

    /// Adds a record's rows and counts them. On an error the batch and the shape are as before.
    pub fn push(
        &mut self,
        record: &Record<'_>,
        key: RecordKey<'_>,
        message: Message<'_>,
    ) -> Result<usize, DecodeError> {
        self.push_with(|table| envelope::read(record, key, message, table.envelope, table))
    }

    /// The same, for the events that `read` writes.
    #[inline(always)]
    pub fn push_with(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<(), DecodeError>,
    ) -> Result<usize, DecodeError> {
        let (start, extent) = (self.rows.totals, self.rows.columns.extent());
        if start.bytes > MAX_BATCH_BYTES {
            return Err(DecodeError::StopTable("a batch has passed 1 GiB; lower the batch size".into()));
        }
        if let Err(error) = read(self) {
            self.rows.undo(start);
            if self.rows.columns.extent() != extent {
                self.rows.columns.restore(extent);
                self.plans.clear();
            }
            return Err(error);
        }
        Ok(self.rows.totals.rows - start.rows)
    }

    /// The type of a field's first column, if the table has one.
    pub fn column_type(&self, field: &str) -> Option<ColumnType> {
        self.rows.columns.of(&Column::name_for(field)).first().map(|column| column.ty)
    }

    pub fn finish(&mut self) -> Batch {
        let Columns { bound, builders, .. } = &self.rows.columns;
        let in_other_schemas = std::mem::take(&mut self.in_other_schemas);
        let is_needed = |at: &usize| {
            !builders[*at].is_empty()
                || in_other_schemas.contains(at)
                || self.in_schema.as_ref().is_none_or(|places| places.contains(at))
        };
        let columns = (0..bound.len()).filter(is_needed).map(|at| &bound[at]);
        let (schemas, traits) = (self.schemas.all(), &self.rows.traits);
        let is_same = |shape: &Shape| {
            shape.key == *self.key
                && columns.clone().eq(&shape.columns)
                && shape.schemas.len() == schemas.len()
                && shape.traits == *traits
        };
        if self.rows.totals.rows > 0 && !is_same(&self.shape) {
            let (columns, key) = (columns.cloned().collect(), (*self.key).clone());
            self.shape = Arc::new(Shape { columns, key, schemas: schemas.to_vec(), traits: traits.clone() });
        }
        let (rows, counts) = self.rows.finish();
        Batch { rows, shape: self.shape.clone(), counts, warnings: self.rows.columns.take_warnings() }
    }
}

impl EventSink for TableDecoder {
    /// A key whose delete came just before has no row, and neither has a table without columns.
    fn may_have_row(&self, key: Option<&[u8]>) -> bool {
        self.state.deleted_key != key.map(hash::digest) && self.rows.columns.all().next().is_some()
    }

    fn doubt(&mut self, cause: &str, at_ms: Option<i64>) {
        doubt(cause.into(), at_ms.unwrap_or(0), &mut self.rows.traits);
    }

    fn write(&mut self, event: &ChangeEvent<'_>) -> Result<(), DecodeError> {
        if let Some(signals) = &mut self.signals {
            if signals.is_signal(event) {
                return Ok(());
            }
            self.signals = None;
        }
        let rules = self.rules.as_ref().map_err(|error| DecodeError::StopTable(error.to_string()))?;
        let &ChangeEvent { record, op, form, key, layout, before, metadata, .. } = event;
        let processed_ms = metadata[MetaField::ProcessedMs].as_i64().or(record.timestamp_ms);
        let is_tombstone = event.is_tombstone();
        let clock_ms = self.state.clock_ms.filter(|_| is_tombstone);
        let source_ms = metadata[MetaField::SourceMs].as_i64().or(clock_ms).or(processed_ms).unwrap_or(0);
        let (position, place_in_commit) = (metadata.position(), metadata.place_in_commit());
        let mut unescaped = Vec::new();
        let member = json_text::text_of(&metadata[MetaField::Member], &mut unescaped);
        let record_meta = RecordMeta { offset: record.offset, source_ms, processed_ms, position, member };
        let first_row = self.rows.totals.rows;
        let mut order = order::OrderInput {
            event,
            record_meta: &record_meta,
            place_in_commit,
            orders_by_offset: rules.options.orders_by_offset,
            keyless_run: None,
            updates_key: false,
        };
        if op == Op::Truncate {
            self.rows.write_meta(op, &record_meta);
            self.rows.totals.counts.truncates += 1;
            self.rows.traits.truncates = true;
            let hint = order.hint(&mut self.state, &mut self.rows.traits);
            self.rows.annotate(first_row, &Annotation { schema_id: None, hint, place_in_commit, run: None });
            return Ok(());
        }

        let (key_identity, key_values) = match key {
            RecordKey::Null => ((0, 0), [].as_slice()),
            RecordKey::Opaque => ((0, 1), [].as_slice()),
            RecordKey::Fields(key) => (key.layout.identity(), key.values),
        };
        let identity = Identity { layout: layout.identity(), key: key_identity, form };
        match self.plans.iter().position(|plan| plan.identity == identity) {
            Some(0) => {}
            Some(at) => self.plans[..=at].rotate_right(1),
            None => {
                let compiler =
                    Compiler { rules, layout, key, form, is_document: envelope::is_document(event) };
                let plan = compiler.compile(identity, &mut self.rows.columns)?;
                if form != Form::Plain || self.envelope.has_key {
                    partitioning::note_plan(&plan, record.key, &self.rows.origin, &mut self.rows.traits);
                }
                if let Some(cause) = layout.doubt {
                    doubt(cause.into(), processed_ms.unwrap_or(0), &mut self.rows.traits);
                }
                let is_outdated = |old: (u64, u64)| old.0 == identity.layout.0 && old != identity.layout;
                self.plans.retain(|plan| !is_outdated(plan.identity.layout));
                self.plans.truncate(MAX_CACHED_SCHEMAS - 1);
                self.plans.insert(0, plan);
            }
        }
        let plan = &mut self.plans[0];

        let placeholder = if form == Form::Plain { Placeholder::none() } else { rules.placeholder() };
        let hashes_member = rules.options.member_in_key;
        // MySQL, SQL Server and Db2 cannot be captured without whole before-images.
        let always_whole = !metadata[MetaField::File].is_null() || !metadata[MetaField::CommitLsn].is_null();
        let change = Change {
            event,
            context: Context {
                record_meta: &record_meta,
                layout,
                key: key_values,
                placeholder,
                hashes_member,
                is_partial: form == Form::Patch,
                record: record.value.unwrap_or_default(),
            },
            keeps_before: rules.options.before_image && !is_tombstone,
            trusts_before: !is_tombstone && (always_whole || self.state.has_sent_before_images),
        };
        change.write(plan, &mut self.rows)?;
        if !Arc::ptr_eq(&self.key, &plan.key) {
            self.key = plan.key.clone();
            let places =
                plan.slots.iter().flat_map(|slot| slot.builders).flatten().map(|place| place as usize);
            let before =
                std::mem::replace(&mut self.in_schema, plan.has_all_columns.then(|| places.collect()));
            self.in_other_schemas.extend(before.filter(|_| first_row > 0).unwrap_or_default());
        }
        let is_keyless = plan.is_keyless;
        if !self.rows.unsent.is_empty() || (is_keyless && form != Form::Plain) {
            change.note_unsent(plan, &mut self.rows);
        }
        for at in plan.toasted_as_null.iter().filter(|_| form != Form::Plain) {
            let (sends_before, now_ms) = (self.state.has_sent_before_images, processed_ms.unwrap_or(0));
            toasted_nulls::note(&plan.slots[*at], event, sends_before, now_ms, &mut self.rows.traits);
        }

        // An export has no place in the stream, and events without a key have no order that matters.
        if self.rows.origin.partition < 0 || (is_keyless && form == Form::Plain) {
            return Ok(());
        }
        let OpenBatch { origin, traits, totals, .. } = &mut self.rows;
        self.key_hasher.note_key(record.key, origin, traits);
        order.keyless_run = is_keyless.then(|| order::connector_run(record));
        let has_new_key = !is_keyless && order.is_delete_with_new_key();
        traits.deletes_with_new_key |= has_new_key;
        order.updates_key = !is_keyless
            && (totals.rows == first_row + 2
                || has_new_key
                    // Under a deferred primary key, a row may take a key before the row that has it gives it up.
                    && self.state.clock_ms == Some(source_ms)
                    && change.is_whole(before.unwrap_or_default(), plan));
        let hint = order.hint(&mut self.state, traits);
        let schema_id = Some(self.schemas.note(&change, plan, hint, &mut self.state, traits));
        let run = order.keyless_run.filter(|run| *run != 0);
        self.rows.annotate(first_row, &Annotation { schema_id, hint, place_in_commit, run });
        // A resend from before the table had its key says nothing of its replica identity now.
        let is_outdated = is_keyless && hint == Some(OrderHint::Late);
        self.state.has_sent_before_images |= op == Op::Update && before.is_some() && !is_outdated;
        Ok(())
    }
}
