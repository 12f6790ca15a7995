//! Checks of the role's privileges. They are read, so that nothing need be created.

use std::collections::BTreeSet;

use snowsink_tables::queries::grants::Privileges;
use snowsink_tables::{Grant, TableSpec};

use super::account::Account;
use super::report::Report;

/// What a role holds, itself or through other roles.
pub struct Held {
    role: String,
    privileges: Privileges,
    /// Whether the role may use every database and schema that it needs.
    pub reaches_schemas: bool,
}

pub async fn check(report: &mut Report, account: &Account, specs: &[TableSpec]) -> Option<Held> {
    let privileges = report.passed("grants", Privileges::of(&account.sql, &account.role).await)?;
    let mut held = Held { role: account.role.clone(), privileges, reaches_schemas: true };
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
    fn require(&self, report: &mut Report, grant: &Grant) -> bool {
        let (Grant { privilege, on }, is_held) = (grant, self.privileges.contains(grant));
        if !is_held {
            let doubt = if *privilege == "USAGE" { ", or there is no such object" } else { "" };
            report.fail("grant", format!("the role {} lacks {privilege} on {on}{doubt}", self.role));
            report.fix(grant.statement(&self.role));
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
