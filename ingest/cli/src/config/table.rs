//! The settings of one table: `[defaults]`, and over them its entry under `[tables]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use snowsink_decode::{
    ColumnRule, DecodeOptions, Filter, Format, OnTypeChange, Records, TableFormat, Tombstones,
};
use snowsink_engine::{MAX_SHARDS, OnBadRecord, OnRejectedRow, Route};
use snowsink_snowflake::quote;
use snowsink_tables::{CurrentMode, Deletes, Keyless, Order, TableSpec};

use super::text::List;

/// Declares the keys once, for deserializing and for merging with the defaults.
macro_rules! table_config {
    ($($key:ident: $ty:ty,)*) => {
        #[derive(Debug, Clone, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct TableConfig {
            $(pub $key: Option<$ty>,)*
        }

        impl TableConfig {
            pub fn over(&self, defaults: &Self) -> Self {
                Self { $($key: self.$key.as_ref().or(defaults.$key.as_ref()).cloned(),)* }
            }
        }
    };
}

table_config! {
    name: String,
    topics: List,
    database: String,
    schema: String,

    warehouse: String,
    table_format: TableFormat,
    current: CurrentMode,
    target_lag_minutes: u32,
    deletes: Deletes,
    order: Order,
    keyless: Keyless,
    history: bool,
    schedule: String,
    time_zone: String,
    rename_dropped_columns: bool,
    change_tracking: bool,
    cluster_by: List,
    keep_days: u32,

    key: List,
    before_image: bool,
    columns: BTreeMap<String, ColumnRule>,
    unavailable_value_placeholder: String,
    on_type_change: OnTypeChange,
    member_in_key: bool,
    format: Format,
    records: Records,
    tombstones: Tombstones,
    include: List,
    exclude: List,
    filters: Vec<Filter>,

    channels_per_partition: usize,
    on_bad_record: OnBadRecord,
    dead_letter_payload: bool,
    max_bad_share: f64,
    bad_sample: u64,
    on_rejected_row: OnRejectedRow,
}

impl TableConfig {
    /// The options alone, without what says which table they are for.
    pub fn options(&self) -> Self {
        Self { name: None, topics: None, database: None, schema: None, ..self.clone() }
    }

    /// `base` has the table's name, and what `[snowflake]` sets for all tables.
    pub fn route(self, base: TableSpec) -> Route {
        let key = self.key.unwrap_or_default().0;
        let before_image = self.before_image.unwrap_or(base.before_image);
        let decode = DecodeOptions {
            key: key.clone(),
            before_image,
            columns: self.columns.unwrap_or_default().into_iter().collect(),
            unavailable_value_placeholder: self.unavailable_value_placeholder,
            on_type_change: self.on_type_change.unwrap_or_default(),
            table_format: self.table_format.unwrap_or(base.format),
            member_in_key: self.member_in_key.unwrap_or_default(),
            format: self.format.unwrap_or_default(),
            records: self.records.unwrap_or_default(),
            tombstones: self.tombstones.unwrap_or_default(),
            include: self.include.unwrap_or_default().0,
            exclude: self.exclude.unwrap_or_default().0,
            filters: self.filters.unwrap_or_default(),
            orders_by_offset: self.order.unwrap_or(base.order) == Order::Log,
        };
        // With `key = true` on a column the list is not the whole key, so only the records can tell it.
        let has_ruled_key = decode.columns.iter().any(|(_, rule)| rule.key);
        // Events with no key have no current state.
        let only_inserts = decode.records == Records::Plain && key.is_empty() && !has_ruled_key;
        let spec = TableSpec {
            format: decode.table_format,
            current: self.current.unwrap_or(if only_inserts { CurrentMode::None } else { base.current }),
            warehouse: self
                .warehouse
                .as_deref()
                .map(quote::resolve)
                .filter(|name| !name.is_empty())
                .or(base.warehouse),
            target_lag_minutes: self.target_lag_minutes.unwrap_or(base.target_lag_minutes),
            deletes: self.deletes.unwrap_or(base.deletes),
            order: self.order.unwrap_or(base.order),
            keyless: self.keyless.unwrap_or(base.keyless),
            history: self.history.unwrap_or(base.history),
            schedule: self.schedule,
            time_zone: self.time_zone,
            rename_dropped_columns: self.rename_dropped_columns.unwrap_or(base.rename_dropped_columns),
            change_tracking: self.change_tracking.unwrap_or(base.change_tracking),
            cluster_by: self.cluster_by.unwrap_or_default().0,
            key: if has_ruled_key { Vec::new() } else { key },
            declared: decode.declared_types(),
            masked: decode.masked_fields(),
            ruled: decode.ruled_columns(),
            keep_days: self.keep_days,
            has_several_channels: self.channels_per_partition.is_some_and(|channels| channels > 1),
            before_image,
            ..base
        };
        let usual = Route::new(spec);
        Route {
            channels_per_partition: self.channels_per_partition.unwrap_or(usual.channels_per_partition),
            on_bad_record: self.on_bad_record.unwrap_or_default(),
            dead_letter_payload: self.dead_letter_payload.unwrap_or(!decode.masks_columns()),
            max_bad_share: self.max_bad_share.unwrap_or(usual.max_bad_share),
            bad_sample: self.bad_sample.unwrap_or(usual.bad_sample),
            on_rejected_row: self.on_rejected_row.unwrap_or_default(),
            decode: Arc::new(decode),
            ..usual
        }
    }
}

pub fn validate(route: &Route, has_dead_letter_topic: bool) -> Result<(), String> {
    route.spec.validate().map_err(|error| error.to_string())?;
    route.decode.validate().map_err(|error| error.to_string())?;
    if !(1..=MAX_SHARDS).contains(&route.channels_per_partition) {
        return Err(format!("`channels_per_partition` must be 1 to {MAX_SHARDS}"));
    }
    if !(0.0..=1.0).contains(&route.max_bad_share) || route.bad_sample == 0 {
        return Err("`max_bad_share` must be 0 to 1, and `bad_sample` at least 1".into());
    }
    if route.on_bad_record == OnBadRecord::Topic && !has_dead_letter_topic {
        return Err("`on_bad_record = \"topic\"` needs `topic` under [dead_letters]".into());
    }
    Ok(())
}
