//! Aggregate and window functions.

use sqlparser::ast::{
    DuplicateTreatment, Function, FunctionArgumentClause, FunctionArguments, NullTreatment, WindowFrame,
    WindowFrameBound, WindowFrameUnits, WindowType,
};

use super::functions::Call;
use super::query::order_clause;
use super::{Translator, Typed, list};
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::{Ty, Value};

const AGGREGATES: &[&str] = &[
    "COUNT",
    "COUNT_IF",
    "SUM",
    "AVG",
    "MIN",
    "MAX",
    "ANY_VALUE",
    "BOOLOR_AGG",
    "BOOLAND_AGG",
    "MIN_BY",
    "MAX_BY",
    "ARRAY_AGG",
    "LISTAGG",
];
const NEED_ORDER: &[&str] =
    &["ROW_NUMBER", "RANK", "DENSE_RANK", "NTILE", "LAG", "LEAD", "FIRST_VALUE", "LAST_VALUE"];

/// What surrounds a function's arguments.
#[derive(Clone, Default)]
struct Modifiers {
    distinct: &'static str,
    ignore_nulls: bool,
    /// From WITHIN GROUP.
    order: String,
    filter: String,
    /// PARTITION BY and ORDER BY, if it has OVER.
    window: Option<String>,
    frame: Option<String>,
}

