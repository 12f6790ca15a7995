//! The emulated account: its objects, rows and channels, all in one SQLite database.

pub(crate) mod access;
pub(crate) mod catalog;
pub(crate) mod channels;
pub(crate) mod clock;
pub(crate) mod history;
pub(crate) mod iceberg;
mod ingest;
pub(crate) mod payload;
mod rows;
pub(crate) mod runtime;
pub(crate) mod streaming;
mod streams;

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;

use crate::settings::{Quirk, Settings};
use crate::sql_error::{Result, SqlError};
use crate::value::stored::from_json;
use catalog::{Catalog, Kind, Name, Object, Properties, Space};
use channels::Channels;
use clock::Clock;
use runtime::Runtime;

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
    /// The catalog's savepoint for each one that is open in SQLite.
    savepoints: Vec<usize>,
}

impl Account {
    pub fn open(path: &Path, settings: Settings, discard: bool) -> Result<Account> {
        let db = Connection::open(path)?;
        db.execute_batch(LAYOUT)?;
        db.set_prepared_statement_cache_capacity(1024);
        let clock = db.prepare("SELECT json FROM clock")?.query_and_then([], from_json)?.next();
        let clock: Clock = clock.transpose()?.unwrap_or_default();
        Ok(Account {
            runtime: Runtime::install(&db)?,
            catalog: Catalog::load(&db)?,
            channels: Channels::load(&db)?,
            saved_clock: clock.clone(),
            savepoints: Vec::new(),
            db,
            clock,
            settings,
            discard,
        })
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.settings.quirks.contains(&quirk)
    }

    pub fn new_object(&self, name: Name, owner: &str, kind: Kind) -> Object {
        Object {
            id: self.clock.stamp(),
            name,
            owner: owner.into(),
            properties: Properties::new(),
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
    pub fn try_edit(
        &mut self,
        object: &Object,
        change: impl FnOnce(&mut Object) -> Result<()>,
    ) -> Result<Arc<Object>> {
        let mut changed = self.current(object);
        change(&mut changed)?;
        self.put(changed)
    }

    /// The same, for a change that cannot fail.
    pub fn edit(&mut self, object: &Object, change: impl FnOnce(&mut Object)) -> Result<()> {
        let mut changed = self.current(object);
        change(&mut changed);
        self.put(changed).map(drop)
    }

    pub fn current(&self, object: &Object) -> Object {
        self.catalog.get(object.space(), &object.name).as_deref().unwrap_or(object).clone()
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
        self.savepoints.push(self.catalog.savepoint());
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
        let Some(savepoint) = self.savepoints.pop() else { return };
        self.catalog.roll_back_to(savepoint);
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
