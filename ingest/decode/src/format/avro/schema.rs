//! An Avro schema, parsed: how each type lies on the wire, and what it means.

use std::collections::{HashMap, HashSet};
use std::ops::Index;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;

use crate::error::Malformed;
use crate::limits::MAX_COLUMNS;
use crate::types::{Kind, Unit, describe_connect};

/// A place in [`Types`]. Named types are referred to and never copied, so they may be recursive.
pub(super) type TypeId = usize;

#[derive(Debug, Default)]
pub(super) struct Types(Vec<Type>);

#[derive(Debug)]
pub(super) struct Type {
    pub wire: Wire,
    /// `Any` for what has parts: their kinds are in their own types.
    pub kind: Kind,
    /// The database's name for the type, if the connector propagates it.
    pub source_type: Option<String>,
    /// Whether a value takes no bytes.
    pub is_empty: bool,
}

#[derive(Debug)]
pub(super) enum Wire {
    Null,
    Boolean,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    /// 16 bytes.
    Uuid,
    /// Months, days and milliseconds.
    Duration,
    /// Debezium's `VariableScaleDecimal`: a scale, then the unscaled bytes.
    ScaleAndValue,
    /// Avro's `big-decimal`: bytes that hold the unscaled bytes, then the scale.
    BigDecimal,
    Array(TypeId),
    /// Also Connect's array of key and value, for keys that are not strings.
    Map(TypeId, TypeId),
    Record(Record),
    Union(Vec<TypeId>),
}

#[derive(Debug, Default)]
pub(super) struct Record {
    /// Connect's name for it, else Avro's full name.
    pub name: String,
    pub members: Vec<Member>,
    is_map_entry: bool,
}

#[derive(Debug)]
pub(super) struct Member {
    pub name: String,
    pub ty: TypeId,
    /// Unless null, as `JsonConverter` would write it.
    pub default: Option<String>,
}

impl Index<TypeId> for Types {
    type Output = Type;

    #[inline]
    fn index(&self, id: TypeId) -> &Type {
        &self.0[id]
    }
}

impl Types {
    /// Each of `references` may use the names of those before it.
    pub fn parse(schema: &str, references: &[String]) -> Result<(Self, TypeId), Malformed> {
        let mut parser = Parser::default();
        let mut parse = |text: &str| {
            let json = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            parser.parse(&json, "")
        };
        for reference in references {
            parse(reference).map_err(|why| format!("in one of its references, {why}"))?;
        }
        let root = parse(schema)?;
        Ok((parser.types, root))
    }

    /// A type without its null: the type itself, or the one other branch of a union.
    pub fn present(&self, id: TypeId) -> TypeId {
        let Wire::Union(branches) = &self[id].wire else { return id };
        let mut others = branches.iter().filter(|branch| !matches!(self[**branch].wire, Wire::Null));
        match (others.next(), others.next()) {
            (Some(only), None) => *only,
            _ => id,
        }
    }

    pub fn is_nullable(&self, id: TypeId) -> bool {
        match &self[id].wire {
            Wire::Union(branches) => branches.iter().any(|branch| self.is_nullable(*branch)),
            wire => matches!(wire, Wire::Null),
        }
    }

    pub fn record(&self, id: TypeId) -> Option<&Record> {
        if let Wire::Record(record) = &self[self.present(id)].wire { Some(record) } else { None }
    }
}

impl Record {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }
}

#[derive(Default)]
struct Parser {
    types: Types,
    names: HashMap<String, TypeId>,
}

