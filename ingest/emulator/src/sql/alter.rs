//! ALTER and COMMENT.

use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::columns::{column_definition, typed_columns};
use super::command::Command;
use super::iceberg::{self, always_tracked, require_format};
use crate::account::access::OWNERSHIP;
use crate::account::catalog::{CLUSTER_BY, Column, Kind, Object, Properties, Space, Task};
use crate::account::channels::MUST_REOPEN;
use crate::account::clock::next_run_ms;
use crate::result::Rows;
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError, refuse};

impl Command<'_> {
    pub(super) fn alter(&mut self) -> Result<Rows> {
        let object = if self.cursor.eat("ACCOUNT") {
            self.account.catalog.account()
        } else {
            let is_iceberg = self.cursor.eat("ICEBERG");
            let noun = if is_iceberg { self.cursor.expect("TABLE").map(|()| "TABLE")? } else { self.noun()? };
            let optional = self.cursor.eat("IF EXISTS");
            let object = self.lookup(noun, optional)?;
            object.iter().try_for_each(|object| require_format(object, is_iceberg))?;
            object
        };
        let Some(object) = object else { return self.cursor.rest().map(|_| Rows::done()) };
        // Nothing is ever reclustered here.
        if object.table().is_ok() && self.cursor.eat("SUSPEND RECLUSTER") {
            return self.require(OWNERSHIP, &object).map(|()| Rows::done());
        }
        if let Some(verb) = self.cursor.eat_one_of(&["SUSPEND", "RESUME", "REFRESH"]) {
            self.require("OPERATE", &object)?;
            return self.operate(&object, verb);
        }
        self.require(OWNERSHIP, &object)?;
        if matches!(object.kind, Kind::Task(Task { due_ms: Some(_), .. })) {
            return Err(SqlError::new("091421", "22000", "Unable to update a task that is not suspended."));
        }
        let (is_table, has_columns) = (object.noun() == "TABLE", object.columns().is_ok());
        if has_columns && self.alter_attached(&object)? {
            return Ok(Rows::done());
        }
        if self.cursor.eat("SET") {
            self.set(&object)?;
        } else if self.cursor.eat("UNSET") {
            let key = self.property_key(object.noun())?;
            self.unset(&object, &key)?;
        } else if object.space() == Space::Relation && self.cursor.eat("RENAME TO") {
            let name = self.full_name(Space::Relation)?;
            self.account.container(&self.session.role, &name)?;
            self.account.rename(&object, name)?;
        } else if object.table().is_ok() && self.cursor.eat(CLUSTER_BY) {
            let (text, columns) = self.clustering()?;
            columns.iter().try_for_each(|column| object.table()?.position(column).map(drop))?;
            self.set_properties(&object, Properties::from([(CLUSTER_BY.into(), text)]))?;
        } else if object.table().is_ok() && self.cursor.eat("DROP CLUSTERING KEY") {
            self.unset(&object, CLUSTER_BY)?;
        } else if is_table && self.cursor.eat("ADD") {
            self.add_columns(object)?;
        } else if is_table && self.cursor.eat("DROP") {
            self.cursor.eat("COLUMN");
            let names = self.cursor.separated(Token::Comma, |cursor| cursor.identifier())?;
            names.iter().try_fold(object, |table, name| self.account.drop_column(&table, name))?;
        } else if is_table && self.cursor.eat("RENAME COLUMN") {
            self.rename_column(&object)?;
        } else if has_columns && self.cursor.eat_one_of(&["ALTER", "MODIFY"]).is_some() {
            self.alter_column(&object)?;
        } else {
            return Err(self
                .cursor
                .unexpected(&format!("a form of ALTER {} that it supports", object.noun())));
        }
        Ok(Rows::done())
    }

    fn set(&mut self, object: &Object) -> Result<()> {
        let mut properties = Properties::new();
        self.read_properties(object.noun(), &mut properties)?;
        let sets = |keys: &[&str]| keys.iter().any(|key| properties.contains_key(*key));
        if properties.is_empty()
            || sets(&["REFRESH_MODE", "INITIALIZE", "APPEND_ONLY", "SHOW_INITIAL_ROWS"])
            || sets(&iceberg::OPTIONS)
        {
            return Err(SqlError::invalid("SET needs properties that can be changed."));
        }
        if object.is_iceberg() && properties.get("CHANGE_TRACKING").is_some_and(|on| on != "TRUE") {
            return Err(always_tracked());
        }
        let refused = object.dynamic().is_some() && self.account.has(Quirk::AlterLagRefused);
        refuse(
            refused && sets(&["TARGET_LAG", "WAREHOUSE"]),
            "ALTER of this dynamic table's lag or warehouse",
        )?;
        let refused = object.dynamic().is_some() && self.account.has(Quirk::AlterCommentRefused);
        refuse(refused && sets(&["COMMENT"]), "ALTER of this dynamic table's comment")?;
        self.set_properties(object, properties)
    }

    pub(super) fn set_properties(&mut self, object: &Object, properties: Properties) -> Result<()> {
        if properties.contains_key("COMMENT") && self.account.has(Quirk::CommentInvalidatesChannels) {
            let own = self.account.channels.iter_mut().filter(|channel| channel.stored.belongs_to(object.id));
            own.for_each(|channel| channel.invalidate(MUST_REOPEN));
        }
        self.account.edit(object, |object| object.properties.extend(properties))
    }

    fn unset(&mut self, object: &Object, key: &str) -> Result<()> {
        if object.is_iceberg() && (key == "CHANGE_TRACKING" || iceberg::OPTIONS.contains(&key)) {
            return Err(SqlError::invalid(format_args!("{key} of an Iceberg table cannot be unset.")));
        }
        self.account.edit(object, |object| drop(object.properties.remove(key)))
    }

    pub(super) fn change_column(
        &mut self,
        object: &Object,
        name: &str,
        change: impl FnOnce(&mut Column),
    ) -> Result<()> {
        self.account.try_edit(object, |object| object.column_mut(name).map(change)).map(drop)
    }

    fn operate(&mut self, object: &Arc<Object>, verb: &str) -> Result<Rows> {
        let now = self.account.clock.now_ms();
        match (&object.kind, verb) {
            (Kind::Table(_), "REFRESH") if object.dynamic().is_some() => {
                let run = self.account.refresh(object, "MANUAL")?;
                self.late_error = run.error.clone();
                let statistics = match run.action.as_str() {
                    "NO_DATA" => "No new data".to_owned(),
                    _ => format!(
                        r#"{{"insertedRows":{},"copiedRows":0,"deletedRows":{}}}"#,
                        run.inserted, run.deleted
                    ),
                };
                let report =
                    Rows::listing(std::slice::from_ref(&run)).text("dt_name", |run| run.object.to_string());
                return Ok(report
                    .text("statistics", |_| statistics.clone())
                    .instant("data_timestamp", |run| Some(run.started_ms))
                    .rows);
            }
            (Kind::Table(_), _) => self.account.try_edit(object, |table| {
                let dynamic = table.dynamic_mut()?;
                (dynamic.suspended, dynamic.failures) = (verb == "SUSPEND", 0);
                dynamic.last_suspended_ms = dynamic.suspended.then_some(now).or(dynamic.last_suspended_ms);
                Ok(())
            })?,
            (Kind::Task(task), "SUSPEND" | "RESUME") => {
                let mut task = Task { due_ms: None, failures: 0, ..task.clone() };
                if verb == "RESUME" {
                    self.account.require_execute_task(object)?;
                    if task.condition.is_none() && object.property("SCHEDULE").is_none() {
                        return Err(SqlError::invalid("A task needs a SCHEDULE or a WHEN to be resumed."));
                    }
                    task.due_ms = Some(next_run_ms(object.property("SCHEDULE"), now)?);
                }
                self.account.put(Object { kind: Kind::Task(task), ..Object::clone(object) })?
            }
            _ => return Err(SqlError::unsupported(format_args!("ALTER {} {verb}", object.noun()))),
        };
        Ok(Rows::done())
    }

    fn add_columns(&mut self, mut table: Arc<Object>) -> Result<()> {
        let additions = self.cursor.separated(Token::Comma, |cursor| {
            cursor.eat("COLUMN");
            Ok((cursor.eat("IF NOT EXISTS"), column_definition(cursor, table.is_iceberg())?))
        })?;
        let (if_absent, columns): (Vec<_>, Vec<_>) = additions.into_iter().unzip();
        refuse(columns.iter().any(|column| column.key.is_some()), "adding a column as the primary key")?;
        for (if_absent, column) in if_absent.into_iter().zip(typed_columns(columns)?) {
            if !(if_absent && table.table()?.position(&column.name).is_ok()) {
                table = self.account.add_column(&table, column)?;
            }
        }
        Ok(())
    }

    fn rename_column(&mut self, table: &Object) -> Result<()> {
        let old = self.cursor.identifier()?;
        self.cursor.expect("TO")?;
        let new = self.cursor.identifier()?;
        if table.table()?.position(&new).is_ok() {
            return Err(SqlError::exists(new));
        }
        self.account.edit(table, |table| {
            let read = table.attached.policy_columns.iter_mut().filter(|name| **name == old);
            read.for_each(|name| name.clone_from(&new));
        })?;
        self.change_column(table, &old, |column| column.name = new)
    }

    fn alter_column(&mut self, table: &Object) -> Result<()> {
        self.cursor.eat("COLUMN");
        let name = self.cursor.identifier()?;
        if self.alter_attached_to_column(table, &name)? {
            return Ok(());
        }
        if table.table().is_ok() && self.cursor.eat("DROP NOT NULL") {
            if table.column(&name)?.key.is_some() {
                return Err(SqlError::invalid("A column of the primary key cannot be made nullable."));
            }
            return self.change_column(table, &name, |column| column.nullable = true);
        }
        self.cursor.expect("COMMENT")?;
        let comment = self.cursor.string()?;
        self.change_column(table, &name, |column| column.comment = Some(comment))
    }

    pub(super) fn comment(&mut self) -> Result<Rows> {
        let optional = self.cursor.eat("IF EXISTS");
        self.cursor.expect("ON")?;
        let (object, column) = if self.cursor.eat("COLUMN") {
            let mut parts = self.cursor.name()?;
            let column = parts.pop();
            (Some(self.account.find_relation(self.session, parts)?), column)
        } else {
            let noun = self.noun()?;
            (self.lookup(noun, optional)?, None)
        };
        self.cursor.expect("IS")?;
        let comment = self.cursor.string()?;
        if let Some(object) = object {
            self.require(OWNERSHIP, &object)?;
            require_format(&object, false)?;
            match column {
                Some(column) => {
                    self.change_column(&object, &column, |column| column.comment = Some(comment))?
                }
                None => self.set_properties(&object, Properties::from([("COMMENT".into(), comment)]))?,
            }
        }
        Ok(Rows::done())
    }
}
