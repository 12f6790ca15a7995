//! SELECT, set operations, VALUES and WITH.

use sqlparser::ast::{
    Distinct, ExcludeSelectItem, Expr, GroupByExpr, LimitClause, OrderByExpr, OrderByKind, OrderBySort,
    Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator, SetQuantifier,
    TopQuantity, WildcardAdditionalOptions,
};

use super::recursive::forbid_recursion_in;
use super::{Field, FromClause, Relation, StoredCte, Translator, Typed, list};
use crate::account::catalog::Name;
use crate::cursor::{checked_name, fold, fold_parts};
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::{Json, Ty, Value};

type Outputs = Vec<(String, Typed)>;

impl Translator<'_> {
    pub fn query(&mut self, query: &Query) -> Result<Relation> {
        let unusual =
            !query.locks.is_empty() || query.for_clause.is_some() || !query.pipe_operators.is_empty();
        refuse(unusual, "this clause of a query")?;
        let outer_ctes = self.ctes.len();
        let mut definitions = Vec::new();
        if let Some(with) = &query.with {
            for cte in &with.cte_tables {
                if with.recursive
                    && let Some(stored) = self.recursive_cte(cte)?
                {
                    self.ctes.push((fold(&cte.alias.name), stored));
                    continue;
                }
                let relation = self.query(&cte.query)?.renamed(Some(&cte.alias))?;
                let name = self.fresh_name();
                if self.scopes.is_empty() {
                    self.footprint.ctes.push(StoredCte {
                        label: fold(&cte.alias.name),
                        table: name.clone(),
                        sql: relation.sql,
                        recursive_member: None,
                    });
                } else {
                    definitions.push(format!("{name} AS ({})", relation.sql));
                }
                self.ctes.push((fold(&cte.alias.name), Relation { sql: name, ..relation }));
            }
        }
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            None => &[][..],
            Some(OrderByKind::Expressions(order)) => order,
            Some(OrderByKind::All(_)) => return Err(SqlError::unsupported("ORDER BY ALL")),
        };
        let mut relation = match &*query.body {
            SetExpr::Select(select) => self.select(select, order)?,
            body => {
                let relation = self.set_expr(body)?;
                let from = self.derived(relation, Name::default());
                let outputs = outputs_of(&from.fields);
                let order = self.with_fields(&from.fields, |this| this.sort_keys(order, &outputs))?;
                project(&outputs, &format!("FROM {} {}", from.sql, order_clause(&order)))
            }
        };
        relation.sql += &self.limit(query)?;
        if !definitions.is_empty() {
            relation.sql = format!("WITH {} {}", list(definitions), relation.sql);
        }
        self.ctes.truncate(outer_ctes);
        Ok(relation)
    }

    fn limit(&mut self, query: &Query) -> Result<String> {
        let (mut limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(SqlError::unsupported(other)),
        };
        if let Some(fetch) = &query.fetch {
            refuse(fetch.percent || fetch.with_ties || fetch.quantity.is_none(), "this form of FETCH")?;
            limit = fetch.quantity.as_ref();
        }
        if limit.is_none() && offset.is_none() {
            return Ok(String::new());
        }
        self.footprint.not_incremental = Some("LIMIT");
        let limit = limit.map_or(Ok(-1), |limit| self.whole_number(limit))?;
        Ok(format!(" LIMIT {limit} OFFSET {}", offset.map_or(Ok(0), |offset| self.whole_number(offset))?))
    }

    pub(super) fn whole_number(&mut self, expr: &Expr) -> Result<i64> {
        let refused = || SqlError::invalid(format_args!("'{expr}' must be a constant whole number"));
        Ok(self.expr(expr)?.whole_number().ok_or_else(refused)?.try_into().unwrap_or(i64::MAX))
    }

    pub(super) fn set_expr(&mut self, body: &SetExpr) -> Result<Relation> {
        self.nested(|this| this.set_expr_here(body))
    }

    fn set_expr_here(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, &[]),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => {
                let rows =
                    values.rows.iter().map(|row| self.exprs(&row.content)).collect::<Result<Vec<_>>>()?;
                let types = common_types(&rows)?;
                let cast = |row: Vec<Typed>| {
                    row.into_iter().zip(&types).map(|(v, ty)| self.cast(v, *ty).sql).collect()
                };
                let columns = types.iter().zip(1..).map(|(ty, n)| (format!("COLUMN{n}"), *ty)).collect();
                Ok(Relation::of_rows(columns, rows.into_iter().map(cast)))
            }
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let operator = match (op, set_quantifier) {
                    (SetOperator::Union, SetQuantifier::All) => "UNION ALL",
                    (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct) => "UNION",
                    (SetOperator::Intersect, SetQuantifier::None) => "INTERSECT",
                    (SetOperator::Except | SetOperator::Minus, SetQuantifier::None) => "EXCEPT",
                    _ => return Err(SqlError::unsupported(format_args!("{op} {set_quantifier}"))),
                };
                if *op != SetOperator::Union {
                    self.footprint.not_incremental = Some("INTERSECT or EXCEPT");
                }
                let sides = [self.set_expr(left)?, self.set_expr(right)?];
                let sides = sides.map(|side| self.derived(side, Name::default()));
                let values = sides
                    .each_ref()
                    .map(|side| side.fields.iter().map(|field| field.value.clone()).collect());
                let types = common_types(&values)?;
                let [left, right] = sides.map(|side| self.cast_columns(&side, &types));
                Ok(Relation { sql: format!("{} {operator} {}", left.sql, right.sql), ..left })
            }
            other => Err(SqlError::unsupported(other)),
        }
    }

    pub(super) fn cast_columns(&self, from: &FromClause, types: &[Ty]) -> Relation {
        let cast = |(field, ty): (&Field, &Ty)| (field.name.clone(), self.cast(field.value.clone(), *ty));
        project(&from.fields.iter().zip(types).map(cast).collect::<Vec<_>>(), &format!("FROM {}", from.sql))
    }

    fn select(&mut self, select: &Select, order: &[OrderByExpr]) -> Result<Relation> {
        let unusual = select.into.is_some()
            || select.exclude.is_some()
            || select.prewhere.is_some()
            || matches!(select.distinct, Some(Distinct::On(_)))
            || !(select.lateral_views.is_empty()
                && select.connect_by.is_empty()
                && select.named_window.is_empty())
            || !(select.cluster_by.is_empty()
                && select.distribute_by.is_empty()
                && select.sort_by.is_empty());
        refuse(unusual, "this clause of SELECT")?;
        if select.projection.is_empty() {
            return Err(SqlError::syntax("SELECT needs at least one column"));
        }
        let from = self.tables(&select.from)?;
        let mut relation = self.with_fields(&from.fields, |this| this.select_from(select, &from, order))?;
        if let Some(top) = &select.top {
            let Some(TopQuantity::Constant(count)) =
                top.quantity.as_ref().filter(|_| !top.percent && !top.with_ties)
            else {
                return Err(SqlError::unsupported(top));
            };
            relation.sql += &format!(" LIMIT {count}");
        }
        Ok(relation)
    }

    fn select_from(&mut self, select: &Select, from: &FromClause, order: &[OrderByExpr]) -> Result<Relation> {
        let mut outputs = Outputs::new();
        for item in &select.projection {
            outputs.extend(self.select_item(item, &from.fields)?);
        }
        let mut tail = if from.sql.is_empty() { String::new() } else { format!("FROM {}", from.sql) };
        if let Some(filter) = &select.selection {
            tail += &format!(" WHERE {}", self.condition(filter)?.sql);
        }
        let groups = self.group_keys(&select.group_by, &outputs)?;
        if !groups.is_empty() {
            tail += &format!(" GROUP BY {}", list(groups.iter().map(Typed::key)));
        }
        let having = select.having.as_ref().map(|having| self.condition(having)).transpose()?;
        if let Some(having) = &having {
            tail += &format!(" HAVING {}", having.sql);
        }
        let qualify = select.qualify.as_ref().map(|qualify| self.condition(qualify)).transpose()?;
        let order = self.sort_keys(order, &outputs)?;
        let computed =
            outputs.iter().map(|output| &output.1).chain(&having).chain(&qualify).map(|value| &value.sql);
        self.check_grouping(&groups, computed.chain(order.iter().map(|key| &key.0)))?;
        if !self.scope()?.aggregates.is_empty() {
            forbid_recursion_in([&*from.sql], "a query with an aggregate")?;
        }

        let distinct = matches!(select.distinct, Some(Distinct::Distinct));
        if qualify.is_none() && !distinct {
            return Ok(project(&outputs, &format!("{tail} {}", order_clause(&order))));
        }
        // QUALIFY and DISTINCT come after the windows, so they go in a query around this one.
        let (width, mut inner) = (outputs.len(), outputs);
        let mut pass = |sql: String| {
            inner.push((String::new(), Typed::new(sql, Ty::Null)));
            format!("c{}", inner.len() - 1)
        };
        let filter = qualify.map_or(String::new(), |qualify| format!("WHERE {}", pass(qualify.sql)));
        let order: Vec<_> = order.into_iter().map(|(key, direction)| (pass(key), direction)).collect();
        let Relation { sql, mut columns } = project(&inner, &tail);
        columns.truncate(width);
        let (names, distinct) =
            (list((0..width).map(|at| format!("c{at}"))), if distinct { "DISTINCT" } else { "" });
        Ok(Relation {
            sql: format!("SELECT {distinct} {names} FROM ({sql}) {filter} {}", order_clause(&order)),
            columns,
        })
    }

    fn select_item(&mut self, item: &SelectItem, fields: &[Field]) -> Result<Outputs> {
        match item {
            SelectItem::UnnamedExpr(expr) => {
                let name = match expr {
                    Expr::Identifier(name) => fold(name),
                    Expr::CompoundIdentifier(parts) if let Some(name) = parts.last() => fold(name),
                    other => other.to_string().to_uppercase(),
                };
                Ok(vec![(name, self.expr(expr)?)])
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                let output = (checked_name(alias)?, self.expr(expr)?);
                self.scope()?.aliases.push(output.clone());
                Ok(vec![output])
            }
            SelectItem::Wildcard(options) => wildcard(fields.iter().filter(|field| !field.hidden), options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                let table = fold_parts(table)?;
                wildcard(fields.iter().filter(|field| field.qualifier.0.ends_with(&table)), options)
            }
            other => Err(SqlError::unsupported(other)),
        }
    }

    fn group_keys(&mut self, group_by: &GroupByExpr, outputs: &Outputs) -> Result<Vec<Typed>> {
        match group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => {
                keys.iter().map(|key| by_position(key, outputs).unwrap_or_else(|| self.expr(key))).collect()
            }
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let aggregates = &self.scope()?.aggregates;
                let is_key =
                    |value: &&Typed| !aggregates.iter().any(|aggregate| value.sql.contains(aggregate));
                Ok(outputs.iter().map(|output| &output.1).filter(is_key).cloned().collect())
            }
            other => Err(SqlError::unsupported(other)),
        }
    }

    /// SQLite would take an ungrouped column from any row of the group.
    fn check_grouping<'s>(
        &mut self,
        groups: &[Typed],
        computed: impl Iterator<Item = &'s String>,
    ) -> Result<()> {
        let scope = self.scope()?;
        let mut allowed: Vec<&String> = groups.iter().map(|key| &key.sql).chain(&scope.aggregates).collect();
        allowed.sort_by_key(|sql| std::cmp::Reverse(sql.len()));
        for sql in computed.filter(|_| !allowed.is_empty()) {
            let rest = allowed.iter().fold(sql.clone(), |rest, allowed| rest.replace(*allowed, ""));
            if let Some(field) = scope.fields.iter().find(|field| rest.contains(&field.value.sql)) {
                let message = format_args!("[{}] is not a valid group by expression", field.name);
                return Err(SqlError::compilation("000979", "42601", message));
            }
        }
        Ok(())
    }

    /// Each key's SQL and direction. A position or a name among `outputs` comes before any column.
    pub(super) fn sort_keys(
        &mut self,
        order: &[OrderByExpr],
        outputs: &[(String, Typed)],
    ) -> Result<Vec<(String, String)>> {
        let mut keys = Vec::new();
        for OrderByExpr { expr, options, with_fill } in order {
            refuse(
                with_fill.is_some() || matches!(options.sort, Some(OrderBySort::Using(_))),
                "this form of ORDER BY",
            )?;
            let named = |name: String| {
                outputs.iter().find(|output| output.0 == name).map(|output| Ok(output.1.clone()))
            };
            let output = if let Expr::Identifier(name) = expr {
                named(fold(name))
            } else {
                by_position(expr, outputs)
            };
            let value = output.unwrap_or_else(|| self.expr(expr))?;
            let descending = options.sort == Some(OrderBySort::Desc);
            // Null is the greatest value in Snowflake, and the least in SQLite.
            let nulls = if options.nulls_first.unwrap_or(descending) { "FIRST" } else { "LAST" };
            let direction = format!("{} NULLS {nulls}", if descending { "DESC" } else { "ASC" });
            if value.ty == Ty::Variant {
                let as_number =
                    self.call("variant order", vec![value.clone()], Ty::Float, |values| match &values[0] {
                        Value::Variant(Json::Decimal(_) | Json::Double(_)) => Ok(values[0].clone()),
                        _ => Ok(Value::Float(f64::INFINITY)),
                    });
                keys.push((as_number.sql, direction.clone()));
            }
            keys.push((value.key(), direction));
        }
        Ok(keys)
    }
}

