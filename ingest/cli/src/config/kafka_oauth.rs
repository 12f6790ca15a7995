//! `[kafka.oauth]`: where the tokens for SASL OAUTHBEARER come from.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use snowsink_engine::source::kafka::{KafkaSettings, TokenSource, Tokens};
use snowsink_snowflake::{ClientCredentials, Secret};

use super::text::ConfigText;

const MECHANISM: &str = "OAUTHBEARER";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaOAuth {
    token_file: Option<PathBuf>,
    token_url: Option<String>,
    client_id: Option<String>,
    client_secret: Option<String>,
    scope: Option<String>,
    ca_file: Option<PathBuf>,
}

/// Sets the properties that go with `oauth`, unless the user has.
pub fn apply(
    oauth: Option<KafkaOAuth>,
    text: &ConfigText,
    settings: &mut KafkaSettings,
) -> Result<(), String> {
    let properties = &mut settings.properties;
    let mechanism = ["sasl.mechanism", "sasl.mechanisms"].iter().find_map(|key| properties.get(*key));
    let is_oauth = mechanism.map(|mechanism| mechanism.eq_ignore_ascii_case(MECHANISM));
    match (oauth, is_oauth) {
        (None, Some(true)) => {
            Err(format!("{MECHANISM} needs [kafka.oauth], which says where its tokens come from"))
        }
        (None, _) => Ok(()),
        (Some(_), Some(false)) => {
            Err(format!("[kafka.oauth] is for {MECHANISM}; remove it or `sasl.mechanism`"))
        }
        (Some(oauth), _) => {
            properties.entry("sasl.mechanism".into()).or_insert(MECHANISM.into());
            properties.entry("security.protocol".into()).or_insert("SASL_SSL".into());
            settings.oauth = Some(Arc::new(Tokens::new(oauth.source(text)?)));
            Ok(())
        }
    }
}

impl KafkaOAuth {
    fn source(self, text: &ConfigText) -> Result<TokenSource, String> {
        match (self.token_file, self.token_url, self.client_id, self.client_secret) {
            (Some(path), None, None, None) => Ok(TokenSource::File(text.folder().join(path))),
            (None, Some(token_url), Some(client_id), Some(secret)) => {
                let ca_pem = self.ca_file.map(|path| text.read_file("ca_file", &path)).transpose()?;
                let client_secret = Secret::new(secret);
                let credentials =
                    ClientCredentials { token_url, client_id, client_secret, scope: self.scope };
                Ok(TokenSource::Provider { credentials, ca_pem })
            }
            _ => Err(
                "[kafka.oauth] needs either `token_file`, or `token_url`, `client_id` and `client_secret`"
                    .into(),
            ),
        }
    }
}
