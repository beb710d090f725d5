//! Comparing a view's stored rows with those that its query gives at the snapshot that they were computed from.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::catalog::TableProvider;
use futures::TryStreamExt;
use futures::future::BoxFuture;

use super::patch::{all_rows, group_keys, pace};
use super::plan::Rows;
use super::{ViewReader, sources};
use crate::common::stack::WithStack;
use crate::engine::Scan;
use crate::engine::optimizer::plans::STEP;
use crate::error::{Error, Result, error};
use crate::format::materialized::Mode;
use crate::format::table::Table;

/// By what share two sums of the same floats may differ, for having been added in other orders.
const TOLERANCE: f64 = 1e-9;
/// The rows are summed up in so many parts, so that one wrong float does not drown among the right ones.
const PARTS: u64 = 4096;

pub fn mismatch(view: &Table) -> Error {
    let name = view.name.quoted();
    error!(Corrupt, "the stored rows are not those of the query; run REFRESH MATERIALIZED VIEW {name} FULL")
}

/// What some rows come to, in whatever order.
#[derive(Default)]
struct Digest {
    /// Of all but the finite floats.
    hash: u64,
    /// By a part of the rows and a column, the floats' sum and that of their sizes.
    floats: HashMap<(u64, usize), (f64, f64)>,
}

impl Digest {
    async fn of(mut rows: Rows) -> Result<Self> {
        let mut digest = Self::default();
        while let Some(batch) = rows.try_next().await? {
            digest.add(&batch)?;
            pace(batch.num_rows()).await;
        }
        Ok(digest)
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (floats, exact): (Vec<ArrayRef>, Vec<_>) =
            batch.columns().iter().cloned().partition(|values| values.data_type().is_floating());
        let floats = floats.iter().map(|values| Ok(arrow::compute::cast(values, &DataType::Float64)?));
        let floats = floats.collect::<Result<Vec<_>>>()?;
        for (row, key) in group_keys(&exact, batch.num_rows())?.iter().enumerate() {
            let values = floats.iter().map(|values| values.as_primitive::<Float64Type>());
            let values = Vec::from_iter(values.map(|values| values.is_valid(row).then(|| values.value(row))));
            let mut hasher = DefaultHasher::new();
            key.data().hash(&mut hasher);
            values.iter().for_each(|value| value.map(|value| (value.is_finite(), value.is_nan())).hash(&mut hasher));
            self.hash = self.hash.wrapping_add(hasher.finish());
            for (column, value) in values.into_iter().enumerate() {
                let Some(value) = value.filter(|value| value.is_finite()) else { continue };
                let (sum, size) = self.floats.entry((hasher.finish() % PARTS, column)).or_default();
                (*sum, *size) = (*sum + value, *size + value.abs());
            }
        }
        Ok(())
    }

    fn matches(&self, other: &Self) -> bool {
        // A sum that cancels out has the error of its terms, for which the column's usual size has to stand in.
        let mut usual = HashMap::<usize, f64>::new();
        self.floats.iter().for_each(|((_, column), (_, size))| *usual.entry(*column).or_default() += size);
        let differs = |(place, (sum, size)): (&(u64, usize), &(f64, f64))| {
            let room = TOLERANCE * (1.0 + size + usual.get(&place.1).map_or(0.0, |all| all / self.floats.len() as f64));
            other.floats.get(place).is_none_or(|(theirs, _)| (sum - theirs).abs() > room)
        };
        self.hash == other.hash && !self.floats.iter().any(differs)
    }
}

impl ViewReader {
    /// Fails if the view cannot be planned, and with `deep` if its rows or its totals are wrong. Those that no read would use
    /// are not looked at, nor those of a view that is refreshed in full, whose snapshot is not kept.
    pub fn verify<'a>(&'a self, view: &'a Arc<Table>, deep: bool) -> BoxFuture<'a, Result<()>> {
        let checking = async move {
            let (definition, refresh) = view.materialized_view()?;
            if definition.mode == Mode::Full {
                return Ok(());
            }
            let plan = self.plan(view).await?;
            let (Some(base), Ok(grouping), true) = (self.base(&refresh).await?, &plan.shape, deep) else {
                return Ok(());
            };
            if plan.definition.needs != definition.needs {
                return Ok(());
            }
            let mut then = HashMap::<_, Arc<dyn TableProvider>>::new();
            for table in Vec::from_iter(self.tables(&definition)) {
                let data = self.engine.state().table(table.id, base.id).await?;
                then.insert(table.id, Arc::new(self.before(&table.relaxed(), base, data)));
            }
            let rows_of =
                |table: &Arc<Table>| then.get(&table.id).cloned().ok_or_else(|| error!(Internal, "a table is missing"));
            let mut parts = vec![(view.clone(), sources::filled(&plan.query, rows_of)?)];
            if let Some(grouping) = grouping {
                let tables = self.totals_of(view, grouping).ok_or_else(|| mismatch(view))?;
                for (table, totals) in tables.into_iter().zip(&grouping.totals) {
                    parts.push((table, totals.of(sources::filled(&grouping.input, rows_of)?)?));
                }
            }
            for (table, query) in parts {
                let data = self.engine.state().table(table.id, self.at.snapshot.id).await?;
                let stored = all_rows(vec![Scan::new(&self.engine, &table, data, self.at.snapshot.id)], &[]).await?;
                if !Digest::of(stored).await?.matches(&Digest::of(plan.run_now(query, &table).await?).await?) {
                    return Err(mismatch(view));
                }
            }
            Ok(())
        };
        Box::pin(WithStack::new(
            2 * STEP,
            Box::pin(async move { checking.await.map_err(|error| view.blame_view(error)) }),
        ))
    }
}
