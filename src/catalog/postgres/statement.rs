//! A batch of writes as few prepared statements.
//!
//! Prepared statements cannot be pipelined, so writes are joined as the parts of one `WITH`. Those
//! parts all see the state before the statement; a write that depends on another starts a new one.

use sqlx::Arguments;
use sqlx::postgres::PgArguments;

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

/// One statement under construction. Its result has a row if its guard held.
pub struct Statement<'a> {
    schema: &'a str,
    parts: Vec<String>,
    arguments: PgArguments,
    guarded: bool,
}

impl<'a> Statement<'a> {
    pub fn new(schema: &'a str) -> Self {
        Self { schema, parts: Vec::new(), arguments: PgArguments::default(), guarded: false }
    }

    /// Makes every later part depend on inserting the next snapshot.
    ///
    /// The statement's view of the table predates `lock`, so the key is checked as well, without
    /// raising an error that would fill the server's log.
    pub fn guard(&mut self, guard: &Guard, lock: &str) -> Result<()> {
        let head = self.bind(Kind::BigInt, [&guard.head.into()].into_iter())?;
        let digest = self.bind(Kind::Text, [&guard.options_digest.as_str().into()].into_iter())?;
        let condition = Guard::condition(self.schema, &head, &digest);
        let allowed = format!("(SELECT WHERE {condition} AND pg_try_advisory_xact_lock({lock})) allowed");
        let insert = self.render(&guard.snapshot, Some(allowed))?;
        self.parts.push(format!("gate AS ({insert} ON CONFLICT DO NOTHING RETURNING 1)"));
        self.guarded = true;
        Ok(())
    }

    pub fn add(&mut self, write: &Write) -> Result<()> {
        let sql = self.render(write, self.guarded.then(|| "gate".to_owned()))?;
        self.parts.push(format!("w{} AS ({sql})", self.parts.len()));
        Ok(())
    }

    pub fn finish(self) -> (String, PgArguments) {
        let from = if self.guarded { " FROM gate" } else { "" };
        (format!("WITH {} SELECT 1{from}", self.parts.join(", ")), self.arguments)
    }

    /// One row travels as plain parameters, which is quickest. Several travel as an array for each
    /// column, so the text is the same for any number of them.
    fn render(&mut self, write: &Write, mut from: Option<String>) -> Result<String> {
        let width = write.fields.len();
        let mut operands = Vec::with_capacity(width);
        for (index, field) in write.fields.iter().enumerate() {
            operands.push(self.bind(field.kind, write.values[index..].iter().step_by(width))?);
        }
        if write.rows().len() > 1 {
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
        Ok(write.sql(self.schema, &operands, from.as_deref()))
    }

    /// Binds one value, or an array of several, and returns its placeholder.
    fn bind<'p>(&mut self, kind: Kind, mut params: impl ExactSizeIterator<Item = &'p Param>) -> Result<String> {
        macro_rules! add {
            ($($pattern:pat => $value:expr),+) => {{
                let convert = |param: &'p Param| match param {
                    $($pattern => Some($value),)+
                    _ => None,
                };
                match params.len() {
                    1 => self.arguments.add(params.next().and_then(convert)),
                    _ => self.arguments.add(params.map(convert).collect::<Vec<_>>()),
                }
            }};
        }
        let added = match kind {
            Kind::Boolean => add!(Param::Int(int) => *int != 0),
            Kind::SmallInt | Kind::Integer | Kind::BigInt => add!(Param::Int(int) => *int),
            Kind::Real => add!(Param::Float(float) => *float as f32),
            Kind::Double => add!(Param::Float(float) => *float),
            Kind::AnyText | Kind::Blob => add!(Param::Text(text) => text.as_bytes(), Param::Blob(bytes) => &bytes[..]),
            Kind::Numeric(..)
            | Kind::Time
            | Kind::TimeTz
            | Kind::Interval
            | Kind::Instant
            | Kind::Uuid
            | Kind::Text => {
                add!(Param::Text(text) => text.as_str())
            }
        };
        added.map_err(|cause| error!(Invalid, "a value cannot be sent to PostgreSQL: {cause}"))?;
        Ok(format!("${}", self.arguments.len()))
    }
}
