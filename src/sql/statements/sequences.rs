//! Sequences: CREATE, DROP, `nextval` and `currval`.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility, lit};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::engine::sequences::{NewSequence, PendingSequences, SequenceKey, SequencePlace};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::names;
use crate::format::sequence::Sequence;
use crate::sql::binder::SessionValues;
use crate::sql::binder::context::{Context, parts, read_only};
use crate::sql::parser::grammar::{Existing, SequenceChange};

/// The value that a session last drew from each sequence.
pub type Drawn = Arc<Mutex<HashMap<SequenceKey, i64>>>;

fn place_of(context: &Context<'_>, parts: &[&str]) -> Result<SequencePlace> {
    let name = context.table_name_in(&context.view.definitions, parts)?;
    names::check_key("sequence", &name.table)?;
    Ok(SequencePlace {
        engine: context.engine.clone(),
        schema: context.view.definitions.schema(&name.schema)?.id,
        name,
    })
}

/// Inside BEGIN it changes only what is `pending`.
pub async fn run(context: &Context<'_>, statement: &SequenceChange, pending: &mut PendingSequences) -> Result<()> {
    context.check_writable()?;
    context.engine.committer()?;
    let (SequenceChange::Create(name, ..) | SequenceChange::Drop { name, .. }) = statement;
    let place = place_of(context, &parts(name)?)?;
    let change = |stored: &mut Option<Sequence>| {
        *stored = match (statement, *stored) {
            (SequenceChange::Create(_, Existing::Fail, _), Some(_)) => {
                return Err(
                    error!(AlreadyExists, "sequence {} already exists", place.name).coded(sqlstate::TABLE_EXISTS)
                );
            }
            (SequenceChange::Create(_, Existing::Keep, _), Some(old)) => Some(old),
            (SequenceChange::Create(.., options), _) => Some(Sequence::new(*options)?),
            (SequenceChange::Drop { if_exists: false, .. }, None) => return Err(place.missing()),
            (SequenceChange::Drop { .. }, _) => None,
        };
        Ok(())
    };
    if !context.in_transaction {
        return place.change(change).await;
    }

    let own = pending.0.get(&place.key()).map(|(_, new)| new.as_ref().and_then(|new| *new.lock()));
    let mut sequence = match own {
        Some(own) => own,
        None => place.load().await?,
    };
    let (existed, is_stored) = (sequence.is_some(), own.map_or(sequence.is_some(), |own| own.is_none()));
    change(&mut sequence)?;
    match (statement, sequence) {
        (SequenceChange::Create(_, Existing::Keep, _), _) if existed => {}
        (_, Some(_)) if is_stored || place.schema.0 < 0 => {
            let refusal = error!(
                Unsupported,
                "replacing a sequence, or creating one in a new schema, is not supported inside BEGIN"
            );
            return Err(refusal.coded(sqlstate::IN_TRANSACTION));
        }
        (_, None) if !is_stored => drop(pending.0.remove(&place.key())),
        (_, new) => drop(pending.0.insert(place.key(), (place, new.map(|new| Arc::new(Some(new).into()))))),
    }
    Ok(())
}

/// A call of `nextval` or `currval`.
pub async fn call(context: &Context<'_>, function: &str, sequence: &str, session: &SessionValues) -> Result<Expr> {
    let parts =
        names::split_qualified(sequence).ok_or_else(|| error!(Invalid, "{sequence} is not a sequence's name"))?;
    let place = place_of(context, &Vec::from_iter(parts.iter().map(String::as_str)))?;
    let new = match session.sequences.0.get(&place.key()) {
        Some((_, new)) => Some(new.clone().ok_or_else(|| place.missing())?),
        None => place.load().await?.map(|_| None).ok_or_else(|| place.missing())?,
    };
    let call = Call {
        id: Uuid::now_v7(),
        function: function.to_owned(),
        signature: Signature::any(1, Volatility::Volatile),
        is_read_only: context.is_read_only,
        drawn: session.drawn.clone(),
        new,
        place,
    };
    Ok(AsyncScalarUDF::new(Arc::new(call)).into_scalar_udf().call(vec![lit(sequence)]))
}

#[derive(Debug)]
struct Call {
    /// DataFusion evaluates equal calls once for a row.
    id: Uuid,
    function: String,
    signature: Signature,
    place: SequencePlace,
    /// The sequence, if the open transaction has created it.
    new: Option<NewSequence>,
    is_read_only: bool,
    drawn: Drawn,
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

impl Call {
    async fn next(&self, count: usize) -> Result<Vec<i64>> {
        if self.is_read_only {
            return Err(read_only());
        }
        let draw = |stored: &mut Option<Sequence>| {
            let sequence = stored.as_mut().ok_or_else(|| self.place.missing())?;
            let values: Result<Vec<_>> = (0..count).map(|_| sequence.draw()).collect();
            values.map_err(|error| error.context(format_args!("sequence {}", self.place.name)))
        };
        let own = self.new.as_ref().map(|new| new.lock()).filter(|new| new.is_some()).map(|mut new| draw(&mut new));
        let values = match own {
            Some(values) => values?,
            None => self.place.change(draw).await?,
        };
        self.drawn.lock().extend(values.last().map(|last| (self.place.key(), *last)));
        Ok(values)
    }
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        &self.function
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        bail!(Unsupported, "{} is not supported here; select it in a subquery", self.function)
    }
}

#[async_trait::async_trait]
impl AsyncScalarUDFImpl for Call {
    async fn invoke_async_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        if self.function == "nextval" {
            return Ok(ColumnarValue::Array(Arc::new(Int64Array::from(self.next(arguments.number_rows).await?))));
        }
        let Some(last) = self.drawn.lock().get(&self.place.key()).copied() else {
            bail!(Invalid, "currval: this session has not called nextval on sequence {}", self.place.name);
        };
        Ok(ColumnarValue::Array(ScalarValue::from(last).to_array_of_size(arguments.number_rows)?))
    }
}
