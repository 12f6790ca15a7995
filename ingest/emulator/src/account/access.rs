//! Sessions, roles and privileges.

use std::sync::Arc;

use super::Account;
use super::catalog::{Name, Object, Space};
use crate::sql_error::{Result, SqlError};
use crate::value::Value;

/// Holds every privilege but SELECT, which it has only through other roles.
pub(crate) const ADMIN: &str = "ACCOUNTADMIN";
pub(crate) const SYSADMIN: &str = "SYSADMIN";
/// The user that runs refreshes and tasks.
pub(crate) const SYSTEM: &str = "SYSTEM";
pub(crate) const OWNERSHIP: &str = "OWNERSHIP";

#[derive(Clone, Debug, Default)]
pub(crate) struct Session {
    pub user: String,
    pub role: String,
    /// The current database and schema, as far as they are set.
    pub path: Name,
    pub warehouse: Option<String>,
    pub bindings: Vec<Value>,
    /// During a custom refresh, the table that SELF means.
    pub refreshing: Option<Arc<Object>>,
    /// Streams read by DML, and the stamp they advance to when it commits.
    pub consumed: Vec<(Name, i64)>,
    pub in_transaction: bool,
}

impl Session {
    /// The session in which an object's own SQL runs.
    pub fn owner_of(object: &Object) -> Session {
        Session {
            user: SYSTEM.into(),
            role: object.owner.clone(),
            path: object.name.parent(),
            warehouse: object.property("WAREHOUSE").map(str::to_owned),
            ..Session::default()
        }
    }

    pub fn qualify(&self, space: Space, parts: Vec<String>) -> Result<Name> {
        let Some(missing) = space.depth().checked_sub(parts.len()) else {
            return Err(SqlError::syntax(format_args!("'{}' has too many parts", parts.join("."))));
        };
        if missing > self.path.0.len() {
            let (code, what) =
                if self.path.0.is_empty() { ("090105", "database") } else { ("090106", "schema") };
            let message = format_args!("This session does not have a current {what}. Use a qualified name.");
            return Err(SqlError::new(code, "22000", message));
        }
        Ok(Name([&self.path.0[..missing], &parts].concat()))
    }
}

impl Account {
    /// The role or user itself, and every role that it holds directly or through another.
    pub fn roles_of(&self, space: Space, name: &str) -> Vec<String> {
        let mut roles = vec!["PUBLIC".to_owned()];
        roles.extend((space == Space::Role).then(|| name.to_owned()));
        let mut holders = vec![(space, name.to_owned())];
        while let Some((space, holder)) = holders.pop() {
            let Some(holder) = self.catalog.get(space, &Name(vec![holder])) else { continue };
            for (privilege, role) in &holder.grants {
                if privilege == "ROLE" && !roles.contains(role) {
                    roles.push(role.clone());
                    holders.push((Space::Role, role.clone()));
                }
            }
        }
        roles
    }

    /// The role that a user gets when asking for `role`, or for none.
    pub fn assume_role(&self, user: &str, role: Option<&str>) -> Result<String> {
        let held = self.roles_of(Space::User, user);
        let holds = |role: &str| held.iter().any(|held| held == role);
        match role {
            Some(role) if holds(role) => Ok(role.to_owned()),
            Some(role) => Err(SqlError::new(
                "390186",
                "08004",
                format_args!("Role '{role}' specified in the connect string is not granted to this user."),
            )),
            None => {
                let default = self.user_property(user, "DEFAULT_ROLE");
                Ok(default.filter(|role| holds(role)).unwrap_or_else(|| "PUBLIC".into()))
            }
        }
    }

    pub fn user_property(&self, user: &str, key: &str) -> Option<String> {
        self.catalog.get(Space::User, &Name::of(&[user]))?.properties.get(key).cloned()
    }

    /// The value in force for a user's sessions, and where it was set. `None` is the default.
    pub fn parameter(&self, user: &str, key: &str) -> Option<(String, &'static str)> {
        let of_account = || Some((self.catalog.account()?.property(key)?.to_owned(), "ACCOUNT"));
        self.user_property(user, key).map(|value| (value, "USER")).or_else(of_account)
    }

