//! The name mappings of files that were added as they were.

use std::collections::HashMap;
use std::sync::Arc;

use crate::catalog::batch::row;
use crate::catalog::rows::MOST_COUNT;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::{Result, bail};
use crate::format::ids::{FileId, TableId};
use crate::format::limits::TYPE_DEPTH;
use crate::format::mapping::{MappedName, NameMapping};

const BY_NAME: &str = "map_by_name";

/// Rows with their numbers, by their mapping and their parent's number.
type MappedNames = HashMap<(FileId, Option<i64>), Vec<(i64, MappedName)>>;

fn take(names: &mut MappedNames, mapping: FileId, parent: Option<i64>, depth: usize) -> NameMapping {
    let siblings = names.remove(&(mapping, parent)).filter(|_| depth <= TYPE_DEPTH).unwrap_or_default();
    let complete = |(number, name)| MappedName { within: take(names, mapping, Some(number), depth + 1), ..name };
    NameMapping(siblings.into_iter().map(complete).collect())
}

impl CatalogConnection {
    pub(super) async fn mappings(&mut self, table: TableId) -> Result<HashMap<FileId, Arc<NameMapping>>> {
        let columns = "mapping_id, parent_column, column_id, source_name, target_field_id, is_partition";
        let rest = format!(
            "JOIN {}.ducklake_column_mapping USING (mapping_id) WHERE table_id = $1 AND type = '{BY_NAME}' ORDER BY column_id",
            self.schema()
        );
        let mut names: MappedNames =
            self.select(columns, "ducklake_name_mapping", &rest, &[table.into()]).await?.group(|row| {
                let in_path = row.get::<Option<bool>>(5)?.unwrap_or(false);
                Ok((
                    (row.get(0)?, row.up_to(1, MOST_COUNT)?),
                    (
                        row.counter(2)?,
                        MappedName { name: row.get(3)?, column: row.get(4)?, in_path, within: NameMapping::default() },
                    ),
                ))
            })?;
        let ids: Vec<_> = names.keys().filter(|(_, parent)| parent.is_none()).map(|(id, _)| *id).collect();
        let mappings = ids.into_iter().map(|id| (id, Arc::new(take(&mut names, id, None, 0)))).collect();
        if let Some((mapping, _)) = names.keys().next() {
            bail!(Corrupt, "catalog table ducklake_name_mapping has a name in mapping {mapping} without its parent");
        }
        Ok(mappings)
    }
}

impl Batch {
    pub fn add_mapping(&mut self, table: TableId, id: FileId, mapping: &NameMapping) {
        self.push(row!(Insert "ducklake_column_mapping" {
            Set mapping_id: BigInt = id,
            Set table_id: BigInt = table,
            Set type: Text = BY_NAME,
        }));
        self.add_names(id, mapping, None, &mut 0);
    }

    fn add_names(&mut self, id: FileId, mapping: &NameMapping, parent: Option<i64>, next: &mut i64) {
        for mapped in &mapping.0 {
            let number = std::mem::replace(next, *next + 1);
            self.push(row!(Insert "ducklake_name_mapping" {
                Set mapping_id: BigInt = id,
                Set column_id: BigInt = number,
                Set source_name: Text = &mapped.name,
                Set target_field_id: BigInt = mapped.column,
                Set parent_column: BigInt = parent,
                Set is_partition: Boolean = mapped.in_path,
            }));
            self.add_names(id, &mapped.within, Some(number), next);
        }
    }
}
