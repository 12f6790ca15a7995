//! Documents from Debezium's `ExtractNewDocumentState`. The Kafka key's `id` is the document's `_id`, and is all
//! that a delete has.

use super::event::{ChangeEvent, Form};
use crate::layout::RecordKey;

/// Whether this is such a document, so that a field `id` in it is not the Kafka key's.
///
/// A relational table can have a column `_id` beside its key `id`. Its schema's name or its values tell it apart.
#[cold]
pub(crate) fn is_document(event: &ChangeEvent<'_>) -> bool {
    let ChangeEvent { form: Form::Flattened, key: RecordKey::Fields(key), layout, before, after, .. } =
        *event
    else {
        return false;
    };
    let ([field], [id], Some(values)) = (key.layout.fields(), key.values, after.or(before)) else {
        return false;
    };
    let is_key = |name: &str| {
        let named = layout.fields().iter().zip(values).filter(|(it, _)| it.name.eq_ignore_ascii_case(name));
        named
            .map(|(_, value)| value)
            .any(|it| it == id || it.as_i64().is_some_and(|int| id.as_i64() == Some(int)))
    };
    field.name == "id"
        && layout.position("_id").is_some()
        && !layout.name.ends_with(".Value")
        && (is_key("_id") || !is_key("id"))
}