    /// A table's own, or that of its schema or database.
    pub fn retention_days(&self, object: &Object) -> i64 {
        let days = |object: &Object| object.property("DATA_RETENTION_TIME_IN_DAYS")?.parse().ok();
        let of = |space: Space| days(&*self.catalog.get(space, &object.name.prefix(space.depth()))?);
        let days = days(object).or_else(|| of(Space::Schema)).or_else(|| of(Space::Database)).unwrap_or(1);
        if object.transient { days.min(1) } else { days }
    }

    fn holds(&self, role: &str, object: &Object, admin_may: bool, wanted: impl Fn(&str) -> bool) -> bool {
        object.owner == role
            || self.roles_of(Space::Role, role).iter().any(|role| {
                let granted = |(privilege, to): &(String, String)| to == role && wanted(privilege);
                role == ADMIN && admin_may || *role == object.owner || object.grants.iter().any(granted)
            })
    }

    pub fn can(&self, role: &str, privilege: &str, object: &Object) -> bool {
        self.holds(role, object, privilege != "SELECT", |granted| granted == privilege)
    }

    pub fn can_on_account(&self, role: &str, privilege: &str) -> bool {
        self.catalog.account().is_some_and(|account| self.can(role, privilege, &account))
    }

    /// Whether the role may attach every policy or tag of this kind.
    pub fn applies_any(&self, role: &str, noun: &str) -> bool {
        self.can_on_account(role, &format!("APPLY {noun}"))
    }

    pub fn sees(&self, role: &str, object: &Object) -> bool {
        let container = matches!(object.space(), Space::Database | Space::Schema);
        matches!(object.space(), Space::Account | Space::Role | Space::User)
            || self.holds(role, object, true, |granted| !container || granted == "USAGE")
            || object.is_attachable() && self.applies_any(role, object.noun())
    }

    pub fn require(&self, role: &str, privilege: &str, object: &Object) -> Result<()> {
        if self.can(role, privilege, object) {
            return Ok(());
        }
        let (noun, name) = (object.noun().to_lowercase(), object.name.last());
        let message =
            format_args!("SQL access control error:\nInsufficient privileges to operate on {noun} '{name}'");
        Err(SqlError::new("003001", "42501", message))
    }

    /// An object that the role can see, in a database and schema that it can use.
    pub fn find(&self, role: &str, space: Space, name: &Name) -> Result<Arc<Object>> {
        if space.depth() > 1 {
            self.container(role, name)?;
        }
        let noun = if space == Space::Relation { "Object".into() } else { format!("{space:?}") };
        let found = self.catalog.get(space, name).filter(|object| self.sees(role, object));
        found.ok_or_else(|| SqlError::missing(&noun, name))
    }

    /// A table, view or stream, by a name that the session completes.
    pub fn find_relation(&self, session: &Session, parts: Vec<String>) -> Result<Arc<Object>> {
        self.find(&session.role, Space::Relation, &session.qualify(Space::Relation, parts)?)
    }

    /// The account, database or schema that would hold an object of this name.
    pub fn container(&self, role: &str, name: &Name) -> Result<Arc<Object>> {
        let parent = name.parent();
        let space = [Space::Account, Space::Database, Space::Schema][parent.0.len().min(2)];
        self.find(role, space, &parent)
    }

    pub fn usable_warehouse(&self, role: &str, name: Option<&str>) -> Option<Arc<Object>> {
        let warehouse = self.catalog.get(Space::Warehouse, &Name::of(&[name?]));
        warehouse.filter(|warehouse| self.can(role, "USAGE", warehouse))
    }

    pub fn require_warehouse(&self, session: &Session) -> Result<()> {
        let message = "No active warehouse selected in the current session.  \
                       Select an active warehouse with the 'use warehouse' command.";
        let usable = self.usable_warehouse(&session.role, session.warehouse.as_deref());
        usable.map(drop).ok_or_else(|| SqlError::new("000606", "57P03", message))
    }
}
