//! From stored JSON to a program's value, in one pass. `serde_json`'s own parser may miss a float's last bit.

use jiter::{Jiter, JiterError, Peek};
use serde_value::Value as Wanted;

use crate::error::{Error, Result, bail, error, sqlstate};
use crate::format::json;

pub fn parse(text: &str) -> Result<Wanted> {
    // DuckDB may have stored `NaN` and `Infinity`.
    let mut reader = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let first = reader.peek().map_err(malformed)?;
    value(text, &mut reader, first, 0)
}

fn malformed(cause: JiterError) -> Error {
    error!(Invalid, "the JSON is malformed: {}", cause.error_type).coded(sqlstate::BAD_VALUE)
}

fn value(text: &str, reader: &mut Jiter<'_>, next: Peek, depth: usize) -> Result<Wanted> {
    Ok(match next {
        _ if depth > json::DEPTH => return Err(json::too_deep()),
        Peek::String => Wanted::String(reader.known_str().map_err(malformed)?.to_owned()),
        Peek::Array => {
            let (mut items, mut next) = (Vec::new(), reader.known_array().map_err(malformed)?);
            while let Some(item) = next {
                items.push(value(text, reader, item, depth + 1)?);
                next = reader.array_step().map_err(malformed)?;
            }
            Wanted::Seq(items)
        }
        Peek::Object => {
            let mut members = std::collections::BTreeMap::new();
            let mut next = reader.known_object().map_err(malformed)?.map(str::to_owned);
            while let Some(key) = next {
                let member = reader.peek().map_err(malformed)?;
                members.insert(Wanted::String(key), value(text, reader, member, depth + 1)?);
                next = reader.next_key().map_err(malformed)?.map(str::to_owned);
            }
            Wanted::Map(members)
        }
        _ => {
            let start = reader.current_index();
            reader.known_skip(next).map_err(malformed)?;
            word(text.get(start..reader.current_index()).unwrap_or_default())?
        }
    })
}

fn word(word: &str) -> Result<Wanted> {
    Ok(match word {
        "null" => Wanted::Unit,
        "true" | "false" => Wanted::Bool(word == "true"),
        _ if let Ok(int) = word.parse() => Wanted::U64(int),
        _ if let Ok(int @ ..0) = word.parse() => Wanted::I64(int),
        _ => match word.parse::<f64>() {
            Ok(float) if !float.is_infinite() || word.ends_with("Infinity") => Wanted::F64(float),
            _ => bail!(Invalid, "the number {word:.80} is too large for an f64"),
        },
    })
}
