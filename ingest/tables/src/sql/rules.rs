//! Which of the merge rules a table needs.

use snowsink_model::{ColumnType, Key};

use super::Model;
use crate::source::UnhintedRows;
use crate::spec::Deletes;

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
    /// Places in [`Model::fields`].
    pub placeholders: Vec<usize>,
    pub placeholders_across_keys: bool,
    pub soft_deletes: bool,
}

impl Rules {
    pub fn of(model: &Model<'_>) -> Self {
        let (source, traits, unknown) = (model.source, &model.source.traits, model.is_unsurveyed());
        let is_migrated = |column: &String| {
            model.fields.iter().any(|field| field.members.len() > 1 && field.quoted() == *column)
        };
        let keys_move = traits.scattered_keys
            || traits.partition_counts.len() > 1
            || traits.key_encodings.len() > 1
            || model.identities.len() > 1
            || model.identity().columns.iter().any(is_migrated);
        let placeholders = model.fields.iter().enumerate().filter(|(_, field)| {
            let is_large = matches!(
                field.column.column.ty,
                ColumnType::Varchar | ColumnType::Binary | ColumnType::Variant
            );
            let mut names = field.members.iter().chain(&field.own_names);
            let is_suspect = unknown && is_large && !model.identity().columns.contains(&field.quoted());
            is_suspect || names.any(|name| traits.placeholders.contains(name))
        });
        let placeholders: Vec<_> = placeholders.map(|(at, _)| at).collect();
        Self {
            truncates: traits.truncates || unknown,
            late_changes: traits.late_changes,
            key_updates: traits.key_updates,
            backfills: traits.backfills || unknown,
            unhinted_rows: unknown || source.unhinted_rows == Some(UnhintedRows::OutOfOrder),
            scattered_keys: source.shared || unknown || (keys_move && traits.several_partitions),
            racing_channels: keys_move && model.spec.has_several_channels && model.key != Key::Hash,
            placeholders_across_keys: (traits.placeholders_across_keys || unknown)
                && !placeholders.is_empty(),
            placeholders,
            soft_deletes: model.spec.deletes == Deletes::Soft,
        }
    }
}

impl Model<'_> {
    /// Until its older rows have been surveyed, a changelog may need every rule.
    pub fn is_unsurveyed(&self) -> bool {
        self.source.unhinted_rows == Some(UnhintedRows::Unsurveyed)
    }

    pub fn is_recursive(&self) -> bool {
        self.rules.placeholders_across_keys
    }

    pub(super) fn has_changed_key(&self) -> bool {
        self.identities.len() > 1
    }

    /// Whether it takes more than offsets to order some key's changes.
    pub(super) fn ranks(&self) -> bool {
        let Rules { late_changes, key_updates, backfills, unhinted_rows, scattered_keys, .. } = self.rules;
        late_changes || key_updates || backfills || unhinted_rows || scattered_keys || self.has_changed_key()
    }

    /// Whether a refresh may have to read some keys' earlier changes.
    pub(super) fn rereads(&self) -> bool {
        self.ranks() || self.rules.racing_channels || self.rules.placeholders_across_keys || self.is_counted()
    }

    /// Whether a key's last row is all that it takes.
    pub(super) fn is_plain(&self) -> bool {
        self.rules == Rules::default() && !self.rereads() && !self.has_copies()
    }
}
