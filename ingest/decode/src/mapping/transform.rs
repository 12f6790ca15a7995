//! A mapped column's value: read or concatenated, then hashed, encrypted or cast.

use std::sync::Arc;

use super::cast::Cast;
use super::mask::Mask;
use crate::error::DecodeError;
use crate::json_text::{self, Items};
use crate::types::{Converter, Datum, Kind, Placeholder};
use crate::value::Value;

pub(crate) struct Transform {
    pub input: Input,
    pub mask: Option<Arc<Mask>>,
    pub cast: Option<Cast>,
}

pub(crate) enum Input {
    /// The value of the column's own field.
    Own(Kind),
    Path(FieldPath),
    Pieces(Vec<Piece>),
}

pub(crate) enum Piece {
    Constant(String),
    Path(FieldPath),
}

/// A path, tied to a layout.
pub(crate) struct FieldPath {
    /// `None` if the layout has no such field.
    pub field: Option<usize>,
    root: Kind,
    steps: Vec<String>,
    pub leaf: Kind,
}

#[derive(Default)]
pub(crate) struct Buffers {
    pub(super) converters: [Converter; 3],
    pub(super) text: String,
    cast: Converter,
    joined: String,
    fingerprint: [u8; 32],
}

impl FieldPath {
    pub fn new(path: &str, field: Option<(usize, Kind)>) -> Self {
        let steps: Vec<String> = path.split('|').skip(1).map(str::to_owned).collect();
        let (field, root) = field.map_or((None, Kind::Inferred), |(at, kind)| (Some(at), kind));
        let leaf = steps.iter().fold(&root, |kind, step| match kind {
            Kind::Array(inner) | Kind::Map(_, inner) => inner,
            Kind::Struct(fields) => {
                fields.iter().find(|(name, _)| name == step).map_or(&Kind::Inferred, |(_, kind)| kind)
            }
            _ => &Kind::Inferred,
        });
        // The steps go through VARIANT text, where these have their decoded spelling.
        let leaf = match *leaf {
            _ if steps.is_empty() => root.clone(),
            Kind::Decimal { scale, precision, .. } => Kind::Decimal { scale, precision, digits: true },
            Kind::Bytes | Kind::Bits => Kind::Text,
            Kind::Json | Kind::Array(_) | Kind::Map(..) | Kind::Struct(_) => Kind::Any,
            _ => leaf.clone(),
        };
        Self { field, root, steps, leaf }
    }

    pub(super) fn read<'a>(
        &self,
        values: &[Value<'a>],
        placeholder: &Placeholder,
        converters: &'a mut [Converter; 3],
    ) -> Datum<'a> {
        let [outer, parsed, inner] = converters;
        let value = self.field.map_or(Value::Absent, |at| values[at]);
        if self.steps.is_empty() {
            return outer.decode(&self.leaf, value, placeholder);
        }
        // Without a schema, a JSON column is only a string.
        let root = match outer.decode(&self.root, value, placeholder) {
            Datum::Text(text) => parsed.decode(&Kind::Json, Value::Text(text), placeholder),
            datum => datum,
        };
        let document = match root {
            Datum::Json { text, .. } => json_text::classify(text.trim_ascii()),
            Datum::Unchanged => return Datum::Unchanged,
            _ => return Datum::Null,
        };
        let leaf = self.steps.iter().fold(document, |value, step| match (value, step.parse()) {
            (Value::Nested(text), _) if text.starts_with('{') => json_text::member(text, step),
            (Value::Nested(text), Ok(index)) => Items::new(text).nth(index).unwrap_or_default().1,
            _ => Value::Absent,
        });
        inner.decode(&self.leaf, leaf, Placeholder::none())
    }
}

impl Transform {
    /// The fields that it reads, apart from its own.
    pub fn fields(&self) -> Vec<usize> {
        let field = |piece: &Piece| if let Piece::Path(path) = piece { path.field } else { None };
        match &self.input {
            Input::Own(_) => Vec::new(),
            Input::Path(path) => path.field.into_iter().collect(),
            Input::Pieces(pieces) => pieces.iter().filter_map(field).collect(),
        }
    }

    /// The value to store, and what stands for it in `__HASH`.
    pub fn apply<'a>(
        &self,
        own: Value<'a>,
        values: &[Value<'a>],
        placeholder: &Placeholder,
        buffers: &'a mut Buffers,
    ) -> Result<(Datum<'a>, Datum<'a>), DecodeError> {
        let Buffers { converters, text, cast: converter, joined, fingerprint } = buffers;
        let datum = match &self.input {
            Input::Own(kind) => converters[0].decode(kind, own, placeholder),
            Input::Path(path) => path.read(values, placeholder, converters),
            Input::Pieces(pieces) => join(pieces, values, placeholder, converters, joined),
        };
        let datum = match (datum, &self.mask, &self.cast) {
            (Datum::Null | Datum::Unchanged, ..) | (_, None, None) => datum,
            (_, None, Some(cast)) => cast.apply(datum, text, converter),
            (_, Some(mask), _) => {
                text.clear();
                datum.write_text(text);
                mask.apply(text, fingerprint).map_err(|error| {
                    DecodeError::StopTable(format!("OpenSSL could not hash or encrypt a value: {error}"))
                })?;
                if mask.encrypts() {
                    return Ok((Datum::Text(text), Datum::Bytes(fingerprint)));
                }
                Datum::Text(text)
            }
        };
        Ok((datum, datum))
    }
}

/// A null adds nothing. If every path is null, so is the result.
fn join<'a>(
    pieces: &[Piece],
    values: &[Value<'_>],
    placeholder: &Placeholder,
    converters: &mut [Converter; 3],
    out: &'a mut String,
) -> Datum<'a> {
    out.clear();
    let (mut paths, mut nulls) = (0, 0);
    for piece in pieces {
        match piece {
            Piece::Constant(text) => out.push_str(text),
            Piece::Path(path) => {
                paths += 1;
                match path.read(values, placeholder, converters) {
                    Datum::Unchanged => return Datum::Unchanged,
                    Datum::Null => nulls += 1,
                    datum => datum.write_text(out),
                }
            }
        }
    }
    if paths > 0 && nulls == paths { Datum::Null } else { Datum::Text(out) }
}
