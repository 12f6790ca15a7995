//! The result of a statement, and its values as people and programs read them.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::calendar::iso_date;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct ResultColumn {
    pub name: String,
    /// As the SQL API names it: `fixed`, `real`, `text`, `timestamp_tz` and so on.
    #[serde(rename = "type")]
    pub type_name: String,
    pub scale: Option<i32>,
}

/// `data` is as the SQL API sends it: a date, for one, is a count of days.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rows {
    pub columns: Vec<ResultColumn>,
    pub data: Vec<Vec<Option<String>>>,
}

impl Rows {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + DoubleEndedIterator {
        self.data.iter().map(|values| Row { columns: &self.columns, values })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    columns: &'a [ResultColumn],
    values: &'a [Option<String>],
}

impl<'a> Row<'a> {
    /// The value as it was sent. `None` is a NULL or no such column. An exact name wins over one
    /// that differs in case.
    pub fn get(&self, column: &str) -> Option<&'a str> {
        let exact = self.columns.iter().position(|other| other.name == column);
        let index = exact
            .or_else(|| self.columns.iter().position(|other| other.name.eq_ignore_ascii_case(column)))?;
        self.values.get(index)?.as_deref()
    }

    /// A timestamp column of any kind, in milliseconds since 1970.
    pub fn timestamp_ms(&self, column: &str) -> Option<i64> {
        i64::try_from(nanos(self.get(column)?)?.div_euclid(1_000_000)).ok()
    }

    /// Each value by [`ResultColumn::text`].
    pub fn texts(&self) -> impl Iterator<Item = Option<String>> + use<'a> {
        self.cells().map(|(column, value)| value.map(|value| column.text(value)))
    }

    /// One JSON object on one line, with each value by `ResultColumn::json`.
    pub fn to_json(&self) -> String {
        let member = |(column, value): (&ResultColumn, Option<&str>)| {
            let value = value.map_or_else(|| "null".to_owned(), |value| column.json(value));
            format!("{}:{value}", Value::from(column.name.as_str()))
        };
        format!("{{{}}}", self.cells().map(member).collect::<Vec<_>>().join(","))
    }

    fn cells(&self) -> impl Iterator<Item = (&'a ResultColumn, Option<&'a str>)> + use<'a> {
        self.columns.iter().zip(self.values.iter().map(Option::as_deref))
    }
}

impl ResultColumn {
    /// A sent value as text: times in ISO 8601 with instants in UTC, binary in lower-case hex, and
    /// JSON on one line. What does not look like its type stays as it came.
    pub fn text(&self, sent: &str) -> String {
        let converted = match self.type_name.to_ascii_lowercase().as_str() {
            "real" => sent.parse().ok().map(float),
            "boolean" => Some((sent == "1" || sent.eq_ignore_ascii_case("true")).to_string()),
            "binary" => Some(sent.to_ascii_lowercase()),
            "date" => sent.parse().ok().map(iso_date),
            "time" => nanos(sent).map(clock),
            "timestamp_ntz" => nanos(sent).and_then(timestamp),
            "timestamp_tz" | "timestamp_ltz" => nanos(sent).and_then(timestamp).map(|utc| utc + "Z"),
            "variant" | "object" | "array" | "map" => Some(without_layout(sent)),
            _ => None,
        };
        converted.unwrap_or_else(|| sent.to_owned())
    }

    /// A sent value as JSON text. A NUMBER is a string if it has a scale or passes 64 bits, so
    /// that no reader rounds it; so are NaN and the infinities.
    fn json(&self, sent: &str) -> String {
        let text = self.text(sent);
        let bare = match self.type_name.to_ascii_lowercase().as_str() {
            "fixed" => self.scale.unwrap_or(0) == 0 && text.parse::<i64>().is_ok(),
            "real" | "boolean" | "variant" | "object" | "array" | "map" => true,
            _ => false,
        };
        if bare && serde_json::from_str::<IgnoredAny>(&text).is_ok() {
            text
        } else {
            Value::from(text).to_string()
        }
    }
}

