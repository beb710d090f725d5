//! Checking and numbering a group of commits against one view. No I/O happens here.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::change::{Change, Commit, Origin, Position};
use super::table_state::{Growth, TableCommitState};
use crate::catalog::Batch;
use crate::error::{Error, Result, bail, error};
use crate::format::changes::{TableAction, Tag};
use crate::format::ids::{FileId, LeaseId, SnapshotId, TableId};
use crate::format::mapping::NameMapping;
use crate::format::snapshot::{CommitInfo, Instant, Snapshot};
use crate::format::table::Table;
use crate::state::{Effect, LakeSnapshot, State, TableState, history_changed};

/// All that planning reads.
pub struct Inputs<'a> {
    pub state: &'a State,
    pub view: &'a LakeSnapshot,
    pub commit_states: &'a HashMap<TableId, TableCommitState>,
    /// For the tables whose rows a check looks at.
    pub data: &'a HashMap<TableId, Arc<TableState>>,
    /// Current if a member names a producer.
    pub producers: &'a BTreeMap<String, i64>,
    /// For the tables whose tombstones a member has consulted, those that are more recent than that.
    pub tombstones: &'a HashMap<TableId, Vec<(String, SnapshotId)>>,
    /// The lease that the batch's guard is to require, and those that are known to be gone.
    pub leases: (Option<LeaseId>, &'a [LeaseId]),
    pub time: Instant,
}

/// What a group comes to, if its batch is committed.
pub struct CommitPlan {
    pub base: Snapshot,
    pub view: LakeSnapshot,
    pub tables: Vec<(TableId, TableCommitState, Vec<Effect>)>,
    /// The positions that the group advances.
    pub producers: BTreeMap<String, i64>,
    /// For each member, its snapshot or why it was left out.
    pub outcomes: Vec<Result<SnapshotId>>,
}

/// Plans the members in order, each against those before it. A member that fails is left out and
/// the rest are planned afresh, so that it leaves nothing behind in the batch.
pub fn plan(inputs: &Inputs<'_>, members: &[&Commit]) -> (CommitPlan, Batch) {
    let mut refused: Vec<Option<Error>> = vec![None; members.len()];
    'draft: loop {
        let mut draft = Draft::new(inputs);
        let mut outcomes = Vec::with_capacity(members.len());
        for (member, refusal) in members.iter().zip(&mut refused) {
            match refusal.clone().map_or_else(|| draft.add(member), Err) {
                Err(error) if refusal.is_none() => {
                    *refusal = Some(error);
                    continue 'draft;
                }
                outcome => outcomes.push(outcome),
            }
        }
        return draft.finish(outcomes);
    }
}

/// A table that the group writes to.
pub struct TableDraft {
    pub commit_state: TableCommitState,
    pub growth: Growth,
    /// With the group's effects so far applied, if a check needs it.
    pub data: Option<TableState>,
    /// The schema version that the group last recorded for the table.
    pub layout_version: Option<i64>,
    /// The name mappings that the group has stored.
    pub mappings: Vec<(Arc<NameMapping>, FileId)>,
    effects: Vec<Effect>,
}

/// The snapshot that members are being added to.
struct OpenSnapshot {
    origin: Origin,
    info: CommitInfo,
    tags: Vec<Tag>,
    first_schema_version: i64,
    first_file_id: i64,
}

pub struct Draft<'a> {
    pub inputs: &'a Inputs<'a>,
    /// The lake as it will be, at the open snapshot.
    pub view: LakeSnapshot,
    pub batch: Batch,
    /// The ids given to what the present member creates.
    pub numbered: HashMap<i64, i64>,
    /// The tables that the present member alters, having found them as it saw them.
    pub altered: Vec<TableId>,
    /// Each with its ordering value and its snapshot.
    pub tombstones: BTreeMap<(TableId, String), (String, SnapshotId)>,
    tables: BTreeMap<TableId, TableDraft>,
    producers: BTreeMap<String, i64>,
    open: Option<OpenSnapshot>,
}

impl<'a> Draft<'a> {
    fn new(inputs: &'a Inputs<'a>) -> Self {
        let view = inputs.view.clone();
        Self {
            inputs,
            view,
            batch: Batch::default(),
            numbered: HashMap::new(),
            altered: Vec::new(),
            tombstones: BTreeMap::new(),
            tables: BTreeMap::new(),
            producers: BTreeMap::new(),
            open: None,
        }
    }

