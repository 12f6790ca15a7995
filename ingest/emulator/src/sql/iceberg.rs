//! The statements and options that only Iceberg tables have.

use super::command::Command;
use super::create::Draft;
use crate::account::catalog::{Kind, Name, Object, Space};
use crate::account::iceberg::VERSION;
use crate::cursor::Cursor;
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError, refuse};

pub(super) const VOLUME: &str = "EXTERNAL_VOLUME";
pub(super) const OPTIONS: [&str; 4] = [VOLUME, "CATALOG", "BASE_LOCATION", VERSION];
const SNOWFLAKE_STORAGE: &str = "SNOWFLAKE_MANAGED";

impl Command<'_> {
    /// A kind of object, and whether the statement calls it an Iceberg one.
    pub(super) fn noun_and_format(&mut self) -> Result<(&'static str, bool)> {
        match self.cursor.eat_one_of(&["ICEBERG TABLE", "DYNAMIC ICEBERG TABLE"]) {
            Some("ICEBERG TABLE") => Ok(("TABLE", true)),
            Some(_) => Ok(("DYNAMIC TABLE", true)),
            None => Ok((self.noun()?, false)),
        }
    }

    /// Checks the options of a new table, and fills in their defaults.
    pub(super) fn settle_storage(&self, draft: &mut Draft) -> Result<()> {
        let properties = &mut draft.properties;
        if !draft.iceberg {
            let option = OPTIONS.into_iter().find(|key| properties.contains_key(*key));
            return option.map_or(Ok(()), |key| {
                Err(SqlError::invalid(format_args!("{key} is a property of Iceberg tables only.")))
            });
        }
        refuse(self.account.has(Quirk::IcebergRefused), "Iceberg tables on this account")?;
        let catalog = properties.entry("CATALOG".into()).or_insert("SNOWFLAKE".into());
        refuse(!catalog.eq_ignore_ascii_case("SNOWFLAKE"), "external catalogs")?;
        properties.entry(VERSION.into()).or_insert("2".into());
        if properties.entry("CHANGE_TRACKING".into()).or_insert("TRUE".into()) != "TRUE" {
            return Err(always_tracked());
        }
        let volume = properties.entry(VOLUME.into()).or_insert(SNOWFLAKE_STORAGE.into());
        let name = Name(Cursor::name_in(volume)?);
        if name.last() != SNOWFLAKE_STORAGE {
            self.require("USAGE", &*self.account.find(&self.session.role, Space::ExternalVolume, &name)?)?;
            if draft.transient {
                return Err(SqlError::invalid("A transient Iceberg table must be in Snowflake's storage."));
            }
        }
        Ok(())
    }

    /// Its storage locations are not read, since no file is written.
    pub(super) fn create_volume(&mut self, draft: Draft) -> Result<()> {
        self.cursor.expect("STORAGE_LOCATIONS")?;
        self.cursor.rest()?;
        self.install_empty(draft, Kind::ExternalVolume)
    }
}

/// A table is altered or cloned only by a statement that names its format.
pub(super) fn require_format(table: &Object, iceberg: bool) -> Result<()> {
    let (name, is_plain) = (table.name.last(), table.dynamic().is_none());
    let message = match table.is_iceberg() {
        true if !iceberg && is_plain => {
            format!(
                "The table {name} is an Iceberg table. Iceberg tables should use ALTER ICEBERG TABLE commands."
            )
        }
        false if iceberg => format!("The table {name} is not an Iceberg table."),
        _ => return Ok(()),
    };
    Err(SqlError::compilation("091367", "42601", message))
}

pub(super) fn always_tracked() -> SqlError {
    SqlError::invalid("Change tracking cannot be turned off for Iceberg tables.")
}
