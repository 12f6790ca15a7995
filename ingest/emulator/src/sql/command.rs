//! What all statements share: the session, the place in the text, and the lookup of objects by name.

use std::sync::Arc;

use super::dml::Dml;
use crate::account::Account;
use crate::account::access::Session;
use crate::account::catalog::{Name, Object, Space};
use crate::cursor::Cursor;
use crate::result::Rows;
use crate::sql_error::{Result, SqlError};
use crate::translate::Translator;

pub(super) const NOUNS: [&str; 15] = [
    "DYNAMIC TABLE",
    "TABLE",
    "VIEW",
    "STREAM",
    "PIPE",
    "TASK",
    "SCHEMA",
    "DATABASE",
    "WAREHOUSE",
    "EXTERNAL VOLUME",
    "ROLE",
    "USER",
    "MASKING POLICY",
    "ROW ACCESS POLICY",
    "TAG",
];

pub(super) fn plural(noun: &str) -> String {
    noun.strip_suffix('Y').map_or_else(|| format!("{noun}S"), |stem| format!("{stem}IES"))
}

/// A statement being read and run.
pub(super) struct Command<'a> {
    pub account: &'a mut Account,
    pub session: &'a mut Session,
    pub cursor: Cursor<'a>,
    /// An error to report although what the statement recorded stays, as after a failed refresh.
    pub late_error: Option<SqlError>,
}

impl Command<'_> {
    pub fn translator(&self) -> Translator<'_> {
        Translator::new(self.account, self.session)
    }

    pub fn write(&mut self, translate: impl FnOnce(&mut Translator<'_>) -> Result<Dml>) -> Result<Rows> {
        let mut translator = self.translator();
        let dml = translate(&mut translator)?;
        let footprint = translator.footprint;
        self.account.require_warehouse(self.session)?;
        let read_at = self.account.clock.stamp();
        let (counts, _) = self.account.with_ctes(&footprint, |account| account.apply(&dml))?;
        self.session.consumed.extend(footprint.streams.into_iter().map(|stream| (stream, read_at)));
        Ok(dml.report(&counts))
    }

    pub fn noun(&mut self) -> Result<&'static str> {
        self.cursor.expect_one_of(&NOUNS, "a kind of object that it supports")
    }

    pub fn full_name(&mut self, space: Space) -> Result<Name> {
        self.session.qualify(space, self.cursor.name()?)
    }

    /// Reads a name and finds an object of that kind. With `optional`, one that is missing is `None`.
    pub fn lookup(&mut self, noun: &str, optional: bool) -> Result<Option<Arc<Object>>> {
        let (space, role) = (Space::of(noun), self.session.role.clone());
        let name = self.full_name(space)?;
        self.account.container(&role, &name)?;
        match self.account.find(&role, space, &name) {
            Ok(object) if object.noun() == noun => Ok(Some(object)),
            Ok(object) => Err(object.is_not(noun)),
            Err(_) if optional => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn existing(&mut self, noun: &str) -> Result<Arc<Object>> {
        self.lookup(noun, false)?.ok_or_else(|| SqlError::internal("a required object was skipped"))
    }

    /// Reads the name of a table, view or stream, whichever it is.
    pub fn any_relation(&mut self) -> Result<Arc<Object>> {
        self.account.find_relation(self.session, self.cursor.name()?)
    }

    pub fn require(&self, privilege: &str, object: &Object) -> Result<()> {
        self.account.require(&self.session.role, privilege, object)
    }
}
