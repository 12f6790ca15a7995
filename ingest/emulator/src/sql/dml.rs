//! INSERT, UPDATE, DELETE and MERGE. Each is planned as a merge: join a source with the target, choose
//! an arm for each pair, and only then change the table.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::params_from_iter;
use sqlparser::ast::{
    Assignment, AssignmentTarget, Delete, Expr, FromTable, Insert, Merge, MergeAction, MergeClause,
    MergeClauseKind, MergeInsertKind, MergeUpdateKind, ObjectName, Query, Statement, TableFactor,
    TableObject, TableWithJoins, Update, UpdateTableFromKind,
};

use crate::account::Account;
use crate::account::catalog::{Name, Object};
use crate::cursor::{fold, fold_parts};
use crate::result::Rows;
use crate::sql_error::{Result, SqlError, refuse};
use crate::translate::{Field, FromClause, Relation, Translator, Typed, list};
use crate::value::stored::values_of;
use crate::value::{Ty, Value};

pub(crate) struct Dml {
    pub target: Arc<Object>,
    /// Stored as the table `source`, alias `s`. The target's alias is `t`.
    source: Relation,
    on: String,
    arms: Vec<Arm>,
    overwrites: bool,
    /// Only MERGE fails when two source rows change one target row.
    must_be_deterministic: bool,
}

struct Arm {
    action: Action,
    condition: String,
    /// By position in the target.
    values: Vec<(usize, Typed)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Insert,
    Update,
    Delete,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub inserted: usize,
    pub updated: usize,
    pub deleted: usize,
}

/// A statement being planned.
struct Planner<'t, 'a> {
    translator: &'t mut Translator<'a>,
    dml: Dml,
    source_fields: Vec<Field>,
    all_fields: Vec<Field>,
}

impl Dml {
    pub fn translate(translator: &mut Translator<'_>, statement: &Statement) -> Result<Dml> {
        match statement {
            Statement::Insert(insert) => Self::insert(translator, insert),
            Statement::Merge(merge) => Self::merge(translator, merge),
            Statement::Update(Update {
                table,
                assignments,
                from,
                selection,
                returning: None,
                limit: None,
                ..
            }) => {
                let from = match from {
                    Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) => {
                        &from[..]
                    }
                    None => &[],
                };
                let mut planner = Planner::filtered(translator, table, from, selection.as_ref())?;
                let values = planner.assignments(assignments)?;
                planner.arm(Action::Update, None, values).map(|()| planner.dml)
            }
            Statement::Delete(Delete {
                from: FromTable::WithFromKeyword(from),
                using,
                selection,
                returning: None,
                limit: None,
                ..
            }) if let [table] = &from[..] => {
                let using = using.as_deref().unwrap_or(&[]);
                let mut planner = Planner::filtered(translator, table, using, selection.as_ref())?;
                planner.arm(Action::Delete, None, Vec::new()).map(|()| planner.dml)
            }
            _ => Err(SqlError::unsupported("this form of DML")),
        }
    }

    /// Replaces the table's rows with those of the query.
    pub fn overwrite(translator: &mut Translator<'_>, target: &Arc<Object>, query: &Query) -> Result<Dml> {
        Ok(Dml { overwrites: true, ..Self::insert_query(translator, target.clone(), &[], query)? })
    }

    fn insert(translator: &mut Translator<'_>, insert: &Insert) -> Result<Dml> {
        let Insert {
            table: TableObject::TableName(name),
            source: Some(query),
            on: None,
            returning: None,
            by_name: false,
            or: None,
            ..
        } = insert
        else {
            return Err(SqlError::unsupported("this form of INSERT"));
        };
        let target = writable(translator, name)?;
        if insert.overwrite {
            translator.account.require(&translator.session.role, "DELETE", &target)?;
        }
        Ok(Dml {
            overwrites: insert.overwrite,
            ..Self::insert_query(translator, target, &insert.columns, query)?
        })
    }

    fn insert_query(
        translator: &mut Translator<'_>,
        target: Arc<Object>,
        columns: &[ObjectName],
        query: &Query,
    ) -> Result<Dml> {
        let source = translator.query(query)?;
        let mut planner = Planner::new(translator, (target, Name::default()), (source, Name::default()))?;
        let values = planner.source_fields.iter().map(|field| field.value.clone()).collect();
        let values = planner.positional(columns, values)?;
        planner.arm(Action::Insert, None, values).map(|()| planner.dml)
    }

    fn merge(translator: &mut Translator<'_>, merge: &Merge) -> Result<Dml> {
        refuse(merge.output.is_some() || merge.clauses.is_empty(), "this form of MERGE")?;
        let (target, source) = (target_of(translator, &merge.table)?, translator.relation(&merge.source)?);
        let mut planner = Planner::new(translator, target, source)?;
        planner.dml.on = planner.condition(Some(&merge.on), true)?;
        planner.dml.must_be_deterministic = true;
        for (at, clause) in merge.clauses.iter().enumerate() {
            let shadows = |earlier: &MergeClause| {
                earlier.clause_kind == clause.clause_kind && earlier.predicate.is_none()
            };
            if merge.clauses[..at].iter().any(shadows) {
                return Err(SqlError::invalid(
                    "Unreachable merge case: a WHEN without AND must be the last of its kind.",
                ));
            }
            planner.merge_clause(clause)?;
        }
        Ok(planner.dml)
    }

    pub fn report(&self, counts: &Counts) -> Rows {
        let all = [
            (Action::Insert, "number of rows inserted", counts.inserted),
            (Action::Update, "number of rows updated", counts.updated),
            (Action::Delete, "number of rows deleted", counts.deleted),
        ];
        let shown = all.into_iter().filter(|(action, ..)| self.arms.iter().any(|arm| arm.action == *action));
        let (columns, row) =
            shown.map(|(_, name, count)| ((name.into(), Ty::INTEGER), Value::count(count))).unzip();
        Rows { columns, data: vec![row] }
    }
}

