//! One form for a row, whether it was decoded here or read from Snowflake. Equal values have equal text.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float64Type, Int64Type, Time64NanosecondType, TimestampMicrosecondType,
};
use arrow_schema::DataType;
use serde_json::value::RawValue;
use snowsink_decode::{Batch, Column, ColumnType, DecodeOptions, meta};
use snowsink_snowflake::{ResultColumn, Rows};

const SHOWN_CHARS: usize = 60;
const SHOWN_COLUMNS: usize = 5;

/// The values that are not null, by field: `COL` stands for `COL__2` too.
pub type Row = BTreeMap<Arc<str>, String>;

/// How each source column is compared.
#[derive(Default)]
pub struct Fields {
    by_column: HashMap<String, Field>,
    /// No two encryptions of a value are alike.
    encrypted: Vec<String>,
    /// Strings of bits, whose bytes format version 1 stored lowest first.
    bits: BTreeSet<String>,
}

#[derive(Clone)]
struct Field {
    name: Arc<str>,
    ty: ColumnType,
    /// A decimal that is too wide for a NUMBER.
    holds_digits: bool,
}

impl Fields {
    pub fn new(columns: &[Column], options: &DecodeOptions) -> Self {
        let encrypted = options.columns.iter().filter(|(_, rule)| rule.encrypt.is_some());
        let mut encrypted: Vec<_> = encrypted.map(|(name, _)| name.to_uppercase()).collect();
        if !encrypted.is_empty() {
            encrypted.push(meta::BEFORE_DATA.into());
        }
        let mut fields = Self { encrypted, ..Self::default() };
        fields.learn(columns);
        fields
    }

    fn learn(&mut self, columns: &[Column]) {
        for column in columns {
            let holds_digits = column.holds_digits();
            self.by_column.insert(
                column.name.clone(),
                Field { name: column.field().0.into(), ty: column.ty, holds_digits },
            );
        }
    }

    fn of(&self, column: &str) -> Option<Field> {
        let field = self.by_column.get(column).cloned().unwrap_or_else(|| {
            let ty =
                meta::ALL.iter().find(|(name, _)| *name == column).map_or(ColumnType::Other, |(_, ty)| *ty);
            Field { name: column.into(), ty, holds_digits: false }
        });
        (!self.encrypted.iter().any(|name| **name == *field.name)).then_some(field)
    }

    pub fn stored(&self, rows: &Rows) -> Vec<Row> {
        let mut all = vec![Row::new(); rows.data.len()];
        for (at, column) in rows.columns.iter().enumerate() {
            let Some(field) = self.of(&column.name) else { continue };
            for (row, values) in all.iter_mut().zip(&rows.data) {
                if let Some(Some(sent)) = values.get(at) {
                    field.put(column, sent, row);
                }
            }
        }
        all
    }

    /// Puts a stored row's bits in the source's order if format version 1 wrote it. Whether it has any such.
    pub fn reorder_old_bits(&self, row: &mut Row) -> bool {
        if row.contains_key(meta::SCHEMA_ID) {
            return false;
        }
        let bits = row.iter_mut().filter(|(name, _)| self.bits.contains(&***name));
        let reorder = |(_, hex): (_, &mut String)| {
            *hex = hex.as_bytes().rchunks(2).flatten().map(|digit| char::from(*digit)).collect();
        };
        bits.map(reorder).count() > 0
    }

    pub fn decoded(&mut self, batch: &Batch) -> Vec<Row> {
        self.learn(&batch.shape.columns);
        let fields = batch.shape.schemas.iter().flat_map(|schema| &schema.fields);
        self.bits.extend(fields.filter(|field| field.bits).map(|field| field.name.clone()));
        let mut all = vec![Row::new(); batch.rows.num_rows()];
        for (arrow, array) in batch.rows.schema_ref().fields().iter().zip(batch.rows.columns()) {
            let Some(field) = self.of(arrow.name()) else { continue };
            let column =
                ResultColumn { name: String::new(), type_name: type_name(field.ty).into(), scale: None };
            for (at, row) in all.iter_mut().enumerate().filter(|(at, _)| array.is_valid(*at)) {
                field.put(&column, &as_sent(array, at, field.ty), row);
            }
        }
        all
    }
}

