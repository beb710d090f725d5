//! The casts that read or write JSON and variants, or that depend on the time zone, and paths into documents.

use arrow::datatypes::Field;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, lit};

use super::casts::{leaf_of, literal};
use super::{Typer, zone};
use crate::engine::functions::{Function, Op, kernel};
use crate::error::bail;
use crate::format::column::ColumnType;
use crate::format::document::Strictness;
use crate::format::path::Step;
use crate::format::types::LeafType::{self, *};
use crate::format::zones;

/// `None` for a bare NULL, and for what no column can hold.
pub fn type_of(field: &Field) -> Option<ColumnType> {
    leaf_of(field)
        .map(ColumnType::from)
        .or_else(|| ColumnType::from_field(field))
        .filter(|_| !field.data_type().is_null())
}

fn has(ty: &ColumnType, test: impl Fn(LeafType) -> bool) -> bool {
    ty.contains(&|ty| ty.leaf().is_some_and(&test))
}

/// The type with some of its leaves replaced.
pub fn with_leaves(ty: &ColumnType, replace: &dyn Fn(LeafType) -> LeafType) -> ColumnType {
    match ty {
        ColumnType::Nested(container, children) => ColumnType::nested(
            *container,
            children.iter().map(|child| (child.name.clone(), with_leaves(&child.ty, replace))),
        ),
        other => other.leaf().map_or_else(|| other.clone(), |leaf| replace(leaf).into()),
    }
}

/// Whether a cast has to look into each value as a document, or needs the zone.
fn is_special(from: &ColumnType, to: &ColumnType) -> bool {
    let is_zoned = zone::current().is_some();
    match (from.leaf(), to.leaf()) {
        (Some(from), Some(to)) if from == to => false,
        (Some(Json), Some(Varchar)) | (Some(Varchar), Some(Json)) => false,
        (Some(Json | Variant), _) | (_, Some(Json)) => true,
        (_, Some(Variant)) => has(from, |leaf| leaf.is_document() || leaf == Uuid) || !from.children().is_empty(),
        (Some(from), Some(to)) => is_zoned && zones::decides_cast(from, to),
        (None, Some(Varchar)) if *from == ColumnType::list(Json) => true,
        (None, Some(Varchar)) => has(from, |leaf| leaf == Variant || (is_zoned && leaf.is_instant())),
        (Some(Varchar), None) => is_zoned && has(to, LeafType::is_instant),
        (None, None) => {
            let paired = |(index, own): (usize, &crate::format::column::Column)| {
                let same = to.children().iter().find(|other| other.name.eq_ignore_ascii_case(&own.name));
                same.or(to.children().get(index)).is_some_and(|other| is_special(&own.ty, &other.ty))
            };
            from.children().iter().enumerate().any(paired)
        }
        _ => false,
    }
}