fn by_position(expr: &Expr, outputs: &[(String, Typed)]) -> Option<Result<Typed>> {
    let Expr::Value(literal) = expr else { return None };
    let position: usize = literal.to_string().parse().ok().filter(|_| !outputs.is_empty())?;
    let output = outputs.get(position.wrapping_sub(1)).map(|output| output.1.clone());
    Some(
        output.ok_or_else(|| {
            SqlError::invalid(format_args!("[{position}] is not a position in the SELECT list"))
        }),
    )
}

fn wildcard<'f>(
    fields: impl Iterator<Item = &'f Field>,
    options: &WildcardAdditionalOptions,
) -> Result<Outputs> {
    let WildcardAdditionalOptions {
        opt_ilike: None,
        opt_except: None,
        opt_replace: None,
        opt_rename: None,
        ..
    } = options
    else {
        return Err(SqlError::unsupported(format_args!("*{options}")));
    };
    let mut outputs = outputs_of(fields);
    let excluded = match &options.opt_exclude {
        None => &[][..],
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
    };
    for name in excluded {
        let name = fold_parts(name)?.join(".");
        let at = outputs.iter().position(|output| output.0 == name);
        outputs.remove(at.ok_or_else(|| SqlError::unknown_column(name))?);
    }
    if outputs.is_empty() { Err(SqlError::invalid("* matches no column")) } else { Ok(outputs) }
}

fn outputs_of<'f>(fields: impl IntoIterator<Item = &'f Field>) -> Outputs {
    fields.into_iter().map(|field| (field.name.clone(), field.value.clone())).collect()
}

pub(super) fn common_types(rows: &[Vec<Typed>]) -> Result<Vec<Ty>> {
    let mut types = vec![Ty::Null; rows.first().map_or(0, Vec::len)];
    for row in rows {
        if row.len() != types.len() {
            return Err(SqlError::column_counts_differ());
        }
        for (ty, value) in types.iter_mut().zip(row) {
            *ty = ty.unify(value.ty)?;
        }
    }
    Ok(types)
}

pub(super) fn project(outputs: &[(String, Typed)], tail: &str) -> Relation {
    let items = list(outputs.iter().enumerate().map(|(at, output)| format!("{} AS c{at}", output.1.sql)));
    let columns = outputs.iter().map(|(name, value)| (name.clone(), value.ty)).collect();
    Relation { sql: format!("SELECT {items} {tail}"), columns }
}

pub(super) fn order_clause(keys: &[(String, String)]) -> String {
    let keys = list(keys.iter().map(|(key, direction)| format!("{key} {direction}")));
    if keys.is_empty() { keys } else { format!("ORDER BY {keys}") }
}
