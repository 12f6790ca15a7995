//! Runs SQL statements. DDL acts as it is read, inside a transaction that any error undoes.

mod alter;
mod columns;
mod create;
mod create_dynamic;
mod cursor;
mod dml;
mod grants;
mod policies;
mod properties;
mod result;
mod show;
mod steps;

use std::sync::Arc;

use sqlparser::ast::Query;

pub(crate) use cursor::{Cursor, NO_TIME_BOUND, checked_name, is_reserved};
pub(crate) use dml::Dml;
pub(crate) use properties::CLUSTER_BY;
pub(crate) use result::{Listing, Rows};

use crate::account::Account;
use crate::account::access::{OWNERSHIP, Session};
use crate::account::catalog::{Name, Object, Space};
use crate::sql_error::{Result, SqlError};
use crate::translate::Translator;
use crate::value::{Ty, Value};

const NOUNS: [&str; 14] = [
    "DYNAMIC TABLE",
    "TABLE",
    "VIEW",
    "STREAM",
    "PIPE",
    "TASK",
    "SCHEMA",
    "DATABASE",
    "WAREHOUSE",
    "ROLE",
    "USER",
    "MASKING POLICY",
    "ROW ACCESS POLICY",
    "TAG",
];

fn plural(noun: &str) -> String {
    noun.strip_suffix('Y').map_or_else(|| format!("{noun}S"), |stem| format!("{stem}IES"))
}

fn space_of(noun: &str) -> Space {
    match noun {
        "PIPE" => Space::Pipe,
        "TASK" => Space::Task,
        "SCHEMA" => Space::Schema,
        "DATABASE" => Space::Database,
        "WAREHOUSE" => Space::Warehouse,
        "ROLE" => Space::Role,
        "USER" => Space::User,
        "MASKING POLICY" => Space::MaskingPolicy,
        "ROW ACCESS POLICY" => Space::RowAccessPolicy,
        "TAG" => Space::Tag,
        _ => Space::Relation,
    }
}

/// A statement being read and run.
struct Command<'a> {
    account: &'a mut Account,
    session: &'a mut Session,
    cursor: Cursor<'a>,
    /// An error to report although what the statement recorded stays, as after a failed refresh.
    late_error: Option<SqlError>,
}

impl Account {
    /// Runs statements in order until one fails. A transaction that is still open then is rolled back.
    pub fn execute_script(&mut self, session: &mut Session, statements: &[&str]) -> Result<Vec<Rows>> {
        let results = statements.iter().map(|statement| self.execute(session, statement)).collect();
        self.end_transaction(session, false)?;
        results
    }

    pub fn execute(&mut self, session: &mut Session, sql: &str) -> Result<Rows> {
        let mut cursor = Cursor::new(sql)?;
        if let Some(verb) = cursor.eat_one_of(&["BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK"]) {
            cursor.eat_one_of(&["TRANSACTION", "WORK"]);
            cursor.end()?;
            if matches!(verb, "COMMIT" | "ROLLBACK") {
                self.end_transaction(session, verb == "COMMIT")?;
            } else if !session.in_transaction {
                self.begin()?;
                session.in_transaction = true;
            }
            return Ok(Rows::done());
        }
        if ["CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE"].iter().any(|ddl| cursor.sees(ddl)) {
            self.end_transaction(session, true)?;
        }
        let (rows, late_error) = self.atomically(|account| {
            let mut command = Command { account, session, cursor, late_error: None };
            let rows = command.run()?;
            command.cursor.end()?;
            if !command.session.in_transaction {
                command.account.advance_consumed(command.session)?;
            }
            Ok((rows, command.late_error))
        })?;
        late_error.map_or(Ok(rows), Err)
    }

    fn end_transaction(&mut self, session: &mut Session, keep: bool) -> Result<()> {
        if !std::mem::take(&mut session.in_transaction) {
            return Ok(());
        }
        let kept = if keep { self.advance_consumed(session).and_then(|()| self.commit()) } else { Ok(()) };
        if !keep || kept.is_err() {
            session.consumed.clear();
            self.roll_back();
        }
        kept
    }

