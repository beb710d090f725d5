//! Making writes by key in a transaction.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::Int64Array;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use roaring::RoaringTreemap;

use super::events::{Events, KeyedWrite, Rule};
use super::resolve::{Cell, Resolver, RowSource, UNREAD};
use super::{OnConflict, UpsertOptions};
use crate::engine::read::keys::{Found, Probe};
use crate::engine::read::scan::{Output, RowLocation, Scan, ScanRows, places};
use crate::engine::write::bad_rows::BadRows;
use crate::engine::write::batches::SLICE_ROWS;
use crate::engine::write::destination::RowIds;
use crate::engine::write::transaction::Deleted;
use crate::engine::{BadRow, Batches, OnBadRow, Transaction};
use crate::error::{Result, error};
use crate::format::batches;
use crate::format::ids::PROVISIONAL;
use crate::format::key::PrimaryKey;
use crate::format::names::TableName;
use crate::format::table::Table;

/// The most rows, and bytes of them, that are resolved at a time.
const ROUND: (usize, usize) = (1 << 20, 64 << 20);

impl Transaction {
    /// Makes writes whose columns are matched by name. Only a write that is alone can skip rows.
    pub fn upsert_into<'a>(
        &'a mut self,
        name: &'a TableName,
        writes: Vec<(Batches, &'a UpsertOptions)>,
        on_bad_row: OnBadRow,
    ) -> BoxFuture<'a, Result<(u64, Vec<BadRow>)>> {
        Box::pin(async move {
            let table = self.view.definitions.table(name)?.clone();
            let writes = writes
                .into_iter()
                .map(|(batches, options)| KeyedWrite::by_name(batches, &table, options))
                .collect::<Result<_>>()?;
            let mut bad = BadRows::new(on_bad_row);
            Ok((self.upsert_rows(&table, writes, &mut bad).await?, bad.into_vec()))
        })
    }

    /// Makes writes in order, and returns how many of their rows had an effect.
    pub async fn upsert(&mut self, table: &Arc<Table>, writes: Vec<KeyedWrite<'_>>) -> Result<u64> {
        self.upsert_rows(table, writes, &mut BadRows::new(OnBadRow::Fail)).await
    }

    async fn upsert_rows(&mut self, table: &Arc<Table>, writes: Vec<KeyedWrite<'_>>, bad: &mut BadRows) -> Result<u64> {
        self.check_rows_writable(table)?;
        let (key, relaxed, engine) =
            (table.key()?.ok_or_else(|| table.no_key())?, table.relaxed(), self.engine.clone());
        let (mut round, mut size, mut count) = (Vec::new(), (0, 0), 0);
        for write in writes {
            let (batches, reader) = write.open(&relaxed)?;
            let mut slices = batches.into_slices();
            while let Some(slice) = slices.try_next().await? {
                let defaults = engine.defaults();
                for (_, events) in bad.sift(&slice, |slice| reader.events(slice, &key, &defaults))? {
                    size = (size.0 + events.rows.num_rows(), size.1 + batches::value_bytes(&events.rows));
                    round.push(events);
                    if size.0 >= ROUND.0 || size.1 >= ROUND.1 {
                        size = (0, 0);
                        count += self.resolve(&key, &relaxed, std::mem::take(&mut round), bad).await?;
                    }
                }
            }
        }
        Ok(count + self.resolve(&key, &relaxed, round, bad).await?)
    }

    async fn resolve(
        &mut self,
        key: &PrimaryKey,
        relaxed: &Arc<Table>,
        round: Vec<Events>,
        bad: &mut BadRows,
    ) -> Result<u64> {
        let (table, mut probe, mut numbers) = (&key.table, Probe::new(key), Vec::new());
        for events in &round {
            numbers.push(Vec::from_iter(probe.add(key.of_rows(&events.rows)).into_iter().flatten()));
            yield_if_large(events).await;
        }
        let needed: Vec<_> =
            (0..table.columns().len()).filter(|column| round.iter().any(|events| events.needs_old(*column))).collect();
        let (mut resolver, mut found) =
            (Resolver::new(table, relaxed, self.engine.checks(table)?, probe.len())?, Vec::new());
        for scan in self.scans(table).await? {
            let here = scan.find(&probe).await?;
            let cells = if needed.is_empty() {
                vec![UNREAD; here.len()]
            } else {
                read(&scan, &here, &needed, &mut resolver).await?
            };
            found.extend(here.into_iter().zip(cells));
        }

        // Another engine may have left a key in several rows. One of them stands for it, and the others go.
        let (mut old, mut deleted) = (vec![None::<(RowLocation, Cell)>; probe.len()], Deleted::default());
        for (Found { key, place, .. }, cell) in found {
            let (mut stays, first) = ((place, cell), round.first());
            if let Some(mut other) = old[key] {
                if first.is_some_and(|events| outranks(&resolver, events, other, stays)) {
                    std::mem::swap(&mut stays, &mut other);
                }
                deleted.insert(other.0);
            }
            (old[key], resolver.slots[key].row) = (Some(stays), Some(RowSource::Whole(stays.1)));
        }
        Box::pin(self.find_tombstones(&probe, round.iter().zip(&numbers), &mut resolver)).await?;
        for (events, keys) in round.iter().zip(&numbers) {
            resolver.apply(events, keys, bad)?;
            yield_if_large(events).await;
        }
        let old: Vec<_> = old.into_iter().map(|old| old.map(|(place, _)| place)).collect();
        self.add_tombstones(&probe, &resolver, |key| old[key].is_some());
        self.store(table, &resolver, &old, deleted).await.map(|()| resolver.count)
    }

    /// Replaces each changed key's `old` row by the one that it has now.
    async fn store(
        &mut self,
        table: &Arc<Table>,
        resolver: &Resolver,
        old: &[Option<RowLocation>],
        mut deleted: Deleted,
    ) -> Result<()> {
        let mut groups = [RowIds::Kept, RowIds::Provisional, RowIds::New].map(|ids| (ids, Vec::new()));
        for (key, slot) in resolver.slots.iter().enumerate().filter(|(_, slot)| slot.is_changed) {
            if let Some(place) = old[key] {
                deleted.insert(place);
            }
            let group = old[key].map_or(2, |place| usize::from(place.row_id >= PROVISIONAL));
            groups[group].1.extend(slot.row.as_ref().map(|_| key));
        }
        let (destination, mut written) = (self.destination(table), Vec::new());
        for (ids, keys) in groups.into_iter().filter(|(_, keys)| !keys.is_empty()) {
            let mut writer = destination.row_writer(ids)?;
            let layout = if ids == RowIds::New { table.layout.clone() } else { destination.layout_with_ids() };
            for keys in keys.chunks(SLICE_ROWS) {
                let mut columns = resolver.columns_of(keys)?;
                if ids != RowIds::New {
                    columns.push(Arc::new(Int64Array::from_iter(
                        keys.iter().map(|key| old[*key].map(|place| place.row_id)),
                    )));
                }
                writer.write(batches::new(layout.arrow.clone(), columns, keys.len())?).await?;
            }
            written.push((ids, writer.finish().await?));
        }
        self.delete(table, deleted)?;
        let new = written.pop_if(|(ids, _)| *ids == RowIds::New).map(|(_, rows)| rows).unwrap_or_default();
        for (_, rows) in written {
            self.add_rows(table, rows);
        }
        // A key that was found is guarded by the delete of its row.
        if self.add_new_rows(table, new) > 0 {
            self.claim_keys(table);
        }
        Ok(())
    }
}

