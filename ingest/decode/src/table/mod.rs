//! The one place where rows are made, whatever format the records have.
//!
//! A front end turns bytes into a [`Message`] and a [`RecordKey`]. From there on everything is shared:
//! recognising flattened and control records, mapping, binding columns, hashing, rescue and undo.

mod builder;
mod change;
mod columns;
mod excerpt;
mod facts;
pub(crate) mod hash;
mod order;
mod partitioning;
mod plan;
mod rows;
mod schemas;
mod shortcut;
mod unsent;
mod warnings;

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

pub(crate) use facts::{Fact, Facts};

use self::change::{Change, KafkaKey};
use self::columns::Columns;
use self::plan::{Compiler, Identity, Plan};
use self::rows::{Annotation, Context, Op, Rows, Stamp};
use self::schemas::Sightings;
use crate::json::scan;
use crate::limits::{MAX_BATCH_BYTES, MAX_CACHED_SCHEMAS};
use crate::mapping::Rules;
use crate::types::is_control_schema;
use crate::types::placeholder::Placeholder;
use crate::value::{Layout, RecordKey, Row, Value};
use crate::{
    Batch, Column, DecodeError, DecodeOptions, Key, OrderState, Origin, Record, Records, Shape, Tombstones,
};

/// A record's value, read.
#[derive(Clone, Copy)]
pub(crate) enum Message<'a> {
    Tombstone,
    /// Its schema's name says that it makes no row.
    Control,
    /// Each image has one value for each field of `layout`.
    Envelope {
        layout: &'a Layout,
        before: Option<&'a [Value<'a>]>,
        after: Option<&'a [Value<'a>]>,
        facts: &'a Facts<'a>,
    },
    /// Anything else with fields: a flattened change, a plain event, or a control record without a schema.
    Bare(Row<'a>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Envelope,
    Flattened,
    Plain,
}

pub(crate) struct Table {
    rules: Result<Arc<Rules>, String>,
    /// The latest first.
    plans: Vec<Plan>,
    rows: Rows,
    key: Arc<Key>,
    /// The columns of the latest record's schema, if it had one. A dropped column leaves the shape.
    in_schema: Option<HashSet<usize>>,
    shape: Arc<Shape>,
    sightings: Sightings,
    pub state: OrderState,
}

/// A change, before its plan is found.
struct Input<'a> {
    op: Op,
    form: Form,
    layout: &'a Layout,
    before: Option<&'a [Value<'a>]>,
    after: Option<&'a [Value<'a>]>,
    facts: &'a Facts<'a>,
}

impl Table {
    pub fn new(options: Arc<DecodeOptions>, origin: Origin, known: &[Column]) -> Self {
        let mut rows = Rows::new(Columns::new(known, options.on_type_change), origin);
        partitioning::note_origin(&rows.origin, &mut rows.traits);
        Self {
            plans: Vec::new(),
            rows,
            key: Arc::default(),
            in_schema: None,
            shape: Arc::default(),
            sightings: Sightings::default(),
            state: OrderState::default(),
            rules: Rules::shared(options),
        }
    }

    pub fn forgo_shortcuts(&mut self) {
        self.rows.takes_shortcuts = false;
    }

    pub fn prefetch(&mut self, upcoming: &[u8]) {
        self.rows.upcoming = crate::prefetch::Prefetch::new(upcoming);
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows.tally.rows
    }

    pub fn bytes(&self) -> usize {
        self.rows.tally.bytes
    }

    /// Adds a record's rows and counts them. On an error the batch and the shape are as before.
    pub fn push(
        &mut self,
        record: &Record<'_>,
        key: RecordKey<'_>,
        message: Message<'_>,
    ) -> Result<usize, DecodeError> {
        let (start, extent) = (self.rows.tally, self.rows.columns.extent());
        if start.bytes > MAX_BATCH_BYTES {
            return Err(DecodeError::StopTable("a batch has passed 1 GiB; lower the batch size".into()));
        }
        if let Err(error) = self.interpret(record, key, message) {
            self.rows.undo(start);
            if self.rows.columns.extent() != extent {
                self.rows.columns.restore(extent);
                self.plans.clear();
            }
            return Err(error);
        }
        Ok(self.rows.tally.rows - start.rows)
    }

