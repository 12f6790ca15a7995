//! Checks of the way into Snowflake: the credentials, the role and its grants, both hosts and the warehouse.

use itertools::Itertools;
use snowsink_snowflake::{Connection, Credentials, Error, ObjectName, Session, SqlClient};
use snowsink_tables::queries::account;
use snowsink_tables::queries::grants::Privileges;
use snowsink_tables::{Grant, TableSpec};

use super::report::{Level, Report};

const ROLE_REFUSED: [&str; 2] = ["390186", "390189"];

pub struct Account {
    /// Names no database or warehouse, so that a missing one hides nothing else.
    sql: SqlClient,
    /// The exact name of the role in use.
    pub role: String,
}

pub async fn sign_in(report: &mut Report, connection: &Connection) -> Option<Account> {
    let bare = Connection { database: None, schema: None, warehouse: None, ..connection.clone() };
    let session = report.passed("sign-in", Session::new(bare))?;
    let sql = session.sql();
    let answer = account::current_role(&sql).await;
    let is_role =
        answer.as_ref().is_err_and(|error| error.code().is_some_and(|code| ROLE_REFUSED.contains(&code)));
    let role = report.passed(if is_role { "role" } else { "sign-in" }, answer)?;
    let means = match &connection.credentials {
        Credentials::KeyPair(key) => format!("the key {}", key.fingerprint()),
        Credentials::AccessToken(_) => "an access token".into(),
        Credentials::OAuth { .. } => "an OAuth token".into(),
    };
    report.ok("sign-in", format!("{} accepts {means} for the user {}", connection.account, connection.user));
    report.ok("role", &role);

    if let Some(url) = report.passed("streaming", reach_ingest_host(&session, connection).await) {
        report.ok("streaming", format!("the ingest host {url} answers"));
    }
    report.passed("account", sql.binary_format().await);
    if let Some(wrong) = report.passed("account", account::wrong_parameters(&sql).await).flatten() {
        report.fail("account", wrong);
    }
    Some(Account { sql, role })
}

/// Asks about a pipe that need not exist. Any answer but a refused token shows that the host can be reached.
async fn reach_ingest_host(session: &Session, connection: &Connection) -> Result<String, Error> {
    let streaming = session.streaming();
    let url = streaming.ingest_url().await?;
    let [database, schema] =
        [&connection.database, &connection.schema].map(|name| name.clone().unwrap_or_default());
    match streaming.statuses(&ObjectName::new(database, schema, "SNOWSINK_CHECK"), &["CHECK".into()]).await {
        Err(error) if matches!(error.status(), None | Some(401 | 407 | 500..)) => Err(error),
        _ => Ok(url),
    }
}

impl Account {
    /// The privileges are read, so that nothing need be created.
    pub async fn check_grants(&self, report: &mut Report, specs: &[TableSpec]) -> Option<RoleGrants> {
        let privileges = report.passed("grants", Privileges::of(&self.sql, &self.role).await)?;
        let mut held = RoleGrants { role: self.role.clone(), privileges, reaches_schemas: true };
        for grant in specs.iter().flat_map(TableSpec::grants).unique() {
            if held.require(report, &grant) {
                report.ok("grant", format!("{} on {}", grant.privilege, grant.on));
            } else if grant.privilege == "USAGE"
                && ["DATABASE", "SCHEMA"].iter().any(|it| grant.on.starts_with(it))
            {
                held.reaches_schemas = false;
            }
        }
        Some(held)
    }

    /// Wakes none of them.
    pub async fn check_warehouses(&self, report: &mut Report, specs: &[TableSpec]) {
        for name in specs.iter().map(|spec| spec.warehouse.as_deref()).unique() {
            let mut users = specs.iter().filter(|spec| spec.warehouse.as_deref() == name);
            self.check_warehouse(report, name, users.any(|spec| spec.mode().needs_warehouse())).await;
        }
    }

    async fn check_warehouse(&self, report: &mut Report, name: Option<&str>, is_needed: bool) {
        let (level, note) = match is_needed {
            true => (Level::Fail, ""),
            false => (Level::Warn, ". `verify` needs one, as does a table whose channels have expired"),
        };
        let Some(name) = name else {
            report.add(level, "warehouse", format!("none is set{note}"));
            return report.fix("set `warehouse` under [snowflake]");
        };
        let role = &self.role;
        match account::warehouse(&self.sql, name).await {
            Err(error) => report.fail("warehouse", error),
            Ok(None) => {
                let finding = format!("{name} does not exist, or the role {role} may not see it{note}");
                report.add(level, "warehouse", finding);
                report.fix(format!("correct `warehouse`, or {}", Grant::on_warehouse(name).statement(role)));
            }
            Ok(Some(warehouse)) if warehouse.auto_resume => {
                let size = warehouse.size.as_deref().unwrap_or("unknown");
                report.ok("warehouse", format!("{name}, of size {size}"));
            }
            Ok(Some(warehouse)) => {
                let (level, note) = if warehouse.is_suspended { (level, note) } else { (Level::Warn, "") };
                let finding = "does not resume by itself, so refreshes fail while it is suspended";
                report.add(level, "warehouse", format!("{name} {finding}{note}"));
                report.fix(account::auto_resume_statement(name));
            }
        }
    }
}

/// What a role holds, itself or through other roles.
pub struct RoleGrants {
    role: String,
    privileges: Privileges,
    /// Whether the role may use every database and schema that it needs.
    pub reaches_schemas: bool,
}

impl RoleGrants {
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
