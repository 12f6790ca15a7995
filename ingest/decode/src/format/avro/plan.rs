//! A schema compiled to flat lists of steps, once for all the partitions that meet its id.

use super::schema::{Member, Record, TypeId, Types, Wire};
use super::wire::{Cursor, Fault};
use crate::envelope::{self, MemberKind, NestedEnvelope, Role, Structure};
use crate::error::Malformed;
use crate::layout::{Field, Layout};
use crate::limits::MAX_NESTING;
use crate::metadata::MetaField;
use crate::types::Kind;

/// Named types that refer to each other can describe a tree of any size. Past this, parts are untyped VARIANT.
const MAX_KIND_PARTS: usize = 50_000;
/// Each of a union's envelopes is compiled apart, though all may name one wide row.
const MAX_ENVELOPE_FIELDS: usize = 100_000;

#[derive(Debug)]
pub(super) struct Plan {
    pub types: Types,
    /// One for each branch if the schema is a union, as it is for a topic of several event types.
    pub roots: Vec<Root>,
    pub is_union: bool,
}

#[derive(Debug)]
pub(super) enum Root {
    Null,
    Record(Box<RecordPlan>),
    Other(TypeId),
}

#[derive(Debug)]
pub(super) struct RecordPlan {
    pub is_control: bool,
    pub layout: Layout,
    pub steps: Vec<Step<usize>>,
    /// How to read it instead where envelopes are expected, or why that cannot be done.
    pub envelope: Option<Result<EnvelopePlan, Malformed>>,
}

#[derive(Debug)]
pub(super) struct EnvelopePlan {
    pub layout: Layout,
    pub steps: Vec<Step<Part>>,
    /// The first step after both images.
    pub tail_start: usize,
}

/// What a field of an envelope is.
#[derive(Debug)]
pub(super) enum Part {
    Before(Vec<Step<usize>>),
    After(Vec<Step<usize>>),
    Source(Vec<Step<Option<MetaField>>>),
    Other(Option<MetaField>),
}

/// Reads one field, whose value goes `to` some place.
#[derive(Debug)]
pub(super) struct Step<T> {
    optional: Option<Optional>,
    pub read: Read,
    pub ty: TypeId,
    pub to: T,
    pub name: Box<str>,
}

/// A union that only makes a value optional. It is resolved here, and the step's `ty` is the value's type.
#[derive(Debug, Clone, Copy)]
struct Optional {
    /// The branch that has the value. The other, if there are two, is null.
    value: u8,
    branches: u8,
}

/// The common types, which need no look at [`Types`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Read {
    Long,
    String,
    Bytes,
    Boolean,
    Other,
}

impl Plan {
    pub fn compile(schema: &str, references: &[String]) -> Result<Self, Malformed> {
        let (types, root) = Types::parse(schema, references)?;
        let mut compiler =
            Compiler { types: &types, parts_left: MAX_KIND_PARTS, envelope_fields: 0, enclosing: Vec::new() };
        let (branches, is_union) = match &types[root].wire {
            Wire::Union(branches) => (branches.clone(), true),
            _ => (vec![root], false),
        };
        let roots = branches.into_iter().map(|branch| compiler.root(branch)).collect::<Result<_, _>>()?;
        Ok(Self { types, roots, is_union })
    }
}

struct Compiler<'a> {
    types: &'a Types,
    parts_left: usize,
    envelope_fields: usize,
    /// The types whose kinds are being made.
    enclosing: Vec<TypeId>,
}