impl Field {
    fn put(&self, column: &ResultColumn, sent: &str, row: &mut Row) {
        let text = column.text(sent);
        let text = match column.type_name.to_ascii_lowercase().as_str() {
            "real" if text == "-0.0" => "0.0".into(),
            "fixed" => trim_number(&text).into(),
            "text" if self.holds_digits => trim_number(&text).into(),
            // JSON's null may load as NULL.
            "variant" if text == "null" => return,
            "variant" | "object" | "array" => document(&text).unwrap_or(text),
            _ => text,
        };
        // A field has a value in one of its columns at most. If it has two, they show as a difference.
        row.entry(self.name.clone())
            .and_modify(|first| *first = format!("{first} and {text}"))
            .or_insert(text);
    }
}

/// As the SQL API names it.
fn type_name(ty: ColumnType) -> &'static str {
    match ty {
        ColumnType::Number { .. } => "fixed",
        ColumnType::Float => "real",
        ColumnType::Boolean => "boolean",
        ColumnType::Varchar | ColumnType::Other => "text",
        ColumnType::Binary => "binary",
        ColumnType::Date => "date",
        ColumnType::Time => "time",
        ColumnType::TimestampNtz => "timestamp_ntz",
        ColumnType::TimestampTz => "timestamp_tz",
        ColumnType::Variant => "variant",
    }
}

/// The value as the SQL API would send it. It does not pass through the encoder, whose mistakes must show.
fn as_sent(array: &dyn Array, row: usize, ty: ColumnType) -> String {
    match array.data_type() {
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).to_string(),
        DataType::Decimal128(_, scale) => {
            scaled(array.as_primitive::<Decimal128Type>().value(row), *scale as usize)
        }
        DataType::Float64 => array.as_primitive::<Float64Type>().value(row).to_string(),
        DataType::Boolean => array.as_boolean().value(row).to_string(),
        DataType::Binary => hex::encode(array.as_binary::<i32>().value(row)),
        DataType::Date32 => array.as_primitive::<Date32Type>().value(row).to_string(),
        DataType::Time64(_) => scaled(array.as_primitive::<Time64NanosecondType>().value(row).into(), 9),
        DataType::Timestamp(..) => {
            scaled(array.as_primitive::<TimestampMicrosecondType>().value(row).into(), 6)
        }
        _ => {
            let text = array.as_string::<i32>().value(row);
            ty.is_timestamp()
                .then(|| epoch_nanos(text))
                .flatten()
                .map_or_else(|| text.into(), |nanos| scaled(nanos, 9))
        }
    }
}

