//! From the bytes of a configuration file to its values, with errors that name the line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use snowsink_snowflake::decode_text;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// `${NAME}`, `${NAME:-default}`, `${file:PATH}`, or `$${` for a literal `${`.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\$\{|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{file:([^}]+)\}").expect("the pattern is valid")
});

pub struct ConfigText {
    path: PathBuf,
    text: String,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A list of strings, or one string alone.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct List(pub Vec<String>);

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: serde::Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        let text = |value| if let toml::Value::String(text) = value { Some(text) } else { None };
        let items = match toml::Value::deserialize(value)? {
            toml::Value::Array(items) => items.into_iter().map(text).collect(),
            one => text(one).map(|text| vec![text]),
        };
        items.map(Self).ok_or_else(|| serde::de::Error::custom("expected text in quotes, or a list of such"))
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(&std::fs::read(path)?).map_err(io::Error::other)
}

fn read_named(path: &Path) -> Result<String, String> {
    read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

impl ConfigText {
    pub fn read(path: &Path) -> Result<Self, String> {
        let fix =
            if path.exists() { "" } else { "; `snowsink init` writes one, and `--local DIR` needs none" };
        Ok(Self::new(path, read_named(path).map_err(|error| error + fix)?))
    }

    pub fn new(path: &Path, text: String) -> Self {
        Self { path: path.into(), text }
    }

    /// Where relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Reads the file that `key` names.
    pub fn read_file(&self, key: &str, path: &Path) -> Result<Vec<u8>, String> {
        let path = self.folder().join(path);
        // A key pasted where its file's name belongs must not be echoed.
        let shown = Some(path.display().to_string()).filter(|path| path.len() < 300 && !path.contains('\n'));
        let shown = shown.unwrap_or_else(|| "what is not a file's name".into());
        std::fs::read(&path).map_err(|error| format!("`{key}`: cannot read {shown}: {error}"))
    }

    /// An error that has no line of its own.
    pub fn in_file(&self, problem: impl Display) -> String {
        format!("{}: {problem}", self.path.display())
    }

    /// An error at this byte of the file. It never quotes the line, which may hold a secret.
    pub fn error(&self, at: usize, problem: impl Display) -> String {
        let line = self.text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
        format!("{} line {line}: {problem}", self.path.display())
    }

    /// Variables are replaced inside values after parsing, so that no value can change the file's structure.
    pub fn parse<T: DeserializeOwned>(&self, environment: Lookup<'_>) -> Result<T, String> {
        let position = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let describe = |error: &toml::de::Error| self.error(position(error), reword(error.message()));
        let mut expanded = BTreeMap::new();
        let mut table = DeTable::parse(&self.text)
            .map_err(|error| describe(&error) + &self.syntax_hint(position(&error)).unwrap_or_default())?;
        for value in strings(table.get_mut()) {
            let at = value.span().start;
            if let Some(text) = value.get_ref().as_str().filter(|text| VARIABLE.is_match(text)) {
                let text =
                    expand(text, environment, self.folder()).map_err(|problem| self.error(at, problem))?;
                expanded.insert(at, text.clone());
                *value.get_mut() = DeValue::String(text.into());
            }
        }
        // A variable is text. It becomes a number or a boolean only where the key refuses text.
        loop {
            let error = match T::deserialize(toml::de::Deserializer::from(table.clone())) {
                Ok(parsed) => return Ok(parsed),
                Err(error) => error,
            };
            let at = position(&error);
            let refused = strings(table.get_mut()).find(|value| value.span().start == at);
            match refused.zip(expanded.get(&at).and_then(|text| number_or_boolean(text))) {
                Some((value, retyped)) => *value.get_mut() = retyped,
                None => return Err(describe(&error)),
            }
        }
    }

    /// Names a cause that is hard to see, such as the spaces and quotes of text pasted from a web page.
    fn syntax_hint(&self, at: usize) -> Option<String> {
        let line_start = self.text.get(..at)?.rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[line_start..].lines().next()?;
        let looks_plain =
            |c: &char| !c.is_ascii() && (c.is_whitespace() || "\u{200b}\u{feff}“”„‘’".contains(*c));
        if let Some(found) = line.chars().find(looks_plain) {
            let code = u32::from(found);
            return Some(format!("; the line holds U+{code:04X}, so type its spaces and quotes again"));
        }
        let (_, value) = line.split_once('=')?;
        value.trim_start().starts_with("${").then(|| "; a variable needs quotes, as in \"${NAME}\"".into())
    }
}

fn number_or_boolean(text: &str) -> Option<DeValue<'_>> {
    let value = DeValue::parse(text).ok()?.into_inner();
    matches!(value, DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_)).then_some(value)
}

