//! Encoder and clients together, against the emulator over TLS.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use snowsink_emulator::{ACCOUNT, DATABASE, Emulator, Options, ROLE, SCHEMA, USER, WAREHOUSE};
use snowsink_snowflake::ndjson::{Encoder, MAX_BODY_BYTES};
use snowsink_snowflake::{
    Append, ChannelStatus, Connection, Credentials, Error, ObjectName, OpenOptions, Opened, PrivateKey,
    Remedy, Session,
};

const CHANNEL: &str = "CHANNEL_1";

struct Account {
    session: Session,
    connection: Connection,
    pipe: ObjectName,
    _running: (Emulator, tempfile::TempDir),
}

impl Account {
    async fn with_a_pipe() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options =
            Options { tls: true, commit_delay: Duration::from_millis(50), ..Options::new(folder.path()) };
        let emulator = Emulator::start(options).await.unwrap();
        let endpoint = emulator.endpoint().clone();
        let key = PrivateKey::parse(&endpoint.private_key_pem, None).unwrap();
        let connection = Connection {
            url: Some(endpoint.url),
            ca_pem: endpoint.ca_pem,
            role: Some(ROLE.to_lowercase()),
            warehouse: Some(WAREHOUSE.into()),
            ..Connection::new(ACCOUNT, USER, Credentials::KeyPair(key))
        };
        let session = Session::new(connection.clone()).unwrap();
        let pipe = ObjectName::new(DATABASE, SCHEMA, "odd/pipe \"é\"");
        let table = pipe.sibling("T");
        for statement in [
            format!(
                "CREATE TABLE {table} (__OFFSET NUMBER, B BINARY, Z TIMESTAMP_TZ, __SNOWFLAKE_TS_MS NUMBER)"
            ),
            format!(
                "CREATE PIPE {pipe} AS COPY INTO {table} FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) \
                 MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"
            ),
        ] {
            session.sql().execute(&statement).await.unwrap();
        }
        Self { session, connection, pipe, _running: (emulator, folder) }
    }

    async fn open(&self) -> Opened {
        self.session.streaming().open(&self.pipe, CHANNEL, OpenOptions::default()).await.unwrap()
    }

    async fn one_row(&self, continuation: &str) -> Append {
        let columns: [(&str, ArrayRef); 3] = [
            ("__OFFSET", Arc::new(Int64Array::from(vec![7]))),
            ("B", Arc::new(BinaryArray::from_iter_values([[0, 255]]))),
            ("Z", Arc::new(TimestampMicrosecondArray::from(vec![-1]).with_timezone("UTC"))),
        ];
        let mut encoder = Encoder::new(self.session.sql().binary_format().await.unwrap());
        let body = encoder.encode(&RecordBatch::try_from_iter(columns).unwrap(), 5).unwrap().remove(0);
        Append {
            body: body.bytes,
            uncompressed_len: body.uncompressed_len,
            continuation: continuation.into(),
            start_token: "v1 offset=7".into(),
            end_token: "v1 offset=7".into(),
        }
    }

    async fn append(&self, append: &Append) -> Result<String, Error> {
        self.session.streaming().append(&self.pipe, CHANNEL, append).await
    }

    async fn status(&self) -> Option<ChannelStatus> {
        self.session.streaming().statuses(&self.pipe, &[CHANNEL.into()]).await.unwrap().remove(CHANNEL)
    }
}

#[tokio::test]
async fn an_appended_row_commits_with_its_token_and_reads_back() {
    let account = Account::with_a_pipe().await;
    let opened = account.open().await;
    assert_eq!(opened.status.committed_token, None);
    account.append(&account.one_row(&opened.continuation).await).await.unwrap();
    let committed = async {
        while account.status().await.unwrap().committed_token.is_none() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), committed).await.unwrap();

    let status = account.open().await.status;
    assert_eq!((status.committed_token.as_deref(), status.rows_error_count), (Some("v1 offset=7"), 0));
    let rows =
        account.session.sql().execute(&format!("SELECT * FROM {}", account.pipe.sibling("T"))).await.unwrap();
    let expected = r#"{"__OFFSET":7,"B":"00ff","Z":"1969-12-31T23:59:59.999999Z","__SNOWFLAKE_TS_MS":5}"#;
    assert_eq!(rows.iter().map(|row| row.to_json()).collect::<Vec<_>>(), [expected]);

    for _ in 0..2 {
        account.session.streaming().drop_channel(&account.pipe, CHANNEL).await.unwrap();
    }
    assert_eq!(account.status().await, None);
}

#[tokio::test]
async fn the_emulators_refusals_get_their_remedies() {
    let account = Account::with_a_pipe().await;
    let append = account.one_row(&account.open().await.continuation).await;
    let too_large = Append { body: vec![0; MAX_BODY_BYTES + 1].into(), ..append.clone() };
    assert_eq!(account.append(&too_large).await.unwrap_err().remedy(), Remedy::TooLarge);

    account.open().await;
    assert_eq!(account.append(&append).await.unwrap_err().remedy(), Remedy::Fenced);

    let missing = account.pipe.sibling("MISSING");
    let error =
        account.session.streaming().open(&missing, CHANNEL, OpenOptions::default()).await.unwrap_err();
    assert_eq!(error.remedy(), Remedy::RepairObjects);

    for (connection, fix) in [
        (Connection { ca_pem: None, ..account.connection.clone() }, "set `ca_file`"),
        (Connection { role: Some("other".into()), ..account.connection.clone() }, "GRANT ROLE OTHER"),
    ] {
        let error = Session::new(connection).unwrap().streaming().ingest_url().await.unwrap_err();
        assert!(error.to_string().contains(fix), "{error}");
    }
}
