//! Tables that are named on the command line.

use snowsink_engine::Route;
use snowsink_ops::Deployment;

use crate::config::Routing;
use crate::usage::usage;

/// The settings that a run would use for this table.
pub fn route(routing: &Routing, deployment: &Deployment, typed: &str) -> anyhow::Result<Route> {
    let table = routing.table_named(typed).ok_or_else(|| {
        usage(format!("`{typed}` is no table name; write T, SCHEMA.T or DATABASE.SCHEMA.T"))
    })?;
    Ok(deployment.route_to(&table)?)
}
