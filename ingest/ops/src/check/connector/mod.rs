//! Checks of a Debezium connector's settings. They hold passwords, so no value but the connector's name is shown.

mod read;
mod rules;

use std::collections::BTreeMap;

use super::report::Report;
use crate::deployment::Deployment;

struct Connector(BTreeMap<String, String>);

impl Connector {
    /// An empty value counts as none.
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn is(&self, key: &str, values: &[&str]) -> bool {
        self.get(key).is_some_and(|value| values.iter().any(|it| it.eq_ignore_ascii_case(value)))
    }

    fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).into_iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    /// Such as `Postgres` or `MySql`. `None` if the connector is not one of Debezium's sources.
    fn database(&self) -> Option<&str> {
        const SHORT_NAMES: [&str; 7] =
            ["Postgres", "MySql", "MariaDb", "Oracle", "SqlServer", "Db2", "MongoDb"];
        let class = self.get("connector.class")?;
        let name = class.rsplit('.').next()?.trim_end_matches("Connector");
        (class.starts_with("io.debezium.") && !name.ends_with("Sink") || SHORT_NAMES.contains(&name))
            .then_some(name)
    }
}

/// `place` is a file, or a URL of Kafka Connect's REST API.
pub fn check(deployment: &Deployment, place: &str, report: &mut Report) {
    let connectors = deployment.block_on(read::connectors(place));
    let placeholders: Vec<_> = deployment
        .router
        .configured_tables()
        .iter()
        .chain([&deployment.router.default_spec().table])
        .map(|table| deployment.router.route_to(table).decode.unavailable_value_placeholder.clone())
        .collect();
    for connector in report.passed("connector", connectors).unwrap_or_default() {
        let subject = connector.get("name").map_or("connector".into(), |name| format!("connector {name}"));
        let findings = rules::findings(&connector, &placeholders);
        if findings.is_empty() {
            report.ok(&subject, "its settings are right for snowsink");
        }
        for rules::Finding { level, problem, fix } in findings {
            report.add(level, &subject, problem);
            report.fix(fix);
        }
    }
}
