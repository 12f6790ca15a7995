//! Checks of the role's privileges. They are read, so that nothing need be created.

use std::collections::{BTreeSet, HashSet};

use snowsink_snowflake::Error;
use snowsink_snowflake::quote::{identifier, resolve};
use snowsink_tables::{Grant, TableSpec};

use super::account::Account;
use super::report::Report;

/// What a role holds, itself or through other roles.
pub struct Held {
    role: String,
    /// A privilege and its object, without quotes, which SHOW puts only where it must.
    privileges: HashSet<(String, String)>,
    /// Whether the role may use every database and schema that it needs.
    pub reaches_schemas: bool,
}

pub async fn check(report: &mut Report, account: &Account, specs: &[TableSpec]) -> Option<Held> {
    let mut held = report.passed("grants", Held::read(account).await)?;
    let (mut seen, grants) = (BTreeSet::new(), specs.iter().flat_map(TableSpec::grants));
    for grant in grants.filter(|grant| seen.insert(grant.clone())) {
        if held.require(report, &grant) {
            report.ok("grant", format!("{} on {}", grant.privilege, grant.on));
        } else if grant.privilege == "USAGE" && !grant.on.starts_with("WAREHOUSE") {
            held.reaches_schemas = false;
        }
    }
    Some(held)
}

impl Held {
    async fn read(account: &Account) -> Result<Self, Error> {
        let mut privileges = HashSet::new();
        let mut holders = vec![format!("ROLE {}", identifier(&account.role))];
        let mut asked = 0;
        while let Some(holder) = holders.get(asked) {
            let rows = match account.sql.execute(&format!("SHOW GRANTS TO {holder}")).await {
                // The grants of a built-in role may be hidden.
                Err(error) if asked > 0 && error.sql_code().is_some() => Default::default(),
                rows => rows?,
            };
            let mut inherited = vec!["ROLE PUBLIC".to_owned()];
            for row in rows.iter() {
                let [privilege, kind, name] =
                    ["privilege", "granted_on", "name"].map(|column| row.get(column).unwrap_or_default());
                let object = if kind == "ACCOUNT" {
                    kind.into()
                } else {
                    format!("{} {name}", kind.replace('_', " "))
                };
                if privilege == "USAGE" && matches!(kind, "ROLE" | "DATABASE_ROLE") {
                    inherited.push(role_in_sql(kind, name));
                }
                privileges.insert((privilege.to_owned(), object.replace('"', "")));
            }
            inherited.retain(|role| !holders.contains(role));
            holders.extend(inherited);
            asked += 1;
        }
        Ok(Self { role: account.role.clone(), privileges, reaches_schemas: true })
    }

    fn has(&self, privilege: &str, on: &str) -> bool {
        [privilege, "OWNERSHIP"]
            .iter()
            .any(|held| self.privileges.contains(&((*held).into(), on.replace('"', ""))))
    }

    fn require(&self, report: &mut Report, Grant { privilege, on }: &Grant) -> bool {
        let is_held = self.has(privilege, on);
        if !is_held {
            let doubt = if *privilege == "USAGE" { ", or there is no such object" } else { "" };
            report.fail("grant", format!("the role {} lacks {privilege} on {on}{doubt}", self.role));
            report.fix(format!("GRANT {privilege} ON {on} TO ROLE {};", identifier(&self.role)));
        }
        is_held
    }

    /// Whether the role may load a changelog that exists, perhaps under another owner.
    pub fn check_existing(&self, report: &mut Report, spec: &TableSpec) -> bool {
        let (table, pipe) = (format!("TABLE {}", spec.changelog()), format!("PIPE {}", spec.pipe()));
        let needed = [("INSERT", &table), ("EVOLVE SCHEMA", &table), ("SELECT", &table), ("OPERATE", &pipe)];
        let held = needed.map(|(privilege, on)| self.require(report, &Grant { privilege, on: on.clone() }));
        !held.contains(&false)
    }
}

/// SHOW prints a role's name, or a database role's two parts, either in quotes or bare.
fn role_in_sql(kind: &str, shown: &str) -> String {
    let quoted = |part: &str| identifier(&if part.starts_with('"') { resolve(part) } else { part.into() });
    let mut in_quotes = false;
    let parts = shown.splitn(if kind == "ROLE" { 1 } else { 2 }, |character| {
        in_quotes ^= character == '"';
        character == '.' && !in_quotes
    });
    format!("{} {}", kind.replace('_', " "), parts.map(quoted).collect::<Vec<_>>().join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_role_stays_a_name_in_sql() {
        for (kind, shown, sql) in [
            ("ROLE", "LOADER", r#"ROLE "LOADER""#),
            ("ROLE", "team.load", r#"ROLE "team.load""#),
            ("ROLE", r#""a ""b""""#, r#"ROLE "a ""b""""#),
            ("ROLE", r#""A" LIMIT "B""#, r#"ROLE "A"" LIMIT ""B""#),
            ("DATABASE_ROLE", "RAW.WRITER", r#"DATABASE ROLE "RAW"."WRITER""#),
            ("DATABASE_ROLE", r#""my.db"."a.b""#, r#"DATABASE ROLE "my.db"."a.b""#),
            ("DATABASE_ROLE", "RAW.x; DROP y.z", r#"DATABASE ROLE "RAW"."x; DROP y.z""#),
        ] {
            assert_eq!(role_in_sql(kind, shown), sql);
        }
    }
}
