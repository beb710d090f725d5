//! Materialized views: a query's stored result, brought up to date by what has changed since.
//!
//! A view's table holds its rows as of one snapshot, which its tag names. Say that is 7, and a statement reads the view at 9.
//!
//! 1. [`plan`] binds the query, with a placeholder for each table. [`support`] has seen that it can be kept incrementally.
//! 2. [`reader`] finds the rows that only 7 sees and those that only 9 does, in each of those tables.
//! 3. [`delta`] makes of them the rows that the query loses and gains. If it ends in a grouping, [`groups`] merges those into
//!    each group's running totals ([`measures`]), which are stored in tables of their own. [`pipelines`] spares planning that for each read.
//! 4. The result is a [`patch`]: stored rows to leave out, and rows to add. [`provider`] lays it over the stored rows.
//!
//! A [`refresh`] makes the same patch and commits it, with 9 in the tag. Writers do nothing for a view. Wherever no patch can
//! be made, a read runs the query itself and a refresh recomputes the view. [`define`] creates and drops views, and keeps other
//! statements from taking what they need. [`intact`] notices another engine's writes to a view, and [`verify`] compares the
//! stored rows with the query's.

mod define;
mod delta;
mod groups;
mod intact;
mod measures;
mod patch;
mod pipelines;
mod plan;
mod provider;
mod reader;
mod refresh;
mod sources;
mod support;
mod verify;

pub use define::ViewAccess;
pub use intact::Findings;
pub use plan::ViewPlans;
pub use provider::ViewTable;
pub use reader::ViewReader;
pub use refresh::Recompute;
pub use sources::Sources;
