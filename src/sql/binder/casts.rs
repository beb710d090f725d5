//! Casts and comparisons that involve the lake's types.
//!
//! To DataFusion a UUID is 16 bytes, and `0.1` is a double whatever it is compared with. Here text
//! converts to and from UUIDs, literals are read as an insert would read them, and a number takes
//! the type of the column that it meets.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions_nested::expr_fn::{array_element, map_extract};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{Case, Cast, Expr, ExprSchemable, GetFieldAccess, LogicalPlan, Operator, cast, lit};
use datafusion::optimizer::AnalyzerRule;

use crate::engine::optimizer::cast::to as lake_cast;
use crate::engine::rewrite_expressions;
use crate::format::coerce::{self, Coercion};
use crate::format::column::ColumnType;
use crate::format::types::LeafType;
use crate::sql::parser::parse::parameter_index;

#[derive(Debug)]
pub struct LakeCasts;

fn type_of(expr: &Expr, schema: &DFSchema) -> Option<LeafType> {
    let (_, field) = expr.to_field(schema).ok()?;
    // A list's element comes without its extension name.
    let unnamed = crate::format::variant::is_storage(field.data_type()).then_some(LeafType::Variant);
    LeafType::from_field(&field).filter(|_| !field.data_type().is_null()).or(unnamed)
}

/// A plan after the rule below, for where it does not run by itself.
pub fn with_lake_casts(plan: LogicalPlan) -> Result<LogicalPlan> {
    LakeCasts.analyze(plan, &ConfigOptions::default())
}

/// The narrowest decimal type that holds a number written without an exponent.
pub fn exact_type(digits: &str) -> Option<LeafType> {
    let unsigned = digits.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit());
    let precision = whole.trim_start_matches('0').len() + fraction.len();
    LeafType::decimal(precision.max(1) as i64, fraction.len() as i64).filter(|_| is_plain)
}

/// Puts values in place of `$n`.
pub fn with_parameters(expr: Expr, parameters: &[ScalarValue]) -> Result<Expr> {
    let replaced = expr.transform_up(|expr| match &expr {
        Expr::Placeholder(placeholder) if let Some(value) = parameters.get(parameter_index(&placeholder.id)?) => {
            Ok(Transformed::yes(lit(value.clone())))
        }
        _ => Ok(Transformed::no(expr)),
    });
    replaced.data()
}

/// A literal as type `to`; `None` leaves it to DataFusion.
fn converted(expr: &Expr, to: LeafType) -> Option<Expr> {
    let array = coerce::array(&expr.as_literal()?.to_array().ok()?, to, Coercion::Assignment).ok()?;
    ScalarValue::try_from_array(&array, 0).ok().map(lit)
}

fn is_moment(ty: LeafType) -> bool {
    ty == LeafType::Date || ty.is_timestamp()
}

/// A literal date or timestamp as type `to` if that holds it exactly, and otherwise in microseconds.
/// DataFusion would go through nanoseconds, which end in 2262.
fn moment(expr: &Expr, to: LeafType) -> Option<Expr> {
    let fine = if to.scale() >= 6 { to } else { MICROSECONDS };
    let given = converted(expr, fine)?;
    converted(&given, to).filter(|coarse| converted(coarse, fine).as_ref() == Some(&given)).or(Some(given))
}

const MICROSECONDS: LeafType = LeafType::Timestamp(TimeUnit::Microsecond);

/// Widens a date or a coarse timestamp that meets a finer one. DataFusion would instead cut the
/// finer one down, and find half past equal to the full hour.
fn widen(expr: &mut Expr, other: &Expr, schema: &DFSchema) {
    let is_coarser = match (type_of(expr, schema), type_of(other, schema)) {
        (Some(LeafType::Date), Some(finer)) => finer.is_timestamp() && finer.scale() == 6,
        (Some(own), Some(finer)) => own.is_timestamp() && finer.is_timestamp() && own.scale() < finer.scale().min(6),
        _ => false,
    };
    if is_coarser && expr.as_literal().is_none() {
        *expr = lake_cast(MICROSECONDS).call(vec![expr.clone()]);
    }
}

/// Makes an expression and those that it is compared with agree on a type.
fn compare<'a>(subject: &mut Expr, others: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) {
    for other in others {
        meet(other, subject, schema);
        widen(subject, other, schema);
    }
}

/// Gives `expr` the type of the `other` side of a comparison, where it should have it.
fn meet(expr: &mut Expr, other: &Expr, schema: &DFSchema) {
    use LeafType::*;
    let met = match (type_of(expr, schema), type_of(other, schema)) {
        (Some(Varchar), Some(Uuid)) => Some(lake_cast(Uuid).call(vec![expr.clone()])),
        _ if other.as_literal().is_some() => None,
        (Some(Varchar), Some(to @ (Blob | Interval | TimeTz | Int128 | UInt128))) => converted(expr, to),
        (Some(from), Some(to)) if is_moment(to) && (from == Varchar || is_moment(from)) => moment(expr, to),
        (Some(Float64 | Decimal { .. }), Some(float @ (Float32 | Float64))) => converted(expr, float),
        (Some(Float64), Some(Decimal { .. })) => {
            expr.as_literal().and_then(|float| converted(expr, exact_type(&float.to_string())?))
        }
        _ => None,
    };
    if let Some(met) = met {
        *expr = met;
    }
}

