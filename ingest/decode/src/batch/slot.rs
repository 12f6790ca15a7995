//! Where one output column's value comes from, and which builder takes it.

use snowsink_model::{Column, ColumnType};

use super::hash;
use crate::layout::Field;
use crate::mapping::{Input, Rule, Transform};
use crate::types::{Datum, Kind};

/// One output column, or several after a type change: `COL`, `COL__2` and so on.
pub(crate) struct Slot {
    /// More than one where records without a schema spell the name in different cases.
    pub fields: Vec<usize>,
    /// The same field in the Kafka key, for when the row lacks it.
    pub key_field: Option<usize>,
    pub kind: Kind,
    pub transform: Option<Box<Transform>>,
    /// The builder for each [`Class`]. A slot with a type uses the first alone.
    pub builders: [Option<u32>; Class::TYPES.len()],
    pub ty: Option<ColumnType>,
    /// `None` for a column that is no part of `__HASH`.
    pub hash_label: Option<hash::Label>,
    pub is_key: bool,
    pub is_required: bool,
    pub is_encrypted: bool,
    /// Whether its column keeps decimals as text, whose lengths the current state must know.
    pub holds_digits: bool,
    /// The name in Snowflake, before any `__2`.
    pub name: String,
    /// The name as the source or the rule spells it.
    pub spelling: String,
    pub source_name: String,
    pub source_type: String,
}

/// The type inferred from a value that has no schema.
#[derive(Clone, Copy)]
pub(crate) enum Class {
    Text,
    Integer,
    Float,
    Boolean,
    Nested,
    Instant,
    Bytes,
}

impl Class {
    /// The type of each class's column.
    pub const TYPES: [ColumnType; 7] = {
        use ColumnType::{Binary, Boolean, Float, TimestampTz, Varchar, Variant};
        [Varchar, ColumnType::INTEGER, Float, Boolean, Variant, TimestampTz, Binary]
    };

    #[inline(always)]
    pub fn of(datum: &Datum<'_>) -> Self {
        match datum {
            Datum::Int(_) | Datum::Decimal(_, 0) => Self::Integer,
            Datum::Text(_) | Datum::Digits(_) => Self::Text,
            Datum::Float(_) | Datum::Rounded(..) => Self::Float,
            Datum::Bool(_) => Self::Boolean,
            Datum::Timestamp(_) => Self::Instant,
            Datum::Bytes(_) => Self::Bytes,
            _ => Self::Nested,
        }
    }
}

impl Slot {
    pub fn new(spelling: &str, field: &Field, rule: Option<&Rule>) -> Self {
        let (kind, ty) = match rule.and_then(|rule| rule.declared.as_ref()) {
            Some(declared) => field.kind.declared_as(declared),
            None => (field.kind.clone(), field.kind.column_type()),
        };
        let name = Column::name_for(spelling);
        Self {
            fields: Vec::new(),
            key_field: None,
            source_type: if kind == field.kind { field.source_type.clone() } else { kind.to_string() },
            kind,
            transform: None,
            builders: Default::default(),
            ty,
            hash_label: Some(hash::label(&name)),
            is_key: rule.is_some_and(|rule| rule.key),
            is_required: rule.is_some_and(|rule| rule.required),
            is_encrypted: rule.is_some_and(Rule::is_encrypted),
            holds_digits: false,
            name,
            spelling: spelling.into(),
            source_name: field.name.clone(),
        }
    }

    pub fn transformed(mut self, input: Input, rule: &Rule) -> Self {
        if let Some(kind) =
            rule.mask.as_ref().map(|_| &Kind::Text).or(rule.cast.as_ref().map(|cast| &cast.to))
        {
            (self.kind, self.ty) = (kind.clone(), kind.column_type());
        } else if matches!(input, Input::Own(_)) {
            return self;
        }
        self.transform =
            Some(Box::new(Transform { input, mask: rule.mask.clone(), cast: rule.cast.clone() }));
        self
    }

    /// Gives a document's own `id` a column beside the key's. It keeps the type and the mask of its rule.
    pub fn set_apart_from_key(&mut self) {
        for name in [&mut self.spelling, &mut self.source_name] {
            name.insert_str(0, "doc__");
        }
        self.name = Column::name_for(&self.spelling);
        (self.hash_label, self.is_key, self.is_required) = (Some(hash::label(&self.name)), false, false);
    }

    /// Whether each value gives its own type, since no schema or declaration does.
    #[inline]
    pub fn is_inferred(&self) -> bool {
        self.ty.is_none()
    }

    pub fn joins_fields(&self) -> bool {
        self.transform.as_ref().is_some_and(|transform| transform.fields().len() > 1)
    }

    pub fn reads(&self) -> Vec<usize> {
        self.fields
            .iter()
            .copied()
            .chain(self.transform.iter().flat_map(|transform| transform.fields()))
            .collect()
    }
}

pub(crate) fn clash(first: &str, second: &str, column: &str) -> String {
    format!("fields `{first}` and `{second}` would both be column {column}; rename one with `from`")
}
