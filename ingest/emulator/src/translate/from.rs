//! FROM: tables, views, streams, CHANGES and joins.

use std::sync::Arc;

use sqlparser::ast::{
    Expr, Join, JoinConstraint, JoinOperator, TableAlias, TableFactor, TableVersion, TableWithJoins,
};

use super::functions::Call;
use super::query::project;
use super::recursive::forbid_recursion_in;
use super::{Field, FromClause, Read, Relation, Translator, Typed, list};
use crate::account::access::{SYSTEM, Session};
use crate::account::catalog::{Kind, Name, Object, Space, View};
use crate::account::clock::last_stamp_of;
use crate::cursor::{Cursor, NO_TIME_BOUND, fold, fold_parts};
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::{Ty, Value};

impl Relation {
    /// From rows of SQLite expressions.
    pub fn of_rows(columns: Vec<(String, Ty)>, rows: impl Iterator<Item = Vec<String>>) -> Relation {
        let (rows, width) = (list(rows.map(|row| format!("({})", list(row)))), columns.len());
        let sql = match rows.is_empty() {
            true => format!("SELECT {} WHERE 0", list((0..width).map(|at| format!("NULL AS c{at}")))),
            false => format!(
                "SELECT {} FROM (VALUES {rows})",
                list((0..width).map(|at| format!("column{} AS c{at}", at + 1)))
            ),
        };
        Relation { sql, columns }
    }

    pub(super) fn renamed(mut self, alias: Option<&TableAlias>) -> Result<Relation> {
        let names = alias.map_or(&[][..], |alias| &alias.columns);
        if names.len() > self.columns.len() {
            return Err(SqlError::invalid("an alias names more columns than its table has"));
        }
        self.columns.iter_mut().zip(names).for_each(|(column, name)| column.0 = fold(&name.name));
        Ok(self)
    }
}

impl FromClause {
    /// The columns `c<id>` of the SQLite table `source`, under the SQLite alias `alias`.
    pub fn new<'c>(
        source: &str,
        alias: &str,
        qualifier: &Name,
        columns: impl Iterator<Item = (usize, &'c String, Ty)>,
    ) -> Self {
        // The brackets end the name, so that no field's text is part of another's.
        let field = |(id, name, ty): (usize, &String, Ty)| {
            Field::new(qualifier, name, Typed::new(format!("[{alias}].[c{id}]"), ty))
        };
        FromClause { sql: format!("{source} AS {alias}"), fields: columns.map(field).collect() }
    }

    pub fn of_relation(source: &str, alias: &str, qualifier: &Name, relation: &Relation) -> Self {
        let columns = relation.columns.iter().enumerate().map(|(at, (name, ty))| (at, name, *ty));
        Self::new(source, alias, qualifier, columns)
    }
}

