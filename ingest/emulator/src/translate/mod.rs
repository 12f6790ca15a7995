//! Snowflake queries to SQLite queries. Every expression is typed here, since SQLite's are not.
//!
//! Nothing that a user wrote reaches SQLite as text: names become generated ones, and literals hex.

mod aggregates;
mod dates;
mod expr;
mod formats;
mod from;
mod functions;
mod get_ddl;
mod query;
mod recursive;
pub(crate) mod scalars;
mod table_functions;

use std::sync::Arc;

use crate::account::Account;
use crate::account::access::Session;
use crate::account::catalog::{Column, Name, Object};
use crate::account::runtime::{Body, Signature};
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::{Decimal, Ty, Value, Zone};

const MAX_DEPTH: usize = 900;

/// An SQLite expression that gives stored values of one type.
#[derive(Clone, Debug)]
pub(crate) struct Typed {
    pub sql: String,
    pub ty: Ty,
    pub constant: Option<Value>,
}

impl Typed {
    pub fn new(sql: impl Into<String>, ty: Ty) -> Typed {
        Typed { sql: sql.into(), ty, constant: None }
    }

    pub fn literal(value: Value) -> Typed {
        Typed { sql: value.to_sqlite(), ty: value.ty(), constant: Some(value) }
    }

    /// Its value, if it is a constant number that is whole and not negative.
    fn whole_number(&self) -> Option<i128> {
        let Some(Value::Number(Decimal { units: units @ 0.., scale: 0 })) = self.constant else {
            return None;
        };
        Some(units)
    }

    /// What to compare, group and partition by: a zoned timestamp counts without its offset.
    fn key(&self) -> String {
        match self.ty {
            Ty::Timestamp(Zone::Tz, _) => format!("substr({}, 1, 16)", self.sql),
            _ => self.sql.clone(),
        }
    }
}

/// An SQLite query whose outputs are named `c0`, `c1` and so on.
#[derive(Clone, Debug)]
pub(crate) struct Relation {
    pub sql: String,
    pub columns: Vec<(String, Ty)>,
}

/// A column that an expression can name.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    /// The alias of its table, else the table's full name.
    qualifier: Name,
    pub name: String,
    pub value: Typed,
    /// Only a qualified name finds it, as for the two sides of a USING column.
    hidden: bool,
}

impl Field {
    fn new(qualifier: &Name, name: &str, value: Typed) -> Field {
        Field { qualifier: qualifier.clone(), name: name.into(), value, hidden: false }
    }
}

/// A FROM clause and the columns that it brings.
#[derive(Clone, Default)]
pub(crate) struct FromClause {
    pub sql: String,
    pub fields: Vec<Field>,
}

#[derive(Default)]
struct Scope {
    fields: Vec<Field>,
    aliases: Vec<(String, Typed)>,
    /// The text of each aggregate, within which any column may appear.
    aggregates: Vec<String>,
}

pub(crate) struct Read {
    pub table: Arc<Object>,
    /// Only rows after this stamp are read.
    pub after: i64,
    pub is_changes: bool,
}

/// A CTE to store in a temporary table before the statement runs. SQLite would copy a CTE's text to
/// each place that names it, which multiplies when CTEs name each other.
pub(crate) struct StoredCte {
    pub label: String,
    pub table: String,
    pub sql: String,
    /// Gives the rows that follow from those whose row ids are `?1` to `?2`.
    pub recursive_member: Option<String>,
}

/// What a statement touches.
#[derive(Default)]
pub(crate) struct Footprint {
    pub ctes: Vec<StoredCte>,
    pub reads: Vec<Read>,
    pub streams: Vec<Name>,
    /// Streams that `SYSTEM$STREAM_HAS_DATA` found empty.
    pub empty_streams: Vec<Name>,
    pub needs_warehouse: bool,
    /// A construct that a dynamic table cannot refresh incrementally.
    pub not_incremental: Option<&'static str>,
}

