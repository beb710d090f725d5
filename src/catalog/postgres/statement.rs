//! A batch of writes as few prepared statements.
//!
//! Prepared statements cannot be pipelined, so writes are joined as the parts of one `WITH`. Those
//! parts all see the state before the statement; a write that depends on another starts a new one.

use std::ops::RangeFrom;

use sqlx::Arguments;
use sqlx::postgres::PgArguments;

use super::SchemaSql;
use crate::catalog::batch::{Action, Guard, Kind, Param, Write};
use crate::error::{Result, error};

/// Keeps a statement well under the protocol's 65,535 parameters.
const MOST_WRITES: usize = 64;

/// Splits writes into runs that can share a statement.
pub fn stages(mut writes: &[Write]) -> Vec<&[Write]> {
    let clash = |a: &Write, b: &Write| a.table == b.table && (a.action, b.action) != (Action::Insert, Action::Insert);
    let mut stages = Vec::new();
    while !writes.is_empty() {
        let ends = |index: &usize| *index == MOST_WRITES || writes[..*index].iter().any(|w| clash(w, &writes[*index]));
        let (stage, rest) = writes.split_at((1..writes.len()).find(ends).unwrap_or(writes.len()));
        stages.push(stage);
        writes = rest;
    }
    stages
}

/// One statement. Its result has a row if its guard held.
pub struct Statement<'a> {
    pub guard: Option<&'a Guard>,
    pub writes: &'a [Write],
}

impl Statement<'_> {
    pub fn all_writes(&self) -> Vec<&Write> {
        self.guard.iter().map(|guard| &guard.snapshot).chain(self.writes).collect()
    }

    /// With a guard, every other part depends on inserting the next snapshot. The statement's view of that table
    /// predates the lock, so the key is checked as well, without raising an error that would fill the server's log.
    pub fn sql(&self, SchemaSql { schema, lock, .. }: &SchemaSql) -> String {
        let (mut parts, mut numbers) = (Vec::new(), 1..);
        if let Some(guard) = self.guard {
            let operands = ["$1", "$2", "($3::timestamptz IS NULL OR snapshot_time = $3::timestamptz)"];
            let condition = Guard::condition(schema, operands, guard.lease.map(|_| "$4"));
            let allowed = format!("(SELECT WHERE {condition} AND pg_try_advisory_xact_lock({lock})) allowed");
            numbers = 4 + usize::from(guard.lease.is_some())..;
            let insert = render(schema, &guard.snapshot, Some(allowed), &mut numbers);
            parts.push(format!("gate AS ({insert} ON CONFLICT DO NOTHING RETURNING 1)"));
        }
        for write in self.writes {
            let sql = render(schema, write, self.guard.map(|_| "gate".to_owned()), &mut numbers);
            parts.push(format!("w{} AS ({sql})", parts.len()));
        }
        format!("WITH {} SELECT 1{}", parts.join(", "), if self.guard.is_some() { " FROM gate" } else { "" })
    }

    /// In the order of the placeholders: the guard's, and then one for each field of each write.
    pub fn arguments(&self) -> Result<PgArguments> {
        let mut arguments = PgArguments::default();
        if let Some(guard) = self.guard {
            bind(&mut arguments, Kind::BigInt, [&guard.head.id.into()].into_iter())?;
            bind(&mut arguments, Kind::Text, [&guard.options_digest.as_str().into()].into_iter())?;
            bind(&mut arguments, Kind::Instant, [&guard.head.time.into()].into_iter())?;
            if let Some(lease) = guard.lease {
                bind(&mut arguments, Kind::BigInt, [&lease.0.into()].into_iter())?;
            }
        }
        for write in self.all_writes() {
            for (index, field) in write.fields.iter().enumerate() {
                bind(&mut arguments, field.kind, write.values[index..].iter().step_by(write.fields.len()))?;
            }
        }
        Ok(arguments)
    }
}

/// One row travels as plain parameters, which is quickest. Several travel as an array for each
/// column, so the text is the same for any number of them.
fn render(schema: &str, write: &Write, mut from: Option<String>, numbers: &mut RangeFrom<usize>) -> String {
    let width = write.fields.len();
    let mut operands: Vec<_> = numbers.take(width).map(|number| format!("${number}")).collect();
    if write.has_several() {
        let names: Vec<_> = (0..width).map(|index| format!("c{index}")).collect();
        let rows = format!("unnest({}) v({})", operands.join(", "), names.join(", "));
        from = Some(from.map_or(rows.clone(), |from| format!("{from}, {rows}")));
        operands = names.iter().map(|name| format!("v.{name}")).collect();
    }
    for (operand, field) in operands.iter_mut().zip(write.fields.iter()) {
        if field.kind.is_spelled() {
            *operand = format!("{operand}::{}", super::type_name(field.kind));
        }
    }
    write.sql(schema, &operands, from.as_deref())
}

/// Binds one value, or an array of several.
fn bind<'p>(
    arguments: &mut PgArguments,
    kind: Kind,
    mut params: impl ExactSizeIterator<Item = &'p Param>,
) -> Result<()> {
    macro_rules! add {
        ($($pattern:pat => $value:expr),+) => {{
            let convert = |param: &'p Param| match param {
                $($pattern => Some($value),)+
                _ => None,
            };
            match params.len() {
                1 => arguments.add(params.next().and_then(convert)),
                _ => arguments.add(params.map(convert).collect::<Vec<_>>()),
            }
        }};
    }
    let added = match kind {
        Kind::Boolean => add!(Param::Int(int) => *int != 0),
        Kind::SmallInt | Kind::Integer | Kind::BigInt => add!(Param::Int(int) => *int),
        Kind::Real => add!(Param::Float(float) => *float as f32),
        Kind::Double => add!(Param::Float(float) => *float),
        Kind::AnyText | Kind::Blob => add!(Param::Text(text) => text.as_bytes(), Param::Blob(bytes) => &bytes[..]),
        Kind::Numeric(..) | Kind::Time | Kind::TimeTz | Kind::Interval | Kind::Instant | Kind::Uuid | Kind::Text => {
            add!(Param::Text(text) => text.as_str())
        }
    };
    added.map_err(|cause| error!(Invalid, "a value cannot be sent to PostgreSQL: {cause}"))
}
