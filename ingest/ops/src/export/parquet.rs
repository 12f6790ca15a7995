//! Parquet files, read a page at a time whatever the size of their row groups.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use ::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use ::parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use ::parquet::schema::types::Type;
use arrow_schema::{DataType, Field, Schema, TimeUnit};

use super::arrow::ArrowExport;
use super::error::Problem;
use super::loader::ExportRows;
use super::options::{Destination, ExportOptions};

/// Small enough to stay in the cache until it has been turned into rows.
const BATCH_BYTES: i64 = 256 << 10;
const MAX_BATCH_ROWS: i64 = 1024;

pub(super) struct Parquet {
    metadata: ArrowReaderMetadata,
    /// With the logical types that Arrow's own lack.
    schema: Schema,
}

fn unreadable(error: impl std::fmt::Display) -> Problem {
    Problem(format!("cannot read it as Parquet: {error}. Was the export cut short?"))
}

impl Parquet {
    pub fn open(path: &Path) -> Result<Self, Problem> {
        let file = File::open(path)?;
        // Without the writer's Arrow schema there are no dictionaries, views or large types.
        let plain = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let found = ArrowReaderMetadata::load(&file, plain).map_err(unreadable)?;
        let written = ArrowReaderMetadata::try_new(found.metadata().clone(), ArrowReaderOptions::new()).ok();
        let types = found.parquet_schema().root_schema().get_fields();

        let fields = found.schema().fields().iter().zip(types).enumerate().map(|(at, (field, ty))| {
            let written =
                written.as_ref().and_then(|it| it.schema().fields().get(at)).map(|it| it.data_type());
            match written {
                Some(duration @ DataType::Duration(_)) => {
                    Field::clone(field).with_data_type(duration.clone())
                }
                // In nanoseconds, the years after 2262 would overflow.
                _ if ty.is_primitive() && ty.get_physical_type() == PhysicalType::INT96 => {
                    Field::clone(field)
                        .with_data_type(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
                }
                _ => Field::clone(field),
            }
        });
        let fields: Vec<Field> = fields.collect();
        let marked = fields.iter().zip(types).map(|(field, ty)| {
            let extension = extension_of(ty).map(|name| ("ARROW:extension:name".to_owned(), name.to_owned()));
            field.clone().with_metadata(HashMap::<_, _>::from_iter(extension))
        });
        let schema = Schema::new(marked.collect::<Vec<_>>());
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        let metadata = ArrowReaderMetadata::try_new(found.metadata().clone(), options).map_err(unreadable)?;
        Ok(Self { metadata, schema })
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows().try_into().unwrap_or(0)
    }

    pub fn read(
        &self,
        path: &Path,
        first_row: u64,
        destination: &Destination,
        options: &ExportOptions,
    ) -> Result<Box<dyn ExportRows>, Problem> {
        let file = File::open(path)?;
        let groups = self.metadata.metadata().row_groups();
        let row_bytes = groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
        let batch_rows = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, MAX_BATCH_ROWS);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
        let builder = if first_row > 0 { builder.with_offset(first_row as usize) } else { builder };
        let batches = builder.with_batch_size(batch_rows as usize).build().map_err(unreadable)?;
        let batches = batches.map(|batch| batch.map_err(unreadable));
        Ok(Box::new(ArrowExport::new(batches, &self.schema, first_row, destination, options)?))
    }
}

fn extension_of(ty: &Type) -> Option<&'static str> {
    let info = ty.get_basic_info();
    match (info.logical_type_ref(), info.converted_type()) {
        (Some(LogicalType::Uuid), _) => Some("arrow.uuid"),
        (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => Some("arrow.json"),
        _ => None,
    }
}
