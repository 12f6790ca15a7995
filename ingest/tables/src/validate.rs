//! Settings of a table that cannot work, or cannot work together.

use crate::error::InvalidSpec;
use crate::schedule::Schedule;
use crate::spec::{CurrentMode, TableSpec};

const MAX_NAME_CHARS: usize = 255;

impl TableSpec {
    pub fn validate(&self) -> Result<(), InvalidSpec> {
        let suffix = &self.append_suffix;
        let is_suffix_char = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        let is_suffix = |rest: &str| !rest.is_empty() && rest.chars().all(is_suffix_char);
        if !suffix.is_empty() && !suffix.strip_prefix('_').is_some_and(is_suffix) {
            return Err(InvalidSpec(format!(
                "append_suffix {suffix:?} must be empty, or `_` and then upper-case letters, digits or `_`"
            )));
        }
        let others = [self.pipe(), self.stream(), self.task(), self.history_table()];
        if others.contains(&self.changelog()) {
            return Err(InvalidSpec(format!(
                "append_suffix {suffix:?} is taken by another object; choose another"
            )));
        }
        let longest = self.changelog().name.chars().count().max(self.pipe().name.chars().count());
        if self.table.name.is_empty() || longest > MAX_NAME_CHARS {
            return Err(InvalidSpec(format!(
                "table name {:?} must have 1 to {MAX_NAME_CHARS} characters with its suffix",
                self.table.name
            )));
        }
        if suffix.is_empty() && !matches!(self.current, CurrentMode::Dynamic | CurrentMode::None) {
            return Err(InvalidSpec(
                "with an empty append_suffix the changelog takes the table's name, so there can be \
                 no current-state table; set current = \"none\" or a suffix"
                    .into(),
            ));
        }
        if !self.change_tracking && self.mode().needs_warehouse() {
            return Err(InvalidSpec("change_tracking = false needs current = \"none\" or \"view\"".into()));
        }
        if self.rename_dropped_columns && (!self.current.has_stream() || self.shared) {
            return Err(InvalidSpec(
                "rename_dropped_columns needs current = \"merge\" or \"task\", and one topic".into(),
            ));
        }
        Schedule::of(self).map(drop)
    }
}