    fn add(&mut self, commit: &Commit) -> Result<SnapshotId> {
        self.inputs.state.catalog.version().check_writable()?;
        if commit.epoch != self.view.epoch {
            return Err(history_changed());
        }
        if commit.leases.iter().any(|lease| self.inputs.leases.1.contains(lease)) {
            bail!(
                Conflict,
                "this process's lease ended before the commit, and another process may have swept its new files"
            );
        }
        if let Some(Position { producer, sequence }) = &commit.position {
            if self.producers.get(producer).or(self.inputs.producers.get(producer)).is_some_and(|last| last >= sequence)
            {
                return Err(Error::repeat());
            }
            self.producers.insert(producer.clone(), *sequence);
        }
        if commit.unconfirmed.as_ref().is_some_and(|view| view.options.digest != self.view.options.digest) {
            bail!(Conflict, "the lake's options changed");
        }
        if commit.origin != Origin::Maintenance
            && commit.info.message.is_none()
            && self.view.options.flag("require_commit_message")
        {
            bail!(
                Invalid,
                "this lake refuses a commit without a message: require_commit_message is on; CALL set_commit_message inside BEGIN"
            );
        }
        if !(commit.origin == Origin::Append && self.open.as_ref().is_some_and(|open| open.origin == Origin::Append)) {
            self.close_snapshot();
            let snapshot = &mut self.view.snapshot;
            (snapshot.id.0, snapshot.time) = (snapshot.id.0 + 1, Some(self.inputs.time));
            let (first_schema_version, first_file_id) = (snapshot.schema_version, snapshot.next_file_id);
            let (origin, info) = (commit.origin, commit.info.clone());
            self.open = Some(OpenSnapshot { origin, info, tags: Vec::new(), first_schema_version, first_file_id });
        }
        self.numbered.clear();
        self.altered.clear();
        for change in &commit.changes {
            match change {
                Change::Define(edits) => self.define(edits)?,
                Change::Insert(seen, _) if commit.unconfirmed.is_some() && self.current(seen)? != *seen => {
                    bail!(Conflict, "table {} changed", seen.name)
                }
                Change::Insert(table, rows) => self.insert(table, rows)?,
                Change::Delete(table, delete) => self.delete(table, delete)?,
                Change::Exclude(table, since, matcher) => self.exclude(table, *since, &**matcher)?,
                Change::Untouched(table, since) => {
                    if self.tables.contains_key(&table.id) || !self.inputs.state.is_unchanged(table.id, *since) {
                        bail!(Conflict, "table {} was changed by another commit after it was read", table.name);
                    }
                }
                Change::Unlisted(table, paths) => self.check_unlisted(table, paths)?,
                Change::Flush(table, flush) => self.flush(table, flush)?,
                Change::Replace(table, replacement) => self.replace(table, replacement)?,
                Change::Amend(table, amendment) => self.amend(table, amendment)?,
                Change::Tombstones(table, tombstones) => self.add_tombstones(table, tombstones)?,
            }
        }
        Ok(self.id())
    }

    fn close_snapshot(&mut self) {
        let Some(open) = self.open.take() else { return };
        // DuckDB caches table statistics until this counter moves.
        let inlines = open.tags.iter().any(|tag| matches!(tag, Tag::Table(TableAction::InlinedInsert, _)));
        if inlines && self.view.snapshot.next_file_id == open.first_file_id {
            self.view.snapshot.next_file_id += 1;
        }
        self.batch.add_snapshot(&self.view.snapshot, &open.tags, &open.info);
    }

    fn finish(mut self, outcomes: Vec<Result<SnapshotId>>) -> (CommitPlan, Batch) {
        self.close_snapshot();
        let mut tables = Vec::with_capacity(self.tables.len());
        for (id, TableDraft { mut commit_state, growth, effects, .. }) in self.tables {
            growth.settle(id, &mut commit_state, &mut self.batch);
            commit_state.as_of = self.view.snapshot;
            tables.push((id, commit_state, effects));
        }
        self.producers.iter().for_each(|(name, position)| self.batch.put_producer(name, *position));
        for ((table, hash), (value, snapshot)) in &self.tombstones {
            self.batch.put_tombstone(*table, hash, value, (*snapshot, self.inputs.time));
        }
        let base = self.inputs.view.snapshot;
        self.batch.require(base, &self.inputs.view.options.digest, self.inputs.leases.0);
        (CommitPlan { base, view: self.view, tables, producers: self.producers, outcomes }, self.batch)
    }

