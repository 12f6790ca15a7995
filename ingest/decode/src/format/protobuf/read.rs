//! Follows a [`Plan`] through a record's bytes, and borrows the values from them.
//!
//! With `FAST`, each field is expected in its turn, and whatever is not fails the record. It is then read again without.

use std::iter::{empty, once};

use super::plan::{Plan, Read, Step, Steps};
use super::scalar::primitive;
use super::walk::{Entries, FieldFault, Walker, single};
use super::wire::{Cursor, Fault};
use crate::envelope::Role;
use crate::format::reader::Values;
use crate::format::written::{Found, Span};
use crate::metadata::SourceMetadata;
use crate::value::Value;

/// The fields of the after-image, and of the before-image, whose values are in the walker's text.
pub(super) type Written = [Vec<(usize, Span)>; 2];

impl Plan {
    /// Says which of the after-image and the before-image there are.
    #[inline]
    pub fn read<'a, const FAST: bool>(
        &self,
        body: &'a [u8],
        walker: &mut Walker<'a, '_>,
        Values { after, before, metadata }: &mut Values<'a>,
        written: &mut Written,
    ) -> Result<[bool; 2], FieldFault<'a>> {
        let mut images = [Some(body), None];
        if let Some(envelope) = &self.envelope {
            let mut source = None;
            (images, *metadata) = ([None; 2], SourceMetadata::default());
            envelope.members.read::<FAST>(body, walker, |role, found| match (role, found) {
                (Role::After, Found::Value(Value::Bytes(bytes))) => images[0] = Some(bytes),
                (Role::Before, Found::Value(Value::Bytes(bytes))) => images[1] = Some(bytes),
                (Role::Source, Found::Value(Value::Bytes(bytes))) => source = Some(bytes),
                (Role::Metadata(meta_field), Found::Value(value)) => metadata[meta_field] = value,
                _ => {}
            })?;
            if let Some((steps, bytes)) = envelope.source.as_ref().zip(source) {
                let put = |meta_field, found| match (meta_field, found) {
                    // Without presence, a null has become one of these.
                    (_, Found::Value(Value::Int(0) | Value::Text(""))) => {}
                    (Some(meta_field), Found::Value(value)) => metadata[meta_field] = value,
                    _ => {}
                };
                steps.read::<FAST>(bytes, walker, put).map_err(within("source"))?;
            }
        }
        for ((image, values), written) in images.into_iter().zip([after, before]).zip(written) {
            written.clear();
            let Some(bytes) = image else { continue };
            values.resize(self.row.steps.len(), Value::Absent);
            self.row.read::<FAST>(bytes, walker, |at, found| match found {
                Found::Value(value) => values[at] = value,
                Found::Written(span) => written.push((at, span)),
            })?;
        }
        Ok(images.map(|image| image.is_some()))
    }
}

fn within<'a>(block: &'a str) -> impl Fn(FieldFault<'a>) -> FieldFault<'a> {
    move |(name, fault)| (if name.is_empty() { block } else { name }, fault)
}

impl<T: Copy> Steps<T> {
    /// Calls `put` once for each field that is not skipped.
    #[inline(always)]
    fn read<'a, const FAST: bool>(
        &self,
        bytes: &'a [u8],
        walker: &mut Walker<'a, '_>,
        mut put: impl FnMut(T, Found<'a>),
    ) -> Result<(), FieldFault<'a>> {
        if FAST {
            return self.read_in_turn(bytes, walker, put).map_err(|fault| ("", fault));
        }
        let message = &walker.schema.messages[self.message];
        let entries = Entries::read(message, bytes)?;
        for step in &self.steps {
            let (field, raws) = (&message.fields[step.field], entries.of(step.field));
            let found = match step.read {
                Read::Skip => continue,
                Read::Block => single(field, raws)
                    .map(|raw| Found::Value(raw.map_or(Value::Null, |raw| Value::Bytes(raw.bytes())))),
                _ => walker.read(field, raws),
            };
            put(step.to, found.map_err(|fault| (&*field.name, fault))?);
        }
        Ok(())
    }

    #[inline(always)]
    fn read_in_turn<'a>(
        &self,
        bytes: &'a [u8],
        walker: &mut Walker<'a, '_>,
        mut put: impl FnMut(T, Found<'a>),
    ) -> Result<(), Fault> {
        let (mut cursor, fields) = (Cursor(bytes), &walker.schema.messages[self.message].fields);
        for step in &self.steps {
            if !step.take_tag(&mut cursor) {
                match step.read {
                    Read::Skip => {}
                    Read::List => put(step.to, walker.read(&fields[step.field], empty())?),
                    _ => put(step.to, Found::Value(step.absent)),
                }
                continue;
            }
            let raw = cursor.raw(step.wire)?;
            match step.read {
                Read::Primitive(ty) => put(step.to, Found::Value(primitive(ty, raw)?)),
                Read::Skip => {}
                Read::Block => put(step.to, Found::Value(Value::Bytes(raw.bytes()))),
                Read::Other => put(step.to, walker.read(&fields[step.field], once(raw))?),
                Read::List => {
                    let mut raws = vec![raw];
                    while step.take_tag(&mut cursor) {
                        raws.push(cursor.raw(step.wire)?);
                    }
                    put(step.to, walker.read(&fields[step.field], raws.into_iter())?);
                }
            }
        }
        if cursor.0.is_empty() { Ok(()) } else { Err(Fault::Unexpected) }
    }
}

impl<T> Step<T> {
    /// A value has at least one byte, so two bytes follow wherever a field begins.
    #[inline(always)]
    fn take_tag(&self, cursor: &mut Cursor<'_>) -> bool {
        let is_next =
            cursor.0.first_chunk().is_some_and(|two| u16::from_le_bytes(*two) & self.mask == self.tag);
        if is_next {
            cursor.0 = &cursor.0[1 + usize::from(self.mask > 0xff)..];
        }
        is_next
    }
}
