//! The privileges that a role has, and the statements that set one up.

use std::collections::HashSet;

use itertools::Itertools;
use snowsink_snowflake::quote::{identifier, literal, resolve};
use snowsink_snowflake::{Error, SqlClient};

use super::account::set_needed_parameters;
use super::fetch;
use crate::spec::{Grant, TableSpec};

/// Creates the schema of `spec`, a warehouse, and a user and a role that may use them. Names are exact.
pub fn setup_statements(
    spec: &TableSpec,
    user: &str,
    role: &str,
    warehouse: &str,
    public_key: &str,
) -> Vec<String> {
    let mut grants = spec.grants();
    // Queries need it in every mode: `verify`, and finding the position again after a channel has expired.
    grants.extend((!spec.mode().needs_warehouse()).then(|| Grant::on_warehouse(warehouse)));
    let grants = grants.iter().map(|grant| grant.statement(role));
    // Even ACCOUNTADMIN reads the role's tables only through SYSADMIN. A system role is in that hierarchy already.
    let is_custom = !["ACCOUNTADMIN", "SECURITYADMIN", "USERADMIN", "SYSADMIN", "PUBLIC"].contains(&role);
    let [database, user, role, warehouse] = [&spec.table.database, user, role, warehouse].map(identifier);
    let objects = [
        format!("CREATE DATABASE IF NOT EXISTS {database};"),
        format!("CREATE SCHEMA IF NOT EXISTS {};", spec.table.quoted_schema()),
        format!(
            "CREATE WAREHOUSE IF NOT EXISTS {warehouse} WAREHOUSE_SIZE = XSMALL AUTO_SUSPEND = 60 \
             AUTO_RESUME = TRUE INITIALLY_SUSPENDED = TRUE;"
        ),
        format!("CREATE ROLE IF NOT EXISTS {role};"),
        format!("CREATE USER IF NOT EXISTS {user} TYPE = SERVICE DEFAULT_ROLE = {role};"),
        "-- This replaces the key of a user that has one. To keep that key too, set RSA_PUBLIC_KEY_2.".into(),
        format!("ALTER USER {user} SET RSA_PUBLIC_KEY = {};", literal(public_key)),
        format!("{};", set_needed_parameters(&user)),
        format!("GRANT ROLE {role} TO USER {user};"),
    ];
    let to_admins = is_custom.then(|| format!("GRANT ROLE {role} TO ROLE SYSADMIN;"));
    objects.into_iter().chain(to_admins).chain(grants).collect()
}

/// What a role holds, itself or through other roles: each privilege and its object. The names have no quotes,
/// which SHOW puts only where it must.
pub struct Privileges(HashSet<(String, String)>);

impl Privileges {
    pub async fn of(sql: &SqlClient, role: &str) -> Result<Self, Error> {
        let mut privileges = HashSet::new();
        let mut holders = vec![format!("ROLE {}", identifier(role))];
        let mut asked = 0;
        while let Some(holder) = holders.get(asked) {
            let rows = match fetch::rows(sql, &format!("SHOW GRANTS TO {holder}")).await {
                // The grants of a built-in role may be hidden.
                Err(error) if asked > 0 && error.sql_code().is_some() => Default::default(),
                rows => rows?,
            };
            let mut inherited = vec!["ROLE PUBLIC".to_owned()];
            for row in rows.iter() {
                let [privilege, kind, name] =
                    ["privilege", "granted_on", "name"].map(|column| row.get(column).unwrap_or_default());
                let object = match kind {
                    "ACCOUNT" => kind.into(),
                    "VOLUME" => format!("EXTERNAL VOLUME {name}"),
                    "ICEBERG_TABLE" => format!("TABLE {name}"),
                    _ => format!("{} {name}", kind.replace('_', " ")),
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
        Ok(Self(privileges))
    }

    pub fn contains(&self, grant: &Grant) -> bool {
        let is_held = |privilege: &str| self.0.contains(&(privilege.into(), grant.on.replace('"', "")));
        is_held(grant.privilege) || is_held("OWNERSHIP")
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
    format!("{} {}", kind.replace('_', " "), parts.map(quoted).join("."))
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
