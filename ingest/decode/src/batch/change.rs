//! Which rows a change makes: none, one, or a delete and a create.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use snowsink_model::Traits;

use super::plan::Plan;
use super::rows::{Context, NewRow, OpenBatch};
use crate::envelope::{ChangeEvent, Form, Op};
use crate::error::DecodeError;
use crate::json_text;
use crate::layout::{Field, RecordKey};
use crate::metadata::{MetaField, scalar};
use crate::types::{Datum, Kind};
use crate::value::Value;

pub(super) const HOUR_MS: i64 = 3_600_000;

type Image<'a> = Option<&'a [Value<'a>]>;

pub(crate) struct Change<'a> {
    pub event: &'a ChangeEvent<'a>,
    pub context: Context<'a>,
    pub keeps_before: bool,
    /// Whether the source is known to send whole before-images.
    pub trusts_before: bool,
}

impl<'a> Change<'a> {
    pub fn write(&self, plan: &mut Plan, rows: &mut OpenBatch) -> Result<(), DecodeError> {
        let ChangeEvent { before, after, .. } = *self.event;
        let start = rows.totals;
        rows.met_placeholder = false;
        let written = self.write_images(before, after, plan, rows);
        match (rows.met_placeholder, before, after) {
            (true, Some(before), Some(after)) => match self.fill_placeholders(before, after, rows) {
                Some([before, after]) => {
                    rows.undo(start);
                    self.write_images(Some(&before), Some(&after), plan, rows)
                }
                None => written,
            },
            _ => written,
        }
    }

