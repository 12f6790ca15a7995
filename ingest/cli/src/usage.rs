//! Bad usage or configuration, which exits with 2 where any other failure exits with 1.

use snowsink_ops::Error;

pub fn usage(problem: impl std::fmt::Display) -> anyhow::Error {
    Error::Usage(problem.to_string()).into()
}

pub fn is_usage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Usage(_)))
}
