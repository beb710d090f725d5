//! ALTER TABLE.

use std::sync::Arc;

use arrow::row::{RowConverter, SortField};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::sql::sqlparser::ast::{ColumnDef, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, OrderByExpr};

use super::{checks, columns, properties};
use crate::engine::Transaction;
use crate::error::{Error, Result, bail, error};
use crate::format::column::ColumnType;
use crate::format::key::KEY_TAG;
use crate::format::names::{self, fold};
use crate::format::partition::{PartitionKey, SortKey, Spec, Transform};
use crate::format::table::{COMMENT, Table};
use crate::format::types::LeafType;
use crate::sql::binder::context::{Context, schema_name};
use crate::sql::binder::literal;
use crate::sql::parser::grammar::Alteration;
use crate::sql::parser::stored;
use crate::sql::parser::types::stored_type;

/// Makes each alteration in turn, and returns the table as they leave it.
pub async fn table(
    context: &Context<'_>,
    transaction: &mut Transaction,
    mut table: Arc<Table>,
    alterations: &[Alteration],
) -> Result<Arc<Table>> {
    for alteration in alterations {
        if let Alteration::SetSchema(schema) = alteration {
            table = Box::pin(transaction.move_table(&table, schema_name(schema)?)).await?;
            continue;
        }
        let mut altering = Altering { context, transaction, old: &table, new: Table::clone(&table) };
        altering.apply(alteration)?;
        let (new, old) = (altering.new, table.clone());
        let cascade = matches!(alteration, Alteration::Drop { cascade: true, .. });
        table = transaction.cascading(cascade, |transaction| transaction.alter_table(&old, new))?;
        for position in columns_to_check(&old, &table) {
            transaction.check_column(&table, position).await?;
        }
        transaction.check_new_constraints(&old, &table).await?;
        if table.key_ids().next().is_some() && old.key_ids().next().is_none() {
            transaction.check_new_key(&table).await?;
        }
    }
    Ok(table)
}

/// The columns whose rows may not suit their new definition: by a NULL, or by a date past the last timestamp.
fn columns_to_check(old: &Table, new: &Table) -> Vec<usize> {
    let dates = |ty: &ColumnType| {
        crate::format::column::flatten(ty.children())
            .iter()
            .map(|(field, _)| &field.ty)
            .chain([ty])
            .filter(|ty| ty.leaf() == Some(LeafType::Date))
            .count()
    };
    let is_in_doubt = |position: &usize| {
        let column = &new.columns()[*position];
        match old.layout.column(column.id) {
            Some(before) => (before.nullable && !column.nullable) || dates(&before.ty) > dates(&column.ty),
            None => !column.nullable && column.initial_default.is_none(),
        }
    };
    (0..new.columns().len()).filter(is_in_doubt).collect()
}

struct Altering<'a> {
    context: &'a Context<'a>,
    transaction: &'a mut Transaction,
    old: &'a Arc<Table>,
    new: Table,
}

