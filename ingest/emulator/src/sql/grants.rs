//! GRANT and REVOKE.

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::command::{Command, NOUNS, plural};
use crate::account::access::OWNERSHIP;
use crate::account::catalog::{Name, Object, Space};
use crate::account::clock::millis_of;
use crate::result::Rows;
use crate::sql_error::{Result, SqlError};

/// Besides OWNERSHIP. A container also has `CREATE <kind>` for each kind of object that it holds.
fn privileges_on(noun: &str) -> Vec<String> {
    let own: &[&str] = match noun {
        "ACCOUNT" => &["EXECUTE TASK", "APPLY MASKING POLICY", "APPLY ROW ACCESS POLICY", "APPLY TAG"],
        "DATABASE" => &["USAGE", "MONITOR"],
        "SCHEMA" => &["USAGE", "MONITOR", "CREATE ICEBERG TABLE"],
        "WAREHOUSE" => &["USAGE", "OPERATE", "MONITOR"],
        "TABLE" => &[
            "SELECT",
            "INSERT",
            "UPDATE",
            "DELETE",
            "TRUNCATE",
            "REFERENCES",
            "EVOLVE SCHEMA",
            "SELECT ERROR TABLE",
        ],
        "EXTERNAL VOLUME" => &["USAGE"],
        "DYNAMIC TABLE" => &["SELECT", "OPERATE", "MONITOR"],
        "VIEW" | "STREAM" => &["SELECT"],
        "PIPE" | "TASK" => &["OPERATE", "MONITOR"],
        "MASKING POLICY" | "ROW ACCESS POLICY" | "TAG" => &["APPLY"],
        _ => &[],
    };
    let inside = NOUNS.into_iter().filter(|inner| Space::of(inner).container() == Space::of(noun));
    own.iter().map(ToString::to_string).chain(inside.map(|inner| format!("CREATE {inner}"))).collect()
}

/// A future grant is kept on its schema or database, with this before the privilege.
fn future_prefix(noun: &str) -> String {
    format!("FUTURE {noun}S: ")
}

