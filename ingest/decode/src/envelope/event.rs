//! What goes into an envelope module, and what comes out.

use crate::error::DecodeError;
use crate::layout::{Layout, RecordKey, Row};
use crate::metadata::SourceMetadata;
use crate::options::{Records, Tombstones};
use crate::record::Record;
use crate::value::Value;

/// A record's value, as a format hands it over.
#[derive(Clone, Copy)]
pub(crate) enum Message<'a> {
    Tombstone,
    /// Its schema's name says that it makes no row.
    Control,
    /// A nested envelope. Each image has one value for each field of `layout`.
    Envelope {
        layout: &'a Layout,
        before: Option<&'a [Value<'a>]>,
        after: Option<&'a [Value<'a>]>,
        metadata: &'a SourceMetadata<'a>,
    },
    /// Anything else with fields: a flattened change, a plain event, or a control record without a schema.
    Bare(Row<'a>),
}

/// The table's options that say how to take a record.
#[derive(Clone, Copy)]
pub(crate) struct EnvelopeOptions {
    pub records: Records,
    pub tombstones: Tombstones,
    /// Whether the table has a configured key.
    pub has_key: bool,
}

/// One change to a source row, whatever envelope it came in.
pub(crate) struct ChangeEvent<'a> {
    pub record: &'a Record<'a>,
    pub op: Op,
    pub form: Form,
    pub key: RecordKey<'a>,
    pub layout: &'a Layout,
    pub before: Option<&'a [Value<'a>]>,
    pub after: Option<&'a [Value<'a>]>,
    pub metadata: &'a SourceMetadata<'a>,
}

impl ChangeEvent<'_> {
    #[inline]
    pub fn is_tombstone(&self) -> bool {
        self.op == Op::Delete && self.layout.fields().is_empty()
    }
}

/// Takes the events of a record.
pub(crate) trait EventSink {
    fn write(&mut self, event: &ChangeEvent<'_>) -> Result<(), DecodeError>;

    /// Records that the current state may differ from the source, and why.
    fn doubt(&mut self, cause: &str, at_ms: Option<i64>);

    /// False if there is certainly no row with this Kafka key.
    fn may_have_row(&self, key: Option<&[u8]>) -> bool;
}

/// What an event's images hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// Only the row's columns. An update can have a before-image.
    Envelope,
    /// The row's columns, and source metadata in fields such as `__op`.
    Flattened,
    /// A MongoDB document, whose fields come and go.
    Document,
    /// Only the fields of a document that an update changed.
    Patch,
    /// An application's event, with no TOAST placeholders and no table schema.
    Plain,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Read,
    Create,
    Update,
    Delete,
    Truncate,
}

impl Op {
    /// `None` for a logical message.
    #[inline]
    pub fn parse(letter: Value<'_>) -> Result<Option<Self>, DecodeError> {
        let letter = if let Value::Text(text) = letter { text.as_bytes() } else { &[] };
        Ok(Some(match letter {
            b"r" | b"R" => Self::Read,
            b"c" | b"C" => Self::Create,
            b"u" | b"U" => Self::Update,
            b"d" | b"D" => Self::Delete,
            b"t" | b"T" => Self::Truncate,
            b"m" | b"M" => return Ok(None),
            _ => return Err(DecodeError::BadRecord("`op` is none of c, r, u, d, t and m".into())),
        }))
    }
}