impl Altering<'_> {
    fn apply(&mut self, alteration: &Alteration) -> Result<()> {
        let old = self.old;
        let blame = |path: &[String], error: Error| {
            error.context(format_args!("column {:?} of table {}", path.join("."), old.name))
        };
        match alteration {
            Alteration::Add { path, if_not_exists: true, .. } if old.find_path(path).is_ok() => {}
            Alteration::Add { path, definition, .. } => self.add(path, definition, |error| blame(path, error))?,
            Alteration::Drop { path, if_exists: true, .. } if old.find_path(path).is_err() => {}
            Alteration::Drop { path, .. } => {
                self.new.drop_column(path)?;
                if self.sort_keys_with(path, "")?.is_some() {
                    return Err(blame(path, error!(Invalid, "the table is sorted by it; change the sort order first")));
                }
                checks::follow_column(self.context, old, &mut self.new, path, None)
                    .map_err(|error| blame(path, error))?;
                properties::follow_column(self.transaction, old, path, None)?;
            }
            Alteration::RenameColumn(path, name) => {
                self.new.rename_column(path, name)?;
                if let Some(keys) = self.sort_keys_with(path, name)? {
                    self.new.sorting = self.spec(keys);
                }
                checks::follow_column(self.context, old, &mut self.new, path, Some(name))
                    .map_err(|error| blame(path, error))?;
                properties::follow_column(self.transaction, old, path, Some(name))?;
            }
            Alteration::Retype(path, ty) => {
                self.new.retype_column(path, &stored_type(ty).map_err(|error| blame(path, error))?)?
            }
            Alteration::Default(path, expr) => {
                let ty = &old.find_path(path)?.ty;
                let default = expr
                    .as_ref()
                    .map(|expr| columns::default(self.context, expr, ty))
                    .transpose()
                    .map_err(|error| blame(path, error))?;
                self.new.set_default(path, default.flatten())?;
            }
            Alteration::Nullable(path, nullable) => self.new.set_nullable(path, *nullable)?,
            Alteration::Comment(path, text) => self.comment(path, text.as_deref())?,
            Alteration::Rename(name) => name.clone_into(&mut self.new.name.table),
            Alteration::SetSchema(_) => bail!(Internal, "a table is not moved by changing its definition"),
            Alteration::PartitionBy(keys) => self.partition_by(keys)?,
            Alteration::SortBy(keys) => self.sort_by(keys)?,
            Alteration::AddKey(names) => self.new.add_key(names)?,
            Alteration::DropKey { if_exists } => {
                if self.new.tags.remove(KEY_TAG).is_none() && !if_exists {
                    return Err(old.no_key());
                }
            }
            Alteration::AddCheck(name, condition) => {
                checks::add(self.context, &mut self.new, name.as_deref(), condition)?
            }
            Alteration::DropCheck { name, if_exists: true } if !old.has_check(name) => {}
            Alteration::DropCheck { name, .. } => self.new.drop_check(name)?,
            Alteration::SetProperty(key, value) => {
                properties::set(self.transaction, old, &mut self.new.tags, key, Some(value))?
            }
            Alteration::UnsetProperty { key, if_exists } => {
                if !if_exists && !properties::is_set(&self.transaction.view.options, old, key) {
                    bail!(NotFound, "table {} has no property {key:?}", old.name);
                }
                properties::set(self.transaction, old, &mut self.new.tags, key, None)?;
            }
        }
        self.check_layout()
    }

    /// Refuses a change that would leave the table with a key, a partitioning or a sort order that no write could follow.
    fn check_layout(&self) -> Result<()> {
        let check = |table: &Table| {
            table.key_columns()?;
            table.partition_keys()?;
            table
                .sorting
                .iter()
                .flat_map(|spec| &spec.keys)
                .try_for_each(|key| check_sort_key(self.context, table, key))
        };
        let is_new = (&self.old.partitioning, &self.old.sorting) != (&self.new.partitioning, &self.new.sorting);
        // A table that is in that state already can still be altered otherwise.
        check(&self.new).or_else(|error| if is_new || check(self.old).is_ok() { Err(error) } else { Ok(()) })
    }

    fn add(&mut self, path: &[String], definition: &ColumnDef, blame: impl Fn(Error) -> Error) -> Result<()> {
        let mut column = columns::column(self.context, definition).map_err(&blame)?;
        column.initial_default = columns::initial_default(self.context, &column).map_err(&blame)?;
        if path.len() > 1 && (!column.nullable || column.default_expression().is_some()) {
            return Err(blame(error!(
                Unsupported,
                "NOT NULL and default expressions are not supported on a nested field"
            )));
        }
        self.new.add_column(path, column)?;
        match (columns::is_key(definition)?, path) {
            (false, _) => {}
            (true, [_]) => self.new.add_key(path)?,
            (true, _) => return Err(blame(error!(Unsupported, "PRIMARY KEY is not supported on a nested field"))),
        }
        checks::of_column(definition).try_for_each(|check| self.apply(&check?))?;
        columns::comment(definition).map_or(Ok(()), |text| self.comment(path, Some(&text)))
    }

    fn comment(&mut self, path: &[String], text: Option<&str>) -> Result<()> {
        let id = match path {
            [] => return properties::set_tag(&mut self.new.tags, COMMENT, text),
            [_] => self.new.find_path(path)?.id,
            _ => bail!(Unsupported, "comments on nested fields are not supported"),
        };
        names::check_text("a comment", text.unwrap_or_default())?;
        self.new.column_comments.remove(&id);
        self.new.column_comments.extend(text.map(|text| (id, text.to_owned())));
        Ok(())
    }

    fn spec<K>(&mut self, keys: Vec<K>) -> Option<Spec<K>> {
        (!keys.is_empty()).then(|| Spec { id: self.transaction.new_id(), keys })
    }

    fn partition_by(&mut self, given: &[Expr]) -> Result<()> {
        let mut keys = Vec::new();
        for expr in given {
            let (transform, name) = partition_key(expr).ok_or_else(|| error!(Unsupported, "partitioning by {expr} is not supported; use a column, year, month, day or hour of one, or bucket(N, column)"))?;
            let key = PartitionKey { column: self.old.columns()[self.old.find_column(name)?].id, transform };
            if keys.contains(&key) {
                bail!(Invalid, "the partition key {expr} is given twice");
            }
            keys.push(key);
        }
        if self.old.partitioning.as_ref().is_none_or(|spec| spec.keys != keys) {
            self.new.partitioning = self.spec(keys);
        }
        Ok(())
    }

    fn sort_by(&mut self, given: &[OrderByExpr]) -> Result<()> {
        let key = |order: &OrderByExpr| {
            let expression = stored::store(&stored::source_of(order.expr.clone())?, &self.context.view.definitions)?;
            Ok(SortKey {
                expression,
                descending: order.options.asc == Some(false),
                nulls_first: order.options.nulls_first == Some(true),
            })
        };
        let keys = given.iter().map(key).collect::<Result<Vec<_>>>()?;
        if self.old.sorting.as_ref().is_none_or(|spec| spec.keys != keys) {
            self.new.sorting = self.spec(keys);
        }
        Ok(())
    }

    /// The sort keys with a column under a new name, if any of them uses it.
    fn sort_keys_with(&self, path: &[String], name: &str) -> Result<Option<Vec<SortKey>>> {
        let (mut keys, mut is_used) =
            (self.old.sorting.as_ref().map(|spec| spec.keys.clone()).unwrap_or_default(), false);
        for key in &mut keys {
            if let Some(expression) = stored::renamed(&key.expression, path, name)? {
                (key.expression, is_used) = (expression, true);
            }
        }
        Ok(is_used.then_some(keys))
    }
}

