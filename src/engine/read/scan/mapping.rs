//! Finding a table's columns in a file by field id. DataFusion would go by name, and so misread a
//! column that was renamed, or dropped and added again.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::expressions::{CastExpr, Column as ColumnExpr, Literal, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use parquet::arrow::RowNumber;
use parquet::file::metadata::ParquetMetaData;

use super::paths::PathColumn;
use crate::engine::functions::{Function, Op, Reading};
use crate::format::column::Column;
use crate::format::files::SNAPSHOT_ID;
use crate::format::layout::Layout;
use crate::format::mapping::NameMapping;
use crate::format::reshape::FieldIds;
use crate::format::types::LeafType;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug, Clone)]
pub struct FieldIdMapping {
    pub layout: Arc<Layout>,
    /// Those that may hold a NaN, which another writer may have given a sign.
    pub nan_columns: HashSet<String>,
    /// For one file that has a name mapping: that, and its whole path.
    pub by_name: Option<(Arc<NameMapping>, Arc<str>)>,
    pub paths: Arc<[PathColumn]>,
    /// For one file from which paths are read.
    pub footer: Option<Arc<ParquetMetaData>>,
}

impl PhysicalExprAdapterFactory for FieldIdMapping {
    fn create(&self, _: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let stored = file.fields().iter().filter(|field| !field.has_valid_extension_type::<RowNumber>()).count();
        let is_own = |column: &&Column| {
            column.id < SNAPSHOT_ID.0 && self.paths.iter().all(|path| path.column.name != column.name)
        };
        let own = self.layout.columns.iter().take(stored).take_while(is_own).count();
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
        self.converted(Arc::new(ColumnExpr::new(field.name(), index)), field.data_type(), column, within)
    }

    /// Stored values, with these ids within them, in the type of their column.
    fn converted(&self, stored: Expr, from: &DataType, column: &Column, within: &FieldIds) -> Result<Expr> {
        let to = column.ty.arrow();
        if *from == to
            && column.ty.leaf().is_some_and(|leaf| leaf != LeafType::Variant)
            && !self.mapping.nan_columns.contains(&column.name)
        {
            Ok(stored)
        } else if (from.is_integer() && to.is_integer()) || (*from == DataType::Utf8 && to == DataType::Utf8View) {
            // Arrow's cast agrees with ours on these, and row groups can be pruned through it.
            Ok(Arc::new(CastExpr::new(stored, to, None)))
        } else {
            self.call(Op::Stored(within.clone()).giving(column.ty.clone()).udf(), vec![stored])
        }
    }

    fn call(&self, function: Arc<ScalarUDF>, arguments: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(ScalarFunctionExpr::try_new(function, arguments, &self.file, Arc::default())?))
    }

    fn read_path(&self, path: &PathColumn) -> Result<Expr> {
        let whole = &self.mapping.layout.columns[path.whole];
        let found = self
            .ids
            .find(whole.id)
            .and_then(|(index, within)| Some((index, path.find(whole, &self.file.fields()[index], within)?)));
        let Some((index, leaves)) = found else {
            let field =
                |value, index: &usize| self.call(Function { op: Op::Field(*index), ty: None }.udf(), vec![value]);
            let value = path.part.fields.iter().try_fold(self.read(whole)?, field)?;
            let read = |value, reading: &Reading| {
                self.call(Op::Read(reading.clone()).giving(reading.result()).udf(), vec![value])
            };
            return path.part.reading.iter().try_fold(value, read);
        };
        // DataFusion decodes only the leaves that its own function names.
        let leaf = |names: &[&str]| {
            let root = Arc::new(ColumnExpr::new(names[0], index)) as Expr;
            self.call(
                datafusion::functions::core::get_field(),
                [root].into_iter().chain(names[1..].iter().map(|name| lit(*name))).collect(),
            )
        };
        let typed = leaves.typed.as_ref().map_or_else(|| Ok(lit(ScalarValue::Null)), |(names, _)| leaf(names))?;
        let Some(reading) = &path.part.reading else {
            return self.converted(typed.clone(), &typed.data_type(&self.file)?, &path.column, &FieldIds::default());
        };
        let is_typed =
            self.mapping.footer.as_ref().is_some_and(|footer| !leaves.are_all_typed(footer).contains(&false));
        let encoded = leaves.encoded.iter().flatten().filter(|_| !is_typed).map(|names| leaf(names));
        let rest = Reading { steps: reading.steps[leaves.steps_taken..].to_vec(), ..reading.clone() };
        self.call(
            Op::Shredded(rest).giving(reading.result()).udf(),
            [Ok(typed)].into_iter().chain(encoded).collect::<Result<_>>()?,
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
                Some(column)
                    if let Some(path) = self.mapping.paths.iter().find(|path| path.column.name == column.name) =>
                {
                    self.read_path(path)?
                }
                Some(column) => self.read(column)?,
                // One that the reader makes up, such as the row number.
                None => Arc::new(ColumnExpr::new_with_schema(wanted.name(), &self.file)?),
            }))
        });
        mapped.data()
    }
}
