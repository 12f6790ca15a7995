#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("column {column} has the Arrow type {data_type}, which no Snowflake column takes")]
    UnsupportedType { column: String, data_type: String },
    #[error("the batch needs an Int64 column __OFFSET without nulls")]
    NoOffsets,
    #[error("column {column} holds a date or time outside Snowflake's range")]
    OutOfRange { column: String },
    #[error(
        "column {column} holds bytes that the account's BINARY_INPUT_FORMAT of UTF8 cannot carry; \
         run ALTER ACCOUNT SET BINARY_INPUT_FORMAT = 'HEX' and restart"
    )]
    NotUtf8 { column: String },
    #[error("zstd failed: {0}")]
    Compression(&'static str),
}