impl Compiler<'_> {
    fn root(&mut self, ty: TypeId) -> Result<Root, Malformed> {
        let record = match &self.types[ty].wire {
            Wire::Null => return Ok(Root::Null),
            Wire::Record(record) => record,
            _ => return Ok(Root::Other(ty)),
        };
        let member = |name: &str| MemberKind::in_schema(record.member(name).is_some());
        let structure = envelope::recognise(&record.name, true, &member);
        let mut envelope = None;
        if let Structure::Nested(nested) = structure {
            let blocks = [nested.before, nested.after, nested.source]
                .map(|name| self.types.record(record.member(name)?.ty));
            self.envelope_fields += blocks.iter().flatten().map(|block| block.members.len()).sum::<usize>();
            if self.envelope_fields > MAX_ENVELOPE_FIELDS {
                return Err(Malformed(format!(
                    "its envelopes have more than {MAX_ENVELOPE_FIELDS} fields in all"
                )));
            }
            envelope = Some(self.envelope(nested, record));
        }
        let fields = record.members.iter().map(|member| self.field(member)).collect();
        Ok(Root::Record(Box::new(RecordPlan {
            is_control: structure == Structure::Control,
            layout: Layout::new(&record.name, fields),
            steps: record.members.iter().enumerate().map(|(at, member)| self.step(member, at)).collect(),
            envelope,
        })))
    }

    fn envelope(&mut self, envelope: &NestedEnvelope, record: &Record) -> Result<EnvelopePlan, Malformed> {
        let types = self.types;
        let row = [envelope.after, envelope.before]
            .into_iter()
            .find_map(|name| types.record(record.member(name)?.ty));
        let row = row.ok_or_else(|| {
            format!("is an envelope whose `{}` is no record; {}", envelope.after, envelope.image_advice)
        })?;
        let mut layout =
            Layout::new(&row.name, row.members.iter().map(|member| self.field(member)).collect());
        let mut steps = Vec::new();
        for member in &record.members {
            let block = types.record(member.ty);
            let part = match (envelope.role(&member.name), block) {
                (Role::Before, Some(image)) => Part::Before(self.image(image, row, &mut layout)?),
                (Role::After, Some(image)) => Part::After(self.image(image, row, &mut layout)?),
                (Role::Before | Role::After, None) if !matches!(types[member.ty].wire, Wire::Null) => {
                    return Err(Malformed(format!("is an envelope whose `{}` is no record", member.name)));
                }
                (Role::Source, Some(source)) => {
                    let step = |member: &Member| self.step(member, (envelope.source_field)(&member.name));
                    Part::Source(source.members.iter().map(step).collect())
                }
                (Role::Metadata(field), _) => Part::Other(Some(field)),
                _ => Part::Other(None),
            };
            steps.push(self.step(member, part));
        }
        let last_image = steps.iter().rposition(|step| matches!(step.to, Part::Before(_) | Part::After(_)));
        Ok(EnvelopePlan { layout, tail_start: last_image.map_or(0, |at| at + 1), steps })
    }

    /// Debezium gives both images one type. Other producers may not, and then fields match by name.
    fn image(
        &mut self,
        image: &Record,
        row: &Record,
        layout: &mut Layout,
    ) -> Result<Vec<Step<usize>>, Malformed> {
        let mut steps = Vec::new();
        for member in &image.members {
            let at = layout.position(&member.name).unwrap_or(layout.fields().len());
            if !std::ptr::eq(image, row) {
                let field = self.field(member);
                match layout.fields().get(at) {
                    None => layout.push(field),
                    Some(known) if known.kind == field.kind => {}
                    Some(_) => {
                        return Err(Malformed(format!(
                            "is an envelope whose `before` and `after` give `{}` two types",
                            field.name
                        )));
                    }
                }
            }
            steps.push(self.step(member, at));
        }
        Ok(steps)
    }

    fn step<T>(&self, member: &Member, to: T) -> Step<T> {
        let ty = self.types.present(member.ty);
        let optional = match &self.types[member.ty].wire {
            Wire::Union(branches) if ty != member.ty => {
                Some(Optional { value: u8::from(branches[0] != ty), branches: branches.len() as u8 })
            }
            _ => None,
        };
        let read = match self.types[ty].wire {
            Wire::Long => Read::Long,
            Wire::String => Read::String,
            Wire::Bytes => Read::Bytes,
            Wire::Boolean => Read::Boolean,
            _ => Read::Other,
        };
        Step { optional, read, ty, to, name: member.name.as_str().into() }
    }

    fn field(&mut self, member: &Member) -> Field {
        let kind = self.kind(member.ty);
        let source_type = self.types[self.types.present(member.ty)].source_type.clone();
        Field {
            name: member.name.clone(),
            source_type: source_type.unwrap_or_else(|| kind.to_string()),
            kind,
            optional: self.types.is_nullable(member.ty),
            default: member.default.clone(),
        }
    }

    fn kind(&mut self, ty: TypeId) -> Kind {
        let (types, ty) = (self.types, self.types.present(ty));
        self.parts_left = self.parts_left.saturating_sub(1);
        let expands =
            self.parts_left > 0 && self.enclosing.len() < MAX_NESTING && !self.enclosing.contains(&ty);
        self.enclosing.push(ty);
        let kind = match &types[ty].wire {
            Wire::Array(items) if expands => Kind::Array(self.kind(*items).into()),
            Wire::Map(keys, values) if expands => {
                Kind::Map(self.kind(*keys).into(), self.kind(*values).into())
            }
            Wire::Record(record) if expands => Kind::Struct(
                record.members.iter().map(|member| (member.name.clone(), self.kind(member.ty))).collect(),
            ),
            _ => types[ty].kind.clone(),
        };
        self.enclosing.pop();
        kind
    }
}

#[inline(always)]
pub(super) fn is_present<T>(step: &Step<T>, cursor: &mut Cursor<'_>) -> Result<bool, Fault> {
    let Some(Optional { value, branches }) = step.optional else { return Ok(true) };
    if let [byte, rest @ ..] = cursor.0
        && *byte == 2 * value
    {
        cursor.0 = rest;
        return Ok(true);
    }
    match cursor.small()? {
        branch if branch == i64::from(value) => Ok(true),
        branch if (0..i64::from(branches)).contains(&branch) => Ok(false),
        branch => Err(Fault::Branch(branch)),
    }
}
