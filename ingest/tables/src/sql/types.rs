//! One type for a column that has had several, and the conversions to it.

use snowsink_model::ColumnType::{self, *};
use snowsink_model::{DeclaredType, Digits, Reading};

/// An unconstrained decimal gets the first of these that its values fit, since each change is a rebuild.
const USUAL_SCALES: [u32; 2] = [12, 20];
const HEX_DIGITS: &str = "XXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXX";

/// A NUMBER that holds decimals of these lengths exactly, if there is one.
pub(super) fn number_for(digits: Digits) -> Option<ColumnType> {
    let mut scales = USUAL_SCALES.into_iter().chain([digits.fraction]);
    let scale =
        scales.find(|scale| digits.fraction <= *scale && *scale <= 37 && digits.whole + scale <= 38)?;
    Some(Number { scale: scale as u8 })
}

/// The type that holds the values of both.
pub(super) fn common(one: ColumnType, other: ColumnType) -> ColumnType {
    let widened = |from, to| match (from, to) {
        (Number { scale: from }, Number { scale: to }) => from <= to,
        (Boolean, Number { .. }) | (Number { .. }, Float) | (Date, TimestampNtz) => true,
        (Date | TimestampNtz, TimestampTz) | (_, Variant) => true,
        _ => from == to,
    };
    match () {
        () if widened(one, other) => other,
        () if widened(other, one) => one,
        () => Varchar,
    }
}

/// To a type that [`common`] gave. Times read as PostgreSQL and MySQL print them, and count as UTC.
pub(super) fn widen(value: &str, from: ColumnType, to: ColumnType) -> String {
    let trimmed = |format: &str| format!("RTRIM(RTRIM(TO_VARCHAR({value}, '{format}'), '0'), '.')");
    match (from, to) {
        _ if from == to => value.into(),
        (Varchar, Variant) => format!("COALESCE(TRY_PARSE_JSON({value}), TO_VARIANT({value}))"),
        (Date | Time | TimestampNtz | TimestampTz | Binary, Variant) => {
            format!("TO_VARIANT({})", widen(value, from, Varchar))
        }
        (_, Variant) => format!("TO_VARIANT({value})"),
        (Date, TimestampTz) => widen(&widen(value, Date, TimestampNtz), TimestampNtz, to),
        // A plain cast would take the session's time zone.
        (TimestampNtz, TimestampTz) => {
            format!("(TO_VARCHAR({value}, 'YYYY-MM-DD HH24:MI:SS.FF9') || '+00:00')::TIMESTAMP_TZ")
        }
        (Time, Varchar) => trimmed("HH24:MI:SS.FF9"),
        (TimestampNtz, Varchar) => trimmed("YYYY-MM-DD HH24:MI:SS.FF9"),
        (TimestampTz, Varchar) => format!("TO_VARCHAR({value}, 'YYYY-MM-DD HH24:MI:SS.FF9TZH:TZM')"),
        (Binary, Varchar) => format!("LOWER(HEX_ENCODE({value}))"),
        (Boolean, Number { .. } | Float) => format!("IFF({value}, 1, 0)::{to}"),
        _ => format!("{value}::{to}"),
    }
}

/// A default, from the text that the decoder made of it.
pub(super) fn constant(literal: &str, ty: ColumnType) -> String {
    match ty {
        Varchar => literal.into(),
        Binary => format!("HEX_DECODE_BINARY({literal})"),
        Variant => format!("PARSE_JSON({literal})"),
        _ => format!("{literal}::{ty}"),
    }
}

/// Reads a value that landed before its type was declared as the decoder now would. `None` where SQL cannot.
/// `is_inferred` says that it came without a schema.
pub(super) fn as_declared(
    value: &str,
    from: ColumnType,
    is_inferred: bool,
    declared: &DeclaredType,
) -> Option<String> {
    let (to, is_encoded) = (declared.ty, is_inferred && declared.reading == Reading::Encoded);
    let instant = || format!("TO_TIMESTAMP_NTZ({value}, {})", declared.fraction_digits);
    Some(match (from, to) {
        (ColumnType::INTEGER, _) if declared.reading == Reading::Unsigned => {
            format!("IFF({value} < 0, {value} + 18446744073709551616, {value})")
        }
        _ if from == to => value.into(),
        _ if declared.reading == Reading::Unknown => return None,
        (Varchar, Number { scale }) if is_encoded && (scale > 0 || declared.is_decimal) => {
            format!("IFF(CONTAINS({value}, '.'), TRY_CAST({value} AS {to}), {})", from_base64(value, scale))
        }
        (Varchar, Binary) if declared.reading == Reading::Encoded => {
            format!("TRY_BASE64_DECODE_BINARY({value})")
        }
        (Varchar, Binary) | (Variant | Other, _) => return None,
        (_, Varchar | Variant) => widen(value, from, to),
        (Varchar, _) => format!("TRY_CAST({value} AS {to})"),
        (ColumnType::INTEGER, Boolean) => format!("({value} <> 0)"),
        (ColumnType::INTEGER, Date) => format!("DATEADD('day', {value}, '1970-01-01'::DATE)"),
        (ColumnType::INTEGER, Time) => format!("{}::TIME", instant()),
        (ColumnType::INTEGER, TimestampNtz | TimestampTz) => widen(&instant(), TimestampNtz, to),
        (Number { .. } | Float | Boolean, Number { .. } | Float) => widen(value, from, to),
        (TimestampNtz | TimestampTz, Date | Time) if declared.reading == Reading::Cast => {
            widen(value, from, to)
        }
        (Date | TimestampNtz, TimestampNtz | TimestampTz) => widen(value, from, to),
        _ => return None,
    })
}

/// Kafka Connect's decimal: the unscaled value in two's complement, highest byte first.
fn from_base64(value: &str, scale: u8) -> String {
    let hex = format!("HEX_ENCODE(TRY_BASE64_DECODE_BINARY({value}))");
    let number = |hex: &str| format!("TO_NUMBER({hex}, '{HEX_DIGITS}')");
    let modulus = number(&format!("'1' || REPEAT('0', LENGTH({hex}))"));
    let unscaled = format!("({} - IFF({hex} >= '8', {modulus}, 0))", number(&format!("NULLIF({hex}, '')")));
    match scale {
        0 => unscaled,
        _ => format!("({unscaled} * 0.{:0>width$})::NUMBER(38,{scale})", 1, width = usize::from(scale)),
    }
}
