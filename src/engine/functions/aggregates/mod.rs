//! The aggregates that Rowlake computes itself.
//!
//! Typing puts an [`Aggregate`] in the place of a call. One that keeps a running total is in [`folds`], and one that needs all
//! its values in [`lists`]. Over a sliding window, [`frames`] lets values leave again.

mod best;
mod blocks;
mod folds;
mod frames;
mod histogram;
mod lists;
mod single;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};
use serde::{Deserialize, Serialize};

pub use blocks::LOW_BITS;

use crate::error::{bail, error};
use crate::format::types::LeafType;

/// For many groups at once these lose their digits.
pub const INEXACT_IN_GROUPS: [&str; 2] = ["corr", "regr_r2"];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Aggregate {
    /// With the type of its result. Its total is wider, so that the order of the rows decides nothing.
    Sum(LeafType),
    Avg(LeafType),
    /// Of floats or intervals.
    Min,
    Max,
    Percentile {
        /// The bits of a double.
        fraction: u64,
        is_descending: bool,
        /// The type of a value between two, or `None` to take one of them.
        between: Option<LeafType>,
    },
    /// Takes a value and a key.
    Best {
        is_greatest: bool,
    },
    Histogram,
    /// How many different `BIGINT`s a group has, if they agree in all but their [`LOW_BITS`].
    CountInBlock,
    /// DataFusion's aggregate of this name, without its shortcuts: it is not run backwards, nor on many groups at once,
    /// and no row is taken out of it.
    Plain(String),
}

impl Aggregate {
    pub fn of(udaf: &AggregateUDF) -> Option<&Self> {
        udaf.inner().downcast_ref::<Udaf>().map(|udaf| &udaf.aggregate)
    }

    /// With DataFusion's shortcuts, if it is one of its own.
    pub(super) fn function(&self) -> Result<Arc<AggregateUDF>> {
        match self {
            Self::Plain(name)
                if let Some(inner) =
                    super::builtin::aggregate(name).filter(|_| !INEXACT_IN_GROUPS.contains(&name.as_str())) =>
            {
                Ok(inner.clone())
            }
            _ => self.clone().udaf(),
        }
    }

    pub fn udaf(self) -> Result<Arc<AggregateUDF>> {
        let (name, inner) = match &self {
            Self::Sum(_) => ("sum".to_owned(), None),
            Self::Avg(_) => ("avg".to_owned(), None),
            Self::Min => ("min".to_owned(), None),
            Self::Max => ("max".to_owned(), None),
            Self::Best { is_greatest } => (if *is_greatest { "arg_max" } else { "arg_min" }.to_owned(), None),
            Self::Histogram => ("histogram".to_owned(), None),
            Self::CountInBlock => ("count_in_block".to_owned(), None),
            Self::Percentile { fraction, is_descending, between } => {
                let kind = if between.is_some() { "cont" } else { "disc" };
                (
                    format!(
                        "percentile_{kind}_{}{}",
                        f64::from_bits(*fraction),
                        if *is_descending { "_desc" } else { "" }
                    ),
                    None,
                )
            }
            Self::Plain(name) => {
                let inner =
                    super::builtin::aggregate(name).ok_or_else(|| error!(Internal, "there is no aggregate {name}"))?;
                (name.clone(), Some(inner.clone()))
            }
        };
        let signature = Signature::variadic_any(Volatility::Immutable);
        Ok(Arc::new(Udaf { aggregate: self, name, inner, signature }.into()))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Udaf {
    aggregate: Aggregate,
    name: String,
    inner: Option<Arc<AggregateUDF>>,
    signature: Signature,
}

impl Udaf {
    /// The accumulator of an aggregate that has one only for many groups.
    fn of_groups(&self, fields: &[FieldRef]) -> Result<Option<Box<dyn GroupsAccumulator>>> {
        Ok(match (&self.aggregate, fields) {
            (Aggregate::Best { is_greatest }, [value, key]) => {
                Some(Box::new(best::Best::new(value.data_type(), key.data_type(), *is_greatest)?))
            }
            (Aggregate::Histogram, [value]) => Some(Box::new(histogram::Histogram::new(value.data_type())?)),
            (Aggregate::CountInBlock, _) => Some(Box::new(blocks::Blocks::default())),
            _ => None,
        })
    }

    fn needs_all_values(&self, is_distinct: bool) -> bool {
        is_distinct || matches!(self.aggregate, Aggregate::Percentile { .. })
    }
}

fn input(fields: &[FieldRef]) -> Result<&DataType> {
    Ok(fields.first().ok_or_else(|| error!(Internal, "an aggregate has no argument"))?.data_type())
}

impl AggregateUDFImpl for Udaf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match (&self.aggregate, &self.inner, arguments) {
            (_, Some(inner), _) => inner.return_type(arguments),
            (Aggregate::Sum(ty) | Aggregate::Avg(ty) | Aggregate::Percentile { between: Some(ty), .. }, ..) => {
                Ok(ty.arrow())
            }
            (Aggregate::Histogram, _, [value]) => Ok(histogram::map_type(value)),
            (Aggregate::Best { .. }, _, [only, _]) | (.., [only]) => Ok(only.clone()),
            _ => bail!(Invalid, "{} takes one argument", self.name),
        }
    }