fn scaled(unscaled: i128, scale: usize) -> String {
    let digits = format!("{:0>width$}", unscaled.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

/// Of a timestamp that the decoder holds as text. `jiff::Timestamp` ends a day before the year 9999 does, so the
/// offset is applied here.
pub fn epoch_nanos(iso: &str) -> Option<i128> {
    let pieces = jiff::fmt::temporal::Pieces::parse(iso).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let east = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    Some(
        local.duration_since(jiff::civil::date(1970, 1, 1).into()).as_nanos()
            - i128::from(east) * 1_000_000_000,
    )
}

pub fn is_delete(row: &Row) -> bool {
    row.get(meta::DELETED).is_some_and(|truth| truth == "true")
}

pub fn offset_of(row: &Row) -> i64 {
    row.get(meta::OFFSET).and_then(|text| text.parse().ok()).unwrap_or(-1)
}

fn trim_number(digits: &str) -> &str {
    let trimmed =
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits };
    if trimmed == "-0" { "0" } else { trimmed }
}

/// With sorted keys and numbers by value. A double has the 15 digits that survive Snowflake's printing.
fn document(json: &str) -> Option<String> {
    Some(match json.as_bytes().first()? {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            let member = |(name, value): (String, &RawValue)| {
                Some(format!("{}:{}", serde_json::Value::from(name), document(value.get())?))
            };
            format!("{{{}}}", members.into_iter().map(member).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            format!(
                "[{}]",
                items.iter().map(|item| document(item.get())).collect::<Option<Vec<_>>>()?.join(",")
            )
        }
        b'"' => serde_json::from_str::<serde_json::Value>(json).ok()?.to_string(),
        b't' | b'f' | b'n' => json.into(),
        _ if json.contains(['e', 'E']) || json.bytes().filter(u8::is_ascii_digit).count() > 38 => {
            let printed: f64 = format!("{:.15e}", json.parse::<f64>().ok()?).parse().ok()?;
            trim_number(&format!("{printed:.14e}").parse::<f64>().ok()?.to_string()).into()
        }
        _ => trim_number(json).into(),
    })
}

/// Shows the part of `value` in which it departs from `other`.
fn shown(value: Option<&String>, other: Option<&String>) -> String {
    let Some(value) = value else { return "NULL".into() };
    let same = other.map_or(0, |other| value.chars().zip(other.chars()).take_while(|(a, b)| a == b).count());
    let skipped = if same < SHOWN_CHARS { 0 } else { same - SHOWN_CHARS / 3 };
    let part: String = value.chars().skip(skipped).take(SHOWN_CHARS).collect();
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!(
        "'{}{}{}'",
        dots(skipped > 0),
        part.replace('\n', "\\n"),
        dots(value.chars().nth(skipped + SHOWN_CHARS).is_some())
    )
}

/// `TOTAL is '1' in the changelog and '2' in the source`, with the source's own columns first.
pub fn contrast(rows: [&Row; 2], places: [&str; 2]) -> String {
    let ([left, right], [here, there]) = (rows, places);
    let names = left.keys().chain(right.keys()).filter(|name| left.get(*name) != right.get(*name));
    let names: BTreeSet<_> = names.map(|name| (meta::is_reserved(name), name)).collect();
    let describe = |(_, name): &(bool, &Arc<str>)| {
        let (left, right) = (left.get(*name), right.get(*name));
        format!("{name} is {} in {here} and {} in {there}", shown(left, right), shown(right, left))
    };
    let mut parts: Vec<_> = names.iter().take(SHOWN_COLUMNS).map(describe).collect();
    parts.extend(
        (names.len() > SHOWN_COLUMNS).then(|| format!("{} more columns differ", names.len() - SHOWN_COLUMNS)),
    );
    parts.join("; ")
}

/// `ID = '7'`. A keyless row is named by its first values.
pub fn identify(row: &Row, key: &[String]) -> String {
    let names: Vec<&str> = match key == [meta::HASH] {
        true => row
            .keys()
            .map(|name| &**name)
            .filter(|name| !meta::is_reserved(name))
            .take(SHOWN_COLUMNS)
            .collect(),
        false => key.iter().map(String::as_str).collect(),
    };
    names
        .iter()
        .map(|name| format!("{name} = {}", shown(row.get(*name), None)))
        .collect::<Vec<_>>()
        .join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_are_equal_by_value() {
        let same = |a, b| document(a).unwrap() == document(b).unwrap();
        assert!(same(r#"{"b":[1.50,"\u00e9"],"a":1e10}"#, r#"{"a":1.000000000000000e+10,"b":[1.5,"é"]}"#));
        assert!(same("1.2345678901234567e-5", "1.234567890123457e-05"));
        assert!(!same("0.10000000000000000001", "0.1"));
        assert!(!same(r#"["1"]"#, "[1]"));
    }
}
