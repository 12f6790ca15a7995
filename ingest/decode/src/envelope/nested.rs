//! Describes an envelope that holds its row images in members of their own.
//!
//! A format reads such a record in one pass, so it must know where each member goes before it starts.

use crate::metadata::MetaField;
use crate::value::Value;

#[derive(Debug)]
pub(crate) struct NestedEnvelope {
    /// Whether a record with these members is this envelope.
    pub matches: fn(Lookup<'_>) -> bool,
    /// A member that it always has, so that most other records need no call of `matches`.
    pub marker: &'static str,
    pub before: &'static str,
    pub after: &'static str,
    pub source: &'static str,
    /// The metadata in a member of the envelope itself, and in a member of `source`.
    pub top_field: fn(&str) -> Option<MetaField>,
    pub source_field: fn(&str) -> Option<MetaField>,
    /// The fix for an image that is not a record.
    pub image_advice: &'static str,
}

/// Finds a record's member by its name.
pub(crate) type Lookup<'a> = &'a dyn Fn(&str) -> MemberKind;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MemberKind {
    Absent,
    /// A schema has it. The other kinds are for records without a schema.
    Declared,
    Text,
    Object,
    Other,
}

/// Where a member of an envelope goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Before,
    After,
    Source,
    Metadata(MetaField),
    Other,
}

impl NestedEnvelope {
    pub fn role(&self, member: &str) -> Role {
        match member {
            _ if member == self.before => Role::Before,
            _ if member == self.after => Role::After,
            _ if member == self.source => Role::Source,
            _ => (self.top_field)(member).map_or(Role::Other, Role::Metadata),
        }
    }
}

/// Each envelope is one `static`.
impl PartialEq for NestedEnvelope {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl MemberKind {
    pub fn in_schema(is_declared: bool) -> Self {
        if is_declared { Self::Declared } else { Self::Absent }
    }

    pub fn of(value: Value<'_>) -> Self {
        match value {
            Value::Absent => Self::Absent,
            Value::Text(_) => Self::Text,
            Value::Nested(text) if text.starts_with('{') => Self::Object,
            _ => Self::Other,
        }
    }
}
