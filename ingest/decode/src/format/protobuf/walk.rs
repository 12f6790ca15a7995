//! The plain reader: fields in any order, of any type. Lists, maps and messages are written out as VARIANT text.

use super::schema::{Field, FieldType, Message, Schema};
use super::wire::{Cursor, Fault, Raw, SIZED};
use crate::format::written::{self, Found, Span};
use crate::json_text;
use crate::limits::MAX_NESTING;
use crate::types::{Kind, Scratch, convert};
use crate::value::Value;

/// A fault, and the name of the field that has it. That is empty for the record as a whole.
pub(super) type FieldFault<'a> = (&'a str, Fault);

/// The values in a message's bytes, each with its field's place, sorted by that.
pub(super) struct Entries<'a>(Vec<(usize, Raw<'a>)>);

impl<'a> Entries<'a> {
    pub fn read(message: &'a Message, bytes: &'a [u8]) -> Result<Self, FieldFault<'a>> {
        let (mut cursor, mut entries) = (Cursor(bytes), Vec::new());
        // The member of each oneof that came last.
        let mut chosen: Vec<(i32, usize)> = Vec::new();
        while !cursor.0.is_empty() {
            let (number, wire) = cursor.tag().map_err(|fault| ("", fault))?;
            let at = *message.by_number.get(&number).ok_or(("", Fault::UnknownField(number)))?;
            let field = &message.fields[at];
            if wire != field.ty.wire() && !(field.is_repeated && wire == SIZED) {
                return Err((&field.name, Fault::WireType(wire)));
            }
            entries.push((at, cursor.raw(wire).map_err(|fault| (&*field.name, fault))?));
            if let Some(oneof) = field.oneof {
                chosen.retain(|(other, _)| *other != oneof);
                chosen.push((oneof, at));
            }
        }
        entries
            .retain(|(at, _)| message.fields[*at].oneof.is_none_or(|oneof| chosen.contains(&(oneof, *at))));
        entries.sort_by_key(|(at, _)| *at);
        Ok(Self(entries))
    }

    pub fn of(&self, field: usize) -> impl ExactSizeIterator<Item = Raw<'a>> {
        let [start, end] = [field, field + 1].map(|field| self.0.partition_point(|(at, _)| *at < field));
        self.0[start..end].iter().map(|(_, raw)| *raw)
    }
}

/// The value of a field that is not repeated, or `None` for null. No serializer splits a message, so none are merged.
pub(super) fn single<'a>(
    field: &Field,
    raws: impl ExactSizeIterator<Item = Raw<'a>>,
) -> Result<Option<Raw<'a>>, Fault> {
    match raws.len() > 1 && field.is_message() {
        true => Err(Fault::Twice),
        false => Ok(raws.last().or((!field.has_presence).then_some(Raw::ZERO))),
    }
}

pub(super) struct Walker<'a, 'w> {
    pub schema: &'a Schema,
    text: &'w mut String,
    scratch: &'w mut Scratch,
    allowance: usize,
}

impl<'a, 'w> Walker<'a, 'w> {
    #[inline]
    pub fn new(
        schema: &'a Schema,
        record_len: usize,
        text: &'w mut String,
        scratch: &'w mut Scratch,
    ) -> Self {
        text.clear();
        Self { schema, text, scratch, allowance: written::allowance(record_len) }
    }

