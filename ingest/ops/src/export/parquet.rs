//! Parquet files, read a page at a time whatever the size of their row groups.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use ::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use ::parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use ::parquet::schema::types::Type;
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use snowsink_decode::rows::{Expected, Kind, KnownFields};

use super::arrow::{Column, own_kind};
use super::error::{Problem, advice};
use super::headings::{count_among, resolve};
use super::loader::{Loaded, Loader, ReadMore};
use super::options::{Destination, ExportOptions};
use super::spelling::Spelling;

/// Small enough to stay in the cache until it has been turned into rows.
const BATCH_BYTES: i64 = 256 << 10;
const MAX_BATCH_ROWS: i64 = 1024;

pub(super) struct Parquet(ArrowReaderMetadata);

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
            Field::clone(field).with_data_type(match written {
                Some(duration @ DataType::Duration(_)) => duration.clone(),
                // In nanoseconds, the years after 2262 would overflow.
                _ if ty.is_primitive() && ty.get_physical_type() == PhysicalType::INT96 => {
                    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
                }
                _ => field.data_type().clone(),
            })
        });
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(Vec::from_iter(fields))));
        ArrowReaderMetadata::try_new(found.metadata().clone(), options).map(Self).map_err(unreadable)
    }

    pub fn rows(&self) -> u64 {
        self.0.metadata().file_metadata().num_rows().try_into().unwrap_or(0)
    }

    pub fn read(
        &self,
        path: &Path,
        first_row: u64,
        destination: &Destination,
        options: &ExportOptions,
    ) -> Result<(Loader, ReadMore<'_>), Problem> {
        let file = File::open(path)?;
        let groups = self.0.metadata().row_groups();
        let row_bytes = groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
        let batch_rows = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, MAX_BATCH_ROWS);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.0.clone());
        let builder = if first_row > 0 { builder.with_offset(first_row as usize) } else { builder };
        let mut batches = builder.with_batch_size(batch_rows as usize).build().map_err(unreadable)?;

        let (columns, spelling) = (self.columns(destination)?, Spelling::new(options));
        let fields: Vec<_> = columns.iter().map(|(it, _)| (it.name.clone(), it.kind.clone())).collect();
        let read_batch = move |loader: &mut Loader| {
            let Some(batch) = batches.next().transpose().map_err(unreadable)? else { return Ok(false) };
            let mut arrays = Vec::new();
            for (column, own) in &columns {
                let array = Column::new(batch.column(column.place), own)
                    .ok_or_else(|| Problem(format!("column `{}` changes its type", column.name)))?;
                arrays.push((column, array.is_direct(&column.kind), array));
            }
            let mut cells = Vec::with_capacity(arrays.len());
            for row in 0..batch.num_rows() {
                let number = loader.next_row + 1;
                let place = || format!("row {number}");
                cells.clear();
                for (column, is_direct, array) in &arrays {
                    let cell = array.cell(row, &column.kind, *is_direct, &spelling);
                    cells.push(cell.or_else(|(text, why)| loader.rescue(&place(), column, &text, why))?);
                }
                loader.push(&cells, place)?;
            }
            Ok(true)
        };
        Ok((Loader::new(destination, &fields, options.lenient, first_row)?, Box::new(read_batch)))
    }

    /// The columns that are loaded, each with its type in the file.
    fn columns(&self, destination: &Destination) -> Result<Vec<(Loaded, Kind)>, Problem> {
        let known = KnownFields::new(destination.options.clone(), &destination.columns)?;
        let (fields, types) = (self.0.schema().fields(), self.0.parquet_schema().root_schema().get_fields());
        let headings: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
        if known.has_columns() && count_among(&known, headings.iter().copied()) == 0 {
            return Err("none of its columns is in the table; check --table".into());
        }
        let mut columns = Vec::new();
        for (place, name) in resolve(&known, &headings)?.into_iter().enumerate() {
            let Some(own) = kind_in_file(&fields[place], &types[place]) else {
                let ty = fields[place].data_type();
                return Err(Problem(format!(
                    "column `{name}` has the type {ty}, which cannot be loaded; export it as text"
                )));
            };
            let Expected { kind, is_undecoded } = known
                .expected(&name, Some(&own))
                .unwrap_or(Expected { kind: own.clone(), is_undecoded: false });
            if is_undecoded && kind == Kind::Text && !matches!(own, Kind::Text | Kind::Json | Kind::Inferred)
            {
                let advice = advice(&name, true);
                return Err(Problem(format!(
                    "column `{name}` is {own} here and text in the table. {advice}"
                )));
            }
            let kind = match (kind, &own) {
                (Kind::Timestamp(_), Kind::Timestamp(unit) | Kind::ZonedTimestamp(unit)) => {
                    Kind::Timestamp(*unit)
                }
                (Kind::ZonedTimestamp(_), Kind::ZonedTimestamp(_)) => own.clone(),
                (kind, _) => kind,
            };
            // pandas stores its row labels under such names.
            if !name.starts_with("__index_level_") {
                columns.push((Loaded { place, name, kind, is_undecoded }, own));
            }
        }
        Ok(columns)
    }
}

/// Parquet has logical types that Arrow's lack.
fn kind_in_file(field: &Field, ty: &Type) -> Option<Kind> {
    let info = ty.get_basic_info();
    match (field.data_type(), info.logical_type_ref(), info.converted_type()) {
        (DataType::FixedSizeBinary(16), Some(LogicalType::Uuid), _) => Some(Kind::Text),
        (DataType::Utf8, Some(LogicalType::Json), _) | (DataType::Utf8, _, ConvertedType::JSON) => {
            Some(Kind::Json)
        }
        _ => own_kind(field),
    }
}
