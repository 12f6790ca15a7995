//! The findings, handed on as they come, since some take minutes.

use std::fmt::Display;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Ok,
    Skip,
    Warn,
    Fail,
}

pub enum Entry<'a> {
    Finding {
        level: Level,
        subject: &'a str,
        text: String,
    },
    /// The fix for the finding before it.
    Fix(String),
}

pub struct Report {
    levels: Vec<Level>,
    listener: fn(Entry<'_>),
}

impl Report {
    pub fn new(listener: fn(Entry<'_>)) -> Self {
        Self { levels: Vec::new(), listener }
    }

    pub fn count(&self, level: Level) -> usize {
        self.levels.iter().filter(|its| **its == level).count()
    }

    pub(super) fn add(&mut self, level: Level, subject: &str, finding: impl Display) {
        self.levels.push(level);
        (self.listener)(Entry::Finding { level, subject, text: finding.to_string() });
    }

    pub(super) fn ok(&mut self, subject: &str, finding: impl Display) {
        self.add(Level::Ok, subject, finding);
    }

    /// For a problem whose text has its fix.
    pub(super) fn fail(&mut self, subject: &str, problem: impl Display) {
        self.add(Level::Fail, subject, problem);
    }

    /// Follows the finding that it is for.
    pub(super) fn fix(&mut self, fix: impl Display) {
        (self.listener)(Entry::Fix(fix.to_string()));
    }

    /// Reports a failure, and leaves a success to the caller.
    pub(super) fn passed<T>(&mut self, subject: &str, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|problem| self.fail(subject, problem)).ok()
    }
}
