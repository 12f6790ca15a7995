//! One message of a schema, compiled to flat lists of steps.

use protox::prost_reflect::prost_types::field_descriptor_proto::Type;

use super::scalar::{Scalar, primitive};
use super::schema::{Field, FieldType, Message, Schema};
use super::wire::{Raw, SIZED};
use crate::envelope::{self, MemberKind, NestedEnvelope, Role, Structure};
use crate::error::Malformed;
use crate::layout::{self, Layout};
use crate::limits::MAX_NESTING;
use crate::metadata::MetaField;
use crate::types::Kind;
use crate::value::Value;

/// Messages that refer to each other can describe a tree of any size. Past this, parts are untyped VARIANT.
const MAX_KIND_PARTS: usize = 50_000;
const LOST_NULLS: &str = "the Protobuf converter sends NULL as 0, false or an empty string; set its \
    optional.for.nullables to true, and take a snapshot";

pub(super) struct Plan {
    pub is_control: bool,
    pub layout: Layout,
    /// Each goes to its place in the layout.
    pub row: Steps<usize>,
    pub envelope: Option<EnvelopePlan>,
}

pub(super) struct EnvelopePlan {
    pub members: Steps<Role>,
    pub source: Option<Steps<Option<MetaField>>>,
}

/// Reads a message. The steps are in the order of their fields' numbers, as serializers write them.
pub(super) struct Steps<T> {
    pub message: usize,
    pub steps: Vec<Step<T>>,
}

