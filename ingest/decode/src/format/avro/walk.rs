//! Values of any type, for what a plan's steps do not read themselves. Arrays, maps and records are
//! written straight out as VARIANT text.

use std::fmt::Write;

use super::schema::{TypeId, Types, Wire};
use super::wire::{Cursor, Fault};
use crate::format::written::{self, Found, Span};
use crate::limits::{MAX_NESTING, MAX_ROW_BYTES};
use crate::types::{Scratch, convert};
use crate::value::Value;
use crate::{digits, json_text};

pub(super) struct Walker<'a, 'w> {
    types: &'a Types,
    text: &'w mut String,
    scratch: &'w mut Scratch,
    /// Bounds both the text and the number of values.
    allowance: usize,
    visited: usize,
}

impl<'a, 'w> Walker<'a, 'w> {
    #[inline]
    pub fn new(types: &'a Types, record_len: usize, text: &'w mut String, scratch: &'w mut Scratch) -> Self {
        text.clear();
        Self { types, text, scratch, allowance: written::allowance(record_len), visited: 0 }
    }

    /// A field's value.
    pub fn read(&mut self, ty: TypeId, cursor: &mut Cursor<'a>) -> Result<Found<'a>, Fault> {
        let taken = self.branch(ty, cursor)?;
        let (start, wire) = (self.text.len(), &self.types[taken].wire);
        // Where the branches have several types, the column is a VARIANT and each value is JSON.
        let (is_json, exact) = match wire {
            Wire::Null => return Ok(Found::Value(Value::Null)),
            _ if taken != self.types.present(ty) => (true, self.render(taken, cursor, 1)?),
            Wire::Uuid => {
                digits::write_uuid(&cursor.array()?, self.text);
                (false, true)
            }
            _ => match scalar(wire, cursor)? {
                Some(value) => return Ok(Found::Value(value)),
                None => (true, self.render(taken, cursor, 1)?),
            },
        };
        Ok(Found::Written(Span { start, end: self.text.len(), is_json, exact }))
    }

    fn branch(&self, ty: TypeId, cursor: &mut Cursor<'a>) -> Result<TypeId, Fault> {
        match &self.types[ty].wire {
            Wire::Union(branches) => cursor.choice(branches, Fault::Branch).copied(),
            _ => Ok(ty),
        }
    }

    fn check_size(&self, depth: usize) -> Result<(), Fault> {
        match (depth > MAX_NESTING, self.text.len() + self.visited > self.allowance) {
            (true, _) => Err(Fault::TooDeep),
            (_, true) => Err(Fault::Expands),
            _ => Ok(()),
        }
    }

    /// Calls `item` for each item of an array or a map.
    fn items(
        &mut self,
        are_empty: bool,
        cursor: &mut Cursor<'a>,
        mut item: impl FnMut(&mut Self, &mut Cursor<'a>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        while let count @ 1.. = cursor.block(are_empty)? {
            if count > self.allowance as u64 {
                return Err(Fault::Expands);
            }
            (0..count).try_for_each(|_| item(self, cursor))?;
        }
        Ok(())
    }

    /// Gives a scalar's value, and passes over anything else.
    pub fn skip(&mut self, ty: TypeId, cursor: &mut Cursor<'a>, depth: usize) -> Result<Value<'a>, Fault> {
        self.visited += 1;
        self.check_size(depth)?;
        let types = self.types;
        match &types[self.branch(ty, cursor)?].wire {
            Wire::Uuid => drop(cursor.fixed(16)?),
            Wire::Duration => drop(cursor.fixed(12)?),
            &Wire::Array(items) => self.items(types[items].is_empty, cursor, |walker, cursor| {
                walker.skip(items, cursor, depth + 1).map(drop)
            })?,
            &Wire::Map(keys, values) => self.items(false, cursor, |walker, cursor| {
                walker.skip(keys, cursor, depth + 1)?;
                walker.skip(values, cursor, depth + 1).map(drop)
            })?,
            Wire::Record(record) => {
                for member in &record.members {
                    self.skip(member.ty, cursor, depth + 1)?;
                }
            }
            wire => return Ok(scalar(wire, cursor)?.unwrap_or_default()),
        }
        Ok(Value::Absent)
    }

    /// Appends a value as [`convert`] writes it, and returns whether it is exact.
    pub fn render(&mut self, ty: TypeId, cursor: &mut Cursor<'a>, depth: usize) -> Result<bool, Fault> {
        self.check_size(depth)?;
        let types = self.types;
        let (ty, start, mut exact) = (&types[self.branch(ty, cursor)?], self.text.len(), true);
        match &ty.wire {
            Wire::Uuid => {
                self.text.push('"');
                digits::write_uuid(&cursor.array()?, self.text);
                self.text.push('"');
            }
            Wire::Duration => {
                let mut part = || cursor.array().map(u32::from_le_bytes);
                let (months, days, ms) = (part()?, part()?, part()?);
                let _ = write!(self.text, r#"{{"months":{months},"days":{days},"milliseconds":{ms}}}"#);
            }
            &Wire::Array(items) => {
                self.text.push('[');
                self.items(types[items].is_empty, cursor, |walker, cursor| {
                    json_text::separate(walker.text);
                    exact &= walker.render(items, cursor, depth + 1)?;
                    Ok(())
                })?;
                self.text.push(']');
            }
            &Wire::Map(keys, values) => {
                self.text.push('{');
                self.items(false, cursor, |walker, cursor| {
                    json_text::separate(walker.text);
                    let key = walker.text.len();
                    exact &= walker.render(keys, cursor, depth + 1)?;
                    convert::end_key(key, walker.text);
                    exact &= walker.render(values, cursor, depth + 1)?;
                    Ok(())
                })?;
                convert::close_map(start, self.text);
            }
            Wire::Record(record) => {
                self.text.push('{');
                for member in &record.members {
                    json_text::write_name(&member.name, self.text);
                    exact &= self.render(member.ty, cursor, depth + 1)?;
                }
                self.text.push('}');
            }
            wire => {
                let value = scalar(wire, cursor)?.unwrap_or_default();
                exact = convert::render(&ty.kind, value, self.text, self.scratch);
            }
        }
        // Closing a map can shorten the text, by dropping repeated keys, so the work is counted too.
        self.visited += 1;
        if self.text.len() > MAX_ROW_BYTES { Err(Fault::Expands) } else { Ok(exact) }
    }
}

/// `None`, with nothing read, for a type whose value has to be written out.
fn scalar<'a>(wire: &'a Wire, cursor: &mut Cursor<'a>) -> Result<Option<Value<'a>>, Fault> {
    let scale = |cursor: &mut Cursor<'_>| i32::try_from(cursor.long()?).map_err(|_| Fault::Scale);
    Ok(Some(match wire {
        Wire::Null => Value::Null,
        Wire::Boolean => Value::Bool(cursor.boolean()?),
        Wire::Long => Value::Int(cursor.long()?),
        Wire::Float => Value::Float(f32::from_le_bytes(cursor.array()?).into()),
        Wire::Double => Value::Float(f64::from_le_bytes(cursor.array()?)),
        Wire::Bytes => Value::Bytes(cursor.bytes()?),
        Wire::String => Value::Text(cursor.string()?),
        Wire::Fixed(len) => Value::Bytes(cursor.fixed(*len)?),
        Wire::Enum(symbols) => Value::Text(cursor.choice(symbols, Fault::Symbol)?),
        Wire::ScaleAndValue => {
            let scale = scale(cursor)?;
            Value::Scaled(cursor.bytes()?, scale)
        }
        Wire::BigDecimal => {
            let mut inner = Cursor(cursor.bytes()?);
            Value::Scaled(inner.bytes()?, scale(&mut inner)?)
        }
        Wire::Uuid | Wire::Duration | Wire::Array(_) | Wire::Map(..) | Wire::Record(_) | Wire::Union(_) => {
            return Ok(None);
        }
    }))
}
