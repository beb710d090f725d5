//! DataFusion's asynchronous trait methods, without the time that `#[async_trait]` takes to compile them.
//!
//! Those methods have `where` clauses, under which the compiler cannot use its cache of what is `Send`. It then proves that
//! again for every type in a plan or an expression, which takes seconds for each method. A nested function has no such clauses.

/// Implements a trait's method by the type's own `async fn` with the same parameters: `forward!(MyTable: scan => plan_scan)`.
macro_rules! forward {
    ($ty:ty: scan => $own:ident) => {
        $crate::engine::forward!($ty, scan, $own, <'a, 'b, 'c>(
            session: &'a dyn datafusion::catalog::Session,
            projection: Option<&'b Vec<usize>>,
            filters: &'c [datafusion::logical_expr::Expr],
            limit: Option<usize>
        ) -> $crate::engine::optimizer::physical::Plan);
    };
    ($ty:ty: insert_into => $own:ident) => {
        $crate::engine::forward!($ty, insert_into, $own, <'a>(
            session: &'a dyn datafusion::catalog::Session,
            input: $crate::engine::optimizer::physical::Plan,
            op: datafusion::logical_expr::dml::InsertOp
        ) -> $crate::engine::optimizer::physical::Plan);
    };
    ($ty:ty: write_all => $own:ident) => {
        $crate::engine::forward!($ty, write_all, $own, <'a>(
            rows: datafusion::execution::SendableRecordBatchStream,
            context: &'a std::sync::Arc<datafusion::execution::TaskContext>
        ) -> u64);
    };
    ($ty:ty: create_physical_plan => $own:ident) => {
        $crate::engine::forward!($ty, create_physical_plan, $own, <'a, 'b>(
            plan: &'a datafusion::logical_expr::LogicalPlan,
            session: &'b dyn datafusion::catalog::Session
        ) -> $crate::engine::optimizer::physical::Plan);
    };
    ($ty:ty, $method:ident, $own:ident, <$($life:lifetime),+>($($name:ident: $given:ty),+) -> $output:ty) => {
        fn $method<'this, $($life,)+ 'future>(
            &'this self,
            $($name: $given),+
        ) -> futures::future::BoxFuture<'future, datafusion::common::Result<$output>>
        where
            'this: 'future,
            $($life: 'future,)+
            Self: 'future,
        {
            // The last parameter's type implies the bounds that the `where` clauses state.
            fn boxed<'future, $($life),+>(
                this: &'future $ty,
                $($name: $given,)+
                _: [&'future ($(&$life (),)+); 0],
            ) -> futures::future::BoxFuture<'future, datafusion::common::Result<$output>> {
                Box::pin(this.$own($($name),+))
            }
            boxed(self, $($name,)+ [])
        }
    };
}

pub(crate) use forward;
