//! Which of a source table's columns are read, and as what, so that its rows are those that the stream would give.

use snowsink_decode::rows::{Kind, KnownFields, same_name};
use snowsink_decode::{Column, Key};

use super::catalog::{Description, Reading, SourceColumn};
use super::wire::Wire;
use crate::error::{Error, Result, refuse};
use crate::export::Destination;

/// By name. The columns that cannot be read and that the changelog lacks are left out, as Debezium leaves them out.
pub fn chosen(table: &Description, destination: &Destination) -> Result<Vec<(String, Reading)>> {
    let known = KnownFields::new(destination.options.clone(), &destination.columns).map_err(Error::input)?;
    let is_keyless = destination.key == Key::Hash || destination.key == Key::Unknown && table.key.is_empty();
    let mut chosen = Vec::new();
    for SourceColumn { name, reading, is_generated } in &table.columns {
        let is_known = destination.columns.iter().any(|column| same_name(&column.source_name, name));
        let mut reading = match reading {
            // It is not even sent for.
            _ if known.excludes(name) && !known.is_used(name) => continue,
            Some(_) if *is_generated && !is_known => continue,
            Some(reading) => reading.clone(),
            None if is_known => refuse!(
                "the type of `{name}` cannot be read from the database; have Debezium snapshot the table"
            ),
            None => {
                tracing::warn!(
                    "the type of `{name}` cannot be read from the database, so the column is left out"
                );
                continue;
            }
        };
        let expected = known.expected(name, Some(&reading.kind)).filter(|_| is_known);
        match (&reading.kind, expected.as_ref().map(|it| (it.kind.clone(), it.is_undecoded))) {
            // Rows are matched by it, so it must be as wrong as the stream has it.
            (Kind::Unsigned, Some((Kind::Integer, _)))
                if is_keyless || table.key.iter().any(|it| it.name == *name) =>
            {
                (reading.wire, reading.kind) = (Wire::WrappedInteger, Kind::Integer);
            }
            (Kind::Unsigned, _) => reading.kind = Kind::Integer,
            (Kind::Date | Kind::Time(_) | Kind::Timestamp(_), Some((Kind::Integer, true))) => {
                reading.kind = Kind::Integer
            }
            (Kind::Json, Some((Kind::Text, _))) => reading.kind = Kind::Text,
            (Kind::Boolean | Kind::Integer | Kind::Float32 | Kind::Float64 | Kind::Text, Some((_, true))) => {
            }
            (_, Some((_, true))) => refuse!(
                "the stream has no schemas, so `{name}` is stored as Debezium encodes it; declare its type with \
                 columns.{name} = {{ type = \"{}\" }}",
                reading.kind
            ),
            // The connector's `decimal.handling.mode`, and MySQL's BOOLEAN.
            (Kind::Decimal { .. } | Kind::VariableDecimal, Some((kind @ Kind::Float64, _)))
            | (Kind::Integer, Some((kind @ Kind::Boolean, _))) => reading.kind = kind,
            (Kind::Decimal { .. } | Kind::VariableDecimal, Some((Kind::Text, _)))
                if !holds_digits(destination, name) =>
            {
                reading.kind = Kind::Text;
            }
            _ => {}
        }
        chosen.push((name.clone(), reading));
    }
    Ok(chosen)
}

fn holds_digits(destination: &Destination, name: &str) -> bool {
    destination.columns.iter().any(|column| same_name(&column.source_name, name) && column.holds_digits())
}

/// Fails where the source has changed in a way that only the stream can explain. `copied` are the columns that the
/// copy makes, in the source's order, and `streamed` the fields that the stream has last shown.
pub fn check_migrations(copied: &[Column], destination: &Destination, streamed: &[String]) -> Result<()> {
    let known = &destination.columns;
    const FIX: &str = "If the source has changed, let one change of the table reach the sink first";
    let is_new = |column: &&Column| known.iter().all(|it| it.name != column.name);
    if let Some(Column { source_name, ty, .. }) =
        copied.iter().filter(is_new).find(|column| column.field().1 > 1)
    {
        refuse!(
            "`{source_name}` would be {ty}, which it is not in the changelog. {FIX}; otherwise declare its type"
        );
    }
    let is_streamed = |column: &Column| streamed.iter().any(|name| name == column.field().0);
    let lacks_one =
        streamed.iter().any(|name| !name.starts_with("__") && copied.iter().all(|it| it.field().0 != name));
    // A new last column was added. Any other may be a renamed one, or one that the connector excludes.
    let unexplained = match copied.iter().rposition(is_streamed) {
        Some(_) if lacks_one => copied,
        last => &copied[..last.unwrap_or(0)],
    };
    let is_declared = |column: &Column| {
        let mut rules = destination.options.columns.iter();
        rules.any(|(name, rule)| rule.ty.is_some() && same_name(name, &column.source_name))
    };
    if let Some(Column { source_name, .. }) = unexplained.iter().filter(is_new).find(|it| !is_declared(it)) {
        refuse!(
            "the stream has no `{source_name}`. {FIX}; if the connector leaves it out, add it to `exclude`; \
             if it has only been null, declare its type"
        );
    }
    Ok(())
}
