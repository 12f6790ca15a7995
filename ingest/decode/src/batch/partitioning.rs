//! Whether a key's records can be in more than one partition, where offsets no longer order them.

use memchr::memmem;
use snowsink_model::Traits;

use super::hash::digest;
use super::plan::Plan;
use crate::record::Origin;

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
    traits.scattered_keys |= plan.is_keyless || !plan.loose_key_fields.is_empty();
    if let Some(key) = key {
        let schema = match key {
            [0, 0, 0, 0, 0, _, _, _, _, ..] => key.get(..9),
            [0, ..] => key.get(..5),
            [3, 0 | 5, ..] => key.get(..18),
            _ => memmem::rfind(key, br#""payload":"#).map(|end| &key[..end]),
        };
        traits.key_encodings.insert(digest(schema.unwrap_or_default()) ^ plan.schema.key_id);
    }
}

const M: u32 = 0x5bd1_e995;

/// MurmurHash2, as in Kafka's default partitioner. JSON keys begin with their schema, which is hashed only once.
#[derive(Default)]
pub(super) struct KeyHasher {
    /// The start of an earlier key, that key's length, and the hash's state after that start.
    prefix: Vec<u8>,
    key_len: usize,
    state: u32,
}

impl KeyHasher {
    /// The end of a key, which is expected to differ each time.
    const PAYLOAD_BYTES: usize = 64;

    /// A key that is not where it would go today was written before partitions were added, or by other rules.
    #[inline]
    pub fn note_key(&mut self, key: Option<&[u8]>, origin: &Origin, traits: &mut Traits) {
        if origin.partitions > 1 && !traits.scattered_keys {
            let partition = key.map(|key| (self.hash(key) & 0x7fff_ffff) % origin.partitions);
            traits.scattered_keys = partition != Some(origin.partition as u32);
        }
    }

    fn hash(&mut self, key: &[u8]) -> u32 {
        let seed = 0x9747_b28c ^ key.len() as u32;
        let (prefix, payload) = key.split_at(key.len().saturating_sub(Self::PAYLOAD_BYTES) / 4 * 4);
        if prefix.is_empty() {
            return murmur_finish(seed, key);
        }
        if key.len() != self.key_len || prefix != self.prefix {
            prefix.clone_into(&mut self.prefix);
            (self.key_len, self.state) = (key.len(), murmur_words(seed, prefix.as_chunks().0));
        }
        murmur_finish(self.state, payload)
    }
}

fn murmur_words(state: u32, words: &[[u8; 4]]) -> u32 {
    words.iter().fold(state, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M)
    })
}

fn murmur_finish(state: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = murmur_words(state, words);
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rev().fold(0, |tail, byte| tail << 8 | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_kafka_s() {
        let hashes = ["21", "foobar", "abc", "a-little-bit-long-string"]
            .map(|key| KeyHasher::default().hash(key.as_bytes()) as i32);
        assert_eq!(hashes, [-973_932_308, -790_332_482, 479_470_107, -985_981_536]);
    }

    #[test]
    fn a_remembered_prefix_changes_no_hash() {
        let mut hasher = KeyHasher::default();
        for (schema, id) in [("a", 1), ("a", 2), ("a", 10), ("b", 10), ("b", 11)] {
            let key = format!("{}{id}", schema.repeat(150)).into_bytes();
            assert_eq!(hasher.hash(&key), murmur_finish(0x9747_b28c ^ key.len() as u32, &key));
        }
    }
}
