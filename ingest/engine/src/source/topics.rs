//! Which topics to read.

use super::error::SourceError;

/// Topic names, and regular expressions, which start with `^`.
#[derive(Debug, Clone, Default)]
pub struct Topics {
    names: Vec<String>,
    patterns: Vec<regex::Regex>,
}

impl Topics {
    pub fn new<'a>(entries: impl IntoIterator<Item = &'a str>) -> Result<Self, SourceError> {
        let mut topics = Self::default();
        for entry in entries {
            if entry.starts_with('^') {
                let pattern = regex::Regex::new(entry);
                topics.patterns.push(pattern.map_err(|error| {
                    SourceError::Settings(format!("the topic pattern is not valid: {error}"))
                })?);
            } else if is_topic_name(entry) {
                topics.names.push(entry.into());
            } else {
                return Err(SourceError::Settings(format!(
                    "{entry:?} is not a topic name; a regular expression must start with `^`"
                )));
            }
        }
        Ok(topics)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn patterns(&self) -> &[regex::Regex] {
        &self.patterns
    }

    /// A pattern never takes Kafka's own topics.
    pub fn matches(&self, topic: &str) -> bool {
        let internal = ["__consumer_offsets", "__transaction_state", "__share_group_state", "_schemas"];
        self.names.iter().any(|name| name == topic)
            || !internal.contains(&topic) && self.patterns.iter().any(|pattern| pattern.is_match(topic))
    }
}

fn is_topic_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
