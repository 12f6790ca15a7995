//! The causes of doubt that the sink itself finds, and that end without the user's word.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// Ends with a snapshot or a backfill.
    ExpiredBeginning,
    /// Ends when all have been replayed.
    DeadLetters,
}

impl Doubt {
    /// A stored format: the changelog's comment lists a doubt under this text.
    pub fn cause(self) -> &'static str {
        match self {
            Self::ExpiredBeginning => "the topic's first records had expired before its first load",
            Self::DeadLetters => "it has dead letters that have not been replayed",
        }
    }
}
