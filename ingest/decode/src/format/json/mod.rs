//! JSON from Connect's `JsonConverter`, with and without schemas.
//!
//! [`plain`] reads anything, with `serde_json`, and records what it saw in a template. [`fast`] reads
//! records that a template predicts, and declines all else, errors included.

mod fast;
mod input;
pub(super) mod json_schema;
mod plain;
mod schema;
mod tail;
mod template;

pub(crate) use self::input::Input;
use self::template::{Found, Templates};
use super::reader::{ReaderSettings, Values};
use crate::envelope::Message;
use crate::error::{DecodeError, Malformed, bad_record};
use crate::layout::{RecordKey, Row};
use crate::value::Value;

/// Reads either a partition's keys or its values.
#[derive(Default)]
pub(crate) struct Reader {
    templates: Templates,
    /// How many records the plain reader has had to take.
    pub unpredicted: u64,
}

impl Reader {
    #[inline]
    pub fn value<'a, 'b>(
        &'b mut self,
        mut input: Input<'a>,
        settings: &ReaderSettings,
        values: &'b mut Values<'a>,
    ) -> Result<Message<'b>, DecodeError> {
        let found = self.read(&mut input, settings, values).map_err(|why| bad_record("value", why))?;
        Ok(match found {
            Found::Null => Message::Tombstone,
            Found::Control => Message::Control,
            Found::Bare => {
                Message::Bare(Row { layout: &self.templates.recent[0].row.layout, values: &values.after })
            }
            Found::Envelope { has_before, has_after } => Message::Envelope {
                layout: &self.templates.recent[0].row.layout,
                before: has_before.then_some(&values.before),
                after: has_after.then_some(&values.after),
                metadata: &values.metadata,
            },
        })
    }

    #[inline]
    pub fn key<'a, 'b>(
        &'b mut self,
        input: &mut Input<'a>,
        settings: &ReaderSettings,
        values: &'b mut Values<'a>,
    ) -> RecordKey<'b> {
        let mut found = self.read(input, settings, values);
        // A key is the fields that this record has, not all that earlier ones had.
        if found == Ok(Found::Bare) && values.after.iter().any(|value| matches!(value, Value::Absent)) {
            self.templates.recent.remove(0);
            found = self.read(input, settings, values);
        }
        match found {
            Ok(Found::Bare) if !values.after.is_empty() => {
                RecordKey::Fields(Row { layout: &self.templates.recent[0].row.layout, values: &values.after })
            }
            Ok(Found::Null | Found::Bare) => RecordKey::Null,
            _ => RecordKey::Opaque,
        }
    }

    /// Forgets the fields that the last record brought, if it was refused.
    #[inline]
    pub fn end_record(&mut self, is_accepted: bool) {
        if let Some(fields) = self.templates.grown_from.take()
            && !is_accepted
            && let Some(template) = self.templates.recent.first_mut()
        {
            template.row.truncate(fields);
        }
    }

    #[inline]
    fn read<'a>(
        &mut self,
        input: &mut Input<'a>,
        settings: &ReaderSettings,
        values: &mut Values<'a>,
    ) -> Result<Found, Malformed> {
        if settings.fast_paths {
            for at in 0..self.templates.recent.len() {
                if let Some(found) =
                    fast::read(&mut self.templates.recent[at], settings.envelopes, input, values)
                {
                    if at > 0 {
                        self.templates.recent[..=at].rotate_right(1);
                    }
                    return Ok(found);
                }
            }
        }
        self.unpredicted += 1;
        plain::read(&mut self.templates, settings.envelopes, input, values)
    }
}
