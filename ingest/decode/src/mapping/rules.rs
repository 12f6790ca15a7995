//! A table's options, checked and compiled.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use regex::{Regex, RegexBuilder};
use snowsink_model::{Column, DeclaredType, Reading};

use super::cast::Cast;
use super::filter::Condition;
use super::mask::Mask;
use crate::error::OptionsError;
use crate::options::{ColumnRule, ConcatPart, DecodeOptions};
use crate::types::{Kind, Placeholder};

pub(crate) struct Rules {
    pub options: Arc<DecodeOptions>,
    pub columns: Vec<Rule>,
    pub conditions: Vec<Arc<Condition>>,
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    placeholder: Option<Placeholder>,
}

pub(crate) struct Rule {
    pub name: String,
    pub source: Source,
    pub declared: Option<Kind>,
    pub mask: Option<Arc<Mask>>,
    pub cast: Option<Cast>,
    pub required: bool,
    pub key: bool,
}

pub(crate) enum Source {
    /// The column replaces this field.
    Field(String),
    /// The column is added beside the fields that it reads.
    Parts(Vec<ConcatPart>),
}

enum Pattern {
    Name(String),
    Regex(Regex),
}

/// Names match whatever their case, so that renaming a field by case cannot unmask it.
pub fn same_name(left: &str, right: &str) -> bool {
    left.chars().flat_map(char::to_uppercase).eq(right.chars().flat_map(char::to_uppercase))
}

/// The field that a path begins with.
pub(crate) fn root(path: &str) -> &str {
    path.split('|').next().unwrap_or(path)
}

impl DecodeOptions {
    pub fn validate(&self) -> Result<(), OptionsError> {
        Rules::new(Arc::new(self.clone())).map(drop)
    }

    /// Empty unless the options are valid.
    pub fn declared_types(&self) -> Vec<DeclaredType> {
        let rules = self.columns.iter().filter(|(_, rule)| rule.hash.is_none() && rule.encrypt.is_none());
        rules.filter_map(|(name, rule)| Rule::new(name, rule).ok()?.declared_type(rule)).collect()
    }

    /// The names in Snowflake of the columns that have a rule.
    pub fn ruled_columns(&self) -> Vec<String> {
        self.columns.iter().map(|(name, _)| Column::name_for(name)).collect()
    }

    /// The names in Snowflake of the columns that are hashed or encrypted, and of the fields that those hide.
    pub fn masked_fields(&self) -> Vec<String> {
        let rules = self.columns.iter().filter_map(|(name, rule)| Rule::new(name, rule).ok());
        let (masked, plain): (Vec<_>, Vec<_>) = rules.partition(|rule| rule.mask.is_some());
        let names = masked.iter().flat_map(|rule| rule.fields().chain([rule.name.as_str()]));
        let names = names.filter(|name| !plain.iter().any(|rule| same_name(&rule.name, name)));
        Vec::from_iter(BTreeSet::from_iter(names.map(Column::name_for)))
    }
}

impl Rules {
    /// Patterns and keys are slow to make, so the decoders of a table share them.
    pub fn shared(options: Arc<DecodeOptions>) -> Result<Arc<Self>, OptionsError> {
        static LIVE: Mutex<Vec<Weak<Rules>>> = Mutex::new(Vec::new());
        if !options.masks_columns() {
            return Self::new(options).map(Arc::new);
        }
        let mut live = LIVE.lock().unwrap_or_else(PoisonError::into_inner);
        live.retain(|rules| rules.strong_count() > 0);
        if let Some(rules) = live.iter().filter_map(Weak::upgrade).find(|rules| rules.options == options) {
            return Ok(rules);
        }
        let rules = Arc::new(Self::new(options)?);
        live.push(Arc::downgrade(&rules));
        Ok(rules)
    }

    pub fn new(options: Arc<DecodeOptions>) -> Result<Self, OptionsError> {
        let mut columns: Vec<Rule> = Vec::new();
        for (name, rule) in &options.columns {
            if columns.iter().any(|earlier| same_name(&earlier.name, name)) {
                return Err(OptionsError(format!("columns.{name}: another rule makes the same column")));
            }
            columns
                .push(Rule::new(name, rule).map_err(|why| OptionsError(format!("columns.{name}: {why}")))?);
        }
        let rules = Self {
            columns,
            conditions: options
                .filters
                .iter()
                .map(|filter| Condition::new(filter).map(Arc::new))
                .collect::<Result<_, _>>()?,
            include: patterns("include", &options.include)?,
            exclude: patterns("exclude", &options.exclude)?,
            placeholder: options
                .unavailable_value_placeholder
                .as_deref()
                .map(Placeholder::parse)
                .transpose()?,
            options,
        };
        rules.check_key()?;
        Ok(rules)
    }

    fn check_key(&self) -> Result<(), OptionsError> {
        for (at, name) in self.options.key.iter().enumerate() {
            if name.is_empty() {
                return Err("`key` has an empty name".into());
            }
            if self.options.key[..at].iter().any(|earlier| same_name(earlier, name)) {
                return Err(OptionsError(format!("`key` names `{name}` twice")));
            }
            if self.excludes(name) {
                return Err(OptionsError(format!("`{name}` is in the key, so it cannot be excluded")));
            }
        }
        let in_key =
            |rule: &&Rule| rule.key || self.options.key.iter().any(|name| same_name(name, &rule.name));
        match self.columns.iter().filter(in_key).find(|rule| rule.is_encrypted()) {
            Some(rule) => Err(OptionsError(format!(
                "columns.{}: a key cannot be encrypted, since no two encryptions are alike; use `hash`",
                rule.name
            ))),
            None => Ok(()),
        }
    }

