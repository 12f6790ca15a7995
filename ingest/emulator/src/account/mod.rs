//! The emulated account: its objects, rows and channels, all in one SQLite database.

pub(crate) mod access;
pub(crate) mod catalog;
pub(crate) mod channels;
pub(crate) mod clock;
pub(crate) mod history;
mod ingest;
pub(crate) mod payload;
pub(crate) mod refresh;
mod rows;
pub(crate) mod streams;
pub(crate) mod tasks;
pub(crate) mod worker;

use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use crate::names::{DATABASE, ROLE, SCHEMA, USER, WAREHOUSE};
use crate::settings::{Quirk, Settings};
use crate::sql_error::{Result, SqlError};
use crate::translate::Runtime;
use access::{ADMIN, Session};
use catalog::{Catalog, Kind, Name, Object, Properties, Space};
use channels::Channels;
use clock::Clock;

const LAYOUT: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -32000;
    PRAGMA temp.cache_size = -32000;
    BEGIN;
    CREATE TABLE IF NOT EXISTS clock (id INTEGER PRIMARY KEY, json);
    CREATE TABLE IF NOT EXISTS objects (id INTEGER PRIMARY KEY, json);
    CREATE TABLE IF NOT EXISTS channels (pipe, name, json, PRIMARY KEY (pipe, name));
    CREATE TABLE IF NOT EXISTS errors (table_id, c0, c1, c2, c3, c4);
    CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY, json);
    CREATE INDEX IF NOT EXISTS runs_by_name ON runs (json ->> '$.object[#-1]');
    COMMIT;";

pub(crate) struct Account {
    pub db: Connection,
    pub runtime: Runtime,
    pub catalog: Catalog,
    pub clock: Clock,
    pub channels: Channels,
    pub settings: Settings,
    pub discard: bool,
    saved_clock: Clock,
    /// The catalog's mark at each open savepoint.
    savepoints: Vec<usize>,
}

impl Account {
    /// `public_key` is the base64 of the key that `SNOWSINK` gets if the account is new.
    pub fn open(path: &Path, settings: Settings, discard: bool, public_key: &str) -> Result<Account> {
        let db = Connection::open(path)?;
        db.execute_batch(LAYOUT)?;
        db.set_prepared_statement_cache_capacity(1024);
        let clock: Option<String> =
            db.query_row("SELECT json FROM clock", [], |row| row.get(0)).optional()?;
        let clock: Clock = clock.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default();
        let mut account = Account {
            runtime: Runtime::install(&db)?,
            catalog: Catalog::load(&db)?,
            channels: Channels::load(&db)?,
            saved_clock: clock.clone(),
            savepoints: Vec::new(),
            db,
            clock,
            settings,
            discard,
        };
        if account.catalog.get(Space::Account, &Name::default()).is_none() {
            account.atomically(|account| account.found(public_key))?;
        }
        Ok(account)
    }

    fn found(&mut self, public_key: &str) -> Result<()> {
        for (kind, name) in [(Kind::Account, &[][..]), (Kind::Role, &[ADMIN]), (Kind::Role, &["PUBLIC"])] {
            self.put(self.new_object(Name::of(name), ADMIN, Properties::new(), kind))?;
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
        let mut session = Session { role: ADMIN.into(), ..Session::default() };
        script.split(';').try_for_each(|statement| self.execute(&mut session, statement).map(drop))
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.settings.quirks.contains(&quirk)
    }

    pub fn new_object(&self, name: Name, owner: &str, properties: Properties, kind: Kind) -> Object {
        Object {
            id: self.clock.stamp(),
            name,
            owner: owner.into(),
            properties,
            grants: Default::default(),
            kind,
            transient: false,
            attached: Default::default(),
        }
    }

    pub fn put(&mut self, object: Object) -> Result<Arc<Object>> {
        self.catalog.put(&self.db, object)
    }

    /// Changes the object as it is now, which may be newer than the caller's copy.
    pub fn edit(
        &mut self,
        object: &Object,
        change: impl FnOnce(&mut Object) -> Result<()>,
    ) -> Result<Arc<Object>> {
        let current = self.catalog.get(object.space(), &object.name);
        let mut changed = current.as_deref().unwrap_or(object).clone();
        change(&mut changed)?;
        self.put(changed)
    }

    pub fn rename(&mut self, object: &Object, name: Name) -> Result<()> {
        if self.catalog.get(object.space(), &name).is_some() {
            return Err(SqlError::exists(name));
        }
        self.catalog.remove(&self.db, object)?;
        self.put(Object { name, ..object.clone() }).map(drop)
    }

    /// Drops an object with its rows and all that it contains.
    pub fn drop_object(&mut self, object: &Object) -> Result<()> {
        let inner = match object.kind {
            Kind::Database => vec![Space::Schema],
            Kind::Schema => Space::IN_SCHEMA.into(),
            _ => vec![],
        };
        for space in inner {
            while let Some(inside) = { self.catalog.within(space, &object.name).next().cloned() } {
                self.drop_object(&inside)?;
            }
        }
        if let Kind::Table(_) = object.kind {
            self.db.execute_batch(&format!(
                "DROP TABLE t{0}; DELETE FROM errors WHERE table_id = {0}",
                object.id
            ))?;
            let default_pipe = object.name.parent().child(&format!("{}-STREAMING", object.name.last()));
            if let Some(pipe) = self.catalog.get(Space::Pipe, &default_pipe) {
                self.drop_object(&pipe)?;
            }
        }
        self.channels.destroy_all_of(&self.db, object.id)?;
        self.catalog.remove(&self.db, object)
    }

    /// Transactions nest. Rows, objects and stored channel state change together or not at all.
    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut Account) -> Result<T>) -> Result<T> {
        self.begin()?;
        let result = work(self).and_then(|done| self.commit().map(|()| done));
        if result.is_err() {
            self.roll_back();
        }
        result
    }

    pub fn begin(&mut self) -> Result<()> {
        self.db.prepare_cached("SAVEPOINT work")?.execute([])?;
        self.savepoints.push(self.catalog.mark());
        Ok(())
    }

    /// If it fails, the transaction is still open.
    pub fn commit(&mut self) -> Result<()> {
        let outermost = self.savepoints.len() == 1;
        if outermost && self.clock != self.saved_clock {
            let json = serde_json::to_string(&self.clock)?;
            self.db.prepare_cached("REPLACE INTO clock VALUES (0, ?)")?.execute([json])?;
        }
        self.db.prepare_cached("RELEASE work")?.execute([])?;
        self.savepoints.pop();
        if outermost {
            self.saved_clock = self.clock.clone();
            self.catalog.commit();
        }
        Ok(())
    }

    pub fn roll_back(&mut self) {
        let Some(mark) = self.savepoints.pop() else { return };
        self.catalog.roll_back_to(mark);
        // After some errors, such as a full disk, SQLite has already rolled back.
        if let Err(error) = self.db.execute_batch("ROLLBACK TO work; RELEASE work") {
            tracing::debug!(%error, "no savepoint to roll back");
        }
    }

    pub fn roll_back_all(&mut self) {
        while !self.savepoints.is_empty() {
            self.roll_back();
        }
    }
}
