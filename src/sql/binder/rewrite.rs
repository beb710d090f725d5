//! Adjustments to the syntax tree where DataFusion would read it otherwise than we mean it.

use std::collections::{HashSet, VecDeque};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, ExactNumberInfo, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, GroupByExpr, Ident, Query, Select, SelectItem, SetExpr, Statement, TableAlias, TableFactor,
    TypedString, Value, VisitMut, VisitorMut, visit_expressions,
};

use super::casts::exact_type;
use super::literal::number;
use super::relations::Relation;
use super::using;
use crate::error::{Error, Result, error};
use crate::format::types::LeafType;
use crate::format::{names, text};
use datafusion::execution::SessionState;

pub fn statement(statement: &mut Statement, relations: &[Option<Relation>], state: &SessionState) -> Result<()> {
    let rewriter = &mut Rewriter {
        relations,
        unvisited: relations.iter(),
        state,
        changes_rows: matches!(
            crate::sql::parser::parse::after_with(statement),
            Statement::Update(_) | Statement::Merge(_)
        ),
    };
    statement.visit(rewriter).break_value().map_or(Ok(()), Err)
}

/// Text that is the same for two expressions if DataFusion's names for them may be.
fn name_of(expr: &Expr) -> String {
    match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => name_of(inner),
        Expr::TypedString(typed) => typed.value.to_string(),
        Expr::Subquery(query) => match query.body.as_select().map(|select| &select.projection[..]) {
            Some([SelectItem::ExprWithAlias { alias, .. }]) => alias.value.clone(),
            Some([SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts))]) => {
                parts.last().map(Ident::to_string).unwrap_or_default()
            }
            Some([SelectItem::UnnamedExpr(item)]) => name_of(item),
            _ => "subquery".to_owned(),
        },
        _ => expr.to_string(),
    }
}

struct Rewriter<'a> {
    relations: &'a [Option<Relation>],
    unvisited: std::slice::Iter<'a, Option<Relation>>,
    state: &'a SessionState,
    changes_rows: bool,
}

impl Rewriter<'_> {
    /// `SET x = (SELECT y FROM s WHERE s.id = t.id)` is how an update looks a value up, but DataFusion
    /// takes such a subquery only if it aggregates. So it is given an aggregate that wants one row.
    fn aggregate_lookup(&self, query: &mut Query) {
        let (None, None, SetExpr::Select(select)) = (&query.limit_clause, &query.order_by, &mut *query.body) else {
            return;
        };
        let is_plain = select.selection.is_some()
            && select.distinct.is_none()
            && select.group_by == GroupByExpr::Expressions(Vec::new(), Vec::new());
        let [SelectItem::UnnamedExpr(item) | SelectItem::ExprWithAlias { expr: item, .. }] = &mut select.projection[..]
        else {
            return;
        };
        let aggregates = visit_expressions(item, |expr| match expr {
            Expr::Function(call)
                if call.over.is_some()
                    || self.state.aggregate_functions().contains_key(&names::fold(&call.name.to_string())) =>
            {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        if is_plain && aggregates.is_continue() {
            let (value, count) =
                (call("min", vec![item.clone()]), call("count", vec![Expr::value(Value::Boolean(true))]));
            *item = call(super::only_value::NAME, vec![value, count]);
        }
    }
}

/// A longer chain is made a shallow tree. DataFusion's time for a chain grows with its square.
const LONG_CHAIN: usize = 32;

/// Joins neighbours until one tree is left.
fn balanced(mut terms: VecDeque<Expr>, join: impl Fn(Expr, Expr) -> Expr) -> Option<Expr> {
    while terms.len() > 1 {
        let mut level = std::mem::take(&mut terms).into_iter();
        while let Some(left) = level.next() {
            terms.push_back(level.next().into_iter().fold(left, &join));
        }
    }
    terms.pop_front()
}

/// Of AND, or of OR. A chain of UNION ALL cannot be regrouped, since its types are joined pair by pair.
fn balance(chain: &mut Expr, op: &BinaryOperator) {
    fn rest_of<'a>(link: &'a Expr, op: &BinaryOperator) -> Option<&'a Expr> {
        if let Expr::BinaryOp { left, op: own, .. } = link
            && own == op
        {
            Some(left)
        } else {
            None
        }
    }
    if std::iter::successors(Some(&*chain), |link| rest_of(link, op)).nth(LONG_CHAIN).is_none() {
        return;
    }
    let (mut rest, mut terms) = (std::mem::replace(chain, Expr::value(Value::Null)), VecDeque::new());
    while rest_of(&rest, op).is_some()
        && let Expr::BinaryOp { left, right, .. } = std::mem::replace(&mut rest, Expr::value(Value::Null))
    {
        terms.push_front(*right);
        rest = *left;
    }
    terms.push_front(rest);
    let join = |left: Expr, right: Expr| Expr::BinaryOp { left: left.into(), op: op.clone(), right: right.into() };
    *chain = balanced(terms, join).unwrap_or(Expr::value(Value::Null));
}

