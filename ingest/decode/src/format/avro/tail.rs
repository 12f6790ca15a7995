//! Skips the parsing of an envelope's tail: all that follows its images.
//!
//! The tail nearly always has the previous record's union branches and lengths. One comparison proves that, and
//! the source metadata is then at known places.

use std::ops::Range;

use super::plan::{Part, Read, Step, is_present};
use super::wire::Cursor;
use crate::format::ranges::Ranges;
use crate::metadata::{MetaField, SourceMetadata};
use crate::value::Value;

#[derive(Default)]
pub(super) struct TailPattern {
    /// The identity of the envelope's layout.
    envelope: (u64, u64),
    ranges: Ranges,
    longs: Vec<(MetaField, usize)>,
    texts: Vec<(MetaField, Range<usize>)>,
}

impl TailPattern {
    /// Sets the metadata, if `tail` matches.
    #[inline]
    pub fn read<'a>(
        &mut self,
        envelope: (u64, u64),
        tail: &'a [u8],
        metadata: &mut SourceMetadata<'a>,
    ) -> bool {
        if self.envelope != envelope || !self.ranges.admits(tail) {
            return false;
        }
        for (meta_field, start) in &self.longs {
            metadata[*meta_field] = Cursor(&tail[*start..]).long().map_or(Value::Absent, Value::Int);
        }
        for (meta_field, place) in &self.texts {
            let text = &tail[place.clone()];
            debug_assert!(text.is_ascii());
            // SAFETY: `field` let only ASCII into these places.
            metadata[*meta_field] = Value::Text(unsafe { str::from_utf8_unchecked(text) });
        }
        true
    }

    /// Takes the shape of a `tail` that `steps` have read to its end.
    #[cold]
    pub fn learn(&mut self, envelope: (u64, u64), steps: &[Step<Part>], tail: &[u8]) {
        if !self.ranges.restart(tail) {
            return;
        }
        self.envelope = envelope;
        self.longs.clear();
        self.texts.clear();
        if self.fields(steps, tail).is_none() {
            self.ranges.admit_nothing();
        }
    }

    fn fields(&mut self, steps: &[Step<Part>], tail: &[u8]) -> Option<()> {
        let cursor = &mut Cursor(tail);
        for step in steps {
            match &step.to {
                _ if !is_present(step, cursor).ok()? => {}
                Part::Other(meta_field) => self.field(step.read, *meta_field, tail, cursor)?,
                Part::Source(steps) => {
                    for step in steps {
                        if is_present(step, cursor).ok()? {
                            self.field(step.read, step.to, tail, cursor)?;
                        }
                    }
                }
                Part::Before(_) | Part::After(_) => return None,
            }
        }
        Some(())
    }

    /// Lets a value's bytes vary, where that leaves its length as it is.
    fn field(
        &mut self,
        read: Read,
        meta_field: Option<MetaField>,
        tail: &[u8],
        cursor: &mut Cursor<'_>,
    ) -> Option<()> {
        let place = |cursor: &Cursor<'_>| tail.len() - cursor.0.len();
        match (read, meta_field) {
            (Read::Long, _) => {
                let start = place(cursor);
                cursor.long().ok()?;
                // A tenth byte has only one bit to give, and stays as it is.
                for (at, byte) in tail.iter().enumerate().take(place(cursor)).skip(start).take(9) {
                    self.ranges.allow(at, byte & 0x80..=byte | 0x7f);
                }
                self.longs.extend(meta_field.map(|meta_field| (meta_field, start)));
            }
            (Read::String, _) | (Read::Bytes, None) => {
                let len = cursor.bytes().ok()?.len();
                let inside = place(cursor) - len..place(cursor);
                inside
                    .clone()
                    .for_each(|at| self.ranges.allow(at, 0..=if meta_field.is_some() { 0x7f } else { 0xff }));
                self.texts.extend(meta_field.map(|meta_field| (meta_field, inside)));
            }
            (Read::Boolean, None) => drop(cursor.boolean().ok()?),
            _ => return None,
        }
        Some(())
    }
}
