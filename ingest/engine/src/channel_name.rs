//! Channel names, a stored format: `<NAME>_<TOPIC>_<H>_<partition>` and a suffix for the channel's job.

use twox_hash::XxHash3_64;

use crate::topic::TopicPartition;

/// Leaves room for the name, the hash, the partition and a suffix within Snowflake's 255 characters.
const MAX_TOPIC_CHARS: usize = 128;
pub const MAX_SINK_NAME_CHARS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelRole {
    /// Shard 0 has no suffix, so it is also the one channel of a partition without shards.
    Shard(usize),
    DeadLetters,
    /// Dead letters on their way back into the changelog.
    Replay,
    Backfill,
}

pub fn channel_name(sink: &str, at: &TopicPartition, role: ChannelRole) -> String {
    let suffix = match role {
        ChannelRole::Shard(0) => String::new(),
        ChannelRole::Shard(shard) => format!("_S{shard}"),
        ChannelRole::DeadLetters => "_DEAD".into(),
        ChannelRole::Replay => "_REPLAY".into(),
        ChannelRole::Backfill => "_BACKFILL".into(),
    };
    let (name, topic) = (clean(sink, MAX_SINK_NAME_CHARS), clean(&at.topic, MAX_TOPIC_CHARS));
    format!("{name}_{topic}_{}_{}{suffix}", short_hash(&at.topic), at.partition)
}

/// Eight hex digits that tell apart names which clean to the same text.
pub fn short_hash(text: &str) -> String {
    format!("{:08X}", XxHash3_64::oneshot(text.as_bytes()) >> 32)
}

fn clean(text: &str, max_chars: usize) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    text.chars().take(max_chars).map(plain).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(topic: &str, role: ChannelRole) -> String {
        channel_name("snow-sink", &TopicPartition::new(topic, 3), role)
    }

    #[test]
    fn the_stored_form_is_pinned() {
        let base = "SNOW_SINK_SHOP_PUBLIC_ORDERS_C8BA71EB_3";
        assert_eq!(name("shop.public.orders", ChannelRole::Shard(0)), base);
        assert_eq!(name("shop.public.orders", ChannelRole::Shard(2)), format!("{base}_S2"));
        assert_eq!(name("shop.public.orders", ChannelRole::DeadLetters), format!("{base}_DEAD"));
    }

    #[test]
    fn topics_that_clean_alike_get_different_channels() {
        let long = "x".repeat(248);
        for (a, b) in [("a.b", "a_b"), ("a", "A"), (&format!("{long}1"), &format!("{long}2"))] {
            assert_ne!(name(a, ChannelRole::Shard(0)), name(b, ChannelRole::Shard(0)));
            assert!(name(a, ChannelRole::Backfill).len() <= 255);
        }
    }
}