fn recast(Cast { expr, field }: &Cast, schema: &DFSchema) -> Option<Expr> {
    use LeafType::*;
    let (from, target) = (type_of(expr, schema), ColumnType::from_field(field)?);
    // Arrow's cast knows nothing of these types, and reads no nested value from text.
    let is_ours = matches!(target.leaf(), None | Some(Json | Variant | Geometry | TimeTz | Int128 | UInt128));
    if is_ours && target.arrow() == *field.data_type() {
        return Some(lake_cast(target).call(vec![Expr::clone(expr)]));
    }
    let (from, to) = (from?, target.leaf()?);
    let ours = |to: LeafType| lake_cast(to).call(vec![Expr::clone(expr)]);
    match (from, to) {
        (Varchar, Uuid) => Some(ours(Uuid)),
        (Uuid | Variant, Varchar) => Some(cast(ours(Varchar), field.data_type().clone())),
        _ if to.arrow() != *field.data_type() => None,
        // DataFusion takes an integer for seconds, but only on the way to its own TIMESTAMP.
        (Int64, Timestamp(TimeUnit::Microsecond) | TimestampTz) => {
            Some(cast(cast(Expr::clone(expr), Timestamp(TimeUnit::Second).arrow()), to.arrow()))
        }
        (Varchar, Interval | Blob | Date | Time | Timestamp(_) | TimestampTz | Decimal { .. })
        | (Float64, Decimal { .. }) => converted(expr, to),
        _ => None,
    }
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Expr {
    use Operator::*;
    match &mut expr {
        Expr::Cast(cast) => return recast(cast, schema).unwrap_or(expr),
        Expr::BinaryExpr(binary)
            if matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            meet(&mut binary.left, &binary.right, schema);
            compare(&mut binary.left, [&mut *binary.right], schema);
            widen(&mut binary.right, &binary.left, schema);
        }
        Expr::Between(between) => compare(&mut between.expr, [&mut *between.low, &mut between.high], schema),
        Expr::InList(in_list) => compare(&mut in_list.expr, &mut in_list.list, schema),
        Expr::Case(Case { expr: Some(subject), when_then_expr, .. }) => {
            compare(subject, when_then_expr.iter_mut().map(|(when, _)| &mut **when), schema)
        }
        _ => {}
    }
    expr
}

impl AnalyzerRule for LakeCasts {
    fn name(&self) -> &str {
        "lake_casts"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let of_part = |part, input: &DFSchema| Ok(Transformed::yes(rewrite(part, input)));
        rewrite_expressions(plan, |_| Ok(true), |expr, at| expr.transform_up(|part| of_part(part, &at.input)))
    }
}

/// The planner checks an operator's types before any rule runs, so text that meets a UUID needs
/// its cast this early.
impl ExprPlanner for LakeCasts {
    fn plan_binary_op(&self, mut binary: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use datafusion::sql::sqlparser::ast::BinaryOperator::StringConcat;
        let is_simple = |expr: &Expr| !matches!(expr, Expr::BinaryExpr(_));
        let is_uuid = |expr: &Expr| is_simple(expr) && type_of(expr, schema) == Some(LeafType::Uuid);
        let adapt = |side: &mut Expr, other: &mut Expr| {
            if is_uuid(side) && binary.op == StringConcat {
                *side = cast(side.clone(), DataType::Utf8View);
            } else if is_uuid(side) && type_of(other, schema) == Some(LeafType::Varchar) {
                *other = cast(other.clone(), LeafType::Uuid.arrow());
            }
        };
        adapt(&mut binary.left, &mut binary.right);
        adapt(&mut binary.right, &mut binary.left);
        Ok(PlannerResult::Original(binary))
    }

    /// DataFusion's `map[key]` needs the key in the very Arrow type that the map has.
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let key = match &access.field_access {
            GetFieldAccess::NamedStructField { name } => lit(name.clone()),
            GetFieldAccess::ListIndex { key } => Expr::clone(key),
            GetFieldAccess::ListRange { .. } => return Ok(PlannerResult::Original(access)),
        };
        if let Ok(DataType::Map(entries, _)) = access.expr.get_type(schema)
            && let DataType::Struct(pair) = entries.data_type()
            && let Some(keys) = pair.first()
        {
            let values = map_extract(access.expr, cast(key, keys.data_type().clone()));
            return Ok(PlannerResult::Planned(array_element(values, lit(1_i64))));
        }
        Ok(PlannerResult::Original(access))
    }
}
