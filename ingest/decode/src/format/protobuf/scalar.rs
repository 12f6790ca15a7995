//! The types that make one value: Protobuf's own, and the messages that stand for a decimal, a date or a time.

use std::fmt::Write;

use protox::prost_reflect::prost_types::field_descriptor_proto::Type;

use super::wire::{Cursor, FIXED32, FIXED64, Fault, Raw, SIZED, VARINT, unzigzag};
use crate::types::{Instant, Kind, Unit, number, time};
use crate::value::Value;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Scalar {
    Primitive(Type),
    /// A message with the value as its one field, such as `google.protobuf.Int32Value`.
    Wrapper(Type),
    /// Confluent's: the unscaled bytes, a precision and a scale. Has the schema's scale.
    Decimal(Option<i32>),
    /// Debezium's `VariableScaleDecimal`: a scale, then the unscaled bytes.
    ScaleAndValue,
    /// AWS Glue's decimal: units and billionths.
    Units,
    Date,
    TimeOfDay,
    Timestamp,
}

impl Scalar {
    /// Registries do not store the files that define these messages, so they are known by name.
    pub fn well_known(full_name: &str) -> Option<(Self, Kind)> {
        let wrapper = |ty| (Self::Wrapper(ty), kind_of(ty));
        Some(match full_name {
            "google.protobuf.DoubleValue" => wrapper(Type::Double),
            "google.protobuf.FloatValue" => wrapper(Type::Float),
            "google.protobuf.Int64Value" => wrapper(Type::Int64),
            "google.protobuf.UInt64Value" => wrapper(Type::Uint64),
            "google.protobuf.Int32Value" => wrapper(Type::Int32),
            "google.protobuf.UInt32Value" => wrapper(Type::Uint32),
            "google.protobuf.BoolValue" => wrapper(Type::Bool),
            "google.protobuf.StringValue" => wrapper(Type::String),
            "google.protobuf.BytesValue" => wrapper(Type::Bytes),
            // Connect's `Timestamp`, which has no zone.
            "google.protobuf.Timestamp" => (Self::Timestamp, Kind::Timestamp(Unit::Micro)),
            "google.type.Date" => (Self::Date, Kind::Date),
            "google.type.TimeOfDay" => (Self::TimeOfDay, Kind::Time(Unit::Nano)),
            "google.type.Decimal" => (Self::Wrapper(Type::String), Kind::VariableDecimal),
            "confluent.type.Decimal" => (Self::Decimal(None), Kind::VariableDecimal),
            "additionalTypes.Decimal" => (Self::Units, Kind::VariableDecimal),
            _ => return None,
        })
    }

    pub fn wire(self) -> u8 {
        match self {
            Self::Primitive(Type::Double | Type::Fixed64 | Type::Sfixed64) => FIXED64,
            Self::Primitive(Type::Float | Type::Fixed32 | Type::Sfixed32) => FIXED32,
            Self::Primitive(Type::String | Type::Bytes) => SIZED,
            Self::Primitive(_) => VARINT,
            _ => SIZED,
        }
    }

