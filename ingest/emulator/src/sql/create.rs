//! CREATE.

use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::columns::{column_list, columns_for, typed_columns};
use super::command::Command;
use super::dml::Dml;
use super::iceberg::require_format;
use crate::account::access::OWNERSHIP;
use crate::account::catalog::{
    Attached, CLUSTER_BY, Column, Kind, Name, Object, Pipe, Properties, Space, Stream, Table, Task, View,
};
use crate::cursor::Cursor;
use crate::result::Rows;
use crate::sql_error::{Result, SqlError, refuse};

/// What the statement has said so far.
pub(super) struct Draft {
    pub noun: &'static str,
    pub name: Name,
    /// The object to replace or alter.
    pub existing: Option<Arc<Object>>,
    pub alters: bool,
    pub properties: Properties,
    pub copy_grants: bool,
    pub transient: bool,
    pub iceberg: bool,
    attached: Attached,
    cluster_columns: Vec<String>,
}

impl Command<'_> {
    pub(super) fn create(&mut self) -> Result<Rows> {
        let mode = self.cursor.eat_one_of(&["OR REPLACE", "OR ALTER"]);
        let transient = self.cursor.eat("TRANSIENT");
        let ((noun, iceberg), if_absent) = (self.noun_and_format()?, self.cursor.eat("IF NOT EXISTS"));
        if iceberg && noun == "DYNAMIC TABLE" && (transient || if_absent) {
            return Err(SqlError::syntax(
                "a dynamic Iceberg table takes neither TRANSIENT nor IF NOT EXISTS",
            ));
        }
        if mode.is_some() && if_absent {
            return Err(SqlError::invalid("IF NOT EXISTS cannot be combined with OR REPLACE or OR ALTER."));
        }
        if transient && !matches!(noun, "TABLE" | "DYNAMIC TABLE" | "SCHEMA" | "DATABASE") {
            return Err(SqlError::syntax(format_args!("unexpected '{noun}' after TRANSIENT")));
        }
        let alters = mode == Some("OR ALTER");
        refuse(alters && noun != "DYNAMIC TABLE", &format!("CREATE OR ALTER {noun}"))?;
        let name = self.full_name(Space::of(noun))?;
        let privilege = format!("CREATE {}", if iceberg && noun == "TABLE" { "ICEBERG TABLE" } else { noun });
        self.require(&privilege, &*self.account.container(&self.session.role, &name)?)?;
        let existing = self.account.catalog.get(Space::of(noun), &name);
        match &existing {
            Some(other) if other.noun() != noun || mode.is_some() && other.is_iceberg() != iceberg => {
                let message = format_args!("Object '{name}' already exists as {}", other.noun());
                return Err(SqlError::compilation("001998", "42710", message));
            }
            Some(existing) if if_absent && self.account.sees(&self.session.role, existing) => {
                self.cursor.rest()?;
                return Ok(Rows::status(format!("{} already exists, statement succeeded.", name.last())));
            }
            Some(existing) if mode.is_some() || if_absent => {
                self.require(OWNERSHIP, existing)?;
                self.require_detached(existing)?
            }
            Some(_) => return Err(SqlError::exists(name)),
            None => {}
        }
        let status =
            format!("{}{} {} successfully created.", &noun[..1], noun[1..].to_lowercase(), name.last());
        let inherits = |space: Space| {
            let container = self.account.catalog.get(space, &name.prefix(space.depth()));
            noun.ends_with("TABLE") && container.is_some_and(|container| container.transient)
        };
        let draft = Draft {
            transient: transient || inherits(Space::Schema) || inherits(Space::Database),
            attached: Attached::default(),
            iceberg,
            noun,
            name,
            existing,
            alters,
            properties: Properties::new(),
            copy_grants: false,
            cluster_columns: Vec::new(),
        };
        match noun {
            "TABLE" => self.create_table(draft)?,
            "DYNAMIC TABLE" => self.create_dynamic_table(draft)?,
            "VIEW" => self.create_view(draft)?,
            "STREAM" => self.create_stream(draft)?,
            "PIPE" => self.create_pipe(draft)?,
            "TASK" => self.create_task(draft)?,
            "EXTERNAL VOLUME" => self.create_volume(draft)?,
            "MASKING POLICY" | "ROW ACCESS POLICY" => self.create_policy(draft)?,
            _ => self.create_plain(draft)?,
        }
        Ok(Rows::status(status))
    }

    /// Properties, CLUSTER BY and COPY GRANTS, in any order.
    pub(super) fn options(&mut self, draft: &mut Draft) -> Result<()> {
        loop {
            self.read_properties(draft.noun, &mut draft.properties)?;
            if draft.noun.ends_with("TABLE") && self.cursor.eat(CLUSTER_BY) {
                let text;
                (text, draft.cluster_columns) = self.clustering()?;
                draft.properties.insert(CLUSTER_BY.into(), text);
            } else if self.cursor.eat("COPY GRANTS") {
                draft.copy_grants = true;
            } else {
                return Ok(());
            }
        }
    }

    /// Creates the object in place of any other of its name, once `fill` has given it its rows.
    pub(super) fn install(
        &mut self,
        mut draft: Draft,
        kind: Kind,
        fill: impl FnOnce(&mut Self, &Arc<Object>) -> Result<()>,
    ) -> Result<()> {
        self.cursor.end()?;
        self.settle_storage(&mut draft)?;
        let mut object = self.account.new_object(draft.name, &self.session.role, kind);
        (object.properties, object.transient, object.attached) =
            (draft.properties, draft.transient, draft.attached);
        draft.cluster_columns.iter().try_for_each(|column| object.table()?.position(column).map(drop))?;
        object.grants = match &draft.existing {
            Some(existing) if draft.copy_grants => existing.grants.clone(),
            _ => self.future_grants(&object)?,
        };
        // The old object keeps its name until the new one is filled, as the query may read it.
        let name = std::mem::replace(&mut object.name, Name::of(&["", "", ""]));
        let staged = if object.table().is_ok() {
            self.account.create_table(object)?
        } else {
            self.account.put(object)?
        };
        fill(self, &staged)?;
        let staged = self.account.current(&staged);
        if let Some(existing) = &draft.existing {
            self.account.drop_object(existing)?;
        }
        self.account.rename(&staged, name)
    }

    pub(super) fn install_empty(&mut self, draft: Draft, kind: Kind) -> Result<()> {
        self.install(draft, kind, |_, _| Ok(()))
    }

    fn create_plain(&mut self, mut draft: Draft) -> Result<()> {
        self.cursor.eat("WITH");
        self.options(&mut draft)?;
        let public = (draft.noun == "DATABASE").then(|| draft.name.child("PUBLIC"));
        let kind = match draft.noun {
            "DATABASE" => Kind::Database,
            "SCHEMA" => Kind::Schema,
            "WAREHOUSE" => Kind::Warehouse,
            "ROLE" => Kind::Role,
            "TAG" => Kind::Tag,
            _ => Kind::User,
        };
        self.install_empty(draft, kind)?;
        if let Some(name) = public {
            self.account.put(self.account.new_object(name, &self.session.role, Kind::Schema))?;
        }
        Ok(())
    }

    fn create_table(&mut self, mut draft: Draft) -> Result<()> {
        if let Some(how) = self.cursor.eat_one_of(&["CLONE", "LIKE"]) {
            return self.create_copy(draft, how == "CLONE");
        }
        let declared = column_list(&mut self.cursor, draft.iceberg)?;
        self.options(&mut draft)?;
        if !self.cursor.eat("AS") {
            return self.install_empty(draft, table_of(typed_columns(declared)?));
        }
        let query = self.cursor.query()?;
        let columns = columns_for(declared, &self.translator().query(&query)?)?;
        self.install(draft, table_of(columns), |this, table| {
            this.write(|translator| Dml::overwrite(translator, table, &query)).map(drop)
        })
    }

    fn create_copy(&mut self, mut draft: Draft, with_rows: bool) -> Result<()> {
        let source = self.any_relation()?;
        self.require("SELECT", &source)?;
        let mut until = i64::MAX;
        draft.attached.tags = source.attached.tags.clone();
        if with_rows {
            require_format(&source, draft.iceberg)?;
            refuse(source.is_iceberg() && source.dynamic().is_some(), "clones of dynamic Iceberg tables")?;
            self.translator().readable(&source.name)?;
            if source.transient && !draft.transient {
                let message = "A transient table cannot be cloned to a permanent one.";
                return Err(SqlError::compilation("002120", "0A000", message));
            }
            draft.attached = source.attached.clone();
            if self.cursor.eat("AT") {
                let (kind, value) = self.cursor.named_argument()?;
                until = self.translator().stamp_at(&kind, &value)?;
            }
            draft.properties = source.properties.clone();
            draft
                .properties
                .retain(|key, _| source.dynamic().is_none() || key == "COMMENT" || key == CLUSTER_BY);
        }
        self.options(&mut draft)?;
        let kind = table_of(source.table()?.columns.clone());
        self.install(draft, kind, |this, table| {
            if with_rows { this.account.copy_rows(&source, table, until) } else { Ok(()) }
        })
    }

    fn create_view(&mut self, mut draft: Draft) -> Result<()> {
        let declared = column_list(&mut self.cursor, false)?;
        if declared.iter().any(|column| column.key.is_some()) {
            return Err(SqlError::syntax("a view cannot have a primary key"));
        }
        self.options(&mut draft)?;
        self.cursor.expect("AS")?;
        let query = self.cursor.text_of(Cursor::query)?;
        let mut translator = self.translator();
        translator.session.path = draft.name.parent();
        let columns = columns_for(declared, &translator.query(&*Cursor::new(&query)?.query()?)?)?;
        self.install_empty(draft, Kind::View(View { text: self.cursor.text.into(), query, columns }))
    }

    fn create_stream(&mut self, mut draft: Draft) -> Result<()> {
        self.options(&mut draft)?;
        self.cursor.expect("ON TABLE")?;
        let table = self.existing("TABLE")?;
        self.require("SELECT", &table)?;
        let at = self.cursor.eat("AT").then(|| self.cursor.named_argument()).transpose()?;
        self.options(&mut draft)?;
        let is_set = |key| draft.properties.get(key).is_some_and(|value| value == "TRUE");
        refuse(!is_set("APPEND_ONLY"), "streams that are not APPEND_ONLY")?;
        let cursor = match at {
            _ if is_set("SHOW_INITIAL_ROWS") => 0,
            Some((kind, value)) => self.translator().stamp_at(&kind, &value)?,
            None => self.account.clock.stamp(),
        };
        self.track_changes(&table)?;
        let stream = Stream { source: table.as_source()?, cursor, fresh_ms: self.account.clock.now_ms() };
        self.install_empty(draft, Kind::Stream(stream))
    }

    /// Only its owner can turn change tracking on for a table.
    pub(super) fn track_changes(&mut self, table: &Object) -> Result<()> {
        if table.flag("CHANGE_TRACKING") || table.dynamic().is_some() {
            return Ok(());
        }
        self.require(OWNERSHIP, table)?;
        self.set_properties(table, Properties::from([("CHANGE_TRACKING".into(), "TRUE".into())]))
    }

    fn create_pipe(&mut self, mut draft: Draft) -> Result<()> {
        self.options(&mut draft)?;
        self.cursor.expect("AS")?;
        if draft.name.last().ends_with("-STREAMING") {
            return Err(SqlError::invalid("A name that ends in -STREAMING belongs to a default pipe."));
        }
        let definition = self.cursor.rest()?;
        let mut copy = Cursor::new(&definition)?;
        copy.expect("COPY INTO")?;
        let table = self.account.find_relation(self.session, copy.name()?)?;
        self.require("INSERT", &table)?;
        refuse(!copy.eat("FROM TABLE"), "pipes other than streaming pipes that match columns by name")?;
        let (key, value) =
            copy.parenthesized(|copy| copy.expect("DATA_SOURCE").and_then(|()| copy.named_argument()))?;
        refuse(key != "TYPE" || value.to_string() != "'STREAMING'", "this DATA_SOURCE")?;
        let mut matching = String::new();
        while let Some(option) = copy.eat_one_of(&["MATCH_BY_COLUMN_NAME", "CLUSTER_AT_INGEST_TIME"]) {
            copy.expect_token(Token::Eq)?;
            match (option, copy.property_value()?) {
                ("MATCH_BY_COLUMN_NAME", value) => matching = value.to_uppercase(),
                (_, value) if value == "TRUE" && table.property(CLUSTER_BY).is_none() => {
                    return Err(SqlError::invalid(
                        "CLUSTER_AT_INGEST_TIME needs a table with a clustering key.",
                    ));
                }
                _ => {}
            }
        }
        copy.end()?;
        refuse(
            !matches!(&*matching, "CASE_SENSITIVE" | "CASE_INSENSITIVE"),
            "pipes without MATCH_BY_COLUMN_NAME",
        )?;
        let pipe = Pipe {
            target: table.as_source()?,
            case_sensitive: matching == "CASE_SENSITIVE",
            definition: Some(definition),
        };
        self.install_empty(draft, Kind::Pipe(pipe))
    }

    fn create_task(&mut self, mut draft: Draft) -> Result<()> {
        self.options(&mut draft)?;
        refuse(!draft.properties.contains_key("WAREHOUSE"), "serverless tasks")?;
        let condition = self.cursor.eat("WHEN").then(|| self.cursor.text_of(Cursor::expr)).transpose()?;
        self.cursor.expect("AS")?;
        let body = self.cursor.text_of(Cursor::statement)?;
        self.install_empty(draft, Kind::Task(Task { condition, body, due_ms: None, failures: 0 }))
    }
}

fn table_of(columns: Vec<Column>) -> Kind {
    Kind::Table(Table { columns, ..Table::default() })
}
