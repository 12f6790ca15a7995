//! The functions that translated SQL calls inside SQLite.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags, WindowAggregate};
use rusqlite::types::{Value as Stored, ValueRef};

use crate::sql_error::{Result, SqlError};
use crate::value::{Ty, Value};

/// Everything that a function's behaviour depends on, so that equal expressions translate to equal text.
#[derive(Clone, Eq, Hash, PartialEq)]
pub(crate) struct Signature {
    pub label: String,
    pub parameters: Vec<Ty>,
    pub returns: Ty,
}

/// The work of a function.
pub(crate) trait Body: Fn(Vec<Value>) -> Result<Value> + Send + Sync + 'static {}

impl<F: Fn(Vec<Value>) -> Result<Value> + Send + Sync + 'static> Body for F {}

#[derive(Default)]
struct Registry {
    ids: HashMap<Signature, usize>,
    functions: Vec<(Signature, Box<dyn Body>)>,
    cancelled: Arc<AtomicBool>,
}

impl Registry {
    fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) {
            Err(SqlError::new("000604", "57014", "SQL execution canceled"))
        } else {
            Ok(())
        }
    }
}

/// Stored values do not carry their types, so `call(id, ...)` names a function for given types.
#[derive(Clone, Default)]
pub(crate) struct Runtime(Arc<Mutex<Registry>>);

impl Runtime {
    pub fn install(db: &Connection) -> Result<Runtime> {
        let (runtime, flags) =
            (Runtime::default(), FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC);
        let shared = runtime.clone();
        db.create_scalar_function("call", -1, flags, move |context| Ok(shared.call(context)?))?;
        db.create_window_function("exact_sum", 1, flags, Sum)?;
        for (suffix, skips_nulls) in [("of", false), ("present", true)] {
            let pick = |end| Pick { end, skips_nulls };
            db.create_window_function(&*format!("first_{suffix}"), 1, flags, pick(VecDeque::front))?;
            db.create_window_function(&*format!("last_{suffix}"), 1, flags, pick(VecDeque::back))?;
        }
        Ok(runtime)
    }

    pub fn register(&self, signature: Signature, body: impl Body) -> usize {
        let Registry { ids, functions, .. } = &mut *self.0.lock();
        *ids.entry(signature.clone()).or_insert_with(|| {
            functions.push((signature, Box::new(body)));
            functions.len() - 1
        })
    }

    /// Once the flag is set, `work` does not start, or fails at its next call of a function.
    pub fn cancellable<T>(&self, cancelled: Arc<AtomicBool>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0.lock().cancelled = cancelled;
        let started = self.0.lock().check_cancelled();
        let result = started.and_then(|()| work());
        self.0.lock().cancelled = Arc::default();
        result
    }

    fn call(&self, context: &Context<'_>) -> Result<Value> {
        let registry = self.0.lock();
        registry.check_cancelled()?;
        let (signature, body) = &registry.functions[context.get::<u32>(0)? as usize];
        let arguments =
            signature.parameters.iter().zip(1..).map(|(ty, at)| Value::from_stored(context.get_raw(at), *ty));
        body(arguments.collect::<Result<_>>()?)
    }
}

/// Sums floats, or numbers of any one scale.
struct Sum;

/// The total, and how many values are in it.
type Total = (Value, i64);

impl Sum {
    fn add(context: &Context<'_>, (total, count): &mut Total, sign: i64) -> Result<()> {
        let stored = context.get_raw(0);
        let ty = if matches!(stored, ValueRef::Blob(_)) { Ty::INTEGER } else { Ty::Float };
        *total = match (&*total, Value::from_stored(stored, ty)?) {
            (_, Value::Null) => return Ok(()),
            (Value::Number(a), Value::Number(b)) => {
                Value::Number(a.add(if sign < 0 { b.negate() } else { b })?)
            }
            (Value::Float(a), Value::Float(b)) => Value::Float(a + b * sign as f64),
            (_, first) => first,
        };
        *count += sign;
        Ok(())
    }
}

impl Aggregate<Total, Value> for Sum {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<Total> {
        Ok(Total::default())
    }

    fn step(&self, context: &mut Context<'_>, total: &mut Total) -> rusqlite::Result<()> {
        Ok(Sum::add(context, total, 1)?)
    }

    fn finalize(&self, _: &mut Context<'_>, mut total: Option<Total>) -> rusqlite::Result<Value> {
        self.value(total.as_mut())
    }
}

impl WindowAggregate<Total, Value> for Sum {
    fn value(&self, total: Option<&mut Total>) -> rusqlite::Result<Value> {
        Ok(total.filter(|total| total.1 > 0).map(|total| total.0.clone()).into())
    }

    fn inverse(&self, context: &mut Context<'_>, total: &mut Total) -> rusqlite::Result<()> {
        Ok(Sum::add(context, total, -1)?)
    }
}

type Frame = VecDeque<Stored>;

/// The value at one end of a frame.
struct Pick {
    end: fn(&Frame) -> Option<&Stored>,
    /// A FILTER would not do: in a frame that starts after the current row, SQLite leaves out the first rows
    /// that pass the filter, and not the first rows of the partition.
    skips_nulls: bool,
}

impl Pick {
    fn skips(&self, context: &Context<'_>) -> bool {
        self.skips_nulls && matches!(context.get_raw(0), ValueRef::Null)
    }
}

impl Aggregate<Frame, Option<Stored>> for Pick {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<Frame> {
        Ok(Frame::new())
    }

    fn step(&self, context: &mut Context<'_>, frame: &mut Frame) -> rusqlite::Result<()> {
        if !self.skips(context) {
            frame.push_back(context.get(0)?);
        }
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, mut frame: Option<Frame>) -> rusqlite::Result<Option<Stored>> {
        self.value(frame.as_mut())
    }
}

impl WindowAggregate<Frame, Option<Stored>> for Pick {
    fn value(&self, frame: Option<&mut Frame>) -> rusqlite::Result<Option<Stored>> {
        Ok(frame.and_then(|frame| (self.end)(frame).cloned()))
    }

    fn inverse(&self, context: &mut Context<'_>, frame: &mut Frame) -> rusqlite::Result<()> {
        if self.skips(context) {
            return Ok(());
        }
        frame.pop_front().map(drop).ok_or_else(|| SqlError::internal("empty window frame").into())
    }
}
