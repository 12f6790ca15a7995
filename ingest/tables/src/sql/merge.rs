//! The incremental MERGE. New rows are newer than what `T` has, unless their key is *disputed*. A disputed key's
//! row is worked out again from all its changes.

use itertools::Itertools;
use snowsink_model::meta;

use super::identity::Matching;
use super::model::Model;
use super::text::{Steps, all_equal, ident, is_first, list, subquery};
use super::truncates::{TruncateList, Truncates};

/// No clock steps back further, so a row this much older than a new one cannot supersede it.
const LONGEST_CLOCK_STEP_MS: i64 = 86_400_000;
/// Puts a row of `T` before every new one.
const STORED_FIRST: &str = "IFF(r.__sink_stored, r.__sink_place - 4000000000000000000, r.__sink_place)";

impl Model<'_> {
    /// For a custom incremental dynamic table.
    pub fn merge_changes(&self) -> String {
        self.merge("SELF", &format!("{} CHANGES(INFORMATION => APPEND_ONLY)", self.spec.changelog()))
    }

    /// For an ordinary table. The UNION stops compiling when the changelog gains a column, so that a MERGE
    /// written before then cannot consume that column's values unseen.
    pub fn merge_stream(&self) -> String {
        let columns = list(self.changelog.iter().map(|column| ident(column.name())));
        let (changelog, stream) = (self.spec.changelog(), self.spec.stream());
        let changes =
            format!("(SELECT {columns} FROM {stream}\n  UNION ALL SELECT * FROM {changelog} WHERE FALSE)");
        self.merge(&self.spec.table.to_string(), &changes)
    }

    fn merge(&self, table: &str, changes: &str) -> String {
        let source = if self.is_plain() { self.last_rows(changes) } else { self.outcomes(table, changes) };
        let (source, erase) = match self.rules.erasures {
            true => (
                self.with_erased_rows(&source, table, changes),
                "WHEN MATCHED AND s.__sink_erased THEN DELETE\n",
            ),
            false => (source, ""),
        };
        let identity = self.identity();
        let same_row = match self.has_copies() {
            true => all_equal(self.record_of("t"), self.record_of("s")),
            false => identity.is_same("t", "s"),
        };
        let (mut stored, mut values, mut updates) = (Vec::new(), Vec::new(), Vec::new());
        for column in self.columns() {
            let (name, its_name) = (ident(column.name()), ident(&self.stored_name(column.name())));
            let placeholder = self.rules.placeholders.iter().find(|at| self.fields[**at].quoted() == name);
            let is_same_row = if self.rules.soft_deletes { " AND NOT t.__DELETED" } else { "" };
            let mut keeps = Vec::from_iter(placeholder.map(|at| format!("s.__sink_unsent{at}{is_same_row}")));
            if self.rules.soft_deletes
                && identity.matching == Matching::Newest
                && self.is_invented_in_deletes(&name, identity)
            {
                keeps.push("s.__sink_bare".into());
            }
            updates.push(match keeps.is_empty() {
                true => format!("{its_name} = s.{name}"),
                false => format!("{its_name} = IFF({}, t.{its_name}, s.{name})", keeps.join(" OR ")),
            });
            stored.push(its_name);
            values.push(format!("s.{name}"));
        }
        let (delete, if_alive) = match self.rules.soft_deletes {
            true => ("", ""),
            false => ("WHEN MATCHED AND s.__DELETED THEN DELETE\n", " AND NOT s.__DELETED"),
        };
        format!(
            "MERGE INTO {table} AS t USING {} AS s ON {same_row}\n\
             {erase}{delete}WHEN MATCHED THEN UPDATE SET {}\n\
             WHEN NOT MATCHED{if_alive} THEN INSERT ({})\n  VALUES ({})",
            subquery(&source),
            list(updates),
            list(stored),
            list(values),
        )
    }

    /// A query for each row that the new changes touch, as they leave it.
    fn outcomes(&self, table: &str, changes: &str) -> String {
        let steps = &mut Steps::default();
        let fresh = steps.add("fresh", self.changelog_rows(changes));
        // A slow partition can bring a removed row at any later time. One partition alone cannot.
        let looks_back = self.rereads() || self.source.traits.several_partitions;
        let rows = if looks_back { self.spec.changelog().to_string() } else { changes.to_owned() };
        let truncates = self.rules.truncates.then(|| self.truncates(steps, &rows, Truncates::Last));

        let stored = if self.truncates_by_key() { self.stored_keys(table) } else { self.stored_rows(table) };
        let truncating = truncates.as_ref().map(|_| {
            let is_truncate = self.is_truncate("c", &self.read(meta::ORDER_HINT));
            let sql = format!("SELECT DISTINCT TRUE AS __sink_hit FROM {changes} AS c WHERE {is_truncate}");
            steps.add("truncating", sql)
        });
        let touched = self.with_stored_rows(steps, &fresh, &stored, truncating.as_deref());
        let latest = match self.rereads() {
            true => self.with_disputes(steps, [changes, &fresh, &touched], &stored, truncates.as_ref()),
            false => self.in_arrival_order(steps, touched, truncates.as_ref()),
        };
        // With soft deletes the newest metadata may be a new row's, and the values a stored one's.
        let may_be_unchanged =
            (self.has_copies() || self.rules.truncates) && !self.is_counted() && !self.rules.soft_deletes;
        let is_changed = if may_be_unchanged { " WHERE r.__DELETED OR NOT r.__sink_stored" } else { "" };
        steps.query(&format!("SELECT * FROM {latest} AS r{is_changed}"))
    }

    fn in_arrival_order(&self, steps: &mut Steps, rows: String, truncates: Option<&TruncateList>) -> String {
        let order = [format!("{STORED_FIRST} AS __sink_order")];
        if let Some(truncates) = truncates.filter(|_| self.truncates_by_key()) {
            let ordered = steps.extend("ordered", &rows, &order);
            return self.newest_unless_truncated(steps, ordered, truncates);
        }
        let rows = self.mark_truncated(steps, rows, truncates);
        let ordered = steps.extend("ordered", &rows, &order);
        self.resolved(steps, ordered, self.identity())
    }

    /// Whether a truncate needs only the keys of `T`, which spares it reading and sorting the values.
    fn truncates_by_key(&self) -> bool {
        let identity = self.identity();
        !self.rereads()
            && !self.rules.soft_deletes
            && identity.matching == Matching::Newest
            && !identity.lacks_key
            && !identity.columns.is_empty()
    }

    /// The new rows, and the rows of `T` that take part: all after a truncate, and without a key those of the
    /// same content.
    fn with_stored_rows(
        &self,
        steps: &mut Steps,
        fresh: &str,
        stored: &str,
        truncating: Option<&str>,
    ) -> String {
        let identity = self.identity();
        let live = format!("SELECT r.* FROM {} AS r", subquery(stored));
        let mut parts = vec![format!("SELECT * FROM {fresh}")];
        parts.extend(
            truncating.map(|truncating| format!("{live} CROSS JOIN {truncating} AS g WHERE NOT r.__DELETED")),
        );
        if identity.matching != Matching::Newest {
            let keys = format!("(SELECT DISTINCT {} FROM {fresh} AS r)", identity.named("r"));
            let is_touched = identity.is_among("r", "k");
            parts.push(format!("{live} JOIN {keys} AS k ON {is_touched} WHERE NOT r.__DELETED"));
        }
        if parts.len() == 1 {
            return fresh.into();
        }
        let rows = steps.add("touched", parts.join("\nUNION ALL\n"));
        match identity.matching {
            Matching::Newest => rows,
            _ => steps.qualify("touched", &rows, &self.is_first_of_record()),
        }
    }

    /// `fresh` are the new `changes` in the form, and `touched` are those and some rows of `T`.
    fn with_disputes(
        &self,
        steps: &mut Steps,
        [changes, fresh, touched]: [&str; 3],
        stored: &str,
        truncates: Option<&TruncateList>,
    ) -> String {
        let identity = self.identity();
        let mut keys = self.disputed_keys(steps, fresh, touched, stored);
        if let Some(truncates) = truncates.filter(|_| self.rules.resyncs) {
            let resynced = self.resynced_keys(steps, [changes, fresh, stored], truncates);
            keys = steps.add("suspects", format!("SELECT * FROM {keys}\nUNION ALL\n{resynced}"));
        }
        // Rows cannot be followed from one key to another, so after a change of key any dispute concerns them all.
        let (columns, is_disputed) = match self.has_changed_key() {
            true => ("", "TRUE".into()),
            false => ("k.*, ", identity.is_among("r", "k")),
        };
        let disputed = format!("SELECT DISTINCT {columns}TRUE AS __sink_hit FROM {keys} AS k");
        let disputed = steps.add("disputed", disputed);
        let of_disputed = |rows: &str| {
            format!("SELECT r.* FROM {} AS r JOIN {disputed} AS k ON {is_disputed}", subquery(rows))
        };
        let is_live = if identity.matching == Matching::Newest { "" } else { " WHERE NOT r.__DELETED" };
        let stored = steps.add("stored", of_disputed(stored) + is_live);
        let changelog = self.changelog_rows(&self.spec.changelog().to_string());
        let reread =
            steps.add("reread", format!("{}\nUNION ALL\nSELECT * FROM {stored}", of_disputed(&changelog)));
        // A row of `T` counts only if the changelog no longer has its change.
        let rows = format!(
            "SELECT r.*, TRUE AS __sink_disputed FROM {reread} AS r\nQUALIFY {}\nUNION ALL\n\
             SELECT r.*, FALSE FROM {touched} AS r LEFT JOIN {disputed} AS k ON {is_disputed} WHERE k.__sink_hit IS NULL",
            self.is_first_of_record()
        );
        let rows = steps.add("rows", rows);
        let rows = self.mark_truncated(steps, rows, truncates);
        let row = self.row();
        let changes = steps.add("changes", format!("SELECT * FROM {rows} AS r WHERE r.__sink_disputed"));
        let others = format!("SELECT {row}, {STORED_FIRST} FROM {rows} AS r WHERE NOT r.__sink_disputed");
        let latest = self.latest(steps, &changes, Some(others));
        if !self.has_copies() && !self.has_changed_key() {
            return latest;
        }
        // What `T` has and the changes do not give is gone.
        let gone = self.row_of(|name| match name {
            meta::DELETED => Some("TRUE".into()),
            "__sink_until" => Some("NULL::NUMBER".into()),
            _ => None,
        });
        let both = format!(
            "SELECT {row}, 0 AS __sink_side FROM {latest} AS r\nUNION ALL\nSELECT {gone}, 1 FROM {stored} AS r"
        );
        let both = steps.add("compared", both);
        let same_row = if self.has_copies() { list(self.record_of("r")) } else { identity.partition() };
        steps.qualify("outcomes", &both, &is_first(&same_row, "r.__sink_side"))
    }

    fn disputed_keys(&self, steps: &mut Steps, fresh: &str, touched: &str, stored: &str) -> String {
        let (identity, rules) = (self.identity(), &self.rules);
        let keys = identity.named("r");
        let signs = [
            (rules.late_changes || rules.key_updates, "r.__ORDER_HINT IN ('late', 'key_update')".to_owned()),
            (rules.backfills, "r.__PARTITION < 0".into()),
            (rules.unhinted_rows, "r.__sink_unhinted".into()),
            (self.has_changed_key(), format!("r.__sink_schema < {}", identity.first_schema)),
        ];
        let signs: Vec<_> = signs.into_iter().filter_map(|(applies, sign)| applies.then_some(sign)).collect();
        let mut parts = Vec::new();
        if !signs.is_empty() {
            parts.push(format!("SELECT {keys} FROM {fresh} AS r WHERE {}", signs.join(" OR ")));
        }
        // A count may span a truncate, and a shared table's row may have hidden another topic's.
        if rules.truncates && (self.is_counted() || self.source.shared) {
            let rows = steps.add("emptied", format!("SELECT * FROM {touched} AS r WHERE r.__sink_stored"));
            parts.push(format!("SELECT {keys} FROM {rows} AS r CROSS JOIN __sink_truncating AS g"));
        }
        if self.is_counted() {
            // A new stream brings the changes again that a rebuild has counted.
            parts.push(format!(
                "SELECT {keys} FROM {fresh} AS r JOIN {} AS t ON {} AND r.__sink_place <= t.__sink_place",
                subquery(stored),
                identity.is_same("r", "t"),
            ));
        }
        if rules.scattered_keys || rules.racing_channels {
            parts.push(self.keys_with_races(steps, fresh));
        }
        if rules.placeholders_across_keys {
            let others = (!parts.is_empty()).then(|| steps.add("suspects", parts.join("\nUNION ALL\n")));
            parts = Vec::from_iter(others.iter().map(|others| format!("SELECT * FROM {others}")));
            parts.push(self.updated_keys(steps, fresh, others.as_deref()));
        }
        steps.add("suspects", parts.join("\nUNION ALL\n"))
    }

    /// The new rows' keys that have recent changes in another partition, or later ones on another channel.
    fn keys_with_races(&self, steps: &mut Steps, fresh: &str) -> String {
        let identity = self.identity();
        let newest = format!(
            "SELECT {}, MAX(r.__sink_place) AS __sink_newest FROM {fresh} AS r GROUP BY {}",
            identity.named("r"),
            identity.partition()
        );
        let newest = steps.add("newest", newest);
        let mut recent = String::new();
        if !self.source.shared {
            let oldest =
                steps.add("oldest", format!("SELECT MIN(r.__sink_time) AS __sink_time FROM {fresh} AS r"));
            recent =
                format!("\n  JOIN {oldest} AS o ON r.__sink_time >= o.__sink_time - {LONGEST_CLOCK_STEP_MS}");
        }
        let partition = self.partition_of("r").join(" || ':' || ");
        let mut signs = Vec::from_iter(
            self.rules.scattered_keys.then(|| format!("MIN({partition}) <> MAX({partition})")),
        );
        signs.extend(self.rules.racing_channels.then(|| "MAX(r.__sink_place) > MAX(k.__sink_newest)".into()));
        format!(
            "SELECT {} FROM {} AS r JOIN {newest} AS k ON {}{recent}\nGROUP BY {} HAVING {}",
            identity.named("r"),
            subquery(&self.changelog_keys("c.__OP <> 'T' AND c.__PARTITION >= 0")),
            identity.is_among("r", "k"),
            identity.partition(),
            signs.join(" OR "),
        )
    }

    /// The keys of all key updates that left a value unsent, if a new row is half of one, or if one of those keys is
    /// among the `disputed`: a change that lags may have the value that moved on.
    fn updated_keys(&self, steps: &mut Steps, fresh: &str, disputed: Option<&str>) -> String {
        let identity = self.identity();
        let update = self.key_update_of("r", identity);
        let creates =
            self.changelog_keys(&format!("{} IS NOT NULL AND c.__OP = 'C'", self.read(meta::UNCHANGED)));
        let updates = format!("SELECT DISTINCT {update} AS move FROM {} AS r", subquery(&creates));
        let updates = steps.add("updates", updates);
        let halves = subquery(&self.changelog_keys("c.__OP IN ('C', 'D')"));
        // Not a step, which Snowflake might work out even where the side that it is joined with is empty.
        let halves = format!("{halves} AS r JOIN {updates} AS u ON u.move = {update}");
        let mut hits = vec![format!("{fresh} AS r JOIN {updates} AS u ON u.move = {update}")];
        let is_disputed = identity.is_among("r", "k");
        hits.extend(disputed.map(|disputed| format!("{halves} JOIN {disputed} AS k ON {is_disputed}")));
        let mut hits = hits.iter().map(|rows| format!("SELECT DISTINCT TRUE AS __sink_hit FROM {rows}"));
        let hits = steps.add("updating", hits.join("\nUNION ALL\n"));
        format!("SELECT {} FROM {halves} CROSS JOIN {hits} AS g", identity.named("r"))
    }
}