    fn default_value(&self, ty: &DataType) -> Result<ScalarValue> {
        self.inner.as_ref().map_or_else(|| ScalarValue::try_from(ty), |inner| inner.default_value(ty))
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        if let Some(inner) = &self.inner {
            return inner.state_fields(call);
        }
        let given = input(call.input_fields)?;
        let types = match self.aggregate {
            Aggregate::Best { .. } => vec![DataType::Binary; 2],
            Aggregate::Histogram => vec![histogram::map_type(given)],
            Aggregate::CountInBlock => vec![DataType::LargeBinary],
            _ if self.needs_all_values(call.is_distinct) => vec![DataType::new_large_list(given.clone(), true)],
            _ => vec![folds::total_type(given), DataType::Int64],
        };
        let field = |(index, ty)| Arc::new(Field::new(format!("{}[{index}]", call.name), ty, true));
        Ok(types.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        match (&self.inner, input(call.expr_fields)?) {
            (Some(inner), _) if self.name == "regr_r2" => Ok(Box::new(Determination(inner.accumulator(call)?))),
            (Some(inner), _) => inner.accumulator(call),
            _ if let Some(groups) = self.of_groups(call.expr_fields)? => single::Single::of(groups, call.expr_fields),
            (_, given) if self.needs_all_values(call.is_distinct) => {
                Ok(Box::new(lists::Lists::new(&self.aggregate, given, call.is_distinct)))
            }
            (_, given) => Ok(folds::new(&self.aggregate, given, false)?),
        }
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let is_fold = !matches!(self.aggregate, Aggregate::Best { .. } | Aggregate::Histogram);
        match (&self.inner, self.needs_all_values(call.is_distinct) || !is_fold) {
            (Some(_), _) | (None, true) => frames::sliding(self.aggregate.clone().udaf()?, &call),
            (None, false) => Ok(folds::new(&self.aggregate, input(call.expr_fields)?, true)?),
        }
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        self.inner.is_none()
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        let given = input(call.expr_fields)?;
        match self.of_groups(call.expr_fields)? {
            Some(groups) => Ok(groups),
            None if self.needs_all_values(call.is_distinct) => {
                Ok(Box::new(lists::Lists::new(&self.aggregate, given, call.is_distinct)))
            }
            None => Ok(folds::new(&self.aggregate, given, false)?),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.inner.as_ref().map_or(AggregateOrderSensitivity::Insensitive, |inner| inner.order_sensitivity())
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::NotSupported
    }
}

/// `regr_r2`, which is 1 where only the dependent value is constant.
#[derive(Debug)]
struct Determination(Box<dyn Accumulator>);

impl Accumulator for Determination {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        // The fourth part of the state is the independent value's sum of squares.
        let varies = matches!(self.0.state()?.get(3), Some(ScalarValue::Float64(Some(squares))) if *squares > 0.0);
        self.0.evaluate().map(|value| if value.is_null() && varies { 1.0.into() } else { value })
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
