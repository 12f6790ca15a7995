//! Follows a [`Plan`] through a record's bytes, and borrows the values from them.

use super::plan::{EnvelopePlan, Part, Plan, Read, RecordPlan, Root, Step, is_present};
use super::schema::Wire;
use super::tail::TailPattern;
use super::walk::Walker;
use super::wire::{Cursor, Fault};
use crate::envelope::Message;
use crate::error::Malformed;
use crate::format::reader::{ReadKey, ReaderSettings, Values};
use crate::format::written::{Found, Span};
use crate::layout::{RecordKey, Row};
use crate::metadata::{MetaField, SourceMetadata};
use crate::schema_id::SchemaId;
use crate::types::Scratch;
use crate::value::Value;

/// The memory that reading reuses.
#[derive(Default)]
pub(super) struct Buffers {
    text: String,
    scratch: Scratch,
    /// The fields of the after-image, and of the before-image, whose values are in `text`.
    written: [Vec<(usize, Span)>; 2],
    tail_pattern: TailPattern,
}

/// Why a record cannot be read.
pub(super) enum ReadError<'a> {
    /// In the field of this name, which is empty for the record as a whole.
    Fault(&'a str, Fault),
    Leftover(usize),
    Unfit(&'a str),
}

impl ReadError<'_> {
    #[cold]
    pub fn describe(&self, id: SchemaId) -> Malformed {
        const ADVICE: &str = "it is damaged, or was written with another schema registry";
        Malformed(match self {
            Self::Fault("", fault) => format!("is not Avro of schema {id}: it {fault}; {ADVICE}"),
            Self::Fault(field, fault) => format!("is not Avro of schema {id}: `{field}` {fault}; {ADVICE}"),
            Self::Leftover(len) => format!("is not Avro of schema {id}: {len} bytes are left over; {ADVICE}"),
            Self::Unfit(why) => format!("of schema {id} {why}"),
        })
    }
}

impl Plan {
    /// `body` is what follows the frame.
    #[inline]
    pub(super) fn value<'a, 'b>(
        &'a self,
        body: &'a [u8],
        settings: ReaderSettings,
        buffers: &'a mut Buffers,
        values: &'b mut Values<'a>,
    ) -> Result<Message<'b>, ReadError<'a>> {
        let mut cursor = Cursor(body);
        let record = match self.root(&mut cursor)? {
            Root::Null => return ended(cursor).map(|()| Message::Tombstone),
            Root::Other(_) => return Err(ReadError::Unfit("is no Avro record, so it names no columns")),
            Root::Record(record) if record.is_control => return Ok(Message::Control),
            Root::Record(record) => record,
        };
        match record.envelope.as_ref().filter(|_| settings.envelopes) {
            Some(Ok(envelope)) => self.envelope(envelope, cursor, settings.fast_paths, buffers, values),
            Some(Err(why)) => Err(ReadError::Unfit(&why.0)),
            None => self.bare(record, cursor, buffers, &mut values.after).map(Message::Bare),
        }
    }

    #[inline]
    pub(super) fn key<'a, 'b>(
        &'a self,
        body: &'a [u8],
        buffers: &'a mut Buffers,
        values: &'b mut Values<'a>,
    ) -> Result<ReadKey<'b>, ReadError<'a>> {
        let mut cursor = Cursor(body);
        Ok(match self.root(&mut cursor)? {
            Root::Record(record) if !record.steps.is_empty() => {
                ReadKey::Record(RecordKey::Fields(self.bare(record, cursor, buffers, &mut values.after)?))
            }
            Root::Null | Root::Record(_) => ended(cursor).map(|()| ReadKey::Record(RecordKey::Null))?,
            // Confluent's serializers write these with no length.
            &Root::Other(ty) if matches!(self.types[ty].wire, Wire::Bytes) => ReadKey::Single(cursor.0),
            &Root::Other(ty) => {
                let Buffers { text, scratch, .. } = buffers;
                let mut walker = Walker::new(&self.types, body.len(), text, scratch);
                walker.render(ty, &mut cursor, 0).map_err(|fault| ReadError::Fault("", fault))?;
                ended(cursor)?;
                ReadKey::Single(text.as_bytes())
            }
        })
    }

