//! The functions that Rowlake evaluates itself, because DataFusion lacks them or gives another answer than SQL should.
//!
//! [`typing`](super::optimizer::typing) or the binder puts a [`Function`] in the place of an operator, a cast or a call, with
//! arguments of just the types that it takes. DataFusion then runs it as any other. Those that the optimizer has to know
//! have an [`Op`] of their own, and the rest are [`kernel`]s, in a file for each family.

pub mod aggregates;
mod arithmetic;
pub mod builtin;
mod calendar;
pub mod carry;
mod cast;
mod dates;
mod formats;
mod funnels;
mod json;
mod kernel;
mod keys;
mod lists;
mod numbers;
mod operand;
mod patterns;
pub mod reduce;
mod regexps;
pub mod sizes;
mod strptime;
mod texts;
mod variants;
mod zones;

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use serde::{Deserialize, Serialize};

pub use arithmetic::{Arithmetic, Rounding};
pub use calendar::{Clock, Part};
pub use cast::{convert, try_convert};
pub use json::node_type;
pub use kernel::Kernel;
pub use keys::{Pick, canonical, has_several_spellings, is_variant};
pub use texts::with_backslashes;
pub use variants::Reading;

use crate::error::{ErrorKind, Result, bail, error};
use crate::format::coerce::{self, Coercion};
use crate::format::column::ColumnType;
use crate::format::document::Strictness;
use crate::format::nested::Parts;
use crate::format::path::Step;
use crate::format::reshape::FieldIds;
use crate::format::types::LeafType;
use crate::format::variant;
use operand::Operand;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Arithmetic(Arithmetic),
    /// Of an exact number, to so many places.
    Round(Rounding),
    /// Its argument, or an error if the named function has no value there.
    InDomain(String),
    Cast,
    TryCast,
    /// Reads a file's column, whose fields have these ids.
    Stored(FieldIds),
    /// One value for all that are equal.
    Canonical,
    /// Bytes that are equal where variants are.
    VariantKey,
    /// The variant that such bytes stand for.
    OfVariantKey,
    /// Bytes that compare as a nested value does.
    SortKey,
    Between,
    /// DataFusion's function of this name, without what it tells the optimizer, with one NaN for all, and of a bounded size.
    Plain(String),
    Kernel(String),
    /// A cast of a document, or one that depends on a time zone, which is then its second argument.
    Convert(ColumnType, Strictness),
    /// Its argument as it is, under a type that tells JSON from text.
    Label,
    /// What a variant has at a path.
    Path(Vec<Step>),
    /// Reads a path from a file's shredded columns.
    Shredded(Reading),
    /// Reads a path from whole variants.
    Read(Reading),
    /// Its first argument, unless the second has an error for some row.
    Checked,
    /// An aggregate of each row's list.
    Fold(aggregates::Aggregate),
    Pick(Pick),
    /// A struct's field, by its position.
    Field(usize),
    /// Its first argument, which may be NULL, or an error if any second one counts more than one row.
    OnlyValue,
    Now,
    /// Its first argument is the part's name.
    Part(Part),
    Truncate(Part),
    Bin,
    Series {
        includes_end: bool,
    },
    AtTimeZone,
    Strftime,
    ToChar,
    /// Reads text by the first of some patterns that fits. The zone comes before them all.
    Strptime,
    /// A moment from a count of so many parts of a second.
    FromEpoch(i64),
}

/// An operation, and the type of its result if that is not the first argument's.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub op: Op,
    pub ty: Option<ColumnType>,
}

impl Op {
    pub fn giving(self, ty: impl Into<ColumnType>) -> Function {
        Function { op: self, ty: Some(ty.into()) }
    }

    /// A call whose type follows from its first argument's.
    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        Function { op: self, ty: None }.call(arguments)
    }
}

/// A call of a kernel, whose arguments have the types that it takes.
pub fn kernel(name: &str, gives: impl Into<ColumnType>, arguments: Vec<Expr>) -> Expr {
    Op::Kernel(name.to_owned()).giving(gives).call(arguments)
}

