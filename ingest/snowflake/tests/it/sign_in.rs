use std::io::Write;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use snowsink_snowflake::{
    ClientCredentials, Connection, Credentials, Error, OpenOptions, Opened, Remedy, Secret, Session,
};

use crate::scripted::{HOST, KEY, OPENED, Server, TOKEN, pipe};

async fn open(session: &Session) -> Result<Opened, Error> {
    session.streaming().open(&pipe(), "C", OpenOptions::default()).await
}

fn oauth(provider: &Server) -> Credentials {
    Credentials::OAuth(ClientCredentials {
        token_url: format!("{}/token", provider.url),
        client_id: "client".into(),
        client_secret: Secret::new("hunter2\n"),
        scope: None,
    })
}

#[tokio::test]
async fn a_jwt_finds_the_host_and_buys_one_token_for_the_role() {
    let replies =
        [(200, r#"{"hostname":"127.0.0.1"}"#), (200, r#"{"token":"scoped-token"}"#), OPENED, OPENED, OPENED];
    let server = Server::start(&replies).await;
    let session = Session::new(Connection { role: Some("ingest".into()), ..server.connection() }).unwrap();
    tokio::try_join!(open(&session), open(&session), open(&session)).unwrap();

    let [host, token, opened, _, _] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(host.header("authorization").split('.').nth(1).unwrap()).unwrap();
    let claims: serde_json::Value = serde_json::from_slice(&claims).unwrap();
    assert_eq!(claims["sub"], "MYORG-MY_ACCT.SINK");
    assert_eq!(claims["iss"], format!("MYORG-MY_ACCT.SINK.{}", KEY.fingerprint()));
    assert_eq!(token.form()["scope"], "127.0.0.1 session:role:INGEST");
    assert_eq!(opened.header("authorization"), "Bearer scoped-token");
    assert_eq!(opened.header("accept"), "application/json");
}

#[tokio::test]
async fn underscores_in_the_ingest_host_become_hyphens() {
    let server = Server::start(&[(200, "my_acct.ingest.example\n"), TOKEN]).await;
    let url = server.session().streaming().ingest_url().await.unwrap();
    assert_eq!(url, server.url.replace("127.0.0.1", "my-acct.ingest.example"));
    assert_eq!(server.requests()[1].form()["scope"], "my-acct.ingest.example");
}

#[tokio::test]
async fn a_token_that_has_run_out_is_replaced_before_it_is_used() {
    let spent = (200, r#"{"access_token":"first","expires_in":0}"#);
    let server = Server::start(&[HOST, spent, OPENED, HOST, TOKEN, OPENED]).await;
    let session = server.session();
    open(&session).await.unwrap();
    open(&session).await.unwrap();
    assert_eq!(server.requests()[5].header("authorization"), "Bearer scoped-token");
}

#[tokio::test]
async fn a_refused_token_is_replaced_once() {
    let server = Server::start(&[HOST, (200, "stale"), (401, ""), HOST, TOKEN, OPENED]).await;
    let session = server.session();
    open(&session).await.unwrap();

    [(401, ""), HOST, TOKEN, (401, "")].into_iter().for_each(|(status, body)| server.then(status, body));
    assert_eq!(open(&session).await.unwrap_err().remedy(), Remedy::Fatal);
    assert_eq!(server.requests().len(), 10);
}

#[tokio::test]
async fn a_failed_sign_in_says_the_fix() {
    let bad_jwt = (401, r#"{"code":"390144","message":"JWT token is invalid."}"#);
    let no_role = (401, r#"{"code":"390186","message":"Role is not granted."}"#);
    for (replies, fix) in [
        (&[bad_jwt, bad_jwt][..], KEY.fingerprint().as_str()),
        (&[HOST, no_role, no_role], "GRANT ROLE INGEST TO USER sink"),
        (&[(404, "<html>Not here</html>")], "Not Found (HTTP 404); no account answers at"),
    ] {
        let server = Server::start(replies).await;
        let session =
            Session::new(Connection { role: Some("ingest".into()), ..server.connection() }).unwrap();
        let error = open(&session).await.unwrap_err();
        assert_eq!(error.remedy(), Remedy::Fatal);
        assert!(error.to_string().contains(fix), "{error}");
    }
}

#[tokio::test]
async fn a_404_from_an_account_that_has_answered_before_is_transient() {
    let server = Server::start(&[HOST, (404, "")]).await;
    assert_eq!(open(&server.session()).await.unwrap_err().remedy(), Remedy::Retry);
}

#[tokio::test]
async fn an_access_token_is_exchanged_for_a_scoped_one() {
    let server = Server::start(&[HOST, TOKEN, OPENED]).await;
    let credentials = Credentials::AccessToken(Secret::new("pat\r\n"));
    open(&Session::new(Connection { credentials, ..server.connection() }).unwrap()).await.unwrap();

    let requests = server.requests();
    assert_eq!(requests[0].header("authorization"), "Bearer pat");
    assert_eq!(requests[0].header("x-snowflake-authorization-token-type"), "PROGRAMMATIC_ACCESS_TOKEN");
    let exchange = requests[1].form();
    assert_eq!(
        [&exchange["subject_token"], &exchange["subject_token_type"]],
        ["pat", "programmatic_access_token"]
    );
}

#[tokio::test]
async fn client_credentials_go_in_the_header_or_failing_that_in_the_form() {
    let granted = (200, r#"{"access_token":"from-provider","expires_in":3600}"#);
    let provider = Server::start(&[(401, r#"{"error":"invalid_client"}"#), granted]).await;
    let server = Server::start(&[HOST, TOKEN, OPENED]).await;
    let connection =
        Connection { credentials: oauth(&provider), role: Some("ingest".into()), ..server.connection() };
    open(&Session::new(connection).unwrap()).await.unwrap();

    let asked = provider.requests();
    assert_eq!(asked[0].header("authorization"), "Basic Y2xpZW50Omh1bnRlcjI=");
    assert_eq!(
        [&asked[1].form()["client_secret"], &asked[1].form()["scope"]],
        ["hunter2", "session:role:INGEST"]
    );
    assert_eq!(server.requests()[0].header("authorization"), "Bearer from-provider");
    assert_eq!(server.requests()[1].form()["subject_token"], "from-provider");
}

#[tokio::test]
async fn a_reply_is_bounded_before_and_after_decompression() {
    let long = vec![b'a'; (1 << 20) + 1];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&long).unwrap();
    for body in [long, gzip.finish().unwrap()] {
        let server = Server::start(&[]).await;
        for credentials in [oauth(&server), server.connection().credentials] {
            server.then(200, body.clone());
            let session = Session::new(Connection { credentials, ..server.connection() }).unwrap();
            assert_eq!(open(&session).await.unwrap_err().message(), "the reply is more than 1048576 bytes");
        }
    }
}

#[tokio::test]
async fn secrets_stay_out_of_errors_and_debug_output() {
    let refused = (400, r#"{"error":"invalid_client","error_description":"Unknown client"}"#);
    let provider = Server::start(&[refused, refused]).await;
    let connection = Connection { credentials: oauth(&provider), ..provider.connection() };
    let error = open(&Session::new(connection.clone()).unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("identity provider: Unknown client"), "{error}");

    let proxied = Connection { proxy: Some("http://me:hunter2@".into()), ..connection };
    let bad_proxy = Session::new(proxied.clone()).err().unwrap();
    assert!(!format!("{error:?} {bad_proxy:?} {proxied:?} {:?}", proxied.credentials).contains("hunter2"));
}

#[tokio::test]
async fn a_configured_proxy_carries_every_request() {
    let (proxy, server) = (Server::start(&[HOST, TOKEN, OPENED]).await, Server::start(&[]).await);
    let connection =
        Connection { proxy: Some(proxy.url.replace("://", "://me:secret@")), ..server.connection() };
    open(&Session::new(connection).unwrap()).await.unwrap();

    assert!(server.requests().is_empty());
    for request in proxy.requests() {
        assert!(request.uri.to_string().starts_with(&server.url));
        assert_eq!(request.header("proxy-authorization"), "Basic bWU6c2VjcmV0");
    }
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_before_any_request() {
    let good = Server::start(&[]).await.connection();
    for (connection, fix) in [
        (Connection { url: Some("ftp://127.0.0.1".into()), ..good.clone() }, "`url` is not a URL"),
        (Connection { proxy: Some("socks5://127.0.0.1".into()), ..good.clone() }, "`proxy` is not a URL"),
        (
            Connection { ca_pem: Some(b"no certificate".into()), ..good.clone() },
            "`ca_file` holds no certificate",
        ),
        (Connection { role: Some("\"Data Team\"".into()), ..good.clone() }, "DEFAULT_ROLE"),
        (Connection { user: " ".into(), ..good.clone() }, "LOGIN_NAME"),
    ] {
        let error = Session::new(connection).err().unwrap().to_string();
        assert!(error.contains(fix), "{error}");
    }
}
