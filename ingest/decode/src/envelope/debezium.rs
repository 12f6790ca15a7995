//! Debezium's change event envelope: `before`, `after`, `source` and `op`.

use super::nested::{Lookup, MemberKind, NestedEnvelope};
use crate::metadata::MetaField;

pub(super) static ENVELOPE: NestedEnvelope = NestedEnvelope {
    matches,
    marker: "op",
    before: "before",
    after: "after",
    source: "source",
    top_field: MetaField::of_envelope_field,
    source_field: MetaField::of_source_field,
    image_advice: "for MongoDB, add the ExtractNewDocumentState transformation",
};

/// A truncate without a schema may have neither image. A flattened row may have columns of these names.
fn matches(member: Lookup<'_>) -> bool {
    let has = |name| member(name) != MemberKind::Absent;
    matches!(member("op"), MemberKind::Declared | MemberKind::Text)
        && (has("after") || has("before") || member("source") == MemberKind::Object)
        && !has("__op")
        && !has("__deleted")
}
