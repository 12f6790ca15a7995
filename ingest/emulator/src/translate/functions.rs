//! Function calls, and the functions whose types or meaning depend on their arguments or the session.

use std::cmp::Ordering;

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName};

use super::expr::boolean;
use super::{Translator, Typed};
use crate::account::catalog::Kind;
use crate::cursor::{fold, fold_parts};
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::{Decimal, Json, Ty, Value};

/// A call, with its arguments sorted out but not yet translated.
pub(super) struct Call<'a> {
    pub name: String,
    pub arguments: Vec<&'a Expr>,
    pub named: Vec<(String, &'a Expr)>,
    pub star: bool,
}

impl<'a> Call<'a> {
    pub fn of(function: &'a Function) -> Result<Self> {
        match &function.args {
            FunctionArguments::None => Call::new(&function.name, &[]),
            FunctionArguments::List(list) => Call::new(&function.name, &list.args),
            FunctionArguments::Subquery(_) => {
                Err(SqlError::unsupported("a subquery as the argument of a function"))
            }
        }
    }

    pub fn new(name: &ObjectName, arguments: &'a [FunctionArg]) -> Result<Self> {
        let mut call =
            Call { name: fold_parts(name)?.join("."), arguments: Vec::new(), named: Vec::new(), star: false };
        for argument in arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => call.arguments.push(expr),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => call.star = true,
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => {
                    call.named.push((fold(name), expr))
                }
                other => return Err(SqlError::unsupported(format_args!("the argument {other}"))),
            }
        }
        Ok(call)
    }
}