impl Typer<'_> {
    pub fn type_of(self, expr: &Expr) -> Result<Option<ColumnType>> {
        Ok(type_of(&*self.field(expr)?))
    }

    pub fn to_type(self, expr: Expr, to: &ColumnType) -> Result<Expr> {
        self.cast(expr, &to.field("", true).into())
    }

    /// A call of ours, or its value if all its arguments are literals.
    pub(super) fn folded(self, call: Expr) -> Result<Expr> {
        match Function::called_by(&call) {
            Some((function, arguments)) if let Some(value) = function.of_literals(arguments)? => {
                Ok(literal(value, &*self.field(&call)?))
            }
            _ => Ok(call),
        }
    }

    /// Whether a value needs more than a column's own conversion to be written into it.
    pub fn needs_cast(self, value: &Expr, to: &ColumnType) -> Result<bool> {
        Ok(self.type_of(value)?.is_some_and(|from| is_special(&from, to)))
    }

    /// A value that a column will convert as a cast would.
    pub fn assigned(self, value: Expr, to: &ColumnType) -> Result<Expr> {
        if self.needs_cast(&value, to)? { self.to_type(value, to) } else { Ok(value) }
    }

    /// For a value that [needs](Typer::needs_cast) it.
    pub(super) fn special_cast(self, value: Expr, to: &ColumnType, strictness: Strictness) -> Result<Expr> {
        let Some(from) = self.type_of(&value)? else { bail!(Internal, "a value without a type is converted") };
        let is_moment = |ty: LeafType| ty == Date || ty.is_timestamp();
        // A nested value's text is that of its parts.
        let spelled = |ty| with_leaves(ty, &|leaf| if leaf.is_instant() || leaf == Variant { Varchar } else { leaf });
        match (from.leaf(), to.leaf()) {
            (Some(own), Some(wanted))
                if own.is_instant() && (is_moment(wanted) || wanted.is_time()) && strictness != Strictness::Lenient =>
            {
                self.to_type(self.local(value, own)?.0, to)
            }
            (Some(own), Some(TimestampTz)) if is_moment(own) && strictness != Strictness::Lenient => {
                self.instant(value)
            }
            (None, Some(Varchar)) if from == ColumnType::list(Json) => {
                Ok(kernel("json_list_text", Varchar, vec![value]))
            }
            (None, Some(Varchar)) => self.to_type(self.converted(value, &spelled(&from), strictness)?, to),
            (Some(Varchar), None) => self.converted(self.to_type(value, &spelled(to))?, to, strictness),
            _ => self.converted(value, to, strictness),
        }
    }

    /// Reads a value as a document of another type.
    pub fn converted(self, value: Expr, to: &ColumnType, strictness: Strictness) -> Result<Expr> {
        let Some(from) = self.type_of(&value)? else { return self.to_type(value, to) };
        let arguments = [self.coerce(value, &from.arrow())?].into_iter().chain(zone::current().map(|_| zone::name()));
        self.folded(Op::Convert(from, strictness).giving(to.clone()).call(arguments.collect()))
    }

    /// Any value as JSON. Unlike a cast, it takes text for a string.
    pub fn to_json(self, value: Expr) -> Result<Expr> {
        match self.leaf(&value)? {
            Some(Varchar) => Ok(kernel("json_quote", Json, vec![self.to_leaf(value, Varchar)?])),
            Some(Json) => Ok(kernel("json_extract", Json, vec![self.to_leaf(value, Json)?])),
            _ => self.converted(value, &Json.into(), Strictness::Exact),
        }
    }

    /// `document[index]` or `document.key`. `None` for any other value.
    pub(super) fn member(self, document: &Expr, index: &Expr) -> Result<Option<Expr>> {
        let Some(ty @ (Json | Variant)) = self.leaf(document)? else { return Ok(None) };
        let (document, is_key) = (self.to_leaf(document.clone(), ty)?, self.ty(index)?.is_string());
        let index = self.to_leaf(index.clone(), if is_key { Varchar } else { Int64 })?;
        if ty == Json {
            return Ok(Some(kernel("json_extract", Json, vec![document, index])));
        }
        let step = match crate::engine::optimizer::constant(index, &crate::engine::optimizer::this_moment())? {
            Some(nothing) if nothing.is_null() => return self.to_type(lit(nothing), &ty.into()).map(Some),
            // As in a list, the first element is at 1.
            Some(datafusion::common::ScalarValue::Int64(Some(index))) => {
                Step::Index(if index == 0 { i64::MAX } else { index - i64::from(index > 0) })
            }
            Some(key) => Step::Key(key.to_string()),
            None => bail!(
                Unsupported,
                "a variant's key or index is supported only as a constant; cast the variant to JSON first"
            ),
        };
        Ok(Some(match Function::called_by(&document) {
            Some((Function { op: Op::Path(steps), .. }, whole)) => {
                Op::Path([&steps[..], &[step]].concat()).giving(ty).call(whole.to_vec())
            }
            _ => Op::Path(vec![step]).giving(ty).call(vec![document]),
        }))
    }

    /// A function that only passes values on gives JSON if all the text that it was given is. DataFusion keeps only
    /// their Arrow types.
    pub fn keeping_json<'e>(self, result: Expr, given: impl IntoIterator<Item = &'e Expr>) -> Result<Expr> {
        let (mut has_json, mut has_text) = (false, false);
        for value in given {
            let Some(ty) = self.type_of(value)? else { continue };
            has_json |= has(&ty, |leaf| leaf == Json);
            has_text |= has(&ty, |leaf| leaf == Varchar)
                && !super::common::quoted(value).is_some_and(crate::format::json::is_valid);
        }
        match has_json && !has_text {
            true if let Some(ty) = self.type_of(&result)? => {
                self.labelled(result, with_leaves(&ty, &|leaf| if leaf == Varchar { Json } else { leaf }))
            }
            _ => Ok(result),
        }
    }

    pub fn labelled(self, value: Expr, ty: ColumnType) -> Result<Expr> {
        Ok(if self.type_of(&value)?.as_ref() == Some(&ty) { value } else { Op::Label.giving(ty).call(vec![value]) })
    }
}
