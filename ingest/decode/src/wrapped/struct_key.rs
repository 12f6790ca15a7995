//! Keys that `StringConverter` has written, as `Struct{zone=7,code=a}`. Nothing in them is escaped or typed.

use snowsink_model::ColumnType;

use crate::batch::table::TableDecoder;
use crate::envelope::Message;
use crate::json_text;
use crate::layout::{Field, Layout, RecordKey, Row};
use crate::types::Kind;
use crate::value::Value;

pub(super) fn inside(key: &[u8]) -> Option<&str> {
    str::from_utf8(key.strip_prefix(b"Struct{")?.strip_suffix(b"}")?).ok()
}

/// The fields of a partition's last key.
#[derive(Default)]
pub(super) struct StructKeys(Layout);

impl StructKeys {
    /// A value that the row has too is left to the row, which has its type. A document's key is one text.
    pub fn read<'a, 'b: 'a>(
        &'a mut self,
        mut text: &'b str,
        message: Message<'_>,
        is_document: bool,
        table: &TableDecoder,
        values: &'a mut Vec<Value<'b>>,
    ) -> RecordKey<'a> {
        let row = match message {
            Message::Bare(row) if !is_document => Some(row),
            Message::Envelope { layout, before, after, .. } => {
                after.or(before).map(|values| Row { layout, values })
            }
            _ => None,
        };
        let is_field = |name: &str| match row {
            Some(row) if row.layout.position(name).is_some() => true,
            _ if self.0.fields().is_empty() => table.column_type(name).is_some(),
            _ => self.0.position(name).is_some(),
        };
        let (mut names, mut unescaped) = (Vec::new(), Vec::new());
        while !text.is_empty() {
            let Some((name, rest)) = text.split_once('=') else { return RecordKey::Opaque };
            let own = row.map_or(Value::Absent, |row| row.get(name));
            // A text may itself hold `,name=`, so the search for the next field begins after it.
            let skipped = json_text::text_of(&own, &mut unescaped)
                .filter(|own| rest.starts_with(own))
                .map_or(0, str::len);
            let begins_field =
                |at: &usize| rest[at + 1..].split_once('=').is_some_and(|(name, _)| is_field(name));
            let mut commas =
                rest[skipped..].match_indices(',').map(|(at, _)| skipped + at).filter(|_| !is_document);
            let end = commas.find(begins_field).unwrap_or(rest.len());
            let value = &rest[..end];
            let holds_text = is_document || table.column_type(name) == Some(ColumnType::Varchar);
            values.push(match value {
                _ if !own.is_null() => Value::Absent,
                _ if holds_text => Value::Text(value),
                "true" | "false" => Value::Bool(value == "true"),
                _ if json_text::number_end(value.as_bytes(), 0) == Some(end) => Value::Number(value),
                _ => Value::Text(value),
            });
            names.push(name);
            text = rest.get(end + 1..).unwrap_or_default();
        }
        if !self.0.fields().iter().map(|field| &field.name).eq(&names) {
            // With no row to check them against, other names may be a misreading, which must not change the table's key.
            if names.is_empty() || (row.is_none() && !is_document && !self.0.fields().is_empty()) {
                return RecordKey::Opaque;
            }
            self.0 = Layout::default();
            names.iter().for_each(|name| self.0.push(Field::new(name, Kind::Inferred)));
        }
        RecordKey::Fields(Row { layout: &self.0, values })
    }
}
