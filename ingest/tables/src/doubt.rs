//! The causes of doubt that the sink itself finds.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// Ends with a snapshot or a backfill.
    ExpiredBeginning,
    /// Ends when all have been replayed.
    DeadLetters,
    /// Ends only with the user's word.
    RowCount,
    /// Ends with a resync, or the user's word.
    Partitions,
}

impl Doubt {
    /// A stored format: the changelog's comment lists a doubt under this text.
    pub fn cause(self) -> &'static str {
        match self {
            Self::ExpiredBeginning => "the topic's first records had expired before its first load",
            Self::DeadLetters => "it has dead letters that have not been replayed",
            Self::RowCount => "Snowflake has counted more or fewer rows than were sent",
            Self::Partitions => {
                "it seems to be partitioned at the source, and its changes arrive under its partitions' names; publish \
                 them through the root"
            }
        }
    }
}

const PLAIN_TEXT: &str =
    "is masked, but older rows have it in plain text; remove that with `snowsink erase --column`";

pub(crate) fn plain_text_cause(field: &str) -> String {
    format!("{field} {PLAIN_TEXT}")
}

/// Whether a whole copy of the source makes up for it.
pub(crate) fn ends_with_resync(cause: &str) -> bool {
    !cause.ends_with(PLAIN_TEXT)
}
