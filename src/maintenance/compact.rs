//! Choosing the files to merge or rewrite, and working through them in steps.

use std::collections::{BTreeMap, HashSet};

use futures::future::BoxFuture;

use crate::commit::Origin;
use crate::engine::{Engine, Past, Scan, Step, Transaction, ZOrder};
use crate::error::{ErrorKind, Result, bail};
use crate::format::files::DataFile;
use crate::format::ids::TableId;
use crate::format::names::TableName;
use crate::format::options::{AUTO_COMPACT, REWRITE_THRESHOLD};
use crate::format::table::Table;
use crate::state::{ALL_HISTORY, LakeSnapshot};
use crate::storage::WriteSettings;

/// The most files that one commit replaces.
const STEP_FILES: usize = 512;
/// How many target files' worth of rows one step puts in Z-order.
const Z_ORDER_FILES: u64 = 8;
/// How many files of like size the scheduler lets gather. A merge thus multiplies a file's rows by about this.
const FAN_IN: u64 = 8;
/// DuckDB's share of deleted rows at which a file is rewritten.
const DEFAULT_THRESHOLD: f64 = 0.95;

/// Which files [`Lake::merge_adjacent_files`](crate::Lake::merge_adjacent_files) or
/// [`Lake::rewrite_data_files`](crate::Lake::rewrite_data_files) may take. By default those of every
/// table whose option `auto_compact` is not off.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Compaction {
    pub(crate) table: Option<String>,
    pub(crate) filter: Option<String>,
    pub(crate) min_file_size: Option<u64>,
    pub(crate) max_file_size: Option<u64>,
    pub(crate) max_steps: Option<u64>,
    pub(crate) delete_threshold: Option<f64>,
}

impl Compaction {
    /// Only those of `table` or `schema.table`.
    pub fn with_table(self, table: impl Into<String>) -> Self {
        Self { table: Some(table.into()), ..self }
    }

    /// Only those that may have a row for which an SQL condition holds, such as `day = '2026-01-31'`.
    pub fn with_filter(self, condition: impl Into<String>) -> Self {
        Self { filter: Some(condition.into()), ..self }
    }

    /// Only those of at least this many bytes.
    pub fn with_min_file_size(self, bytes: u64) -> Self {
        Self { min_file_size: Some(bytes), ..self }
    }

    /// Only those of fewer bytes than this. A merge takes none that has reached `target_file_size`.
    pub fn with_max_file_size(self, bytes: u64) -> Self {
        Self { max_file_size: Some(bytes), ..self }
    }

    /// Stops after this many commits for each table. Each makes one file, or two if it overflows.
    pub fn with_max_compacted_files(self, commits: u64) -> Self {
        Self { max_steps: Some(commits), ..self }
    }

    /// Only those with at least this share of their rows deleted. For a rewrite the default is the option
    /// `rewrite_delete_threshold`, or 0.95.
    pub fn with_delete_threshold(self, share: f64) -> Self {
        Self { delete_threshold: Some(share), ..self }
    }
}

/// What a merge or a rewrite did for one table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// The table's schema.
    pub schema: String,
    /// The table.
    pub table: String,
    /// The data files that were replaced.
    pub files_processed: u64,
    /// Those that took their place.
    pub files_created: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Goal {
    /// As few small files as can be.
    Merge,
    /// Few small files, with each row rewritten only a logarithmic number of times.
    MergeAlike,
    /// No file with many deleted rows.
    Rewrite,
    /// Rows clustered by some columns.
    ZOrder(Vec<String>),
}

pub fn compact<'a>(
    engine: &'a Engine,
    limits: &'a Compaction,
    goal: &'a Goal,
) -> BoxFuture<'a, Result<Vec<Compacted>>> {
    Box::pin(async move {
        engine.committer()?;
        if let Some(share) = limits.delete_threshold.filter(|share| !(0.0..=1.0).contains(share)) {
            bail!(Invalid, "delete_threshold must be from 0 to 1, not {share}");
        }
        let tables = match (&limits.table, engine.view().await?) {
            (Some(name), view) => vec![view.definitions.table(&TableName::parse(name)?)?.id],
            (None, _) if limits.filter.is_some() => bail!(Invalid, "a filter needs the name of a table"),
            (None, view) => automatic(&view),
        };
        super::for_each_table(tables, |table| compact_table(engine, table, limits, goal)).await
    })
}

