//! Where a partition resumes: pure decisions over its offset tokens, the group's offset and the changelog.

mod decision;
mod evidence;

pub use decision::{Basis, Refusal, SET_OFFSETS, Start, check_source, decide, replayed};
pub use evidence::{LastRow, LastRowLookup, ResumeEvidence, follows, newest};
