//! What the names at some place of a statement can mean.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{Ident, NamedWindowDefinition};

use super::Binder;
use super::aggregates::Clauses;
use super::columns::Expansion;
use super::context::Context;
use super::macros::Call;
use super::relation::{Named, Visibility};
use super::with::NamedQuery;
use crate::engine::Output;
use crate::engine::optimizer::typing::Typer;
use crate::error::{Result, error, sqlstate};
use crate::format::names;
use crate::format::types::LeafType;
use crate::sql::parser::Source;

/// A bound expression carries the types of its columns, so typing it needs no schema.
pub fn typer() -> Typer<'static> {
    static NONE: LazyLock<DFSchema> = LazyLock::new(DFSchema::empty);
    Typer(&*NONE)
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub binder: &'a Binder,
    pub context: &'a Context<'a>,
    /// Whether the text is stored in the lake, and so means what it does in DuckDB.
    pub is_stored: bool,
    /// Which hidden columns the text may name. Only those are added to its tables.
    pub(super) hidden: [bool; Output::HIDDEN.len()],
    /// The call, in the body of a macro.
    pub(super) call: Option<&'a Call<'a>>,
    /// Whether it is that, or an argument of the call.
    pub(super) expands: bool,
    pub(super) in_aggregate: bool,
    /// In an expression of the library, the clauses of the call that it stands for.
    pub(super) library: Option<&'a Clauses>,
    /// How many lambdas, macros and expressions of the library lie around it.
    pub(super) depth: usize,
    /// Which column `COLUMNS (..)` stands for at present.
    pub(super) expansion: Option<&'a Expansion>,
    pub(super) layer: Layer<'a>,
    pub(super) outer: Option<&'a Scope<'a>>,
}