impl Translator<'_> {
    pub fn derived(&mut self, relation: Relation, qualifier: Name) -> FromClause {
        FromClause::of_relation(&format!("({})", relation.sql), &self.fresh_name(), &qualifier, &relation)
    }

    pub fn tables(&mut self, tables: &[TableWithJoins]) -> Result<FromClause> {
        let mut from = FromClause::default();
        for table in tables {
            let next = self.table_factor(&table.relation, &from.fields)?;
            from.sql = if from.sql.is_empty() { next.sql } else { format!("{} JOIN {}", from.sql, next.sql) };
            from.fields.extend(next.fields);
            for join in &table.joins {
                from = self.join(from, join)?;
            }
        }
        Ok(from)
    }

    fn join(&mut self, mut left: FromClause, join: &Join) -> Result<FromClause> {
        let (kind, constraint) = match &join.join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => ("", on),
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => ("LEFT", on),
            JoinOperator::Right(on) | JoinOperator::RightOuter(on) => ("RIGHT", on),
            JoinOperator::FullOuter(on) => ("FULL", on),
            _ => return Err(SqlError::unsupported(join)),
        };
        let mut right = self.table_factor(&join.relation, &left.fields)?;
        let padded =
            [(&left, "RIGHT"), (&right, "LEFT")].into_iter().filter(|side| kind == side.1 || kind == "FULL");
        forbid_recursion_in(padded.map(|side| &*side.0.sql), "the optional side of an outer join")?;
        let mut fields = Vec::new();
        let on = match constraint {
            JoinConstraint::None => "1".to_owned(),
            JoinConstraint::On(on) => {
                self.with_fields(&[&left.fields[..], &right.fields].concat(), |this| this.condition(on))?.sql
            }
            JoinConstraint::Using(names) => {
                let mut equalities = Vec::new();
                for name in names {
                    let name = fold_parts(name)?.join(".");
                    let (a, b) = (hide(&mut left, &name)?, hide(&mut right, &name)?);
                    equalities.push(self.compare(a.clone(), "=", b.clone())?.sql);
                    fields.push(Field::new(&Name::default(), &name, self.coalesce(vec![a, b])?));
                }
                equalities.join(" AND ")
            }
            _ => return Err(SqlError::unsupported(join)),
        };
        fields.extend(left.fields.into_iter().chain(right.fields));
        Ok(FromClause { sql: format!("{} {kind} JOIN {} ON {on}", left.sql, right.sql), fields })
    }

    fn table_factor(&mut self, factor: &TableFactor, earlier: &[Field]) -> Result<FromClause> {
        let (call, alias) = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                let inner = self.tables(std::slice::from_ref(table_with_joins))?;
                return Ok(FromClause { sql: format!("({})", inner.sql), ..inner });
            }
            TableFactor::TableFunction { expr: Expr::Function(function), alias } => {
                (Call::of(function)?, alias)
            }
            TableFactor::Function { name, args, alias, .. } => (Call::new(name, args)?, alias),
            TableFactor::Table { name, args: Some(args), alias, .. } => (Call::new(name, &args.args)?, alias),
            _ => {
                let (relation, qualifier) = self.relation(factor)?;
                return Ok(self.derived(relation, qualifier));
            }
        };
        if call.name == "FLATTEN" {
            return self.with_fields(earlier, |this| this.flatten(&call, &qualifier(alias, Name::default())));
        }
        let relation = self.table_function(&call)?.renamed(alias.as_ref())?;
        Ok(self.derived(relation, qualifier(alias, Name::default())))
    }

    /// A table or subquery, and the name that qualifies its columns.
    pub fn relation(&mut self, factor: &TableFactor) -> Result<(Relation, Name)> {
        let (relation, name, alias) = match factor {
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery)?, Name::default(), alias)
            }
            TableFactor::Table {
                name, alias, args: None, version, sample: None, json_path: None, ..
            } => {
                let (relation, name) = self.named(fold_parts(name)?, version.as_ref())?;
                (relation, name, alias)
            }
            other => return Err(SqlError::unsupported(format_args!("FROM {other}"))),
        };
        Ok((relation.renamed(alias.as_ref())?, qualifier(alias, name)))
    }

    fn named(&mut self, parts: Vec<String>, version: Option<&TableVersion>) -> Result<(Relation, Name)> {
        let plain = |relation: Relation| {
            refuse(version.is_some(), "CHANGES or AT here").map(|()| (relation, Name(parts.clone())))
        };
        if let Some((_, cte)) = self.ctes.iter().rfind(|cte| parts == [cte.0.as_str()]) {
            return plain(Relation {
                sql: format!("SELECT * FROM {}", cte.sql),
                columns: cte.columns.clone(),
            });
        }
        if let Some(own) = self.session.refreshing.as_ref().filter(|_| parts == ["SELF"]) {
            return plain(scan(own, "", false)?);
        }
        let name = self.session.qualify(Space::Relation, parts.clone())?;
        if name.0[1] == "INFORMATION_SCHEMA" {
            return plain(self.information_schema(&name)?);
        }
        let object = self.readable(&name)?;
        let relation = match (&object.kind, version) {
            (Kind::View(view), None) => self.view(&object, view)?,
            (Kind::Stream(stream), None) => {
                self.footprint.streams.push(name.clone());
                let mut table = self.account.stream_source(&name, stream)?;
                if self.account.has(Quirk::StreamIgnoresNewColumns) {
                    Arc::make_mut(&mut table).table_mut()?.columns.truncate(stream.source.columns);
                }
                self.account.require(&self.session.role, "SELECT", &table)?;
                self.read(table, stream.cursor, i64::MAX, true)?
            }
            (Kind::Table(_), None) => {
                let refused =
                    self.session.refreshing.is_some() && self.account.has(Quirk::BaseTableInRefreshRefused);
                refuse(refused, "reading a table without CHANGES in REFRESH USING")?;
                self.read(object, 0, i64::MAX, false)?
            }
            (Kind::Table(table), Some(TableVersion::Function(at))) => {
                let until = self.moment(at)?.filter(|&until| until >= table.rewritten.max(object.id));
                self.read(object.clone(), 0, until.ok_or_else(|| SqlError::no_time_travel(&name))?, false)?
            }
            (Kind::Table(_), Some(TableVersion::Changes { changes, at, end })) => {
                self.changes(object.clone(), changes, at, end.as_ref())?
            }
            _ => return Err(SqlError::unsupported(format_args!("CHANGES or AT on {name}"))),
        };
        Ok((relation, name))
    }

    pub fn readable(&self, name: &Name) -> Result<Arc<Object>> {
        if self.session.refreshing.as_ref().is_some_and(|own| own.name == *name) {
            return Err(SqlError::invalid("A dynamic table can name itself only as SELF."));
        }
        let object = self.account.find(&self.session.role, Space::Relation, name)?;
        self.account.require(&self.session.role, "SELECT", &object)?;
        // The definition of another dynamic table may read it: a refresh initializes it first.
        if object.dynamic().is_some_and(|dynamic| dynamic.data_ms.is_none()) && self.session.user != SYSTEM {
            let message = format_args!(
                "Dynamic Table '{name}' is not initialized. Run a manual refresh or wait for a scheduled refresh."
            );
            return Err(SqlError::compilation("002741", "0A000", message));
        }
        Ok(object)
    }

    fn read(&mut self, table: Arc<Object>, after: i64, until: i64, is_changes: bool) -> Result<Relation> {
        let range = format!("WHERE id > {after} AND id <= {until}");
        let relation = scan(&table, if (after, until) == (0, i64::MAX) { "" } else { &range }, is_changes);
        self.footprint.reads.push(Read { table, after, is_changes });
        self.footprint.needs_warehouse = true;
        relation
    }

    fn changes(
        &mut self,
        table: Arc<Object>,
        changes: &Expr,
        at: &Expr,
        end: Option<&Expr>,
    ) -> Result<Relation> {
        let refresh = self.session.refreshing.as_ref().and_then(|own| own.dynamic()).map(|own| own.cursor);
        let after = match (self.moment(at)?, refresh) {
            (Some(stamp), None) | (None, Some(stamp)) => stamp,
            (None, None) => return Err(SqlError::syntax("CHANGES needs AT or BEFORE")),
            (Some(_), Some(_)) => {
                return Err(SqlError::invalid("CHANGES takes no time bounds in REFRESH USING."));
            }
        };
        if refresh.is_none() && !table.flag("CHANGE_TRACKING") {
            return Err(SqlError::no_change_tracking(&table.name));
        }
        // Until a row is updated or deleted, the full delta is the same as the appends.
        let append_only = changes.to_string().to_uppercase().contains("APPEND_ONLY");
        refuse(!append_only && table.table()?.rewritten > after, "CHANGES that include updates or deletes")?;
        let until = end.map(|end| self.moment(end)).transpose()?.flatten();
        self.read(table, after, until.unwrap_or(i64::MAX), true)
    }

    /// The stamp that `AT(TIMESTAMP => ...)` or the like means; `None` where the user gave no bound.
    fn moment(&mut self, at: &Expr) -> Result<Option<i64>> {
        let Expr::Function(at) = at else { return Err(SqlError::unsupported(at)) };
        match &Call::of(at)?.named[..] {
            [(kind, _)] if kind == NO_TIME_BOUND => Ok(None),
            [(kind, value)] if !at.name.to_string().eq_ignore_ascii_case("BEFORE") => {
                self.stamp_at(kind, value).map(Some)
            }
            _ => Err(SqlError::unsupported(at)),
        }
    }

    pub fn stamp_at(&mut self, kind: &str, value: &Expr) -> Result<i64> {
        let millis = match kind {
            "TIMESTAMP" => self.constant_ms(value)?,
            "OFFSET" if let Value::Number(seconds) = self.constant(value, Ty::Number(12, 3))? => {
                self.now_ms + seconds.units as i64
            }
            "STREAM" => {
                let object = self.object_named_by(value)?;
                return Ok(object.kind.try_as_stream_ref().ok_or_else(|| object.is_not("STREAM"))?.cursor);
            }
            _ => return Err(SqlError::unsupported(format_args!("AT({kind} => {value})"))),
        };
        if millis > self.now_ms {
            return Err(SqlError::new("000708", "02000", "Future data is not yet available."));
        }
        Ok(last_stamp_of(millis))
    }

    /// The table, view or stream whose name a string holds.
    pub(super) fn object_named_by(&mut self, text: &Expr) -> Result<Arc<Object>> {
        let parts = Cursor::name_in(&self.constant_text(text)?)?;
        self.account.find_relation(&self.session, parts)
    }

    /// A view runs with its owner's rights, and sees nothing of the query around it.
    fn view(&mut self, object: &Object, view: &View) -> Result<Relation> {
        let session = Session { user: self.session.user.clone(), ..Session::owner_of(object) };
        let mut inner = Translator::new(self.account, &session);
        (inner.names_made, inner.depth) = (self.names_made, self.depth);
        inner.footprint = std::mem::take(&mut self.footprint);
        let mut relation = inner.nested(|inner| inner.query(&*Cursor::new(&view.query)?.query()?))?;
        (self.names_made, self.footprint) = (inner.names_made, inner.footprint);
        let (declared, produced) = (view.columns.len(), relation.columns.len());
        if declared != produced {
            let message = format_args!(
                "View definition for '{}' declared {declared} column(s), but view query produces {produced} column(s).",
                object.name
            );
            return Err(SqlError::compilation("002057", "42601", message));
        }
        for (column, declared) in relation.columns.iter_mut().zip(&view.columns) {
            column.0 = declared.name.clone();
        }
        Ok(relation)
    }
}

fn scan(table: &Object, filter: &str, is_changes: bool) -> Result<Relation> {
    let columns = table.table()?.columns.iter();
    let mut outputs: Vec<_> =
        columns.map(|c| (c.name.clone(), Typed::new(format!("t.c{}", c.id), c.ty))).collect();
    if is_changes {
        outputs.push(("METADATA$ACTION".into(), Typed::literal("INSERT".into())));
        outputs.push(("METADATA$ISUPDATE".into(), Typed::literal(Value::Bool(false))));
        outputs.push(("METADATA$ROW_ID".into(), Typed::new("printf('%040x', id)", Ty::TEXT)));
    }
    Ok(project(&outputs, &format!("FROM t{} AS t {filter}", table.id)))
}

fn qualifier(alias: &Option<TableAlias>, name: Name) -> Name {
    alias.as_ref().map_or(name, |alias| Name(vec![fold(&alias.name)]))
}

fn hide(side: &mut FromClause, name: &str) -> Result<Typed> {
    let field = side.fields.iter_mut().find(|field| field.name == name && !field.hidden);
    let field = field.ok_or_else(|| SqlError::unknown_column(name))?;
    field.hidden = true;
    Ok(field.value.clone())
}
