//! Tasks: one statement on a schedule, guarded by a condition.

use std::sync::Arc;

use crate::account::Account;
use crate::account::access::Session;
use crate::account::catalog::{Kind, Name, Object, Space};
use crate::account::clock::next_run_ms;
use crate::account::history::Run;
use crate::sql_error::{Result, SqlError};
use crate::value::Value;

const FAILURES_TO_SUSPEND: u32 = 10;

impl Account {
    pub fn require_execute_task(&self, task: &Object) -> Result<()> {
        if self.can_on_account(&task.owner, "EXECUTE TASK") {
            return Ok(());
        }
        let message = "Cannot execute task, EXECUTE TASK privilege must be granted to owner role";
        Err(SqlError::new("091089", "23001", message))
    }

    /// Runs it now and records the run, whether it fails or not.
    pub fn run_task(&mut self, object: &Object, trigger: &str) -> Result<()> {
        let mut run = Run::start(object, trigger, self.clock.now_ms());
        run.error = self.run_task_body(object, &mut run).err();
        self.record(&mut run)?;
        let next = next_run_ms(object.property("SCHEDULE"), run.ended_ms)?;
        let limit = object.property("SUSPEND_TASK_AFTER_NUM_FAILURES").and_then(|limit| limit.parse().ok());
        let limit = limit.unwrap_or(FAILURES_TO_SUSPEND);
        self.edit(object, |object| {
            if let Kind::Task(task) = &mut object.kind {
                task.failures = if run.error.is_some() { task.failures + 1 } else { 0 };
                task.due_ms = task.due_ms.map(|_| next).filter(|_| limit == 0 || task.failures < limit);
            }
        })
    }

    fn run_task_body(&mut self, object: &Object, run: &mut Run) -> Result<()> {
        let Kind::Task(task) = &object.kind else { return Err(object.is_not("TASK")) };
        self.require_execute_task(object)?;
        let mut session = Session::owner_of(object);
        if let Some(condition) = &task.condition {
            let answer = self.execute(&mut session, &format!("SELECT ({condition})::BOOLEAN"))?;
            if answer.data != [[Value::Bool(true)]] {
                run.action = "SKIPPED".into();
                return Ok(());
            }
        }
        self.execute_script(&mut session, &[&task.body]).map(drop)
    }

    pub fn run_due_tasks(&mut self) -> Result<()> {
        let now = self.clock.now_ms();
        let is_due = |object: &&Arc<Object>| matches!(&object.kind, Kind::Task(task) if task.due_ms.is_some_and(|due| due <= now));
        for task in
            self.catalog.within(Space::Task, &Name::default()).filter(is_due).cloned().collect::<Vec<_>>()
        {
            self.atomically(|account| account.run_task(&task, "SCHEDULE"))?;
        }
        Ok(())
    }
}
