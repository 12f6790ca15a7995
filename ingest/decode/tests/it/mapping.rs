//! Each mapping rule of docs/types.md.

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::hash::MessageDigest;
use openssl::symm::{Cipher, decrypt_aead};

use crate::support::*;

const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const ENCRYPT: &str = "encrypt = 'aes-256-gcm', encrypt_key = 'passphrase'";

/// What a row with these fields beside its id holds beside its id.
fn mapped(settings: &str, fields: &str) -> String {
    let mut sink = Sink::new(settings);
    sink.insert(&format!(r#"{{"id":1,{fields}}}"#));
    sink.lines()[0].replace(" ID=1", "")[1..].trim().into()
}

#[test]
fn include_and_exclude_take_names_and_patterns() {
    let fields = r#""name":1,"SSN":2,"tmp_a":3,"not_tmp_":4"#;
    assert_eq!(mapped("exclude = ['ssn', '^tmp_']", fields), "NAME=1 NOT_TMP_=4");
    assert_eq!(
        mapped("include = ['id', '^n']\nexclude = ['name']\ncolumns.ssn.type = 'int'", fields),
        "NOT_TMP_=4"
    );
    assert!(Sink::new("exclude = ['id']").stop(ID, created(ID)).contains("left out"));
}

#[test]
fn a_rename_takes_the_key_along() {
    let mut sink = Sink::new("columns.order_id.from = 'id'");
    sink.push(ID, change("u", "null", ID));
    let batch = sink.finish();
    assert_eq!(lines(&batch), ["U ORDER_ID=1"]);
    assert_eq!(batch.shape.key, key_of(&["ORDER_ID"]));
    assert!(sink.refusal(ID, created(r#"{"id":1,"order_id":2}"#)).contains("would both be column"));
}

#[test]
fn a_path_reaches_into_objects_arrays_and_json_text() {
    let settings = "exclude = ['a']\ncolumns = { city.path = 'a|to|1|city', none.path = 'a|to|9', due = { path = 'a|due', type = 'date' } }";
    let document = r#"{"to":[{},{"city":"Lyon"}],"due":1}"#;
    for value in [document.into(), serde_json::to_string(document).unwrap()] {
        assert_eq!(mapped(settings, &format!(r#""a":{value}"#)), "CITY=Lyon DUE=1970-01-02");
    }

    let mut sink = Sink::new("columns.first.path = 'prices|0'");
    let insert = |prices| change("u", "null", &format!(r#"{{"id":1,"prices":{prices}}}"#));
    sink.push(ID, with_schema(&[("id", INT), ("prices", &array(&decimal(5, 2)))], &insert(r#"["bg=="]"#)));
    sink.push(ID, insert(r#"["__debezium_unavailable_value"]"#));
    assert_eq!(sink.lines(), ["U FIRST=1.10 ID=1 PRICES=[1.10]", r#"U ID=1 __UNCHANGED=["FIRST","PRICES"]"#]);
}

#[test]
fn constants_and_concatenations_add_columns() {
    assert_eq!(
        mapped("columns = { region.constant = 'eu', v = { constant = 2, cast = 'int' } }", r#""v":"old""#),
        "REGION=eu V=2"
    );
    let concat = "columns.full.concat = [{ path = 'first' }, { constant = '-' }, { path = 'last' }]";
    assert_eq!(mapped(concat, r#""first":"Ada","last":7"#), "FIRST=Ada FULL=Ada-7 LAST=7");
    assert_eq!(mapped(concat, r#""first":"Ada","last":null"#), "FIRST=Ada FULL=Ada-");
    assert_eq!(mapped(concat, r#""first":null"#), "");
}

#[test]
fn a_concatenation_of_a_changed_and_an_unchanged_field_never_keeps_its_old_value() {
    let mut sink = Sink::new("columns.both.concat = [{ path = 'title' }, { path = 'body' }]");
    let row = |title, body| format!(r#"{{"id":1,"title":"{title}","body":"{body}"}}"#);
    let after = row("new", "__debezium_unavailable_value");
    sink.push(ID, change("u", &row("old", "text"), &after));
    sink.push(ID, change("u", "null", &after));
    let batch = sink.finish();
    assert_eq!(
        lines(&batch),
        ["U BODY=text BOTH=newtext ID=1 TITLE=new", r#"U ID=1 TITLE=new __UNCHANGED=["BODY"]"#]
    );
    assert_eq!(batch.counts.lost_placeholders, 1);
}

#[test]
fn a_cast_converts_or_rescues() {
    for (rule, value, expected) in [
        ("cast = 'string'", "12", "V=12"),
        ("cast = 'int'", r#""12""#, "V=12"),
        ("cast = 'int'", "12.5", r#"__RESCUED={"V":12.5}"#),
        ("cast = 'float'", r#""1e3""#, "V=1000.0"),
        ("cast = 'decimal(9,2)'", r#""1234""#, "V=1234.00"),
        ("cast = 'bool'", r#""YES""#, "V=true"),
        ("cast = 'bool'", r#""maybe""#, r#"__RESCUED={"V":"maybe"}"#),
        ("cast = 'time'", r#""13:14:15""#, "V=13:14:15"),
        ("cast = 'date', format = '%d/%m/%Y'", r#""29/02/2024""#, "V=2024-02-29"),
        ("cast = 'date', format = '%Y%m%d'", "20240229", "V=2024-02-29"),
        ("cast = 'date', format = '%Y%m%d'", "0", r#"__RESCUED={"V":0}"#),
        ("cast = 'datetime', format = '%d.%m.%Y %H:%M'", r#""29.02.2024 13:14""#, "V=2024-02-29T13:14:00"),
        (
            "cast = 'timestamptz', format = '%F %R %z'",
            r#""2024-02-29 13:14 +0530""#,
            "V=2024-02-29T13:14:00.000000+05:30",
        ),
        ("type = 'timestamp_ms', cast = 'date'", "1709212455123", "V=2024-02-29"),
        ("type = 'date', cast = 'string', format = '%d %b %Y'", "19782", "V=29 Feb 2024"),
        ("cast = 'json'", r#""[1]""#, "V=[1]"),
    ] {
        assert_eq!(
            mapped(&format!("columns.v = {{ {rule} }}"), &format!(r#""v":{value}"#)),
            expected,
            "{rule}"
        );
    }
}

#[test]
fn a_hash_gives_the_standard_digest_and_leaves_null_alone() {
    let hashed = |method, value| mapped(&format!("columns.v.hash = '{method}'"), &format!(r#""v":{value}"#));
    assert_eq!(hashed("md5", r#""abc""#), "V=900150983cd24fb0d6963f7d28e17f72");
    assert_eq!(hashed("sha256", r#""abc""#), format!("V={SHA256_OF_ABC}"));
    assert!(hashed("sha512", r#""abc""#).starts_with("V=ddaf35a193617abacc417349ae204131"));
    assert_eq!(hashed("md5", "null"), "");
}

#[test]
fn an_encrypted_value_opens_as_documented_and_keeps_keyless_rows_matching() {
    let mut sink = Sink::new(&format!("columns.v = {{ {ENCRYPT} }}"));
    sink.push("", created(r#"{"v":"abc"}"#));
    sink.push("", change("u", r#"{"v":"abc"}"#, r#"{"v":"abd"}"#));
    let rows = sink.rows();
    assert!(
        rows[0]["V"] != rows[1]["V"]
            && rows[0]["__HASH"] == rows[1]["__HASH"]
            && rows[1]["__HASH"] != rows[2]["__HASH"]
    );

    let mut key = [0; 32];
    openssl::pkcs5::pbkdf2_hmac(b"passphrase", b"snowsink-v1", 100_000, MessageDigest::sha256(), &mut key)
        .unwrap();
    let sealed = BASE64_STANDARD.decode(&rows[0]["V"]).unwrap();
    let (body, tag) = sealed[13..].split_at(3);
    assert_eq!(sealed[0], 1);
    assert_eq!(
        decrypt_aead(Cipher::aes_256_gcm(), &key, Some(&sealed[1..13]), &[], body, tag).unwrap(),
        b"abc"
    );
    assert!(!format!("{:?}", options(&format!("columns.v = {{ {ENCRYPT} }}"))).contains("\"passphrase\""));
}

#[test]
fn a_masked_value_shows_nowhere() {
    let settings = format!(
        "before_image = true\nexclude = ['gone']\n[columns]\nhashed = {{ hash = 'sha256', type = 'date' }}\n\
         sealed = {{ {ENCRYPT} }}\ninner = {{ path = 'outer|ssn', hash = 'md5' }}"
    );
    let row = |gone| {
        format!(
            r#"{{"id":1,"GONE":"{gone}","Hashed":"secret","sealed":"secret","outer":{{"ssn":"secret"}}}}"#
        )
    };
    let mut sink = Sink::new(&settings);
    sink.push(ID, change("u", &row("secret"), &row("secret")));
    sink.push(ID, change("d", &row("secret too"), "null"));
    let batch = sink.finish();
    let rows = rows(&batch.rows);
    assert!(options(&settings).masks_columns() && rows[0].contains_key("BEFORE_DATA"));
    assert_eq!(column_types(&batch), "HASHED VARCHAR, SEALED VARCHAR, INNER VARCHAR, ID NUMBER(38,0)");
    assert!(!format!("{rows:?} {:?}", batch.warnings).contains("secret"), "{rows:?}");
    assert_eq!(rows[0]["__HASH"], rows[1]["__HASH"], "an excluded value is no part of the hash");

    let hash = |settings, value| {
        let mut sink = Sink::new(settings);
        sink.insert(&format!(r#"{{"id":1,"v":"{value}"}}"#));
        sink.rows()[0]["__HASH"].clone()
    };
    assert_eq!(hash("columns.v.hash = 'sha256'", "abc"), hash("", SHA256_OF_ABC));
}

#[test]
fn a_masked_field_that_may_have_been_renamed_stops_the_table_until_its_new_name_has_a_rule() {
    let record = |field: &str| {
        let row = format!(r#"{{"id":1,"{field}":"secret"}}"#);
        with_schema(&[("id", INT), (field, r#""type":"string""#)], &created(&row))
    };
    let after_email = |settings: &str, restarts: bool| {
        let mut sink = Sink::new(settings);
        sink.push(ID, record("email"));
        let known = sink.finish().shape.columns.clone();
        if restarts {
            sink.restart(&known);
        }
        sink
    };
    let masks = [
        "email.hash = 'md5'",
        "d = { from = 'email', hash = 'md5' }",
        "d = { path = 'email|a', hash = 'md5' }",
    ];
    for (mask, restarts) in masks.into_iter().flat_map(|mask| [(mask, false), (mask, true)]) {
        let mut sink = after_email(&format!("columns.{mask}"), restarts);
        assert!(sink.stop(ID, record("mail")).contains("`email` has gone and `mail` is new"), "{mask}");
        // A drop alone hides nothing.
        assert_eq!(sink.push(ID, with_schema(&[("id", INT)], &created(ID))), 1);
    }
    for (rule, lands) in
        [("columns.mail.hash = 'md5'", false), ("exclude = ['mail']", false), ("columns.mail = {}", true)]
    {
        let mut sink = after_email(&format!("columns.email.hash = 'md5'\n{rule}"), true);
        sink.push(ID, record("mail"));
        assert_eq!(sink.lines()[0].contains("secret"), lands, "{rule}");
    }
    // A mask among the defaults is no concern of a table that never had the field.
    assert_eq!(after_email("columns.ssn.hash = 'md5'", true).push(ID, record("mail")), 1);
}

#[test]
fn a_rule_for_a_field_that_is_not_there_is_reported() {
    let mut sink = Sink::new("columns.emial.hash = 'md5'");
    sink.push(ID, with_schema(&[("id", INT)], &created(ID)));
    assert!(sink.finish().warnings[0].contains("`emial`"));
}

#[test]
fn a_required_field_must_have_a_value() {
    let mut sink = Sink::new("columns.v.required = true");
    for row in [ID, r#"{"id":1,"v":null}"#] {
        assert_eq!(sink.refusal(ID, created(row)), "`v` is required, and is null or missing");
    }
    assert_eq!(sink.insert(r#"{"id":1,"v":0}"#), 1);
}

#[test]
fn a_mapped_column_can_be_in_the_key() {
    let mut sink = Sink::new("key = ['id']\ncolumns.region = { constant = 'eu', key = true }");
    sink.push(ID, change("u", "null", ID));
    assert_eq!(sink.finish().shape.key, key_of(&["ID", "REGION"]));
}

#[test]
fn filters_compare_by_value() {
    let kept = |filter: &str, values: &[&str]| -> Vec<usize> {
        let mut sink = Sink::new(&format!("filters = [{{ {filter} }}]\ncolumns.at.type = 'timestamptz'"));
        values.iter().map(|value| sink.insert(&format!(r#"{{"id":1,{value}}}"#))).collect()
    };
    let values = [r#""v":"paid""#, r#""v":2.0"#, r#""v":"2.0""#, r#""v":null"#];
    assert_eq!(kept("field = 'v', equal = 'paid'", &values), [1, 0, 0, 0]);
    assert_eq!(kept("field = 'v', not_equal = 'paid'", &values), [0, 1, 1, 1]);
    assert_eq!(kept("field = 'v', in = ['paid', 2]", &values), [1, 1, 0, 0]);
    assert_eq!(kept("field = 'v', not_in = ['paid', 2]", &values), [0, 0, 1, 1]);
    assert_eq!(kept("field = 'v|ok', equal = true", &[r#""v":{"ok":true}"#, r#""v":{}"#]), [1, 0]);
    assert_eq!(
        kept("field = 'at', equal = '1970-01-01T01:00:00+01:00'", &[r#""at":0"#, r#""at":1"#]),
        [1, 0]
    );
}

#[test]
fn a_row_that_an_update_moves_out_of_a_filter_is_deleted() {
    let (inside, outside) = (r#"{"id":1,"land":"fr"}"#, r#"{"id":1,"land":"us"}"#);
    for (key, op, before, after, expected) in [
        (ID, "u", inside, outside, vec!["D ID=1 LAND=fr"]),
        (ID, "u", outside, inside, vec!["U ID=1 LAND=fr"]),
        (ID, "u", outside, outside, vec![]),
        (ID, "u", "null", outside, vec!["D ID=1"]),
        (ID, "d", outside, "null", vec![]),
        (ID, "d", r#"{"id":1,"land":""}"#, "null", vec!["D ID=1"]),
        ("", "u", inside, outside, vec!["D ID=1 LAND=fr"]),
        ("", "u", outside, inside, vec!["C ID=1 LAND=fr"]),
    ] {
        let mut sink = Sink::new("filters = [{ field = 'land', equal = 'fr' }]");
        sink.push(key, change(op, before, after));
        let batch = sink.finish();
        assert_eq!(lines(&batch), expected, "{op} {before} {after}");
        assert_eq!(batch.counts.filtered, u64::from(expected.is_empty()));
    }
}

#[test]
fn contradictory_settings_are_refused() {
    for (settings, why) in [
        ("columns.v = { from = 'a', constant = 1 }", "only one of"),
        ("columns.v = { hash = 'md5', cast = 'int' }", "cannot be cast"),
        ("columns.v.encrypt = 'aes-256-gcm'", "needs an `encrypt_key`"),
        (&format!("columns.v = {{ {ENCRYPT}, key = true }}"), "cannot be encrypted"),
        ("columns.v = { cast = 'date', format = '%!' }", "no strftime pattern"),
        ("columns.v.path = 'a|*'", "not supported"),
        ("columns = { v.required = true, V.required = true }", "the same column"),
        ("exclude = ['^(']", "no regular expression"),
        ("exclude = ['secret_*']", "begins with `^`"),
        ("key = ['a']\nexclude = ['A']", "cannot be excluded"),
        ("filters = [{ field = 'a' }]", "exactly one of"),
        ("unavailable_value_placeholder = 'hex:5'", "pairs of digits"),
    ] {
        let error = options(settings).validate().unwrap_err().to_string();
        assert!(error.contains(why), "{settings}: {error}");
    }
}
