//! GET_DDL of tables, dynamic tables and views.

use sqlparser::ast::Expr;

use super::{Translator, Typed, list};
use crate::account::catalog::{Attached, CLUSTER_BY, Column, Kind, Name, Object, Space};
use crate::cursor::is_reserved;
use crate::sql_error::{Result, SqlError};
use crate::value::{Ty, Value};

/// Stands for a policy that the role cannot see.
const UNKNOWN_POLICY: &str = "#UNKNOWN_POLICY";

impl Translator<'_> {
    pub(super) fn get_ddl(&mut self, kind: &Expr, name: &Expr, qualified: Option<&Expr>) -> Result<Typed> {
        let kind = self.constant_text(kind)?.to_uppercase();
        let nouns: &[&str] = match kind.as_str() {
            "TABLE" | "VIEW" => &["TABLE", "VIEW"],
            "ICEBERG_TABLE" => &["TABLE"],
            "DYNAMIC_TABLE" => &["DYNAMIC TABLE"],
            _ => return Err(SqlError::unsupported(format_args!("GET_DDL of '{kind}'"))),
        };
        let object = self.object_named_by(name)?;
        if !nouns.contains(&object.noun()) || kind == "ICEBERG_TABLE" && !object.is_iceberg() {
            return Err(object.is_not(&kind));
        }
        let qualified = qualified.map(|flag| self.constant(flag, Ty::Bool)).transpose()?;
        let name = if qualified == Some(Value::Bool(true)) {
            full_name(&object.name)
        } else {
            quoted(object.name.last())
        };
        Ok(Typed::literal(self.definition(&object, &name)?.into()))
    }

    fn definition(&self, object: &Object, name: &str) -> Result<String> {
        let transient = if object.transient { "TRANSIENT " } else { "" };
        let mut head = format!("{transient}{}", object.noun());
        if object.is_iceberg() {
            head = head.replace("TABLE", "ICEBERG TABLE");
        }
        let (mut options, mut body) = (String::new(), String::new());
        if let Kind::View(view) = &object.kind {
            body = format!(" as {}", view.query);
        } else if let Some(dynamic) = object.dynamic() {
            let property = |key, default| object.property(key).unwrap_or(default);
            options = format!(
                " target_lag = {} refresh_mode = {} initialize = {} warehouse = {}\n",
                string(property("TARGET_LAG", "")),
                property("REFRESH_MODE", "AUTO"),
                property("INITIALIZE", "ON_CREATE"),
                quoted(property("WAREHOUSE", "")),
            );
            body = match dynamic.custom {
                true => format!(" refresh using ({})", dynamic.body),
                false => format!(" as {}", dynamic.body),
            };
        }
        // Snowflake prints only the kind of a plain table in capitals.
        if object.noun() != "TABLE" {
            head.make_ascii_lowercase();
        }
        if let Some(keys) = object.property(CLUSTER_BY) {
            options += &format!(" cluster by {keys}\n");
        }
        if let Some(policy) = &object.attached.policy {
            let on = list(object.attached.policy_columns.iter().map(|column| quoted(column)));
            let policy =
                self.visible(Space::RowAccessPolicy, policy).map(|policy| format!("{policy} ON ({on})"));
            options += &format!(" WITH ROW ACCESS POLICY {}\n", policy.as_deref().unwrap_or(UNKNOWN_POLICY));
        }
        options += &self.tags(&object.attached);
        if let Some(comment) = object.property("COMMENT") {
            options += &format!(" COMMENT={}\n", string(comment));
        }
        let typed = object.noun() == "TABLE" || object.dynamic().is_some_and(|dynamic| dynamic.custom);
        let columns = object.columns()?;
        let entries =
            columns.iter().map(|column| self.column_entry(column, typed)).chain(primary_key(columns));
        let entries = entries.collect::<Vec<_>>().join(",\n\t");
        let gap = if object.noun() == "TABLE" { " " } else { "" };
        Ok(format!("create or replace {head} {name}{gap}(\n\t{entries}\n){options}{body};"))
    }

    fn column_entry(&self, column: &Column, typed: bool) -> String {
        let mut entry = quoted(&column.name);
        if typed {
            entry += &format!(" {}{}", column.ty, if column.nullable { "" } else { " NOT NULL" });
        }
        if let Some(policy) = &column.attached.policy {
            let policy = self.visible(Space::MaskingPolicy, policy);
            entry += &format!(" WITH MASKING POLICY {}", policy.as_deref().unwrap_or(UNKNOWN_POLICY));
        }
        entry += &self.tags(&column.attached);
        if let Some(comment) = &column.comment {
            entry += &format!(" COMMENT {}", string(comment));
        }
        entry
    }

    fn tags(&self, attached: &Attached) -> String {
        let tags = list(attached.tags.iter().map(|(tag, value)| match self.visible(Space::Tag, tag) {
            Some(tag) => format!("{tag}={}", string(value)),
            None => "#UNKNOWN_TAG='#UNKNOWN_VALUE'".to_owned(),
        }));
        if tags.is_empty() { tags } else { format!(" WITH TAG ({tags})") }
    }

    /// Only the privilege on the whole account reveals the name. Owning the policy or tag does not.
    fn visible(&self, space: Space, name: &Name) -> Option<String> {
        let (account, role) = (self.account, &self.session.role);
        let noun = account.catalog.get(space, name)?.noun();
        (account.applies_any(role, noun) && account.container(role, name).is_ok()).then(|| full_name(name))
    }
}

fn primary_key(columns: &[Column]) -> Option<String> {
    let mut parts: Vec<_> = columns.iter().filter_map(|column| Some((column.key?, &column.name))).collect();
    parts.sort_by_key(|(part, _)| part.position);
    let rely = if parts.first()?.0.rely { " rely" } else { "" };
    Some(format!("primary key ({}){rely}", list(parts.iter().map(|(_, name)| quoted(name)))))
}

/// In double quotes only if it needs them.
fn quoted(name: &str) -> String {
    let is_plain = name.starts_with(|c| matches!(c, 'A'..='Z' | '_'))
        && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_' | '$'));
    if is_plain && !is_reserved(name) {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

fn full_name(name: &Name) -> String {
    name.0.iter().map(|part| quoted(part)).collect::<Vec<_>>().join(".")
}

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\n', "\\n"))
}
