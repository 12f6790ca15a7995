//! Names, settings and schedules.

use jiff::Timestamp;
use snowsink_tables::{CurrentMode, Ddl, TableSpec, default_table_name};

use super::statements::EmptyAccount;
use super::{named, spec};

#[test]
fn a_table_is_named_after_the_topic_s_last_part() {
    let topics = ["shop.public.orders", "order-items", "a.2024 sales$", "shop.straße", "trailing."];
    assert_eq!(
        topics.map(default_table_name),
        ["ORDERS", "ORDER_ITEMS", "_2024_SALES$", "STRASSE", "TRAILING"]
    );
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_reason() {
    let suffix = |suffix: &str| TableSpec { append_suffix: suffix.into(), ..spec(CurrentMode::Merge) };
    let schedule = |mode, text: &str| TableSpec { schedule: Some(text.into()), ..spec(mode) };
    let refused = [
        (suffix("_log"), "upper-case letters"),
        (suffix("_"), "upper-case letters"),
        (suffix("_HISTORY"), "taken by another object"),
        (suffix(""), "no current-state table"),
        (named(&"X".repeat(250), &spec(CurrentMode::Dynamic)), "255 characters"),
        (TableSpec { change_tracking: false, ..spec(CurrentMode::Dynamic) }, "change_tracking"),
        (TableSpec { rename_dropped_columns: true, ..spec(CurrentMode::Dynamic) }, "rename_dropped_columns"),
        (TableSpec { time_zone: Some("Mars".into()), ..spec(CurrentMode::Merge) }, "Europe/Paris"),
        (schedule(CurrentMode::Merge, "61 * * * *"), "five cron fields"),
        (schedule(CurrentMode::Task, "0 0 9 ? * MON"), "a task takes five fields"),
    ];
    for (spec, reason) in refused {
        let error = spec.validate().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    assert_eq!(suffix("_LOG_2").validate(), Ok(()));
}

#[test]
fn merges_follow_the_schedule_in_its_time_zone() {
    let next = |schedule: Option<&str>, now: &str| {
        let (schedule, time_zone) = (schedule.map(String::from), Some("Europe/Paris".into()));
        let spec = TableSpec { schedule, time_zone, ..spec(CurrentMode::Merge) };
        let now_ms = now.parse::<Timestamp>().unwrap().as_millisecond();
        let next_ms = Ddl::new(EmptyAccount).next_merge(&spec, now_ms).unwrap();
        Timestamp::from_millisecond(next_ms).unwrap().to_string()
    };
    // 27 March 2026 is a Friday, and summer time starts that weekend.
    let office_hours = Some("* * 9-17 ? * MON-FRI");
    assert_eq!(next(office_hours, "2026-03-27T10:00:00.5Z"), "2026-03-27T10:00:01Z");
    assert_eq!(next(office_hours, "2026-03-27T17:00:00Z"), "2026-03-30T07:00:00Z");
    assert_eq!(next(Some("0 0/15 12 ? * 2"), "2026-03-27T10:00:00Z"), "2026-03-30T10:00:00Z");
    assert_eq!(next(Some("0 12 * * 2"), "2026-03-27T10:00:00Z"), "2026-03-31T10:00:00Z");
    assert_eq!(next(None, "2026-03-27T10:20:00Z"), "2026-03-27T11:00:00Z");
    assert_eq!(Ddl::new(EmptyAccount).next_merge(&spec(CurrentMode::Task), 0), None);
}
