//! What earlier records looked like: their schema's bytes, and the names in each object in their order.

use std::ops::Range;
use std::sync::Arc;

use super::tail::TailPattern;
use crate::envelope::{self, NestedEnvelope, Role, Structure};
use crate::error::Malformed;
use crate::json_text;
use crate::layout::{Field, Layout};
use crate::limits::MAX_CACHED_SCHEMAS;
use crate::metadata::MetaField;
use crate::simd::{self, BLOCK};
use crate::types::Kind;

/// Of an envelope's and its source block's members, no more than this many are predicted.
const MAX_META_FIELDS: usize = 128;

/// What follows most names in a sparse row.
pub(super) const NULL: &[u8] = b"null,";

#[derive(Default)]
pub(super) struct Templates {
    /// The latest first.
    #[allow(clippy::vec_box, reason = "they are large, and change places")]
    pub recent: Vec<Box<Template>>,
    /// How many fields the first template had before the last record added to them.
    pub grown_from: Option<usize>,
}

/// What a record is. Its layout is that of the first template.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    Null,
    Control,
    Envelope { has_before: bool, has_after: bool },
    Bare,
}

#[derive(Default)]
pub(super) struct Template {
    /// All that comes before the payload, if the schema does. Else only the schema, if there is one.
    pub head: String,
    pub schema: Range<usize>,
    /// The schema, if it is a registry's. The records are then only their payloads.
    pub registered: Option<Arc<str>>,
    pub structure: Structure,
    /// Whether the images are called `before` and `after`, which the fast reader compares as constants.
    pub has_usual_images: bool,
    pub row: Object,
    pub envelope: Object,
    pub roles: Vec<Role>,
    pub source: Object,
    pub source_fields: Vec<Option<MetaField>>,
    pub tail: TailPattern,
}

#[derive(Default)]
pub(super) struct Object {
    pub layout: Layout,
    pub names: Vec<Name>,
    /// The field that came first last time.
    pub first: u32,
    /// Whether a record with these fields could be a wrapper or an envelope instead.
    pub may_be_envelope: bool,
}

/// A member's `"name":`, ready to be compared in one step.
pub(super) struct Name {
    pub text: Box<str>,
    /// As much of `text` and [`NULL`] as fits.
    block: [u8; BLOCK],
    /// The field that followed this one last time.
    pub next: u32,
}

impl Templates {
    pub fn bring_forward(
        &mut self,
        find: impl Fn(&Template) -> bool,
        make: impl FnOnce() -> Result<Template, Malformed>,
    ) -> Result<&mut Template, Malformed> {
        let template = match self.recent.iter().position(|template| find(template)) {
            Some(at) => self.recent.remove(at),
            None => Box::new(make()?),
        };
        self.recent.truncate(MAX_CACHED_SCHEMAS - 1);
        self.recent.insert(0, template);
        Ok(&mut self.recent[0])
    }
}

impl Template {
    pub fn new(structure: Structure, layout: Layout) -> Self {
        let has_usual_images =
            matches!(structure, Structure::Nested(NestedEnvelope { before: "before", after: "after", .. }));
        Self { structure, has_usual_images, row: Object::new(layout), ..Self::default() }
    }

    pub fn learn_envelope_member(&mut self, envelope: &NestedEnvelope, name: &str) -> Role {
        let role = envelope.role(name);
        if self.envelope.learn_meta(name) {
            self.roles.push(role);
        }
        role
    }

    pub fn learn_source_member(&mut self, envelope: &NestedEnvelope, name: &str) -> Option<MetaField> {
        let meta_field = (envelope.source_field)(name);
        if self.source.learn_meta(name) {
            self.source_fields.push(meta_field);
        }
        meta_field
    }
}

impl Object {
    fn new(layout: Layout) -> Self {
        let names =
            layout.fields().iter().enumerate().map(|(at, field)| Name::new(&field.name, at)).collect();
        Self { layout, names, first: 0, may_be_envelope: false }
    }

    /// Adds a field that no schema describes.
    pub fn add(&mut self, name: &str) -> usize {
        let at = self.names.len();
        self.names.push(Name::new(name, at));
        self.may_be_envelope |= name == "payload" || envelope::is_marker(name);
        self.layout.push(Field::new(name, Kind::Inferred));
        at
    }

    fn learn_meta(&mut self, name: &str) -> bool {
        let is_new =
            self.names.len() < MAX_META_FIELDS && name.len() < 256 && self.layout.position(name).is_none();
        if is_new {
            self.add(name);
        }
        is_new
    }

    pub fn truncate(&mut self, fields: usize) {
        self.layout.truncate(fields);
        self.names.truncate(fields);
    }
}

impl Name {
    fn new(name: &str, at: usize) -> Self {
        let mut text = String::new();
        json_text::write_string(name, &mut text);
        text.push(':');
        let mut block = [0; BLOCK];
        block.iter_mut().zip(text.as_bytes().iter().chain(NULL)).for_each(|(place, byte)| *place = *byte);
        Self { text: text.into(), block, next: at as u32 + 1 }
    }

    /// For how many bytes `block` begins with the name and then [`NULL`].
    #[inline(always)]
    pub fn agrees(&self, block: &[u8; BLOCK]) -> usize {
        simd::equal(block, &self.block).trailing_ones() as usize
    }

    #[inline(always)]
    pub fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        bytes.get(at..).is_some_and(|rest| rest.starts_with(self.text.as_bytes()))
    }
}
