//! The COMMENT that says an object is ours, and what it was made from. It is a stored format: JSON, whose unknown fields are ignored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use snowsink_model::Key;

use crate::source::Source;
use crate::spec::{CurrentMode, Deletes, Order};
use snowsink_snowflake::quote;

const VERSION: u32 = 3;
/// Written where it is enough, so that the release before can still share the table during a rollout.
const USUAL_VERSION: u32 = 2;

/// What an object's comment says about whose it is.
#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly every owner is us")]
pub(crate) enum Owner {
    Us(ObjectComment),
    /// A later release, whose objects this one must not change.
    Newer,
    /// The table or pipe that takes the dead letters.
    DeadLetters,
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "there are a few for each table")]
pub(crate) enum ObjectComment {
    Changelog(Source),
    Pipe {
        changelog: String,
        topic: String,
        /// A fingerprint of the changelog's columns when the pipe was made.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        columns: String,
    },
    Current(Definition),
    History(Definition),
    Stream(Stream),
    Task {
        sql: String,
    },
}

/// How a current-state or history table was defined.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    pub mode: CurrentMode,
    pub key: Key,
    pub order: Order,
    pub deletes: Deletes,
    pub counted: bool,
    /// Whether a table without a key has a row for each copy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub copies: bool,
    /// A fingerprint of how rows are matched, where the key does not say it all.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub matching: String,
    /// Fingerprints of the columns that are more than a copy of the changelog's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub recipes: BTreeMap<String, String>,
    /// The merge rules that only some tables have. `None` in format version 1.
    pub rules: Option<Vec<String>>,
    /// It is transient, and was filled when it was created. Redefining it must say the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub transient: bool,
    /// Quoted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub primary_key: Vec<String>,
    /// Only where the changelog's comment is not ours to set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<Source>>,
    /// When the changelog was created, which tells a replaced one.
    pub changelog: String,
    /// In the table's order.
    pub columns: Vec<String>,
    /// Metadata columns that the changelog lacked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<String>,
    /// Rises with each change of columns.
    pub generation: u32,
    /// A fingerprint of the SQL that we sent.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sql: String,
    /// A fingerprint of the SQL that Snowflake then showed, which tells a later edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown: Option<String>,
    /// Columns and rules that a refresh may have missed. Nobody sends rows until that has been ruled out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<String>,
    /// Shared with the stream that was made for this table.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub build: String,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stream {
    pub build: String,
    /// Merges wait until then. A backfill renews it as it goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_until_ms: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    snowsink: u32,
    #[serde(flatten)]
    content: T,
}

impl Owner {
    pub fn of(comment: &str) -> Self {
        match serde_json::from_str::<Versioned<serde_json::Value>>(comment) {
            Ok(Versioned { content, .. }) if content["kind"] == "dead_letters" => Self::DeadLetters,
            Ok(Versioned { snowsink: 1..=VERSION, content }) => {
                serde_json::from_value(content).map_or(Self::Newer, Self::Us)
            }
            Ok(_) => Self::Newer,
            Err(_) => Self::Other,
        }
    }

    pub fn definition(&self) -> Option<&Definition> {
        match self {
            Self::Us(ObjectComment::Current(definition) | ObjectComment::History(definition)) => {
                Some(definition)
            }
            _ => None,
        }
    }
}

impl ObjectComment {
    /// The `COMMENT = '…'` clause.
    pub fn clause(&self) -> String {
        let is_latest = match self {
            Self::Changelog(source) => source.needs_version_3(),
            Self::Current(definition) => definition.source.as_deref().is_some_and(Source::needs_version_3),
            _ => false,
        };
        format!("COMMENT = {}", literal_of(if is_latest { VERSION } else { USUAL_VERSION }, self))
    }
}

/// A column's name and type at the source.
#[derive(Serialize, Deserialize)]
pub(crate) struct ColumnComment {
    pub source: String,
    #[serde(rename = "type")]
    pub ty: String,
}

impl ColumnComment {
    pub fn parse(comment: &str) -> Option<Self> {
        serde_json::from_str::<Versioned<Self>>(comment).ok().map(|versioned| versioned.content)
    }
}

/// A comment as an SQL literal.
pub(crate) fn literal(content: &impl Serialize) -> String {
    literal_of(USUAL_VERSION, content)
}

fn literal_of(version: u32, content: &impl Serialize) -> String {
    let json = serde_json::to_string(&Versioned { snowsink: version, content });
    quote::literal(&json.expect("comments hold only strings, numbers and lists"))
}

pub(crate) fn fingerprint(text: &str) -> String {
    hex::encode(&openssl::sha::sha256(text.as_bytes())[..8])
}

/// The fingerprint of a CREATE statement's query or MERGE. What precedes it changes with lag and comment.
pub(crate) fn fingerprint_of_body(statement: &str) -> String {
    let text = statement.split_whitespace().collect::<String>().to_uppercase();
    let starts = ["MERGEINTOSELF", "WITHRECURSIVE__SINK_", "WITH__SINK_"];
    let start = starts.into_iter().find_map(|start| text.find(start)).unwrap_or(text.len());
    fingerprint(text[start..].trim_end_matches(';'))
}