impl Translator<'_> {
    pub(super) fn function(&mut self, function: &Function) -> Result<Typed> {
        let call = Call::of(function)?;
        refuse(!call.named.is_empty() || function.filter.is_some(), &format!("this form of {}", call.name))?;
        if let Some(aggregate) = self.aggregate(&call, function)? {
            return Ok(aggregate);
        }
        let modified = matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        refuse(
            modified || function.over.is_some() || !function.within_group.is_empty(),
            &format!("{} as an aggregate", call.name),
        )?;
        if let Some(dated) = self.date_function(&call)? {
            return Ok(dated);
        }
        let arguments = match (call.name.as_str(), &call.arguments[..], call.star) {
            ("SYSTEM$STREAM_HAS_DATA", [name], false) => return self.stream_has_data(name),
            ("GET_DDL", [kind, name, rest @ ..], false) if rest.len() < 2 => {
                return self.get_ddl(kind, name, rest.first().copied());
            }
            ("OBJECT_CONSTRUCT" | "OBJECT_CONSTRUCT_KEEP_NULL", [], true) => {
                let fields = self.scope()?.fields.iter().filter(|field| !field.hidden);
                fields
                    .flat_map(|field| [Typed::literal(field.name.as_str().into()), field.value.clone()])
                    .collect()
            }
            (name, _, true) => return Err(SqlError::unsupported(format_args!("{name}(*)"))),
            _ => self.exprs(call.arguments.iter().copied())?,
        };
        self.scalar(&call.name, arguments)
    }

    fn stream_has_data(&mut self, name: &Expr) -> Result<Typed> {
        let object = self.object_named_by(name)?;
        let Kind::Stream(stream) = &object.kind else { return Err(object.is_not("STREAM")) };
        let table = self.account.stream_source(&object.name, stream)?;
        let unsignalled = if self.account.has(Quirk::InitialRowsNotSignalled) { object.id } else { 0 };
        let has_data = self.account.count_rows(table.id, stream.cursor.max(unsignalled))? > 0;
        if self.account.count_rows(table.id, stream.cursor)? == 0 {
            self.footprint.empty_streams.push(object.name.clone());
        }
        Ok(Typed::literal(Value::Bool(has_data)))
    }

    pub(super) fn scalar(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        if let (Some(value), []) = (self.session_value(name), &arguments[..]) {
            return Ok(self.cast(Typed::literal(value), Ty::TEXT));
        }
        if let Some(converted) = self.conversion(name, &arguments)? {
            return Ok(converted);
        }
        let integer = |number: i8| Typed::literal(Value::integer(number));
        let null = || Typed::literal(Value::Null);
        match (name, &arguments[..]) {
            ("IFF", [test, a, b]) => self.case(vec![(test.clone(), a.clone())], Some(b.clone())),
            ("NVL2", [test, a, b]) => {
                self.case(vec![(boolean(format!("{} IS NOT NULL", test.sql)), a.clone())], Some(b.clone()))
            }
            ("COALESCE", [_, _, ..]) | ("NVL" | "IFNULL", [_, _]) => self.coalesce(arguments),
            ("ZEROIFNULL", [a]) => self.coalesce(vec![a.clone(), integer(0)]),
            ("NULLIF", [a, b]) => {
                self.case(vec![(self.compare(a.clone(), "=", b.clone())?, null())], Some(a.clone()))
            }
            ("EQUAL_NULL", [a, b]) => self.compare(a.clone(), "IS", b.clone()),
            ("DECODE", [subject, rest @ ..]) if rest.len() > 1 => {
                let (pairs, otherwise) = rest.as_chunks();
                let arm = |[key, result]: &[Typed; 2]| {
                    Ok((self.compare(subject.clone(), "IS", key.clone())?, result.clone()))
                };
                self.case(pairs.iter().map(arm).collect::<Result<_>>()?, otherwise.first().cloned())
            }
            ("GREATEST" | "LEAST" | "GREATEST_IGNORE_NULLS" | "LEAST_IGNORE_NULLS", [_, ..]) => {
                self.extreme(name, arguments)
            }
            ("MOD", [a, b]) => self.arithmetic(a.clone(), '%', b.clone()),
            ("DIV0", [a, b]) => {
                let quotient = self.arithmetic(a.clone(), '/', b.clone())?;
                self.case(vec![(self.compare(b.clone(), "=", integer(0))?, integer(0))], Some(quotient))
            }
            ("ABS" | "SIGN" | "FLOOR" | "CEIL" | "ROUND" | "TRUNC", [a]) => self.rounding(name, a, 0),
            ("ROUND" | "TRUNC", [a, digits]) if let Some(digits @ 0..=37) = digits.whole_number() => {
                self.rounding(name, a, digits as u8)
            }
            ("LENGTH" | "LEN" | "OCTET_LENGTH", [a]) if matches!(a.ty, Ty::Binary(_)) => {
                Ok(self.native_integer(format!("length({})", a.sql)))
            }
            ("REVERSE", [a]) if matches!(a.ty, Ty::Binary(_)) => {
                Ok(self.call(name, vec![a.clone()], a.ty, |mut values| {
                    if let Value::Binary(bytes) = &mut values[0] {
                        bytes.reverse();
                    }
                    Ok(values.remove(0))
                }))
            }
            ("HEX_ENCODE" | "BASE64_ENCODE" | "MD5" | "SHA2", [a]) if !matches!(a.ty, Ty::Binary(_)) => {
                let bytes = self.call("utf-8", vec![a.clone()], Ty::BINARY, |mut v| {
                    Ok(Value::Binary(v.remove(0).into_text()?.into()))
                });
                self.plain_function(name, vec![bytes])
            }
            ("ARRAY_CONSTRUCT" | "ARRAY_CONSTRUCT_COMPACT", _) => {
                let keep_nulls = name == "ARRAY_CONSTRUCT";
                Ok(self.call_with_nulls(name, arguments, Ty::Array, move |values| {
                    let items = values
                        .into_iter()
                        .filter(|value| keep_nulls || !value.is_null())
                        .map(Json::from_value);
                    Ok(Value::Variant(Json::Array(items.collect::<Result<_>>()?)))
                }))
            }
            ("OBJECT_CONSTRUCT" | "OBJECT_CONSTRUCT_KEEP_NULL", _) if arguments.len().is_multiple_of(2) => {
                let keep_nulls = name != "OBJECT_CONSTRUCT";
                Ok(self.call_with_nulls(name, arguments, Ty::Object, move |values| {
                    let pairs = values
                        .as_chunks()
                        .0
                        .iter()
                        .filter(|[key, value]| !key.is_null() && (keep_nulls || !value.is_null()));
                    let members = pairs
                        .map(|[key, value]| Ok((key.clone().into_text()?, Json::from_value(value.clone())?)));
                    Ok(Value::Variant(Json::Object(members.collect::<Result<_>>()?)))
                }))
            }
            _ => self.plain_function(name, arguments),
        }
    }

    fn session_value(&self, name: &str) -> Option<Value> {
        let session = &self.session;
        Some(match name {
            "CURRENT_ACCOUNT" | "CURRENT_ACCOUNT_NAME" => crate::names::ACCOUNT.into(),
            "CURRENT_USER" => session.user.as_str().into(),
            "CURRENT_ROLE" => session.role.as_str().into(),
            "CURRENT_DATABASE" => session.path.0.first().cloned().into(),
            "CURRENT_SCHEMA" => session.path.0.get(1).cloned().into(),
            "CURRENT_WAREHOUSE" => {
                let usable = self.account.usable_warehouse(&session.role, session.warehouse.as_deref());
                usable.map(|warehouse| warehouse.name.to_string()).into()
            }
            "CURRENT_VERSION" => concat!("snowsink emulator ", env!("CARGO_PKG_VERSION")).into(),
            _ => return None,
        })
    }

    /// `TO_<type>` and `TRY_TO_<type>`.
    fn conversion(&self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let Some((attempt @ ("" | "TRY_"), target)) = name.split_once("TO_") else { return Ok(None) };
        let Some((value, rest)) = arguments.split_first() else { return Ok(None) };
        let Ok(mut ty) = Ty::parse(if target == "CHAR" { "VARCHAR" } else { target }) else {
            return Ok(None);
        };
        let mut value = value.clone();
        let size = |size: &Typed| {
            if let Some(Value::Number(size)) = size.constant { Some(size.to_string()) } else { None }
        };
        match (ty, rest.iter().map(size).collect::<Option<Vec<_>>>().as_deref()) {
            (_, Some([])) => {}
            (Ty::Number(..), Some(sizes)) => ty = Ty::parse(&format!("NUMBER({})", sizes.join(",")))?,
            (Ty::Timestamp(..), Some([scale])) if let Ok(scale @ 0..=9) = scale.parse::<u8>() => {
                let unit = Value::Number(Decimal { units: 1, scale });
                value = self.arithmetic(value, '*', Typed::literal(unit))?;
            }
            (Ty::Binary(_), None)
                if let [Typed { constant: Some(Value::Text(format)), .. }] = rest
                    && attempt.is_empty() =>
            {
                return self
                    .plain_function(&format!("{}_DECODE_BINARY", format.to_uppercase()), vec![value])
                    .map(Some);
            }
            (Ty::Number(..), None) if let [Typed { constant: Some(Value::Text(format)), .. }] = rest => {
                return self.hex_number(value, format, !attempt.is_empty()).map(Some);
            }
            (Ty::Text(_), None)
                if let [Typed { constant: Some(Value::Text(format)), .. }] = rest
                    && attempt.is_empty() =>
            {
                return self.formatted_time(value, format, ty).map(Some);
            }
            _ => return Err(SqlError::unsupported(format_args!("{name} with a format"))),
        }
        Ok(Some(if attempt.is_empty() { self.cast(value, ty) } else { self.try_cast(value, ty)? }))
    }

    fn extreme(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let wanted = if name.starts_with("GREATEST") { Ordering::Greater } else { Ordering::Less };
        let ignore_nulls = name.ends_with("IGNORE_NULLS");
        let (arguments, ty) = self.unify(arguments)?;
        Ok(self.call_with_nulls(name, arguments, ty, move |values| {
            if !ignore_nulls && values.iter().any(Value::is_null) {
                return Ok(Value::Null);
            }
            values.into_iter().filter(|value| !value.is_null()).try_fold(Value::Null, |best, value| {
                Ok(if best.is_null() || value.compare(&best)? == wanted { value } else { best })
            })
        }))
    }

    fn rounding(&self, name: &str, value: &Typed, digits: u8) -> Result<Typed> {
        let value = self.numeric(value.clone())?;
        let ty = value
            .ty
            .scale()
            .map_or(Ty::Float, |scale| Ty::decimal(if name == "ABS" { scale } else { scale.min(digits) }));
        let operation = name.to_owned();
        Ok(self.call(&format!("{name} {digits}"), vec![value], ty, move |values| {
            Ok(match (operation.as_str(), &values[0]) {
                ("ABS", &Value::Number(n)) => Value::Number(Decimal { units: n.units.abs(), ..n }),
                ("SIGN", &Value::Number(n)) => Value::integer(n.units.signum()),
                ("FLOOR", &Value::Number(n)) => Value::Number(n.floor()),
                ("CEIL", &Value::Number(n)) => Value::Number(n.negate().floor().negate()),
                ("TRUNC", &Value::Number(n)) => Value::Number(Decimal {
                    units: n.units - n.units % 10i128.pow(n.scale.saturating_sub(digits).into()),
                    ..n
                }),
                (_, &Value::Float(x)) => {
                    let shift = 10f64.powi(digits.into());
                    Value::Float(match operation.as_str() {
                        "ABS" => x.abs(),
                        "SIGN" => f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
                        "FLOOR" => x.floor(),
                        "CEIL" => x.ceil(),
                        "TRUNC" => (x * shift).trunc() / shift,
                        _ => (x * shift).round() / shift,
                    })
                }
                // The cast to the result's type does the rounding.
                (_, other) => other.clone(),
            })
        }))
    }

    /// A count, rank or length that SQLite computed, as a NUMBER.
    pub(super) fn native_integer(&self, sql: String) -> Typed {
        self.call("cast", vec![Typed::new(sql, Ty::INTEGER)], Ty::INTEGER, |mut values| Ok(values.remove(0)))
    }
}
