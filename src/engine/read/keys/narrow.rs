//! Narrowing a query's scan to the rows that its filters name by key or by row id.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, ident};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::probe::{Probe, near};
use crate::engine::read::scan::{Output, Scan, ScanRows};
use crate::error::Result;
use crate::format::files::{DataFile, ROW_ID};
use crate::format::table::Table;

/// The most keys that the lists for a key's columns may combine to.
const MOST_KEYS: usize = 100_000;
/// How many footers are read at a time.
const READERS: usize = 16;

/// Adds the values of which a column has one wherever a filter is true. `false` if the filter allows any.
fn allowed<'a>(filter: &'a Expr, column: &str, values: &mut Vec<&'a ScalarValue>) -> bool {
    let is_it = |expr: &Expr| matches!(expr, Expr::Column(named) if named.name == column);
    let mut listed =
        |items: &'a [Expr]| items.iter().all(|item| item.as_literal().map(|value| values.push(value)).is_some());
    match filter {
        Expr::InList(list) if !list.negated && is_it(&list.expr) => listed(&list.list),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_it(left) => {
            listed(std::slice::from_ref(right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            allowed(left, column, values) && allowed(right, column, values)
        }
        // A failed side may have added values, and more of them only widen the scan.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            allowed(left, column, values) || allowed(right, column, values)
        }
        _ => false,
    }
}

fn pinned(filters: &[Expr], column: &str, ty: &DataType) -> Option<ArrayRef> {
    filters.iter().find_map(|filter| {
        let mut values = Vec::new();
        allowed(filter, column, &mut values).then_some(())?;
        values.retain(|value| !value.is_null());
        ScalarValue::iter_to_array(values.into_iter().cloned()).ok().filter(|values| values.data_type() == ty)
    })
}

/// The keys, if there are no more than `most`, of which each row that passes the filters has one.
pub fn keys_in(table: &Arc<Table>, filters: &[Expr], most: usize) -> Option<Probe> {
    let (key, fields) = (table.key().ok()??, table.layout.arrow.fields());
    let lists =
        key.positions.iter().map(|position| pinned(filters, fields[*position].name(), fields[*position].data_type()));
    let lists: Vec<_> = lists.collect::<Option<_>>()?;
    let count =
        lists.iter().try_fold(1, |count: usize, list| count.checked_mul(list.len())).filter(|count| *count <= most)?;
    let mut stride = count;
    let combined = lists.iter().map(|list| {
        stride /= list.len();
        arrow::compute::take(
            list,
            &UInt32Array::from_iter_values((0..count).map(|row| (row / stride % list.len()) as u32)),
            None,
        )
        .ok()
    });
    let mut probe = Probe::new(&key);
    probe.add(combined.collect::<Option<_>>()?);
    Some(probe)
}

impl Scan {
    /// The scan has the same rows that pass the filters, and perhaps far fewer others.
    pub async fn narrowed_by(self, filters: &[Expr]) -> Result<Self> {
        let ids = pinned(filters, Output::RowId.name(), &DataType::Int64)
            .filter(|_| self.table.find_column(Output::RowId.name()).is_err());
        let rows = match (keys_in(&self.table, filters, MOST_KEYS), ids) {
            (Some(probe), _) => Box::pin(self.with_keys(&probe)).await?,
            (_, Some(ids)) => Box::pin(self.with_ids(&ids, filters)).await?,
            _ => return Ok(self),
        };
        Ok(Self { rows, ..self })
    }

    async fn with_keys(&self, probe: &Probe) -> Result<ScanRows> {
        let mut positions = BTreeMap::<_, RoaringTreemap>::new();
        for (file, position) in self.find_in_files(probe).await?.iter().filter_map(|found| found.place.in_file) {
            positions.entry(file).or_default().insert(position);
        }
        let files = positions.into_iter().map(|(file, positions)| (file, Some(Arc::new(positions)))).collect();
        Ok(ScanRows::Narrowed { files, has_inlined: true, stored_ids: None })
    }

    /// Only a file's footer tells whether it stores its rows' ids, or they follow from their positions.
    async fn with_ids(&self, ids: &ArrayRef, filters: &[Expr]) -> Result<ScanRows> {
        let wanted: RoaringTreemap =
            ids.as_primitive::<Int64Type>().iter().flatten().filter_map(|id| u64::try_from(id).ok()).collect();
        let positions = async |file: &DataFile| -> Result<_> {
            let has_ids = self.engine.storage().has_row_ids(&self.table.directory, file).await?;
            let Some(first) = file.row_id_start.and_then(|first| u64::try_from(first).ok()).filter(|_| !has_ids) else {
                return Ok((file.id, None));
            };
            let mut ids = wanted.iter();
            ids.advance_to(first);
            let positions: RoaringTreemap =
                ids.map(|id| id - first).take_while(|position| *position < file.record_count).collect();
            let hidden = self.hidden_among(file, &positions).await?;
            Ok((file.id, Some(Arc::new(positions - hidden))))
        };
        let reads: Vec<_> = self.files_matching(filters).await?.into_iter().map(positions).collect();
        let mut files: BTreeMap<_, _> = stream::iter(reads).buffer_unordered(READERS).try_collect().await?;
        files.retain(|_, positions: &mut Option<Arc<RoaringTreemap>>| {
            positions.as_ref().is_none_or(|positions| !positions.is_empty())
        });
        let stored_ids = near(&ident(ROW_ID.1), ids)?.or(ident(ROW_ID.1).is_null());
        Ok(ScanRows::Narrowed { files, has_inlined: true, stored_ids: Some(Arc::new(stored_ids)) })
    }
}