impl<'t, 'a> Planner<'t, 'a> {
    /// Target and source each come with the name that qualifies their columns.
    fn new(
        translator: &'t mut Translator<'a>,
        target: (Arc<Object>, Name),
        source: (Relation, Name),
    ) -> Result<Self> {
        let source_fields = FromClause::of_relation("source", "s", &source.1, &source.0).fields;
        let columns = target.0.table()?.columns.iter().map(|column| (column.id, &column.name, column.ty));
        let all_fields =
            [FromClause::new("", "t", &target.1, columns).fields, source_fields.clone()].concat();
        let dml = Dml {
            target: target.0,
            source: source.0,
            on: "0".into(),
            arms: Vec::new(),
            overwrites: false,
            must_be_deterministic: false,
        };
        Ok(Planner { translator, dml, source_fields, all_fields })
    }

    /// For UPDATE and DELETE, whose source is one other table, or else a single row.
    fn filtered(
        translator: &'t mut Translator<'a>,
        table: &TableWithJoins,
        others: &[TableWithJoins],
        filter: Option<&Expr>,
    ) -> Result<Self> {
        refuse(
            others.len() > 1 || others.iter().chain([table]).any(|table| !table.joins.is_empty()),
            "joins in UPDATE or DELETE",
        )?;
        let target = target_of(translator, &table.relation)?;
        let source = match others {
            [other] => translator.relation(&other.relation)?,
            _ => (Relation { sql: "SELECT 1".into(), columns: Vec::new() }, Name::default()),
        };
        let mut planner = Planner::new(translator, target, source)?;
        planner.dml.on = planner.condition(filter, true)?;
        Ok(planner)
    }

    fn condition(&mut self, condition: Option<&Expr>, sees_target: bool) -> Result<String> {
        let fields = if sees_target { &self.all_fields } else { &self.source_fields };
        condition.map_or(Ok("1".into()), |condition| {
            Ok(self.translator.with_fields(fields, |t| t.condition(condition))?.sql)
        })
    }

    fn merge_clause(&mut self, clause: &MergeClause) -> Result<()> {
        let (action, values) = match (&clause.clause_kind, &clause.action) {
            (MergeClauseKind::Matched, MergeAction::Delete { .. }) => (Action::Delete, Vec::new()),
            (MergeClauseKind::Matched, MergeAction::Update(update))
                if let MergeUpdateKind::Set(assignments) = &update.kind =>
            {
                (Action::Update, self.assignments(assignments)?)
            }
            (MergeClauseKind::NotMatched, MergeAction::Insert(insert))
                if let MergeInsertKind::Values(values) = &insert.kind
                    && let [row] = &values.rows[..] =>
            {
                let values = self.translator.with_fields(&self.source_fields, |t| t.exprs(&row.content))?;
                (Action::Insert, self.positional(&insert.columns, values)?)
            }
            _ => return Err(SqlError::unsupported(clause)),
        };
        self.arm(action, clause.predicate.as_ref(), values)
    }

