//! The SQL of a connection's recent writes, so that a commit like the last need not be spelled again.

use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::Write;

const MOST_KEPT: usize = 32;

/// A write without its values, and whether it had several rows of them.
type WriteShape = (Write, bool);

#[derive(Default)]
pub struct SqlCache(VecDeque<(Vec<WriteShape>, Arc<str>)>);

impl SqlCache {
    /// The text for these writes. It may depend on whether each has several rows, and on nothing else of their values.
    pub fn of(&mut self, writes: &[&Write], spell: impl FnOnce() -> String) -> Arc<str> {
        let fits =
            |((known, several), write): (&WriteShape, &&Write)| known.is_like(write) && *several == write.has_several();
        let all_fit = |shapes: &[WriteShape]| shapes.len() == writes.len() && shapes.iter().zip(writes).all(fits);
        if let Some((_, sql)) = self.0.iter().find(|(shapes, _)| all_fit(shapes)) {
            return sql.clone();
        }
        let shape = |write: &&Write| {
            let (table, fields) = (write.table.clone(), write.fields.clone());
            (Write { action: write.action, table, fields, values: Vec::new() }, write.has_several())
        };
        let sql: Arc<str> = spell().into();
        self.0.truncate(MOST_KEPT - 1);
        self.0.push_front((writes.iter().map(shape).collect(), sql.clone()));
        sql
    }
}