    fn advance_consumed(&mut self, session: &mut Session) -> Result<()> {
        session.consumed.drain(..).try_for_each(|(stream, stamp)| self.advance_stream(&stream, stamp))
    }
}

/// Reads `types.len()` values, from the column `first` on.
fn values_of(row: &rusqlite::Row<'_>, first: usize, types: impl Iterator<Item = Ty>) -> Result<Vec<Value>> {
    types.zip(first..).map(|(ty, at)| Value::from_stored(row.get_ref(at)?, ty)).collect()
}

impl Command<'_> {
    fn run(&mut self) -> Result<Rows> {
        if ["INSERT", "UPDATE", "DELETE", "MERGE"].iter().any(|dml| self.cursor.sees(dml)) {
            let statement = self.cursor.statement()?;
            return self.write(|translator| Dml::translate(translator, &statement));
        }
        let verbs = [
            "CREATE",
            "ALTER",
            "DROP",
            "TRUNCATE",
            "COMMENT",
            "SHOW",
            "DESCRIBE",
            "DESC",
            "GRANT",
            "REVOKE",
            "USE",
            "EXECUTE TASK",
        ];
        match self.cursor.eat_one_of(&verbs) {
            Some("CREATE") => self.create(),
            Some("ALTER") => self.alter(),
            Some("DROP") => self.drop(),
            Some("TRUNCATE") => self.truncate(),
            Some("COMMENT") => self.comment(),
            Some("SHOW") => self.show(),
            Some("DESCRIBE" | "DESC") => self.describe(),
            Some("USE") => self.switch_context(),
            Some("EXECUTE TASK") => self.execute_task(),
            Some(verb) => self.grant(verb == "GRANT"),
            None if self.cursor.sees("SELECT")
                || self.cursor.sees("WITH")
                || self.cursor.peek().to_string() == "(" =>
            {
                let query = self.cursor.query()?;
                self.select(&query)
            }
            None => Err(self.cursor.unexpected("a statement that it supports")),
        }
    }

    fn translator(&self) -> Translator<'_> {
        Translator::new(self.account, self.session)
    }

    fn select(&mut self, query: &Query) -> Result<Rows> {
        let mut translator = self.translator();
        let relation = translator.query(query)?;
        let footprint = translator.footprint;
        // Snowflake answers this from metadata, with no warehouse. It also counts discarded rows.
        if let ([read], []) = (&footprint.reads[..], &footprint.streams[..])
            && is_bare_count(query, &read.table)
        {
            return Ok(Rows {
                columns: relation.columns,
                data: vec![vec![Value::integer(self.account.row_count(&read.table)?)]],
            });
        }
        if footprint.needs_warehouse {
            self.account.require_warehouse(self.session)?;
        }
        let (data, _) = self.account.with_steps(&footprint, |account| {
            let types = relation.columns.iter().map(|column| column.1);
            account
                .db
                .prepare(&relation.sql)?
                .query_and_then([], |row| values_of(row, 0, types.clone()))?
                .collect()
        })?;
        for stream in &footprint.empty_streams {
            self.account.advance_stream(stream, self.account.clock.stamp())?;
        }
        Ok(Rows { columns: relation.columns, data })
    }

    fn write(&mut self, translate: impl FnOnce(&mut Translator<'_>) -> Result<Dml>) -> Result<Rows> {
        let mut translator = self.translator();
        let dml = translate(&mut translator)?;
        let footprint = translator.footprint;
        self.account.require_warehouse(self.session)?;
        let read_at = self.account.clock.stamp();
        let (counts, _) = self.account.with_steps(&footprint, |account| account.apply(&dml))?;
        self.session.consumed.extend(footprint.streams.into_iter().map(|stream| (stream, read_at)));
        Ok(dml.report(&counts))
    }

    fn noun(&mut self) -> Result<&'static str> {
        self.cursor
            .eat_one_of(&NOUNS)
            .ok_or_else(|| self.cursor.unexpected("a kind of object that it supports"))
    }

    fn full_name(&mut self, space: Space) -> Result<Name> {
        self.session.qualify(space, self.cursor.name()?)
    }

    /// Reads a name and finds an object of that kind. With `optional`, one that is missing is `None`.
    fn lookup(&mut self, noun: &str, optional: bool) -> Result<Option<Arc<Object>>> {
        let (space, role) = (space_of(noun), self.session.role.clone());
        let name = self.full_name(space)?;
        self.account.container(&role, &name)?;
        match self.account.find(&role, space, &name) {
            Ok(object) if object.noun() == noun => Ok(Some(object)),
            Ok(object) => Err(object.is_not(noun)),
            Err(_) if optional => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn existing(&mut self, noun: &str) -> Result<Arc<Object>> {
        self.lookup(noun, false)?.ok_or_else(|| SqlError::internal("a required object was skipped"))
    }

    /// Reads the name of a table, view or stream, whichever it is.
    fn any_relation(&mut self) -> Result<Arc<Object>> {
        let name = self.full_name(Space::Relation)?;
        self.account.find(&self.session.role, Space::Relation, &name)
    }

    fn require(&self, privilege: &str, object: &Object) -> Result<()> {
        self.account.require(&self.session.role, privilege, object)
    }

    fn drop(&mut self) -> Result<Rows> {
        let (noun, optional) = (self.noun()?, self.cursor.eat("IF EXISTS"));
        let object = self.lookup(noun, optional)?;
        self.cursor.eat("CASCADE");
        // Channels are not restored by a rollback, so the statement must be whole before they go.
        self.cursor.end()?;
        let Some(object) = object else {
            return Ok(Rows::status("Drop statement executed successfully (already dropped)."));
        };
        self.require(OWNERSHIP, &object)?;
        self.require_detached(&object)?;
        self.account.drop_object(&object)?;
        Ok(Rows::status(format!("{} successfully dropped.", object.name.last())))
    }

    fn truncate(&mut self) -> Result<Rows> {
        self.cursor.eat("TABLE");
        let optional = self.cursor.eat("IF EXISTS");
        if let Some(table) = self.lookup("TABLE", optional)? {
            self.require("TRUNCATE", &table)?;
            self.account.truncate(&table)?;
        }
        Ok(Rows::done())
    }

    fn switch_context(&mut self) -> Result<Rows> {
        let noun = self.noun()?;
        let name = self.existing(noun)?.name.clone();
        match noun {
            "ROLE" => self.session.role = self.account.assume_role(&self.session.user, Some(name.last()))?,
            "WAREHOUSE" => self.session.warehouse = Some(name.to_string()),
            "DATABASE" => self.session.path = name.child("PUBLIC"),
            "SCHEMA" => self.session.path = name,
            _ => return Err(SqlError::syntax(format_args!("unexpected '{noun}' after USE"))),
        }
        Ok(Rows::done())
    }

    fn execute_task(&mut self) -> Result<Rows> {
        let task = self.existing("TASK")?;
        self.require("OPERATE", &task)?;
        self.account.require_execute_task(&task)?;
        self.account.run_task(&task, "EXECUTE TASK")?;
        Ok(Rows::status(format!("Task {} is scheduled to run immediately.", task.name.last())))
    }
}

/// Whether it is just `SELECT COUNT(*) [AS name] FROM <table>`.
fn is_bare_count(query: &Query, table: &Object) -> bool {
    let text = query.to_string();
    let Ok(mut cursor) = Cursor::new(&text) else { return false };
    cursor.eat("SELECT")
        && cursor.expr().is_ok_and(|count| count.to_string().eq_ignore_ascii_case("COUNT(*)"))
        && (cursor.sees("FROM") || (cursor.eat("AS"), cursor.identifier()).1.is_ok())
        && cursor.eat("FROM")
        && cursor.name().is_ok_and(|name| table.name.0.ends_with(&name))
        && cursor.at_end()
}
