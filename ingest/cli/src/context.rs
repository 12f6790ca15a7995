//! What nearly every command starts from: the configuration, and a session with Snowflake or the emulator.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use snowsink_ops::Deployment;
use snowsink_snowflake::{Connection, Session};
use snowsink_tables::Ddl;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::{Config, Overrides};
use crate::logging::usage;

#[derive(clap::Args, Clone, Default)]
#[group(id = "target", required = true, multiple = true)]
pub struct TargetArgs {
    /// The configuration file.
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use the embedded emulator in place of Snowflake, and store it in this folder.
    #[arg(long, value_name = "DIR")]
    pub local: Option<PathBuf>,
}

pub struct Context {
    deployment: Deployment,
    /// Before the runtime, which it needs in order to shut down.
    _emulator: Option<local::Running>,
    _runtime: Runtime,
}

impl std::ops::Deref for Context {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

/// Requests are few and large, so two threads carry them.
pub fn runtime() -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("io").enable_all().build().context("cannot start the I/O threads")
}

/// SIGTERM and Ctrl-C, which from now on no longer end the process by themselves.
pub struct Signals([Signal; 2]);

impl Signals {
    /// Must be called within a runtime.
    pub fn new() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

impl TargetArgs {
    pub fn load(&self, overrides: &Overrides) -> Result<Config> {
        Config::load(self.config.as_deref(), self.local.is_some(), overrides).map_err(usage)
    }

    /// Contacts nobody yet, but starts the emulator for `--local`.
    pub fn open(&self, config: &Config) -> Result<Context> {
        let runtime = runtime()?;
        let (connection, account, emulator) = match &self.local {
            Some(folder) => {
                let (connection, emulator) = local::connect(folder, &runtime)?;
                (connection, format!("local:{}", folder.canonicalize()?.display()), emulator)
            }
            None => {
                let connection = config.connection().map_err(usage)?;
                let account = connection.account.to_uppercase();
                (connection, account, None)
            }
        };
        let session = Session::new(connection.clone()).map_err(usage)?;
        let deployment = Deployment {
            settings: config.settings(account),
            router: config.routing.clone(),
            connection,
            sql: session.sql(),
            ddl: Ddl::new(session.sql()),
            session,
            runtime: runtime.handle().clone(),
        };
        Ok(Context { deployment, _emulator: emulator, _runtime: runtime })
    }

    /// For commands that read no topics.
    pub fn context(&self) -> Result<Context> {
        self.open(&self.load(&Overrides::default())?)
    }
}

#[cfg(feature = "emulator")]
mod local {
    use std::path::Path;
    use std::time::Duration;

    use snowsink_emulator::{
        ACCOUNT, DATABASE, Emulator, Options, ROLE, SCHEMA, USER, WAREHOUSE, running_in,
    };
    use snowsink_snowflake::{Credentials, PrivateKey};

    use super::*;

    pub struct Running(Option<Emulator>, tokio::runtime::Handle);

    impl Drop for Running {
        fn drop(&mut self) {
            if let Some(emulator) = self.0.take() {
                self.1.block_on(emulator.shutdown());
            }
        }
    }

    /// A folder that another process is serving is used through that process.
    pub fn connect(folder: &Path, runtime: &Runtime) -> Result<(Connection, Option<Running>)> {
        let (endpoint, running) = match running_in(folder) {
            Some(endpoint) => (endpoint, None),
            None => {
                let options =
                    Options { commit_delay: Duration::ZERO, rate_limit: false, ..Options::new(folder) };
                let emulator = runtime.block_on(Emulator::start(options))?;
                (emulator.endpoint().clone(), Some(Running(Some(emulator), runtime.handle().clone())))
            }
        };
        let key = PrivateKey::parse(&endpoint.private_key_pem, None)?;
        let connection = Connection {
            role: Some(ROLE.into()),
            url: Some(endpoint.url),
            ca_pem: endpoint.ca_pem,
            database: Some(DATABASE.into()),
            schema: Some(SCHEMA.into()),
            warehouse: Some(WAREHOUSE.into()),
            ..Connection::new(ACCOUNT, USER, Credentials::KeyPair(key))
        };
        Ok((connection, running))
    }
}

#[cfg(not(feature = "emulator"))]
mod local {
    use super::*;

    pub enum Running {}

    pub fn connect(_: &std::path::Path, _: &Runtime) -> Result<(Connection, Option<Running>)> {
        Err(usage("this build has no emulator, which `--local` needs; build with the feature `emulator`"))
    }
}