impl Translator<'_> {
    /// `None` if the call is of no such function.
    pub(super) fn aggregate(&mut self, call: &Call<'_>, function: &Function) -> Result<Option<Typed>> {
        let name = call.name.as_str();
        if !AGGREGATES.contains(&name) && !NEED_ORDER.contains(&name) {
            return Ok(None);
        }
        let modifiers = self.modifiers(name, function)?;
        let arguments = self.exprs(call.arguments.iter().copied())?;
        let value = match (name, &arguments[..], call.star) {
            ("COUNT", [], true) => self.integer_over_rows("count", "*", &modifiers)?,
            (_, _, true) => return Err(SqlError::unsupported(function)),
            _ if NEED_ORDER.contains(&name) => self.ordered(name, &arguments, modifiers)?,
            _ => self.fold_rows(name, &arguments, &modifiers)?,
        };
        Ok(Some(value))
    }

    fn modifiers(&mut self, name: &str, function: &Function) -> Result<Modifiers> {
        let FunctionArguments::List(arguments) = &function.args else {
            return Err(SqlError::unsupported(function));
        };
        let mut nulls = function.null_treatment;
        for clause in &arguments.clauses {
            let FunctionArgumentClause::IgnoreOrRespectNulls(treatment) = clause else {
                return Err(SqlError::unsupported(clause));
            };
            nulls = Some(*treatment);
        }
        let spec = match &function.over {
            None => None,
            Some(WindowType::WindowSpec(spec)) if spec.window_name.is_none() => Some(spec),
            Some(_) => return Err(SqlError::unsupported("named windows")),
        };
        let needs_order = NEED_ORDER.contains(&name) || spec.is_some_and(|spec| spec.window_frame.is_some());
        if needs_order && spec.is_none_or(|spec| spec.order_by.is_empty()) {
            let message =
                format_args!("Window function type [{name}] requires ORDER BY in window specification.");
            return Err(SqlError::compilation("002061", "42601", message));
        }
        let is_distinct = arguments.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let mut modifiers = Modifiers {
            distinct: if is_distinct { "DISTINCT " } else { "" },
            ignore_nulls: nulls == Some(NullTreatment::IgnoreNulls),
            order: order_clause(&self.sort_keys(&function.within_group, &[])?),
            ..Modifiers::default()
        };
        if let Some(spec) = spec {
            refuse(is_distinct || !modifiers.order.is_empty(), "DISTINCT or WITHIN GROUP with OVER")?;
            let keys = list(self.exprs(&spec.partition_by)?.iter().map(Typed::key));
            let partition = if keys.is_empty() { keys } else { format!("PARTITION BY {keys}") };
            modifiers.window =
                Some(format!("{partition} {}", order_clause(&self.sort_keys(&spec.order_by, &[])?)));
            modifiers.frame = spec.window_frame.as_ref().map(|frame| self.frame(frame)).transpose()?;
        }
        Ok(modifiers)
    }

    fn frame(&mut self, frame: &WindowFrame) -> Result<String> {
        let mut bound = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(Some(rows)) | WindowFrameBound::Following(Some(rows)) => {
                refuse(frame.units != WindowFrameUnits::Rows, "a RANGE frame with an offset")?;
                let side =
                    if matches!(bound, WindowFrameBound::Preceding(_)) { "PRECEDING" } else { "FOLLOWING" };
                Ok::<_, SqlError>(format!("{} {side}", self.whole_number(rows)?))
            }
            plain => Ok(plain.to_string()),
        };
        refuse(frame.units == WindowFrameUnits::Groups, "a GROUPS frame")?;
        let (start, end) = (
            bound(&frame.start_bound)?,
            bound(frame.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow))?,
        );
        Ok(format!("{} BETWEEN {start} AND {end}", frame.units))
    }

    /// A call of an SQLite aggregate or window function.
    fn over_rows(&mut self, function: &str, argument: &str, modifiers: &Modifiers) -> Result<String> {
        let Modifiers { distinct, order, filter, .. } = modifiers;
        let mut sql = format!("{function}({distinct}{argument} {order}){filter}");
        match &modifiers.window {
            Some(window) => sql += &format!(" OVER ({window} {})", modifiers.frame.as_deref().unwrap_or("")),
            None => self.scope()?.aggregates.push(sql.clone()),
        }
        Ok(sql)
    }

    /// The same, for one that gives a count or a rank.
    fn integer_over_rows(&mut self, function: &str, argument: &str, modifiers: &Modifiers) -> Result<Typed> {
        self.over_rows(function, argument, modifiers).map(|sql| self.native_integer(sql))
    }

    fn fold_rows(&mut self, name: &str, arguments: &[Typed], modifiers: &Modifiers) -> Result<Typed> {
        Ok(match (name, arguments) {
            ("COUNT", [value]) => self.integer_over_rows("count", &value.key(), modifiers)?,
            ("COUNT", [_, _, ..]) => {
                let part = |value: &Typed| format!("nullif(quote({}), 'NULL')", value.key());
                self.integer_over_rows(
                    "count",
                    &arguments.iter().map(part).collect::<Vec<_>>().join(" || ',' || "),
                    modifiers,
                )?
            }
            // Snowflake documents null, not zero, when no row passes.
            ("COUNT_IF", [test]) => {
                let sql = format!("nullif({}, 0)", self.cast(test.clone(), Ty::Bool).sql);
                self.integer_over_rows("sum", &sql, modifiers)?
            }
            ("SUM", [value]) => {
                let value = self.numeric(value.clone())?;
                Typed::new(
                    self.over_rows("exact_sum", &value.sql, modifiers)?,
                    value.ty.scale().map_or(Ty::Float, Ty::decimal),
                )
            }
            ("AVG", [value]) => {
                let (sum, count) = (
                    self.fold_rows("SUM", arguments, modifiers)?,
                    self.integer_over_rows("count", &value.sql, modifiers)?,
                );
                self.arithmetic(sum, '/', count)?
            }
            ("MIN" | "MAX", [value]) => {
                // Snowflake refuses arrays and objects here, and does not document variants.
                refuse(value.ty.is_json(), "MIN and MAX of semi-structured values")?;
                Typed::new(self.over_rows(name, &value.sql, modifiers)?, value.ty)
            }
            ("ANY_VALUE", [value]) => Typed::new(self.over_rows("min", &value.sql, modifiers)?, value.ty),
            ("BOOLOR_AGG" | "BOOLAND_AGG", [test]) => self.fold_rows(
                if name == "BOOLOR_AGG" { "MAX" } else { "MIN" },
                &[self.cast(test.clone(), Ty::Bool)],
                modifiers,
            )?,
            ("MIN_BY" | "MAX_BY", [value, by]) if modifiers.window.is_none() && !by.ty.is_json() => {
                let function = if name == "MIN_BY" { "first_of" } else { "last_of" };
                let argument = format!("{} ORDER BY {}", value.sql, by.key());
                let filter = format!(" FILTER (WHERE {} IS NOT NULL)", by.sql);
                let modifiers = Modifiers { filter, ..modifiers.clone() };
                Typed::new(self.over_rows(function, &argument, &modifiers)?, value.ty)
            }
            ("ARRAY_AGG", [value]) => {
                let items =
                    self.over_rows("group_concat", &self.cast(value.clone(), Ty::Variant).sql, modifiers)?;
                Typed::new(format!("('[' || coalesce({items}, '') || ']')"), Ty::Array)
            }
            ("LISTAGG", [value, separator @ ..]) if separator.len() < 2 => {
                let items = self.fold_rows("ARRAY_AGG", &[self.cast(value.clone(), Ty::TEXT)], modifiers)?;
                let separator = separator.first().cloned().unwrap_or_else(|| Typed::literal("".into()));
                self.scalar("ARRAY_TO_STRING", vec![items, separator])?
            }
            _ => return Err(unsupported_arguments(name)),
        })
    }

    fn ordered(&mut self, name: &str, arguments: &[Typed], mut modifiers: Modifiers) -> Result<Typed> {
        let steps = |at: usize| {
            arguments.get(at).map_or(Some(1), Typed::whole_number).ok_or_else(|| unsupported_arguments(name))
        };
        let among = if modifiers.ignore_nulls { "present" } else { "of" };
        let pick = |last: bool| format!("{}_{among}", if last { "last" } else { "first" });
        Ok(match (name, arguments) {
            ("ROW_NUMBER" | "RANK" | "DENSE_RANK", []) => self.integer_over_rows(name, "", &modifiers)?,
            ("NTILE", [_]) => self.integer_over_rows(name, &steps(0)?.to_string(), &modifiers)?,
            ("FIRST_VALUE" | "LAST_VALUE", [value]) => {
                // Unlike the standard's, Snowflake's default frame for these is the whole partition.
                modifiers
                    .frame
                    .get_or_insert_with(|| "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING".into());
                Typed::new(self.over_rows(&pick(name == "LAST_VALUE"), &value.sql, &modifiers)?, value.ty)
            }
            ("LAG" | "LEAD", [value, rest @ ..]) if rest.len() < 3 && modifiers.frame.is_none() => {
                let default = rest.get(1).cloned().unwrap_or_else(|| Typed::literal(Value::Null));
                let (both, ty) = self.unify(vec![value.clone(), default])?;
                if !modifiers.ignore_nulls {
                    let arguments = format!("{}, {}, {}", both[0].sql, steps(1)?, both[1].sql);
                    return Ok(Typed::new(self.over_rows(name, &arguments, &modifiers)?, ty));
                }
                refuse(steps(1)? != 1, "LAG or LEAD with IGNORE NULLS and an offset")?;
                let frame = if name == "LAG" {
                    "UNBOUNDED PRECEDING AND 1 PRECEDING"
                } else {
                    "1 FOLLOWING AND UNBOUNDED FOLLOWING"
                };
                modifiers.frame = Some(format!("ROWS BETWEEN {frame}"));
                let nearest = self.over_rows(&pick(name == "LAG"), &both[0].sql, &modifiers)?;
                Typed::new(format!("coalesce({nearest}, {})", both[1].sql), ty)
            }
            _ => return Err(unsupported_arguments(name)),
        })
    }
}

fn unsupported_arguments(name: &str) -> SqlError {
    SqlError::unsupported(format_args!("{name} with these arguments"))
}
