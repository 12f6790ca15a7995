//! Row filters.

use std::collections::HashSet;
use std::sync::Arc;

use super::transform::{Buffers, FieldPath};
use crate::error::OptionsError;
use crate::options::Filter;
use crate::types::{Datum, Instant, Placeholder, decimal, number, time};
use crate::value::Value;

pub(crate) struct Condition {
    pub path: String,
    negated: bool,
    texts: HashSet<String>,
    /// The literals that are numbers or times, spelled as [`write_comparable`] spells a value.
    values: HashSet<String>,
}

/// A condition, tied to a layout.
pub(crate) struct BoundCondition {
    pub condition: Arc<Condition>,
    pub path: FieldPath,
}

impl Condition {
    pub fn new(filter: &Filter) -> Result<Self, OptionsError> {
        let mut given = [
            (false, filter.equal.as_ref().map(std::slice::from_ref)),
            (true, filter.not_equal.as_ref().map(std::slice::from_ref)),
            (false, filter.one_of.as_deref()),
            (true, filter.not_in.as_deref()),
        ]
        .into_iter()
        .filter_map(|(negated, literals)| Some((negated, literals?)));
        let (Some((negated, literals)), None, false) = (given.next(), given.next(), filter.field.is_empty())
        else {
            return Err(OptionsError(format!(
                "the filter on `{}` needs a field and exactly one of `equal`, `not_equal`, `in` and `not_in`",
                filter.field
            )));
        };
        let texts: HashSet<String> = literals.iter().map(|literal| literal.0.clone()).collect();
        let mut values = texts.clone();
        for text in &texts {
            let (mut digits, mut spelled) = (String::new(), String::new());
            let datum = decimal::from_text(text, &mut digits)
                .or_else(|| Instant::parse(text, false).map(Datum::Timestamp))
                .or_else(|| time::parse_time(text).map(Datum::Time));
            values.extend(datum.map(|datum| write_comparable(datum, &mut spelled).to_owned()));
        }
        Ok(Self { path: filter.field.clone(), negated, texts, values })
    }
}

impl BoundCondition {
    /// `None` when the field is a placeholder. Null equals nothing.
    pub fn passes(
        &self,
        values: &[Value<'_>],
        placeholder: &Placeholder,
        buffers: &mut Buffers,
    ) -> Option<bool> {
        let Condition { negated, texts, values: spellings, .. } = &*self.condition;
        let found = match self.path.read(values, placeholder, &mut buffers.converters) {
            Datum::Unchanged => return None,
            Datum::Null => false,
            Datum::Text(text) => texts.contains(text),
            datum => spellings.contains(write_comparable(datum, &mut buffers.text)),
        };
        Some(found != *negated)
    }
}

/// Numbers by value, and timestamps by instant.
fn write_comparable<'a>(datum: Datum<'_>, out: &'a mut String) -> &'a str {
    use std::fmt::Write;
    out.clear();
    match datum {
        Datum::Timestamp(instant) => Instant { offset: None, ..instant }.write(out),
        Datum::Float(float) => drop(write!(out, "{float}")),
        _ => datum.write_text(out),
    }
    if matches!(datum, Datum::Decimal(..) | Datum::Digits(_)) { number::trim_fraction(out) } else { out }
}