pub(crate) struct Translator<'a> {
    pub account: &'a Account,
    pub session: Session,
    pub footprint: Footprint,
    scopes: Vec<Scope>,
    /// By name, the CTEs in reach; the `sql` of each is its name in SQLite.
    ctes: Vec<(String, Relation)>,
    names_made: usize,
    depth: usize,
    now_ms: i64,
}

impl<'a> Translator<'a> {
    pub fn new(account: &'a Account, session: &Session) -> Self {
        Translator {
            account,
            session: session.clone(),
            footprint: Footprint::default(),
            scopes: Vec::new(),
            ctes: Vec::new(),
            names_made: 0,
            depth: 0,
            now_ms: account.clock.now_ms(),
        }
    }

    fn fresh_name(&mut self) -> String {
        self.names_made += 1;
        format!("r{}", self.names_made)
    }

    /// Bounds the recursion: the parser lets chains of operators grow to any length.
    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        refuse(self.depth >= MAX_DEPTH, "SQL nested this deeply")?;
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Translates with these columns in reach, besides those of enclosing queries.
    pub fn with_fields<T>(
        &mut self,
        fields: &[Field],
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.scopes.push(Scope { fields: fields.to_vec(), ..Scope::default() });
        let result = work(self);
        self.scopes.pop();
        result
    }

    fn scope(&mut self) -> Result<&mut Scope> {
        self.scopes.last_mut().ok_or_else(|| SqlError::invalid("this expression needs a SELECT around it"))
    }

    /// A call of `body`, which may depend on nothing but its arguments, their types and `label`.
    fn call_with_nulls(&self, label: &str, arguments: Vec<Typed>, returns: Ty, body: impl Body) -> Typed {
        let body = move |values| body(values)?.cast(returns);
        // An error waits until the expression is evaluated, which it may never be.
        let constants: Option<Vec<Value>> =
            arguments.iter().map(|argument| argument.constant.clone()).collect();
        if let Some(Ok(value)) = constants.map(&body) {
            return Typed { ty: returns, ..Typed::literal(value) };
        }
        let parameters = arguments.iter().map(|argument| argument.ty).collect();
        let id = self.account.runtime.register(Signature { label: label.into(), parameters, returns }, body);
        Typed::new(format!("call({id}, {})", list(arguments.iter().map(|argument| &argument.sql))), returns)
    }

    /// The same, but null if any argument is.
    fn call(&self, label: &str, arguments: Vec<Typed>, returns: Ty, body: impl Body) -> Typed {
        self.call_with_nulls(label, arguments, returns, move |values| {
            if values.iter().any(Value::is_null) { Ok(Value::Null) } else { body(values) }
        })
    }

    fn cast(&self, value: Typed, to: Ty) -> Typed {
        if value.ty.fits_in(to) {
            return Typed { ty: to, ..value };
        }
        self.call("cast", vec![value], to, |mut values| Ok(values.remove(0)))
    }

    /// Casts them all to the type that holds each.
    fn unify(&self, values: Vec<Typed>) -> Result<(Vec<Typed>, Ty)> {
        let ty = values.iter().try_fold(Ty::Null, |ty, value| ty.unify(value.ty))?;
        Ok((values.into_iter().map(|value| self.cast(value, ty)).collect(), ty))
    }

    /// The implicit cast of INSERT and UPDATE.
    pub fn assign(&self, value: Typed, column: &Column) -> Result<Typed> {
        let allowed = match (value.ty, column.ty) {
            (from, to) if from.is_json() && to.is_json() => true,
            (Ty::Null | Ty::Bool | Ty::Number(..) | Ty::Float, Ty::Variant)
            | (Ty::Text(_), Ty::Binary(_)) => true,
            (from, to) => from == Ty::Null || !to.is_json() && from.unify(to).is_ok(),
        };
        if !allowed {
            let Column { name, ty, .. } = column;
            let message = format_args!(
                "Expression type does not match column data type, expecting {ty} but got {} for column {name}",
                value.ty
            );
            return Err(SqlError::compilation("002023", "22000", message));
        }
        Ok(self.cast(value, column.ty))
    }
}

pub(crate) fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}
