//! What the user should know about a layout, though its rows land.

use super::Form;
use super::columns::Columns;
use super::plan::{Compiler, find};
use crate::mapping::root;

pub(crate) fn of_layout(compiler: &Compiler<'_>, columns: &mut Columns) {
    let Compiler { layout, rules, .. } = compiler;
    if !layout.has_schema || compiler.form == Form::Plain {
        return;
    }
    if compiler.data_fields().any(|(_, field)| field.optional && field.default.is_some()) {
        columns.warn(
            "some nullable columns have defaults, which Kafka Connect sends in place of NULL unless the converter has \
             replace.null.with.default=false (JSON) or ignore.default.for.nullables=true (Avro)"
                .into(),
        );
    }
    let ruled = rules.columns.iter().flat_map(|rule| rule.fields());
    let filtered = rules.conditions.iter().map(|condition| root(&condition.path));
    for name in ruled.chain(filtered).chain(rules.excluded_names()) {
        if find(layout.fields(), name).is_none() {
            columns.warn(format!(
                "the table's settings name the field `{name}`, which these records do not have"
            ));
        }
    }
}
