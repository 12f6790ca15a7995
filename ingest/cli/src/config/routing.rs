//! Which table a topic goes to, and with which settings.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, LazyLock};

use parking_lot::{Mutex, MutexGuard};
use regex::{Captures, Regex};
use snowsink_engine::source::Topics;
use snowsink_engine::{Route, Router};
use snowsink_ops::TableRouter;
use snowsink_snowflake::{ObjectName, quote};
use snowsink_tables::queries::dead_letters;
use snowsink_tables::{TableSpec, default_table_name};

use super::table::TableConfig;

/// `{1}` or `{name}`: a capture of the topic's pattern.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{(\w+)\}").expect("the pattern is valid"));

/// One entry under `[tables]`, with the defaults filled in.
pub struct TableEntry {
    pub settings: TableConfig,
    /// Database, schema and table, as written.
    templates: [Option<String>; 3],
    names: Vec<String>,
    patterns: Vec<Regex>,
}

impl TableEntry {
    pub fn new(key: &str, settings: TableConfig) -> Result<Self, String> {
        let topics = settings.topics.clone().unwrap_or_default().0;
        let parsed = Topics::new(topics.iter().map(String::as_str)).map_err(|error| error.to_string())?;
        let (names, patterns) = (parsed.names().to_vec(), parsed.patterns().to_vec());
        let name = settings.name.clone().unwrap_or_else(|| key.into());
        let templates = [settings.database.clone(), settings.schema.clone(), Some(name)];
        for capture in templates.iter().flatten().flat_map(|template| PLACEHOLDER.captures_iter(template)) {
            let has = |pattern: &Regex| match capture[1].parse::<usize>() {
                Ok(index) => index < pattern.captures_len(),
                Err(_) => pattern.capture_names().any(|name| name == Some(&capture[1])),
            };
            if patterns.is_empty() || !names.is_empty() || !patterns.iter().all(has) {
                return Err(format!(
                    "`{}` needs each of `topics` to be a pattern with that capture",
                    &capture[0]
                ));
            }
        }
        Ok(Self { settings, templates, names, patterns })
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.settings.topics.iter().flat_map(|topics| &topics.0).map(String::as_str)
    }

    fn masks(&self, base: &TableSpec) -> bool {
        self.settings.clone().route(base.clone()).decode.masks_columns()
    }

    fn has_captures(&self) -> bool {
        self.templates.iter().flatten().any(|template| PLACEHOLDER.is_match(template))
    }

    fn table(&self, base: &ObjectName, captures: Option<&Captures<'_>>) -> ObjectName {
        let [database, schema, name] = self
            .templates
            .each_ref()
            .map(|template| template.as_ref().map(|template| fill(template, captures)));
        ObjectName {
            database: database.unwrap_or_else(|| base.database.clone()),
            schema: schema.unwrap_or_else(|| base.schema.clone()),
            name: name.unwrap_or_default(),
        }
    }

    fn table_by_pattern(&self, base: &ObjectName, topic: &str) -> Option<ObjectName> {
        let captures = self.patterns.iter().find_map(|pattern| pattern.captures(topic))?;
        Some(self.table(base, Some(&captures)))
    }
}

/// Captured text is cleaned as a default table name is. The rest follows SQL's rules for identifiers.
fn fill(template: &str, captures: Option<&Captures<'_>>) -> String {
    let filled = PLACEHOLDER.replace_all(template, |placeholder: &Captures<'_>| {
        let group = captures.and_then(|all| {
            placeholder[1].parse().map_or_else(|_| all.name(&placeholder[1]), |index| all.get(index))
        });
        let text = group.map_or("", |group| group.as_str()).replace('.', "_");
        let leads = placeholder.get_match().start() == 0;
        if leads {
            default_table_name(&text)
        } else {
            default_table_name(&format!("_{text}"))[1..].to_owned()
        }
    });
    quote::resolve(&filled)
}

#[derive(Default)]
struct Learned {
    topics: HashSet<String>,
    /// The entries that route at least one topic to the table.
    entries: BTreeMap<ObjectName, BTreeSet<usize>>,
    warned: HashSet<ObjectName>,
}

pub struct Routing {
    /// The default database and schema, and what `[snowflake]` sets for all tables.
    base: TableSpec,
    defaults: TableConfig,
    /// In the order of the file.
    entries: Vec<TableEntry>,
    learned: Mutex<Learned>,
}

