//! Names that keep their case and match in any case.
//!
//! DataFusion matches names exactly. So every word of a statement is respelled as the column or
//! alias of that name is spelled. Where two of those differ only in case, one spelling stands for
//! both while planning, and the result's columns get their own back.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::catalog::TableProvider;
use datafusion::common::Column;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::sql::sqlparser::ast::{
    self, Query, Select, SelectItem, SetExpr, Statement, TableAlias, TableFactor, Visit, Visitor,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::relations::Relation;
use crate::error::Result;
use crate::format::names::{self, fold};
use crate::format::reshape::children;

#[derive(Default)]
pub struct Spelling {
    /// By folded name, the spelling used while planning.
    chosen: HashMap<String, String>,
    /// By folded qualifier and name, the spelling that a result column should have.
    own: HashMap<(Option<String>, String), String>,
}

impl Spelling {
    pub fn of(statement: &Statement, relations: &[Option<Relation>]) -> Self {
        let mut spelling = Self::default();
        // A column can be given another spelling while planning, and a nested field cannot. So those choose first.
        for table in relations.iter().flatten().flat_map(|relation| &relation.table) {
            table.schema().fields().iter().flat_map(children).for_each(|field| spelling.choose_field(field));
        }
        for relation in relations.iter().flatten() {
            let Ok(schema) = relation.table.as_ref().map(|table| table.schema()) else { continue };
            for field in schema.fields() {
                spelling.choose(field.name());
                spelling
                    .own
                    .entry((Some(relation.qualifier.clone()), fold(field.name())))
                    .or_insert(field.name().clone());
            }
        }
        let ControlFlow::Continue(()) = statement.visit(&mut spelling);
        let outermost = super::query_of(statement).and_then(|query| first_select(&query.body));
        for alias in outermost.into_iter().flat_map(aliases) {
            spelling.own.insert((None, fold(alias)), alias.to_owned());
        }
        spelling
    }

    fn choose(&mut self, name: &str) {
        self.chosen.entry(fold(name)).or_insert_with(|| name.to_owned());
    }

    fn choose_field(&mut self, field: &FieldRef) {
        self.choose(field.name());
        children(field).iter().for_each(|field| self.choose_field(field));
    }

    fn choose_columns(&mut self, alias: &TableAlias) {
        alias.columns.iter().for_each(|column| self.choose(&column.name.value));
    }

    /// The spelling of a name, given in lower case, while planning.
    pub fn spelled(&self, folded: &str) -> String {
        self.chosen.get(folded).map_or(folded, String::as_str).to_owned()
    }

    pub fn apply(&self, tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
        let mut tokens = tokens.to_vec();
        for token in &mut tokens {
            // Any other quoted word may be a name that DataFusion made up, such as "Int64(1)".
            let is_made_up = |name: &str| {
                !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_ .-".contains(&byte) || byte > 127)
            };
            if let Token::Word(word) = &mut token.token {
                let folded = fold(&word.value);
                match self.chosen.get(&folded) {
                    Some(chosen) => word.value.clone_from(chosen),
                    None if word.quote_style.is_some() && is_made_up(&word.value) => {}
                    None => word.value = folded,
                }
            }
        }
        tokens
    }

    /// The table with its columns in the chosen spellings.
    pub fn respell(&self, table: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
        let (schema, mut taken) = (table.schema(), HashSet::new());
        let chosen = |field: &Arc<Field>| {
            names::unique(self.chosen.get(&fold(field.name())).unwrap_or(field.name()), &mut taken)
        };
        let wanted: Vec<String> = schema.fields().iter().map(chosen).collect();
        if schema.fields().iter().map(|field| field.name()).eq(&wanted) {
            return Ok(table);
        }
        let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table), None)?;
        let columns: Vec<_> = scan
            .schema()
            .columns()
            .into_iter()
            .zip(wanted)
            .map(|(column, name)| Expr::Column(column).alias(name))
            .collect();
        Ok(Arc::new(ViewTable::new(scan.project(columns)?.build()?, None)))
    }

    /// The plan with its result columns in their own spellings.
    pub fn restore(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let columns = plan.schema().columns();
        let mut uses: HashMap<String, usize> = HashMap::new();
        columns.iter().for_each(|column| *uses.entry(fold(&column.name)).or_default() += 1);
        let own = |column: &Column| {
            let (qualifier, name) =
                (column.relation.as_ref().map(|relation| fold(relation.table())), fold(&column.name));
            // `a AS A` has become `a AS a`, which DataFusion leaves as the qualified column.
            let alias = self.own.get(&(None, name.clone())).filter(|_| uses.get(&name) == Some(&1));
            alias.or_else(|| self.own.get(&(qualifier, name))).filter(|own| **own != column.name)
        };
        if columns.iter().all(|column| own(column).is_none()) {
            return Ok(plan);
        }
        let restored = columns.into_iter().map(|column| match own(&column) {
            Some(name) => Expr::Column(column.clone()).alias_qualified(column.relation, name),
            None => Expr::Column(column),
        });
        Ok(LogicalPlanBuilder::new(plan).project(restored)?.build()?)
    }
}

fn first_select(body: &SetExpr) -> Option<&Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

fn aliases(select: &Select) -> impl Iterator<Item = &str> {
    select.projection.iter().filter_map(|item| {
        if let SelectItem::ExprWithAlias { alias, .. } = item { Some(alias.value.as_str()) } else { None }
    })
}

/// Collects the column names that the statement itself defines.
impl Visitor for Spelling {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
        aliases(select).for_each(|alias| self.choose(alias));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<Infallible> {
        match expr {
            ast::Expr::Dictionary(fields) => fields.iter().for_each(|field| self.choose(&field.key.value)),
            ast::Expr::Named { name, .. } => self.choose(&name.value),
            ast::Expr::Function(call)
                if let (true, ast::FunctionArguments::List(list)) =
                    (call.name.to_string().eq_ignore_ascii_case("named_struct"), &call.args) =>
            {
                list.args.iter().step_by(2).for_each(|key| self.choose(key.to_string().trim_matches('\'')));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        query.with.iter().flat_map(|with| &with.cte_tables).for_each(|table| self.choose_columns(&table.alias));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } = factor
        {
            self.choose_columns(alias);
        }
        ControlFlow::Continue(())
    }
}
