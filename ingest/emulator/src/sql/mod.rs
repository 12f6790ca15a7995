//! Runs SQL statements. DDL acts as it is read, inside a transaction that any error undoes.

mod alter;
mod columns;
mod command;
mod create;
mod create_dynamic;
mod ctes;
mod dml;
mod grants;
mod iceberg;
mod policies;
mod properties;
mod refresh;
mod show;
mod tasks;

use sqlparser::ast::Query;
use sqlparser::tokenizer::Token;

use crate::account::Account;
use crate::account::access::{ADMIN, OWNERSHIP, SYSADMIN, SYSTEM, Session};
use crate::account::catalog::{Kind, Name, Object, Space};
use crate::cursor::Cursor;
use crate::names::{DATABASE, ROLE, SCHEMA, USER, WAREHOUSE};
use crate::result::Rows;
use crate::sql_error::{Result, SqlError};
use crate::value::Value;
use crate::value::stored::values_of;
use command::Command;
use dml::Dml;

const DML: [&str; 4] = ["INSERT", "UPDATE", "DELETE", "MERGE"];

type Handler<C> = fn(&mut C) -> Result<Rows>;

impl Account {
    /// Gives a new account its first objects. `public_key` is the base64 of the key of `SNOWSINK`.
    pub fn bootstrap(&mut self, public_key: &str) -> Result<()> {
        if self.catalog.account().is_none() {
            self.create_first_objects(public_key)?;
        }
        // An older folder lacks it too.
        if self.catalog.get(Space::Role, &Name::of(&[SYSADMIN])).is_none() {
            self.set_up(&format!("CREATE ROLE {SYSADMIN}; GRANT ROLE {SYSADMIN} TO ROLE {ADMIN}"))?;
            if self.catalog.get(Space::Role, &Name::of(&[ROLE])).is_some() {
                self.set_up(&format!("GRANT ROLE {ROLE} TO ROLE {SYSADMIN}"))?;
            }
        }
        Ok(())
    }

    fn create_first_objects(&mut self, public_key: &str) -> Result<()> {
        for (kind, name) in [(Kind::Account, &[][..]), (Kind::Role, &[ADMIN]), (Kind::Role, &["PUBLIC"])] {
            self.put(self.new_object(Name::of(name), ADMIN, kind))?;
        }
        let script = format!(
            "CREATE ROLE {ROLE};
             CREATE USER {USER} DEFAULT_ROLE = {ROLE} RSA_PUBLIC_KEY = '{public_key}';
             CREATE DATABASE {DATABASE};
             CREATE WAREHOUSE {WAREHOUSE};
             GRANT ROLE {ROLE} TO USER {USER};
             GRANT ROLE {ADMIN} TO USER {USER};
             GRANT EXECUTE TASK ON ACCOUNT TO ROLE {ROLE};
             GRANT USAGE ON WAREHOUSE {WAREHOUSE} TO ROLE {ROLE};
             GRANT USAGE, CREATE SCHEMA ON DATABASE {DATABASE} TO ROLE {ROLE};
             GRANT ALL ON SCHEMA {DATABASE}.{SCHEMA} TO ROLE {ROLE}"
        );
        self.set_up(&script)
    }

    fn set_up(&mut self, script: &str) -> Result<()> {
        let mut session = Session { role: ADMIN.into(), ..Session::default() };
        script.split(';').try_for_each(|statement| self.execute(&mut session, statement).map(drop))
    }

    /// Runs statements in order until one fails. A transaction that is still open then is rolled back.
    pub fn execute_script(&mut self, session: &mut Session, statements: &[&str]) -> Result<Vec<Rows>> {
        let results = statements.iter().map(|statement| self.execute(session, statement)).collect();
        self.end_transaction(session, false)?;
        results
    }

    pub fn execute(&mut self, session: &mut Session, sql: &str) -> Result<Rows> {
        let is = |key, value| {
            session.user != SYSTEM && self.parameter(&session.user, key).is_some_and(|(set, _)| set == value)
        };
        let folded = is("QUOTED_IDENTIFIERS_IGNORE_CASE", "TRUE").then(|| with_quoted_names_folded(sql));
        let mut cursor = Cursor::new(folded.as_deref().unwrap_or(sql))?;
        // Nothing commits this transaction, so the end of the request rolls it back.
        if is("AUTOCOMMIT", "FALSE") && !session.in_transaction && DML.iter().any(|dml| cursor.sees(dml)) {
            self.begin()?;
            session.in_transaction = true;
        }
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

impl Command<'_> {
    fn run(&mut self) -> Result<Rows> {
        if DML.iter().any(|dml| self.cursor.sees(dml)) {
            let statement = self.cursor.statement()?;
            return self.write(|translator| Dml::translate(translator, &statement));
        }
        if ["SELECT", "WITH"].iter().any(|word| self.cursor.sees(word))
            || *self.cursor.peek() == Token::LParen
        {
            let query = self.cursor.query()?;
            return self.select(&query);
        }
        let verbs: [(&str, Handler<Self>); _] = [
            ("CREATE", Self::create),
            ("ALTER", Self::alter),
            ("DROP", Self::drop),
            ("TRUNCATE", Self::truncate),
            ("COMMENT", Self::comment),
            ("SHOW", Self::show),
            ("DESCRIBE", Self::describe),
            ("DESC", Self::describe),
            ("GRANT", |command| command.grant(true)),
            ("REVOKE", |command| command.grant(false)),
            ("USE", Self::switch_context),
            ("EXECUTE TASK", Self::execute_task),
        ];
        let verb = verbs.into_iter().find(|(verb, _)| self.cursor.eat(verb));
        let (_, run) = verb.ok_or_else(|| self.cursor.unexpected("a statement that it supports"))?;
        run(self)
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
        let (data, _) = self.account.with_ctes(&footprint, |account| {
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

    fn drop(&mut self) -> Result<Rows> {
        let ((noun, iceberg), optional) = (self.noun_and_format()?, self.cursor.eat("IF EXISTS"));
        let object = self.lookup(noun, optional)?;
        object.iter().filter(|_| iceberg).try_for_each(|table| iceberg::require_format(table, true))?;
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
        let is_error_table = self.cursor.eat("ERROR_TABLE");
        if is_error_table {
            self.cursor.expect_token(Token::LParen)?;
        }
        let table = self.lookup("TABLE", optional)?;
        if is_error_table {
            self.cursor.expect_token(Token::RParen)?;
        }
        if let Some(table) = table {
            self.require("TRUNCATE", &table)?;
            match is_error_table {
                true => self.account.truncate_errors(&table)?,
                false => _ = self.account.truncate(&table)?,
            }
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

fn with_quoted_names_folded(sql: &str) -> String {
    let (mut quote, mut is_escaped, mut folded) = (None, false, String::new());
    for c in sql.chars() {
        match (quote, c) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some('\''), '\\') => is_escaped = true,
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            _ => {}
        }
        if quote == Some('"') { folded.extend(c.to_uppercase()) } else { folded.push(c) }
    }
    folded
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