/// The tables that lake-wide compaction includes.
pub(super) fn automatic(view: &LakeSnapshot) -> Vec<TableId> {
    view.definitions.tables().filter(|table| is_automatic(view, table)).map(|table| table.id).collect()
}

pub(super) fn is_automatic(view: &LakeSnapshot, table: &Table) -> bool {
    !matches!(view.options.of(table, AUTO_COMPACT), Ok(Some(false)))
}

/// How many files a compaction would replace now, and in how many steps.
pub(super) async fn planned(engine: &Engine, table: TableId, goal: &Goal) -> Result<(u64, u64)> {
    let steps = CompactionPlan::new(engine, table, &Compaction::default(), goal)
        .await?
        .map(|plan| plan.steps)
        .unwrap_or_default();
    Ok((steps.iter().map(|step| step.files.len() as u64).sum(), steps.len() as u64))
}

#[tracing::instrument(name = "compact", skip(engine, limits))]
pub(super) async fn compact_table(
    engine: &Engine,
    table: TableId,
    limits: &Compaction,
    goal: &Goal,
) -> Result<Option<Compacted>> {
    let (limits, goal) = (limits.clone(), goal.clone());
    engine.on_pool(|engine| async move { take_steps(&engine, table, &limits, &goal).await }).await
}

async fn take_steps(engine: &Engine, table: TableId, limits: &Compaction, goal: &Goal) -> Result<Option<Compacted>> {
    let (mut name, mut processed, mut created) = (None, 0, HashSet::new());
    let (mut steps_left, mut conflicts) = (limits.max_steps.unwrap_or(u64::MAX), 0);
    loop {
        let Some(CompactionPlan { name: present, steps, is_cut }) =
            CompactionPlan::new(engine, table, limits, goal).await?
        else {
            break;
        };
        name = Some(present);
        if !steps.is_empty() {
            engine.state().catalog.connection().await?.check_owners().await?;
            engine.state().history(table).await?;
        }
        let mut goes_on = is_cut;
        for step in steps.iter().take(steps_left.try_into().unwrap_or(usize::MAX)) {
            let mut transaction = engine.begin(Origin::Maintenance).await?;
            let work = engine.as_compaction(write_step(&mut transaction, table, step)).await;
            match transaction.finish(work).await {
                Ok(((old, new), _)) => {
                    metrics::counter!("rowlake_files_compacted_total").increment(old.len() as u64);
                    processed += old.iter().filter(|path| !created.remove(*path)).count() as u64;
                    created.extend(new);
                    steps_left -= 1;
                }
                // Someone else has moved the files, or altered the table.
                Err(error) if error.kind() == ErrorKind::Conflict && conflicts < 8 => {
                    (conflicts, goes_on) = (conflicts + 1, true);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        if !goes_on || steps_left == 0 {
            break;
        }
    }
    let report = |name: TableName| Compacted {
        schema: name.schema,
        table: name.table,
        files_processed: processed,
        files_created: created.len() as u64,
    };
    Ok(name.filter(|_| processed > 0).map(report))
}

/// Returns the paths of the old files and of the new.
async fn write_step(transaction: &mut Transaction, table: TableId, step: &Step) -> Result<(Vec<String>, Vec<String>)> {
    let (engine, view) = (transaction.engine.clone(), transaction.view.clone());
    let Some(table) = view.definitions.table_by_id(table) else { bail!(Conflict, "the table was dropped") };
    transaction.check_rows_writable(table)?;
    let data = engine.state().table(table.id, ALL_HISTORY).await?;
    let scan = Scan::new(&engine, table, data.clone(), data.head.id);
    let (past, old) = (Past::of(&scan).await?, || step.files.iter().filter_map(|id| data.file(*id)));
    if past.altered > view.snapshot.id || (step.is_merge && !old().all(|file| past.can_merge(file))) {
        bail!(Conflict, "table {} was altered while its files were compacted", table.name);
    }
    let new = transaction.compact(&scan, &past, step).await?;
    Ok((
        old().map(|file| file.object.path.text.clone()).collect(),
        new.into_iter().map(|file| file.object.path.text).collect(),
    ))
}

struct CompactionPlan {
    name: TableName,
    steps: Vec<Step>,
    /// Whether a step was cut short by its number of files, so that its output can be merged further.
    is_cut: bool,
}

impl CompactionPlan {
    /// `None` if the table has been dropped.
    async fn new(engine: &Engine, table: TableId, limits: &Compaction, goal: &Goal) -> Result<Option<Self>> {
        let view = engine.view().await?;
        let Some(table) = view.definitions.table_by_id(table) else { return Ok(None) };
        let scan = Scan::new(engine, table, engine.state().table(table.id, view.snapshot.id).await?, view.snapshot.id);
        let (past, target) = (Past::of(&scan).await?, WriteSettings::of(table, &view.options)?.file_bytes as u64);
        let z_order = z_order_of(table, goal)?;
        let merges = matches!(goal, Goal::Merge | Goal::MergeAlike);
        let threshold = match limits.delete_threshold {
            None if *goal == Goal::Rewrite => {
                Some(view.options.of(table, REWRITE_THRESHOLD)?.unwrap_or(DEFAULT_THRESHOLD))
            }
            given => given,
        };
        let sizes = limits.min_file_size.unwrap_or(0)..limits.max_file_size.unwrap_or(u64::MAX).min(if merges {
            target
        } else {
            u64::MAX
        });
        let filter = limits.filter.as_ref().map(|sql| engine.condition(sql, table)).transpose()?;

        let mut groups = BTreeMap::<_, Vec<(&DataFile, u64)>>::new();
        for file in scan
            .files_matching(filter.as_slice())
            .await?
            .into_iter()
            .filter(|file| sizes.contains(&file.object.size))
            .collect::<Vec<_>>()
        {
            let mut bytes = file.object.size;
            if let Some(threshold) = threshold {
                let live = scan.live_rows(&[file]).await?;
                let deleted = file.record_count.saturating_sub(live) as f64 / file.record_count.max(1) as f64;
                if deleted == 0.0 || deleted < threshold {
                    continue;
                }
                bytes = if merges { bytes } else { (bytes as f64 * (1.0 - deleted)) as u64 };
            }
            let partition = file
                .partition
                .as_ref()
                .map(|partition| (partition.spec, Vec::from_iter(partition.values.iter().map(|value| &value.text))));
            let tier = (*goal == Goal::MergeAlike).then(|| file.record_count.max(1).ilog(FAN_IN));
            groups.entry((merges && past.can_merge(file), partition, tier)).or_default().push((file, bytes));
        }

        let mut plan = Self { name: table.name.clone(), steps: Vec::new(), is_cut: false };
        let room = if z_order.is_empty() { target } else { target.saturating_mul(Z_ORDER_FILES) };
        for ((is_merge, ..), mut files) in groups {
            files.sort_by_key(|(file, _)| (file.begin, file.id));
            let mut rest = &files[..];
            while !rest.is_empty() {
                let totals = rest
                    .iter()
                    .take(STEP_FILES)
                    .scan(0, |total, (_, bytes)| Some(*total + bytes).inspect(|sum| *total = *sum));
                let (taken, left) = rest.split_at(totals.take_while(|total| *total <= room).count().max(1));
                let least = match goal {
                    Goal::MergeAlike if left.is_empty() => FAN_IN as usize,
                    _ if merges => 2,
                    _ => 1,
                };
                if taken.len() >= least {
                    plan.steps.push(Step {
                        files: taken.iter().map(|(file, _)| file.id).collect(),
                        is_merge,
                        z_order: z_order.clone(),
                    });
                    plan.is_cut |= merges && taken.len() == STEP_FILES;
                }
                rest = left;
            }
        }
        Ok(Some(plan))
    }
}

fn z_order_of(table: &Table, goal: &Goal) -> Result<Vec<usize>> {
    let Goal::ZOrder(names) = goal else { return Ok(Vec::new()) };
    if table.sorting.is_some() {
        bail!(Invalid, "table {} has a sort order; RESET SORTED BY before ZORDER", table.name);
    }
    if names.len() > ZOrder::MOST_COLUMNS {
        bail!(Invalid, "ZORDER takes at most {} columns", ZOrder::MOST_COLUMNS);
    }
    table.find_columns(names.iter().map(String::as_str))
}
