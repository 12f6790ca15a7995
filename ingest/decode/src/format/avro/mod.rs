//! Avro, with schemas from a registry. A schema is parsed (`schema`), compiled (`plan`), and followed (`read`).

mod plan;
mod read;
mod schema;
mod tail;
mod walk;
pub(crate) mod wire;

use std::sync::Arc;

use self::plan::Plan;
use self::read::Buffers;
use super::reader::{BinaryReader, BinarySchema, ReadKey, ReaderSettings, Values};
use crate::envelope::Message;
use crate::error::Malformed;
use crate::schema_id::SchemaId;

/// Each of `references` may use the names of those before it.
pub(super) fn compile(schema: &str, references: &[String]) -> Result<Arc<dyn BinarySchema>, Malformed> {
    let plan = Plan::compile(schema, references).map_err(|why| format!("cannot be read as Avro: {why}"))?;
    Ok(Arc::new(plan))
}

struct Reader {
    plan: Arc<Plan>,
    id: SchemaId,
    settings: ReaderSettings,
    buffers: Buffers,
}

impl BinarySchema for Plan {
    fn reader(self: Arc<Self>, id: SchemaId, settings: ReaderSettings) -> Box<dyn BinaryReader> {
        Box::new(Reader { plan: self, id, settings, buffers: Buffers::default() })
    }
}

impl BinaryReader for Reader {
    fn value<'a, 'b>(
        &'a mut self,
        body: &'a [u8],
        values: &'b mut Values<'a>,
    ) -> Result<Message<'b>, Malformed> {
        self.plan.value(body, self.settings, &mut self.buffers, values).map_err(|why| why.describe(self.id))
    }

    fn key<'a, 'b>(
        &'a mut self,
        body: &'a [u8],
        values: &'b mut Values<'a>,
    ) -> Result<ReadKey<'b>, Malformed> {
        self.plan.key(body, &mut self.buffers, values).map_err(|why| why.describe(self.id))
    }

    fn release(&mut self) {
        self.buffers = Buffers::default();
    }
}
