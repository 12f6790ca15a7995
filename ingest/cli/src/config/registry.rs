//! `[schema_registry]`

use std::path::PathBuf;

use serde::Deserialize;
use snowsink_engine::{Registry, RegistryAuth};
use snowsink_snowflake::Secret;

use super::list::List;
use super::text::ConfigText;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchemaRegistry {
    url: List,
    user: Option<String>,
    password: Option<String>,
    token: Option<String>,
    ca_file: Option<PathBuf>,
}

impl SchemaRegistry {
    /// `flag` takes the place of the section's `url` alone.
    pub fn open(self, text: &ConfigText, flag: Option<&str>) -> Result<Registry, String> {
        let in_file = |problem: &str| text.in_file(format!("[schema_registry]: {problem}"));
        // `${NAME:-}` leaves an empty value, which means none.
        let given = |value: Option<String>| value.filter(|value| !value.trim().is_empty());
        let auth = match (given(self.user), given(self.password), given(self.token)) {
            (None, None, None) => RegistryAuth::None,
            (Some(user), Some(password), None) => {
                RegistryAuth::Basic { user: user.trim().into(), password: Secret::new(password) }
            }
            (None, None, Some(token)) => RegistryAuth::Bearer(Secret::new(token)),
            _ => return Err(in_file("set both `user` and `password`, or `token` alone")),
        };
        let ca_pem = self
            .ca_file
            .map(|path| text.read_file("ca_file", &path))
            .transpose()
            .map_err(|problem| in_file(&problem))?;
        match (flag, given(Some(self.url.0.join(",")))) {
            (Some(url), _) => Registry::new(url, auth, ca_pem.as_deref())
                .map_err(|problem| format!("--schema-registry: {problem}")),
            (None, Some(url)) => {
                Registry::new(&url, auth, ca_pem.as_deref()).map_err(|error| in_file(&error.to_string()))
            }
            (None, None) => Ok(Registry::default()),
        }
    }
}
