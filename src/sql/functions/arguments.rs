//! The arguments of a function of the lake. Each must be taken: one left over is an error.

use std::collections::VecDeque;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, FunctionArg, FunctionArgExpr};

use crate::error::{Result, bail, error};
use crate::format::ids::SnapshotId;
use crate::format::snapshot::{Instant, Point};
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{names, text};
use crate::sql::binder::Scope;
use crate::sql::binder::context::Context;
use crate::sql::binder::literal::of_scalar;

pub struct Arguments {
    function: String,
    positional: VecDeque<ScalarValue>,
    named: Vec<(String, ScalarValue)>,
}

impl Arguments {
    /// A name is given as `name => value`, `name := value` or `name = value`.
    pub async fn evaluate(scope: &Scope<'_>, function: String, given: &[FunctionArg]) -> Result<Self> {
        let mut arguments = Self { function, positional: VecDeque::new(), named: Vec::new() };
        for argument in given {
            let (name, expr) = match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => (Some(name), expr),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => match expr {
                    Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if let Expr::Identifier(name) = &**left => {
                        (Some(name), &**right)
                    }
                    _ => (None, expr),
                },
                _ => bail!(Invalid, "{argument} is not an argument of {}", arguments.function),
            };
            let value = scope.constant(expr).await?;
            match name {
                Some(name) => arguments.named.push((names::fold(&name.value), value)),
                None => arguments.positional.push_back(value),
            }
        }
        Ok(arguments)
    }

    /// The next positional argument, which is `what`.
    pub fn next(&mut self, what: &str) -> Result<ScalarValue> {
        let next = self.positional.pop_front().filter(|value| !value.is_null());
        next.ok_or_else(|| error!(Invalid, "{} needs an argument: {what}", self.function))
    }

    pub fn remaining(&self) -> usize {
        self.positional.len()
    }

    /// The next positional argument, which may be NULL.
    pub fn next_text_or_null(&mut self, what: &str) -> Result<Option<String>> {
        if self.positional.pop_front_if(|value| value.is_null()).is_some() {
            Ok(None)
        } else {
            self.next_text(what).map(Some)
        }
    }

    pub fn next_text(&mut self, what: &str) -> Result<String> {
        as_text(&self.next(what)?)
    }

    /// The next positional argument, which is a path or a list of them.
    pub fn next_paths(&mut self) -> Result<Vec<String>> {
        items(self.next("a path, or a list of paths")?)?.iter().map(as_text).collect()
    }

    pub fn take_flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name)?.map(|flag| Ok(of_scalar(&flag, LeafType::Boolean)? == Some(Value::Int(1)))).transpose()
    }

    pub fn take_number<T: std::str::FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            text.parse().map_err(|_| error!(Invalid, "argument {name} of {} cannot be {text}", self.function))
        };
        let given = self.named.iter().find(|(given, _)| given == name).map(|(_, value)| as_text(value).and_then(parse));
        self.take(name)?;
        given.transpose()
    }

    pub fn take_time(&mut self, name: &str) -> Result<Option<Instant>> {
        match self.take(name)?.map(|time| point(&time, LeafType::TimestampTz)).transpose()? {
            Some(Point::Time(instant)) => Ok(Some(instant)),
            _ => Ok(None),
        }
    }

    pub fn take_versions(&mut self, name: &str) -> Result<Option<Vec<SnapshotId>>> {
        let version = |item: ScalarValue| match point(&item, LeafType::Int64)? {
            Point::Version(id) => Ok(id),
            Point::Time(_) => bail!(Invalid, "{item} does not name a snapshot"),
        };
        self.take(name)?.map(|list| items(list)?.into_iter().map(version).collect()).transpose()
    }

    pub fn take(&mut self, name: &str) -> Result<Option<ScalarValue>> {
        let Some(index) = self.named.iter().position(|(given, _)| given == name) else { return Ok(None) };
        match self.named.remove(index).1 {
            // Taken for absent, a NULL table name would make a procedure act on the whole lake.
            value if value.is_null() => bail!(Invalid, "argument {name} of {} is NULL", self.function),
            value => Ok(Some(value)),
        }
    }

    pub fn take_text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name)?.as_ref().map(as_text).transpose()
    }

    /// The named arguments that are left, with each item of a list by itself.
    pub fn take_rest(&mut self) -> Result<Vec<(String, String)>> {
        let mut rest = Vec::new();
        for (name, value) in std::mem::take(&mut self.named) {
            for item in items(value)? {
                rest.push((
                    name.clone(),
                    as_text(&item).map_err(|error| error.context(format_args!("argument {name}")))?,
                ));
            }
        }
        Ok(rest)
    }

    /// A point in history given by either of two named arguments.
    pub fn take_point(&mut self, version: &str, time: &str) -> Result<Option<Point>> {
        match (self.take(version)?, self.take(time)?) {
            (Some(_), Some(_)) => bail!(Invalid, "{} takes {version} or {time}, not both", self.function),
            (Some(value), None) => point(&value, LeafType::Int64).map(Some),
            (None, Some(value)) => point(&value, LeafType::TimestampTz).map(Some),
            (None, None) => Ok(None),
        }
    }

    pub fn finish(self) -> Result<()> {
        match (self.named.first(), self.positional.front()) {
            (Some((name, _)), _) => {
                bail!(Unsupported, "argument {name} of {} is repeated or not supported", self.function)
            }
            (_, Some(value)) => bail!(Invalid, "{} has an argument too many: {value}", self.function),
            (None, None) => Ok(()),
        }
    }
}

/// A list's items, or else the one value.
fn items(value: ScalarValue) -> Result<Vec<ScalarValue>> {
    let ScalarValue::List(list) = value else { return Ok(vec![value]) };
    let items = list.value(0);
    (0..items.len()).map(|index| Ok(ScalarValue::try_from_array(&items, index)?)).collect()
}

pub fn as_text(scalar: &ScalarValue) -> Result<String> {
    let value = of_scalar(scalar, LeafType::Varchar)?.ok_or_else(|| error!(Invalid, "a value is needed, not NULL"))?;
    Ok(text::format(&value, LeafType::Varchar))
}

/// A snapshot number if `ty` is an integer, else a time.
pub fn point(scalar: &ScalarValue, ty: LeafType) -> Result<Point> {
    let is_fraction = as_text(scalar).is_ok_and(|spelled| spelled.contains('.'));
    match of_scalar(scalar, ty)? {
        Some(Value::Int(micros)) if ty.is_timestamp() => Ok(Point::Time(Instant(micros as i64))),
        Some(Value::Int(id)) if !is_fraction => Ok(Point::Version(SnapshotId(id as i64))),
        _ => bail!(Invalid, "{scalar} does not name a snapshot"),
    }
}

impl Context<'_> {
    /// The value of an expression that reads no table, as text.
    pub async fn constant_text(&self, expr: &Expr) -> Result<String> {
        as_text(&self.constant(expr).await?)
    }
}