/// Lets other tasks run after work on many rows.
async fn yield_if_large(events: &Events) {
    if events.rows.num_rows() >= SLICE_ROWS / 2 {
        tokio::task::yield_now().await;
    }
}

/// Of two rows with one key, whether the one is what the events' rule would have left.
fn outranks(resolver: &Resolver, events: &Events, one: (RowLocation, Cell), other: (RowLocation, Cell)) -> bool {
    let by_column = events.ordering.map_or(Ordering::Equal, |column| {
        match [one.1, other.1].map(|cell| resolver.value(cell, column)) {
            [Some(one), Some(other)] => one.compare(&other),
            [one, other] => one.is_some().cmp(&other.is_some()),
        }
    });
    by_column.then(one.0.row_id.cmp(&other.0.row_id)).is_gt() != matches!(events.rule, Rule::Given(OnConflict::Keep))
}

/// Puts the `needed` columns of the rows that were found in the resolver's pool, and says where each row is there.
async fn read(scan: &Scan, found: &[Found], needed: &[usize], resolver: &mut Resolver) -> Result<Vec<Cell>> {
    let (mut files, mut runs) = (BTreeMap::<_, RoaringTreemap>::new(), HashMap::new());
    for found in found {
        if let Some((file, position)) = found.place.in_file {
            files.entry(file).or_default().insert(position);
        }
        runs.extend(found.inlined.map(|(run, _)| (run, 0)));
    }
    for (run, rows) in scan.data.inlined().enumerate() {
        if let Some(batch) = runs.get_mut(&run) {
            let columns =
                needed.iter().map(|position| rows.source.layout.read(&rows.values, &scan.table.columns()[*position]));
            *batch = resolver.keep(needed, &columns.collect::<Result<Vec<_>>>()?, rows.len())?;
        }
    }
    let mut cells = HashMap::new();
    if !files.is_empty() {
        let outputs: Vec<_> = Output::PLACE.into_iter().chain(needed.iter().copied().map(Output::Column)).collect();
        let chosen = ScanRows::in_files(files.into_iter().map(|(file, positions)| (file, Some(Arc::new(positions)))));
        let mut rows = Box::pin(scan.of(chosen).read(&outputs, &[])).await?;
        while let Some(rows) = rows.try_next().await? {
            let batch = resolver.keep(needed, &rows.columns()[Output::PLACE.len()..], rows.num_rows())?;
            cells.extend(places(&rows)?.enumerate().map(|(row, place)| (place.in_file, (batch, row))));
        }
    }
    let cell = |found: &Found| match found.inlined {
        Some((run, row)) => Some((*runs.get(&run)?, row)),
        None => cells.get(&found.place.in_file).copied(),
    };
    found
        .iter()
        .map(cell)
        .collect::<Option<_>>()
        .ok_or_else(|| error!(Internal, "a row that was found could not be read"))
}
