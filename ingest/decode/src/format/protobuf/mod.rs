//! Protobuf, with schemas from a registry. A schema is parsed (`schema`), and each message that records use is
//! compiled (`plan`) and followed (`read`). A body begins by saying which message it is.

mod plan;
mod read;
mod scalar;
mod schema;
mod walk;
mod wire;

use std::iter::once;
use std::sync::Arc;

use self::plan::Plan;
use self::read::Written;
use self::scalar::Scalar;
use self::schema::Schema;
use self::walk::{Entries, FieldFault, Walker};
use self::wire::{Cursor, unzigzag};
use super::reader::{BinaryReader, BinarySchema, ReadKey, ReaderSettings, Values};
use crate::envelope::Message;
use crate::error::Malformed;
use crate::layout::{RecordKey, Row};
use crate::limits::MAX_CACHED_SCHEMAS;
use crate::schema_id::SchemaId;
use crate::types::Scratch;

pub(super) fn compile(schema: &str, references: &[String]) -> Result<Arc<dyn BinarySchema>, Malformed> {
    let schema =
        Schema::parse(schema, references).map_err(|why| format!("cannot be read as Protobuf: {why}"))?;
    Ok(Arc::new(schema))
}

/// How Apicurio names a message: with a small message of its own, after that one's length.
pub(super) fn name_prefix(name: &[u8]) -> Vec<u8> {
    let len = name.len().min(125) as u8;
    [&[len + 2, 0x0a, len], name].concat()
}

struct Reader {
    schema: Arc<Schema>,
    id: SchemaId,
    settings: ReaderSettings,
    /// By message, the latest first.
    plans: Vec<(usize, Plan)>,
    text: String,
    scratch: Scratch,
    written: Written,
}

impl BinarySchema for Schema {
    fn reader(self: Arc<Self>, id: SchemaId, settings: ReaderSettings) -> Box<dyn BinaryReader> {
        let (plans, text, scratch, written) = Default::default();
        Box::new(Reader { schema: self, id, settings, plans, text, scratch, written })
    }
}

impl Reader {
    /// Which message a body is, and its bytes.
    #[inline]
    fn message<'a>(&self, body: &'a [u8]) -> Result<(usize, &'a [u8]), Malformed> {
        let Schema { messages, roots, sorted, .. } = &*self.schema;
        let mut cursor = Cursor(body);
        let mut find = || {
            let first = cursor.varint().ok()?;
            if matches!(self.id, SchemaId::Glue(_)) {
                return sorted.get(usize::try_from(first).ok()?).copied();
            }
            if first == 0 {
                return roots.first().copied();
            }
            let named = |id: &usize| {
                let prefix = name_prefix(messages[*id].name.rsplit('.').next()?.as_bytes());
                Some((*id, body.strip_prefix(&prefix[..])?))
            };
            if let Some((id, rest)) =
                cursor.0.starts_with(&[0x0a]).then(|| roots.iter().chain(sorted).find_map(named)).flatten()
            {
                cursor.0 = rest;
                return Some(id);
            }
            // Confluent's: a count, and that many places, each among the messages inside the last.
            (0..unzigzag(first)).try_fold(None, |outer: Option<usize>, _| {
                let place = usize::try_from(unzigzag(cursor.varint().ok()?)).ok()?;
                outer.map_or(roots, |outer| &messages[outer].nested).get(place).copied().map(Some)
            })?
        };
        let id = find()
            .ok_or_else(|| describe(self.id, "it does not begin with the index of one of its messages"))?;
        Ok((id, cursor.0))
    }

    #[inline]
    fn read<'a, 'b>(
        &'a mut self,
        message: usize,
        body: &'a [u8],
        values: &'b mut Values<'a>,
    ) -> Result<Message<'b>, Malformed> {
        let Self { schema, id, settings, plans, text, scratch, written } = self;
        match plans.iter().position(|(known, _)| *known == message) {
            Some(at) => plans[..=at].rotate_right(1),
            None => {
                let plan = Plan::new(schema, message, settings.envelopes)
                    .map_err(|why| format!("of schema {id} {why}"))?;
                plans.truncate(MAX_CACHED_SCHEMAS - 1);
                plans.insert(0, (message, plan));
            }
        }
        let plan = &plans[0].1;
        if plan.is_control {
            return Ok(Message::Control);
        }
        let fast = settings.fast_paths.then(|| {
            plan.read::<true>(body, &mut Walker::new(schema, body.len(), text, scratch), values, written)
        });
        let [has_after, has_before] = match fast {
            Some(Ok(images)) => images,
            _ => plan
                .read::<false>(body, &mut Walker::new(schema, body.len(), text, scratch), values, written)
                .map_err(|why| in_field(*id, why))?,
        };
        let Values { after, before, metadata } = values;
        for (values, written) in [&mut *after, &mut *before].into_iter().zip(written) {
            written.iter().for_each(|(at, span)| values[*at] = span.value(text));
        }
        let layout = &plan.layout;
        Ok(match plan.envelope {
            None => Message::Bare(Row { layout, values: after }),
            Some(_) => Message::Envelope {
                layout,
                before: has_before.then_some(before),
                after: has_after.then_some(after),
                metadata,
            },
        })
    }

    /// Whether the message is one value, as Confluent's converter writes a string or a number.
    fn is_wrapper(&self, message: usize) -> bool {
        let message = &self.schema.messages[message];
        message.fields.len() == 1
            && matches!(Scalar::well_known(&message.name), Some((Scalar::Wrapper(_), _)))
    }
}

impl BinaryReader for Reader {
    fn value<'a, 'b>(
        &'a mut self,
        body: &'a [u8],
        values: &'b mut Values<'a>,
    ) -> Result<Message<'b>, Malformed> {
        let (message, body) = self.message(body)?;
        if self.is_wrapper(message) {
            return Err(Malformed(format!("of schema {} is one value, so it names no columns", self.id)));
        }
        self.read(message, body, values)
    }

    fn key<'a, 'b>(
        &'a mut self,
        body: &'a [u8],
        values: &'b mut Values<'a>,
    ) -> Result<ReadKey<'b>, Malformed> {
        let (message, body) = self.message(body)?;
        if self.is_wrapper(message) {
            let Self { schema, id, text, scratch, .. } = self;
            let message = &schema.messages[message];
            let entries = Entries::read(message, body).map_err(|why| in_field(*id, why))?;
            let raw = entries.of(0).last().unwrap_or(wire::Raw::ZERO);
            let rendered =
                Walker::new(schema, body.len(), text, scratch).render(&message.fields[0], once(raw), 0);
            rendered.map_err(|fault| in_field(*id, ("", fault)))?;
            return Ok(ReadKey::Single(text.as_bytes()));
        }
        Ok(ReadKey::Record(match self.read(message, body, values)? {
            Message::Bare(row) if !row.values.is_empty() => RecordKey::Fields(row),
            _ => RecordKey::Null,
        }))
    }

    fn release(&mut self) {
        (self.text, self.scratch, self.written) = Default::default();
    }
}

#[cold]
fn in_field(id: SchemaId, (field, fault): FieldFault<'_>) -> Malformed {
    describe(id, &if field.is_empty() { format!("it {fault}") } else { format!("`{field}` {fault}") })
}

#[cold]
fn describe(id: SchemaId, why: &str) -> Malformed {
    Malformed(format!(
        "is not Protobuf of schema {id}: {why}; it is damaged, or was written with another schema"
    ))
}
