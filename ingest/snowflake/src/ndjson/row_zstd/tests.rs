use fastrand::Rng;

use super::*;

/// Runs of noise over an alphabet of any size, and copies of any length from any distance.
fn any_text(rng: &mut Rng, len: usize) -> Vec<u8> {
    let (mut text, longest) = (Vec::new(), [3, 6, 9, 18][rng.usize(..4)]);
    let (mut highest, copies) = (rng.u8(..), rng.u8(..=4));
    while text.len() < len {
        let bits = rng.u32(..longest);
        let count = rng.usize(1..=1 << bits);
        if rng.u16(..2000) == 0 {
            highest = [0, 1, b',', 255][rng.usize(..4)];
        }
        if !text.is_empty() && rng.u8(..4) < copies {
            let distance = 1 + (rng.usize(..text.len()) >> rng.u32(..16));
            (0..count).for_each(|_| text.push(text[text.len() - distance]));
        } else {
            text.extend((0..count).map(|_| rng.u8(..=highest)));
        }
    }
    text.truncate(len);
    text
}

/// Anchors are only hints, so any will do.
fn any_anchors(rng: &mut Rng, range: Range<usize>) -> Vec<Anchor> {
    let (mut anchors, mut at, widest) = (Vec::new(), range.start, [2, 20, 200, 100_000][rng.usize(..4)]);
    while at < range.end {
        let gap = rng.usize(1..=widest).min(range.end - at);
        let text_len = if rng.bool() { rng.usize(..=gap) as u16 } else { 0 };
        anchors.push(Anchor { at: at as u32, column: rng.u16(..) >> rng.u32(..16), text_len });
        at += gap;
    }
    anchors
}

fn add_text(compressor: &mut Compressor, text: &[u8], rng: &mut Rng, frame: &mut Vec<u8>) {
    let mut start = 0;
    // What follows the text repeats it, to tempt a match over the end.
    let padded: Vec<u8> =
        text.iter().chain(text).chain(&[0; PADDING]).take(text.len() + PADDING).copied().collect();
    while start < text.len() {
        let len = [rng.usize(..300), rng.usize(..20_000), MAX_BLOCK_BYTES][rng.usize(..3)];
        let range = start..text.len().min(start + len);
        let (anchors, before) = (&any_anchors(rng, range.clone()), frame.len());
        compressor.add(Block { text: &padded[..range.end + PADDING], range: range.clone(), anchors }, frame);
        assert!(frame.len() - before <= range.len() + 3);
        start = range.end;
    }
}

/// `SNOWSINK_ZSTD_SEEDS` sets how many frames are tried.
#[test]
fn libzstd_reads_any_text_back() {
    let seeds = std::env::var("SNOWSINK_ZSTD_SEEDS").map_or(120, |seeds| seeds.parse().unwrap());
    let mut compressor = Compressor::new();
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let (mut frame, mut whole) = (Vec::new(), Vec::new());
        compressor.begin(&mut frame);
        for _ in 0..rng.usize(1..=2) {
            let len = if seed % 500 == 7 { MAX_TEXT_BYTES } else { rng.usize(..400_000) >> rng.u32(..8) };
            let text = any_text(rng, len);
            add_text(&mut compressor, &text, rng, &mut frame);
            compressor.forget_text();
            whole.extend(text);
        }
        compressor.end(&mut frame);
        assert!(zstd::decode_all(&frame[..]).is_ok_and(|read| read == whole), "seed {seed}");
    }
}

#[test]
fn codes_serve_a_later_block_that_is_nothing_like_theirs() {
    let rng = &mut Rng::with_seed(1);
    let mut text: Vec<u8> = (0..MAX_BLOCK_BYTES).map(|_| rng.u8(b'0'..=b'1')).collect();
    text.extend((0..MAX_BLOCK_BYTES + PADDING).map(|_| rng.u8(..)));
    let (mut compressor, mut frame) = (Compressor::new(), Vec::new());
    compressor.begin(&mut frame);
    for start in [0, MAX_BLOCK_BYTES] {
        compressor
            .add(Block { text: &text, range: start..start + MAX_BLOCK_BYTES, anchors: &[] }, &mut frame);
    }
    compressor.end(&mut frame);
    assert!(zstd::decode_all(&frame[..]).unwrap() == text[..2 * MAX_BLOCK_BYTES]);
}
