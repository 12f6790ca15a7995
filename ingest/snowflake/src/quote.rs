//! Keeps users' text as text in SQL.

/// An exact name as a quoted identifier.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Any text as a string literal.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// A literal for `SHOW … LIKE` that matches this name. LIKE ignores case and has wildcards, so it may match
/// others too, and the caller compares the names.
pub fn like(name: &str) -> String {
    literal(&name.replace('\\', "_"))
}

/// The exact name that a typed one means: upper case, unless it stands in double quotes.
pub fn resolve(typed: &str) -> String {
    let typed = typed.trim();
    match typed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(exact) => exact.replace("\"\"", "\""),
        None => typed.to_uppercase(),
    }
}

/// An exact name for the places outside SQL that follow its rules: URL paths, token scopes and options.
pub fn identifier_if_needed(name: &str) -> String {
    let starts_well = name.starts_with(|first: char| first.is_ascii_uppercase() || first == '_');
    let plain = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$'));
    if starts_well && plain { name.to_owned() } else { identifier(name) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_stay_inside_the_text() {
        assert_eq!(identifier(r#"a"; DROP"#), r#""a""; DROP""#);
        assert_eq!(literal(r"it's \' done"), r"'it''s \\'' done'");
    }

    #[test]
    fn typed_names_fold_unless_quoted() {
        assert_eq!(resolve(" analytics "), "ANALYTICS");
        assert_eq!(resolve(r#""My ""odd"" db""#), r#"My "odd" db"#);
        assert_eq!(resolve("\""), "\"");
    }

    #[test]
    fn only_plain_upper_case_names_go_bare() {
        assert_eq!(identifier_if_needed("ORDERS_2$"), "ORDERS_2$");
        for name in ["orders", "2ORDERS", "A B", "..", ""] {
            assert_eq!(identifier_if_needed(name), identifier(name));
        }
    }
}
