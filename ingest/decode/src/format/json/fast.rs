//! The fast reader, for records like earlier ones. It compares the schema's bytes without parsing them, checks each expected name
//! with one comparison, and allocates nothing. `None` hands the record to the plain reader.

use std::sync::Arc;

use super::input::Input;
use super::template::{Found, NULL, Name, Object, Template};
use crate::envelope::{self, MemberKind, Role, Structure};
use crate::format::reader::Values;
use crate::json_text::{self, skip_space};
use crate::layout::Row;
use crate::metadata::{MetaField, SourceMetadata};
use crate::simd::{self, BLOCK};
use crate::value::Value;

#[inline]
pub(super) fn read<'a>(
    template: &mut Template,
    envelopes: bool,
    input: &Input<'a>,
    values: &mut Values<'a>,
) -> Option<Found> {
    let has_schema = !template.head.is_empty();
    let (payload, is_wrapped) = match (&template.registered, input.registered) {
        (Some(known), Some(schema)) if Arc::ptr_eq(known, schema) || known == schema => (input.bytes, false),
        // To compare with nothing is not free: `memcmp` may still load from the empty string's dangling address.
        (None, None) if !has_schema => (input.bytes, false),
        (None, None) if template.schema.start > 0 => {
            (input.bytes.strip_prefix(template.head.as_bytes())?, true)
        }
        _ => return None,
    };
    let text = simdutf8::basic::from_utf8(payload).ok()?;
    let body = Body { text, has_schema, is_wrapped };
    match template.structure {
        Structure::Nested(_) => nested(template, body, values),
        Structure::Control => body.ends_at(json_text::value(text, 0, 1)?.1).then_some(Found::Control),
        Structure::Bare => {
            let end = row(&mut template.row, text, 0, body.depth(), &mut values.after)?;
            let row = Row { layout: &template.row.layout, values: &values.after };
            let may_be_more = !has_schema
                && template.row.may_be_envelope
                && (row.get("payload") != Value::Absent && row.get("schema") != Value::Absent
                    || envelope::recognise("", envelopes, &|name| MemberKind::of(row.get(name)))
                        != Structure::Bare);
            (body.ends_at(end) && !may_be_more).then_some(Found::Bare)
        }
    }
}

/// A record from its payload on.
#[derive(Clone, Copy)]
struct Body<'a> {
    text: &'a str,
    has_schema: bool,
    /// Whether the schema is in the record, whose last brace then follows the payload.
    is_wrapped: bool,
}

impl Body<'_> {
    /// How many objects the plain reader finds the payload's members in.
    fn depth(self) -> usize {
        1 + usize::from(self.has_schema)
    }

    #[inline]
    fn ends_at(self, end: usize) -> bool {
        let bytes = self.text.as_bytes();
        let at = skip_space(bytes, end);
        match self.is_wrapped {
            true => bytes.get(at) == Some(&b'}') && skip_space(bytes, at + 1) == bytes.len(),
            false => at == bytes.len(),
        }
    }
}

