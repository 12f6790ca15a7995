//! Expressions: names, literals, operators and subqueries.

use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, InTarget, JsonPathElem,
    Query, Subscript, TrimWhereField, UnaryOperator,
};

use super::query::common_types;
use super::recursive::forbid_recursion_in;
use super::{Field, Relation, Translator, Typed, list};
use crate::account::catalog::Name;
use crate::cursor::fold;
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::decimal::division_by_zero;
use crate::value::{Decimal, Ty, Value};

impl Translator<'_> {
    pub fn expr(&mut self, expr: &Expr) -> Result<Typed> {
        self.nested(|this| this.expr_here(expr))
    }

    fn expr_here(&mut self, expr: &Expr) -> Result<Typed> {
        Ok(match expr {
            Expr::Identifier(name) => self.column(&[], &fold(name))?,
            Expr::CompoundIdentifier(parts) if let Some((name, table)) = parts.split_last() => {
                self.column(&table.iter().map(fold).collect::<Vec<_>>(), &fold(name))?
            }
            Expr::Value(literal) => self.literal(&literal.value)?,
            Expr::TypedString(typed) => {
                self.cast(self.literal(&typed.value.value)?, Ty::parse(&typed.data_type.to_string())?)
            }
            Expr::Nested(inner) => self.expr(inner)?,
            Expr::Function(function) => self.function(function)?,
            Expr::Cast { kind, expr, data_type, format: None } => {
                let (value, ty) = (self.expr(expr)?, Ty::parse(&data_type.to_string())?);
                if *kind == CastKind::TryCast { self.try_cast(value, ty)? } else { self.cast(value, ty) }
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => negate_if(true, self.condition(expr)?),
            Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                let (value, sign) = (self.expr(expr)?, if *op == UnaryOperator::Minus { -1 } else { 1 });
                self.arithmetic(value, '*', Typed::literal(Value::integer(sign)))?
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right)?,
            Expr::IsNull(value) => boolean(format!("{} IS NULL", self.expr(value)?.sql)),
            Expr::IsNotNull(value) => boolean(format!("{} IS NOT NULL", self.expr(value)?.sql)),
            Expr::IsDistinctFrom(a, b) => self.comparison(a, "IS NOT", b)?,
            Expr::IsNotDistinctFrom(a, b) => self.comparison(a, "IS", b)?,
            Expr::Between { expr, negated, low, high } => {
                let (above, below) = (self.comparison(expr, ">=", low)?, self.comparison(expr, "<=", high)?);
                negate_if(*negated, boolean(format!("{} AND {}", above.sql, below.sql)))
            }
            Expr::In { expr, target, negated, .. } => negate_if(*negated, self.membership(expr, target)?),
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let name = if matches!(expr, Expr::Like { .. }) { "LIKE" } else { "ILIKE" };
                negate_if(
                    *negated,
                    self.special_form(name, [Some(text), Some(pattern), escape_char.as_ref()])?,
                )
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                negate_if(*negated, self.special_form("RLIKE", [Some(expr), Some(pattern)])?)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let mut arms = Vec::new();
                for arm in conditions {
                    let test = match operand {
                        Some(operand) => self.comparison(operand, "=", &arm.condition)?,
                        None => self.condition(&arm.condition)?,
                    };
                    arms.push((test, self.expr(&arm.result)?));
                }
                let otherwise = else_result.as_ref().map(|value| self.expr(value)).transpose()?;
                self.case(arms, otherwise)?
            }
            Expr::Exists { subquery, negated } => {
                negate_if(*negated, boolean(format!("EXISTS ({})", self.subquery(subquery)?.sql)))
            }
            Expr::Subquery(query) => self.scalar_subquery(query)?,
            Expr::JsonAccess { value, path } => {
                let mut value = self.expr(value)?;
                for step in &path.path {
                    let key = match step {
                        JsonPathElem::Dot { key, .. } => Typed::literal(key.as_str().into()),
                        JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => {
                            self.expr(key)?
                        }
                    };
                    value = self.scalar("GET", vec![value, key])?;
                }
                value
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.field_access(root, access_chain)?,
            Expr::Array(array) => {
                self.exprs(&array.elem).and_then(|items| self.scalar("ARRAY_CONSTRUCT", items))?
            }
            Expr::Dictionary(members) => {
                let mut arguments = Vec::new();
                for member in members {
                    arguments.extend([
                        Typed::literal(member.key.value.as_str().into()),
                        self.expr(&member.value)?,
                    ]);
                }
                self.scalar("OBJECT_CONSTRUCT", arguments)?
            }
            Expr::Extract { field, expr, .. } => {
                self.expr(expr).and_then(|at| self.date_part(&field.to_string(), at))?
            }
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.special_form("CEIL", [Some(expr)])?
            }
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.special_form("FLOOR", [Some(expr)])?
            }
            Expr::Position { expr, r#in } => self.special_form("POSITION", [Some(expr), Some(r#in)])?,
            Expr::Substring { expr, substring_from: from @ Some(_), substring_for, .. } => {
                self.special_form("SUBSTR", [Some(expr), from.as_ref(), substring_for.as_ref()])?
            }
            Expr::Trim {
                expr,
                trim_where: None | Some(TrimWhereField::Both),
                trim_what: None,
                trim_characters,
            } => {
                let arguments = self.exprs([&**expr].into_iter().chain(trim_characters.iter().flatten()))?;
                self.scalar("TRIM", arguments)?
            }
            other => return Err(SqlError::unsupported(format_args!("the expression {other}"))),
        })
    }

    pub fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn condition(&mut self, expr: &Expr) -> Result<Typed> {
        let value = self.expr(expr)?;
        value.ty.unify(Ty::Bool)?;
        Ok(self.cast(value, Ty::Bool))
    }

    pub(super) fn constant(&mut self, expr: &Expr, ty: Ty) -> Result<Value> {
        let value = self.expr(expr)?.constant;
        value
            .ok_or_else(|| SqlError::invalid(format_args!("argument {expr} needs to be a valid constant")))?
            .cast(ty)
    }

    pub(super) fn constant_text(&mut self, expr: &Expr) -> Result<String> {
        self.constant(expr, Ty::TEXT)?.into_text()
    }

    pub(super) fn constant_ms(&mut self, expr: &Expr) -> Result<i64> {
        match self.constant(expr, Ty::TZ)? {
            Value::Timestamp(at) => Ok(at.nanos.div_euclid(1_000_000) as i64),
            _ => Err(SqlError::invalid(format_args!("argument {expr} cannot be null"))),
        }
    }

    /// A function that has a syntax of its own.
    #[expect(clippy::borrowed_box, reason = "as the syntax tree holds them")]
    fn special_form<const N: usize>(
        &mut self,
        name: &str,
        arguments: [Option<&Box<Expr>>; N],
    ) -> Result<Typed> {
        let arguments = self.exprs(arguments.into_iter().flatten().map(|argument| &**argument))?;
        self.scalar(name, arguments)
    }

    /// Within each query, from the innermost: a column, else an alias of its SELECT list.
    fn column(&mut self, table: &[String], name: &str) -> Result<Typed> {
        let is_named = |field: &&Field| {
            field.name == name
                && if table.is_empty() { !field.hidden } else { field.qualifier.0.ends_with(table) }
        };
        for scope in self.scopes.iter().rev() {
            let mut found = scope.fields.iter().filter(is_named);
            match (found.next(), found.next()) {
                (Some(field), None) => return Ok(field.value.clone()),
                (Some(_), Some(_)) => {
                    return Err(SqlError::compilation(
                        "002028",
                        "42601",
                        format_args!("ambiguous column name '{name}'"),
                    ));
                }
                _ => {}
            }
            if let Some((_, value)) = scope.aliases.iter().find(|alias| table.is_empty() && alias.0 == name) {
                return Ok(value.clone());
            }
        }
        Err(SqlError::unknown_column(Name(table.to_vec()).child(name)))
    }

    fn literal(&self, literal: &ast::Value) -> Result<Typed> {
        Ok(Typed::literal(match literal {
            ast::Value::Null => Value::Null,
            ast::Value::Boolean(flag) => Value::Bool(*flag),
            ast::Value::Number(text, _) => match Decimal::parse(text, None) {
                Some(exact) => Value::Number(exact),
                None => Value::parse(text, Ty::Float)?,
            },
            ast::Value::SingleQuotedString(text) => text.as_str().into(),
            ast::Value::DollarQuotedString(text) => text.value.as_str().into(),
            ast::Value::HexStringLiteral(digits) => Value::parse(digits, Ty::BINARY)?,
            ast::Value::Placeholder(mark) if let Ok(position) = mark[1..].parse::<usize>() => {
                if mark.starts_with('$') {
                    let field =
                        self.scopes.last().and_then(|scope| scope.fields.get(position.wrapping_sub(1)));
                    return field
                        .map(|field| field.value.clone())
                        .ok_or_else(|| SqlError::unknown_column(mark));
                }
                let unset = || SqlError::unset_binding(mark);
                self.session.bindings.get(position.wrapping_sub(1)).ok_or_else(unset)?.clone()
            }
            other => return Err(SqlError::unsupported(format_args!("the literal {other}"))),
        }))
    }

    /// `a.b[0].c`, where the names before the first subscript are those of a column.
    fn field_access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<Typed> {
        let name_of = |step: &AccessExpr| {
            if let AccessExpr::Dot(Expr::Identifier(name)) = step { Some(name.clone()) } else { None }
        };
        let mut names: Vec<_> = chain.iter().map_while(name_of).collect();
        let (mut value, steps) = match root {
            Expr::Identifier(first) => {
                let steps = &chain[names.len()..];
                names.insert(0, first.clone());
                (self.expr(&Expr::CompoundIdentifier(names))?, steps)
            }
            other => (self.expr(other)?, chain),
        };
        for step in steps {
            let key = match step {
                AccessExpr::Subscript(Subscript::Index { index }) => self.expr(index)?,
                AccessExpr::Dot(Expr::Identifier(key)) => Typed::literal(key.value.as_str().into()),
                other => return Err(SqlError::unsupported(other)),
            };
            value = self.scalar("GET", vec![value, key])?;
        }
        Ok(value)
    }

    fn binary(&mut self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result<Typed> {
        use BinaryOperator::*;
        let symbol = operator.to_string();
        match (operator, right) {
            (And | Or, _) => {
                Ok(boolean(format!("{} {symbol} {}", self.condition(left)?.sql, self.condition(right)?.sql)))
            }
            (Eq | NotEq | Lt | LtEq | Gt | GtEq, _) => self.comparison(left, &symbol, right),
            (StringConcat, _) => self.exprs([left, right]).and_then(|parts| self.scalar("CONCAT", parts)),
            (Plus | Minus, Expr::Interval(interval)) => self.add_interval(left, *operator == Minus, interval),
            (Plus | Minus | Multiply | Divide | Modulo, _) if let Some(symbol) = symbol.chars().next() => {
                let (a, b) = (self.expr(left)?, self.expr(right)?);
                self.arithmetic(a, symbol, b)
            }
            _ => Err(SqlError::unsupported(format_args!("the operator {symbol}"))),
        }
    }

    fn comparison(&mut self, left: &Expr, operator: &str, right: &Expr) -> Result<Typed> {
        let (a, b) = (self.expr(left)?, self.expr(right)?);
        self.compare(a, operator, b)
    }

    pub(super) fn compare(&self, a: Typed, operator: &str, b: Typed) -> Result<Typed> {
        let has_variant = a.ty == Ty::Variant || b.ty == Ty::Variant;
        let ty = if has_variant { Ty::Variant } else { a.ty.unify(b.ty)? };
        // Bringing numbers to one scale could round or overflow, and the text of a variant has no order.
        let rescales = matches!(ty, Ty::Number(..)) && !(a.ty.fits_in(ty) && b.ty.fits_in(ty));
        let is_equality = matches!(operator, "=" | "<>" | "IS" | "IS NOT");
        if !rescales && (!has_variant || is_equality && a.ty == b.ty) {
            return Ok(boolean(format!("{} {operator} {}", self.cast(a, ty).key(), self.cast(b, ty).key())));
        }
        let nulls_compare = operator.starts_with("IS");
        // A date is stored as a plain integer, which is what SQLite needs here.
        let order =
            self.call_with_nulls(&format!("compare {nulls_compare}"), vec![a, b], Ty::Date, move |values| {
                if !nulls_compare && values.iter().any(Value::is_null) {
                    return Ok(Value::Null);
                }
                Ok(Value::Date(values[0].compare(&values[1])? as i64))
            });
        Ok(boolean(format!("{} {operator} 0", order.sql)))
    }

    /// A number or a float, from those or from text or a variant.
    pub(super) fn numeric(&self, value: Typed) -> Result<Typed> {
        match value.ty {
            Ty::Number(..) | Ty::Float => Ok(value),
            Ty::Null => Ok(self.cast(value, Ty::INTEGER)),
            Ty::Text(_) | Ty::Variant => Ok(self.cast(value, Ty::Float)),
            other => Err(SqlError::compilation(
                "001044",
                "42P13",
                format_args!("Invalid argument type {other}: expected a number"),
            )),
        }
    }

    pub(super) fn arithmetic(&self, a: Typed, operator: char, b: Typed) -> Result<Typed> {
        match (a.ty, operator, b.ty) {
            (Ty::Date, '-', Ty::Date) => return self.date_diff("DAY", b, a),
            (Ty::Date, '+', Ty::Number(..)) => return self.date_add("DAY", b, a),
            (Ty::Date, '-', Ty::Number(..)) => {
                return self.date_add("DAY", self.arithmetic(Typed::literal(Value::integer(0)), '-', b)?, a);
            }
            _ => {}
        }
        let (a, b) = (self.numeric(a)?, self.numeric(b)?);
        let (ty, scale) = match (a.ty.scale().zip(b.ty.scale()), operator) {
            (None, _) => (Ty::Float, None),
            (Some((s, t)), '*') => (Ty::Null, Some((s + t).min(s.max(t).max(12)))),
            (Some((s, _)), '/') => (Ty::Null, Some(s.max((s + 6).min(12)))),
            (Some((s, t)), _) => (Ty::Null, Some(s.max(t))),
        };
        let arguments = if ty == Ty::Float { vec![self.cast(a, ty), self.cast(b, ty)] } else { vec![a, b] };
        Ok(self.call(&operator.to_string(), arguments, scale.map_or(ty, Ty::decimal), move |values| {
            match (&values[..], scale) {
                (&[Value::Number(a), Value::Number(b)], Some(scale)) => match operator {
                    '+' => a.add(b),
                    '-' => a.add(b.negate()),
                    '*' => a.multiply(b, scale),
                    '/' => a.divide(b, scale),
                    _ => a.remainder(b),
                }
                .map(Value::Number),
                (&[Value::Float(a), Value::Float(b)], _) => Ok(Value::Float(match operator {
                    '+' => a + b,
                    '-' => a - b,
                    '*' => a * b,
                    _ if b == 0.0 => return Err(division_by_zero()),
                    '/' => a / b,
                    _ => a % b,
                })),
                _ => Err(SqlError::internal("operands of different types")),
            }
        }))
    }

    pub(super) fn case(&self, arms: Vec<(Typed, Typed)>, otherwise: Option<Typed>) -> Result<Typed> {
        let (tests, results): (Vec<_>, Vec<_>) = arms.into_iter().unzip();
        let (results, ty) = self.unify(results.into_iter().chain(otherwise).collect())?;
        let mut sql = "CASE".to_owned();
        for (at, result) in results.iter().enumerate() {
            sql += &match tests.get(at) {
                Some(test) => format!(" WHEN {} THEN {}", self.cast(test.clone(), Ty::Bool).sql, result.sql),
                None => format!(" ELSE {}", result.sql),
            };
        }
        Ok(Typed::new(sql + " END", ty))
    }

    pub(super) fn coalesce(&self, values: Vec<Typed>) -> Result<Typed> {
        let (values, ty) = self.unify(values)?;
        Ok(Typed::new(format!("coalesce({})", list(values.iter().map(|value| &value.sql))), ty))
    }

    pub(super) fn try_cast(&self, text: Typed, ty: Ty) -> Result<Typed> {
        if !matches!(text.ty, Ty::Text(_) | Ty::Null) {
            let message =
                format_args!("Function TRY_CAST cannot be used with arguments of types {} and {ty}", text.ty);
            return Err(SqlError::compilation("001065", "22023", message));
        }
        Ok(self.call("try_cast", vec![text], ty, move |mut values| {
            Ok(values.remove(0).cast(ty).unwrap_or_default())
        }))
    }

    fn subquery(&mut self, query: &Query) -> Result<Relation> {
        self.footprint.not_incremental = Some("a subquery outside FROM");
        let relation = self.query(query)?;
        forbid_recursion_in([&*relation.sql], "a subquery outside FROM").map(|()| relation)
    }

    /// SQLite would take the first of several rows.
    fn scalar_subquery(&mut self, query: &Query) -> Result<Typed> {
        let Relation { sql, columns } = self.subquery(query)?;
        let [(_, ty)] = columns[..] else {
            return Err(SqlError::invalid("a scalar subquery must have one column"));
        };
        let several = self.call("single row", vec![Typed::new("count(*)", Ty::INTEGER)], ty, |_| {
            Err(SqlError::new("090150", "22000", "Single-row subquery returns more than one row."))
        });
        Ok(Typed::new(
            format!("(SELECT CASE WHEN count(*) > 1 THEN {} ELSE max(c0) END FROM ({sql}))", several.sql),
            ty,
        ))
    }

    fn membership(&mut self, needle: &Expr, target: &InTarget) -> Result<Typed> {
        let needles = self.tuple(needle)?;
        let (candidates, from) = match target {
            InTarget::List(items) => {
                (items.iter().map(|item| self.tuple(item)).collect::<Result<_>>()?, None)
            }
            InTarget::Subquery(query) => {
                let relation = self.subquery(query)?;
                let from = self.derived(relation, Name::default());
                (vec![from.fields.into_iter().map(|field| field.value).collect()], Some(from.sql))
            }
            _ => return Err(SqlError::unsupported("this form of IN")),
        };
        refuse(candidates.is_empty(), "an empty IN list")?;
        let types = common_types(&[std::slice::from_ref(&needles), &candidates].concat())?;
        let keys = |row: Vec<Typed>| {
            list(row.into_iter().zip(&types).map(|(value, ty)| self.cast(value, *ty).key()))
        };
        let rows = candidates.into_iter().map(keys);
        let set = match from {
            Some(from) => format!("SELECT {} FROM {from}", list(rows)),
            None => list(rows.map(|row| format!("({row})"))),
        };
        Ok(boolean(format!("({}) IN ({set})", keys(needles))))
    }

    fn tuple(&mut self, expr: &Expr) -> Result<Vec<Typed>> {
        if let Expr::Tuple(items) = expr { self.exprs(items) } else { self.exprs([expr]) }
    }
}

pub(super) fn boolean(sql: String) -> Typed {
    Typed::new(format!("({sql})"), Ty::Bool)
}

fn negate_if(negated: bool, condition: Typed) -> Typed {
    if negated { boolean(format!("NOT {}", condition.sql)) } else { condition }
}
