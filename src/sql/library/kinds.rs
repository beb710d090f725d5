//! What a parameter takes, and how an argument is converted to it.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use crate::engine::optimizer::typing::{Typer, quoted};
use crate::format::column::{ColumnType, Container};
use crate::format::path;
use crate::format::types::LeafType::{self, *};

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Any,
    Type(ColumnType),
    Container(Container),
    /// These four keep their own types.
    Number,
    Integral,
    /// A date or a timestamp.
    Moment,
    /// That, a time or an interval.
    Temporal,
    /// A number that is no integer, as a double.
    Fraction,
    /// An integer, a double or a boolean, and anything else as text.
    Scalar,
    /// Text or an index.
    Path,
    /// A list of paths, or a literal one with a wildcard.
    Paths,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Exact,
    Converted,
}

/// By its name in SQL, with `[]` for each list around it.
pub fn column_type(name: &str) -> Option<ColumnType> {
    match name.strip_suffix("[]") {
        Some(element) => column_type(element).map(ColumnType::list),
        None => crate::sql::parser::types::named(name).map(ColumnType::from),
    }
}

fn is_integer(ty: LeafType) -> bool {
    ty.is_wide() || ty.arrow().is_integer()
}

fn is_moment(ty: LeafType) -> bool {
    ty == Date || ty.is_timestamp()
}

fn fit(from: &ColumnType, to: &ColumnType) -> Option<Fit> {
    match (from, to) {
        (ColumnType::Leaf(from), ColumnType::Leaf(to)) => match (*from, *to) {
            _ if from == to => Some(Fit::Exact),
            (from, Int64) if is_integer(from) => Some(Fit::Exact),
            (from, Float64) if from.is_number() => Some(if is_integer(from) { Fit::Converted } else { Fit::Exact }),
            (Date | Timestamp(_), Timestamp(_)) | (TimestampTzNs, TimestampTz) | (TimeNs, Time) => Some(Fit::Exact),
            (from, to) if is_moment(from) && is_moment(to) => Some(Fit::Converted),
            (Varchar | Variant, Json) | (Json | Variant | Uuid, Varchar) => Some(Fit::Converted),
            (from, Boolean) if from.is_number() => Some(Fit::Converted),
            _ => None,
        },
        (ColumnType::Nested(Container::List, from), ColumnType::Nested(Container::List, to)) => {
            fit(&from[0].ty, &to[0].ty)
        }
        _ => None,
    }
}

impl Kind {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "ANY" => Self::Any,
            "NUMBER" => Self::Number,
            "INTEGRAL" => Self::Integral,
            "MOMENT" => Self::Moment,
            "TEMPORAL" => Self::Temporal,
            "FRACTION" => Self::Fraction,
            "SCALAR" => Self::Scalar,
            "PATH" => Self::Path,
            "PATHS" => Self::Paths,
            _ => Container::from_catalog(name).map(Self::Container).or_else(|| column_type(name).map(Self::Type))?,
        })
    }

    /// `None` if it does not take the argument. A quoted literal is text, or else becomes what is needed.
    pub fn fit(&self, typer: Typer<'_>, argument: &Expr) -> Result<Option<Fit>> {
        let (Some(ty), false) = (typer.type_of(argument)?, *self == Self::Any) else {
            return Ok((*self != Self::Paths).then_some(Fit::Converted));
        };
        let (leaf, text) = (ty.leaf(), quoted(argument));
        let is_exact = match self {
            Self::Type(to) if text.is_some() && to.leaf().is_some_and(|to| to != Varchar) => {
                return Ok(Some(Fit::Converted));
            }
            // That of `[]`.
            Self::Type(ColumnType::Nested(..)) if matches!(typer.ty(argument)?, DataType::List(item) if item.data_type().is_null()) => {
                true
            }
            Self::Type(to) => return Ok(fit(&ty, to)),
            Self::Moment | Self::Temporal if text.is_some() => return Ok(Some(Fit::Converted)),
            Self::Container(wanted) => matches!(&ty, ColumnType::Nested(own, _) if own == wanted),
            Self::Number => leaf.is_some_and(LeafType::is_number),
            Self::Integral => leaf.is_some_and(|ty| ty.arrow().is_integer()),
            Self::Moment => leaf.is_some_and(is_moment),
            Self::Temporal => leaf.is_some_and(|ty| is_moment(ty) || ty.is_time() || ty == Interval),
            Self::Fraction => leaf.is_some_and(|ty| ty.is_number() && !is_integer(ty)),
            Self::Path => leaf.is_some_and(|ty| matches!(ty, Varchar | Json) || is_integer(ty)),
            Self::Paths => match argument.as_literal().and_then(|path| path.try_as_str()?) {
                Some(path) => path::has_wildcard(&path::parse(path)?),
                None => ty == ColumnType::list(Varchar),
            },
            Self::Any | Self::Scalar => true,
        };
        Ok(is_exact.then_some(Fit::Exact))
    }

    /// For an argument that fits.
    pub fn converted(&self, typer: Typer<'_>, argument: Expr) -> Result<Expr> {
        let own = typer.type_of(&argument)?;
        let leaf = own.as_ref().and_then(ColumnType::leaf);
        let to = match (self, own) {
            (Self::Any, _) => return Ok(argument),
            (Self::Type(to), _) => to.clone(),
            (Self::Fraction, _) => Float64.into(),
            (Self::Scalar, _) => match leaf {
                Some(ty) if ty == Boolean || is_integer(ty) => ty,
                Some(ty) if ty.is_number() => Float64,
                _ => Varchar,
            }
            .into(),
            (Self::Path, _) => if leaf.is_some_and(is_integer) { Int64 } else { Varchar }.into(),
            (Self::Moment | Self::Temporal, _) if leaf.is_none_or(|ty| ty == Varchar) => TimestampTz.into(),
            (_, Some(own)) => own,
            (Self::Container(Container::List), None) => ColumnType::list(Int32),
            (Self::Container(container), None) => {
                ColumnType::nested(*container, ["key", "value"].map(|name| (name.to_owned(), Varchar.into())))
            }
            (_, None) => Int64.into(),
        };
        typer.to_type(argument, &to)
    }
}
