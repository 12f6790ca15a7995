//! Whether a key's records can be in more than one partition, where offsets no longer order them.

use memchr::memmem;
use snowsink_model::Traits;

use super::order::digest;
use super::plan::Plan;
use crate::{Key, Origin};

pub(super) fn note_origin(origin: &Origin, traits: &mut Traits) {
    traits.backfills = origin.partition < 0;
    if origin.partitions > 0 {
        traits.partition_counts.insert(origin.partitions);
    }
    traits.several_partitions = origin.partition > 0 || origin.partitions > 1;
}

/// Kafka partitions by the key's bytes, which change with its names, its types and its schema's id.
pub(super) fn note_plan(plan: &Plan, key: Option<&[u8]>, origin: &Origin, traits: &mut Traits) {
    if origin.partition < 0 {
        return;
    }
    traits.scattered_keys |= *plan.key == Key::Hash || !plan.loose_key_fields.is_empty();
    if let Some(key) = key {
        let schema = match key {
            [0, ..] => key.get(..5),
            _ => memmem::rfind(key, br#""payload":"#).map(|end| &key[..end]),
        };
        traits.key_encodings.insert(digest(schema.unwrap_or_default()) ^ plan.schema.key_id);
    }
}

/// A key that is not where it would go today was written before partitions were added, or by other rules.
#[inline]
pub(super) fn note_key(key: Option<&[u8]>, partition: i32, partitions: u32, traits: &mut Traits) {
    if partitions > 1 && !traits.scattered_keys {
        traits.scattered_keys =
            key.is_none_or(|key| (murmur2(key) & 0x7fff_ffff) % partitions != partition as u32);
    }
}

/// MurmurHash2 with the seed of Kafka's default partitioner.
fn murmur2(bytes: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ bytes.len() as u32, |hash: u32, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M)
    });
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rev().fold(0, |tail, byte| tail << 8 | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_is_kafka_s() {
        let hashes = ["21", "foobar", "abc", "a-little-bit-long-string"]
            .map(|key| super::murmur2(key.as_bytes()) as i32);
        assert_eq!(hashes, [-973_932_308, -790_332_482, 479_470_107, -985_981_536]);
    }
}
