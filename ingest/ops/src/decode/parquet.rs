//! One Parquet file for each table, with the changelog's columns.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, TimestampMicrosecondArray, new_null_array};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use snowsink_decode::{ColumnType, meta};
use tempfile::NamedTempFile;

use super::table::DecodedTable;
use crate::error::{Error, Result};
use crate::verify::epoch_nanos;

/// What all tables together may hold in memory before their row groups are written.
const OPEN_BYTES: usize = 128 << 20;

pub struct ParquetFiles {
    folder: PathBuf,
    tables: HashMap<String, Parts>,
}

/// A file cannot gain a column, so each new set of columns begins a part, and the parts are joined at the end.
struct Parts {
    closed: Vec<NamedTempFile>,
    open: ArrowWriter<NamedTempFile>,
    schema: SchemaRef,
    cut_nanoseconds: bool,
}

impl ParquetFiles {
    pub fn new(folder: &Path) -> Result<Self> {
        let writable = std::fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder));
        writable.map_err(|error| {
            Error::Usage(format!("--parquet: cannot write in {}: {error}", folder.display()))
        })?;
        Ok(Self { folder: folder.into(), tables: HashMap::new() })
    }

    fn path(&self, table: &DecodedTable) -> PathBuf {
        // A table's name may be any text, and must stay one file's name.
        let escape =
            |(at, c): (usize, char)| match c.is_alphanumeric() || "_-$".contains(c) || (c == '.' && at > 0) {
                true => c.to_string(),
                false => c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
            };
        self.folder.join(table.label.char_indices().map(escape).collect::<String>() + ".parquet")
    }

    pub fn write(&mut self, table: &DecodedTable, rows: &RecordBatch) -> Result<()> {
        self.append(table, rows).map_err(|cause| Error::Parquet(self.path(table), cause))
    }

    fn append(&mut self, table: &DecodedTable, rows: &RecordBatch) -> Result<(), ParquetError> {
        let schema = schema_of(table);
        let mut parts = match self.tables.remove(&table.label) {
            Some(parts) => parts,
            None => Parts {
                closed: Vec::new(),
                open: writer(&self.folder, &schema)?,
                schema: schema.clone(),
                cut_nanoseconds: false,
            },
        };
        if parts.schema != schema {
            let full = std::mem::replace(&mut parts.open, writer(&self.folder, &schema)?);
            parts.closed.push(full.into_inner()?);
            parts.schema = schema;
        }
        parts.open.write(&conform(rows, &parts.schema, &mut parts.cut_nanoseconds)?)?;
        self.tables.insert(table.label.clone(), parts);
        if self.tables.values().map(|parts| parts.open.memory_size()).sum::<usize>() > OPEN_BYTES {
            self.tables.values_mut().try_for_each(|parts| parts.open.flush())?;
        }
        Ok(())
    }

    fn join(&self, Parts { closed, open, schema, .. }: Parts) -> Result<NamedTempFile, ParquetError> {
        let last = open.into_inner()?;
        if closed.is_empty() {
            return Ok(last);
        }
        let mut whole = writer(&self.folder, &schema)?;
        for part in closed.into_iter().chain([last]) {
            for rows in ParquetRecordBatchReaderBuilder::try_new(part.reopen()?)?.build()? {
                whole.write(&conform(&rows?, &schema, &mut false)?)?;
                if whole.memory_size() > OPEN_BYTES {
                    whole.flush()?;
                }
            }
        }
        whole.into_inner()
    }

    /// Call it for each table, once all its rows are written.
    pub fn finish(&mut self, table: &DecodedTable) -> Result<()> {
        let (path, Some(parts)) = (self.path(table), self.tables.remove(&table.label)) else { return Ok(()) };
        if parts.cut_nanoseconds {
            tracing::warn!(
                table = table.label,
                "timestamps in Parquet have microseconds, so finer digits were cut"
            );
        }
        let saved =
            self.join(parts).and_then(|file| Ok(file.persist(&path).map_err(|failed| failed.error)?));
        saved.map(drop).map_err(|cause| Error::Parquet(path, cause))
    }
}

fn writer(folder: &Path, schema: &SchemaRef) -> Result<ArrowWriter<NamedTempFile>, ParquetError> {
    use std::os::unix::fs::PermissionsExt;
    // As for any other new file, the umask decides.
    let file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
    let properties =
        WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
    ArrowWriter::try_new(file, schema.clone(), Some(properties))
}

fn schema_of(table: &DecodedTable) -> SchemaRef {
    let source = table.shape.columns.iter().map(|column| (column.name.as_str(), column.ty));
    let own = meta::ALL.into_iter().filter(|(name, _)| *name != meta::SNOWFLAKE_TS_MS);
    let field = |(name, ty): (&str, ColumnType)| {
        let data_type = match ty {
            ColumnType::Number { scale } => DataType::Decimal128(38, scale as i8),
            ColumnType::Float => DataType::Float64,
            ColumnType::Boolean => DataType::Boolean,
            ColumnType::Varchar | ColumnType::Variant | ColumnType::Other => DataType::Utf8,
            ColumnType::Binary => DataType::Binary,
            ColumnType::Date => DataType::Date32,
            ColumnType::Time => DataType::Time64(TimeUnit::Nanosecond),
            ColumnType::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            ColumnType::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        };
        let json =
            (ty == ColumnType::Variant).then(|| ("ARROW:extension:name".to_owned(), "arrow.json".to_owned()));
        Field::new(name, data_type, true).with_metadata(json.into_iter().collect::<HashMap<_, _>>())
    };
    Arc::new(Schema::new(source.chain(own).map(field).collect::<Vec<_>>()))
}

/// A batch leaves out columns that are all null, and picks for each the cheapest Arrow type that holds its values.
fn conform(
    rows: &RecordBatch,
    schema: &SchemaRef,
    cut_nanoseconds: &mut bool,
) -> Result<RecordBatch, ParquetError> {
    let mut columns: HashMap<&String, ArrayRef> = HashMap::new();
    for (field, array) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let mut array = convert(array, schema.field_with_name(field.name())?.data_type(), cut_nanoseconds);
        if let Some(other) = columns.get(field.name()) {
            let is_filled: BooleanArray = (0..array.len()).map(|row| Some(array.is_valid(row))).collect();
            array = arrow_select::zip::zip(&is_filled, &array, other)?;
        }
        columns.insert(field.name(), array);
    }
    let column = |field: &Arc<Field>| {
        columns.remove(field.name()).unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()))
    };
    Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())?)
}

fn convert(array: &ArrayRef, to: &DataType, cut_nanoseconds: &mut bool) -> ArrayRef {
    match (array.data_type(), to) {
        (DataType::Int64, DataType::Decimal128(_, 0)) => {
            let wide = array.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
            Arc::new(wide.with_data_type(to.clone()))
        }
        (DataType::Utf8, DataType::Timestamp(..)) => {
            let mut micros = |text: &str| {
                let nanos = epoch_nanos(text)?;
                *cut_nanoseconds |= nanos % 1000 != 0;
                Some(nanos.div_euclid(1000) as i64)
            };
            let values = array.as_string::<i32>().iter().map(|text| micros(text?));
            Arc::new(values.collect::<TimestampMicrosecondArray>().with_data_type(to.clone()))
        }
        _ => array.clone(),
    }
}
