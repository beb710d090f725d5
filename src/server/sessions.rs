//! The server's connections: their places, `pg_stat_activity`, and the functions that cancel and end one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

use super::{Interrupt, Interrupter, NAME, Shared, interrupt};
use crate::error::{Result, error};
use crate::frontend::values::Instant;

/// How much of a statement is shown.
const QUERY_CHARACTERS: usize = 1024;

pub struct Entry {
    /// With which a client can cancel its statement.
    pub secret: i32,
    pub interrupter: Interrupter,
    client: Option<SocketAddr>,
    began: Instant,
    application: String,
    state: (&'static str, Instant),
    /// The present statement, or the last.
    query: String,
}

/// A connection's place among the server's.
pub struct ConnectionSlot {
    pub shared: Arc<Shared>,
    pub key: (i32, i32),
    pub interrupter: Interrupter,
}

impl ConnectionSlot {
    pub fn take(shared: &Arc<Shared>, client: Option<SocketAddr>) -> Result<Self> {
        let (mut connections, most) = (shared.connections.lock(), shared.server.max_connections);
        if *shared.stopping.borrow() {
            return Err(error!(Unavailable, "the server is stopping").coded("57P03"));
        }
        if connections.len() >= most {
            return Err(
                error!(Exhausted, "the server has as many connections as it allows, which is {most}").coded("53300")
            );
        }
        let number = std::iter::repeat_with(|| fastrand::i32(1..)).find(|number| !connections.contains_key(number));
        let key = (number.unwrap_or_default(), uuid::Uuid::new_v4().as_u64_pair().1 as i32);
        let (interrupter, began, (application, query)) =
            (Interrupter::new(None), SystemTime::now().into(), Default::default());
        let entry = Entry {
            secret: key.1,
            interrupter: interrupter.clone(),
            client,
            began,
            application,
            state: ("idle", began),
            query,
        };
        connections.insert(key.0, entry);
        Ok(Self { shared: shared.clone(), key, interrupter })
    }

    fn change(&self, change: impl FnOnce(&mut Entry)) {
        self.shared.connections.lock().get_mut(&self.key.0).map(change);
    }

    /// Takes one of PostgreSQL's words for it.
    pub fn set_state(&self, state: &'static str) {
        self.change(|entry| entry.state = (state, SystemTime::now().into()));
    }

    pub fn set_query(&self, sql: &str) {
        self.change(|entry| sql[..sql.floor_char_boundary(QUERY_CHARACTERS)].clone_into(&mut entry.query));
    }

    pub fn set_application(&self, name: String) {
        self.change(|entry| entry.application = name);
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.shared.connections.lock().remove(&self.key.0);
    }
}

pub fn activity(shared: &Shared) -> Result<RecordBatch> {
    let connections = shared.connections.lock();
    let texts =
        |of: fn(&Entry) -> Option<String>| Arc::new(StringArray::from_iter(connections.values().map(of))) as ArrayRef;
    let times = |of: fn(&Entry) -> Instant| {
        Arc::new(
            TimestampMicrosecondArray::from_iter_values(connections.values().map(|entry| of(entry).0))
                .with_timezone("UTC"),
        ) as ArrayRef
    };
    let ports = connections.values().map(|entry| entry.client.map(|client| i32::from(client.port())));
    let columns = [
        ("datname", texts(|_| Some(NAME.into()))),
        ("pid", Arc::new(Int32Array::from_iter_values(connections.keys().copied()))),
        ("usename", texts(|_| Some(NAME.into()))),
        ("application_name", texts(|entry| Some(entry.application.clone()))),
        ("client_addr", texts(|entry| entry.client.map(|client| client.ip().to_string()))),
        ("client_port", Arc::new(Int32Array::from_iter(ports))),
        ("backend_start", times(|entry| entry.began)),
        ("state_change", times(|entry| entry.state.1)),
        ("state", texts(|entry| Some(entry.state.0.into()))),
        ("query", texts(|entry| Some(entry.query.clone()))),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

/// Each takes a `pid`, and says whether there is such a connection.
pub fn functions(shared: &Arc<Shared>) -> [ScalarUDF; 2] {
    [("pg_cancel_backend", Interrupt::Cancel), ("pg_terminate_backend", Interrupt::Terminate)].map(|(name, why)| {
        let shared = shared.clone();
        let signal = move |arguments: &[ColumnarValue]| {
            let (numbers, connections) = (ColumnarValue::values_to_arrays(arguments)?, shared.connections.lock());
            let find = |number: i64| i32::try_from(number).ok().and_then(|number| connections.get(&number));
            let numbers = numbers.iter().filter_map(|numbers| numbers.as_primitive_opt::<Int64Type>()).flatten();
            let found =
                numbers.map(|number| Some(find(number?).map(|entry| interrupt(&entry.interrupter, why)).is_some()));
            Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(Vec::from_iter(found)))))
        };
        create_udf(name, vec![DataType::Int64], DataType::Boolean, Volatility::Volatile, Arc::new(signal))
    })
}
