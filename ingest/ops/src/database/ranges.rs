//! How a table is cut into key ranges, and how a channel's token says where its range stands.

use itertools::Itertools;

/// A key, as the hex digits of its columns with `,` between them.
pub type KeyText = String;

/// A stored format, as a token's bookmark: `<key>.<end>.<end>:<last key read>`. Each range's tokens have all of it, so
/// that one that had committed nothing is found too.
#[derive(Debug, Clone, PartialEq)]
pub struct Ranges {
    /// A hash of the key's columns.
    pub key: String,
    /// The last key of each range but the last, which has no end.
    pub ends: Vec<KeyText>,
}

impl Ranges {
    pub fn count(&self) -> usize {
        self.ends.len() + 1
    }

    /// The key after which this range begins, and its last.
    pub fn bounds(&self, range: usize) -> (Option<&KeyText>, Option<&KeyText>) {
        (range.checked_sub(1).and_then(|before| self.ends.get(before)), self.ends.get(range))
    }

    pub fn bookmark(&self, last: &str) -> String {
        format!("{}:{last}", std::iter::once(&self.key).chain(&self.ends).join("."))
    }

    /// Also gives the last key read. Its parts go into SQL, so anything but hex digits is refused.
    pub fn parse(bookmark: &str) -> Option<(Self, KeyText)> {
        let (ranges, last) = bookmark.split_once(':')?;
        let is_key = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b',');
        let mut parts = ranges.split('.').map(String::from);
        let ranges = Self { key: parts.next()?, ends: parts.collect() };
        (ranges.ends.iter().all(|end| is_key(end)) && is_key(last)).then(|| (ranges, last.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_pinned_and_takes_only_hex() {
        let ranges = Ranges { key: "0A1B2C3D".into(), ends: vec!["31,61".into(), "39,".into()] };
        assert_eq!(ranges.bookmark("35,62"), "0A1B2C3D.31,61.39,:35,62");
        assert_eq!(Ranges::parse("0A1B2C3D.31,61.39,:35,62"), Some((ranges, "35,62".into())));
        assert_eq!(Ranges::parse("0A1B2C3D:31') OR 1"), None);
    }
}
