//! Adjustments to the syntax tree where DataFusion would read it otherwise than we mean it.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    DataType, ExactNumberInfo, Expr, Ident, Select, SelectFlavor, SelectItem, Statement, TableAlias, TableFactor,
    TypedString, Value, VisitMut, VisitorMut,
};

use super::casts::exact_type;
use super::relations::Relation;
use crate::format::types::ColumnType;
use crate::format::{names, text};
use crate::sql::literal::number;

pub fn statement(statement: &mut Statement, relations: &[Option<Relation>]) {
    let ControlFlow::Continue(()) = statement.visit(&mut Rewriter(relations.iter()));
}

/// Text that is the same for two expressions if DataFusion's names for them may be.
fn name_of(expr: &Expr) -> String {
    match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => name_of(inner),
        Expr::TypedString(typed) => typed.value.to_string(),
        Expr::Subquery(_) => "subquery".to_owned(),
        _ => expr.to_string(),
    }
}

struct Rewriter<'a>(std::slice::Iter<'a, Option<Relation>>);

impl VisitorMut for Rewriter<'_> {
    type Break = Infallible;

    /// A function or a table of the past becomes a plain table, under a name of its own.
    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { name, alias, args, version, .. } = factor
            && let Some(Some(Relation { key, is_renamed: true, .. })) = self.0.next()
        {
            if let Some(own) = name.0.last().and_then(|part| part.as_ident()) {
                alias.get_or_insert(TableAlias { explicit: true, name: own.clone(), columns: Vec::new(), at: None });
            }
            (*name, *args, *version) =
                (key.iter().map(|part| Ident::with_quote('"', part)).collect::<Vec<_>>().into(), None, None);
        }
        ControlFlow::Continue(())
    }

    /// A bare `FROM t` selects every column. Items that DataFusion would give one name, and then
    /// refuse, get names of their own.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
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
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Some(digits) =
            number(expr).filter(|digits| digits.parse::<i64>().is_err() && digits.parse::<u64>().is_err())
            && let Some(ty @ ColumnType::Decimal { precision, scale }) = exact_type(&digits)
            && digits.parse::<f64>().is_ok_and(|float| text::parse(&float.to_string(), ty) != text::parse(&digits, ty))
        {
            let data_type = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into()));
            let value = Value::SingleQuotedString(digits).with_empty_span();
            *expr = Expr::TypedString(TypedString { data_type, value, uses_odbc_syntax: false });
        }
        ControlFlow::Continue(())
    }
}
