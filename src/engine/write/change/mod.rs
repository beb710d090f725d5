//! DELETE, UPDATE and MERGE.
//!
//! All three are a query for the places of the rows to change and their new values ([`plan`]), whose
//! result is streamed into the transaction ([`apply`]). So subqueries, joins and pruning are those
//! of any SELECT. An update is a delete, and an insert that keeps the row's id.

mod apply;
pub mod hosted;
mod plan;
mod small;
mod wide;

use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, LogicalPlan};

pub use small::plan_filtered;

use crate::error::Result;
use crate::format::table::Table;

/// A statement that changes existing rows of a table.
#[derive(Debug, Clone)]
pub struct RowChange {
    pub table: Arc<Table>,
    /// How the expressions name the table's columns, in order, and then any hidden ones.
    pub target: DFSchemaRef,
    /// The rows of USING or FROM.
    pub source: Option<LogicalPlan>,
    /// WHERE, or ON.
    pub condition: Option<Expr>,
    /// Each row is taken by the first clause that applies.
    pub clauses: Vec<Clause>,
    /// Whether a row that is matched twice is an error. Otherwise it is changed once.
    pub is_merge: bool,
    /// Whether the rows that it deletes are wanted for a RETURNING.
    pub returns: bool,
}

#[derive(Debug, Clone)]
pub struct Clause {
    pub when: When,
    pub condition: Option<Expr>,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    Matched,
    /// A source row has no match in the table.
    NotMatched,
    NotMatchedBySource,
}

/// Values go to the table's columns by position.
#[derive(Debug, Clone)]
pub enum Action {
    Nothing,
    Delete,
    Update(Vec<(usize, Expr)>),
    /// The columns left out get their defaults.
    Insert(Vec<(usize, Expr)>),
}

impl Action {
    pub fn values(&self) -> &[(usize, Expr)] {
        match self {
            Action::Nothing | Action::Delete => &[],
            Action::Update(values) | Action::Insert(values) => values,
        }
    }
}

impl RowChange {
    /// A DELETE or an UPDATE.
    pub fn simple(
        table: Arc<Table>,
        target: DFSchemaRef,
        source: Option<LogicalPlan>,
        condition: Option<Expr>,
        action: Action,
    ) -> Self {
        let clauses = vec![Clause { when: When::Matched, condition: None, action }];
        Self { table, target, source, condition, clauses, is_merge: false, returns: false }
    }

    pub fn truncate(table: &Arc<Table>) -> Result<Self> {
        Self::delete(table, None)
    }

    /// A DELETE by a condition on the table's own columns.
    pub fn delete(table: &Arc<Table>, condition: Option<Expr>) -> Result<Self> {
        let target = DFSchema::try_from_qualified_schema("target", &table.layout.arrow)?;
        Ok(Self::simple(table.clone(), target.into(), None, condition, Action::Delete))
    }

    fn has(&self, test: impl Fn(&Clause) -> bool) -> bool {
        self.clauses.iter().any(test)
    }

    fn sets_key(&self) -> bool {
        let is_new_key = |(position, value): &(usize, Expr)| {
            self.table.is_in_key(self.table.columns()[*position].id) && *value != self.column(*position)
        };
        self.has(|clause| matches!(&clause.action, Action::Update(values) if values.iter().any(is_new_key)))
    }

    /// Whether its query gives the rows' old values.
    fn reads_old(&self) -> bool {
        self.returns || self.updates()
    }

    fn updates(&self) -> bool {
        self.has(|clause| matches!(clause.action, Action::Update(_)))
    }
}
