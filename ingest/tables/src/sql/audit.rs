//! Questions about what the changelog and `T` hold, which the DDL asks before it relies on the answers.

use itertools::Itertools;
use snowsink_model::{Digits, Key, Traits, meta};
use snowsink_snowflake::Rows;
use snowsink_snowflake::quote::identifier;

use super::fields::Field;
use super::model::{COUNT, Model};
use super::text::{all_equal, ident, indent, list, subquery};
use crate::source::{Source, UnhintedRows};

/// Finds in rows that have no hints what the decoder would have noted of them.
pub(crate) struct Survey {
    /// The first gives one row of counts, the second names, and the third one row of counts again.
    pub queries: [String; 3],
    decimals: Vec<String>,
    is_keyless: bool,
}

impl Survey {
    pub fn apply(&self, [counts, placeholders, order]: &[Rows; 3], source: &mut Source) {
        let number = |rows: &Rows, at: usize| {
            rows.data.first().and_then(|row| row.get(at)?.as_deref()?.parse::<usize>().ok()).unwrap_or(0)
        };
        let has = |at| number(counts, at) > 0;
        let mut traits = Traits {
            truncates: has(1),
            backfills: has(2),
            several_partitions: has(3),
            placeholders_across_keys: has(4),
            scattered_keys: number(order, 1) > 0,
            null_keys: number(order, 2) > 0,
            placeholders: placeholders.data.iter().filter_map(|row| row.first()?.clone()).collect(),
            ..Traits::default()
        };
        if self.is_keyless {
            traits.unsent_in_before.clone_from(&traits.placeholders);
        }
        if self.is_keyless && number(counts, 6) > 1 {
            let cause = "the changelog has several snapshots from before the upgrade, and without a key their rows \
                         count once for each";
            traits.doubts.insert(cause.into(), 0);
        }
        for (column, at) in self.decimals.iter().zip((7..).step_by(3)) {
            let digits = Digits::at_least(number(counts, at), number(counts, at + 1));
            traits.digits.insert(column.clone(), if has(at + 2) { Digits::ANY_TEXT } else { digits });
        }
        source.traits.join(&traits);
        source.shared |= has(5);
        source.unhinted_rows = Some(match number(order, 0) {
            _ if !has(0) => UnhintedRows::None,
            0 => UnhintedRows::InOrder,
            _ => UnhintedRows::OutOfOrder,
        });
    }
}