    fn position(&self, column: &ObjectName) -> Result<usize> {
        self.dml.target.table()?.position(&fold_parts(column)?.pop().unwrap_or_default())
    }

    fn assignments(&mut self, assignments: &[Assignment]) -> Result<Vec<(usize, Typed)>> {
        let mut positions = Vec::new();
        for Assignment { target, .. } in assignments {
            let AssignmentTarget::ColumnName(column) = target else {
                return Err(SqlError::unsupported(target));
            };
            positions.push(self.position(column)?);
        }
        let values = assignments.iter().map(|assignment| &assignment.value);
        let values = self.translator.with_fields(&self.all_fields, |t| t.exprs(values))?;
        Ok(positions.into_iter().zip(values).collect())
    }

    fn positional(&self, columns: &[ObjectName], values: Vec<Typed>) -> Result<Vec<(usize, Typed)>> {
        let positions: Vec<usize> = match columns {
            [] => (0..self.dml.target.table()?.columns.len()).collect(),
            named => named.iter().map(|column| self.position(column)).collect::<Result<_>>()?,
        };
        if positions.len() != values.len() {
            let (wanted, got) = (positions.len(), values.len());
            let message =
                format_args!("Insert value list does not match column list expecting {wanted} but got {got}");
            return Err(SqlError::compilation("002020", "21S01", message));
        }
        Ok(positions.into_iter().zip(values).collect())
    }

    fn arm(&mut self, action: Action, condition: Option<&Expr>, values: Vec<(usize, Typed)>) -> Result<()> {
        let condition = self.condition(condition, action != Action::Insert)?;
        let privilege = ["INSERT", "UPDATE", "DELETE"][action as usize];
        self.translator.account.require(&self.translator.session.role, privilege, &self.dml.target)?;
        let mut arm = Arm { action, condition, values: Vec::new() };
        for (at, value) in values {
            let column = &self.dml.target.table()?.columns[at];
            if arm.values.iter().any(|earlier| earlier.0 == at) {
                return Err(SqlError::duplicate_column(&column.name));
            }
            arm.values.push((at, self.translator.assign(value, column)?));
        }
        self.dml.arms.push(arm);
        Ok(())
    }
}

fn target_of(translator: &Translator<'_>, factor: &TableFactor) -> Result<(Arc<Object>, Name)> {
    let TableFactor::Table { name, alias, args: None, version: None, .. } = factor else {
        return Err(SqlError::unsupported(format_args!("writing to {factor}")));
    };
    let target = writable(translator, name)?;
    let qualifier = match alias {
        Some(alias) => Name(vec![fold(&alias.name)]),
        None if translator.session.refreshing.is_some() => Name::of(&["SELF"]),
        None => target.name.clone(),
    };
    Ok((target, qualifier))
}

fn writable(translator: &Translator<'_>, name: &ObjectName) -> Result<Arc<Object>> {
    let (session, parts) = (&translator.session, fold_parts(name)?);
    if let Some(own) = session.refreshing.as_ref().filter(|_| parts == ["SELF"]) {
        return Ok(own.clone());
    }
    let table = translator.account.find_relation(session, parts)?;
    if table.noun() == "TABLE" { Ok(table) } else { Err(table.is_not("TABLE")) }
}

/// An arm, and the source row and target row that it applies to.
type Choice = (usize, i64, Option<i64>);

