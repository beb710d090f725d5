//! What a short statement grows to while DataFusion plans it, before there is a plan to measure. A named
//! query is copied wherever it is read, so thirty that each read the last one twice would exhaust the memory.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Statement, Visit, Visitor};

use crate::error::{Error, Result, error};
use crate::format::limits::{CUBE_KEYS, RELATIONS};
use crate::format::names::fold;

#[derive(Default)]
struct Sizes {
    /// The names of the queries that a `WITH` defines, by their address.
    names: HashMap<*const Query, String>,
    by_name: HashMap<String, usize>,
    total: usize,
    /// The total when each of the queries around this point began.
    starts: Vec<usize>,
}

impl Visitor for Sizes {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(named.map(|named| (&raw const *named.query, fold(&named.alias.name.value))));
        self.starts.push(self.total);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let size = self.total - self.starts.pop().unwrap_or(0);
        self.by_name.extend(self.names.remove(&(&raw const *query)).map(|name| (name, size)));
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Error> {
        let name = name.0.last().and_then(|part| part.as_ident()).map(|name| fold(&name.value));
        self.total += 1 + name.and_then(|name| self.by_name.get(&name)).unwrap_or(&0);
        if self.total <= RELATIONS {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(error!(
            Invalid,
            "the statement reads more than {RELATIONS} tables once its named queries are in place"
        ))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Cube(keys) if keys.len() > CUBE_KEYS => {
                ControlFlow::Break(error!(Invalid, "a CUBE has more than {CUBE_KEYS} keys"))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

pub fn check(statement: &Statement) -> Result<()> {
    statement.visit(&mut Sizes::default()).break_value().map_or(Ok(()), Err)
}