impl Parser {
    /// Recursion is bounded by `serde_json`'s own limit on nesting.
    fn parse(&mut self, schema: &Json, namespace: &str) -> Result<TypeId, Malformed> {
        let name = match (schema, &schema["type"]) {
            (Json::Array(branches), _) => return self.union(branches, namespace),
            (Json::String(name), _) | (_, Json::String(name)) => name.as_str(),
            (_, inner @ (Json::Object(_) | Json::Array(_))) => return self.parse(inner, namespace),
            _ => return Err("a type is missing".into()),
        };
        let (wire, kind) = match (name, schema.is_object()) {
            ("null", _) => (Wire::Null, Kind::Inferred),
            ("boolean", _) => (Wire::Boolean, Kind::Boolean),
            ("int" | "long", _) => (Wire::Long, Kind::Integer),
            ("float", _) => (Wire::Float, Kind::Float32),
            ("double", _) => (Wire::Double, Kind::Float64),
            ("bytes", _) => (Wire::Bytes, Kind::Bytes),
            ("string", _) => (Wire::String, Kind::Text),
            ("record" | "error", true) => return self.record(schema, namespace),
            ("enum", true) => {
                let text = |symbol: &Json| symbol.as_str().map(str::to_owned);
                let symbols = schema["symbols"].as_array().and_then(|all| all.iter().map(text).collect());
                (Wire::Enum(symbols.ok_or("an enum has no list of symbols")?), Kind::Text)
            }
            ("fixed", true) => {
                let size = schema["size"].as_u64().and_then(|size| size.try_into().ok());
                (Wire::Fixed(size.ok_or("a fixed type has no size")?), Kind::Bytes)
            }
            ("array", true) => {
                let items = self.parse(&schema["items"], namespace)?;
                match &self.types[items].wire {
                    Wire::Record(Record { is_map_entry: true, members, .. }) => {
                        (Wire::Map(members[0].ty, members[1].ty), Kind::Any)
                    }
                    _ => (Wire::Array(items), Kind::Any),
                }
            }
            ("map", true) => {
                let keys = self.add(Wire::String, Kind::Text);
                (Wire::Map(keys, self.parse(&schema["values"], namespace)?), Kind::Any)
            }
            _ => {
                let known = self.names.get(&full_name(name, namespace)).or(self.names.get(name));
                return known.copied().ok_or_else(|| Malformed(format!("the type `{name}` is not defined")));
            }
        };
        let (wire, kind) = logical(schema, wire, kind);
        let id = self.add(wire, kind);
        self.describe(id, schema);
        if matches!(name, "enum" | "fixed") {
            self.define(id, schema, namespace)?;
        }
        Ok(id)
    }

    fn union(&mut self, branches: &[Json], namespace: &str) -> Result<TypeId, Malformed> {
        let branches: Vec<_> =
            branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_, _>>()?;
        if branches.iter().any(|branch| matches!(self.types[*branch].wire, Wire::Union(_))) {
            return Err("a union holds another union".into());
        }
        let nulls = branches.iter().filter(|branch| matches!(self.types[**branch].wire, Wire::Null));
        if nulls.count() > 1 || branches.iter().collect::<HashSet<_>>().len() < branches.len() {
            return Err("a union has one type twice".into());
        }
        Ok(self.add(Wire::Union(branches), Kind::Any))
    }

    fn record(&mut self, schema: &Json, namespace: &str) -> Result<TypeId, Malformed> {
        // Defined before its fields are read, since they may refer to it.
        let id = self.add(Wire::Record(Record::default()), Kind::Any);
        let full_name = self.define(id, schema, namespace)?;
        let namespace = full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let fields = schema["fields"].as_array().ok_or_else(|| format!("`{full_name}` has no fields"))?;
        if fields.len() > MAX_COLUMNS {
            return Err(Malformed(format!("`{full_name}` has more than {MAX_COLUMNS} fields")));
        }
        let (mut members, mut names) = (Vec::new(), HashSet::new());
        for field in fields {
            let name =
                field["name"].as_str().ok_or_else(|| format!("a field of `{full_name}` has no name"))?;
            if !names.insert(name) {
                return Err(Malformed(format!("`{full_name}` has the field `{name}` twice")));
            }
            let ty = self.parse(&field["type"], namespace).map_err(|why| format!("in `{name}`, {why}"))?;
            members.push(Member { name: name.into(), ty, default: self.default_of(ty, &field["default"]) });
        }

        let name = schema["connect.name"].as_str().unwrap_or(&full_name).to_owned();
        let has = |names: [&str; 2]| members.iter().map(|member| member.name.as_str()).eq(names);
        let is_map_entry = has(["key", "value"])
            && (full_name == "io.confluent.connect.avro.MapEntry"
                || schema["connect.internal.type"] == "MapEntry");
        let is_decimal = has(["scale", "value"])
            && matches!(
                (&self.types[members[0].ty].wire, &self.types[members[1].ty].wire),
                (Wire::Long, Wire::Bytes)
            )
            && Kind::Struct(Vec::new()).with_logical_type(&name, |_| None) == Kind::VariableDecimal;
        let is_empty = members.iter().all(|member| self.types[member.ty].is_empty);
        let (wire, kind) = match is_decimal {
            true => (Wire::ScaleAndValue, Kind::VariableDecimal),
            false => (Wire::Record(Record { name, members, is_map_entry }), Kind::Any),
        };
        self.types.0[id] = Type { wire, kind, source_type: None, is_empty };
        self.describe(id, schema);
        Ok(id)
    }

