//! Kafka's record batch, format 2: <https://kafka.apache.org/documentation/#recordbatch>.

use bytes::{Buf, Bytes};
use snowsink_decode::Headers;

use crate::source::api::HeaderList;

pub const HEADER_BYTES: usize = 61;
/// Ends a record.
pub const NO_HEADERS: &[u8] = &[0];
const CODEC: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
const CONTROL: u16 = 1 << 5;

/// Given what may be a batch's header without its base offset. `None` unless it heads `len` bytes of data records.
pub fn last_offset_delta(mut header: &[u8], len: usize) -> Option<i32> {
    let expected = header.len() - 4 + len;
    let (length, _leader_epoch, magic, _crc) =
        (header.get_u32(), header.get_i32(), header.get_u8(), header.get_u32());
    (length as usize == expected && magic == 2 && header.get_u16() & CONTROL == 0).then(|| header.get_i32())
}

/// All of a record that comes before its value, if [`NO_HEADERS`] follows that.
pub fn record_prefix(offset_delta: i32, key: &[u8], value_len: usize) -> Vec<u8> {
    let (mut fields, mut prefix) = (Vec::with_capacity(48), Vec::with_capacity(48));
    // The attributes and the timestamp's delta.
    fields.extend([0, 0]);
    put_varint(&mut fields, offset_delta.into());
    put_varint(&mut fields, key.len() as i64);
    fields.extend(key);
    put_varint(&mut fields, value_len as i64);
    put_varint(&mut prefix, (fields.len() + value_len + NO_HEADERS.len()) as i64);
    prefix.extend(fields);
    prefix
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn take_varint(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

/// The inner `None` is null.
fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(take_varint(input)?) {
        Ok(len) => input.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}

pub struct BatchHeader {
    base_offset: i64,
    pub codec: u16,
    base_timestamp: i64,
    /// Where the broker has set the time of all records.
    append_time: Option<i64>,
}

pub struct BatchRecord<'a> {
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: RecordHeaders<'a>,
}

impl BatchHeader {
    pub fn read(header: &[u8; HEADER_BYTES]) -> Self {
        let (base_offset, attributes) = ((&header[..]).get_i64(), (&header[21..]).get_u16());
        let (base_timestamp, max_timestamp) = ((&header[27..]).get_i64(), (&header[35..]).get_i64());
        let append_time = (attributes & LOG_APPEND_TIME != 0).then_some(max_timestamp);
        Self { base_offset, codec: attributes & CODEC, base_timestamp, append_time }
    }

    /// Takes the next of the batch's decompressed records. `None` if it is malformed.
    pub fn take_record<'a>(&self, records: &mut &'a [u8]) -> Option<BatchRecord<'a>> {
        let fields = &mut take_bytes(records)??.get(1..)?;
        let timestamp = self.base_timestamp.wrapping_add(take_varint(fields)?);
        Some(BatchRecord {
            offset: self.base_offset.checked_add(take_varint(fields)?)?,
            timestamp_ms: Some(self.append_time.unwrap_or(timestamp)).filter(|ms| *ms >= 0),
            key: take_bytes(fields)?,
            value: take_bytes(fields)?,
            headers: take_varint(fields).map(|_count| RecordHeaders(fields))?,
        })
    }
}

/// They are read only when asked for.
pub struct RecordHeaders<'a>(&'a [u8]);

impl RecordHeaders<'_> {
    fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = self.0;
        std::iter::from_fn(move || Some((take_bytes(&mut rest)??, take_bytes(&mut rest)?)))
    }
}

impl Headers for RecordHeaders<'_> {
    fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().filter(|(key, _)| *key == name.as_bytes()).last()?.1
    }
}

impl HeaderList for RecordHeaders<'_> {
    fn all(&self) -> Vec<(String, Option<Bytes>)> {
        self.iter().map(owned_header).collect()
    }
}

pub fn owned_header((name, value): (&[u8], Option<&[u8]>)) -> (String, Option<Bytes>) {
    (String::from_utf8_lossy(name).into_owned(), value.map(Bytes::copy_from_slice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_reads_back_and_no_damage_panics() {
        let (mut rng, header) = (fastrand::Rng::with_seed(1), BatchHeader::read(&[0; HEADER_BYTES]));
        for _ in 0..2000 {
            let (delta, key, value) =
                (rng.i32(0..) >> rng.u8(..31), vec![1; rng.usize(..200)], vec![2; rng.usize(..20_000)]);
            let mut bytes = [&record_prefix(delta, &key, value.len())[..], &value, NO_HEADERS].concat();
            let rest = &mut &bytes[..];
            let record = header.take_record(rest).unwrap();
            assert_eq!(
                (record.offset, record.key, record.value),
                (delta.into(), Some(&key[..]), Some(&value[..]))
            );
            assert!(rest.is_empty() && record.headers.all().is_empty());

            assert!(header.take_record(&mut &bytes[..rng.usize(..bytes.len())]).is_none());
            bytes[rng.usize(..6)] = rng.u8(..);
            header.take_record(&mut &bytes[..]).map(|record| record.headers.all());
        }
    }
}