fn nested<'a>(template: &mut Template, body: Body<'a>, values: &mut Values<'a>) -> Option<Found> {
    let Template { envelope, roles, row: fields, source, source_fields, tail, has_usual_images, .. } =
        template;
    let Values { before, after, metadata } = values;
    *metadata = SourceMetadata::default();
    let (text, bytes, depth) = (body.text, body.text.as_bytes(), body.depth());
    let is_null = |at: usize| bytes.get(at..).is_some_and(|rest| rest.starts_with(b"null"));
    // Once an image has come, whether it is an object.
    let mut images = [None; 2];
    let mut image = |which: usize, at: usize| match images[which].replace(!is_null(at)) {
        Some(_) => None,
        None if is_null(at) => Some(at + 4),
        None => row(fields, text, at, depth + 1, if which == 0 { before } else { after }),
    };

    // Debezium puts the images first.
    let (mut at, mut tail_start) = (0, None);
    if *has_usual_images && bytes.starts_with(b"{\"before\":") && bytes.get(10) > Some(&b' ') {
        at = image(0, 10)?;
        if bytes.get(at..)?.starts_with(b",\"after\":") && bytes.get(at + 9) > Some(&b' ') {
            at = image(1, at + 9)?;
            tail_start = Some(at);
        }
    }
    if tail_start.is_none() || !tail.read(text.get(at..)?, metadata) {
        if *bytes.get(at)? != if at == 0 { b'{' } else { b',' } {
            return None;
        }
        let mut has_source = false;
        let end = Cursor::new(envelope, at + 1).finish(envelope, text, |field, at| match roles[field] {
            Role::Before => image(0, at),
            Role::After => image(1, at),
            Role::Source if std::mem::replace(&mut has_source, true) => None,
            Role::Source if is_null(at) => Some(at + 4),
            Role::Source => match Cursor::open(source, text, at)? {
                (cursor, true) => Some(cursor.at),
                (cursor, false) => cursor.finish(source, text, |field, at| {
                    let (value, end) = json_text::value(text, at, depth + 1)?;
                    source_fields[field].into_iter().for_each(|meta_field| metadata[meta_field] = value);
                    Some(end)
                }),
            },
            role => {
                let (value, end) = json_text::value(text, at, depth)?;
                if let Role::Metadata(meta_field) = role {
                    metadata[meta_field] = value;
                }
                Some(end)
            }
        })?;
        if !body.ends_at(end) || !matches!(metadata[MetaField::Op], Value::Text(_)) || images == [None; 2] {
            return None;
        }
        tail_start.into_iter().for_each(|start| tail.learn(&text[start..], metadata));
    }
    Some(Found::Envelope { has_before: images[0] == Some(true), has_after: images[1] == Some(true) })
}

fn row<'a>(
    fields: &mut Object,
    text: &'a str,
    at: usize,
    depth: usize,
    values: &mut Vec<Value<'a>>,
) -> Option<usize> {
    values.clear();
    values.extend(fields.names.iter().map(|_| Value::Absent));
    let (mut cursor, mut is_closed) = Cursor::open(fields, text, at)?;
    while !is_closed {
        is_closed = cursor.run(&fields.names, text, values)
            || cursor
                .step(fields, text, |field, at| json_text::value_into(text, at, depth, &mut values[field]))?;
    }
    Some(cursor.at)
}

/// Before one of an object's members, or after its end.
struct Cursor {
    at: usize,
    previous: usize,
    expected: usize,
}

impl Cursor {
    fn new(object: &Object, at: usize) -> Self {
        Self { at, previous: usize::MAX, expected: object.first as usize }
    }

    /// Enters the object at `at`, and says whether it has ended already.
    #[inline]
    fn open(object: &Object, text: &str, at: usize) -> Option<(Self, bool)> {
        let bytes = text.as_bytes();
        let inside = skip_space(bytes, at + 1);
        let is_empty = *bytes.get(inside)? == b'}';
        (bytes[at] == b'{').then(|| (Self::new(object, inside + usize::from(is_empty)), is_empty))
    }