    /// `None` if the value is text that has been appended to `out`.
    #[inline]
    pub fn read<'a>(self, raw: Raw<'a>, out: &mut String) -> Result<Option<Value<'a>>, Fault> {
        let int = |raw: Raw<'_>| raw.bits() as i32;
        let unscaled = |raw: Raw<'a>| if raw.bytes().is_empty() { &[0] } else { raw.bytes() };
        let _ = match self {
            Self::Primitive(ty) => return primitive(ty, raw).map(Some),
            Self::Wrapper(ty) => {
                let [value] = parts(raw, [Self::Primitive(ty).wire()])?;
                return primitive(ty, value).map(Some);
            }
            Self::Decimal(usual) => {
                let [value, _, scale] = parts(raw, [SIZED, VARINT, VARINT])?;
                let (value, scale) = (unscaled(value), int(scale));
                return Ok(Some(if usual == Some(scale) {
                    Value::Bytes(value)
                } else {
                    Value::Scaled(value, scale)
                }));
            }
            Self::ScaleAndValue => {
                let [scale, value] = parts(raw, [VARINT, SIZED])?;
                return Ok(Some(Value::Scaled(unscaled(value), int(scale))));
            }
            Self::Units => {
                let [units, billionths, ..] = parts(raw, [VARINT; 4])?;
                let (mut digits, units) = (String::new(), i128::from(units.bits() as i64));
                number::write_decimal(units * 1_000_000_000 + i128::from(int(billionths)), 9, &mut digits);
                out.write_str(number::trim_fraction(&digits))
            }
            // What is no real date or time is written out, and lands in `__RESCUED`.
            Self::Date => {
                let [year, month, day] = parts(raw, [VARINT; 3])?.map(int);
                let narrow = || {
                    Some((
                        year.try_into().ok().filter(|year| *year > 0)?,
                        month.try_into().ok()?,
                        day.try_into().ok()?,
                    ))
                };
                match narrow().and_then(|(year, month, day)| jiff::civil::Date::new(year, month, day).ok()) {
                    Some(date) => return Ok(Some(Value::Int(time::days_since_epoch(date)))),
                    None => write!(out, "year {year}, month {month}, day {day}"),
                }
            }
            Self::TimeOfDay => match parts(raw, [VARINT; 4])?.map(|part| i64::from(int(part))) {
                [hours @ 0..=24, minutes @ 0..60, seconds @ 0..60, nanos @ 0..1_000_000_000] => {
                    return Ok(Some(Value::Int(
                        ((hours * 60 + minutes) * 60 + seconds) * 1_000_000_000 + nanos,
                    )));
                }
                [hours, minutes, seconds, nanos] => {
                    write!(out, "{hours} h {minutes} min {seconds} s {nanos} ns")
                }
            },
            Self::Timestamp => {
                let [seconds, nanos] = parts(raw, [VARINT; 2])?;
                let (seconds, nanos) = (seconds.bits() as i64, int(nanos));
                match Instant::new(seconds, nanos as u32, None)
                    .filter(|_| (0..1_000_000_000).contains(&nanos))
                {
                    Some(_) if nanos % 1000 == 0 => {
                        return Ok(Some(Value::Int(seconds * 1_000_000 + i64::from(nanos / 1000))));
                    }
                    Some(instant) => {
                        instant.write(out);
                        Ok(())
                    }
                    None => write!(out, "{seconds} s {nanos} ns"),
                }
            }
        };
        Ok(None)
    }
}

pub(super) fn kind_of(ty: Type) -> Kind {
    match ty {
        Type::Double => Kind::Float64,
        Type::Float => Kind::Float32,
        Type::Uint64 | Type::Fixed64 => Kind::Unsigned,
        Type::Bool => Kind::Boolean,
        Type::String => Kind::Text,
        Type::Bytes => Kind::Bytes,
        _ => Kind::Integer,
    }
}

#[inline(always)]
pub(super) fn primitive(ty: Type, raw: Raw<'_>) -> Result<Value<'_>, Fault> {
    let bits = raw.bits();
    Ok(match ty {
        Type::String => Value::Text(text(raw.bytes())?),
        Type::Bytes => Value::Bytes(raw.bytes()),
        Type::Bool => Value::Bool(bits != 0),
        Type::Double => Value::Float(f64::from_bits(bits)),
        Type::Float => Value::Float(f32::from_bits(bits as u32).into()),
        Type::Int32 | Type::Sfixed32 => Value::Int((bits as i32).into()),
        Type::Uint32 | Type::Fixed32 => Value::Int((bits as u32).into()),
        Type::Sint32 => Value::Int(unzigzag((bits as u32).into())),
        Type::Sint64 => Value::Int(unzigzag(bits)),
        _ => Value::Int(bits as i64),
    })
}

#[inline(always)]
fn text(bytes: &[u8]) -> Result<&str, Fault> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    simdutf8::basic::from_utf8(bytes).map_err(|_| Fault::NotUtf8)
}

/// The fields of a small message, which are numbered from 1 and have these wire types.
#[inline(always)]
fn parts<const N: usize>(message: Raw<'_>, wires: [u8; N]) -> Result<[Raw<'_>; N], Fault> {
    let (mut cursor, mut parts) = (Cursor(message.bytes()), [Raw::ZERO; N]);
    while !cursor.0.is_empty() {
        let (number, wire) = cursor.tag()?;
        let at = (1..=N as u64)
            .contains(&number)
            .then(|| number as usize - 1)
            .ok_or(Fault::UnknownField(number))?;
        parts[at] = if wire == wires[at] { cursor.raw(wire)? } else { return Err(Fault::WireType(wire)) };
    }
    Ok(parts)
}
