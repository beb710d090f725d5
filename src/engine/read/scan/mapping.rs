//! Finding a table's columns in a file by field id. DataFusion would go by name, and so misread a
//! column that was renamed, or dropped and added again.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::{CastExpr, Column as ColumnExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use parquet::arrow::RowNumber;

use crate::engine::functions::Op;
use crate::format::column::Column;
use crate::format::files::SNAPSHOT_ID;
use crate::format::layout::Layout;
use crate::format::mapping::NameMapping;
use crate::format::reshape::FieldIds;
use crate::format::types::LeafType;

#[derive(Debug, Clone)]
pub struct FieldIdMapping {
    pub layout: Arc<Layout>,
    /// Those that may hold a NaN, which another writer may have given a sign.
    pub nan_columns: HashSet<String>,
    /// For one file that has a name mapping: that, and its whole path.
    pub by_name: Option<(Arc<NameMapping>, Arc<str>)>,
}

impl PhysicalExprAdapterFactory for FieldIdMapping {
    fn create(&self, _: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let stored = file.fields().iter().filter(|field| !field.has_valid_extension_type::<RowNumber>()).count();
        let own = self.layout.columns.iter().take(stored).take_while(|column| column.id < SNAPSHOT_ID.0).count();
        let names = self.by_name.as_ref().map(|(names, _)| &**names);
        let ids = FieldIds::of_stored(file.fields(), names, &self.layout.columns[..own]);
        Ok(Arc::new(FileMapping { mapping: self.clone(), file, ids }))
    }
}

#[derive(Debug)]
struct FileMapping {
    mapping: FieldIdMapping,
    file: SchemaRef,
    ids: FieldIds,
}

impl FileMapping {
    /// The expression that gives a column's values from this file.
    fn read(&self, column: &Column) -> Result<Arc<dyn PhysicalExpr>> {
        let Some((index, within)) = self.ids.find(column.id) else {
            let in_path = self.mapping.by_name.as_ref().and_then(|(names, path)| names.value_in_path(path, column));
            let constant = column.ty.repeat(in_path.unwrap_or_else(|| column.initial_value())?.as_ref(), 1)?;
            return Ok(Arc::new(Literal::new(ScalarValue::try_from_array(&constant, 0)?)));
        };
        let field = self.file.field(index);
        let stored = Arc::new(ColumnExpr::new(field.name(), index));
        let (from, to) = (field.data_type(), column.ty.arrow());
        Ok(
            if *from == to
                && column.ty.leaf().is_some_and(|leaf| leaf != LeafType::Variant)
                && !self.mapping.nan_columns.contains(&column.name)
            {
                stored
            } else if (from.is_integer() && to.is_integer()) || (*from == DataType::Utf8 && to == DataType::Utf8View) {
                // Arrow's cast agrees with ours on these, and row groups can be pruned through it.
                Arc::new(CastExpr::new(stored, to, None))
            } else {
                let function = Op::Stored(within.clone()).giving(column.ty.clone()).udf();
                Arc::new(ScalarFunctionExpr::try_new(function, vec![stored], &self.file, Arc::default())?)
            },
        )
    }
}

impl PhysicalExprAdapter for FileMapping {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let mapped = expr.transform_up(|expr| {
            let Some(wanted) = expr.downcast_ref::<ColumnExpr>() else { return Ok(Transformed::no(expr)) };
            let (columns, is_wanted) = (&self.mapping.layout.columns, |column: &&Column| column.name == wanted.name());
            let found = columns.get(wanted.index()).filter(is_wanted).or_else(|| columns.iter().find(is_wanted));
            Ok(Transformed::yes(match found {
                Some(column) => self.read(column)?,
                // One that the reader makes up, such as the row number.
                None => Arc::new(ColumnExpr::new_with_schema(wanted.name(), &self.file)?),
            }))
        });
        mapped.data()
    }
}