impl Routing {
    pub fn new(base: TableSpec, defaults: TableConfig, entries: Vec<TableEntry>) -> Self {
        let mut learned = Learned::default();
        for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| !entry.has_captures()) {
            learned.entries.entry(entry.table(&base.table, None)).or_default().insert(index);
        }
        Self { base, defaults, entries, learned: Mutex::new(learned) }
    }

    fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock()
    }

    /// The default database and schema, with this name.
    pub fn in_default_schema(&self, name: &str) -> ObjectName {
        self.base.table.sibling(name)
    }

    /// The entries that match the topic, best first: its name beats a pattern, and then the file's order decides.
    fn matches(&self, topic: &str) -> Vec<(usize, ObjectName)> {
        let (entries, base) = (self.entries.iter().enumerate(), &self.base.table);
        let by_name = entries.clone().filter(|(_, entry)| entry.names.iter().any(|name| name == topic));
        let by_name: Vec<_> = by_name.map(|(index, entry)| (index, entry.table(base, None))).collect();
        let by_pattern =
            entries.filter_map(|(index, entry)| Some((index, entry.table_by_pattern(base, topic)?)));
        if by_name.is_empty() { by_pattern.collect() } else { by_name }
    }

    /// Where a topic goes that no entry matches. An entry without `topics` may move the table of its name.
    fn default_table(&self, topic: &str) -> ObjectName {
        let name = default_table_name(topic);
        let mut unbound = self.entries.iter().filter(|entry| entry.topics().next().is_none());
        let moved = unbound
            .find_map(|entry| Some(entry.table(&self.base.table, None)).filter(|table| table.name == name));
        moved.unwrap_or_else(|| self.in_default_schema(&name))
    }
}

impl TableRouter for Routing {
    /// A bare name that one entry has means that entry's table, wherever it is.
    fn table_named(&self, typed: &str) -> Option<ObjectName> {
        let mut quoted = false;
        let is_separator = |c| {
            quoted ^= c == '"';
            c == '.' && !quoted
        };
        let parts: Vec<_> = typed.split(is_separator).map(quote::resolve).collect();
        match &parts[..] {
            _ if parts.iter().any(String::is_empty) => None,
            [name] => {
                let learned = self.learned();
                let configured: Vec<_> = learned.entries.keys().filter(|table| table.name == *name).collect();
                Some(if let [only] = configured[..] { only.clone() } else { self.in_default_schema(name) })
            }
            [schema, name] => Some(ObjectName::new(&self.base.table.database, schema, name)),
            [database, schema, name] => Some(ObjectName::new(database, schema, name)),
            _ => None,
        }
    }

    fn default_spec(&self) -> TableSpec {
        self.defaults.clone().route(self.base.clone()).spec
    }

    fn configured_tables(&self) -> Vec<ObjectName> {
        self.learned().entries.keys().cloned().collect()
    }

    /// The settings of a table, whichever topic feeds it.
    fn route_to(&self, table: &ObjectName) -> Route {
        let mut learned = self.learned();
        let entries: Vec<&TableEntry> =
            learned.entries.get(table).into_iter().flatten().map(|index| &self.entries[*index]).collect();
        let mut settings = entries.first().map_or(&self.defaults, |entry| &entry.settings);
        if entries.iter().any(|entry| entry.settings.options() != settings.options()) {
            settings = &self.defaults;
            if learned.warned.insert(table.clone()) {
                tracing::warn!(
                    "several entries under [tables] give {table} different options, so the defaults apply"
                );
            }
        }
        let shared = entries
            .iter()
            .flat_map(|entry| entry.topics())
            .enumerate()
            .any(|(n, topic)| n > 0 || topic.starts_with('^'));
        let mut route =
            settings.clone().route(TableSpec { table: table.clone(), shared, ..self.base.clone() });
        // Falling back to the defaults must never uncover what an entry masks.
        if let Some(masking) = entries
            .iter()
            .find(|entry| entry.settings.options() != settings.options() && entry.masks(&self.base))
        {
            let topics: Vec<_> = masking.topics().collect();
            route.refusal = Some(format!(
                "several entries under [tables] give {table} different options, and the one for {} masks columns. \
                 Give them the same options",
                topics.join(", ")
            ));
        }
        if [table, &route.spec.changelog()].contains(&&self.in_default_schema(dead_letters::NAME)) {
            route.refusal = Some(format!(
                "{} is for dead letters; give the table another `name` under [tables]",
                dead_letters::NAME
            ));
        }
        route
    }
}