impl Command<'_> {
    pub(super) fn grant(&mut self, granting: bool) -> Result<Rows> {
        let preposition = if granting { "TO" } else { "FROM" };
        if self.cursor.eat("ROLE") {
            let role = self.existing("ROLE")?;
            self.require(OWNERSHIP, &role)?;
            self.cursor.expect(preposition)?;
            let noun = self.cursor.expect_one_of(&["USER", "ROLE"], "USER or ROLE")?;
            let holder = self.existing(noun)?;
            return self.set_grant(&holder, "ROLE", role.name.last(), granting).map(|()| Rows::done());
        }
        let named = self.cursor.separated(Token::Comma, |cursor| {
            let mut words = vec![cursor.word()?];
            while !cursor.sees("ON") && *cursor.peek() != Token::Comma {
                words.push(cursor.word()?);
            }
            Ok(words.join(" "))
        })?;
        self.cursor.expect("ON")?;
        let (noun, prefix, objects) = self.grant_targets()?;
        self.cursor.expect(preposition)?;
        self.cursor.eat("ROLE");
        let role = self.existing("ROLE")?.name.to_string();
        let keeps_grants = self.cursor.eat_one_of(&["COPY CURRENT GRANTS", "REVOKE CURRENT GRANTS"])
            != Some("REVOKE CURRENT GRANTS");
        let all = named == ["ALL"] || named == ["ALL PRIVILEGES"];
        let privileges = if all { privileges_on(noun) } else { named };
        for object in &objects {
            self.require(OWNERSHIP, object)?;
            for privilege in &privileges {
                if privilege == OWNERSHIP && granting && prefix.is_empty() {
                    self.account.edit(object, |object| {
                        object.owner = role.clone();
                        object.grants.retain(|_| keeps_grants);
                    })?;
                } else if privileges_on(noun).contains(privilege) {
                    self.set_grant(object, &format!("{prefix}{privilege}"), &role, granting)?;
                } else {
                    return Err(SqlError::invalid(format_args!(
                        "Invalid privilege '{privilege}' for object type '{noun}'."
                    )));
                }
            }
        }
        Ok(Rows::done())
    }

    /// The kind of object meant, the prefix for its privileges, and the objects that hold the grants.
    fn grant_targets(&mut self) -> Result<(&'static str, String, Vec<Arc<Object>>)> {
        if self.cursor.eat("ACCOUNT") {
            return Ok(("ACCOUNT", String::new(), Vec::from_iter(self.account.catalog.account())));
        }
        let Some(which) = self.cursor.eat_one_of(&["ALL", "FUTURE"]) else {
            let noun = self.cursor.eat_one_of(&NOUNS).unwrap_or("TABLE");
            let object = if noun == "TABLE" { self.any_relation()? } else { self.existing(noun)? };
            return Ok((object.noun(), String::new(), vec![object]));
        };
        let noun = NOUNS.into_iter().find(|noun| self.cursor.eat(&format!("{} IN", plural(noun))));
        let noun = noun.ok_or_else(|| self.cursor.unexpected("<objects> IN SCHEMA or DATABASE"))?;
        let container = self.noun().and_then(|container| self.existing(container))?;
        if which == "FUTURE" {
            return Ok((noun, future_prefix(noun), vec![container]));
        }
        let objects = self
            .account
            .catalog
            .within(Space::of(noun), &container.name)
            .filter(|object| object.noun() == noun);
        Ok((noun, String::new(), objects.cloned().collect()))
    }

    fn set_grant(&mut self, object: &Object, privilege: &str, role: &str, granting: bool) -> Result<()> {
        let grant = (privilege.to_owned(), role.to_owned());
        self.account.edit(object, |object| {
            object.grants.remove(&grant);
            object.grants.extend(granting.then_some(grant));
        })
    }

    pub(super) fn future_grants(&self, object: &Object) -> Result<BTreeSet<(String, String)>> {
        let (container, prefix) =
            (self.account.container(&self.session.role, &object.name)?, future_prefix(object.noun()));
        let database = self.account.catalog.get(Space::Database, &container.name.prefix(1));
        let grants = container.grants.iter().chain(database.iter().flat_map(|database| &database.grants));
        Ok(grants
            .filter_map(|(privilege, role)| Some((privilege.strip_prefix(&prefix)?.to_owned(), role.clone())))
            .collect())
    }

    /// `SHOW GRANTS ON <object>` and `SHOW GRANTS TO ROLE <role>`.
    pub(super) fn show_grants(&mut self) -> Result<Rows> {
        let (objects, grantee) = if self.cursor.eat("TO ROLE") {
            let objects =
                [Space::Account, Space::Warehouse, Space::ExternalVolume, Space::Database, Space::Schema]
                    .into_iter()
                    .chain(Space::IN_SCHEMA)
                    .flat_map(|space| self.account.catalog.within(space, &Name::default()))
                    .cloned()
                    .collect();
            (objects, Some(self.existing("ROLE")?.name.to_string()))
        } else {
            self.cursor.expect("ON")?;
            (self.grant_targets()?.2, None)
        };
        let mut grants = Vec::new();
        for object in &objects {
            let granted = object.grants.iter().map(|(privilege, role)| (privilege.as_str(), role));
            let held = granted
                .chain([(OWNERSHIP, &object.owner)])
                .filter(|(privilege, _)| !privilege.starts_with("FUTURE "));
            grants.extend(
                held.filter(|grant| grantee.as_ref().is_none_or(|role| role == grant.1))
                    .map(|grant| (object, grant)),
            );
        }
        let role_named = |name: &str| self.account.catalog.get(Space::Role, &Name::of(&[name]));
        let holder = grantee.as_deref().and_then(role_named);
        let held = holder.iter().flat_map(|holder| &holder.grants).filter(|grant| grant.0 == "ROLE");
        let inherited: Vec<_> = held.filter_map(|(_, role)| role_named(role)).collect();
        if let Some(grantee) = &grantee {
            grants.extend(inherited.iter().map(|role| (role, ("USAGE", grantee))));
        }
        Ok(Rows::listing(&grants)
            .instant("created_on", |(object, _)| Some(millis_of(object.id)))
            .text("privilege", |(_, grant)| grant.0)
            .text("granted_on", |(object, _)| object.noun().trim_start_matches("EXTERNAL ").replace(' ', "_"))
            .text("name", |(object, _)| {
                if object.name.0.is_empty() { crate::names::ACCOUNT.into() } else { object.name.to_string() }
            })
            .text("granted_to", |_| "ROLE")
            .text("grantee_name", |(_, grant)| grant.1.clone())
            .text("grant_option", |(_, grant)| (grant.0 == OWNERSHIP).to_string())
            .rows)
    }
}
