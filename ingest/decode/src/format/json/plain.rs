//! The plain reader, on `serde_json`. It decides what a record means, and the fast reader is tested against it.
//! Its errors continue "the value …", and never quote the record.

use serde_json::value::RawValue;

use super::input::Input;
use super::schema;
use super::template::{Found, Object, Template, Templates};
use crate::envelope::{self, MemberKind, NestedEnvelope, Role, Structure};
use crate::error::Malformed;
use crate::format::reader::Values;
use crate::json_text::{self, Members};
use crate::layout::Layout;
use crate::limits::{MAX_COLUMNS, MAX_NESTING};
use crate::metadata::SourceMetadata;
use crate::value::Value;

#[cold]
pub(super) fn read<'a>(
    templates: &mut Templates,
    envelopes: bool,
    input: &mut Input<'a>,
    values: &mut Values<'a>,
) -> Result<Found, Malformed> {
    let whole = str::from_utf8(input.whole())
        .map_err(|error| format!("is not JSON: byte {} is not UTF-8", error.valid_up_to()))?;
    let text = whole.strip_prefix('\u{feff}').unwrap_or(whole);
    if json_text::nests_too_deeply(text) {
        return Err(Malformed(format!("has more than {MAX_NESTING} levels of nesting")));
    }
    let text =
        serde_json::from_str::<&RawValue>(text).map_err(|error| format!("is not JSON: {error}"))?.get();
    let Some(top) = object(text, "is")? else { return Ok(Found::Null) };

    let (schema, top) = match (last(&top, "schema"), last(&top, "payload")) {
        (Some(schema), Some(payload)) if top.len() == 2 && (schema == "null" || is_schema(schema)) => {
            let Some(members) = object(payload, "has a payload that is")? else { return Ok(Found::Null) };
            ((schema != "null").then_some((schema, payload)), members)
        }
        _ => (None, top),
    };
    match schema {
        Some((schema, payload)) => {
            let find = |template: &Template| {
                template.head[template.schema.clone()] == *schema
                    && template.registered.is_some() == input.registered.is_some()
            };
            let template = templates.bring_forward(find, || schema::template(schema, envelopes))?;
            template.registered = input.registered.cloned();
            let offset = |part: &str| part.as_ptr().addr() - whole.as_ptr().addr();
            (template.head, template.schema) = match offset(schema) < offset(payload) {
                true => (whole[..offset(payload)].into(), offset(schema)..offset(schema) + schema.len()),
                false => (schema.into(), 0..schema.len()),
            };
        }
        None => {
            let member = |name: &str| last(&top, name).map_or(Value::Absent, json_text::classify);
            let structure = envelope::recognise("", envelopes, &|name| MemberKind::of(member(name)));
            let find = |template: &Template| template.head.is_empty() && template.structure == structure;
            templates.bring_forward(find, || Ok(Template::new(structure, Layout::default())))?;
        }
    }

    let template = &mut *templates.recent[0];
    // Fields that come and go must not fill a layout permanently. The table has its own limit.
    if !template.row.layout.has_schema && template.row.names.len() >= 2 * MAX_COLUMNS {
        template.row.truncate(0);
    }
    templates.grown_from = Some(template.row.names.len());
    match template.structure {
        Structure::Control => Ok(Found::Control),
        Structure::Bare => fill(&mut template.row, &top, &mut values.after).map(|()| Found::Bare),
        Structure::Nested(envelope) => nested(envelope, template, &top, values),
    }
}

fn nested<'a>(
    envelope: &NestedEnvelope,
    template: &mut Template,
    top: &Members<'a>,
    values: &mut Values<'a>,
) -> Result<Found, Malformed> {
    values.metadata = SourceMetadata::default();
    for (name, raw) in top {
        if let Role::Metadata(meta_field) = template.learn_envelope_member(envelope, name) {
            values.metadata[meta_field] = json_text::classify(raw);
        }
    }
    let block =
        |name: &str| object(last(top, name).unwrap_or("null"), &format!("has an envelope whose `{name}` is"));
    for (name, raw) in block(envelope.source)?.unwrap_or_default() {
        if let Some(meta_field) = template.learn_source_member(envelope, &name) {
            values.metadata[meta_field] = json_text::classify(raw);
        }
    }
    let advise = |why: Malformed| format!("{why}; {}", envelope.image_advice);
    let (before, after) = (block(envelope.before).map_err(advise)?, block(envelope.after).map_err(advise)?);
    for (image, values) in [(&after, &mut values.after), (&before, &mut values.before)] {
        fill(&mut template.row, image.as_ref().unwrap_or(&Vec::new()), values)?;
    }
    values.after.resize(template.row.names.len(), Value::Absent);
    Ok(Found::Envelope { has_before: before.is_some(), has_after: after.is_some() })
}

fn fill<'a>(
    object: &mut Object,
    members: &Members<'a>,
    values: &mut Vec<Value<'a>>,
) -> Result<(), Malformed> {
    if members.len() > MAX_COLUMNS {
        return Err(Malformed(format!("has more than {MAX_COLUMNS} fields")));
    }
    values.clear();
    values.resize(object.names.len(), Value::Absent);
    for (name, raw) in members {
        let field = object.layout.position(name).unwrap_or_else(|| object.add(name));
        values.resize(object.names.len(), Value::Absent);
        values[field] = json_text::classify(raw);
    }
    Ok(())
}

/// An event may have fields called `schema` and `payload` of its own.
fn is_schema(raw: &str) -> bool {
    raw.starts_with('{') && matches!(json_text::member(raw, "type"), Value::Text(_))
}

fn last<'a>(members: &Members<'a>, name: &str) -> Option<&'a str> {
    members.iter().rfind(|(known, _)| known == name).map(|(_, raw)| *raw)
}

/// `None` for null.
fn object<'a>(raw: &'a str, subject: &str) -> Result<Option<Members<'a>>, Malformed> {
    match raw.as_bytes().first() {
        Some(b'n') => Ok(None),
        Some(b'{') => json_text::members(raw)
            .map(Some)
            .map_err(|error| Malformed(format!("{subject} an object with a broken name: {error}"))),
        _ => Err(Malformed(format!("{subject} not a JSON object"))),
    }
}
