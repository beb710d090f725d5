//! A catalog driver whose calls follow a [`FaultPlan`].

use std::sync::Arc;

use async_trait::async_trait;

use super::batch::{Batch, Kind, Param};
use super::driver::{Connection, Driver, Limits, Locking, Placement, TableLock, Transaction};
use super::rows::Rows;
use super::{Catalog, LeaderLease};
use crate::common::faults::{Failure, FaultPlan};
use crate::error::{Result, bail};
use crate::format::ids::TableId;

struct Faulty<T>(T, Arc<FaultPlan>);

pub fn around(driver: Box<dyn Driver>, first: Box<dyn Connection>) -> (Box<dyn Driver>, Box<dyn Connection>) {
    match FaultPlan::current() {
        Some(plan) => (Box::new(Faulty(driver, plan.clone())), Box::new(Faulty(first, plan))),
        None => (driver, first),
    }
}

async fn call<T>(plan: &FaultPlan, name: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
    match plan.call(name, call).await {
        Ok(reply) => reply,
        Err(Failure::Unanswered) if name == "commit" => bail!(CommitUnknown, "a planned fault"),
        Err(_) => bail!(Unavailable, "a planned fault"),
    }
}

#[async_trait]
impl Driver for Faulty<Box<dyn Driver>> {
    async fn connect(&self, placement: Placement) -> Result<Box<dyn Connection>> {
        // A lease's calls come by the clock, and would make the others' numbers a matter of chance.
        if placement == Placement::Lease {
            return self.0.connect(placement).await;
        }
        Ok(Box::new(Faulty(call(&self.1, "connect", self.0.connect(placement)).await?, self.1.clone())))
    }

    fn schema(&self) -> &str {
        self.0.schema()
    }

    fn type_name(&self, kind: Kind) -> String {
        self.0.type_name(kind)
    }

    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn parses_schema_for_each_connection(&self) -> bool {
        self.0.parses_schema_for_each_connection()
    }

    fn has_table_query(&self) -> &str {
        self.0.has_table_query()
    }

    fn tables_query(&self) -> String {
        self.0.tables_query()
    }

    fn page_queries(&self, table: &str, columns: &str, after: Option<i64>, rows: u64) -> Vec<String> {
        self.0.page_queries(table, columns, after, rows)
    }

    fn is_in_json_array(&self, array: &str) -> String {
        self.0.is_in_json_array(array)
    }

    fn clock_query(&self) -> Option<&'static str> {
        self.0.clock_query()
    }

    async fn table_lock(&self, catalog: &Arc<Catalog>, table: TableId, locking: Locking) -> Result<Option<TableLock>> {
        call(&self.1, "table lock", self.0.table_lock(catalog, table, locking)).await
    }

    async fn try_leader_lease(&self, lease: &mut LeaderLease) -> Result<bool> {
        call(&self.1, "leader lease", self.0.try_leader_lease(lease)).await
    }

    async fn holder(&self, catalog: &Arc<Catalog>) -> Option<String> {
        self.0.holder(catalog).await
    }
}

#[async_trait]
impl Connection for Faulty<Box<dyn Connection>> {
    async fn check_vacant(&mut self) -> Result<()> {
        call(&self.1, "check vacant", self.0.check_vacant()).await
    }

    async fn prepare_for_writing(&mut self) -> Result<()> {
        call(&self.1, "prepare for writing", self.0.prepare_for_writing()).await
    }

    async fn query(&mut self, sql: String, params: Vec<Param>) -> Result<Rows> {
        call(&self.1, &sql.clone(), self.0.query(sql, params)).await
    }

    async fn begin(&mut self, transaction: Transaction) -> Result<()> {
        call(&self.1, "begin", self.0.begin(transaction)).await
    }

    async fn begin_commit_lease(&mut self) -> Result<bool> {
        call(&self.1, "begin commit lease", self.0.begin_commit_lease()).await
    }

    async fn commit(&mut self, batch: Batch) -> Result<bool> {
        call(&self.1, "commit", self.0.commit(batch)).await
    }

    async fn scrub(&mut self) -> Result<bool> {
        call(&self.1, "scrub", self.0.scrub()).await
    }

    async fn shrink(&mut self) -> Result<()> {
        call(&self.1, "shrink", self.0.shrink()).await
    }

    async fn rollback(&mut self) -> Result<()> {
        call(&self.1, "rollback", self.0.rollback()).await
    }

    async fn close(self: Box<Self>) {
        self.0.close().await;
    }
}
