//! `snowsink init`: a configuration, a key pair, the SQL that makes Snowflake accept them, and a Debezium connector.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use snowsink_ops::TableRouter;
use snowsink_snowflake::quote::resolve;
use snowsink_snowflake::{Account, PrivateKey};
use snowsink_tables::queries::grants;

use super::connector::{self, SourceType};
use crate::config::{Config, Overrides};
use crate::logging::{self, usage};

const CONFIG_FILE: &str = "snowsink.toml";
const PRIVATE_KEY_FILE: &str = "rsa_key.p8";
const PUBLIC_KEY_FILE: &str = "rsa_key.pub";

#[derive(clap::Args)]
pub struct Args {
    /// The folder that gets snowsink.toml, rsa_key.p8 and rsa_key.pub. A key that is there is kept.
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The Snowflake account, such as myorg-myaccount.
    #[arg(long)]
    account: Option<String>,
    /// The user that the sink signs in as.
    #[arg(long, default_value = "SNOWSINK")]
    user: String,
    /// The role that owns what the sink creates.
    #[arg(long, default_value = "SNOWSINK")]
    role: String,
    /// The database for the tables.
    #[arg(long, default_value = "SNOWSINK")]
    database: String,
    /// The schema for the tables.
    #[arg(long, default_value = "PUBLIC")]
    schema: String,
    /// The warehouse that refreshes the current-state tables.
    #[arg(long, default_value = "SNOWSINK")]
    warehouse: String,
    /// How the current-state tables are kept, which decides the grants.
    #[arg(long, value_name = "MODE", default_value = "dynamic")]
    #[arg(value_parser = ["dynamic", "dynamic_query", "merge", "task", "view", "none"])]
    current: String,
    /// How Snowflake stores the tables.
    #[arg(long, value_name = "FORMAT", default_value = "native", value_parser = ["native", "iceberg"])]
    table_format: String,
    /// An external volume that exists, for Iceberg tables. Without one they go to the schema's default.
    #[arg(long, value_name = "NAME")]
    external_volume: Option<String>,
    /// Kafka's brokers, as host:port with commas between.
    #[arg(long, value_name = "HOSTS")]
    brokers: Option<String>,
    /// Topic names with commas between, or a regular expression that starts with ^.
    #[arg(long, value_name = "TOPICS", num_args = 1..)]
    topics: Vec<String>,
    /// The source database, for which a Debezium connector is printed on standard error.
    #[arg(long, value_name = "TYPE", value_enum, default_value = "postgres")]
    source_type: SourceType,
}

pub fn run(args: Args) -> Result<()> {
    let path = args.dir.join(CONFIG_FILE);
    if path.symlink_metadata().is_ok() {
        return Err(usage(format!(
            "{0} exists, and is left alone. Name another folder, or see what it lacks with `snowsink check --config {0}`",
            path.display()
        )));
    }
    args.validate().map_err(usage)?;
    let text = args.config_text();
    let config = Config::parse(&path, text.clone(), &Overrides::default()).map_err(usage)?;

    std::fs::create_dir_all(&args.dir).with_context(|| format!("cannot create {}", args.dir.display()))?;
    let key = key_in(&args.dir)?;
    create(&path, 0o644, text.as_bytes())?;
    let [user, role, warehouse] = [&args.user, &args.role, &args.warehouse].map(|name| resolve(name));
    let statements =
        grants::setup_statements(&config.routing.default_spec(), &user, &role, &warehouse, &key.public_key());
    writeln!(crate::output::Stdout, "{}", statements.join("\n"))?;

    let unset = [
        ("account", args.account.is_none()),
        ("brokers", args.brokers.is_none()),
        ("topics", args.topics.is_empty()),
    ];
    let unset: Vec<_> =
        unset.iter().filter(|(_, is_unset)| *is_unset).map(|(key, _)| format!("`{key}`")).collect();
    let edit = if unset.is_empty() { "Look over".into() } else { format!("Set {} in", unset.join(", ")) };
    let connector = connector::config(args.source_type, &args.topics, args.brokers.as_deref());
    logging::tell(&format!("\nA Debezium connector that is right for snowsink:\n{connector:#}"));
    logging::tell(&format!(
        "\nNext:\n  1. Run the SQL statements above in Snowflake, as ACCOUNTADMIN.\n  2. {edit} {path}.\n  \
         3. Fill in the connector and post it to Kafka Connect's /connectors, or give yours the same settings.\n  \
         4. snowsink check --config {path} --connector CONNECT_URL --probe\n  5. snowsink run --config {path}\n\
         Keep {} secret, and out of version control.",
        args.dir.join(PRIVATE_KEY_FILE).display(),
        path = path.display(),
    ));
    Ok(())
}