/// Reads one field, whose value goes `to` some place.
pub(super) struct Step<T> {
    /// The tag's bytes, and the bits of two bytes that are the tag's.
    pub tag: u16,
    pub mask: u16,
    pub wire: u8,
    pub read: Read,
    /// What it is when left out, unless `read` is `List`.
    pub absent: Value<'static>,
    pub field: usize,
    pub to: T,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Read {
    Primitive(Type),
    /// Its value is not wanted.
    Skip,
    /// A message that other steps read, as its bytes.
    Block,
    List,
    Other,
}

impl Plan {
    pub fn new(schema: &Schema, id: usize, envelopes: bool) -> Result<Self, Malformed> {
        let message = &schema.messages[id];
        let member = |name: &str| MemberKind::in_schema(message.field(name).is_some());
        let structure = envelope::recognise(&message.name, envelopes, &member);
        let (row, envelope) = match structure {
            Structure::Nested(nested) => {
                EnvelopePlan::new(schema, id, nested).map(|(row, plan)| (row, Some(plan)))?
            }
            _ => (id, None),
        };
        let (mut kinds, fields) = (
            Kinds { schema, parts_left: MAX_KIND_PARTS, enclosing: Vec::new() },
            &schema.messages[row].fields,
        );
        let field = |field: &Field| layout::Field {
            optional: field.has_presence || field.is_repeated,
            ..layout::Field::new(&field.name, kinds.of(field))
        };
        let mut layout = Layout::new(&schema.messages[row].name, fields.iter().map(field).collect());
        // Debezium's `ts_ms` is nullable, so it shows what the converter does with such fields.
        if envelope.is_some() && message.field("ts_ms").is_some_and(|field| !field.has_presence) {
            layout.doubt = Some(LOST_NULLS);
        }
        let row = Steps::new(schema, row, |at, _| (at, None));
        Ok(Self { is_control: structure == Structure::Control, layout, row, envelope })
    }
}

impl EnvelopePlan {
    /// Also gives the message of the images.
    fn new(schema: &Schema, id: usize, envelope: &NestedEnvelope) -> Result<(usize, Self), Malformed> {
        let block = |name| match schema.messages[id].field(name)? {
            &Field { ty: FieldType::Message(id), is_repeated: false, .. } => Some(id),
            _ => None,
        };
        let images = [envelope.after, envelope.before]
            .into_iter()
            .filter(|name| schema.messages[id].field(name).is_some());
        let row = images.map(block).reduce(|after, before| after.filter(|_| after == before)).flatten();
        let row = row.ok_or_else(|| {
            format!("is an envelope whose images are not of one message; {}", envelope.image_advice)
        })?;
        let source = block(envelope.source);
        let members = Steps::new(schema, id, |_, field| match envelope.role(&field.name) {
            Role::Source if source.is_none() => (Role::Other, Some(Read::Skip)),
            role @ (Role::Before | Role::After | Role::Source) => (role, Some(Read::Block)),
            role => (role, (role == Role::Other).then_some(Read::Skip)),
        });
        let source = source.map(|source| {
            Steps::new(schema, source, |_, field| {
                let meta_field = (envelope.source_field)(&field.name);
                (meta_field, meta_field.is_none().then_some(Read::Skip))
            })
        });
        Ok((row, Self { members, source }))
    }
}

impl<T> Steps<T> {
    /// `place` says where a field goes, and how to read it if not as a value.
    fn new(schema: &Schema, message: usize, place: impl Fn(usize, &Field) -> (T, Option<Read>)) -> Self {
        let fields = &schema.messages[message].fields;
        let step = |(at, field): (usize, &Field)| {
            let (to, read) = place(at, field);
            let (read, absent) = match (read, field.ty) {
                (Some(read), _) => (read, Value::Null),
                _ if field.is_repeated => (Read::List, Value::Null),
                (_, FieldType::Scalar(Scalar::Primitive(ty))) if !field.has_presence => {
                    (Read::Primitive(ty), primitive(ty, Raw::ZERO).unwrap_or_default())
                }
                (_, FieldType::Scalar(Scalar::Primitive(ty))) => (Read::Primitive(ty), Value::Null),
                // An enum's zero has a name, which is looked up as a list is.
                _ if !field.has_presence => (Read::List, Value::Null),
                _ => (Read::Other, Value::Null),
            };
            let wire = if field.is_repeated { SIZED } else { field.ty.wire() };
            let (tag, mask) = match field.number << 3 | u64::from(wire) {
                // A later member of a oneof undoes an earlier one, which is left to the plain reader.
                _ if field.oneof.is_some() => (1, 0),
                tag @ ..0x80 => (tag as u16, 0xff),
                tag @ ..0x4000 => (tag as u16 & 0x7f | 0x80 | (tag as u16 >> 7) << 8, 0xffff),
                _ => (1, 0),
            };
            Step { tag, mask, wire, read, absent, field: at, to }
        };
        let mut steps: Vec<_> = fields.iter().enumerate().map(step).collect();
        steps.sort_by_key(|step| fields[step.field].number);
        Self { message, steps }
    }
}

struct Kinds<'a> {
    schema: &'a Schema,
    parts_left: usize,
    /// The messages whose kinds are being made.
    enclosing: Vec<usize>,
}

impl Kinds<'_> {
    fn of(&mut self, field: &Field) -> Kind {
        self.parts_left = self.parts_left.saturating_sub(1);
        let kind = match field.ty {
            FieldType::Message(id) => self.message(id, &self.schema.messages[id]),
            _ => field.kind.clone(),
        };
        match kind {
            Kind::Struct(mut entry) if self.schema.map_entry(field).is_some() => {
                Kind::Map(entry.remove(0).1.into(), entry.remove(0).1.into())
            }
            _ if field.is_repeated => Kind::Array(kind.into()),
            _ => kind,
        }
    }

    fn message(&mut self, id: usize, message: &Message) -> Kind {
        if self.parts_left == 0
            || self.enclosing.len() == MAX_NESTING
            || self.enclosing.contains(&id)
            || message.is_json()
        {
            return Kind::Any;
        }
        self.enclosing.push(id);
        let members = message.fields.iter().map(|field| (field.name.clone(), self.of(field))).collect();
        self.enclosing.pop();
        Kind::Struct(members)
    }
}