impl Function {
    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref::<Udf>().map(|udf| &udf.function)
    }

    /// The function and the arguments of a call of ours.
    pub fn called_by(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((Self::of(&call.func)?, &call.args))
    }

    pub fn udf(self) -> Arc<ScalarUDF> {
        let inner = if let Op::Plain(name) = &self.op { builtin::scalar(name).cloned() } else { None };
        let signature = match self.op {
            Op::Now => Signature::nullary(Volatility::Stable),
            _ => Signature::variadic_any(Volatility::Immutable),
        };
        Arc::new(Udf { name: self.name(), function: self, inner, signature }.into())
    }

    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        self.udf().call(arguments)
    }

    /// As EXPLAIN shows it. DataFusion tells some expressions apart by their names, so these differ as results do.
    fn name(&self) -> String {
        let ty = || self.ty.as_ref().map(ColumnType::to_string).unwrap_or_default();
        match &self.op {
            Op::Cast | Op::Stored(_) => format!("to_{}", ty()),
            Op::TryCast => format!("try_to_{}", ty()),
            Op::Arithmetic(op) => format!("{op:?}"),
            Op::Round(way) => format!("{way:?}"),
            Op::Pick(which) => format!("{which:?}"),
            Op::Plain(name) => name.clone(),
            // One kernel can give several types.
            Op::Kernel(name) => format!("{name}_{}", ty()),
            Op::Convert(from, strictness) => format!("{from}_{strictness:?}_to_{}", ty()),
            Op::Label => format!("as_{}", ty()),
            Op::Path(_) | Op::Shredded(_) | Op::Read(_) | Op::Fold(_) => return format!("{:?}", self.op),
            Op::Part(_) => "date_part".to_owned(),
            other => format!("{other:?}"),
        }
        .to_ascii_lowercase()
    }

    fn leaf(&self) -> Result<LeafType> {
        self.ty.as_ref().and_then(ColumnType::leaf).ok_or_else(|| error!(Internal, "{} has no type", self.name()))
    }

    fn evaluate(&self, arguments: &[Operand]) -> Result<ArrayRef> {
        match (&self.op, arguments, &self.ty) {
            (Op::Arithmetic(op), [left, right], _) => arithmetic::evaluate(*op, left, right, self.leaf()?),
            (Op::Round(way), [value, places], _) if self.leaf()?.is_float() => {
                arithmetic::round_float(*way, value, places)
            }
            (Op::Round(way), [value, places], _) => arithmetic::round(*way, value, places, self.leaf()?),
            (Op::InDomain(name), [value], _) => arithmetic::in_domain(name, value),
            (Op::Cast, [value], Some(to)) => convert(&value.values, value.leaf(), to),
            (Op::TryCast, [value], Some(to)) => cast::try_convert(&value.values, value.leaf(), to),
            (Op::Stored(ids), [value], Some(to)) => {
                to.read(&value.values, ids).map_err(|error| error.with_kind(ErrorKind::Corrupt))
            }
            (Op::Canonical, [value], _) => canonical(&value.values),
            (Op::VariantKey, [value], _) => variant::keys::of_variants(&value.values),
            (Op::OfVariantKey, [value], _) => variant::keys::to_variants(&value.values),
            (Op::SortKey, [value], _) => keys::sort_key(&value.values),
            (Op::Between, [value, low, high], _) => keys::between(value, low, high),
            (Op::Kernel(name), _, Some(to)) if let Some(kernel) = Kernel::named(name) => kernel.evaluate(arguments, to),
            (Op::Convert(from, strictness), [value, zone @ ..], Some(to)) => {
                let zone =
                    zone.first().map(|zone| zones::Zones::of(Some(zone))).transpose()?.and_then(|zones| zones.at(0));
                coerce::documents(&value.each()?, from, to, *strictness, zone)
            }
            (Op::Label, [value], Some(to)) => to.coerce(&value.values, Coercion::Stored),
            (Op::Path(steps), [value], _) => variants::at_path(&value.values, steps),
            (Op::Shredded(reading), [typed, encoded @ ..], _) => reading.of_shredded(typed, encoded),
            (Op::Read(reading), [value], _) => reading.of_variants(&value.values),
            (Op::Checked, [values, errors], _) => variants::checked(values, errors),
            (Op::Fold(aggregate), _, Some(to)) => to.coerce(&lists::aggregate(aggregate, arguments)?, Coercion::Stored),
            (Op::Pick(which), [first, rest @ ..], _) => keys::pick(*which, first, rest),
            (Op::Field(index), [value], _) => Parts::of(&value.values)?
                .and_then(|parts| parts.children.into_iter().nth(*index))
                .ok_or_else(|| error!(Internal, "a value has no field {index}")),
            (Op::OnlyValue, [value, counts @ ..], _) => {
                if counts.iter().any(|counts| counts.ticks().is_ok_and(|counts| arrow::compute::max(&counts) > Some(1)))
                {
                    bail!(Invalid, "a subquery that is used as a value has more than one row");
                }
                value.each()
            }
            (Op::Part(part), [_, value], _) => calendar::extract(*part, value),
            (Op::Truncate(part), [value], _) => calendar::truncate(*part, value),
            (Op::Bin, [width, value, origin], _) => calendar::bin(width, value, origin),
            (Op::Series { includes_end }, [start, end, step, zone @ ..], _) => {
                calendar::series(start, end, step, zone.first(), *includes_end)
            }
            (Op::AtTimeZone, [value, zone], _) => zones::at_time_zone(value, zone, self.leaf()?),
            (Op::Strftime, [value, pattern, zone @ ..], _) => {
                patterns::format(value, pattern, zone.first(), patterns::strftime)
            }
            (Op::ToChar, [value, pattern, zone @ ..], _) => {
                patterns::format(value, pattern, zone.first(), patterns::to_char)
            }
            (Op::Strptime, [zone, text, patterns @ ..], _) => patterns::parse(zone, text, patterns, self.leaf()?),
            (Op::FromEpoch(per_second), [count], _) => calendar::from_epoch(count, *per_second, self.leaf()?),
            _ => bail!(Internal, "{} cannot be evaluated for {} arguments", self.name(), arguments.len()),
        }
    }

    /// Its value, if all the arguments are literals.
    pub fn of_literals(&self, arguments: &[Expr]) -> Result<Option<ScalarValue>> {
        let operand =
            |value: &ScalarValue| Operand::new(value.clone().into(), Field::new("", value.data_type(), true).into(), 1);
        let Some(operands) =
            arguments.iter().map(|argument| argument.as_literal().map(operand)).collect::<Option<Result<Vec<_>>>>()
        else {
            return Ok(None);
        };
        Ok(Some(ScalarValue::try_from_array(&self.evaluate(&operands?)?, 0)?))
    }

    /// Whether some values give an error.
    pub fn can_fail(&self) -> bool {
        match self.op {
            Op::Arithmetic(_) => !self.leaf().is_ok_and(LeafType::is_float),
            Op::Convert(_, strictness) => strictness != Strictness::Lenient,
            _ => matches!(
                self.op,
                Op::Kernel(_)
                    | Op::Checked
                    | Op::Fold(_)
                    | Op::Cast
                    | Op::InDomain(_)
                    | Op::Strptime
                    | Op::OnlyValue
                    | Op::AtTimeZone
            ),
        }
    }

    /// Whether its value is NULL wherever an argument is.
    fn is_strict(&self) -> bool {
        if let Op::Kernel(name) = &self.op {
            return matches!(Kernel::named(name), Some(Kernel::Row(_)));
        }
        !matches!(
            self.op,
            Op::Shredded(_)
                | Op::Checked
                | Op::Fold(_)
                | Op::Pick(_)
                | Op::OnlyValue
                | Op::Now
                | Op::Strptime
                | Op::Between
                | Op::Plain(_)
        )
    }
}

