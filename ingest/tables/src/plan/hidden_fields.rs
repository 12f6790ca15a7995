//! Rules match fields by name, so an excluded or masked field that the source renames would land as it is.

use itertools::Itertools;
use snowsink_model::{SourceField, SourceSchema};

use crate::columns::Described;
use crate::error::DdlError;
use crate::source::Source;
use crate::spec::TableSpec;

/// Refuses a field that came when a hidden one went, until it has a rule.
///
/// `known` and `columns` are what the changelog has now, and `source` has the schemas of the new rows too.
pub(super) fn check_renames(
    spec: &TableSpec,
    known: &Source,
    columns: &[Described],
    source: &Source,
) -> Result<(), DdlError> {
    if source.traits.mixed_schemas {
        return Ok(());
    }
    let schemas = source.schemas.iter().map(|it| &it.schema).filter(|it| !it.fields.is_empty()).collect_vec();
    for (at, new) in schemas.iter().enumerate() {
        // Of several source tables, only a partition's own earlier schema tells of a migration.
        let Some(old) = schemas[..at].iter().rfind(|old| !source.shared || old.id == new.follows) else {
            continue;
        };
        let is_gone = |name: &&String| !new.hidden.contains(*name) && !has_field(new, name);
        let Some(gone) = old.hidden.iter().find(is_gone) else { continue };
        // Without a schema, a field that has only been null has no column yet.
        let has_landed = |field: &SourceField| {
            known.schemas.iter().any(|it| it.schema.id == new.id)
                && columns.iter().any(|column| column.field() == field.name)
        };
        let is_unruled =
            |field: &&SourceField| !has_field(old, &field.name) && !spec.ruled.contains(&field.name);
        if let Some(SourceField { name, .. }) =
            new.fields.iter().filter(is_unruled).find(|it| !has_landed(it))
        {
            return Err(DdlError::Conflict(format!(
                "the excluded or masked field `{gone}` has gone and `{name}` is new, so it may have been renamed; mask \
                 or exclude `{name}`, or give it an empty rule under `columns` to let it land as it is"
            )));
        }
    }
    Ok(())
}

fn has_field(schema: &SourceSchema, name: &str) -> bool {
    schema.fields.iter().any(|field| field.name == name)
}