    pub fn placeholder(&self) -> &Placeholder {
        self.placeholder.as_ref().unwrap_or_else(|| Placeholder::standard())
    }

    pub fn excludes(&self, field: &str) -> bool {
        self.exclude.iter().any(|pattern| pattern.matches(field))
    }

    pub fn includes(&self, field: &str) -> bool {
        self.include.is_empty() || self.include.iter().any(|pattern| pattern.matches(field))
    }

    /// The type that a rule declares for this field.
    pub fn declared(&self, field: &str) -> Option<&Kind> {
        let is_its = |rule: &&Rule| matches!(&rule.source, Source::Field(from) if same_name(from, field));
        self.columns.iter().filter(is_its).find_map(|rule| rule.declared.as_ref())
    }

    /// The names in `exclude` that are no patterns.
    pub fn excluded_names(&self) -> impl Iterator<Item = &str> {
        self.options.exclude.iter().map(String::as_str).filter(|name| !name.starts_with('^'))
    }

    /// Whether a hash or an encryption reads this field, which then must not land as it is.
    pub fn masks(&self, field: &str) -> bool {
        self.columns
            .iter()
            .any(|rule| rule.mask.is_some() && rule.fields().any(|name| same_name(name, field)))
    }
}

impl Rule {
    pub fn new(name: &str, rule: &ColumnRule) -> Result<Self, OptionsError> {
        let mut sources = [
            rule.from.clone().map(Source::Field),
            rule.path.clone().map(|path| Source::Parts(vec![ConcatPart::Path(path)])),
            rule.constant.clone().map(|constant| Source::Parts(vec![ConcatPart::Constant(constant.0)])),
            (!rule.concat.is_empty()).then(|| Source::Parts(rule.concat.clone())),
        ]
        .into_iter()
        .flatten();
        let source = sources.next().unwrap_or_else(|| Source::Field(name.into()));
        if sources.next().is_some() {
            return Err("give only one of `from`, `path`, `constant` and `concat`".into());
        }
        if rule.ty.is_some() && (rule.constant.is_some() || !rule.concat.is_empty()) {
            return Err("`type` describes a source field; use `cast` on a constant or a concatenation".into());
        }
        if rule.cast.is_none() && rule.format.is_some() {
            return Err("`format` needs `cast`".into());
        }
        if rule.path.as_ref().is_some_and(|path| path.split('|').any(|step| step == "*")) {
            return Err("`*` is not supported in a path, since a change makes one row".into());
        }
        let mask = Mask::new(rule)?.map(Arc::new);
        let mut cast = rule.cast.as_deref().map(|to| Cast::new(to, rule.format.as_deref())).transpose()?;
        if mask.is_some() && cast.take().is_some_and(|cast| cast.to != Kind::Text) {
            return Err("a hashed or encrypted value is text, and cannot be cast".into());
        }
        let declared = rule.ty.as_deref().map(Kind::parse).transpose()?;
        let rule =
            Self { name: name.into(), source, declared, mask, cast, required: rule.required, key: rule.key };
        match name.is_empty() || rule.fields().any(str::is_empty) {
            true => Err("a name is empty".into()),
            false => Ok(rule),
        }
    }

    /// What the rule says of its column's type, which holds for older values too. `typed` is its source.
    pub fn declared_type(&self, typed: &ColumnRule) -> Option<DeclaredType> {
        let kind = self.cast.as_ref().map(|cast| &cast.to).or(self.declared.as_ref())?;
        let reading = match kind {
            _ if typed.format.is_some() || (self.cast.is_some() && self.declared.is_some()) => {
                Reading::Unknown
            }
            Kind::VariableDecimal | Kind::Array(_) => Reading::Unknown,
            Kind::Unsigned => Reading::Unsigned,
            _ if self.cast.is_some() => Reading::Cast,
            _ => Reading::Encoded,
        };
        let fraction_digits = match kind {
            Kind::Time(unit) | Kind::Timestamp(unit) | Kind::ZonedTimestamp(unit) => 3 * *unit as u8,
            _ => 0,
        };
        let is_decimal = matches!(kind, Kind::Decimal { .. } | Kind::VariableDecimal);
        Some(DeclaredType {
            field: Column::name_for(&self.name),
            ty: kind.column_type()?,
            reading,
            is_decimal,
            fraction_digits,
        })
    }

    /// The source fields that the rule reads.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let (field, parts) = match &self.source {
            Source::Field(field) => (Some(field.as_str()), [].as_slice()),
            Source::Parts(parts) => (None, parts.as_slice()),
        };
        field.into_iter().chain(parts.iter().filter_map(|part| match part {
            ConcatPart::Path(path) => Some(root(path)),
            ConcatPart::Constant(_) => None,
        }))
    }

    pub fn is_encrypted(&self) -> bool {
        self.mask.as_ref().is_some_and(|mask| mask.encrypts())
    }
}

fn patterns(setting: &str, texts: &[String]) -> Result<Vec<Pattern>, OptionsError> {
    let compile = |text: &String| match text.starts_with('^') {
        true => match RegexBuilder::new(text).case_insensitive(true).build() {
            Ok(regex) => Ok(Pattern::Regex(regex)),
            Err(error) => {
                Err(OptionsError(format!("`{setting}`: `{text}` is no regular expression: {error}")))
            }
        },
        false if text.contains('*') => Err(OptionsError(format!(
            "`{setting}`: `{text}` would be read as one name; a pattern is a regular expression that begins with `^`"
        ))),
        false => Ok(Pattern::Name(text.clone())),
    };
    texts.iter().map(compile).collect()
}

impl Pattern {
    fn matches(&self, field: &str) -> bool {
        match self {
            Self::Name(name) => same_name(name, field),
            Self::Regex(regex) => regex.is_match(field),
        }
    }
}