    pub fn finish(&mut self) -> Batch {
        let Columns { bound, builders, .. } = &self.rows.columns;
        let is_needed = |at: &usize| {
            !builders[*at].is_empty() || self.in_schema.as_ref().is_none_or(|places| places.contains(at))
        };
        let columns = (0..bound.len()).filter(is_needed).map(|at| &bound[at]);
        let (schemas, traits) = (self.sightings.all(), &self.rows.traits);
        let is_same = |shape: &Shape| {
            shape.key == *self.key
                && columns.clone().eq(&shape.columns)
                && shape.schemas.len() == schemas.len()
                && shape.traits == *traits
        };
        if self.rows() > 0 && !is_same(&self.shape) {
            let (columns, key) = (columns.cloned().collect(), (*self.key).clone());
            self.shape = Arc::new(Shape { columns, key, schemas: schemas.to_vec(), traits: traits.clone() });
        }
        let (rows, counts) = self.rows.finish();
        Batch { rows, shape: self.shape.clone(), counts, warnings: self.rows.columns.take_warnings() }
    }

    fn options(&self) -> Result<&DecodeOptions, DecodeError> {
        self.rules.as_ref().map(|rules| &*rules.options).map_err(|why| DecodeError::StopTable(why.clone()))
    }

    fn interpret(
        &mut self,
        record: &Record<'_>,
        key: RecordKey<'_>,
        message: Message<'_>,
    ) -> Result<(), DecodeError> {
        match message {
            Message::Control => Ok(()),
            Message::Tombstone => self.tombstone(record, key),
            Message::Bare(row) => self.bare(record, key, row),
            Message::Envelope { layout, mut before, after, facts } => {
                let Some(op) = operation(facts[Fact::Op])? else { return Ok(()) };
                let nothing;
                if op == Op::Delete && before.is_none() && matches!(key, RecordKey::Fields(_)) {
                    nothing = vec![Value::Absent; layout.fields().len()];
                    before = Some(&nothing);
                }
                self.change(record, key, &Input { op, form: Form::Envelope, layout, before, after, facts })?;
                self.state.has_sent_before_images |= op == Op::Update && before.is_some();
                Ok(())
            }
        }
    }

    fn bare(&mut self, record: &Record<'_>, key: RecordKey<'_>, row: Row<'_>) -> Result<(), DecodeError> {
        let (records, has_key) =
            (self.options()?.records, self.rules.as_ref().is_ok_and(|rules| rules.has_key()));
        let Row { layout, values } = row;
        let mut facts = Facts::default();
        if records == Records::Plain {
            let key = if has_key { key } else { RecordKey::Null };
            let (op, form) = (Op::Create, Form::Plain);
            return self.change(
                record,
                key,
                &Input { op, form, layout, before: None, after: Some(values), facts: &facts },
            );
        }
        for (at, fact) in layout.facts().iter().filter(|(at, _)| !values[*at].is_null()) {
            facts[*fact] = values[*at];
        }
        let is_marked = |facts: &Facts<'_>| !facts[Fact::Op].is_null() || !facts[Fact::Deleted].is_null();
        if !is_marked(&facts) && is_control(row) {
            return Ok(());
        }
        facts.complete_from(record.headers);
        let is_flattened = match records {
            Records::Auto => {
                is_marked(&facts)
                    || layout.name.ends_with(".Value")
                    || record.headers.get("__debezium.context.connectorName").is_some()
            }
            records => records == Records::Flattened,
        };
        if !is_flattened {
            return Err(DecodeError::BadRecord(
                "the value is no Debezium envelope, and has no `__op` or `__deleted`; set records = \"plain\" for \
                 events, or records = \"flattened\" for rows that replace one another"
                    .into(),
            ));
        }
        let is_deleted =
            matches!(facts[Fact::Deleted], Value::Bool(true) | Value::Text("true" | "True" | "TRUE"));
        let op = match facts[Fact::Op] {
            _ if is_deleted => Op::Delete,
            Value::Absent | Value::Null if has_key || !matches!(key, RecordKey::Null) => Op::Update,
            Value::Absent | Value::Null => Op::Create,
            letter => match operation(letter)? {
                Some(op) => op,
                None => return Ok(()),
            },
        };
        let (before, after) = if op == Op::Delete { (Some(values), None) } else { (None, Some(values)) };
        self.change(record, key, &Input { op, form: Form::Flattened, layout, before, after, facts: &facts })
    }

