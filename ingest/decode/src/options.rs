//! A table's settings, as the configuration file gives them.

use std::fmt;

use serde::{Deserialize, Deserializer, de};
use snowsink_model::TableFormat;

#[derive(Debug, Default, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DecodeOptions {
    /// Source names of the key's columns. Empty means the fields of the Kafka key.
    pub key: Vec<String>,
    /// Whether `__MEMBER` is part of a row's identity, for IBM i files whose members repeat keys.
    pub member_in_key: bool,
    pub before_image: bool,
    pub format: Format,
    pub records: Records,
    pub tombstones: Tombstones,
    pub columns: Vec<(String, ColumnRule)>,
    /// Field names, or regular expressions that begin with `^`. Empty means all.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// A row is kept if it passes all of them.
    pub filters: Vec<Filter>,
    pub unavailable_value_placeholder: Option<String>,
    pub on_type_change: OnTypeChange,
    pub table_format: TableFormat,
    /// Whether the offset alone orders a partition's records that have no position in the source's log.
    pub orders_by_offset: bool,
}

impl DecodeOptions {
    /// Whether a key is configured, in place of the Kafka key.
    pub fn has_key(&self) -> bool {
        !self.key.is_empty() || self.columns.iter().any(|(_, rule)| rule.key)
    }

    /// Whether some source values must not be stored or shown as they came.
    pub fn masks_columns(&self) -> bool {
        let masks = |(_, rule): &(String, ColumnRule)| rule.hash.is_some() || rule.encrypt.is_some();
        !self.include.is_empty() || !self.exclude.is_empty() || self.columns.iter().any(masks)
    }
}

/// How a record's value is written.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Whichever each record shows itself to be.
    #[default]
    Auto,
    /// With or without a schema id.
    Json,
    Avro,
    Protobuf,
}

/// What a record's value is.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Records {
    /// An envelope or a flattened change, whichever each record shows itself to be.
    #[default]
    Auto,
    Envelope,
    Flattened,
    /// An event, which is always an insert.
    Plain,
}

/// What a record with a key and no value means.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tombstones {
    /// A delete, unless it follows the delete of its key.
    #[default]
    Auto,
    Delete,
    Ignore,
}

/// What to do when a column can no longer hold its field's values exactly.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnTypeChange {
    #[default]
    NewColumn,
    Stop,
}

/// How one column is made. Its value is the field of the same name unless `from`, `path`,
/// `constant` or `concat` says otherwise.
#[derive(Debug, Default, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnRule {
    /// The source's type, for input that has no schema: `decimal(12,2)`, `date` and so on.
    #[serde(rename = "type")]
    pub ty: Option<String>,
    /// The field that this column renames.
    pub from: Option<String>,
    /// A field and the steps into it, separated by `|`.
    pub path: Option<String>,
    pub constant: Option<Literal>,
    pub concat: Vec<ConcatPart>,
    pub hash: Option<HashMethod>,
    pub encrypt: Option<EncryptMethod>,
    pub encrypt_key: Option<Passphrase>,
    pub cast: Option<String>,
    /// A strftime pattern for `cast`.
    pub format: Option<String>,
    pub required: bool,
    pub key: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConcatPart {
    Path(String),
    Constant(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HashMethod {
    Md5,
    Sha256,
    Sha512,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum EncryptMethod {
    #[serde(rename = "aes-256-gcm")]
    Aes256Gcm,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Passphrase(pub String);

impl fmt::Debug for Passphrase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A test on one source field, with exactly one of the four conditions.
#[derive(Debug, Default, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// A name, or a path as in [`ColumnRule::path`].
    pub field: String,
    pub equal: Option<Literal>,
    pub not_equal: Option<Literal>,
    #[serde(rename = "in")]
    pub one_of: Option<Vec<Literal>>,
    pub not_in: Option<Vec<Literal>>,
}

/// A string, number or boolean of the configuration, as text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Literal(pub String);

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = String;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string, a number or a boolean")
            }
            fn visit_str<E>(self, text: &str) -> Result<String, E> {
                Ok(text.into())
            }
            fn visit_bool<E>(self, truth: bool) -> Result<String, E> {
                Ok(truth.to_string())
            }
            fn visit_i64<E>(self, number: i64) -> Result<String, E> {
                Ok(number.to_string())
            }
            fn visit_u64<E>(self, number: u64) -> Result<String, E> {
                Ok(number.to_string())
            }
            fn visit_f64<E>(self, number: f64) -> Result<String, E> {
                Ok(number.to_string())
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}
