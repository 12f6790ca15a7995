//! Recursive CTEs. SQLite's own cannot name themselves in a subquery, which is how every table is read
//! here, so the recursive member runs once for each level instead.

use std::mem::discriminant;

use sqlparser::ast::{Cte, SetExpr, SetOperator, SetQuantifier};

use super::{Relation, StoredCte, Translator};
use crate::account::catalog::Name;
use crate::cursor::fold;
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::Ty;

/// Picks the rows that the last level added. It is in the SQL of whatever reads the CTE from within.
const LAST_LEVEL: &str = "WHERE rowid BETWEEN ?1 AND ?2";

impl Translator<'_> {
    /// Plans a temporary table for the CTE, and returns it under its name in SQLite. `None` if it does not name itself.
    pub(super) fn recursive_cte(&mut self, cte: &Cte) -> Result<Option<Relation>> {
        let query = &cte.query;
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: SetQuantifier::All, right } =
            &*query.body
        else {
            return Ok(None);
        };
        let ordered = query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some();
        if ordered || query.with.is_some() {
            return Ok(None);
        }
        let (label, table, earlier_ctes) =
            (fold(&cte.alias.name), self.fresh_name(), self.footprint.ctes.len());
        let anchor = self.set_expr(left)?.renamed(Some(&cte.alias))?;
        let (mut columns, anchor_ctes) = (anchor.columns.clone(), self.footprint.ctes.len());
        // The member's types depend on the CTE's, so it is translated again until they hold its values.
        let member = loop {
            self.footprint.ctes.truncate(anchor_ctes);
            let level = Relation { sql: format!("{table} {LAST_LEVEL}"), columns: columns.clone() };
            self.ctes.push((label.clone(), level));
            let member = self.set_expr(right)?;
            self.ctes.pop();
            let ctes = &self.footprint.ctes[anchor_ctes..];
            forbid_recursion_in(ctes.iter().map(|cte| &*cte.sql), "a WITH of its own")?;
            if !member.sql.contains(LAST_LEVEL) {
                self.footprint.ctes.truncate(earlier_ctes);
                return Ok(None);
            }
            let widened = widen(&columns, &member)?;
            if std::mem::replace(&mut columns, widened) == columns {
                break member;
            }
        };
        refuse(!self.scopes.is_empty(), "a recursive CTE in a subquery outside FROM")?;
        check_member(&member.sql)?;
        if !cte.alias.columns.is_empty() && cte.alias.columns.len() != columns.len() {
            return Err(SqlError::invalid("The column list of a recursive CTE must name every column."));
        }
        let types: Vec<_> = columns.iter().map(|column| column.1).collect();
        let [sql, member] = [anchor, member].map(|side| {
            let side = self.derived(side, Name::default());
            self.cast_columns(&side, &types).sql
        });
        self.footprint.ctes.push(StoredCte {
            label,
            table: table.clone(),
            sql,
            recursive_member: Some(member),
        });
        self.footprint.not_incremental = Some("a recursive CTE");
        Ok(Some(Relation { sql: table, columns }))
    }
}

/// Fails if any of this SQL reads the CTE that is being defined.
pub(super) fn forbid_recursion_in<'s>(sql: impl IntoIterator<Item = &'s str>, place: &str) -> Result<()> {
    if sql.into_iter().any(|sql| sql.contains(LAST_LEVEL)) {
        return Err(SqlError::invalid(format_args!("A recursive CTE cannot name itself in {place}.")));
    }
    Ok(())
}

/// Snowflake allows only projections, filters and joins there.
fn check_member(sql: &str) -> Result<()> {
    if sql.matches(LAST_LEVEL).count() > 1 {
        return Err(SqlError::invalid("A recursive CTE can name itself only once."));
    }
    let clauses = ["OVER", "GROUP BY", "ORDER BY", "LIMIT", "DISTINCT"];
    match clauses.into_iter().find(|clause| sql.contains(clause)) {
        Some(clause) => {
            Err(SqlError::invalid(format_args!("The recursive member of a CTE cannot have {clause}.")))
        }
        None => Ok(()),
    }
}

/// A column may grow in size, but not become another kind of type.
fn widen(columns: &[(String, Ty)], member: &Relation) -> Result<Vec<(String, Ty)>> {
    if columns.len() != member.columns.len() {
        return Err(SqlError::column_counts_differ());
    }
    let both = |((name, a), (_, b)): (&(String, Ty), &(String, Ty))| {
        if discriminant(a) != discriminant(b) && *a != Ty::Null && *b != Ty::Null {
            let message =
                format_args!("The anchor gives {a} and the recursive member {b} for column '{name}'.");
            return Err(SqlError::compilation("001112", "42601", message));
        }
        Ok((name.clone(), a.unify(*b)?))
    };
    columns.iter().zip(&member.columns).map(both).collect()
}
