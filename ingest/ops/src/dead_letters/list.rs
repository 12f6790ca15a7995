//! The dead letters, and whether each has reached its changelog since.

use snowsink_engine::source::Topics;
use snowsink_snowflake::ObjectName;

use super::store::{self, Letter, Store};
use crate::deployment::Deployment;
use crate::error::Result;

pub struct Listed {
    pub letter: Letter,
    pub table: ObjectName,
    pub has_landed: bool,
}

/// Of all topics, unless `only` narrows them.
pub fn list(deployment: &Deployment, only: Option<&Topics>) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for page in store::pages(&Store::new(deployment)?.letters(only)?) {
        let spec = &deployment.router.route(&page[0].at.topic).spec;
        let landed = deployment.block_on(store::landed(deployment, spec, page))?;
        listed.extend(page.iter().map(|letter| Listed {
            letter: letter.clone(),
            table: spec.table.clone(),
            has_landed: landed.contains(&letter.offset),
        }));
    }
    Ok(listed)
}