impl Router for Routing {
    fn learn(&self, topics: &mut dyn Iterator<Item = &str>) {
        let mut learned = self.learned();
        for topic in topics {
            if learned.topics.contains(topic) {
                continue;
            }
            learned.topics.insert(topic.into());
            let matches = self.matches(topic);
            for (index, table) in matches.iter().filter(|(_, table)| *table == matches[0].1) {
                learned.entries.entry(table.clone()).or_default().insert(*index);
            }
        }
    }

    fn route(&self, topic: &str) -> Arc<Route> {
        self.learn(&mut std::iter::once(topic));
        let matched = self.matches(topic).into_iter().next().map(|(_, table)| table);
        let table = matched.clone().unwrap_or_else(|| self.default_table(topic));
        let mut route = self.route_to(&table);
        let has_own_topics = |index: &usize| self.entries[*index].topics().next().is_some();
        if matched.is_none()
            && self.learned().entries.get(&table).is_some_and(|entries| entries.iter().any(has_own_topics))
        {
            route.refusal = Some(format!(
                "its default table {table} is configured for other topics. Add it to that entry's `topics` to \
                 share the table, or give it an entry of its own under [tables]"
            ));
        }
        Arc::new(route)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::{Config, Overrides};
    use super::*;

    fn routing(tables: &str) -> Arc<Routing> {
        Config::parse(Path::new("s.toml"), tables.into(), &Overrides::default()).unwrap().routing
    }

    fn table(routing: &Routing, topic: &str) -> String {
        routing.route(topic).spec.table.to_string().replace('"', "")
    }

    #[test]
    fn captures_name_the_schema_and_the_table() {
        let routing =
            routing(r#"tables."raw_{table}" = { topics = '^(\w+)\.public\.(?<table>.*)', schema = "{1}" }"#);
        assert_eq!(table(&routing, "eu.public.1st-orders.v2"), "LOCAL.EU.RAW_1ST_ORDERS_V2");
        assert_eq!(table(&routing, "eu.other.orders"), "LOCAL.PUBLIC.ORDERS");
    }

    #[test]
    fn a_topics_name_beats_a_pattern_and_then_the_first_entry_wins() {
        let routing = routing("tables.z.topics = '^a'\ntables.y.topics = '^a'\ntables.x.topics = 'ab'");
        assert_eq!([table(&routing, "aa"), table(&routing, "ab")], ["LOCAL.PUBLIC.Z", "LOCAL.PUBLIC.X"]);
    }

    #[test]
    fn an_entry_without_topics_sets_the_table_of_its_name() {
        let route =
            routing("[tables.orders]\ntarget_lag_minutes = 5\nschema = 'sales'").route("shop.public.orders");
        assert_eq!(
            (route.spec.target_lag_minutes, &*route.spec.table.schema, route.spec.shared),
            (5, "SALES", false)
        );
    }

    #[test]
    fn only_listed_topics_share_a_table() {
        let routing = routing("tables.orders.topics = ['eu.orders', 'us.orders']");
        assert!(routing.route("eu.orders").spec.shared && routing.route("eu.orders").refusal.is_none());
        assert!(
            routing.route("test.orders").refusal.as_ref().unwrap().contains("configured for other topics")
        );
    }

    #[test]
    fn patterns_that_disagree_about_a_table_fall_back_to_the_defaults() {
        let routing = routing(
            r"defaults.target_lag_minutes = 7
              tables.eu = { name = '{1}', topics = '^eu\.(.*)', target_lag_minutes = 1 }
              tables.us = { name = '{1}', topics = '^us\.(.*)', target_lag_minutes = 2 }",
        );
        routing.learn(&mut ["eu.orders", "us.orders", "eu.vat"].into_iter());
        let lags =
            ["eu.orders", "us.orders", "eu.vat"].map(|topic| routing.route(topic).spec.target_lag_minutes);
        assert_eq!(lags, [7, 7, 1]);
    }
}