fn float(value: f64) -> String {
    match value {
        f64::INFINITY => "Infinity".to_owned(),
        f64::NEG_INFINITY => "-Infinity".to_owned(),
        _ => zmij::Buffer::new().format(value).to_owned(),
    }
}

/// Reads `seconds[.fraction][ offset]`. The seconds of a TIMESTAMP_TZ are in UTC already.
fn nanos(sent: &str) -> Option<i128> {
    let number = sent.split(' ').next()?;
    let (seconds, fraction) = number.split_once('.').unwrap_or((number, ""));
    format!("{seconds}{fraction:0<9.9}").parse().ok()
}

fn clock(nanos: i128) -> String {
    let (seconds, fraction) = (nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND);
    let full = format!("{:02}:{:02}:{:02}.{fraction:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    full.trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn timestamp(nanos: i128) -> Option<String> {
    let days = i32::try_from(nanos.div_euclid(NANOS_PER_DAY)).ok()?;
    Some(format!("{}T{}", iso_date(days), clock(nanos.rem_euclid(NANOS_PER_DAY))))
}

/// Drops the white space between JSON's tokens. Parsing and printing would round long numbers.
fn without_layout(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let keep = |&character: &char| {
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        in_string || !character.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(name: &str, type_name: &str, scale: i32) -> ResultColumn {
        ResultColumn { name: name.into(), type_name: type_name.into(), scale: Some(scale) }
    }

    #[test]
    fn values_become_json_without_loss() {
        for (type_name, scale, sent, json) in [
            ("fixed", 0, "-42", "-42"),
            (
                "fixed",
                0,
                "85070591730234615865843651857942052863",
                r#""85070591730234615865843651857942052863""#,
            ),
            ("fixed", 2, "1.50", r#""1.50""#),
            ("real", 0, "1e300", "1e+300"),
            ("real", 0, "NaN", r#""NaN""#),
            ("real", 0, "-inf", r#""-Infinity""#),
            ("boolean", 0, "1", "true"),
            ("BOOLEAN", 0, "false", "false"),
            ("text", 0, "12\n\"", r#""12\n\"""#),
            ("binary", 0, "00FF", r#""00ff""#),
            ("date", 0, "-1", r#""1969-12-31""#),
            ("time", 9, "36000.000000000", r#""10:00:00""#),
            ("time", 3, "86399.120", r#""23:59:59.12""#),
            ("timestamp_ntz", 9, "-0.000001000", r#""1969-12-31T23:59:59.999999""#),
            ("timestamp_tz", 9, "1616173619.000000000 960", r#""2021-03-19T17:06:59Z""#),
            (
                "variant",
                0,
                "{\n  \"a b\\\\\": [\n 0.10000000000000000001, \"\\\" \"]\n}",
                r#"{"a b\\":[0.10000000000000000001,"\" "]}"#,
            ),
            ("array", 0, "[\n undefined\n]", r#""[undefined]""#),
        ] {
            assert_eq!(column("C", type_name, scale).json(sent), json, "{type_name} {sent}");
        }
    }

    #[test]
    fn a_row_is_read_by_name_in_any_case() {
        let rows = Rows {
            columns: vec![
                column("name", "text", 0),
                column("NAME", "text", 0),
                column("at\"", "timestamp_ltz", 3),
            ],
            data: vec![vec![Some("a".into()), None, Some("1.5".into())]],
        };
        let row = rows.iter().next().unwrap();
        assert_eq!((row.get("Name"), row.get("NAME"), row.get("other")), (Some("a"), None, None));
        assert_eq!(row.timestamp_ms("AT\""), Some(1500));
        assert_eq!(row.to_json(), r#"{"name":"a","NAME":null,"at\"":"1970-01-01T00:00:01.5Z"}"#);
    }
}
