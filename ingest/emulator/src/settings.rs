//! What a test can change while the emulator runs.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub commit_delay_ms: u64,
    /// Appends are accepted and nothing commits.
    pub stall_commits: bool,
    pub rate_limit: bool,
    /// A statement that runs longer is answered with 202; at 0, every statement is.
    pub sync_wait_ms: u64,
    pub page_rows: usize,
    pub token_lifetime_s: u64,
    pub quirks: BTreeSet<Quirk>,
}

/// Makes the emulator take the other side on a point that no source settles.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quirk {
    /// `CREATE OR ALTER` of an existing dynamic table is an error.
    CreateOrAlterRefused,
    /// `CREATE OR ALTER` with a new definition empties the table and reads its sources from the start.
    CreateOrAlterReinitializes,
    /// `ALTER DYNAMIC TABLE ... SET` of the lag or the warehouse is an error.
    AlterLagRefused,
    /// `ALTER DYNAMIC TABLE ... SET COMMENT` is an error.
    AlterCommentRefused,
    /// `START AT` is accepted, and reading still begins at the table's creation.
    StartAtIgnored,
    /// `BACKFILL FROM` is an error.
    BackfillRefused,
    /// Custom incremental dynamic tables do not exist.
    CustomIncrementalRefused,
    /// A primary key in the column list of a dynamic table is an error.
    PrimaryKeyOnDynamicTableRefused,
    /// A custom incremental refresh may read a table only through `CHANGES`.
    BaseTableInRefreshRefused,
    /// A refresh fails once a source has gained a column, until the dynamic table is defined again.
    UpstreamChangeFailsRefresh,
    /// Dynamic tables refresh after every commit and statement, whatever their lag.
    EagerRefresh,
    /// A running dynamic table shows the state `ACTIVE`.
    SchedulingStateActive,
    /// `SYSTEM$STREAM_HAS_DATA` does not count a new stream's initial rows.
    InitialRowsNotSignalled,
    /// A stream keeps the columns that its table had at its creation.
    StreamIgnoresNewColumns,
    /// Setting the comment of a table or pipe invalidates its channels.
    CommentInvalidatesChannels,
    /// A streamed number with a fraction passes through a double on its way into a NUMBER.
    DecimalsLoadAsFloats,
    /// A VARIANT that a streamed row leaves out becomes a JSON null.
    OmittedVariantIsJsonNull,
    /// Bulk status takes at most 50 channels.
    SmallStatusBatch,
    /// A custom pipe never learns of columns added after it was created.
    PipeIgnoresNewColumns,
    /// An open channel learns of new columns without a reopen.
    ChannelSeesNewColumns,
    /// A custom pipe takes base64, whatever `BINARY_INPUT_FORMAT` says.
    CustomPipeBase64,
    /// An append sent twice is refused the second time, though its rows were taken.
    ResendRefused,
    /// An append sent twice is stored twice.
    ResendStoredTwice,
    /// The limit of 4,194,304 bytes also applies before compression.
    BodyLimitBeforeCompression,
    /// An open shows the committed token, and the uncommitted rows still land.
    OpenKeepsUncommitted,
    /// A rejected row does not raise `rows_error_count`.
    RejectedRowsUncounted,
    /// A channel's counts follow its token by half a second.
    CountsFollowToken,
    /// The error table does not name a row's channel.
    ErrorTableLacksChannel,
    /// `SHOW TABLES` has no column `error_logging`.
    ErrorLoggingNotShown,
    /// `SHOW TABLES` counts no rows for a table that has a pipe.
    StreamedRowsNotShown,
    /// The account cannot make Iceberg tables.
    IcebergRefused,
    /// A retention of more than a day is refused.
    StandardEdition,
    /// Changes are kept for a dynamic table as long as for a stream.
    RetentionExtended,
    /// A refresh whose changes are gone fails with 002742, which names the cause in its message.
    RefreshErrorWrapped,
    /// A custom incremental refresh runs although nothing has changed.
    IdleRefreshRuns,
    /// An open with `fail_on_uncommitted_rows` discards them all the same.
    OpenIgnoresUncommitted,
    /// The host name and the scoped token come as JSON objects.
    JsonAuthReplies,
    /// Status is `ACTIVE`, the count is `rows_errors`, and an error's name is in `error_code`.
    AlternateFieldNames,
    /// A request that names a warehouse its role cannot use fails, even if it needs none.
    UnusableWarehouseFailsRequest,
}

impl FromStr for Quirk {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Quirk::deserialize(name.into_deserializer())
    }
}