/// The names that one scope adds to those around it.
#[derive(Clone, Copy)]
pub enum Layer<'a> {
    Queries(&'a [NamedQuery]),
    Clause(Clause<'a>),
    Lambda(&'a [Named]),
}

/// The names that a clause of a query sees, in the order in which they count.
#[derive(Clone, Copy, Default)]
pub struct Clause<'a> {
    /// The aliases that count outside aggregates, where a column of their name would not be grouped.
    pub preferred: &'a [Named],
    pub columns: &'a [Named],
    /// The same by name, where many are named.
    pub by_name: Option<&'a ByName>,
    pub aliases: &'a [Named],
    /// Those of the items before this one, or in WHERE of all. They count after the columns of the queries around.
    pub earlier: &'a [Named],
    pub windows: &'a [NamedWindowDefinition],
}

pub struct ByName(HashMap<String, Vec<Named>>);

impl ByName {
    pub fn of(columns: &[Named]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        columns
            .iter()
            .for_each(|column| by_name.entry(column.name.to_ascii_lowercase()).or_default().push(column.clone()));
        Self(by_name)
    }

    fn get(&self, name: &Ident) -> &[Named] {
        self.0.get(&name.value.to_ascii_lowercase()).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Scope<'a> {
    pub fn new(binder: &'a Binder, context: &'a Context<'a>, text: &Source) -> Self {
        let (hidden, layer) = (Output::HIDDEN.map(|hidden| text.mentions(hidden.name())), Layer::Queries(&[]));
        Self {
            binder,
            context: context.for_queries(),
            is_stored: false,
            hidden,
            call: None,
            expands: false,
            in_aggregate: false,
            library: None,
            depth: 0,
            expansion: None,
            layer,
            outer: None,
        }
    }

    /// For a view's or a macro's text, which sees no name from around its use.
    pub(super) fn stored(
        binder: &'a Binder,
        context: &'a Context<'a>,
        text: &Source,
        call: Option<&'a Call<'a>>,
    ) -> Self {
        context.sources.iter().for_each(|sources| sources.note_words(text.words()));
        Self {
            is_stored: true,
            call,
            expands: call.is_some(),
            depth: call.map_or(0, |call| call.caller.depth + 1),
            ..Self::new(binder, context, text)
        }
    }

    pub(super) fn with(&'a self, layer: Layer<'a>) -> Self {
        Self { layer, outer: Some(self), depth: self.depth + usize::from(matches!(layer, Layer::Lambda(_))), ..*self }
    }

    pub fn over(&'a self, columns: &'a [Named]) -> Self {
        self.with(Layer::Clause(Clause { columns, ..Clause::default() }))
    }

    /// From the innermost out.
    pub(super) fn layers(&self) -> impl Iterator<Item = Layer<'a>> {
        std::iter::successors(Some(self), |scope| scope.outer).map(|scope| scope.layer)
    }

    pub fn named_query(&self, name: &str) -> Option<&'a NamedQuery> {
        self.layers().find_map(|layer| match layer {
            Layer::Queries(queries) => queries.iter().rfind(|query| query.name.eq_ignore_ascii_case(name)),
            _ => None,
        })
    }

    /// What the start of a dotted name means, and the rest, which are fields of it.
    pub(super) async fn resolve<'p>(&self, path: &'p [Ident]) -> Result<(Named, &'p [Ident])> {
        let [first, fields @ ..] = path else { return Err(self.no_column(path)) };
        let is_lambdas = |layer| matches!(layer, Layer::Lambda(parameters) if parameters.iter().any(|own| own.is_named(&first.value)));
        if let Some(call) = self.call.filter(|_| !self.layers().any(is_lambdas))
            && let Some(value) = call.argument(&first.value).await?
        {
            return Ok((Named::new(&first.value, value), fields));
        }
        for layer in self.layers() {
            let (preferred, columns, aliases) = match layer {
                Layer::Queries(_) => continue,
                Layer::Lambda(parameters) => (parameters, &[][..], &[][..]),
                Layer::Clause(clause) => {
                    (if self.in_aggregate { &[][..] } else { clause.preferred }, clause.columns, clause.aliases)
                }
            };
            let by_name = if let Layer::Clause(clause) = layer { clause.by_name } else { None };
            let candidates = |name| by_name.map_or(columns, |by_name| by_name.get(name));
            for length in (1..path.len().min(4)).rev() {
                let of_table = |column: &Named| column.is_of(&path[..length]) && column.is_named(&path[length].value);
                if let Some(found) = only(candidates(&path[length]), of_table, &path[..=length])? {
                    return Ok((found.clone(), &path[length + 1..]));
                }
            }
            let own = candidates(first);
            for (names, visibility) in [
                (preferred, Visibility::Shown),
                (own, Visibility::Shown),
                (aliases, Visibility::Shown),
                (own, Visibility::Hidden),
            ] {
                if let Some(found) =
                    only(names, |column| column.visibility == visibility && column.is_named(&first.value), &path[..1])?
                {
                    // A table's name comes before a column's that has no fields.
                    if fields.is_empty() || has_fields(&found.value)? {
                        return Ok((found.clone(), fields));
                    }
                }
            }
            let (table, name) = (&path[..path.len() - 1], &path[path.len() - 1].value);
            let is_synonym = |column: &Named| {
                column.synonym.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
                    && (table.is_empty() || column.is_of(table))
            };
            if let Some(found) = only(columns, is_synonym, path)? {
                return Ok((Named { name: name.clone(), ..found.clone() }, &[]));
            }
            // To DuckDB an alias is nearer than an outer column.
            if let Some(found) = earlier(layer, first).filter(|_| self.is_stored).transpose()? {
                return Ok((found, fields));
            }
        }
        let found = self.layers().find_map(|layer| earlier(layer, first)).transpose()?;
        let found = match found {
            None if fields.is_empty() => self.whole_row(first)?,
            found => found,
        };
        found.map(|found| (found, fields)).ok_or_else(|| self.no_column(path))
    }

    /// A table's name stands for a struct of its columns.
    fn whole_row(&self, table: &Ident) -> Result<Option<Named>> {
        for layer in self.layers() {
            let Layer::Clause(clause) = layer else { continue };
            let is_own =
                |column: &&Named| column.visibility != Visibility::Hidden && column.is_of(std::slice::from_ref(table));
            let own = Vec::from_iter(clause.columns.iter().filter(is_own).cloned());
            if !own.is_empty() {
                return Ok(Some(Named::new(&table.value, self.packed(own)?)));
            }
        }
        Ok(None)
    }

    fn no_column(&self, path: &[Ident]) -> crate::error::Error {
        let columns =
            self.layers().flat_map(|layer| if let Layer::Clause(clause) = layer { clause.columns } else { &[] });
        let (columns, name) = (
            Vec::from_iter(columns.filter(|column| column.visibility != Visibility::Hidden)),
            path.last().map_or("", |last| &last.value),
        );
        // A column of that name under another table's is nearest of all.
        let hint = match columns
            .iter()
            .find(|known| known.is_named(name))
            .and_then(|known| Some((known.table.last()?, &known.name)))
        {
            Some((table, name)) => format!("; did you mean {table}.{name}?"),
            None => names::suggestion(name, columns.iter().map(|column| column.name.as_str())),
        };
        error!(Invalid, "column {} does not exist{hint}", dotted(path)).coded(sqlstate::NO_COLUMN)
    }
}

fn has_fields(value: &Expr) -> Result<bool> {
    Ok(typer().ty(value)?.is_nested() || typer().leaf(value)? == Some(LeafType::Json))
}

fn earlier(layer: Layer<'_>, name: &Ident) -> Option<Result<Named>> {
    let Layer::Clause(clause) = layer else { return None };
    let found = clause.earlier.iter().rfind(|item| item.is_named(&name.value))?;
    Some(
        super::library::check_copyable(&found.value, &format_args!("the alias {}", found.name)).map(|()| found.clone()),
    )
}

fn dotted(path: &[Ident]) -> String {
    Vec::from_iter(path.iter().map(|part| part.value.as_str())).join(".")
}

/// The one column that passes a test, if any does. Several with one value count as one.
pub(super) fn only<'c>(
    columns: &'c [Named],
    test: impl Fn(&Named) -> bool,
    path: &[Ident],
) -> Result<Option<&'c Named>> {
    let mut found = columns.iter().filter(|column| test(column));
    let first = found.next();
    let differs = |other: &Named| first.map(|first| &first.value) != Some::<&Expr>(&other.value);
    match found.any(differs) {
        true => {
            Err(error!(Invalid, "column {} is ambiguous; name its table", dotted(path))
                .coded(sqlstate::AMBIGUOUS_COLUMN))
        }
        false => Ok(first),
    }
}