    fn add(&mut self, wire: Wire, kind: Kind) -> TypeId {
        let is_empty = matches!(wire, Wire::Null | Wire::Fixed(0));
        self.types.0.push(Type { wire, kind, source_type: None, is_empty });
        self.types.0.len() - 1
    }

    fn describe(&mut self, id: TypeId, schema: &Json) {
        let ty = &mut self.types.0[id];
        // Optional items are a union with null.
        let items = schema["items"].get(1).unwrap_or(&schema["items"]);
        let items = ["connect.type", "connect.name"].map(|key| items[key].as_str());
        let described = describe_connect(&ty.kind, items, |name| parameter(schema, name));
        ty.source_type = Some(described).filter(|described| *described != ty.kind.to_string());
    }

    /// Returns the full name. References may define a name again, and then the last counts.
    fn define(&mut self, id: TypeId, schema: &Json, enclosing: &str) -> Result<String, Malformed> {
        let name = schema["name"].as_str().ok_or("a record, enum or fixed type has no name")?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(enclosing));
        self.names.insert(name.clone(), id);
        Ok(name)
    }

    fn default_of(&self, ty: TypeId, default: &Json) -> Option<String> {
        match (default, &self.types[self.types.present(ty)].wire) {
            (Json::Null, _) => None,
            // Avro writes a byte as the character of that code.
            (Json::String(text), Wire::Bytes | Wire::Fixed(_)) => {
                let bytes: Vec<u8> = text.chars().map(|code| code as u8).collect();
                Some(format!("\"{}\"", STANDARD.encode(bytes)))
            }
            _ => Some(default.to_string()),
        }
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    match namespace.is_empty() || name.contains('.') {
        true => name.trim_start_matches('.').into(),
        false => format!("{namespace}.{name}"),
    }
}

fn parameter<'a>(schema: &'a Json, name: &str) -> Option<&'a str> {
    schema["connect.parameters"][name].as_str()
}

/// Connect's name comes first, so that a column has the type that it would have in JSON.
/// As Avro requires, a logical type that is unknown or misplaced changes nothing.
fn logical(schema: &Json, wire: Wire, plain: Kind) -> (Wire, Kind) {
    let connect_name = schema["connect.name"].as_str().unwrap_or_default();
    let kind = plain.clone().with_logical_type(connect_name, |name| parameter(schema, name));
    if kind != plain {
        return (wire, kind);
    }
    let kind = match (schema["logicalType"].as_str().unwrap_or_default(), &wire) {
        ("decimal", Wire::Bytes | Wire::Fixed(_)) => decimal(schema).unwrap_or(plain),
        ("big-decimal", Wire::Bytes) => return (Wire::BigDecimal, Kind::VariableDecimal),
        ("uuid", Wire::Fixed(16)) => return (Wire::Uuid, Kind::Text),
        ("duration", Wire::Fixed(12)) => return (Wire::Duration, Kind::Any),
        ("date", Wire::Long) => Kind::Date,
        ("time-millis", Wire::Long) => Kind::Time(Unit::Milli),
        ("time-micros", Wire::Long) => Kind::Time(Unit::Micro),
        ("timestamp-millis", Wire::Long) => Kind::ZonedTimestamp(Unit::Milli),
        ("timestamp-micros", Wire::Long) => Kind::ZonedTimestamp(Unit::Micro),
        ("timestamp-nanos", Wire::Long) => Kind::ZonedTimestamp(Unit::Nano),
        ("local-timestamp-millis", Wire::Long) => Kind::Timestamp(Unit::Milli),
        ("local-timestamp-micros", Wire::Long) => Kind::Timestamp(Unit::Micro),
        ("local-timestamp-nanos", Wire::Long) => Kind::Timestamp(Unit::Nano),
        _ => plain,
    };
    (wire, kind)
}

fn decimal(schema: &Json) -> Option<Kind> {
    let precision = u32::try_from(schema["precision"].as_u64()?).ok()?;
    let scale = i32::try_from(schema.get("scale").map_or(Some(0), Json::as_u64)?).ok()?;
    (precision >= scale.unsigned_abs().max(1)).then_some(Kind::Decimal {
        scale,
        precision: Some(precision),
        digits: false,
    })
}