/// Every string value, at any depth.
fn strings<'a, 'i>(table: &'a mut DeTable<'i>) -> impl Iterator<Item = &'a mut Spanned<DeValue<'i>>> {
    let mut pending: Vec<_> = table.iter_mut().map(|(_, value)| value).collect();
    let mut found = Vec::new();
    while let Some(value) = pending.pop() {
        if value.get_ref().is_str() {
            found.push(value);
            continue;
        }
        match value.get_mut() {
            DeValue::Array(items) => pending.extend(items.iter_mut()),
            DeValue::Table(table) => pending.extend(table.iter_mut().map(|(_, value)| value)),
            _ => {}
        }
    }
    found.into_iter().rev()
}

fn expand(text: &str, environment: Lookup<'_>, folder: &Path) -> Result<String, String> {
    let value = |found: &Captures<'_>| match [1, 2, 3].map(|group| found.get(group).map(|part| part.as_str()))
    {
        [Some(name), default, _] => environment(name).or(default.map(Into::into)).ok_or_else(|| {
            format!("the environment variable {name} is not set; set it, or write `${{{name}:-default}}`")
        }),
        [_, _, Some(path)] => read_named(&folder.join(path.trim())).map(|content| content.trim().to_owned()),
        _ => Ok("${".to_owned()),
    };
    let mut failure = None;
    let expanded = VARIABLE.replace_all(text, |found: &Captures<'_>| {
        value(found).unwrap_or_else(|problem| {
            failure.get_or_insert(problem);
            String::new()
        })
    });
    failure.map_or(Ok(expanded.into_owned()), Err)
}

/// Turns serde's list of every known key into the nearest one, and leaves out values.
fn reword(message: &str) -> String {
    if let Some(rest) = message.strip_prefix("unknown field ") {
        let mut names = rest.split('`').skip(1).step_by(2);
        let unknown = names.next().unwrap_or_default();
        let likeness = |known: &&str| (strsim::jaro_winkler(&unknown.to_lowercase(), known) * 1e6) as u64;
        let hint =
            names.max_by_key(likeness).map(|nearest| format!("; the nearest known key is `{nearest}`"));
        return format!("unknown key `{unknown}`{}", hint.unwrap_or_default());
    }
    // A secret of digits alone is a number when it has no quotes.
    if let Some((kind, rest)) = message.strip_prefix("invalid type: ").and_then(|rest| rest.split_once(" `"))
        && matches!(kind, "integer" | "floating point")
        && let Some((_, expected)) = rest.rsplit_once(", expected ")
    {
        return format!("found {kind}, expected {}", expected.replace("a string", "text in quotes"));
    }
    match message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, expected)) if expected.ends_with(|last: char| last.is_ascii_digit()) => {
            "found text, expected a number without quotes, or a variable that holds one".into()
        }
        Some((_, expected)) => {
            format!("found text, expected {}", expected.replace("a sequence", "a list in [ ]"))
        }
        None => message.replace("unknown variant", "unknown value").replace("missing field", "missing key"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        password: Option<String>,
        minutes: Option<u32>,
    }

    fn parse(text: &str) -> Result<Sample, String> {
        let environment = |name: &str| match name {
            "SECRET" => Some("a\"b\\\nminutes = 9".to_owned()),
            "LAG" => Some("5".to_owned()),
            _ => None,
        };
        ConfigText::new(Path::new("s.toml"), text.into()).parse(&environment)
    }

    #[test]
    fn a_variable_stays_text_whatever_it_holds() {
        let expected = Sample { password: Some("a\"b\\\nminutes = 9".into()), minutes: Some(5) };
        assert_eq!(parse("password = \"${SECRET}\"\nminutes = '${LAG}'\n# ${UNSET}").as_ref(), Ok(&expected));
        assert_eq!(parse("password = '${SECRET}'\r\nminutes = '${UNSET:-5}'"), Ok(expected));
        assert_eq!(parse("password = '${LAG}'").unwrap().password.unwrap(), "5");
        assert!(parse("minutes = ${LAG}").unwrap_err().contains("a variable needs quotes"));
        assert_eq!(parse("password = '$${LAG}'").unwrap().password.unwrap(), "${LAG}");
    }

    #[test]
    fn errors_name_the_line_and_keep_secrets() {
        assert_eq!(
            parse("\nminuets = 1").unwrap_err(),
            "s.toml line 2: unknown key `minuets`; the nearest known key is `minutes`"
        );
        assert_eq!(
            parse("minutes = '${SECRET}'").unwrap_err(),
            "s.toml line 1: found text, expected a number without quotes, or a variable that holds one"
        );
        for secret in ["5", "5.5", "${UNSET:-5.5}", "55555555555555555555555"] {
            let error = parse(&format!("password = {secret}")).unwrap_err();
            assert!(error.starts_with("s.toml line 1") && !error.contains('5'), "{error}");
        }
        for (pasted, character) in [("\nminutes\u{a0}= 1", "U+00A0"), ("\npassword = “x”", "U+201C")] {
            let error = parse(pasted).unwrap_err();
            assert!(error.starts_with("s.toml line 2") && error.contains(character), "{error}");
        }
        assert!(
            parse("\n\npassword = '${UNSET}'")
                .unwrap_err()
                .starts_with("s.toml line 3: the environment variable UNSET")
        );
    }
}
