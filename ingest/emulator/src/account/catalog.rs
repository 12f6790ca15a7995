//! The account's objects. They live in memory and, as JSON, in the table `objects`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use sqlparser::ast::Statement;
use strum::{EnumString, EnumTryAs, IntoStaticStr};

use crate::sql_error::{Result, SqlError};
use crate::value::Ty;
use crate::value::stored::from_json;

/// An exact, fully qualified name. The account's is empty.
#[derive(Clone, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Name(pub Vec<String>);

impl Name {
    pub fn of(parts: &[&str]) -> Name {
        Name(parts.iter().map(|part| (*part).to_owned()).collect())
    }

    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    pub fn prefix(&self, length: usize) -> Name {
        Name(self.0.iter().take(length).cloned().collect())
    }

    pub fn parent(&self) -> Name {
        self.prefix(self.0.len().saturating_sub(1))
    }

    pub fn child(&self, name: &str) -> Name {
        Name([&self.0[..], &[name.to_owned()]].concat())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// Names are unique within a space. Tables, views and streams share one.
#[derive(Clone, Copy, Debug, EnumString, Eq, Ord, PartialEq, PartialOrd)]
#[strum(ascii_case_insensitive)]
pub(crate) enum Space {
    Account,
    User,
    Role,
    Warehouse,
    ExternalVolume,
    Database,
    Schema,
    Relation,
    Pipe,
    Task,
    MaskingPolicy,
    RowAccessPolicy,
    Tag,
}

impl Space {
    /// The spaces of the objects that a schema holds.
    pub const IN_SCHEMA: [Space; 6] =
        [Space::Relation, Space::Pipe, Space::Task, Space::MaskingPolicy, Space::RowAccessPolicy, Space::Tag];

    /// `noun` is a kind of object as SQL spells it.
    pub fn of(noun: &str) -> Space {
        noun.replace(' ', "").parse().unwrap_or(Space::Relation)
    }

    /// The space of the object that holds one of this space.
    pub fn container(self) -> Space {
        [Space::Account, Space::Database, Space::Schema][self.depth().saturating_sub(1)]
    }

    /// How many parts a full name has.
    pub fn depth(self) -> usize {
        match self {
            Space::Account => 0,
            Space::User | Space::Role | Space::Warehouse | Space::ExternalVolume | Space::Database => 1,
            Space::Schema => 2,
            Space::Relation | Space::Pipe | Space::Task => 3,
            Space::MaskingPolicy | Space::RowAccessPolicy | Space::Tag => 3,
        }
    }
}

/// The property that holds the text of CLUSTER BY, which has a syntax of its own.
pub(crate) const CLUSTER_BY: &str = "CLUSTER BY";

pub(crate) type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Object {
    /// The stamp of its creation. An object that replaces another has a new one.
    pub id: i64,
    pub name: Name,
    pub owner: String,
    pub properties: Properties,
    /// Privilege and role. For a role or a user, `ROLE` and each role that it holds.
    pub grants: BTreeSet<(String, String)>,
    pub kind: Kind,
    #[serde(default)]
    pub transient: bool,
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
}

/// The tags of a table, view or column, and its row access policy or masking policy.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Attached {
    pub policy: Option<Name>,
    /// The columns that a row access policy reads.
    pub policy_columns: Vec<String>,
    pub tags: Vec<(Name, String)>,
}

impl Attached {
    fn is_empty(&self) -> bool {
        self.policy.is_none() && self.tags.is_empty()
    }
}

#[derive(Clone, Debug, Deserialize, EnumTryAs, IntoStaticStr, Serialize)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Kind {
    Account,
    User,
    Role,
    Warehouse,
    #[strum(serialize = "EXTERNAL VOLUME")]
    ExternalVolume,
    Database,
    Schema,
    Table(Table),
    View(View),
    Stream(Stream),
    Pipe(Pipe),
    Task(Task),
    /// Each with the types of its parameters.
    #[strum(serialize = "MASKING POLICY")]
    MaskingPolicy(Vec<Ty>),
    #[strum(serialize = "ROW ACCESS POLICY")]
    RowAccessPolicy(Vec<Ty>),
    Tag,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Table {
    pub columns: Vec<Column>,
    /// The stamp of the last update or delete. The table can be read as it was at any time since.
    pub rewritten: i64,
    /// Rows that were streamed in and, by option, not stored.
    pub discarded: u64,
    pub dynamic: Option<Dynamic>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Column {
    /// In SQLite it is `c<id>`, of the table `t<object id>`.
    pub id: usize,
    pub name: String,
    pub ty: Ty,
    pub nullable: bool,
    pub comment: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<KeyPart>,
    /// It belongs to an Iceberg table.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub iceberg: bool,
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
}

impl Column {
    pub fn new(name: String, ty: Ty) -> Column {
        Column {
            id: 0,
            name,
            ty,
            nullable: true,
            comment: None,
            key: None,
            iceberg: false,
            attached: Attached::default(),
        }
    }
}

/// A column's place in the primary key.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct KeyPart {
    pub position: usize,
    pub rely: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Dynamic {
    pub text: String,
    /// The DML of `REFRESH USING` if `custom`, else the query.
    pub body: String,
    /// Parsing `body` would be most of what a small table's refresh costs.
    #[serde(skip)]
    pub parsed: Arc<OnceLock<Result<Statement>>>,
    pub custom: bool,
    pub sources: Vec<Source>,
    /// Source rows up to this stamp have been consumed.
    pub cursor: i64,
    pub data_ms: Option<i64>,
    pub attempted_ms: i64,
    pub failures: u32,
    pub suspended: bool,
    pub last_suspended_ms: Option<i64>,
}

/// A table as it was when something came to depend on it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Source {
    pub name: Name,
    pub id: i64,
    pub columns: usize,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct View {
    pub text: String,
    pub query: String,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Stream {
    pub source: Source,
    pub cursor: i64,
    /// When it was last consumed or seen to be empty.
    pub fresh_ms: i64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Pipe {
    /// The COPY statement. A table's default pipe has none.
    pub definition: Option<String>,
    pub target: Source,
    pub case_sensitive: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Task {
    pub condition: Option<String>,
    pub body: String,
    /// `None` while it is suspended.
    pub due_ms: Option<i64>,
    pub failures: u32,
}

impl Object {
    pub fn space(&self) -> Space {
        Space::of(self.noun())
    }

    /// Its kind as SQL spells it.
    pub fn noun(&self) -> &'static str {
        if self.dynamic().is_some() { "DYNAMIC TABLE" } else { (&self.kind).into() }
    }

    pub fn is_attachable(&self) -> bool {
        matches!(self.kind, Kind::MaskingPolicy(_) | Kind::RowAccessPolicy(_) | Kind::Tag)
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.property(key) == Some("TRUE")
    }

    pub fn is_not(&self, noun: &str) -> SqlError {
        let message = format_args!("Object found is of type '{}', not specified type '{noun}'.", self.noun());
        SqlError::compilation("002203", "42601", message)
    }

    pub fn table(&self) -> Result<&Table> {
        if let Kind::Table(table) = &self.kind { Ok(table) } else { Err(self.is_not("TABLE")) }
    }

    pub fn table_mut(&mut self) -> Result<&mut Table> {
        let wrong = self.is_not("TABLE");
        if let Kind::Table(table) = &mut self.kind { Ok(table) } else { Err(wrong) }
    }

    /// Those of a table or a view.
    pub fn columns(&self) -> Result<&[Column]> {
        if let Kind::View(view) = &self.kind { Ok(&view.columns) } else { Ok(&self.table()?.columns) }
    }

    pub fn column(&self, name: &str) -> Result<&Column> {
        self.columns()?
            .iter()
            .find(|column| column.name == name)
            .ok_or_else(|| SqlError::unknown_column(name))
    }

    pub fn column_mut(&mut self, name: &str) -> Result<&mut Column> {
        let wrong = self.is_not("TABLE");
        let (Kind::Table(Table { columns, .. }) | Kind::View(View { columns, .. })) = &mut self.kind else {
            return Err(wrong);
        };
        columns.iter_mut().find(|column| column.name == name).ok_or_else(|| SqlError::unknown_column(name))
    }

    pub fn dynamic(&self) -> Option<&Dynamic> {
        if let Kind::Table(table) = &self.kind { table.dynamic.as_ref() } else { None }
    }

    pub fn dynamic_mut(&mut self) -> Result<&mut Dynamic> {
        let wrong = self.is_not("DYNAMIC TABLE");
        self.table_mut()?.dynamic.as_mut().ok_or(wrong)
    }

    pub fn as_source(&self) -> Result<Source> {
        Ok(Source { name: self.name.clone(), id: self.id, columns: self.table()?.columns.len() })
    }
}

impl Table {
    pub fn position(&self, name: &str) -> Result<usize> {
        let found = self.columns.iter().position(|column| column.name == name);
        found.ok_or_else(|| SqlError::unknown_column(name))
    }
}

type Key = (Space, Name);

pub(crate) struct Catalog {
    objects: BTreeMap<Key, Arc<Object>>,
    /// What each change of the open transaction replaced.
    undo: Vec<(Key, Option<Arc<Object>>)>,
}

impl Catalog {
    pub fn load(db: &Connection) -> Result<Catalog> {
        let mut objects = BTreeMap::new();
        for object in db.prepare("SELECT json FROM objects")?.query_and_then([], from_json)? {
            let object: Object = object?;
            objects.insert((object.space(), object.name.clone()), Arc::new(object));
        }
        Ok(Catalog { objects, undo: Vec::new() })
    }

    pub fn get(&self, space: Space, name: &Name) -> Option<Arc<Object>> {
        self.objects.get(&(space, name.clone())).cloned()
    }

    /// The object that holds the account's own properties and grants.
    pub fn account(&self) -> Option<Arc<Object>> {
        self.get(Space::Account, &Name::default())
    }

    /// The table, unless it has been dropped or replaced.
    pub fn source(&self, source: &Source) -> Option<Arc<Object>> {
        self.get(Space::Relation, &source.name).filter(|table| table.id == source.id)
    }

    /// The objects of a space whose names start with `scope`, in the order of their names.
    pub fn within(&self, space: Space, scope: &Name) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let (from, scope) = (self.objects.range((space, scope.clone())..), scope.clone());
        from.take_while(move |(key, _)| key.0 == space && key.1.0.starts_with(&scope.0)).map(|entry| entry.1)
    }

    pub fn put(&mut self, db: &Connection, object: Object) -> Result<Arc<Object>> {
        let json = serde_json::to_string(&object)?;
        db.prepare_cached("REPLACE INTO objects VALUES (?, ?)")?.execute(params![object.id, json])?;
        let (key, object) = ((object.space(), object.name.clone()), Arc::new(object));
        self.undo.push((key.clone(), self.objects.insert(key, object.clone())));
        Ok(object)
    }

    pub fn remove(&mut self, db: &Connection, object: &Object) -> Result<()> {
        db.execute("DELETE FROM objects WHERE id = ?", [object.id])?;
        let key = (object.space(), object.name.clone());
        self.undo.push((key.clone(), self.objects.remove(&key)));
        Ok(())
    }

    pub fn savepoint(&self) -> usize {
        self.undo.len()
    }

    pub fn roll_back_to(&mut self, savepoint: usize) {
        for (key, before) in self.undo.drain(savepoint..).rev() {
            match before {
                Some(object) => self.objects.insert(key, object),
                None => self.objects.remove(&key),
            };
        }
    }

    pub fn commit(&mut self) {
        self.undo.clear();
    }
}
