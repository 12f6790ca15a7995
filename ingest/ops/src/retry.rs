//! Retries of the requests that an operation makes outside a channel writer.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use snowsink_engine::Fault;
use snowsink_snowflake::Remedy;

/// Eight attempts, in about 20 seconds.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(7).with_jitter();

/// Tries again after a fault that may pass by itself.
pub async fn with_retry<T>(attempt: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
    let may_pass = |fault: &Fault| {
        matches!(fault.remedy, Remedy::Retry | Remedy::Reopen | Remedy::RetryOpen | Remedy::Fenced)
    };
    (|| attempt()).retry(BACKOFF).when(may_pass).await
}
