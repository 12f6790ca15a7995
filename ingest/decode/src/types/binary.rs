//! Bytes as text.

pub(crate) fn write_hex(bytes: &[u8], out: &mut String) {
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(nibbles.map(|nibble| char::from(b"0123456789abcdef"[usize::from(nibble)])));
}

pub fn write_uuid(bytes: &[u8; 16], out: &mut String) {
    write_hex(&bytes[..4], out);
    for group in [4..6, 6..8, 8..10, 10..16] {
        out.push('-');
        write_hex(&bytes[group], out);
    }
}
