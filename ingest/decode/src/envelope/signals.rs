//! Debezium's signal table. The connector captures it like any other, and its rows are commands, not data.
//!
//! Its columns `id`, `type` and `data` are common in real tables too, so the name and the rows must also fit.

use super::event::{ChangeEvent, Op};
use crate::value::Value;

const COLUMNS: [&str; 3] = ["id", "type", "data"];
const SIGNAL_TYPES: [&str; 6] = [
    "execute-snapshot",
    "stop-snapshot",
    "pause-snapshot",
    "resume-snapshot",
    "snapshot-window-open",
    "snapshot-window-close",
];

/// Watches a topic that may be a signal table's.
pub(crate) struct SignalFilter {
    /// The name says that it is Debezium's, or a row has.
    is_proven: bool,
    is_debeziums: bool,
}

impl SignalFilter {
    pub fn for_topic(topic: &str) -> Option<Self> {
        let table = topic.rsplit('.').next()?.to_ascii_lowercase();
        let is_debeziums = table.contains("debezium") || table.contains("dbz");
        table.contains("signal").then_some(Self { is_proven: is_debeziums, is_debeziums })
    }

    #[cold]
    pub fn is_signal(&mut self, event: &ChangeEvent<'_>) -> bool {
        if matches!(event.op, Op::Delete | Op::Truncate) {
            return self.is_proven;
        }
        // A flattened record has its metadata among the fields.
        let fields = event.layout.fields().iter().zip(event.after.unwrap_or_default());
        let row: Vec<_> = fields.filter(|(field, _)| !field.name.starts_with("__")).collect();
        let value = |name| Some(*row.iter().find(|(field, _)| field.name.eq_ignore_ascii_case(name))?.1);
        let is_signal = match COLUMNS.map(value) {
            [Some(_), Some(Value::Text(kind)), Some(data)] if row.len() == COLUMNS.len() => {
                let is_message =
                    matches!(data, Value::Escaped(text) | Value::Text(text) if text.contains("message"));
                self.is_debeziums || SIGNAL_TYPES.contains(&kind) || (kind == "log" && is_message)
            }
            _ => false,
        };
        self.is_proven = is_signal;
        is_signal
    }
}