    /// A column that did not change is the same in both images, so either can supply it.
    #[cold]
    fn fill_placeholders(
        &self,
        before: &[Value<'a>],
        after: &[Value<'a>],
        rows: &mut OpenBatch,
    ) -> Option<[Vec<Value<'a>>; 2]> {
        let (converter, _) = rows.buffers();
        let mut filled = None;
        for (at, field) in self.context.layout.fields().iter().enumerate() {
            if before[at] == after[at] {
                continue;
            }
            for (image, own, other) in [(0, before[at], after[at]), (1, after[at], before[at])] {
                if !is_blank(field, other)
                    && converter.decode(&field.kind, own, self.context.placeholder) == Datum::Unchanged
                {
                    filled.get_or_insert_with(|| [before.to_vec(), after.to_vec()])[image][at] = other;
                }
            }
        }
        filled
    }

    fn write_images(
        &self,
        before: Image<'_>,
        after: Image<'_>,
        plan: &mut Plan,
        rows: &mut OpenBatch,
    ) -> Result<(), DecodeError> {
        let (op, is_keyless) = (self.event.op, plan.is_keyless);
        let keeps_before = before.is_some_and(|before| self.passes(before, plan, rows));
        let row = |op, values, key_only: bool| NewRow {
            op,
            values,
            key_only,
            before: before.filter(|_| self.keeps_before && keeps_before),
        };
        let (removed, added) = match (op, before, after) {
            (Op::Delete, Some(before), _) => {
                let is_whole = || self.is_whole(before, plan);
                if self.needs_before(before, plan) && !is_whole() {
                    return Err(self.lacks_before(plan, "a delete"));
                }
                // Without a whole before-image a filter cannot be applied, so the delete passes, with its key alone.
                ((keeps_before || !is_whole()).then(|| row(Op::Delete, before, !keeps_before)), None)
            }
            (Op::Update, Some(before), Some(after)) => {
                let moves = is_keyless || plan.loose_key_fields.iter().any(|at| before[*at] != after[*at]);
                let keeps_after = self.passes(after, plan, rows);
                (
                    (keeps_before && (moves || !keeps_after)).then(|| row(Op::Delete, before, false)),
                    keeps_after.then(|| row(if moves { Op::Create } else { Op::Update }, after, false)),
                )
            }
            (Op::Update, None, Some(after)) => {
                if self.needs_before(after, plan) {
                    return Err(self.lacks_before(plan, "an update"));
                }
                match self.passes(after, plan, rows) {
                    true => (None, Some(row(Op::Update, after, false))),
                    false => ((!is_keyless).then(|| row(Op::Delete, after, true)), None),
                }
            }
            (Op::Read | Op::Create, _, Some(after)) => (
                None,
                self.passes(after, plan, rows).then(|| NewRow { before: None, ..row(op, after, false) }),
            ),
            (Op::Delete, ..) => {
                return Err(DecodeError::BadRecord("the delete has no `before` and no key".into()));
            }
            _ => return Err(DecodeError::BadRecord("the change has no `after`".into())),
        };
        let counts = &mut rows.totals.counts;
        *match (&removed, &added, op) {
            (None, None, _) => &mut counts.filtered,
            (_, None, _) => &mut counts.deletes,
            (.., Op::Read) => &mut counts.reads,
            (.., Op::Create) => &mut counts.creates,
            _ => &mut counts.updates,
        } += 1;
        if let Some(row) = &removed {
            rows.write(plan, row, &self.context)?;
        }
        added.map_or(Ok(()), |row| rows.write(plan, &row, &self.context))
    }

    #[inline]
    fn passes(&self, values: &[Value<'_>], plan: &Plan, rows: &mut OpenBatch) -> bool {
        plan.filters.iter().all(|filter| {
            let passes = filter.passes(values, self.context.placeholder, rows.buffers().1);
            rows.met_placeholder |= passes.is_none();
            passes.unwrap_or(true)
        })
    }

    /// Whether the key may change, or be missing from a delete, without the Kafka key showing it.
    #[inline]
    fn needs_before(&self, values: &[Value<'_>], plan: &Plan) -> bool {
        match (self.event.key, plan.loose_key_fields.as_slice()) {
            (_, []) => false,
            (RecordKey::Null, _) => self.event.form != Form::Flattened && self.event.form != Form::Plain,
            (RecordKey::Opaque, &[field]) => {
                !is_same_scalar(scalar(self.event.record.key.unwrap_or_default()), values[field])
            }
            _ => true,
        }
    }

    /// Whether a delete's before-image has more than the Kafka key and Debezium's filler values.
    pub fn is_whole(&self, before: &[Value<'_>], plan: &Plan) -> bool {
        let fields = self.context.layout.fields();
        self.trusts_before
            || matches!(self.event.key, RecordKey::Null)
            || plan.other_fields.iter().any(|at| !is_blank(&fields[*at], before[*at]))
    }

    /// Records what the source left out of the rows just written, and whether the current state can make up for it.
    pub fn note_unsent(&self, plan: &Plan, rows: &mut OpenBatch) {
        let ChangeEvent { op, before, metadata, .. } = *self.event;
        let OpenBatch { unsent, traits, totals, .. } = rows;
        let (is_keyless, now_ms) = (plan.is_keyless, self.context.record_meta.processed_ms.unwrap_or(0));
        // The old row is the same record's, or in PostgreSQL that of the only other change at this position.
        let has_old_row = op == Op::Update || (op == Op::Create && !metadata[MetaField::Lsn].is_null());
        for (slot, op) in unsent.drain(..).map(|(at, op)| (&plan.slots[at], op)) {
            if op == Op::Delete {
                if is_keyless {
                    traits.unsent_in_before.insert(slot.name.clone());
                }
            } else if has_old_row && !slot.joins_fields() {
                traits.placeholders_across_keys |= op == Op::Create;
                if !traits.placeholders.contains(&slot.name) {
                    traits.placeholders.insert(slot.name.clone());
                }
            } else {
                totals.counts.lost_placeholders += 1;
                let cause = format!(
                    "`{}` came as a TOAST placeholder that no earlier value can stand for, and is null in such rows; \
                     REPLICA IDENTITY FULL or Debezium's ReselectColumnsPostProcessor would supply the value",
                    slot.spelling
                );
                doubt(cause, now_ms, traits);
            }
        }
        match before {
            None if is_keyless && op == Op::Update => {
                let cause = "a keyless update came without its before-image, so the old row stays; set `key`, or make \
                             the source send before-images";
                doubt(cause.into(), now_ms, traits);
            }
            // SQL Server sends null for a large value that did not change.
            Some(before) if is_keyless && !metadata[MetaField::ChangeLsn].is_null() => {
                let large = plan
                    .slots
                    .iter()
                    .filter(|slot| matches!(slot.kind, Kind::Text | Kind::Bytes | Kind::Inferred));
                let null = large.filter(|slot| slot.fields.iter().any(|at| before[*at].is_null()));
                traits.unsent_in_before.extend(null.map(|slot| slot.name.clone()));
            }
            _ => {}
        }
    }

    #[cold]
    fn lacks_before(&self, plan: &Plan, change: &str) -> DecodeError {
        let fields = self.context.layout.fields();
        let names: Vec<_> =
            plan.loose_key_fields.iter().map(|at| format!("`{}`", fields[*at].name)).collect();
        DecodeError::StopTable(format!(
            "the configured key has {}, which the Kafka key does not, and {change} came without a full before-image; \
             make the source send them (REPLICA IDENTITY FULL in PostgreSQL), or remove `key`",
            names.join(", ")
        ))
    }
}

/// Recording a new time pauses the partition while the table is checked, so a lasting cause is recorded hourly.
pub(super) fn doubt(cause: String, now_ms: i64, traits: &mut Traits) {
    let latest_ms = traits.doubts.entry(cause).or_insert(now_ms);
    if now_ms.saturating_sub(*latest_ms) > HOUR_MS {
        *latest_ms = now_ms;
    }
}

fn is_same_scalar(left: Value<'_>, right: Value<'_>) -> bool {
    left == right || left.as_i64().is_some_and(|int| right.as_i64() == Some(int))
}

/// Whether this may be a filler for a column that the source did not send: null, the column's default, or its type's zero.
fn is_blank(field: &Field, value: Value<'_>) -> bool {
    let is_zero = |value: Value<'_>| match value {
        Value::Absent | Value::Null | Value::Bool(false) | Value::Int(0) => true,
        Value::Float(float) => float == 0.0,
        Value::Bytes(bytes) | Value::Scaled(bytes, _) => matches!(bytes, [] | [0]),
        Value::Number(text) | Value::Text(text) => {
            matches!(text, "AA==" | "00:00:00Z")
                || text.starts_with("1970-01-01")
                || text.bytes().all(|byte| matches!(byte, b'0' | b'.'))
        }
        Value::Nested(text) | Value::Rendered(text, _) => {
            matches!(text, "[]" | "{}" | r#"{"scale":0,"value":"AA=="}"#)
        }
        Value::Unchanged => true,
        Value::Bool(true) | Value::Int(_) | Value::Escaped(_) | Value::Digits(_) | Value::Millis(_) => false,
    };
    is_zero(value)
        || field.default.as_deref().is_some_and(|default| is_default(json_text::classify(default), value))
}

/// A default is spelled as in JSON, also where the value came in a binary format.
fn is_default(default: Value<'_>, value: Value<'_>) -> bool {
    match (default, value) {
        (Value::Text(text), Value::Bytes(bytes)) => STANDARD.encode(bytes) == text,
        (Value::Number(text), Value::Float(float)) => {
            text.parse() == Ok(float) || text.parse::<f32>().map(f64::from) == Ok(float)
        }
        (Value::Escaped(text), Value::Text(other)) => {
            json_text::unescape(text, &mut Vec::new()) == Some(other)
        }
        _ => is_same_scalar(default, value),
    }
}
