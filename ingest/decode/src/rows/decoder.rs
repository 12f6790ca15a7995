//! Takes rows of values as snapshot reads.

use std::sync::Arc;

use snowsink_model::{Column, Key, meta};

use crate::batch::table::TableDecoder;
use crate::envelope::Message;
use crate::error::{DecodeError, OptionsError};
use crate::layout::{Field, Layout, RecordKey};
use crate::mapping::same_name;
use crate::metadata::{MetaField, SourceMetadata};
use crate::options::DecodeOptions;
use crate::record::{Batch, Origin, Record};
use crate::types::Kind;
use crate::value::{Value, recycle};

pub struct RowDecoder {
    table: TableDecoder,
    layout: Layout,
    member: Option<usize>,
    key_fields: Vec<usize>,
    processed_ms: Option<i64>,
    is_whole_copy: bool,
    spare: Vec<Value<'static>>,
}

impl RowDecoder {
    /// `known` and `key` are the changelog's. Each row gets `partition`, and `processed_ms` as `__POPSINK_TS_MS`.
    pub fn new(
        table: &DecodeOptions,
        known: &[Column],
        key: &Key,
        fields: &[(String, Kind)],
        partition: i32,
        processed_ms: Option<i64>,
    ) -> Result<Self, OptionsError> {
        let named: Vec<Field> = fields.iter().map(|(name, kind)| Field::new(name, kind.clone())).collect();
        let member = named.iter().position(|field| same_name(&field.name, meta::MEMBER));
        let mut options = DecodeOptions::clone(table);
        options.exclude.extend(member.map(|_| meta::MEMBER.to_owned()));
        if options.member_in_key && member.is_none() {
            return Err(OptionsError(format!(
                "the table's key includes the member, so the export needs a column {}",
                meta::MEMBER
            )));
        }
        if let (false, Key::Columns(key)) = (options.has_key(), key) {
            let columns = known.iter().filter(|column| key.contains(&column.name));
            options.key = columns.map(|column| column.source_name.clone()).collect();
        }
        let is_derived = |name: &str| options.columns.iter().any(|(column, _)| same_name(column, name));
        let mut key_fields = Vec::new();
        for name in &options.key {
            match named.iter().position(|field| same_name(&field.name, name)) {
                Some(at) => key_fields.push(at),
                None if is_derived(name) => {}
                None => {
                    return Err(OptionsError(format!(
                        "the export has no values for `{name}`, which is in the table's key"
                    )));
                }
            }
        }
        let table = TableDecoder::new(Arc::new(options), Origin { partition, ..Origin::default() }, known);
        Ok(Self {
            table,
            layout: Layout::new("", named),
            member,
            key_fields,
            processed_ms,
            is_whole_copy: false,
            spare: Vec::new(),
        })
    }

    /// Marks the rows as a resync's, by the `__SOURCE_POS` 0.
    pub fn mark_as_whole_copy(&mut self) {
        (self.is_whole_copy, self.table.rows.traits.resyncs) = (true, true);
    }

    /// `row` has a value for each field. On an error the batch is as it was.
    pub fn push<'a>(&mut self, offset: i64, row: impl Iterator<Item = Value<'a>>) -> Result<(), DecodeError> {
        let mut values = recycle(std::mem::take(&mut self.spare));
        values.extend(row);
        let pushed = self.push_values(offset, &values);
        self.spare = recycle(values);
        pushed
    }

    fn push_values(&mut self, offset: i64, values: &[Value<'_>]) -> Result<(), DecodeError> {
        if !self.key_fields.is_empty() && self.key_fields.iter().all(|at| values[*at].is_null()) {
            return Err(DecodeError::BadRecord("the key is empty".into()));
        }
        let mut metadata = SourceMetadata::default();
        (metadata[MetaField::Op], metadata[MetaField::SourceMs]) = (Value::Text("r"), Value::Int(0));
        metadata[MetaField::Member] = self.member.map_or(Value::Absent, |at| values[at]);
        if self.is_whole_copy {
            metadata[MetaField::Lsn] = Value::Int(0);
        }
        let record = Record { offset, timestamp_ms: self.processed_ms, key: None, value: None, headers: &() };
        let message = Message::Envelope {
            layout: &self.layout,
            before: None,
            after: Some(values),
            metadata: &metadata,
        };
        self.table.push(&record, RecordKey::Null, message).map(drop)
    }

    /// An estimate of the open batch's memory.
    pub fn bytes(&self) -> usize {
        self.table.rows.totals.bytes
    }

    pub fn finish(&mut self) -> Batch {
        self.table.finish()
    }
}
