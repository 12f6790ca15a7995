//! Which of the merge rules a table needs.

#[derive(Debug, Default, Clone, PartialEq)]
pub(super) struct Rules {
    pub truncates: bool,
    pub late_changes: bool,
    pub key_updates: bool,
    pub backfills: bool,
    /// Some rows have no hints, and their offsets may not order them.
    pub unhinted_rows: bool,
    /// A key can have changes in several partitions or topics.
    pub scattered_keys: bool,
    /// A key can have changes on several channels of one partition, which commit in any order.
    pub racing_channels: bool,
    /// Places in the model's fields.
    pub placeholders: Vec<usize>,
    pub placeholders_across_keys: bool,
    pub soft_deletes: bool,
}
