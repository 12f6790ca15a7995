//! The entry point: one user's session, from which the SQL and streaming clients are made.

use std::sync::Arc;

use crate::connection::Connection;
use crate::error::Error;
use crate::sign_in::Authenticator;
use crate::sql::SqlClient;
use crate::streaming::StreamingClient;

/// Its clones and clients share connections and tokens.
#[derive(Clone)]
pub struct Session(Arc<Authenticator>);

impl Session {
    /// Checks the settings. Nothing is sent before the first call of a client.
    pub fn new(connection: Connection) -> Result<Self, Error> {
        Ok(Self(Arc::new(Authenticator::new(connection)?)))
    }

    pub fn streaming(&self) -> StreamingClient {
        StreamingClient { auth: self.0.clone() }
    }

    pub fn sql(&self) -> SqlClient {
        SqlClient { auth: self.0.clone(), warehouse: self.0.connection.warehouse.clone() }
    }
}