/// DataFusion asks for a call's name at every level of an expression, and would copy each level's into the next.
fn spell(function: &str, arguments: &[Expr], name: &mut String) {
    name.push_str(function);
    for (index, argument) in arguments.iter().enumerate() {
        name.push(if index == 0 { '(' } else { ',' });
        match argument {
            Expr::ScalarFunction(call) if Function::of(&call.func).is_some() => spell(call.name(), &call.args, name),
            other => drop(write!(name, "{}", other.schema_name())),
        }
    }
    name.push_str(if arguments.is_empty() { "()" } else { ")" });
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Udf {
    function: Function,
    name: String,
    inner: Option<Arc<ScalarUDF>>,
    signature: Signature,
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        bail!(Internal, "the type of {} follows from its arguments' fields", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> datafusion::common::Result<FieldRef> {
        if let Some(inner) = &self.inner {
            return inner.return_field_from_args(call);
        }
        let Function { op, ty } = &self.function;
        // Infinity has no parts and no spelling, and a variant that holds a null becomes NULL.
        let makes_nulls = matches!(op, Op::TryCast | Op::Field(_) | Op::OnlyValue | Op::Part(_) | Op::ToChar)
            || matches!(op, Op::Kernel(_) | Op::Convert(..) | Op::Shredded(_) | Op::Read(_) | Op::Fold(_))
            || ty.as_ref().is_some_and(|ty| ty.leaf() == Some(LeafType::Variant));
        let mut given = call.arg_fields.iter().map(|field| field.is_nullable());
        let is_nullable = match op {
            Op::Pick(_) => given.all(|is_nullable| is_nullable),
            _ => makes_nulls || given.any(|is_nullable| is_nullable),
        };
        let like = match (op, call.arg_fields.first()) {
            (Op::Field(index), Some(first)) => crate::format::reshape::children(first).get(*index),
            (_, first) => first,
        };
        Ok(Arc::new(match (ty, like) {
            (Some(ty), _) => ty.field(&self.name, is_nullable),
            (None, Some(like)) => Field::clone(like).with_name(&self.name).with_nullable(is_nullable),
            (None, None) => bail!(Internal, "{} has no type", self.name),
        }))
    }

    fn schema_name(&self, args: &[Expr]) -> datafusion::common::Result<String> {
        let mut name = String::new();
        spell(&self.name, args, &mut name);
        Ok(name)
    }

    fn is_strict(&self) -> bool {
        self.inner.as_ref().map_or(self.function.is_strict(), |inner| inner.inner().is_strict())
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> datafusion::common::Result<ExprSimplifyResult> {
        Ok(match (&self.function.op, context.query_execution_start_time()) {
            (Op::Now, Some(now)) => ExprSimplifyResult::Simplified(lit(ScalarValue::TimestampMicrosecond(
                Some(now.timestamp_micros()),
                Some("UTC".into()),
            ))),
            _ => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        if let Some(inner) = &self.inner {
            sizes::check(&self.name, &call)?;
            return Ok(match inner.invoke_with_args(call)? {
                ColumnarValue::Array(values) => keys::one_nan(&values).into(),
                ColumnarValue::Scalar(value) => {
                    ScalarValue::try_from_array(&keys::one_nan(&value.to_array()?), 0)?.into()
                }
            });
        }
        let are_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        if call.number_rows == 0 {
            return Ok(arrow::array::new_empty_array(call.return_field.data_type()).into());
        }
        let rows = if are_constant { 1 } else { call.number_rows };
        let operands =
            call.args.into_iter().zip(call.arg_fields).map(|(value, field)| Operand::new(value, field, rows));
        let values = self.function.evaluate(&operands.collect::<Result<Vec<_>>>()?)?;
        Ok(if are_constant { ScalarValue::try_from_array(&values, 0)?.into() } else { values.into() })
    }
}
