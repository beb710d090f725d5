//! Functions of the program's own, for all the SQL that runs on a lake.

use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};

use super::Lake;
use crate::engine::OwnFunction;
use crate::error::Result;

impl Lake {
    /// Makes a scalar function available to every session of this lake and its clones, to their transactions and views,
    /// and to the server. A session that exists has it from its next statement. It replaces any function of its name.
    ///
    /// The function is not stored: a view that calls it can be read only where it is registered.
    pub fn register_udf(&self, function: ScalarUDF) -> Result<()> {
        self.engine.planner().register(OwnFunction::Scalar(function.into()))
    }

    /// As [`Lake::register_udf`], for an aggregate function.
    pub fn register_udaf(&self, function: AggregateUDF) -> Result<()> {
        self.engine.planner().register(OwnFunction::Aggregate(function.into()))
    }

    /// As [`Lake::register_udf`], for a window function.
    pub fn register_udwf(&self, function: WindowUDF) -> Result<()> {
        self.engine.planner().register(OwnFunction::Window(function.into()))
    }
}
