//! libzstd reads back whatever the row compressor makes of any text, with any anchors.
#![no_main]

// The module is private to its crate.
#[path = "../../ingest/snowflake/src/ndjson/row_zstd/mod.rs"]
mod row_zstd;

use row_zstd::{Anchor, Block, Compressor, MAX_BLOCK_BYTES, PADDING};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let &[copies, block_size, gap, ref data @ ..] = data else { return };
    let mut text = data[..data.len().min(MAX_BLOCK_BYTES)].repeat(1 + usize::from(copies % 8));
    let (len, block_len) = (text.len(), 1 + usize::from(block_size).pow(2));
    text.resize(len + PADDING, gap);

    let (mut compressor, mut frame) = (Compressor::new(), Vec::new());
    compressor.begin(&mut frame);
    for start in (0..len).step_by(block_len) {
        let range = start..len.min(start + block_len);
        let anchor = |at: usize| Anchor {
            at: at as u32,
            column: (text[at] % 4).into(),
            text_len: (range.end - at).min(text[at].into()) as u16,
        };
        let anchors: Vec<_> = range.clone().step_by(1 + usize::from(gap)).map(anchor).collect();
        compressor.add(Block { text: &text, range, anchors: &anchors }, &mut frame);
    }
    compressor.end(&mut frame);
    assert!(zstd::decode_all(&frame[..]).expect("a valid frame") == text[..len]);
});
