//! What the comparisons found. Differences are handed on as they come, and counted.

use snowsink_snowflake::ObjectName;

/// Hears a line about a table.
pub type Listener = fn(&ObjectName, &str);

/// `listener` hears the first `show` differences of each comparison.
pub struct Report {
    pub show: usize,
    pub listener: Listener,
    pub comparisons: Vec<Comparison>,
}

/// One table against one thing.
pub struct Comparison {
    pub table: ObjectName,
    pub what: &'static str,
    pub rows: u64,
    pub differences: u64,
    /// What is no difference and still worth knowing, and how often it was so.
    pub notes: Vec<(&'static str, u64)>,
    pub(super) show: usize,
    lines: usize,
    listener: Listener,
}

impl Report {
    pub(super) fn of(&mut self, table: &ObjectName, what: &'static str) -> &mut Comparison {
        let known = self.comparisons.iter().rposition(|it| (&it.table, it.what) == (table, what));
        let at = known.unwrap_or_else(|| {
            let (table, show) = (table.clone(), self.show);
            self.comparisons.push(Comparison {
                table,
                what,
                show,
                listener: self.listener,
                lines: 0,
                rows: 0,
                differences: 0,
                notes: Vec::new(),
            });
            self.comparisons.len() - 1
        });
        &mut self.comparisons[at]
    }
}

impl Comparison {
    /// Counts `times` differences, which one line describes.
    pub(super) fn differ(&mut self, times: u64, describe: impl FnOnce() -> String) {
        self.differences += times;
        self.lines += 1;
        if self.lines <= self.show {
            self.say(&describe());
        } else if self.lines == self.show + 1 {
            self.say("more differences are counted; raise --show to see them");
        }
    }

    pub(super) fn say(&self, text: &str) {
        (self.listener)(&self.table, text);
    }

    /// With `times` 0 the note has no number.
    pub(super) fn note(&mut self, note: &'static str, times: u64) {
        match self.notes.iter_mut().find(|(known, _)| *known == note) {
            Some((_, total)) => *total += times,
            None => self.notes.push((note, times)),
        }
    }
}
