//! The statements that `check --probe` runs on its scratch objects. Every scratch table starts with a column `ID`.

use snowsink_snowflake::ObjectName;
use snowsink_snowflake::quote::{identifier, literal};

use crate::sql::{backfill_from, copy_into};

/// The objects of one kind, such as `TABLES`, whose names start with that of `prefix`.
pub fn show(kinds: &str, prefix: &ObjectName) -> String {
    let (pattern, schema) = (literal(&format!("{}%", prefix.name)), prefix.quoted_schema());
    format!("SHOW {kinds} LIKE {pattern} IN SCHEMA {schema}")
}

pub fn drop(kind: &str, name: &ObjectName) -> String {
    format!("DROP {kind} IF EXISTS {name}")
}

pub fn describe(table: &ObjectName) -> String {
    format!("DESCRIBE TABLE {table}")
}

/// `more_columns` is empty or starts with a comma.
pub fn create_table(table: &ObjectName, more_columns: &str) -> String {
    format!("CREATE TABLE {table} (ID NUMBER(38,0){more_columns})")
}

pub fn create_tracked_table(table: &ObjectName) -> String {
    format!("{} CHANGE_TRACKING = TRUE", create_table(table, ""))
}

pub fn create_commented_table(table: &ObjectName, comment: &str) -> String {
    format!("{} COMMENT = {}", create_table(table, ""), literal(comment))
}

/// With the options of a real changelog.
pub fn create_changelog(table: &ObjectName, more_columns: &str) -> String {
    let options = "CHANGE_TRACKING = TRUE ENABLE_SCHEMA_EVOLUTION = TRUE ERROR_LOGGING = TRUE";
    format!("{} {options}", create_table(table, more_columns))
}

pub fn create_pipe(pipe: &ObjectName, table: &ObjectName) -> String {
    format!("CREATE PIPE {pipe} AS {}", copy_into(table))
}

pub fn create_stream(stream: &ObjectName, table: &ObjectName) -> String {
    format!("CREATE STREAM {stream} ON TABLE {table} APPEND_ONLY = TRUE SHOW_INITIAL_ROWS = TRUE")
}

pub fn create_clone(clone: &ObjectName, table: &ObjectName) -> String {
    format!("CREATE TABLE {clone} CLONE {table}")
}

/// Adds the column `ADDED`.
pub fn add_column(table: &ObjectName) -> String {
    format!("ALTER TABLE {table} ADD COLUMN ADDED VARCHAR")
}

pub fn add_commented_column(table: &ObjectName, comment: &str) -> String {
    format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS ADDED VARCHAR COMMENT {}", literal(comment))
}

pub fn set_comment(kind: &str, name: &ObjectName, comment: &str) -> String {
    format!("ALTER {kind} {name} SET COMMENT = {}", literal(comment))
}

pub fn set_change_tracking(table: &ObjectName, is_on: bool) -> String {
    format!("ALTER TABLE {table} SET CHANGE_TRACKING = {}", if is_on { "TRUE" } else { "FALSE" })
}

pub fn insert(table: &ObjectName, id: u8) -> String {
    format!("INSERT INTO {table} (ID) VALUES ({id})")
}

pub fn select(columns: &str, table: &ObjectName) -> String {
    format!("SELECT {columns} FROM {table} ORDER BY ID")
}

/// Puts `["A"]` into the column `V`.
pub fn insert_array(table: &ObjectName) -> String {
    format!("INSERT INTO {table} (V) SELECT PARSE_JSON('[\"A\"]')")
}

/// Whether `V` contains `A`, and whether `B`.
pub fn search_array(table: &ObjectName) -> String {
    select("ARRAY_CONTAINS('A'::VARIANT, V), ARRAY_CONTAINS('B'::VARIANT, V)", table)
}

pub fn stream_has_data(stream: &ObjectName) -> String {
    format!("SELECT SYSTEM$STREAM_HAS_DATA({})", literal(&stream.to_string()))
}

/// Counts in `TIMES` how often each row of the stream has been merged.
pub fn counting_merge(table: &ObjectName, stream: &ObjectName) -> String {
    format!(
        "MERGE INTO {table} AS D USING (SELECT ID FROM {stream}) AS S ON D.ID = S.ID \
         WHEN MATCHED THEN UPDATE SET TIMES = D.TIMES + 1 WHEN NOT MATCHED THEN INSERT (ID, TIMES) VALUES (S.ID, 1)"
    )
}

/// A custom incremental dynamic table, whose rows record in `GENERATION` which definition merged them.
pub struct DynamicTable {
    pub table: ObjectName,
    pub source: ObjectName,
    pub warehouse: String,
}

impl DynamicTable {
    /// The first generation.
    pub fn create(&self) -> String {
        self.define("CREATE", 1, "")
    }

    /// The second generation, which has one more column.
    pub fn create_or_alter(&self) -> String {
        self.define("CREATE OR ALTER", 2, "")
    }

    /// The second generation, starting with the rows of `clone` and the changes since then.
    pub fn replace_from(&self, clone: &ObjectName, since_ms: i64) -> String {
        self.define("CREATE OR REPLACE", 2, &backfill_from(clone, since_ms))
    }

    fn define(&self, verb: &str, generation: u8, backfill: &str) -> String {
        let (table, source, warehouse) = (&self.table, &self.source, identifier(&self.warehouse));
        let added = if generation > 1 { ", ADDED VARCHAR" } else { "" };
        format!(
            "{verb} DYNAMIC TABLE {table} (ID NUMBER(38,0), GENERATION NUMBER(38,0){added}) \
             TARGET_LAG = '60 minutes' WAREHOUSE = {warehouse} REFRESH_MODE = CUSTOM_INCREMENTAL \
             INITIALIZE = ON_SCHEDULE {backfill} REFRESH USING (MERGE INTO SELF AS D USING \
             (SELECT C.ID, {generation} AS GENERATION FROM {source} CHANGES(INFORMATION => APPEND_ONLY) AS C) AS S \
             ON D.ID = S.ID WHEN MATCHED THEN UPDATE SET GENERATION = S.GENERATION \
             WHEN NOT MATCHED THEN INSERT (ID, GENERATION) VALUES (S.ID, S.GENERATION))"
        )
    }

    pub fn refresh(&self) -> String {
        self.alter("REFRESH")
    }

    /// What the latest refresh did.
    pub fn last_action(&self) -> String {
        format!(
            "SELECT REFRESH_ACTION FROM TABLE({}.INFORMATION_SCHEMA.DYNAMIC_TABLE_REFRESH_HISTORY(NAME => {})) \
             WHERE STATE = 'SUCCEEDED' ORDER BY DATA_TIMESTAMP DESC LIMIT 1",
            identifier(&self.table.database),
            literal(&self.table.to_string()),
        )
    }

    pub fn suspend(&self) -> String {
        self.alter("SUSPEND")
    }

    /// Sets the lag to `DOWNSTREAM`, and the warehouse to the one that it has.
    pub fn set_lag_and_warehouse(&self) -> [String; 2] {
        let warehouse = identifier(&self.warehouse);
        [self.alter("SET TARGET_LAG = DOWNSTREAM"), self.alter(&format!("SET WAREHOUSE = {warehouse}"))]
    }

    fn alter(&self, how: &str) -> String {
        format!("ALTER DYNAMIC TABLE {} {how}", self.table)
    }
}
