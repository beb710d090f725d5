//! Making a table again what it was at a snapshot.

use datafusion::execution::SessionState;

use super::Transaction;
use crate::engine::{Matching, Output, RowChange, Scan};
use crate::error::{Result, bail};
use crate::format::definitions::Definition;
use crate::format::names::TableName;
use crate::state::LakeSnapshot;

impl Transaction {
    /// Writes the old rows anew, since one path cannot be two data files. A table that has been
    /// dropped, or has other columns or another key now, is made afresh from its old definition.
    pub async fn restore(&mut self, name: &TableName, then: &LakeSnapshot, state: &SessionState) -> Result<u64> {
        let definitions = self.view.definitions.clone();
        let present = definitions.find(name).map(|_| definitions.table(name)).transpose()?;
        // The name means what it did then, as in time travel. One that meant nothing is that of a renamed table.
        let renamed = present.and_then(|table| then.definitions.table_by_id(table.id));
        let old = then
            .definitions
            .table(name)
            .or_else(|error| renamed.ok_or_else(|| error.context(format_args!("at snapshot {}", then.snapshot.id))))?;
        old.check_readable()?;
        old.check_not_derived("restored")?;
        present.into_iter().try_for_each(|table| table.check_rows_removable("restored"))?;
        let data = self.engine.state().table(old.id, then.snapshot.id).await?;
        let table = match present {
            Some(table) if table.id == old.id && table.layout == old.layout && table.key_ids().eq(old.key_ids()) => {
                RowChange::truncate(table)?.run(self, state).await?;
                table.clone()
            }
            _ => {
                if let Some((lost, _)) = present.and_then(|table| table.checks().find(|(name, _)| !old.has_check(name)))
                {
                    bail!(
                        Invalid,
                        "table {name} would get its old definition, which lacks the constraint {lost}; drop that first"
                    );
                }
                present.into_iter().try_for_each(|table| self.undefine(&Definition::Table(table.clone())))?;
                self.create_like(name, old, &self.view.options.clone())?
            }
        };
        let outputs: Vec<_> = Output::columns(old).collect();
        let rows = Scan::new(&self.engine, old, data, then.snapshot.id).read_in_order(&outputs).await?;
        self.insert(&table, Matching::Positions(&Vec::from_iter(0..outputs.len())), rows.into()).await
    }
}
