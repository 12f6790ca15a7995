use serde::Deserialize;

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
