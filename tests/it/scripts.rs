//! Runs each script in `tests/sql` on both catalogs, with inlining off and on, and on a cluster.
//!
//! The answers are the same throughout. A record that looks at where rows are says
//! `onlyif inlining` or `skipif inlining`. An error is matched as `Kind: message`.

use std::path::Path;

use async_trait::async_trait;
use rowlake::{Lake, Output, Session};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Place, Sql, cells, files_under};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sql");

struct Connection(Session);

#[derive(Debug)]
struct Failure(rowlake::Error);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl std::error::Error for Failure {}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        Ok(match self.0.execute(sql, &[]).await.map_err(Failure)? {
            Output::Rows(frame) => {
                let types = vec![DefaultColumnType::Any; frame.schema().fields().len()];
                DBOutput::Rows { types, rows: cells(*frame).await.map_err(Failure)? }
            }
            Output::Changed(count) => DBOutput::StatementComplete(count),
            _ => DBOutput::StatementComplete(0),
        })
    }

    async fn shutdown(&mut self) {}
}

/// Each named connection of a script is a handle of its own, as another process would have.
async fn run_script(place: Place, name: &str, inlining: bool, session: impl AsyncFn(&Lake) -> Session) {
    let limit = if inlining { 20 } else { 0 };
    place.open().await.run(&format!("CALL set_option('data_inlining_row_limit', {limit})")).await;
    let mut runner = Runner::new(|| async { Ok(Connection(session(&place.open().await).await)) });
    if inlining {
        runner.add_label("inlining");
    }
    let script = Path::new(FOLDER).join(name).with_extension("slt");
    runner.run_file_async(script).await.unwrap_or_else(|error| panic!("{error}"));
    let faults = place.open().await.verify(true).await.unwrap();
    assert!(faults.is_empty(), "{faults:?}");
}

macro_rules! scripts {
    ($($name:ident),+ $(,)?) => {
        const NAMES: &[&str] = &[$(stringify!($name)),+];

        $(mod $name {
            use super::{Place, run_script};

            on_both!(with_inlining, without_inlining);

            async fn with_inlining(place: Place) {
                run_script(place, stringify!($name), true, async |lake| lake.session()).await;
            }

            async fn without_inlining(place: Place) {
                run_script(place, stringify!($name), false, async |lake| lake.session()).await;
            }

            /// Without inlining, so that every row is in a file and every query has work for the executors.
            #[cfg(feature = "cluster")]
            #[tokio::test(flavor = "multi_thread")]
            async fn on_a_cluster() {
                let nodes = crate::cluster::Nodes::start(2).await;
                run_script(Place::sqlite(), stringify!($name), false, async |lake| nodes.session(lake).await).await;
            }
        })+
    };
}

scripts!(
    analytics,
    constraints,
    definitions,
    evolution,
    history,
    isolation,
    joins,
    keys,
    lineage,
    maintenance,
    materialized,
    merge,
    names,
    nested,
    numbers,
    options,
    queries,
    refusals,
    returning,
    row_changes,
    scopes,
    sequences,
    settings,
    statements,
    statistics,
    subqueries,
    times,
    transactions,
    values,
    views
);

#[test]
fn every_script_is_listed() {
    let mut found = files_under(Path::new(FOLDER));
    found.sort();
    assert_eq!(Vec::from_iter(found.iter().map(|script| script.file_stem().unwrap().to_str().unwrap())), NAMES);
}
