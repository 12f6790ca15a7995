use snowsink_snowflake::{Append, ChannelStatus, ObjectName, OpenOptions, Remedy};

use crate::scripted::{HOST, OPENED, Server, TOKEN, pipe};

fn append() -> Append {
    Append {
        body: "frame".into(),
        uncompressed_len: 99,
        continuation: "a+b/c=".into(),
        start_token: "v1 offset=1&x".into(),
        end_token: "v1 offset=2#é".into(),
    }
}

#[tokio::test]
async fn each_refusal_has_its_remedy() {
    use Remedy::*;
    for (status, body, remedy) in [
        (408, "", Reopen),
        (429, r#"{"code":"390701"}"#, Retry),
        (502, "<html>Bad gateway</html>", Reopen),
        (400, r#"{"code":"ERR_GENERAL_EXCEPTION_RETRY_REQUEST"}"#, Reopen),
        (400, r#"{"code":"STALE_CONTINUATION_TOKEN_SEQUENCER","message":"stale"}"#, Fenced),
        (400, r#"{"code":400,"error_code":"STALE_CONTINUATION_TOKEN_SEQUENCER"}"#, Fenced),
        (400, r#""STALE_CONTINUATION_TOKEN_SEQUENCER: reopen""#, Fenced),
        (409, r#"{"code":"ERR_CHANNEL_HAS_UNCOMMITTED_DATA"}"#, RetryOpen),
        (409, "ERR_OPEN_CHANNEL_IN_PROGRESS", RetryOpen),
        (409, r#"{"code":"SOMETHING_NEW"}"#, Reopen),
        (400, r#"{"code":"ERR_CHANNEL_MUST_BE_REOPENED_DUE_TO_ROW_SEQ_GAP"}"#, Reopen),
        (400, r#"{"code":"ERR_CHANNEL_HAS_INVALID_CLIENT_SEQUENCER"}"#, Reopen),
        (400, r#"{"code":"STALE_PIPE_CACHE"}"#, Reopen),
        (403, r#"{"code":"ERR_CHANNEL_DOES_NOT_EXIST_OR_NOT_AUTHORIZED"}"#, Reopen),
        (404, "", Reopen),
        (410, "", Reopen),
        (404, r#"{"code":"ERR_PIPE_DOES_NOT_EXIST_OR_NOT_AUTHORIZED"}"#, RepairObjects),
        (400, r#"{"code":"ERR_TABLE_DOES_NOT_EXIST_NOT_AUTHORIZED"}"#, RepairObjects),
        (409, r#"{"code":"ERR_PIPE_IN_INVALID_STATE"}"#, RepairObjects),
        (409, r#"{"code":"ERR_CHANNEL_SCHEMA_EVOLUTION_FAILED"}"#, RepairObjects),
        (413, "", TooLarge),
        (400, r#"{"code":"SOMETHING_NEW"}"#, Fatal),
        (200, r#"{"status_code":26,"next_continuation_token":"c2"}"#, Reopen),
        (200, "", Reopen),
    ] {
        let server = Server::start(&[HOST, TOKEN, (status, body)]).await;
        let error = server.session().streaming().append(&pipe(), "C", &append()).await.unwrap_err();
        assert_eq!((error.remedy(), server.requests().len()), (remedy, 3), "{status} {body}: {error}");
    }
}

#[tokio::test]
async fn names_and_tokens_reach_the_server_as_they_are() {
    let server =
        Server::start(&[HOST, TOKEN, (200, r#"{"next_continuation_token":"c2","status_code":0}"#)]).await;
    let (pipe, append) = (ObjectName::new("DB", "..", "a/b?\""), append());
    assert_eq!(server.session().streaming().append(&pipe, "C/1", &append).await.unwrap(), "c2");

    let request = &server.requests()[2];
    let path =
        "/v2/streaming/data/databases/DB/schemas/%22%2E%2E%22/pipes/%22a%2Fb%3F%22%22%22/channels/C%2F1/rows";
    assert_eq!(request.uri.path(), path);
    let sent =
        ["continuationToken", "startOffsetToken", "endOffsetToken"].map(|key| request.query()[key].clone());
    assert_eq!(sent, [append.continuation, append.start_token, append.end_token]);
    assert_eq!((request.header("content-encoding"), &request.body), ("zstd", &append.body));
}

#[tokio::test]
async fn an_append_sent_again_with_a_new_token_keeps_its_request_id() {
    let server =
        Server::start(&[HOST, TOKEN, (401, ""), HOST, TOKEN, (200, r#"{"next_continuation_token":"c2"}"#)])
            .await;
    server.session().streaming().append(&pipe(), "C", &append()).await.unwrap();
    let [first, second] = [2, 5].map(|index| server.requests()[index].query());
    assert_eq!(first["requestId"], second["requestId"]);
    assert_eq!([&first["retryCount"], &second["retryCount"]], ["0", "1"]);
}

#[tokio::test]
async fn after_a_failover_the_host_is_found_again() {
    let server = Server::start(&[HOST, TOKEN, (410, ""), HOST, TOKEN, OPENED]).await;
    let client = server.session().streaming();
    client.append(&pipe(), "C", &append()).await.unwrap_err();
    client.open(&pipe(), "C", OpenOptions::default()).await.unwrap();
    assert_eq!(server.requests()[3].uri.path(), "/v2/streaming/hostname");
}

#[tokio::test]
async fn a_200_is_no_open_without_a_healthy_status() {
    let invalid = r#"{"next_continuation_token":"c","channel_status":{"channel_status_code":"ERR_PIPE_IN_INVALID_STATE"}}"#;
    for (body, remedy) in
        [(invalid, Remedy::RepairObjects), (r#"{"next_continuation_token":"c"}"#, Remedy::Retry)]
    {
        let server = Server::start(&[HOST, TOKEN, (200, body)]).await;
        let opened = server.session().streaming().open(&pipe(), "C", OpenOptions::default()).await;
        assert_eq!(opened.unwrap_err().remedy(), remedy);
    }
}

#[tokio::test]
async fn many_statuses_come_in_several_requests_under_the_names_as_given() {
    let first = r#"{"channel_statuses":{"C0":{"channel_status_code":"ACTIVE","last_committed_offset_token":"7","rows_errors":3}}}"#;
    let second = r#"{"channel_statuses":{"C149":{"channel_status_code":"NEW_CODE","last_committed_offset_token":null}}}"#;
    let server = Server::start(&[HOST, TOKEN, (200, first), (200, second)]).await;
    let names: Vec<String> = (0..150).map(|index| format!("c{index}")).collect();
    let statuses = server.session().streaming().statuses(&pipe(), &names).await.unwrap();

    assert_eq!(statuses.len(), 2);
    let healthy = ChannelStatus {
        code: "ACTIVE".into(),
        committed_token: Some("7".into()),
        rows_error_count: 3,
        ..Default::default()
    };
    assert_eq!((&statuses["c0"], statuses["c0"].remedy()), (&healthy, None));
    assert_eq!((&statuses["c149"].committed_token, statuses["c149"].remedy()), (&None, Some(Remedy::Reopen)));
    assert_eq!(server.requests()[3].json()["channel_names"][0], "C100");
}

#[tokio::test]
async fn a_channel_that_is_gone_counts_as_dropped() {
    let server =
        Server::start(&[HOST, TOKEN, (400, r#"{"code":"ERR_CHANNEL_NO_LONGER_EXISTS"}"#), (503, "")]).await;
    let client = server.session().streaming();
    client.drop_channel(&pipe(), "C").await.unwrap();
    assert_eq!(client.drop_channel(&pipe(), "C").await.unwrap_err().remedy(), Remedy::Retry);
    assert_eq!(server.requests()[2].method, "DELETE");
}
