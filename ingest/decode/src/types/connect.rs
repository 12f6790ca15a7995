//! Kafka Connect's and Debezium's logical types, by name.

use super::kind::Kind;
use super::time::Unit;

const SOURCE_TYPE: &str = "__debezium.source.column.type";

impl Kind {
    /// Applies a Connect schema's name and parameters to its underlying kind.
    /// An unknown name, or one on the wrong underlying type, changes nothing.
    pub(crate) fn with_logical_type<'a>(
        self,
        name: &str,
        parameter: impl Fn(&str) -> Option<&'a str>,
    ) -> Self {
        let short = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."]
            .iter()
            .find_map(|package| name.strip_prefix(package));
        match (short.unwrap_or_default(), &self) {
            ("Decimal", Self::Bytes) => match parameter("scale").and_then(|scale| scale.parse().ok()) {
                Some(scale) => {
                    let precision = parameter("connect.decimal.precision").and_then(|text| text.parse().ok());
                    Self::Decimal { scale, precision, digits: false }
                }
                None => self,
            },
            ("VariableScaleDecimal", Self::Struct(_)) => Self::VariableDecimal,
            ("Bits", Self::Bytes) => Self::Bits,
            ("Json", Self::Text) => Self::Json,
            ("Date", Self::Integer) | ("IsoDate", Self::Text) => Self::Date,
            ("Time", Self::Integer) => Self::Time(Unit::Milli),
            ("MicroTime", Self::Integer) | ("IsoTime" | "ZonedTime", Self::Text) => Self::Time(Unit::Micro),
            ("NanoTime", Self::Integer) => Self::Time(Unit::Nano),
            ("Timestamp", Self::Integer) => Self::Timestamp(Unit::Milli),
            ("MicroTimestamp", Self::Integer) | ("IsoTimestamp", Self::Text) => Self::Timestamp(Unit::Micro),
            ("NanoTimestamp", Self::Integer) => Self::Timestamp(Unit::Nano),
            ("ZonedTimestamp", Self::Text) => Self::ZonedTimestamp(Unit::Micro),
            ("", Self::Integer) if parameter(SOURCE_TYPE).is_some_and(is_unsigned_bigint) => Self::Unsigned,
            _ => self,
        }
    }
}

/// ZEROFILL implies UNSIGNED. Debezium spells out MySQL's SERIAL, and PostgreSQL's is signed.
fn is_unsigned_bigint(source_type: &str) -> bool {
    let source_type = source_type.to_ascii_uppercase();
    let mut words = source_type.split([' ', '(', ')']);
    matches!(words.next(), Some("BIGINT" | "INT8"))
        && words.any(|word| matches!(word, "UNSIGNED" | "ZEROFILL"))
}

/// A field's type for its column's comment: the database's own if the connector propagates it.
///
/// `items` are the Connect type and name of an array's items. Two that our kinds do not tell apart are spelled out,
/// since such arrays have no TOAST placeholder.
pub(crate) fn describe_connect<'a>(
    kind: &Kind,
    items: [Option<&str>; 2],
    parameter: impl Fn(&str) -> Option<&'a str>,
) -> String {
    let length = parameter("__debezium.source.column.length");
    match (parameter(SOURCE_TYPE), length, parameter("__debezium.source.column.scale")) {
        (Some(ty), Some(length), Some(scale)) => format!("{ty}({length},{scale})"),
        (Some(ty), Some(length), None) => format!("{ty}({length})"),
        (Some(ty), None, _) => ty.into(),
        (None, ..) => match items {
            [Some("int16"), None] => "_INT2".into(),
            [_, Some("io.debezium.data.Enum")] => "_ENUM".into(),
            _ => kind.to_string(),
        },
    }
}