fn check_sort_key(context: &Context<'_>, table: &Table, key: &SortKey) -> Result<()> {
    let schema = &table.layout.bare().arrow;
    let compiled = context
        .engine
        .compile(&key.expression, schema)
        .map_err(|error| error.context(format_args!("sort order of table {}", table.name)))?;
    if collect_columns(&compiled).is_empty()
        || !RowConverter::supports_fields(&[SortField::new(compiled.data_type(schema)?)])
    {
        bail!(
            Invalid,
            "table {} cannot be sorted by {}: a key uses a column, and has a type with an order",
            table.name,
            key.expression
        );
    }
    Ok(())
}

/// The transform, and the name of its column.
fn partition_key(expr: &Expr) -> Option<(Transform, &str)> {
    let (function, arguments) = match expr {
        Expr::Identifier(column) => return Some((Transform::Identity, &column.value)),
        Expr::Function(call) if let FunctionArguments::List(list) = &call.args => {
            (fold(&call.name.to_string()), &list.args)
        }
        _ => return None,
    };
    let arguments: Vec<_> = arguments
        .iter()
        .map(
            |argument| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr) } else { None },
        )
        .collect::<Option<_>>()?;
    let (transform, column) = match arguments[..] {
        [Expr::Identifier(column)] => (function, column),
        [count, Expr::Identifier(column)] => (format!("{function}({})", literal::number(count)?), column),
        _ => return None,
    };
    Some((Transform::from_catalog(&transform), column.value.as_str()))
        .filter(|(transform, _)| !matches!(transform, Transform::Unknown(_)))
}
