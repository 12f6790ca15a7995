//! MongoDB's documents: in Debezium's envelope, which holds them as text, or from `ExtractNewDocumentState`.
//! The Kafka key's `id` stands for the document's `_id`, and is all that a delete has.

use std::mem::take;

use super::event::{ChangeEvent, EventSink, Form, Op};
use super::extended_json::{self, Found, Plain};
use crate::error::{DecodeError, bad_record};
use crate::json_text::{self, Items};
use crate::layout::{Field, Layout, RecordKey, Row, UPDATE_DESCRIPTION};
use crate::limits::{MAX_COLUMNS, MAX_NESTING};
use crate::metadata::{MetaField, SourceMetadata};
use crate::record::Record;
use crate::types::Kind;
use crate::value::{Value, recycle};

/// A connector that looks documents up finds none for one that is deleted by then, and its delete follows. So a
/// patch raises no doubt until this many have come since the last whole update.
const PATCHES_OF_DELETED: u32 = 10_000;
const INNER_CHANGE: &str = "a MongoDB update changed a part of a field and came without its document, so the field \
    keeps its old value; set the connector's capture.mode to change_streams_update_full, and take a snapshot";
const MEMBERS: [&str; 6] = ["before", "after", UPDATE_DESCRIPTION, "source", "op", "ts_ms"];

/// Whether this is a document, so that a field `id` in it is not the Kafka key's, and its fields are no schema.
///
/// A relational table can have a column `_id` beside its key `id`. Its schema's name or its values tell it apart.
#[cold]
pub(crate) fn is_document(event: &ChangeEvent<'_>) -> bool {
    let ChangeEvent { form, key, layout, before, after, .. } = *event;
    let (Form::Flattened, Some(id), Some(values)) = (form, sole_id(key), after.or(before)) else {
        return matches!(form, Form::Document | Form::Patch);
    };
    let is_key = |name: &str| {
        let named = layout.fields().iter().zip(values).filter(|(it, _)| it.name.eq_ignore_ascii_case(name));
        named.map(|(_, value)| *value).any(|value| is_same(value, id))
    };
    let is_bare_delete =
        layout.has_schema && layout.fields().iter().all(|field| field.name.starts_with("__"));
    !layout.name.ends_with(".Value")
        && (is_bare_delete || layout.position("_id").is_some() && (is_key("_id") || !is_key("id")))
}

/// With its defaults, `ExtractNewDocumentState` leaves no other mark.
pub(super) fn is_keyed_by_id(key: RecordKey<'_>, row: Row<'_>) -> bool {
    sole_id(key).is_some_and(|id| is_same(row.get("_id"), id))
}

