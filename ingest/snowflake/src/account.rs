//! The many spellings of an account identifier.

use crate::error::Error;

/// An account as a JWT names it, and the host that serves it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub host: String,
}

impl Account {
    /// Accepts `org-account`, `org.account`, a locator with or without region and cloud, the
    /// `.privatelink` and `.global` forms, any of these as a host or URL, and a Snowsight address.
    pub fn parse(typed: &str) -> Result<Self, Error> {
        let lower = typed.trim().to_ascii_lowercase();
        let address = lower.split_once("://").map_or(lower.as_str(), |(_, rest)| rest);
        let mut path = address.split(['/', '?', '#']);
        let authority = path.next().unwrap_or_default();
        let host = authority.split(':').next().unwrap_or_default().trim_end_matches('.');
        let identifier = match (host, path.next(), path.next()) {
            // An organization's name has no hyphen and no dot, and a region has one or the other.
            ("app.snowflake.com", Some(region), Some(locator)) if region.contains(['-', '.']) => {
                format!("{locator}.{region}")
            }
            ("app.snowflake.com", Some(organization), Some(account)) if !account.is_empty() => {
                format!("{organization}-{account}")
            }
            ("app.snowflake.com", ..) => String::new(),
            _ => host.to_owned(),
        };
        Self::from_identifier(&identifier).ok_or_else(|| {
            Error::settings(format!(
                "`{typed}` is not a Snowflake account identifier; set `account` to the result of \
                 SELECT CURRENT_ORGANIZATION_NAME() || '-' || CURRENT_ACCOUNT_NAME()"
            ))
        })
    }

    fn from_identifier(identifier: &str) -> Option<Self> {
        let (identifier, typed_domain) = match identifier.rsplit_once(".snowflakecomputing.") {
            Some((identifier, domain @ ("com" | "cn"))) => (identifier, Some(domain)),
            Some(_) => return None,
            None => (identifier, None),
        };
        let mut labels: Vec<String> = identifier.split('.').map(str::to_owned).collect();
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        if labels.iter().any(|label| label.is_empty() || !label.bytes().all(allowed)) {
            return None;
        }

        let after_first: Vec<&str> = labels[1..].iter().map(String::as_str).collect();
        let global = after_first == ["global"];
        let in_china = after_first.iter().any(|label| label.starts_with("cn-"));
        match after_first[..] {
            ["privatelink" | "global"] => {}
            // The oldest region has no place in the host name.
            ["us-west-2"] | ["us-west-2", "aws"] => labels.truncate(1),
            [account] | [account, "privatelink"] if !is_region(account) => {
                let account = labels.remove(1);
                labels[0] = format!("{}-{account}", labels[0]);
            }
            _ => {}
        }

        let name = match labels[0].split_once('-') {
            Some((account, _deployment)) if global => account.to_owned(),
            // An account's name has no hyphens: its URL shows underscores that way.
            Some((organization, account)) => format!("{organization}-{}", account.replace('-', "_")),
            None => labels[0].clone(),
        };
        let domain = typed_domain.unwrap_or(if in_china { "cn" } else { "com" });
        Some(Self {
            name: name.to_ascii_uppercase(),
            host: format!("{}.snowflakecomputing.{domain}", labels.join(".").replace('_', "-")),
        })
    }
}

/// Such as `eu-west-1` or `east-us-2`. Regions without a hyphen are always followed by their cloud.
fn is_region(label: &str) -> bool {
    label.contains('-') && !label.contains('_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_jwt_name_and_the_host() {
        for (typed, name, host) in [
            ("myorg-acct", "MYORG-ACCT", "myorg-acct"),
            (" MyOrg.Acct\n", "MYORG-ACCT", "myorg-acct"),
            ("myorg-my_acct", "MYORG-MY_ACCT", "myorg-my-acct"),
            ("myorg.my_acct", "MYORG-MY_ACCT", "myorg-my-acct"),
            ("myorg-my-acct.snowflakecomputing.com", "MYORG-MY_ACCT", "myorg-my-acct"),
            ("https://myorg-acct.snowflakecomputing.com:443/console#/", "MYORG-ACCT", "myorg-acct"),
            ("myorg-acct.privatelink", "MYORG-ACCT", "myorg-acct.privatelink"),
            ("myorg.acct.privatelink", "MYORG-ACCT", "myorg-acct.privatelink"),
            ("xy12345", "XY12345", "xy12345"),
            ("xy12345.us-west-2", "XY12345", "xy12345"),
            ("xy12345.eu-west-1", "XY12345", "xy12345.eu-west-1"),
            ("XY12345.us-east-2.aws", "XY12345", "xy12345.us-east-2.aws"),
            ("xy12345.uaenorth.azure", "XY12345", "xy12345.uaenorth.azure"),
            ("xy12345.us-west-2.privatelink", "XY12345", "xy12345.us-west-2.privatelink"),
            ("xy12345.fhplus.us-gov-west-1.aws", "XY12345", "xy12345.fhplus.us-gov-west-1.aws"),
            ("acct-a1b2c3.global", "ACCT", "acct-a1b2c3.global"),
            ("https://app.snowflake.com/myorg/my_acct/#/homepage", "MYORG-MY_ACCT", "myorg-my-acct"),
            ("app.snowflake.com/east-us-2.azure/xy12345/", "XY12345", "xy12345.east-us-2.azure"),
        ] {
            let expected = Account { name: name.into(), host: format!("{host}.snowflakecomputing.com") };
            assert_eq!(Account::parse(typed).unwrap(), expected, "{typed}");
        }
    }

    #[test]
    fn accounts_in_china_have_their_own_domain() {
        for typed in ["xy12345.cn-northwest-1.aws", "xy12345.cn-northwest-1.aws.snowflakecomputing.cn"] {
            assert_eq!(
                Account::parse(typed).unwrap().host,
                "xy12345.cn-northwest-1.aws.snowflakecomputing.cn"
            );
        }
    }

    #[test]
    fn what_is_no_account_is_refused_with_the_query_that_gives_one() {
        for typed in
            ["", "my org", "a..b", "me@acct", "https://app.snowflake.com/", "a.snowflakecomputing.example"]
        {
            let error = Account::parse(typed).unwrap_err().to_string();
            assert!(error.contains("CURRENT_ACCOUNT_NAME()"), "{typed}: {error}");
        }
    }
}
