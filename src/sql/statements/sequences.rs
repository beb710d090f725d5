//! Sequences: CREATE, DROP, `nextval` and `currval`.
//!
//! Each change is a catalog transaction of its own under the writers' lock, and is durable before its values are used. So no
//! value comes twice, and those of a statement that fails are never given.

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

use crate::catalog::Batch;
use crate::engine::Engine;
use crate::error::{Error, Result, bail, error, sqlstate};
use crate::format::ids::SchemaId;
use crate::format::names::{self, TableName, fold};
use crate::format::sequence::Sequence;
use crate::sql::binder::context::{Context, parts, read_only};
use crate::sql::parser::grammar::{Existing, SequenceChange};

/// The value that a session last drew from each sequence.
pub type Drawn = Arc<Mutex<HashMap<(SchemaId, String), i64>>>;

#[derive(Debug)]
struct Place {
    engine: Engine,
    schema: SchemaId,
    name: TableName,
}

impl Place {
    fn of(context: &Context<'_>, parts: &[&str]) -> Result<Self> {
        let name = context.table_name_in(&context.view.definitions, parts)?;
        names::check_key("sequence", &name.table)?;
        Ok(Self { engine: context.engine.clone(), schema: context.view.definitions.schema(&name.schema)?.id, name })
    }

    fn key(&self) -> (SchemaId, String) {
        (self.schema, fold(&self.name.table))
    }

    fn missing(&self) -> Error {
        error!(NotFound, "sequence {} does not exist", self.name).coded(sqlstate::NO_TABLE)
    }

    async fn change<T>(&self, change: impl FnOnce(&mut Option<Sequence>) -> Result<T>) -> Result<T> {
        self.engine.committer()?;
        let (mut connection, mut batch) = (self.engine.state().catalog.connection().await?, Batch::default());
        connection.begin_write().await?;
        let mut sequence = connection.sequence(self.schema, &self.name.table).await?;
        let outcome = change(&mut sequence);
        if outcome.is_ok() {
            batch.put_sequence(self.schema, &self.name.table, sequence);
        }
        connection.apply(batch).await.and(outcome)
    }
}

pub async fn run(context: &Context<'_>, statement: &SequenceChange) -> Result<()> {
    context.check_writable()?;
    if context.in_transaction {
        let refusal = error!(Unsupported, "a sequence is created or dropped at once, and so not inside BEGIN");
        return Err(refusal.coded(sqlstate::IN_TRANSACTION));
    }
    let (SequenceChange::Create(name, ..) | SequenceChange::Drop { name, .. }) = statement;
    let place = Place::of(context, &parts(name)?)?;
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
    place.change(change).await
}

/// A call of `nextval` or `currval`.
pub async fn call(context: &Context<'_>, function: &str, sequence: &str, drawn: &Drawn) -> Result<Expr> {
    let parts =
        names::split_qualified(sequence).ok_or_else(|| error!(Invalid, "{sequence} is not a sequence's name"))?;
    let place = Place::of(context, &Vec::from_iter(parts.iter().map(String::as_str)))?;
    let mut connection = context.engine.state().catalog.connection().await?;
    connection.sequence(place.schema, &place.name.table).await?.ok_or_else(|| place.missing())?;
    let call = Call {
        id: Uuid::now_v7(),
        function: function.to_owned(),
        signature: Signature::any(1, Volatility::Volatile),
        is_read_only: context.is_read_only,
        drawn: drawn.clone(),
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
    place: Place,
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
        let values = self.place.change(draw).await?;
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
