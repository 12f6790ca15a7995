//! Threads whose failure ends the run instead of leaving it stuck.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::api::{Events, SourceEvent};
use super::error::SourceError;

pub fn spawn(
    name: &'static str,
    events: &Events,
    work: impl FnOnce() -> Result<(), SourceError> + Send + 'static,
) -> Result<(), SourceError> {
    let events = events.clone();
    let guarded = move || {
        if let Err(error) = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(SourceError::Thread(name))) {
            events(SourceEvent::Failed(error));
        }
    };
    std::thread::Builder::new()
        .name(name.into())
        .spawn(guarded)
        .map(drop)
        .map_err(|_| SourceError::Thread(name))
}
