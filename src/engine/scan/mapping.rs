//! Finding a table's columns in a file by field id. DataFusion would go by name, and so misread a
//! column that was renamed, or dropped and added again.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::{CastExpr, Column as ColumnExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::engine::cast;
use crate::error::bail;
use crate::format::arrays;
use crate::format::ids::ColumnId;
use crate::format::table::{Column, Layout};

#[derive(Debug)]
pub struct FieldIdMapping(pub Arc<Layout>);

impl PhysicalExprAdapterFactory for FieldIdMapping {
    fn create(&self, _: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let id = |index: usize| {
            Some((ColumnId(file.field(index).metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()?), index))
        };
        let positions: HashMap<_, _> = (0..file.fields().len()).filter_map(id).collect();
        if positions.is_empty() {
            bail!(Unsupported, "reading a file without field ids is not supported");
        }
        Ok(Arc::new(FileMapping { layout: self.0.clone(), file, positions }))
    }
}

#[derive(Debug)]
struct FileMapping {
    layout: Arc<Layout>,
    file: SchemaRef,
    positions: HashMap<ColumnId, usize>,
}

impl FileMapping {
    /// The expression that gives a column's values from this file.
    fn read(&self, column: &Column) -> Result<Arc<dyn PhysicalExpr>> {
        let Some(&index) = self.positions.get(&column.id) else {
            let initial = arrays::repeat(column.ty, column.initial_value()?.as_ref(), 1)?;
            return Ok(Arc::new(Literal::new(ScalarValue::try_from_array(&initial, 0)?)));
        };
        let field = self.file.field(index);
        let stored = Arc::new(ColumnExpr::new(field.name(), index));
        let (from, to) = (field.data_type(), column.ty.arrow());
        Ok(if *from == to {
            stored
        } else if (from.is_integer() && to.is_integer()) || (*from == DataType::Utf8 && to == DataType::Utf8View) {
            // Arrow's cast agrees with ours on these, and row groups can be pruned through it.
            Arc::new(CastExpr::new(stored, to, None))
        } else {
            Arc::new(ScalarFunctionExpr::try_new(cast::to(column.ty), vec![stored], &self.file, Arc::default())?)
        })
    }
}

impl PhysicalExprAdapter for FileMapping {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let mapped = expr.transform_up(|expr| {
            let Some(wanted) = expr.downcast_ref::<ColumnExpr>() else { return Ok(Transformed::no(expr)) };
            Ok(Transformed::yes(match self.layout.columns.iter().find(|column| column.name == wanted.name()) {
                Some(column) => self.read(column)?,
                // One that the reader makes up, such as the row number.
                None => Arc::new(ColumnExpr::new_with_schema(wanted.name(), &self.file)?),
            }))
        });
        mapped.data()
    }
}