    fn tombstone(&mut self, record: &Record<'_>, key: RecordKey<'_>) -> Result<(), DecodeError> {
        static NO_FIELDS: LazyLock<Layout> = LazyLock::new(Layout::without_schema);
        let options = self.options()?;
        let deletes = match options.tombstones {
            // Compaction removes a delete long before its tombstone. A table with no column has no row to lose.
            Tombstones::Auto => {
                options.records != Records::Plain
                    && self.state.deleted_key != record.key.map(order::digest)
                    && self.rows.columns.all().next().is_some()
            }
            setting => setting == Tombstones::Delete,
        };
        if !deletes || matches!(key, RecordKey::Null) {
            return Ok(());
        }
        let mut facts = Facts::default();
        facts.complete_from(record.headers);
        let (op, form) = (Op::Delete, Form::Flattened);
        self.change(
            record,
            key,
            &Input { op, form, layout: &NO_FIELDS, before: Some(&[]), after: None, facts: &facts },
        )
    }

    fn change(
        &mut self,
        record: &Record<'_>,
        key: RecordKey<'_>,
        input: &Input<'_>,
    ) -> Result<(), DecodeError> {
        let rules = self.rules.as_ref().map_err(|why| DecodeError::StopTable(why.clone()))?;
        let &Input { op, form, layout, before, after, facts } = input;
        let processed_ms = facts[Fact::ProcessedMs].as_i64().or(record.timestamp_ms);
        let is_tombstone = layout.fields().is_empty() && op == Op::Delete;
        let clock_ms = self.state.clock_ms.filter(|_| is_tombstone);
        let source_ms = facts[Fact::SourceMs].as_i64().or(clock_ms).or(processed_ms).unwrap_or(0);
        let (position, place_in_commit) = (facts.position(), facts.place_in_commit());
        let mut unescaped = Vec::new();
        let member = match facts[Fact::Member] {
            Value::Text(member) => Some(member),
            Value::Escaped(member) => scan::unescape(member, &mut unescaped),
            _ => None,
        };
        let stamp = Stamp { offset: record.offset, source_ms, processed_ms, position, member };
        let first_row = self.rows.tally.rows;
        let mut written = order::Written {
            record,
            op,
            facts,
            stamp: &stamp,
            place_in_commit,
            is_tombstone,
            orders_by_offset: rules.options.orders_by_offset,
            keyless_run: None,
            updates_key: false,
        };
        if op == Op::Truncate {
            self.rows.write_meta(op, &stamp);
            self.rows.tally.counts.truncates += 1;
            self.rows.traits.truncates = true;
            let hint = written.hint(&mut self.state, &mut self.rows.traits);
            self.rows.annotate(first_row, &Annotation { schema_id: None, hint, place_in_commit, run: None });
            return Ok(());
        }

        let (key_identity, key_values, kafka_key) = match key {
            RecordKey::Null => ((0, 0), [].as_slice(), KafkaKey::Null),
            RecordKey::Opaque => ((0, 1), [].as_slice(), KafkaKey::Opaque(record.key.unwrap_or_default())),
            RecordKey::Fields(key) => (key.layout.identity(), key.values, KafkaKey::Fields),
        };
        let identity = Identity { layout: layout.identity(), key: key_identity, form };
        match self.plans.iter().position(|plan| plan.identity == identity) {
            Some(0) => {}
            Some(at) => self.plans[..=at].rotate_right(1),
            None => {
                let plan = Compiler { rules, layout, key, form }.compile(identity, &mut self.rows.columns)?;
                if form != Form::Plain || rules.has_key() {
                    partitioning::note_plan(&plan, record.key, &self.rows.origin, &mut self.rows.traits);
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
        let always_whole = !facts[Fact::File].is_null() || !facts[Fact::CommitLsn].is_null();
        let change = Change {
            op,
            before,
            after,
            context: Context {
                stamp: &stamp,
                layout,
                key: key_values,
                placeholder,
                hashes_member,
                record: record.value.unwrap_or_default(),
            },
            keeps_before: rules.options.before_image && !is_tombstone,
            kafka_key,
            trusts_before: !is_tombstone && (always_whole || self.state.has_sent_before_images),
            is_envelope: form == Form::Envelope,
            appends_columns: !facts[Fact::Lsn].is_null(),
        };
        change.write(plan, &mut self.rows)?;
        if !Arc::ptr_eq(&self.key, &plan.key) {
            self.key = plan.key.clone();
            let places =
                plan.slots.iter().flat_map(|slot| slot.builders).flatten().map(|place| place as usize);
            self.in_schema = (layout.has_schema && form != Form::Plain).then(|| places.collect());
        }
        let is_keyless = *plan.key == Key::Hash;
        if !self.rows.unsent.is_empty() || (is_keyless && form != Form::Plain) {
            unsent::note(&change, facts, plan, &mut self.rows);
        }
        // An export has no place in the stream, and events without a key have no order that matters.
        if self.rows.origin.partition < 0 || (is_keyless && form == Form::Plain) {
            return Ok(());
        }
        let Rows { origin, traits, tally, .. } = &mut self.rows;
        partitioning::note_key(record.key, origin.partition, origin.partitions, traits);
        written.keyless_run = is_keyless.then(|| order::connector_run(record));
        written.updates_key = !is_keyless
            && (tally.rows == first_row + 2
                || written.may_swap_keys(&self.state)
                    && change.is_whole(before.unwrap_or_default(), plan)
                    && order::has_new_key(record));
        let hint = written.hint(&mut self.state, traits);
        let schema_id = Some(self.sightings.note(&change, plan, hint, &mut self.state, traits));
        let run = written.keyless_run.filter(|run| *run != 0);
        self.rows.annotate(first_row, &Annotation { schema_id, hint, place_in_commit, run });
        Ok(())
    }
}

/// `None` for a logical message.
#[inline]
fn operation(letter: Value<'_>) -> Result<Option<Op>, DecodeError> {
    let letter = if let Value::Text(text) = letter { text.as_bytes() } else { &[] };
    Ok(Some(match letter {
        b"r" | b"R" => Op::Read,
        b"c" | b"C" => Op::Create,
        b"u" | b"U" => Op::Update,
        b"d" | b"D" => Op::Delete,
        b"t" | b"T" => Op::Truncate,
        b"m" | b"M" => return Ok(None),
        _ => return Err(DecodeError::BadRecord("`op` is none of c, r, u, d, t and m".into())),
    }))
}

/// Whether a record is one of Debezium's heartbeats, transaction markers or schema changes.
fn is_control(row: Row<'_>) -> bool {
    let has = |name| row.get(name) != Value::Absent;
    is_control_schema(&row.layout.name)
        || (has("ts_ms") && row.values.iter().filter(|value| **value != Value::Absent).count() == 1)
        || (has("event_count") && has("id") && matches!(row.get("status"), Value::Text("BEGIN" | "END")))
        || (has("ddl") && has("source") && (has("tableChanges") || has("databaseName")))
}