    #[inline(always)]
    fn root(&self, cursor: &mut Cursor<'_>) -> Result<&Root, ReadError<'static>> {
        match self.is_union {
            true => cursor.choice(&self.roots, Fault::Branch).map_err(|fault| ReadError::Fault("", fault)),
            false => Ok(&self.roots[0]),
        }
    }

    #[inline]
    fn bare<'a, 'b>(
        &'a self,
        record: &'a RecordPlan,
        cursor: Cursor<'a>,
        buffers: &'a mut Buffers,
        values: &'b mut Vec<Value<'a>>,
    ) -> Result<Row<'b>, ReadError<'a>> {
        let Buffers { text, scratch, written: [written, _], .. } = buffers;
        let mut walker = Walker::new(&self.types, cursor.0.len(), text, scratch);
        ended(row(&record.steps, record.steps.len(), cursor, &mut walker, values, written)?)?;
        written.iter().for_each(|(at, span)| values[*at] = span.value(text));
        Ok(Row { layout: &record.layout, values })
    }

    #[inline]
    fn envelope<'a, 'b>(
        &'a self,
        EnvelopePlan { layout, steps, tail_start }: &'a EnvelopePlan,
        mut cursor: Cursor<'a>,
        fast_paths: bool,
        buffers: &'a mut Buffers,
        Values { after, before, metadata, .. }: &'b mut Values<'a>,
    ) -> Result<Message<'b>, ReadError<'a>> {
        let Buffers { text, scratch, written: [written_after, written_before], tail_pattern } = buffers;
        let mut walker = Walker::new(&self.types, cursor.0.len(), text, scratch);
        let (width, mut has_before, mut has_after) = (layout.fields().len(), false, false);
        let mut unpredicted = None;
        for (at, step) in steps.iter().enumerate() {
            if at == *tail_start && fast_paths {
                if tail_pattern.read(layout.identity(), cursor.0, metadata) {
                    cursor = Cursor(&[]);
                    break;
                }
                unpredicted = Some(cursor.0);
            }
            let refuse = |fault| ReadError::Fault(&step.name, fault);
            if !is_present(step, &mut cursor).map_err(refuse)? {
                continue;
            }
            match &step.to {
                Part::Before(steps) => {
                    cursor = row(steps, width, cursor, &mut walker, before, written_before)?;
                    has_before = true;
                }
                Part::After(steps) => {
                    cursor = row(steps, width, cursor, &mut walker, after, written_after)?;
                    has_after = true;
                }
                Part::Source(steps) => cursor = source(steps, cursor, &mut walker, metadata)?,
                Part::Other(meta_field) => {
                    note(step, *meta_field, &mut cursor, &mut walker, metadata).map_err(refuse)?
                }
            }
        }
        ended(cursor)?;
        unpredicted
            .into_iter()
            .for_each(|tail| tail_pattern.learn(layout.identity(), &steps[*tail_start..], tail));
        let text = text.as_str();
        let image = |is_there: bool, values: &'b mut Vec<Value<'a>>, written: &[(usize, Span)]| {
            is_there.then(|| {
                written.iter().for_each(|(at, span)| values[*at] = span.value(text));
                values.as_slice()
            })
        };
        let (before, after) =
            (image(has_before, before, written_before), image(has_after, after, written_after));
        Ok(Message::Envelope { layout, before, after, metadata })
    }
}

/// Reads a record's fields into `width` values. The cursor comes and goes by value, to stay in registers.
fn row<'a>(
    steps: &'a [Step<usize>],
    width: usize,
    mut cursor: Cursor<'a>,
    walker: &mut Walker<'a, '_>,
    values: &mut Vec<Value<'a>>,
    written: &mut Vec<(usize, Span)>,
) -> Result<Cursor<'a>, ReadError<'a>> {
    written.clear();
    values.clear();
    values.resize(width, Value::Absent);
    for step in steps {
        let refuse = |fault| ReadError::Fault(&step.name, fault);
        let place = &mut values[step.to];
        if !is_present(step, &mut cursor).map_err(refuse)? {
            *place = Value::Null;
            continue;
        }
        match step.read {
            Read::Long => *place = Value::Int(cursor.long().map_err(refuse)?),
            Read::String => *place = Value::Text(cursor.string().map_err(refuse)?),
            Read::Bytes => *place = Value::Bytes(cursor.bytes().map_err(refuse)?),
            Read::Boolean => *place = Value::Bool(cursor.boolean().map_err(refuse)?),
            Read::Other => {
                let mut moved = cursor;
                match walker.read(step.ty, &mut moved).map_err(refuse)? {
                    Found::Value(value) => *place = value,
                    Found::Written(span) => written.push((step.to, span)),
                }
                cursor = moved;
            }
        }
    }
    Ok(cursor)
}

#[inline(never)]
fn source<'a>(
    steps: &'a [Step<Option<MetaField>>],
    mut cursor: Cursor<'a>,
    walker: &mut Walker<'a, '_>,
    metadata: &mut SourceMetadata<'a>,
) -> Result<Cursor<'a>, ReadError<'a>> {
    for step in steps {
        let refuse = |fault| ReadError::Fault(&step.name, fault);
        if is_present(step, &mut cursor).map_err(refuse)? {
            note(step, step.to, &mut cursor, walker, metadata).map_err(refuse)?;
        }
    }
    Ok(cursor)
}

/// Reads a field that is no part of the row, and keeps it if it is source metadata.
#[inline(always)]
fn note<'a, T>(
    step: &Step<T>,
    meta_field: Option<MetaField>,
    cursor: &mut Cursor<'a>,
    walker: &mut Walker<'a, '_>,
    metadata: &mut SourceMetadata<'a>,
) -> Result<(), Fault> {
    match (step.read, meta_field) {
        (Read::Long, None) => drop(cursor.long()?),
        (Read::String | Read::Bytes, None) => drop(cursor.bytes()?),
        (Read::Long, Some(meta_field)) => metadata[meta_field] = Value::Int(cursor.long()?),
        (Read::String, Some(meta_field)) => metadata[meta_field] = Value::Text(cursor.string()?),
        _ => {
            let mut moved = *cursor;
            let value = walker.skip(step.ty, &mut moved, 1)?;
            meta_field.into_iter().for_each(|meta_field| metadata[meta_field] = value);
            *cursor = moved;
        }
    }
    Ok(())
}

/// Bytes left over are the surest sign of a wrong schema that happened to fit so far.
#[inline(always)]
fn ended(cursor: Cursor<'_>) -> Result<(), ReadError<'static>> {
    if cursor.0.is_empty() { Ok(()) } else { Err(ReadError::Leftover(cursor.0.len())) }
}