fn key_in(folder: &Path) -> Result<PrivateKey> {
    let (private, public) = (folder.join(PRIVATE_KEY_FILE), folder.join(PUBLIC_KEY_FILE));
    if private.exists() {
        let saved = std::fs::read(&private).with_context(|| format!("cannot read {}", private.display()))?;
        let passphrase = std::env::var("SNOWFLAKE_PRIVATE_KEY_PASSPHRASE").ok();
        let key = PrivateKey::parse(&saved, passphrase.as_deref());
        return key.map_err(|error| usage(format!("{}: {error}", private.display())));
    }
    if public.exists() {
        return Err(usage(format!(
            "{} is there without {PRIVATE_KEY_FILE}; add that, or move it away",
            public.display()
        )));
    }
    let key = PrivateKey::generate()?;
    let pem = key.to_pem()?;
    create(&private, 0o600, &pem)?;
    create(&public, 0o644, &openssl::pkey::PKey::private_key_from_pem(&pem)?.public_key_to_pem()?)?;
    Ok(key)
}

fn create(path: &Path, mode: u32, content: &[u8]) -> Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(content))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// As a TOML string that substitution leaves alone.
fn quoted(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

impl Args {
    fn validate(&self) -> Result<(), String> {
        self.account.as_deref().map(Account::parse).transpose().map_err(|error| error.to_string())?;
        if self.external_volume.is_some() && self.table_format != "iceberg" {
            return Err("--external-volume needs --table-format iceberg".into());
        }
        let names = [
            ("user", &self.user),
            ("role", &self.role),
            ("database", &self.database),
            ("schema", &self.schema),
            ("warehouse", &self.warehouse),
        ];
        match names.iter().find(|(_, name)| resolve(name).is_empty()) {
            Some((flag, _)) => Err(format!("--{flag} is empty")),
            None => Ok(()),
        }
    }

    fn config_text(&self) -> String {
        // What was not given stays a comment, so that no example is ever contacted.
        let line = |key: &str, value: Option<String>, example: &str| match value {
            Some(value) => format!("{key} = {value}"),
            None => format!("# {key} = {example}"),
        };
        let topics: Vec<_> = self.topics.iter().map(|topic| quoted(topic)).collect();
        let topics = (!topics.is_empty()).then(|| format!("[{}]", topics.join(", ")));
        format!(
            include_str!("init.toml"),
            brokers =
                line("brokers", self.brokers.as_deref().map(quoted), r#""broker-1:9092,broker-2:9092""#),
            topics = line("topics", topics, r"['^shop\.public\..*']"),
            account = line("account", self.account.as_deref().map(quoted), r#""myorg-myaccount""#),
            user = quoted(&self.user),
            role = quoted(&self.role),
            database = quoted(&self.database),
            schema = quoted(&self.schema),
            warehouse = quoted(&self.warehouse),
            external_volume =
                line("external_volume", self.external_volume.as_deref().map(quoted), r#""LAKE""#),
            table_format = quoted(&self.table_format),
            key = quoted(PRIVATE_KEY_FILE),
            current = quoted(&self.current),
        )
    }
}