impl Model<'_> {
    pub fn survey(&self) -> Survey {
        let (changelog, unchanged) = (self.spec.changelog(), self.read(meta::UNCHANGED));
        let mut counts = vec![format!(
            "COUNT(*), COUNT_IF(c.__OP = 'T'), COUNT_IF(c.__PARTITION < 0), COUNT_IF(c.__PARTITION > 0),\n  \
             COUNT_IF(c.__OP = 'C' AND {unchanged} IS NOT NULL), COUNT({}),\n  \
             COUNT(DISTINCT IFF(c.__OP = 'R' AND c.__PARTITION >= 0, {}, NULL))",
            self.read(meta::TOPIC),
            self.read(meta::SOURCE_POS),
        )];
        let decimals = self.changelog.iter().filter(|column| column.column.holds_digits());
        let decimals: Vec<_> = decimals.map(|column| column.name().to_owned()).collect();
        counts.extend(decimals.iter().map(|name| format!("c.{}", identifier(name))).map(|value| {
            format!(
                "MAX(LENGTH(SPLIT_PART(LTRIM({value}, '-'), '.', 1))), MAX(LENGTH(RTRIM(SPLIT_PART({value}, '.', 2), '0'))),\n  \
                 COUNT_IF(NOT RLIKE({value}, '-?[0-9]+([.][0-9]+)?'))"
            )
        }));

        let identity = self.identity();
        let over =
            format!("OVER (PARTITION BY {}, r.__PARTITION ORDER BY r.__sink_place)", identity.partition());
        let last = |column: &str| format!("LAG(IFF(r.__OP = 'R', NULL, r.{column})) IGNORE NULLS {over}");
        let of_key = |aggregate| {
            format!(
                "{aggregate}(IFF(r.__PARTITION < 0, NULL, r.__PARTITION)) OVER (PARTITION BY {})",
                identity.partition()
            )
        };
        let order = format!(
            "SELECT COUNT_IF(late OR moved), COUNT_IF(moved), COUNT_IF(unkeyed) FROM (\n  \
               SELECT r.__OP <> 'R' AND (r.__sink_time < {}\n    OR r.__SOURCE_POS <= {}) AS late,\n    \
                 {} <> {} AS moved, {} AS unkeyed\n  FROM ({}) AS r\n) AS changes",
            last("__sink_time"),
            last("__SOURCE_POS"),
            of_key("MIN"),
            of_key("MAX"),
            self.has_null_key(),
            indent(&self.changelog_keys("c.__OP <> 'T'")),
        );
        Survey {
            queries: [
                format!("SELECT {}\nFROM {changelog} AS c", list(counts)),
                format!(
                    "SELECT DISTINCT f.VALUE::VARCHAR FROM {changelog} AS c, LATERAL FLATTEN(INPUT => {unchanged}) AS f"
                ),
                order,
            ],
            decimals,
            is_keyless: self.key == Key::Hash,
        }
    }

    /// Of a row `r`.
    fn has_null_key(&self) -> String {
        let columns =
            self.identity().columns.iter().filter(|column| self.key != Key::Hash && *column != meta::MEMBER);
        format!("(FALSE{})", columns.map(|column| format!(" OR r.{column} IS NULL")).join(""))
    }

    /// The rules that only some tables have, by name, each with a query that counts the rows which need it.
    pub fn rules(&self) -> Vec<(String, String)> {
        let (rules, hint, changelog) = (&self.rules, self.read(meta::ORDER_HINT), self.spec.changelog());
        let count = |condition: &str| format!("SELECT COUNT(*) FROM {changelog} AS c WHERE {condition}");
        let keys = format!("({}) AS r", self.changelog_keys("c.__OP <> 'T' AND c.__PARTITION >= 0"));
        let (key, partition) = (self.identity().partition(), self.partition_of("r").join(" || ':' || "));
        let scattered =
            format!("SELECT 1 AS one FROM {keys} GROUP BY {key} HAVING MIN({partition}) <> MAX({partition})");
        let null_keys = format!("SELECT COUNT(*) FROM {keys} WHERE {}", self.has_null_key());
        let moves = format!("c.__OP = 'C' AND {} IS NOT NULL", self.read(meta::UNCHANGED));
        let all = [
            ("truncates", rules.truncates, count(&self.is_truncate("c", &hint))),
            ("late changes", rules.late_changes, count(&format!("{hint} = 'late'"))),
            ("key updates", rules.key_updates, count(&format!("{hint} = 'key_update'"))),
            ("backfills", rules.backfills, count("c.__PARTITION < 0")),
            ("resyncs", rules.resyncs, count(&format!("{hint} = 'resync'"))),
            ("erasures", rules.erasures, count("c.__OP = 'E'")),
            (UNHINTED, rules.unhinted_rows, count(&format!("{} IS NULL", self.read(meta::SCHEMA_ID)))),
            (
                "scattered keys",
                rules.scattered_keys,
                format!("SELECT COUNT(*) FROM ({scattered}) AS scattered"),
            ),
            ("null keys", self.source.traits.null_keys, null_keys),
            (ACROSS_KEYS, rules.placeholders_across_keys, count(&moves)),
        ];
        let needed =
            all.into_iter().filter_map(|(name, applies, query)| applies.then(|| (name.into(), query)));
        let unsent =
            |field: &Field| (format!("placeholders in {}", field.name()), count(&self.is_unsent(field)));
        needed.chain(rules.placeholders.iter().map(|at| unsent(&self.fields[*at]))).collect()
    }

    pub fn rule_names(&self) -> Vec<String> {
        self.rules().into_iter().map(|(name, _)| name).collect()
    }

    /// Those of [`Self::rules`] that the statements of format version 1 kept too.
    pub fn rules_of_version_1(&self) -> Vec<String> {
        self.rule_names().into_iter().filter(|name| name != UNHINTED && name != ACROSS_KEYS).collect()
    }

    /// Queries that count what a rebuild would take from `T`, whose columns are `stored`.
    pub fn losses(&self, stored: &[String]) -> Vec<(&'static str, String)> {
        let (table, has) = (&self.spec.table, |name: &str| stored.iter().any(|it| it == name));
        let without_change = |changes: String, same: String| {
            format!(
                "SELECT COUNT(*) FROM {table} AS t LEFT JOIN {changes} AS c ON {same} WHERE c.__OFFSET IS NULL"
            )
        };
        // Another program's table may have nothing but the key to find its rows' changes by.
        if !(has(meta::PARTITION) && has(meta::OFFSET)) {
            let key = &self.identity().columns;
            let has_key = key.iter().all(|part| stored.iter().any(|it| ident(it) == *part));
            let same_key = key.iter().map(|part| format!("t.{part} = c.{part}")).join(" AND ");
            let rows = without_change(subquery(&self.changelog_keys("TRUE")), same_key);
            return Vec::from_iter(has_key.then_some(("row(s)", rows)));
        }
        let record = |alias: &str| {
            let epoch = (has(meta::EPOCH) && !self.is_absent(meta::EPOCH))
                .then(|| format!("COALESCE({alias}.__EPOCH, 0)"));
            [format!("{alias}.__PARTITION"), format!("{alias}.__OFFSET")].into_iter().chain(epoch).collect()
        };
        let same_record = all_equal(record("t"), record("c"));
        let rows = without_change(self.spec.changelog().to_string(), same_record.clone());
        // These rest on changes before a row's last one.
        let is_inherited = |at: &usize| self.rules.soft_deletes || self.rules.placeholders.contains(at);
        let inherited = (0..self.fields.len()).filter(is_inherited).map(|at| &self.fields[at]);
        let mut signs: Vec<_> = (inherited.filter(|field| !field.is_hidden))
            .filter_map(|field| Some((field, field.own_names.iter().find(|name| has(name))?)))
            .filter(|(field, _)| self.stored_name(field.name()) == field.name())
            .map(|(field, old)| format!("t.{} IS NOT NULL AND c.{} IS NULL", ident(old), field.quoted()))
            .collect();
        signs.extend((self.is_counted() && has(COUNT)).then(|| "t.__COUNT > c.__COUNT".into()));
        let values = (!signs.is_empty()).then(|| {
            let (latest, signs) = (subquery(&self.latest_query()), signs.join("\n  OR "));
            let same_record = format!("{same_record} AND t.__HASH = c.__HASH");
            format!("SELECT COUNT(*) FROM {table} AS t JOIN {latest} AS c ON {same_record}\nWHERE {signs}")
        });
        std::iter::once(("row(s)", rows)).chain(values.map(|query| ("row(s) with values", query))).collect()
    }
}

const UNHINTED: &str = "rows without hints";
const ACROSS_KEYS: &str = "placeholders across keys";
