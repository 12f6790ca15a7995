//! YugabyteDB's cells. It sends each column as `{"value": …, "set": true}`, and as null if an update left it alone.

use super::event::{ChangeEvent, EventSink, Form, Op};
use crate::error::DecodeError;
use crate::json_text::{self, Items};
use crate::layout::{Derived, Field, Layout, RecordKey, Row};
use crate::types::Kind;
use crate::value::Value;

/// The layouts of one partition's keys and rows, with what the cells hold as their fields.
#[derive(Default)]
pub(crate) struct Cells {
    keys: Derived,
    rows: Derived,
}

/// Passes events on with their cells opened.
struct Opener<'a, S> {
    cells: &'a mut Cells,
    sink: &'a mut S,
}

impl Cells {
    pub fn before<'a>(&'a mut self, sink: &'a mut impl EventSink) -> impl EventSink + 'a {
        Opener { cells: self, sink }
    }
}

impl<S: EventSink> EventSink for Opener<'_, S> {
    fn may_have_row(&self, key: Option<&[u8]>) -> bool {
        self.sink.may_have_row(key)
    }

    fn doubt(&mut self, cause: &str, at_ms: Option<i64>) {
        self.sink.doubt(cause, at_ms);
    }

    fn write(&mut self, event: &ChangeEvent<'_>) -> Result<(), DecodeError> {
        let ChangeEvent { key, layout, op, .. } = *event;
        if !has_cells(event) {
            return self.sink.write(event);
        }
        let mut rooms: [Vec<Vec<u8>>; 3] = Default::default();
        let [key_room, old_room, new_room] = &mut rooms;
        let key_values;
        let key = match key {
            RecordKey::Fields(Row { layout, values }) => {
                key_values = open(layout, values, Value::Null, key_room);
                RecordKey::Fields(Row {
                    layout: self.cells.keys.get(layout, || fields(layout)),
                    values: &key_values,
                })
            }
            key => key,
        };
        let unsent = if op == Op::Update { Value::Unchanged } else { Value::Null };
        let before = event.before.map(|values| open(layout, values, Value::Null, old_room));
        let after = event.after.map(|values| open(layout, values, unsent, new_room));
        let layout = self.cells.rows.get(layout, || fields(layout));
        self.sink.write(&ChangeEvent {
            key,
            layout,
            before: before.as_deref(),
            after: after.as_deref(),
            ..*event
        })
    }
}

/// Without a schema only the key can tell, since any other column may hold JSON that looks like a cell.
fn has_cells(&ChangeEvent { key, layout, form, .. }: &ChangeEvent<'_>) -> bool {
    match key {
        _ if form == Form::Plain => false,
        _ if layout.has_schema => {
            layout.fields().iter().all(|field| is_added(field) || field.cell_kind().is_some())
        }
        RecordKey::Fields(key) => key.values.iter().all(|value| cell(*value).is_some()),
        _ => false,
    }
}

/// Whether `ExtractNewRecordState` has put it beside the cells.
fn is_added(field: &Field) -> bool {
    field.name.starts_with("__") && field.cell_kind().is_none()
}

fn fields(layout: &Layout) -> Vec<Field> {
    let opened = |field: &Field| match field.cell_kind() {
        Some(kind) => Field { optional: field.optional, ..Field::new(&field.name, kind.clone()) },
        None => field.clone(),
    };
    layout.fields().iter().map(opened).collect()
}

/// A cell's value as it is written, and whether it is set.
fn cell(value: Value<'_>) -> Option<(&str, bool)> {
    let (Value::Nested(text) | Value::Rendered(text, _)) = value else { return None };
    let mut members = Items::new(text).spans();
    match [members.next()?, members.next()?] {
        [("\"value\"", value), ("\"set\"", set)] | [("\"set\"", set), ("\"value\"", value)] => {
            members.next().is_none().then_some((value, set == "true"))
        }
        _ => None,
    }
}

/// `room` takes the bytes of binary columns.
fn open<'a>(
    layout: &Layout,
    cells: &[Value<'a>],
    unsent: Value<'a>,
    room: &'a mut Vec<Vec<u8>>,
) -> Vec<Value<'a>> {
    room.resize(cells.len(), Vec::new());
    let open = |((field, outer), room): ((&Field, &Value<'a>), &'a mut Vec<u8>)| match (cell(*outer), *outer)
    {
        _ if is_added(field) => *outer,
        (Some((_, false)), _) | (_, Value::Null) => unsent,
        (Some((raw, _)), Value::Rendered(_, exact)) => as_sent(field.cell_kind(), raw, exact, room),
        (Some((raw, _)), _) => json_text::classify(raw),
        (None, other) => other,
    };
    layout.fields().iter().zip(cells).zip(room).map(open).collect()
}

/// A binary format has already written the cell as VARIANT text, where these kinds have another spelling.
fn as_sent<'a>(kind: Option<&Kind>, raw: &'a str, exact: bool, room: &'a mut Vec<u8>) -> Value<'a> {
    match (kind, json_text::classify(raw)) {
        (_, Value::Null) => Value::Null,
        (Some(kind @ (Kind::Bytes | Kind::Bits)), Value::Text(digits)) if exact => {
            *room = hex::decode(digits).unwrap_or_default();
            if *kind == Kind::Bits {
                room.reverse();
            }
            Value::Bytes(room)
        }
        (Some(Kind::Decimal { .. }), Value::Text(digits)) if exact => Value::Number(digits),
        (Some(Kind::Json | Kind::Any | Kind::Array(_) | Kind::Map(..) | Kind::Struct(_)), _) => {
            Value::Rendered(raw, exact)
        }
        (_, value) => value,
    }
}
