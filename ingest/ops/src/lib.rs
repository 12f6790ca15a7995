//! What snowsink does beside streaming. Each operation returns a report, and prints nothing.

pub mod backfill;
pub mod export;
