use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Why the emulator cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("another emulator is using {}; stop it or choose another folder", .0.display())]
    InUse(PathBuf),
    #[error("{} has emulator format {found}, which this release cannot read; upgrade snowsink or choose another folder", path.display())]
    Format { path: PathBuf, found: String },
    #[error("{} is not an unencrypted RSA private key; remove it to get a new one", .0.display())]
    Key(PathBuf),
    #[error("{} was not written by the emulator; move it or choose another folder", .0.display())]
    ForeignConfig(PathBuf),
    #[error("cannot listen on {address}: {cause}; choose another port")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot open the emulator's database {}: {cause}", path.display())]
    Database { path: PathBuf, cause: String },
    #[error("cannot prepare the emulator's keys: {0}")]
    Crypto(#[from] openssl::error::ErrorStack),
}