pub fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        parameters: FunctionArguments::None,
        uses_odbc_syntax: false,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn typed(digits: String, data_type: DataType) -> Expr {
    Expr::TypedString(TypedString {
        data_type,
        value: Value::SingleQuotedString(digits).with_empty_span(),
        uses_odbc_syntax: false,
    })
}

fn stop_on(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        // DataFusion would ignore these.
        match (query.locks.first(), &mut *query.body) {
            (Some(lock), _) => ControlFlow::Break(error!(Unsupported, "{lock} is not supported")),
            (_, SetExpr::Select(select)) if !select.connect_by.is_empty() => {
                ControlFlow::Break(error!(Unsupported, "CONNECT BY is not supported"))
            }
            (_, SetExpr::Select(select)) => stop_on(using::resolve(select, query.order_by.as_mut(), self.relations)),
            _ => ControlFlow::Continue(()),
        }
    }

    /// A function or a table of the past becomes a plain table, under a name of its own.
    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table { name, alias, args, version, .. } = factor
            && let Some(Some(Relation { key, is_renamed: true, .. })) = self.unvisited.next()
        {
            if let Some(own) = name.0.last().and_then(|part| part.as_ident()) {
                alias.get_or_insert(TableAlias { explicit: true, name: own.clone(), columns: Vec::new(), at: None });
            }
            (*name, *args, *version) =
                (key.iter().map(|part| Ident::with_quote('"', part)).collect::<Vec<_>>().into(), None, None);
        }
        ControlFlow::Continue(())
    }

    /// Items that DataFusion would give one name, and then refuse, get names of their own.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        stop_on(using::resolve(select, None, self.relations))?;
        let mut taken = HashSet::new();
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item {
                let name = name_of(expr);
                let alias = names::unique(&name, &mut taken);
                if alias != name {
                    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', alias) };
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// A number with more digits than a double holds is a decimal, so that none is lost.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr {
            let op = op.clone();
            balance(expr, &op);
        }
        if let (true, Expr::Subquery(query)) = (self.changes_rows, &mut *expr) {
            self.aggregate_lookup(query);
        }
        if let Some(digits) =
            number(expr).filter(|digits| digits.parse::<i64>().is_err() && digits.parse::<u64>().is_err())
            && let Some(ty @ LeafType::Decimal { precision, scale }) = exact_type(&digits)
            && digits.parse::<f64>().is_ok_and(|float| text::parse(&float.to_string(), ty) != text::parse(&digits, ty))
        {
            *expr =
                typed(digits, DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into())));
        }
        let is_past_decimals = |digits: &String| {
            digits.trim_start_matches('-').bytes().all(|digit| digit.is_ascii_digit()) && exact_type(digits).is_none()
        };
        if let Some(digits) = number(expr).filter(is_past_decimals) {
            let fitting = [(LeafType::Int128, DataType::HugeInt), (LeafType::UInt128, DataType::UHugeInt)]
                .into_iter()
                .find(|(ty, _)| text::parse(&digits, *ty).is_some());
            fitting.into_iter().for_each(|(_, data_type)| *expr = typed(digits.clone(), data_type));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        stop_on(super::synonyms::translate(expr, self.state))
    }
}
