//! A `.proto` file and its references, parsed by `protox`, as messages whose types are resolved.
//!
//! The files are not checked as `protoc` would: registries take schemas that it refuses, and leave out the
//! files that define Confluent's and Glue's options.

use std::collections::HashMap;
use std::sync::LazyLock;

use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use protox::prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
};
use regex::Regex;

use super::scalar::{Scalar, kind_of};
use super::wire::{SIZED, VARINT};
use crate::error::Malformed;
use crate::limits::MAX_COLUMNS;
use crate::types::Kind;

#[derive(Debug, Default)]
pub(super) struct Schema {
    pub messages: Vec<Message>,
    /// The name of each enum's numbers.
    pub enums: Vec<HashMap<i32, String>>,
    /// The top-level messages of the schema's own file.
    pub roots: Vec<usize>,
    /// All of that file's messages by their full names, as AWS Glue counts them.
    pub sorted: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Message {
    /// With its package.
    pub name: String,
    pub fields: Vec<Field>,
    pub by_number: HashMap<u64, usize>,
    /// Without those that `map<…>` makes, which Confluent does not count.
    pub nested: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Field {
    pub name: String,
    pub number: u64,
    pub ty: FieldType,
    /// Of one value. `Any` for a message: its kind is in its fields.
    pub kind: Kind,
    pub is_repeated: bool,
    /// Whether it is null when left out, and not zero.
    pub has_presence: bool,
    pub oneof: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum FieldType {
    Scalar(Scalar),
    Enum(usize),
    Message(usize),
}

impl FieldType {
    pub fn wire(self) -> u8 {
        match self {
            Self::Scalar(scalar) => scalar.wire(),
            Self::Enum(_) => VARINT,
            Self::Message(_) => SIZED,
        }
    }
}

impl Field {
    pub fn is_message(&self) -> bool {
        !matches!(self.ty, FieldType::Enum(_) | FieldType::Scalar(Scalar::Primitive(_)))
    }
}

impl Message {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Whether it stands for JSON, and so is nothing but the one field that it has set.
    pub fn is_json(&self) -> bool {
        matches!(self.name.strip_prefix("google.protobuf."), Some("Struct" | "Value" | "ListValue"))
    }
}

impl Schema {
    /// The message of a map's entries. Confluent's converter writes a map as a plain list of them.
    pub fn map_entry(&self, field: &Field) -> Option<&Message> {
        let (true, FieldType::Message(id)) = (field.is_repeated, field.ty) else { return None };
        let entry = &self.messages[id];
        (entry.name.ends_with("Entry") && entry.fields.iter().map(|it| it.name.as_str()).eq(["key", "value"]))
            .then_some(entry)
    }

    pub fn parse(text: &str, references: &[String]) -> Result<Self, Malformed> {
        let parse = |text: &str| {
            File::from_source("schema.proto", text).map(|file| file.file_descriptor_proto().clone())
        };
        let mut files = vec![parse(text).map_err(|error| error.to_string())?];
        for reference in references {
            files.push(parse(reference).map_err(|error| format!("in one of its references, {error}"))?);
        }
        let mut imports: Vec<_> = files.iter().flat_map(|file| file.dependency.clone()).collect();
        imports.sort_unstable();
        imports.dedup();
        let built_in = imports.iter().filter_map(|name| GoogleFileResolver::new().open_file(name).ok());
        files.extend(built_in.map(|file| file.file_descriptor_proto().clone()));

        let mut names = Names::default();
        for (at, file) in files.iter().enumerate() {
            let roots = names.declare(file, file.package(), &file.message_type, &file.enum_type);
            if at == 0 {
                let Schema { messages, sorted, .. } = &mut names.schema;
                sorted.extend(0..messages.len());
                sorted.sort_by_key(|id| &messages[*id].name);
                names.schema.roots = roots;
            }
        }
        for (id, (descriptor, file)) in names.descriptors.iter().enumerate() {
            let scope = &names.schema.messages[id].name;
            if descriptor.field.len() > MAX_COLUMNS {
                return Err(Malformed(format!("`{scope}` has more than {MAX_COLUMNS} fields")));
            }
            let field = |field| names.field(field, scope, file.syntax() == "proto3");
            let fields: Vec<_> = descriptor.field.iter().map(field).collect::<Result<_, _>>()?;
            let by_number: HashMap<_, _> =
                fields.iter().enumerate().map(|(at, it)| (it.number, at)).collect();
            let by_name: HashMap<_, _> = fields.iter().map(|it| (&it.name, it.number)).collect();
            if by_number.len().min(by_name.len()) < fields.len() {
                return Err(Malformed(format!("`{scope}` has a field's name or number twice")));
            }
            let message = &mut names.schema.messages[id];
            (message.fields, message.by_number) = (fields, by_number);
        }
        Ok(names.schema)
    }
}

#[derive(Default)]
struct Names<'a> {
    schema: Schema,
    types: HashMap<String, FieldType>,
    /// One for each message.
    descriptors: Vec<(&'a DescriptorProto, &'a FileDescriptorProto)>,
}

impl<'a> Names<'a> {
    /// Recursion is bounded by the parser's own limit on nesting.
    fn declare(
        &mut self,
        file: &'a FileDescriptorProto,
        scope: &str,
        messages: &'a [DescriptorProto],
        enums: &[EnumDescriptorProto],
    ) -> Vec<usize> {
        for it in enums {
            self.types.entry(join(scope, it.name())).or_insert(FieldType::Enum(self.schema.enums.len()));
            // Of two names for a number, the first counts.
            self.schema
                .enums
                .push(it.value.iter().rev().map(|value| (value.number(), value.name().into())).collect());
        }
        let mut ids = Vec::new();
        for it in messages {
            let (id, name) = (self.schema.messages.len(), join(scope, it.name()));
            self.types.entry(name.clone()).or_insert(FieldType::Message(id));
            self.schema.messages.push(Message { name: name.clone(), ..Message::default() });
            self.descriptors.push((it, file));
            self.schema.messages[id].nested = self.declare(file, &name, &it.nested_type, &it.enum_type);
            ids.extend(it.options.as_ref().is_none_or(|options| !options.map_entry()).then_some(id));
        }
        ids
    }

    fn field(&self, field: &FieldDescriptorProto, scope: &str, is_proto3: bool) -> Result<Field, Malformed> {
        let name = field.name();
        let (ty, kind) = match &field.type_name {
            _ if field.r#type == Some(Type::Group.into()) => {
                return Err(Malformed(format!("`{name}` is a group")));
            }
            None => (FieldType::Scalar(Scalar::Primitive(field.r#type())), kind_of(field.r#type())),
            Some(ty) => self
                .resolve(ty, scope)
                .ok_or_else(|| format!("in `{name}`, the type `{ty}` is not defined"))?,
        };
        let (ty, kind) = match (ty, parameter(field, "scale")) {
            (FieldType::Scalar(Scalar::Decimal(_)), Some(scale)) => {
                let precision = parameter(field, "precision").and_then(|it| it.try_into().ok());
                (
                    FieldType::Scalar(Scalar::Decimal(Some(scale))),
                    Kind::Decimal { scale, precision, digits: false },
                )
            }
            _ => (ty, kind),
        };
        let mut resolved = Field {
            name: name.into(),
            number: field.number().unsigned_abs().into(),
            ty,
            kind,
            is_repeated: field.label() == Label::Repeated,
            has_presence: !is_proto3 || field.proto3_optional() || field.oneof_index.is_some(),
            oneof: field.oneof_index.filter(|_| !field.proto3_optional()),
        };
        resolved.has_presence |= resolved.is_message();
        Ok(resolved)
    }

    /// Looks from the innermost scope outwards.
    fn resolve(&self, name: &str, scope: &str) -> Option<(FieldType, Kind)> {
        let (name, scope) = name.strip_prefix('.').map_or((name, scope), |absolute| (absolute, ""));
        let outer = scope.rmatch_indices('.').map(|(at, _)| &scope[..at]);
        [scope].into_iter().chain(outer).chain([""]).map(|scope| join(scope, name)).find_map(|name| {
            if let Some((scalar, kind)) = Scalar::well_known(&name) {
                return Some((FieldType::Scalar(scalar), kind));
            }
            Some(match *self.types.get(&name)? {
                FieldType::Message(id) if is_variable_decimal(self.descriptors[id].0) => {
                    (FieldType::Scalar(Scalar::ScaleAndValue), Kind::VariableDecimal)
                }
                ty @ FieldType::Message(_) => (ty, Kind::Any),
                ty => (ty, Kind::Text),
            })
        })
    }
}

fn join(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.into() } else { format!("{scope}.{name}") }
}

fn is_variable_decimal(message: &DescriptorProto) -> bool {
    let fields = message.field.iter().map(|field| (field.number(), field.r#type()));
    message.name() == "VariableScaleDecimal" && fields.eq([(1, Type::Int32), (2, Type::Bytes)])
}

/// A number among the `params` of the option `(confluent.field_meta)`, whose text has spaces between its tokens.
fn parameter(field: &FieldDescriptorProto, name: &str) -> Option<i32> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(key|value) : "([^"]*)" (?:[,;] )?(?:key|value) : "([^"]*)""#).expect("a valid pattern")
    });
    let options = &field.options.as_ref()?.uninterpreted_option;
    let is_meta = |part: &str| part.ends_with("field_meta");
    let metas = options.iter().filter(|option| option.name.first().is_some_and(|it| is_meta(&it.name_part)));
    metas.flat_map(|option| ENTRY.captures_iter(option.aggregate_value())).find_map(|entry| {
        let (key, value) = if &entry[1] == "key" { (&entry[2], &entry[3]) } else { (&entry[3], &entry[2]) };
        (key == name).then(|| value.parse().ok())?
    })
}
