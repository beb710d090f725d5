//! Telling DataFusion's own functions from a host's of the same names, which keep their meaning.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

/// Aggregates whose value shows the order of their rows.
pub const IN_ORDER: [&str; 5] = ["array_agg", "string_agg", "first_value", "last_value", "nth_value"];

/// Without an order of their own they take all rows for ties.
pub const RANKS: [&str; 4] = ["rank", "dense_rank", "percent_rank", "cume_dist"];

pub fn scalar(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    static ALL: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
        SessionStateDefaults::default_scalar_functions().into_iter().map(|udf| (udf.name().to_owned(), udf)).collect()
    });
    ALL.get(name)
}

pub fn aggregate(name: &str) -> Option<&'static Arc<AggregateUDF>> {
    static ALL: LazyLock<HashMap<String, Arc<AggregateUDF>>> = LazyLock::new(|| {
        SessionStateDefaults::default_aggregate_functions()
            .into_iter()
            .map(|udaf| (udaf.name().to_owned(), udaf))
            .collect()
    });
    ALL.get(name)
}

fn same_type(a: &dyn Any, b: &dyn Any) -> bool {
    a.type_id() == b.type_id()
}

/// Its name, if the function is DataFusion's. A session has its own instances of some.
pub fn scalar_name(udf: &ScalarUDF) -> Option<&'static str> {
    scalar(udf.name()).filter(|known| same_type(&**known.inner(), &**udf.inner())).map(|known| known.name())
}

pub fn aggregate_name(udaf: &AggregateUDF) -> Option<&'static str> {
    aggregate(udaf.name()).filter(|known| same_type(&**known.inner(), &**udaf.inner())).map(|known| known.name())
}