    /// A field's value, from all that the message has for it.
    pub fn read(
        &mut self,
        field: &'a Field,
        raws: impl ExactSizeIterator<Item = Raw<'a>>,
    ) -> Result<Found<'a>, Fault> {
        let start = self.text.len();
        let (is_json, exact) = match (field.is_repeated, field.ty) {
            (true, _) => (true, self.render(field, raws, 1)?),
            (_, ty) => match (single(field, raws)?, ty) {
                (None, _) => return Ok(Found::Value(Value::Null)),
                (Some(raw), FieldType::Message(id)) => (true, self.message(id, raw.bytes(), 1)?),
                (Some(raw), _) => match self.scalar(ty, raw)? {
                    Some(value) => return Ok(Found::Value(value)),
                    None => (false, true),
                },
            },
        };
        Ok(Found::Written(Span { start, end: self.text.len(), is_json, exact }))
    }

    /// `None` if the value is text that has been appended.
    #[inline]
    fn scalar(&mut self, ty: FieldType, raw: Raw<'a>) -> Result<Option<Value<'a>>, Fault> {
        match ty {
            FieldType::Scalar(scalar) => scalar.read(raw, self.text),
            FieldType::Enum(id) => {
                let number = raw.bits() as i32;
                Ok(Some(
                    self.schema.enums[id]
                        .get(&number)
                        .map_or(Value::Int(number.into()), |name| Value::Text(name)),
                ))
            }
            FieldType::Message(_) => Ok(Some(Value::Null)),
        }
    }

    /// Appends a field as [`convert`] writes it, and returns whether it is exact.
    pub fn render(
        &mut self,
        field: &'a Field,
        raws: impl ExactSizeIterator<Item = Raw<'a>>,
        depth: usize,
    ) -> Result<bool, Fault> {
        if !field.is_repeated {
            return self.item(field, single(field, raws)?, depth);
        }
        let (start, mut exact) = (self.text.len(), true);
        if let Some(entry) = self.schema.map_entry(field) {
            self.text.push('{');
            for raw in raws {
                self.check_size(depth)?;
                let entries = Entries::read(entry, raw.bytes()).map_err(|(_, fault)| fault)?;
                json_text::separate(self.text);
                let key = self.text.len();
                exact &= self.render(&entry.fields[0], entries.of(0), depth + 1)?;
                convert::end_key(key, self.text);
                exact &= self.render(&entry.fields[1], entries.of(1), depth + 1)?;
            }
            convert::close_map(start, self.text);
            return Ok(exact);
        }
        self.text.push('[');
        for raw in raws {
            let is_packed = field.ty.wire() != SIZED && matches!(raw, Raw::Bytes(_));
            let (mut packed, mut next) =
                (Cursor(if is_packed { raw.bytes() } else { &[] }), (!is_packed).then_some(raw));
            while next.is_some() || !packed.0.is_empty() {
                let raw = next.take().map_or_else(|| packed.raw(field.ty.wire()), Ok)?;
                json_text::separate(self.text);
                exact &= self.item(field, Some(raw), depth + 1)?;
            }
        }
        self.text.push(']');
        Ok(exact)
    }

    fn item(&mut self, field: &'a Field, raw: Option<Raw<'a>>, depth: usize) -> Result<bool, Fault> {
        self.check_size(depth)?;
        let start = self.text.len();
        let value = match (raw, field.ty) {
            (None, _) => Some(Value::Null),
            (Some(raw), FieldType::Message(id)) => return self.message(id, raw.bytes(), depth),
            (Some(raw), ty) => self.scalar(ty, raw)?,
        };
        let written = self.text.split_off(start);
        Ok(convert::render(&field.kind, value.unwrap_or(Value::Text(&written)), self.text, self.scratch))
    }

    fn message(&mut self, id: usize, bytes: &'a [u8], depth: usize) -> Result<bool, Fault> {
        let (message, mut exact) = (&self.schema.messages[id], true);
        let entries = Entries::read(message, bytes).map_err(|(_, fault)| fault)?;
        let mut fields = message.fields.iter().enumerate();
        if message.is_json() {
            let is_set = |(at, field): &(usize, &Field)| field.is_repeated || entries.of(*at).len() > 0;
            return match fields.find(is_set).filter(|(_, field)| field.name != "null_value") {
                Some((at, field)) => self.render(field, entries.of(at), depth + 1),
                None => Ok(convert::render(&Kind::Any, Value::Null, self.text, self.scratch)),
            };
        }
        self.text.push('{');
        for (at, field) in fields {
            json_text::write_name(&field.name, self.text);
            exact &= self.render(field, entries.of(at), depth + 1)?;
        }
        self.text.push('}');
        Ok(exact)
    }

    fn check_size(&self, depth: usize) -> Result<(), Fault> {
        match (depth > MAX_NESTING, self.text.len() > self.allowance) {
            (true, _) => Err(Fault::TooDeep),
            (_, true) => Err(Fault::Expands),
            _ => Ok(()),
        }
    }
}
