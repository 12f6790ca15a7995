//! The input of the benchmarks, and the decoding loop that they share.

pub mod shapes;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use snowsink_decode::{Decoder, Origin, Record, Registered, Schemas};

/// About 3 MB of NDJSON.
pub const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Deserialize, Clone)]
pub struct Event<T = String> {
    pub ts: i64,
    #[serde(alias = "key_base64")]
    pub key: Option<T>,
    #[serde(alias = "payload_base64")]
    pub payload: Option<T>,
}

/// The 20,000 events of `tests/corpus/pg-orders-bench`, as captured.
pub fn orders_with_schemas() -> Vec<Event> {
    events_of("events.jsonl.zst")
}

/// The same events as Confluent's `AvroConverter` writes them, and their schemas by id.
pub fn orders_as_avro() -> (Vec<Event<Vec<u8>>>, BTreeMap<u32, String>) {
    let bytes = |text: String| STANDARD.decode(text).expect("the corpus is base64");
    let binary =
        |event: Event| Event { ts: event.ts, key: event.key.map(bytes), payload: event.payload.map(bytes) };
    let schemas = serde_json::from_reader(corpus_file("avro-schemas.json")).expect("schemas by id");
    (events_of("events-avro.jsonl.zst").into_iter().map(binary).collect(), schemas)
}

fn corpus_file(name: &str) -> File {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/corpus/pg-orders-bench");
    File::open(folder.join(name)).expect("the corpus is part of the checkout")
}

fn events_of(dump: &str) -> Vec<Event> {
    let dump = zstd::decode_all(corpus_file(dump)).expect("the corpus is zstd");
    serde_json::Deserializer::from_slice(&dump)
        .into_iter()
        .collect::<Result<_, _>>()
        .expect("the corpus is a dump")
}

/// The same events as `schemas.enable=false` writes them: each message's `payload`, byte for byte.
pub fn without_schemas(events: &[Event]) -> Vec<Event> {
    #[derive(Deserialize)]
    struct Message<'a> {
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    let bare = |text: &String| {
        serde_json::from_str::<Message>(text).expect("a message has a payload").payload.to_string()
    };
    let strip = |event: &Event| Event {
        ts: event.ts,
        key: event.key.as_ref().map(bare),
        payload: event.payload.as_ref().map(bare),
    };
    events.iter().map(strip).collect()
}

pub fn decoder() -> Decoder {
    avro_decoder(&BTreeMap::new())
}

pub fn avro_decoder(by_id: &BTreeMap<u32, String>) -> Decoder {
    let schemas = Schemas::default();
    for (id, schema) in by_id {
        schemas.insert(*id, Registered::new("AVRO", schema));
    }
    let origin = Origin { topic: "shop.public.orders".into(), ..Origin::default() };
    Decoder::new(Arc::default(), origin, &[], schemas)
}

/// Decodes keys and values as a worker does, and hands over each batch as it fills.
pub fn decode(decoder: &mut Decoder, events: &[Event<impl AsRef<[u8]>>], mut take: impl FnMut(RecordBatch)) {
    for (offset, event) in (0..).zip(events) {
        let record = Record {
            offset,
            timestamp_ms: Some(event.ts),
            key: event.key.as_ref().map(AsRef::as_ref),
            value: event.payload.as_ref().map(AsRef::as_ref),
            headers: &(),
        };
        let upcoming = events.get(offset as usize + 1).and_then(|next| next.payload.as_ref());
        decoder.prefetch(upcoming.map_or(&[], AsRef::as_ref));
        decoder.push(&record).expect("the corpus decodes");
        if decoder.rows() >= BATCH_ROWS || decoder.bytes() >= BATCH_BYTES {
            take(decoder.finish().rows);
        }
    }
    take(decoder.finish().rows);
}
