//! A local Snowflake: the streaming and SQL APIs on SQLite.
//!
//! Where Snowflake's behaviour is unknown it takes the harsher reading. It uses none of snowsink's
//! other crates, so that it cannot share their mistakes.

mod account;
mod cursor;
mod error;
mod faults;
mod folder;
mod http;
mod names;
mod options;
mod refusal;
mod result;
mod settings;
mod sql;
mod sql_error;
mod tls;
mod tokens;
mod translate;
mod value;
mod worker;

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use axum::serve::ListenerExt;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use account::Account;
pub use error::Error;
pub use faults::{Fault, InvalidFault};
use folder::Folder;
pub use folder::{Endpoint, running_in};
pub use names::{ACCOUNT, DATABASE, ROLE, SCHEMA, USER, WAREHOUSE};
pub use options::Options;
pub use settings::Quirk;
use worker::Worker;

pub struct Emulator {
    endpoint: Endpoint,
    server: JoinHandle<io::Result<()>>,
    worker: Worker,
    /// Dropping it closes the open connections.
    _serving: oneshot::Sender<()>,
    folder: Folder,
}

impl Emulator {
    /// Opens or creates the folder and serves it until `shutdown`.
    pub async fn start(options: Options) -> Result<Emulator, Error> {
        let folder = Folder::open(&options.data)?;
        let (key, private_key_pem) = folder.user_key()?;
        let cannot_listen = |cause| Error::Listen { address: options.listen, cause };
        let tcp = TcpListener::bind(options.listen).await.map_err(cannot_listen)?;
        let mut address = tcp.local_addr().map_err(cannot_listen)?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let tls = options.tls.then(|| tls::acceptor(&folder, address.ip())).transpose()?;
        let (acceptor, ca_pem) = tls.unzip();
        let url = format!("{}://{address}", if options.tls { "https" } else { "http" });

        let issuer = tokens::Issuer::new(&private_key_pem)?;
        folder.write("access_token", issuer.access_token()?.as_bytes())?;
        folder.write("oauth_client_secret", issuer.client_secret()?.as_bytes())?;
        let (path, public_key) =
            (folder.file("account.sqlite"), BASE64_STANDARD.encode(key.public_key_to_der()?));
        let unusable = |cause: String| Error::Database { path: path.clone(), cause };
        let account = Account::open(&path, options.settings(), options.discard).and_then(|mut account| {
            account.atomically(|account| account.bootstrap(&public_key)).map(|()| account)
        });
        let worker = Worker::spawn(account.map_err(|error| unusable(error.message))?);
        let worker = worker.map_err(|error| unusable(error.to_string()))?;

        let router = http::router(worker.clone(), issuer, &options);
        let (_serving, stopped) = oneshot::channel();
        let stopped = async { drop(stopped.await) };
        folder.announce(&url)?;
        let server = match acceptor {
            Some(acceptor) => {
                let tls = tls::TlsListener::new(tcp, acceptor);
                tokio::spawn(axum::serve(tls, router).with_graceful_shutdown(stopped).into_future())
            }
            None => {
                let tcp = tcp.tap_io(|stream| drop(stream.set_nodelay(true)));
                tokio::spawn(axum::serve(tcp, router).with_graceful_shutdown(stopped).into_future())
            }
        };
        Ok(Emulator { endpoint: Endpoint { url, private_key_pem, ca_pem }, server, worker, _serving, folder })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Writes `snowsink.toml`, a configuration that points at this emulator, into the folder.
    pub fn write_config(&self) -> Result<PathBuf, Error> {
        self.folder.write_config(&self.endpoint)
    }

    /// Stops serving and frees the port and the folder. Rows that are not yet committed are lost.
    pub async fn shutdown(mut self) {
        self.server.abort();
        let _ = (&mut self.server).await;
        let _ = self.worker.stop().await;
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        self.server.abort();
        drop(self.worker.stop());
    }
}
