//! A source database's URL. Its password is kept apart, and no message repeats any of its text.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use snowsink_snowflake::Secret;
use url::{Host, Url};

use crate::error::{Error, Result};

const FORM: &str = "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE or mysql://…, with special characters \
                    percent-encoded";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// MariaDB too.
    Mysql,
}

/// As PostgreSQL's `sslmode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Tls {
    Disable,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug, Clone)]
pub struct DatabaseUrl {
    pub(super) dialect: Dialect,
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) password: Option<Secret>,
    pub(super) database: String,
    pub(super) tls: Tls,
    pub(super) root_certificate: Option<PathBuf>,
}

impl DatabaseUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = |what: &str| Error::Usage(format!("the source's URL {what}"));
        let text = text.trim();
        let url = Url::parse(text.strip_prefix("jdbc:").unwrap_or(text))
            .map_err(|error| wrong(&format!("cannot be read ({error}); {FORM}")))?;
        let (dialect, port, variable) = match url.scheme() {
            "postgres" | "postgresql" => (Dialect::Postgres, 5432, "PGPASSWORD"),
            "mysql" | "mariadb" => (Dialect::Mysql, 3306, "MYSQL_PWD"),
            _ => return Err(wrong(&format!("is not PostgreSQL's or MySQL's; {FORM}"))),
        };
        // A password with `/` or `#` would otherwise pass for a part that messages show.
        if url.path().contains('@') || url.fragment().is_some() {
            return Err(wrong(&format!("has `@`, `/` or `#` out of place; {FORM}")));
        }
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let host = match url.host().ok_or_else(|| wrong(&format!("has no host; {FORM}")))? {
            Host::Ipv6(address) => address.to_string(),
            host => decoded(&host.to_string()),
        };
        let is_local = host == "localhost" || host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback());
        let mut parsed = Self {
            dialect,
            host,
            port: url.port().unwrap_or(port),
            user: decoded(url.username()),
            password: url.password().map(decoded).or(std::env::var(variable).ok()).map(Secret::new),
            database: decoded(url.path().trim_matches('/')),
            tls: if is_local { Tls::Disable } else { Tls::VerifyFull },
            root_certificate: None,
        };
        for (name, value) in url.query_pairs() {
            match (&*name, &*value) {
                ("user", _) => parsed.user = value.into(),
                ("password", _) => parsed.password = Some(Secret::new(value)),
                ("sslrootcert", _) => parsed.root_certificate = Some(value.into_owned().into()),
                ("sslmode", "disable") => parsed.tls = Tls::Disable,
                ("sslmode", "require") => parsed.tls = Tls::Require,
                ("sslmode", "verify-ca") => parsed.tls = Tls::VerifyCa,
                ("sslmode", "verify-full") => parsed.tls = Tls::VerifyFull,
                ("sslmode", _) => {
                    return Err(wrong("needs the sslmode disable, require, verify-ca or verify-full"));
                }
                _ => {
                    return Err(wrong(
                        "may have only the parameters user, password, sslmode and sslrootcert",
                    ));
                }
            }
        }
        // As in libpq, a root certificate is there to be checked.
        if parsed.root_certificate.is_some() && parsed.tls == Tls::Require {
            parsed.tls = Tls::VerifyCa;
        } else if parsed.root_certificate.is_some() && url.query_pairs().all(|(name, _)| name != "sslmode") {
            parsed.tls = Tls::VerifyFull;
        }
        match parsed.user.is_empty() || parsed.database.is_empty() {
            true => Err(wrong(&format!("needs a user and a database; {FORM}"))),
            false => Ok(parsed),
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host, self.port, self.database)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_goes_without_verified_tls() {
        let tls = |url| DatabaseUrl::parse(url).unwrap().tls;
        assert_eq!(tls("postgres://u@db.example/shop"), Tls::VerifyFull);
        assert_eq!(tls("jdbc:mysql://db.example/shop?user=u&sslmode=require"), Tls::Require);
        assert_eq!(tls("mariadb://u@[::1]:1/shop"), Tls::Disable);
        assert_eq!(tls("postgres://u@localhost/shop?sslrootcert=ca.pem"), Tls::VerifyFull);
    }

    #[test]
    fn no_message_has_the_password() {
        let url = DatabaseUrl::parse("postgresql://u:s3cret%2F@h/d").unwrap();
        assert_eq!(url.password.as_ref().map(Secret::expose), Some("s3cret/"));
        assert!(!format!("{url} {url:?}").contains("s3cret"));
        for text in [
            "postgres://u:1/s3cret@h/d",
            "postgres://u:1#s3cret@h/d",
            "postgres://u:1?s3cret@h/d",
            "u:s3cret@h",
        ] {
            assert!(!DatabaseUrl::parse(text).unwrap_err().to_string().contains("s3cret"), "{text}");
        }
    }
}