    /// The snapshot being made.
    pub fn id(&self) -> SnapshotId {
        self.view.snapshot.id
    }

    pub fn tag(&mut self, tag: Tag) {
        if let Some(open) = self.open.as_mut().filter(|open| !open.tags.contains(&tag)) {
            open.tags.push(tag);
        }
    }

    /// The schema version of the snapshot being made, which is new from the first call on.
    pub fn new_schema_version(&mut self) -> i64 {
        if let Some(open) = &self.open {
            self.view.snapshot.schema_version = open.first_schema_version + 1;
        }
        self.view.snapshot.schema_version
    }

    pub fn new_file_id(&mut self) -> FileId {
        self.view.snapshot.next_file_id += 1;
        FileId(self.view.snapshot.next_file_id - 1)
    }

    /// The real id of something that the present member may have created.
    pub fn resolve<T: From<i64> + Into<i64>>(&self, id: T) -> T {
        let id = id.into();
        self.numbered.get(&id).copied().unwrap_or(id).into()
    }

    /// The present definition of a table that a member saw earlier.
    pub fn current(&self, seen: &Table) -> Result<Arc<Table>> {
        let found = self.view.definitions.table_by_id(self.resolve(seen.id)).cloned();
        found.ok_or_else(|| error!(Conflict, "table {} was dropped by another commit", seen.name))
    }

    pub fn table(&mut self, id: TableId) -> &mut TableDraft {
        self.tables.entry(id).or_insert_with(|| {
            // Only a table that is created or dropped in this group has no commit state, and needs none.
            let commit_state = self.inputs.commit_states.get(&id).cloned().unwrap_or_default();
            let data = self.inputs.data.get(&id).map(|data| TableState::clone(data));
            TableDraft {
                growth: Growth::of(&commit_state),
                commit_state,
                data,
                layout_version: None,
                mappings: Vec::new(),
                effects: Vec::new(),
            }
        })
    }

    /// Writes an effect to the batch, and keeps it for the cache and for later members' checks.
    pub fn apply(&mut self, table: &Table, effect: Effect) -> Result<()> {
        let id = table.id;
        if matches!(effect, Effect::AddDeletion(..))
            && !std::mem::replace(&mut self.table(id).commit_state.has_deletions_table, true)
        {
            self.batch.create_inlined_deletions(id);
        }
        match &effect {
            Effect::AddFile(file) => self.batch.add_data_file(id, file),
            Effect::AddRows(rows) => self.batch.add_inlined_rows(rows),
            Effect::EndFile(file, at) => self.batch.end_data_file(*file, *at),
            Effect::EndRows(source, keys, at) => {
                keys.iter().for_each(|key| self.batch.end_inlined_row(source, *key, *at))
            }
            Effect::EndDeleteFile(file, at) => self.batch.end_delete_file(file.id, *at),
            Effect::RemoveRows(source, last) => self.batch.remove_inlined_rows(source, *last),
            Effect::EraseRows(source, keys) => keys.iter().for_each(|key| self.batch.remove_inlined_row(source, *key)),
            Effect::AddDeleteFile(file, partial_max) => self.batch.add_delete_file(id, file, *partial_max),
            Effect::RetireDeleteFile(file) => {
                self.batch.remove_delete_file(file.id);
                self.batch.schedule_deletion(file.id, &table.directory.join(&file.object.path), self.inputs.time);
            }
            Effect::RetireFiles(retired) => {
                for (file, path) in &retired.files {
                    self.batch.remove_data_file(id, *file, &retired.columns);
                    path.iter().for_each(|path| self.batch.schedule_deletion(*file, path, self.inputs.time));
                }
            }
            Effect::AddDeletion(file, deletion) => self.batch.add_inlined_deletion(id, *file, *deletion),
            Effect::RemoveDeletions(file, last) => self.batch.remove_inlined_deletions(id, *file, *last),
        }
        let draft = self.table(id);
        if let Some(data) = &mut draft.data {
            data.apply(&effect)?;
        }
        draft.effects.push(effect);
        Ok(())
    }
}
