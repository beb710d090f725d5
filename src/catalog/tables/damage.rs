//! Keeping a senseless row of one definition from failing all the others.

use std::collections::BTreeMap;

use crate::catalog::rows::{Row, Rows};
use crate::error::{Error, Result, error};

/// The first fault of each definition, by its id. Under `None` is one whose row names no definition.
#[derive(Default)]
pub(super) struct Damage(BTreeMap<Option<i64>, Error>);

impl Damage {
    /// What `read` makes of each row that is sound. A row begins with its definition's id, and ends with whether
    /// it has a lifetime, as those of `select_at` do.
    pub(super) fn sift<T>(&mut self, rows: &Rows, mut read: impl FnMut(Row<'_>) -> Result<T>) -> Vec<T> {
        let mut sound = Vec::with_capacity(rows.len());
        for row in rows.iter() {
            let has_lifetime = row.get(rows.width() - 1).and_then(|has_lifetime: bool| {
                let table = rows.source();
                let fault = || error!(Corrupt, "catalog table {table} holds a row that begins or ends at no snapshot");
                has_lifetime.then_some(()).ok_or_else(fault)
            });
            // A definition whose lifetime is in doubt keeps its name, under which its fault is then found.
            let item = read(row).map(|item| sound.push(item));
            if let Err(fault) = row.counter(0).and(item).and(has_lifetime) {
                self.0.entry(row.counter(0).ok()).or_insert(fault);
            }
        }
        sound
    }

    pub(super) fn has(&self, id: impl Into<i64>) -> bool {
        self.0.contains_key(&Some(id.into()))
    }

    /// Takes out the fault of a definition that is kept.
    pub(super) fn take(&mut self, id: impl Into<i64>) -> Option<String> {
        self.0.remove(&Some(id.into())).map(|fault| fault.to_string())
    }

    /// The faults that no definition has taken.
    pub(super) fn rest(self) -> Vec<Error> {
        self.0.into_values().collect()
    }
}