    /// Reads members for as long as they are the common sort: the expected name, no white space, and a string,
    /// a word or a number of 1 or more. Returns whether the object has ended.
    #[inline(never)]
    fn run<'a>(&mut self, names: &[Name], text: &'a str, values: &mut [Value<'a>]) -> bool {
        let (bytes, values) = (text.as_bytes(), &mut values[..names.len()]);
        let Self { mut at, mut previous, mut expected } = *self;
        let inside = |start: usize, end: usize| {
            debug_assert!(text.get(start..end).is_some());
            // SAFETY: each caller has seen an ASCII byte just before `start` and one at `end`, not before `start`.
            unsafe { text.get_unchecked(start..end) }
        };
        let is_closed = loop {
            // One check of the length covers a name and a short value.
            let window = bytes.get(at..).and_then(|rest| rest.first_chunk::<{ 2 * BLOCK + 2 }>());
            let (Some(name), Some(window)) = (names.get(expected), window) else { break false };
            let (len, agreed) = (name.text.len(), window.first_chunk().map_or(0, |block| name.agrees(block)));
            if agreed >= len + NULL.len() {
                values[expected] = Value::Null;
                (at, previous, expected) = (at + len + NULL.len(), expected, name.next as usize);
                continue;
            }
            if agreed < len {
                break false;
            }
            let Some(ahead) = window[len..].first_chunk::<{ BLOCK + 2 }>() else { break false };
            let (start, value) = (at + len, &mut values[expected]);
            let end = match ahead {
                [b'"', block @ .., _] => {
                    let stop = match simd::special(block) {
                        0 => simd::next_special(bytes, start + 1 + BLOCK),
                        found => start + 1 + found.trailing_zeros() as usize,
                    };
                    if bytes.get(stop) == Some(&b'"') {
                        *value = Value::Text(inside(start + 1, stop));
                        stop + 1
                    } else {
                        let Some(end) = json_text::escaped_string_end::<false>(bytes, stop) else {
                            break false;
                        };
                        *value = Value::Escaped(inside(start + 1, end));
                        end + 1
                    }
                }
                [b'n', b'u', b'l', b'l', ..] => {
                    *value = Value::Null;
                    start + 4
                }
                [b'1'..=b'9', block @ .., _] => {
                    let digits = u64::from(simd::digits(block));
                    let whole = digits.trailing_ones() as usize;
                    let fraction = (digits >> (whole + 1)).trailing_ones() as usize;
                    let mut end = start + 1 + whole;
                    if bytes[end] == b'.' && fraction > 0 {
                        end += 1 + fraction;
                    }
                    if !matches!(bytes[end], b',' | b'}') {
                        break false;
                    }
                    *value = Value::Number(inside(start, end));
                    end
                }
                [b't', b'r', b'u', b'e', ..] | [b'f', b'a', b'l', b's', b'e', ..] => {
                    *value = Value::Bool(ahead[0] == b't');
                    start + 4 + usize::from(ahead[0] == b'f')
                }
                _ => break false,
            };
            match bytes.get(end) {
                Some(b',') => (at, previous, expected) = (end + 1, expected, name.next as usize),
                Some(b'}') => {
                    at = end + 1;
                    break true;
                }
                _ => break false,
            }
        };
        *self = Self { at, previous, expected };
        is_closed
    }

    /// Reads any one member. `value` gets its field and where its value begins, and says where that ends.
    /// Returns whether the object has ended.
    #[inline(always)]
    fn step(
        &mut self,
        object: &mut Object,
        text: &str,
        value: impl FnOnce(usize, usize) -> Option<usize>,
    ) -> Option<bool> {
        let bytes = text.as_bytes();
        let at = skip_space(bytes, self.at);
        let (field, at) = match object.names.get(self.expected) {
            Some(name) if name.is_at(bytes, at) => (self.expected, skip_space(bytes, at + name.text.len())),
            _ => look_up(object, self.previous, text, at)?,
        };
        let end = skip_space(bytes, value(field, at)?);
        *self = Self { at: end + 1, previous: field, expected: object.names[field].next as usize };
        bytes.get(end).filter(|byte| matches!(byte, b',' | b'}')).map(|byte| *byte == b'}')
    }

    /// Reads the remaining members, and returns the place after the object.
    #[inline(always)]
    fn finish(
        mut self,
        object: &mut Object,
        text: &str,
        mut value: impl FnMut(usize, usize) -> Option<usize>,
    ) -> Option<usize> {
        while !self.step(object, text, &mut value)? {}
        Some(self.at)
    }
}

/// Reads a name that was not where it was expected, and expects it there next time.
fn look_up(object: &mut Object, previous: usize, text: &str, at: usize) -> Option<(usize, usize)> {
    let (name, end) = json_text::name(text, at)?;
    let field = object.layout.position(json_text::text_of(&json_text::classify(name), &mut Vec::new())?)?;
    *object.names.get_mut(previous).map_or(&mut object.first, |name| &mut name.next) = field as u32;
    Some((field, end))
}