impl Account {
    pub fn apply(&mut self, dml: &Dml) -> Result<Counts> {
        self.db.execute_batch(&format!("CREATE TEMP TABLE source AS {}", dml.source.sql))?;
        let choices = self.choose_arms(dml)?;
        let mut values = Vec::new();
        for (at, arm) in dml.arms.iter().enumerate() {
            values.push(self.evaluate(dml, arm, choices.iter().filter(|choice| choice.0 == at))?);
        }
        self.db.execute_batch("DROP TABLE temp.source")?;

        let mut counts = Counts::default();
        if dml.overwrites {
            counts.deleted = self.truncate(&dml.target)?;
        }
        for (arm, rows) in dml.arms.iter().zip(values) {
            match arm.action {
                Action::Insert => counts.inserted += rows.len(),
                Action::Update => counts.updated += rows.len(),
                Action::Delete => counts.deleted += rows.len(),
            }
            self.change_rows(&dml.target, arm, rows)?;
        }
        if counts.updated + counts.deleted > 0 {
            self.mark_rewritten(&dml.target)?;
        }
        Ok(counts)
    }

    fn choose_arms(&self, dml: &Dml) -> Result<Vec<Choice>> {
        let when = |(at, arm): (usize, &Arm)| {
            let matched = if arm.action == Action::Insert { "IS NULL" } else { "IS NOT NULL" };
            format!("WHEN CASE WHEN t.id {matched} THEN {} END THEN {at} ", arm.condition)
        };
        let arms: String = dml.arms.iter().enumerate().map(when).collect();
        let sql = format!(
            "SELECT CASE {arms} END, s.rowid, t.id FROM source AS s LEFT JOIN t{} AS t ON {}",
            dml.target.id, dml.on
        );
        let (mut inserts, mut matches) = (Vec::new(), BTreeMap::new());
        let mut select = self.db.prepare(&sql)?;
        let mut pairs = select.query([])?;
        while let Some(pair) = pairs.next()? {
            let Some(arm) = pair.get::<_, Option<u32>>(0)? else { continue };
            let choice: Choice = (arm as usize, pair.get(1)?, pair.get(2)?);
            let Some(target) = choice.2 else {
                inserts.push(choice);
                continue;
            };
            let updates = |choice: Choice| dml.arms[choice.0].action == Action::Update;
            if matches
                .insert(target, choice)
                .is_some_and(|other| dml.must_be_deterministic && (updates(other) || updates(choice)))
            {
                return Err(SqlError::new("100090", "42P18", "Duplicate row detected during DML action"));
            }
        }
        inserts.extend(matches.into_values());
        Ok(inserts)
    }

    /// For each choice, the target row and the arm's values.
    fn evaluate<'c>(
        &self,
        dml: &Dml,
        arm: &Arm,
        choices: impl Iterator<Item = &'c Choice>,
    ) -> Result<Vec<(Option<i64>, Vec<Value>)>> {
        let values = list(["NULL"].into_iter().chain(arm.values.iter().map(|value| value.1.sql.as_str())));
        let sql = format!(
            "SELECT {values} FROM source AS s LEFT JOIN t{} AS t ON t.id = ?2 WHERE s.rowid = ?1",
            dml.target.id
        );
        let mut select = self.db.prepare(&sql)?;
        let types = arm.values.iter().map(|value| value.1.ty);
        choices
            .map(|&(_, source, target)| {
                Ok((target, select.query_row((source, target), |row| Ok(values_of(row, 1, types.clone())))??))
            })
            .collect()
    }

    fn change_rows(&self, table: &Object, arm: &Arm, rows: Vec<(Option<i64>, Vec<Value>)>) -> Result<()> {
        let columns = &table.table()?.columns;
        let sql = match arm.action {
            Action::Delete => format!("DELETE FROM t{} WHERE id = ?", table.id),
            Action::Update => {
                let assignments =
                    list(arm.values.iter().map(|value| format!("c{} = ?", columns[value.0].id)));
                format!("UPDATE t{} SET {assignments} WHERE id = ?", table.id)
            }
            Action::Insert => {
                let mut inserter = self.inserter(table)?;
                return rows.into_iter().try_for_each(|(_, values)| {
                    let mut row = vec![Value::Null; columns.len()];
                    arm.values.iter().zip(values).for_each(|((at, _), value)| row[*at] = value);
                    inserter.insert(&row)
                });
            }
        };
        let mut statement = self.db.prepare(&sql)?;
        for (id, values) in rows {
            arm.values.iter().zip(&values).try_for_each(|((at, _), value)| columns[*at].check(value))?;
            statement.execute(params_from_iter(
                values.iter().map(|value| value as &dyn rusqlite::ToSql).chain([&id as _]),
            ))?;
        }
        Ok(())
    }
}
