//! Materialized views. Their statements are in `tests/sql/materialized.slt`.

mod costs;
mod doors;
mod erasure;
mod queries;
mod random;
mod upkeep;

use rowlake::Lake;

use crate::support::Sql;

/// Refreshes a view, and says whether that was `incremental` or `full`.
async fn refresh(lake: &Lake, view: &str) -> String {
    lake.run(&format!("REFRESH MATERIALIZED VIEW {view}")).await;
    about(lake, view, "last_refresh_kind").await
}

async fn about(lake: &Lake, view: &str, columns: &str) -> String {
    lake.one(&format!("SELECT {columns} FROM materialized_views() WHERE view_name = '{view}'")).await
}
