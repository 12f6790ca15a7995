//! Matches an export's column headings with the source's fields.

use snowsink_decode::rows::{KnownFields, same_name};

use super::error::Problem;

/// Letters and digits alone, so that `Signed Up` finds `signed_up`.
fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_uppercase).collect()
}

/// How many of these are names of fields.
pub(super) fn count_among<'b>(known: &KnownFields<'_>, headings: impl Iterator<Item = &'b str>) -> usize {
    let names: std::collections::HashSet<_> = known.names().map(loosely).collect();
    headings.map(loosely).filter(|heading| !heading.is_empty() && names.contains(heading)).count()
}

/// The source's spelling of each heading.
pub(super) fn resolve(known: &KnownFields<'_>, headings: &[&str]) -> Result<Vec<String>, Problem> {
    let is_taken = |name: &str| headings.iter().any(|heading| same_name(heading.trim(), name));
    let resolve = |heading: &&str| {
        let (trimmed, loose) = (heading.trim(), loosely(heading));
        let found = (known.names().find(|name| name == heading))
            .or_else(|| known.names().find(|name| same_name(name, trimmed)));
        let mut alike =
            known.names().filter(|name| !loose.is_empty() && loosely(name) == loose && !is_taken(name));
        let only = || alike.next().filter(|first| alike.all(|other| same_name(first, other)));
        found.or_else(only).unwrap_or(trimmed).to_owned()
    };
    let names: Vec<String> = headings.iter().map(resolve).collect();
    for (at, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        if let Some(first) = names[..at].iter().position(|earlier| earlier == name) {
            return Err(Problem(format!(
                "columns {} and {} are both `{name}`; remove or rename one",
                first + 1,
                at + 1
            )));
        }
    }
    Ok(names)
}