fn sole_id(key: RecordKey<'_>) -> Option<Value<'_>> {
    let RecordKey::Fields(key) = key else { return None };
    matches!(key.layout.fields(), [field] if field.name == "id").then(|| key.values[0])
}

fn is_same(left: Value<'_>, right: Value<'_>) -> bool {
    left == right || left.as_i64().is_some_and(|int| right.as_i64() == Some(int))
}

/// Reads one partition's envelopes.
#[derive(Default)]
pub(crate) struct Documents {
    fields: Fields,
    /// The identity of the last envelope's layout, and where it has each of [`MEMBERS`].
    members: ((u64, u64), [Option<usize>; MEMBERS.len()]),
    trusted_patches: u32,
    buffers: Buffers,
}

/// The top-level fields that documents have had.
#[derive(Default)]
struct Fields {
    layout: Layout,
    /// Each one's name as JSON, and the field that followed it last time.
    names: Vec<(String, usize)>,
}

#[derive(Default)]
struct Buffers {
    unescaped: [Vec<u8>; 2],
    plain: Plain,
    values: [Vec<Value<'static>>; 2],
}

impl Documents {
    /// The values of [`MEMBERS`], if this is MongoDB's envelope.
    pub fn members<'a>(&mut self, row: Row<'a>) -> Option<[Value<'a>; MEMBERS.len()]> {
        if self.members.0 != row.layout.identity() {
            self.members = (row.layout.identity(), MEMBERS.map(|name| row.layout.position(name)));
        }
        let members = self.members.1.map(|at| at.map_or(Value::Absent, |at| sent(row.values[at])));
        matches!(members, [_, after, description, _, Value::Text(_), _] if after != Value::Absent && description != Value::Absent)
            .then_some(members)
    }

    pub fn read(
        &mut self,
        record: &Record<'_>,
        key: RecordKey<'_>,
        members: [Value<'_>; MEMBERS.len()],
        sink: &mut impl EventSink,
    ) -> Result<(), DecodeError> {
        // Fields that come and go must not fill the layout for good. The table has its own limit.
        if !(1..2 * MAX_COLUMNS).contains(&self.fields.names.len()) {
            self.fields.truncate(0);
            self.fields.find("_id");
        }
        let known = self.fields.names.len();
        self.write(record, key, members, sink).inspect_err(|_| self.fields.truncate(known))
    }

    pub fn release(&mut self) {
        self.buffers = Buffers::default();
    }

    fn write(
        &mut self,
        record: &Record<'_>,
        key: RecordKey<'_>,
        [before, after, description, source, op, processed_ms]: [Value<'_>; MEMBERS.len()],
        sink: &mut impl EventSink,
    ) -> Result<(), DecodeError> {
        let Some(op) = Op::parse(op)? else { return Ok(()) };
        if sole_id(key).is_none() {
            return Err(bad_record("key", "has no field `id` alone, as that of a MongoDB event has"));
        }
        let Self { fields, buffers: Buffers { unescaped: [old_text, new_text], plain, values }, .. } = self;
        let mut metadata = SourceMetadata::default();
        metadata[MetaField::ProcessedMs] = processed_ms;
        let is_time = |(name, _): &(Value<'_>, Value<'_>)| *name == Value::Text("ts_ms");
        metadata[MetaField::SourceMs] = Items::new(json(source)).find(is_time).unwrap_or_default().1;

        plain.clear();
        let is_patch = op == Op::Update && after.is_null();
        let (after, name) = match is_patch {
            true => (sent(json_text::member(json(description), "updatedFields")), UPDATE_DESCRIPTION),
            false => (after, "after"),
        };
        if is_patch && description.is_null() {
            return Err(bad_record("value", "is an update with neither `after` nor `updateDescription`"));
        }
        let mut changes_parts = false;
        let old = fields.read(before, "before", old_text, plain, None)?;
        let mut new = fields.read(after, name, new_text, plain, is_patch.then_some(&mut changes_parts))?;
        if is_patch {
            let list =
                |name| Items::new(json(json_text::member(json(description), name))).map(|(_, item)| item);
            changes_parts |= list("truncatedArrays").next().is_some();
            for removed in list("removedFields") {
                match json_text::text_of(&removed, &mut Vec::new()).filter(|name| !name.contains('.')) {
                    Some(name) => new.push((fields.find(name), Found::Value(Value::Null))),
                    None => changes_parts = true,
                }
            }
        }

        let [mut old_values, mut new_values] = take(values).map(recycle);
        let width = fields.names.len();
        old_values.resize(if op == Op::Delete || !before.is_null() { width } else { 0 }, Value::Absent);
        new_values.resize(width, if is_patch { Value::Unchanged } else { Value::Absent });
        for (found, values) in [(&old, &mut old_values), (&new, &mut new_values)] {
            found.iter().for_each(|(at, found)| values[*at] = plain.value(found));
        }
        let written = sink.write(&ChangeEvent {
            record,
            op,
            form: if is_patch { Form::Patch } else { Form::Document },
            key,
            layout: &fields.layout,
            before: (!old_values.is_empty()).then_some(&old_values),
            after: (is_patch || !after.is_null()).then_some(&new_values),
            metadata: &metadata,
        });
        *values = [old_values, new_values].map(recycle);
        written?;
        if changes_parts && self.trusted_patches == 0 {
            sink.doubt(INNER_CHANGE, processed_ms.as_i64().or(record.timestamp_ms));
        }
        if op == Op::Update {
            self.trusted_patches =
                if is_patch { self.trusted_patches.saturating_sub(1) } else { PATCHES_OF_DELETED };
        }
        Ok(())
    }
}

/// Protobuf without presence has an empty string for null.
fn sent(value: Value<'_>) -> Value<'_> {
    if matches!(value, Value::Text("")) { Value::Null } else { value }
}

/// The text of an array or an object. Anything else has no items.
fn json(value: Value<'_>) -> &str {
    if let Value::Nested(text) | Value::Rendered(text, _) = value { text } else { "" }
}

impl Fields {
    /// A document's values, by field. In a patch a name with a dot is a path, which only sets `has_paths`.
    fn read<'a>(
        &mut self,
        document: Value<'a>,
        member: &str,
        unescaped: &'a mut Vec<u8>,
        plain: &mut Plain,
        mut has_paths: Option<&mut bool>,
    ) -> Result<Vec<(usize, Found<'a>)>, DecodeError> {
        if document.is_null() {
            return Ok(Vec::new());
        }
        let (mut found, mut previous) = (Vec::with_capacity(self.names.len().min(64)), None::<usize>);
        let text = json_text::text_of(&document, unescaped).unwrap_or_default().trim_ascii();
        let end = extended_json::members(text, 0, |name, start| {
            let (value, end) = plain.read(text, start, 1)?;
            if let Some(has_paths) = has_paths.as_deref_mut().filter(|_| name.contains('.')) {
                *has_paths = true;
                return Some(end);
            }
            let mut at = previous.map_or(0, |previous| self.names[previous].1);
            if self.names.get(at).is_none_or(|(expected, _)| expected != name) {
                at = self.find(json_text::text_of(&json_text::classify(name), &mut Vec::new())?);
                previous.into_iter().for_each(|previous| self.names[previous].1 = at);
            }
            previous = Some(at);
            found.push((at, value));
            (found.len() <= MAX_COLUMNS).then_some(end)
        });
        let why = match end {
            Some(end) if end == text.len() => return Ok(found),
            _ if found.len() > MAX_COLUMNS => format!("more than {MAX_COLUMNS} fields"),
            _ if json_text::nests_too_deeply(text) => format!("more than {MAX_NESTING} levels of nesting"),
            _ => "no document in extended JSON".into(),
        };
        Err(bad_record("value", format!("is a MongoDB event whose `{member}` has {why}")))
    }

    fn find(&mut self, name: &str) -> usize {
        self.layout.position(name).unwrap_or_else(|| {
            let (at, mut written) = (self.names.len(), String::new());
            json_text::write_string(name, &mut written);
            self.names.push((written, at + 1));
            self.layout.push(Field::new(name, Kind::Inferred));
            at
        })
    }

    fn truncate(&mut self, len: usize) {
        self.layout.truncate(len);
        self.names.truncate(len);
    }
}
