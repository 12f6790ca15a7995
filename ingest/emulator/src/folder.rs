//! The data folder: its lock, its format version, the user's key and the files that clients read.

use std::fmt;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use openssl::bn::{BigNum, BigNumContext};
use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;

use crate::error::Error;
use crate::names::{ACCOUNT, DATABASE, ROLE, SCHEMA, USER, WAREHOUSE};

const FORMAT: &str = "1";
const FORMAT_FILE: &str = "emulator.format";
const LOCK_FILE: &str = "emulator.lock";
const URL_FILE: &str = "emulator.url";
const CONFIG_FILE: &str = "snowsink.toml";
const CONFIG_HEADER: &str = "# Written by `snowsink emulator` at each start.\n";
const KEY_FILE: &str = "rsa_key.p8";
pub(crate) const CA_FILE: &str = "ca.pem";
const POLL: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(10));

/// What a client needs to connect.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    pub private_key_pem: Vec<u8>,
    pub ca_pem: Option<Vec<u8>>,
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("url", &self.url).finish_non_exhaustive()
    }
}

/// A folder that this process has locked. The kernel frees the lock however the process ends.
pub(crate) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Folder, Error> {
        fs::create_dir_all(path).map_err(at(path))?;
        let path = fs::canonicalize(path).map_err(at(path))?;
        let folder = Folder { _lock: lock(&path)?, path };
        match folder.read(FORMAT_FILE)? {
            None => folder.write(FORMAT_FILE, FORMAT.as_bytes())?,
            Some(found) if found.trim_ascii() == FORMAT.as_bytes() => {}
            Some(found) => {
                let found = String::from_utf8_lossy(found.trim_ascii()).into_owned();
                return Err(Error::Format { path: folder.path, found });
            }
        }
        // Clients wait for these two files, so those of an earlier run must not mislead them.
        folder.remove(URL_FILE)?;
        if !folder.has_foreign_config()? {
            folder.remove(CONFIG_FILE)?;
        }
        Ok(folder)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        match fs::read(self.file(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(at(&self.file(name))),
        }
    }

    /// Readers see the whole file or none. Only the owner can read it, as most hold secrets.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<(), Error> {
        let partial = self.file(&format!("{name}.partial"));
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create(true).truncate(true).open(&partial);
        file.and_then(|mut file| file.write_all(content))
            .and_then(|()| fs::rename(&partial, self.file(name)))
            .map_err(at(&self.file(name)))
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        match fs::remove_file(self.file(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(at(&self.file(name))),
        }
    }

    /// The key of the user `SNOWSINK`, made at the first start, and its PEM text.
    pub fn user_key(&self) -> Result<(PKey<Private>, Vec<u8>), Error> {
        if let Some(pem) = self.read(KEY_FILE)? {
            // The empty passphrase keeps OpenSSL from prompting for one.
            let key = PKey::private_key_from_pem_passphrase(&pem, b"");
            let key = key.ok().filter(|key| key.rsa().is_ok());
            return Ok((key.ok_or_else(|| Error::Key(self.file(KEY_FILE)))?, pem));
        }
        let key = generate_key()?;
        let pem = key.private_key_to_pem_pkcs8()?;
        self.write(KEY_FILE, &pem)?;
        Ok((key, pem))
    }

    pub fn announce(&self, url: &str) -> Result<(), Error> {
        self.write(URL_FILE, url.as_bytes())
    }

    fn has_foreign_config(&self) -> Result<bool, Error> {
        Ok(self.read(CONFIG_FILE)?.is_some_and(|text| !text.starts_with(CONFIG_HEADER.as_bytes())))
    }

    pub fn write_config(&self, endpoint: &Endpoint) -> Result<PathBuf, Error> {
        if self.has_foreign_config()? {
            return Err(Error::ForeignConfig(self.file(CONFIG_FILE)));
        }
        let path_of = |name| self.file(name).to_string_lossy().into_owned();
        let (key_file, ca_file) = (path_of(KEY_FILE), path_of(CA_FILE));
        let entries = [
            ("account", ACCOUNT),
            ("user", USER),
            ("role", ROLE),
            ("database", DATABASE),
            ("schema", SCHEMA),
            ("warehouse", WAREHOUSE),
            ("url", &endpoint.url),
            ("private_key_file", &key_file),
        ];
        let ca = endpoint.ca_pem.as_ref().map(|_| ("ca_file", ca_file.as_str()));
        let mut text = format!("{CONFIG_HEADER}[snowflake]\n");
        for (key, value) in entries.into_iter().chain(ca) {
            // A JSON string is also a TOML string.
            text += &format!("{key} = {}\n", serde_json::Value::from(value));
        }
        self.write(CONFIG_FILE, text.as_bytes())?;
        Ok(self.file(CONFIG_FILE))
    }
}

/// The endpoint of the emulator that is serving `data` now, if one is.
pub fn running_in(data: &Path) -> Option<Endpoint> {
    let is_held = |lock: File| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
    let is_running = || File::open(data.join(LOCK_FILE)).is_ok_and(is_held);
    let read_url = || is_running().then(|| fs::read_to_string(data.join(URL_FILE))).transpose();
    // One that holds the lock may still be starting: give it up to ten seconds.
    let url = read_url.retry(POLL.with_max_times(1000)).call().ok()??;
    let ca_pem = url.starts_with("https").then(|| fs::read(data.join(CA_FILE)).ok()).flatten();
    Some(Endpoint { url, private_key_pem: fs::read(data.join(KEY_FILE)).ok()?, ca_pem })
}

fn lock(folder: &Path) -> Result<File, Error> {
    let path = folder.join(LOCK_FILE);
    let file = OpenOptions::new().create(true).append(true).open(&path).map_err(at(&path))?;
    // `running_in` holds the lock for an instant, so one refusal proves nothing.
    match (|| file.try_lock()).retry(POLL.with_max_times(20)).call() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(folder.to_owned())),
        Err(TryLockError::Error(error)) => Err(at(&path)(error)),
    }
}

/// Builds the key from two primes: `Rsa::generate` follows SP 800-56B, which would be most of the start-up time.
fn generate_key() -> Result<PKey<Private>, ErrorStack> {
    let mut context = BigNumContext::new()?;
    let (one, e) = (BigNum::from_u32(1)?, BigNum::from_u32(65537)?);
    let prime = || loop {
        let mut candidate = BigNum::new()?;
        candidate.generate_prime(1024, false, None, None)?;
        if candidate.mod_word(65537)? != 1 {
            return Ok::<_, ErrorStack>(candidate);
        }
    };
    let (p, q) = (prime()?, prime()?);
    let (p1, q1) = (&p - &one, &q - &one);
    let (mut d, mut q_inverse) = (BigNum::new()?, BigNum::new()?);
    d.mod_inverse(&e, &(&p1 * &q1), &mut context)?;
    q_inverse.mod_inverse(&q, &p, &mut context)?;
    let (n, dp, dq) = (&p * &q, &d % &p1, &d % &q1);
    PKey::from_rsa(Rsa::from_private_components(n, e, d, p, q, dp, dq, q_inverse)?)
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error + '_ {
    |cause| Error::File { path: path.to_owned(), cause }
}
