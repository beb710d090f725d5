//! The functions that SQL has beyond DataFusion's, declared in a file for each family.
//!
//! A paragraph of such a file is a comment, which the manual shows, and a line for each form:
//!
//! | Line | A call is |
//! |---|---|
//! | `ucase(text VARCHAR) = upper(text)` | That expression, over its arguments |
//! | `unhex, from_hex(text VARCHAR) -> BLOB` | The engine's kernel of the first name, or of the name after `AS` |
//! | `typeof(value) = binder` | What the binder's `natives` make of it, or with `session` its `session_values` |
//! | `list_value, list_pack = make_array` | A call of that other function |
//!
//! A parameter has a [`Kind`], and may have a default or end with `...`. A form that begins with `stored` counts only in views
//! and macros, where a function of DataFusion's must mean what it does in DuckDB. A name that begins with `_` is for the
//! library alone. In `aggregates.sql` each aggregate within an expression takes the call's `FILTER`, `ORDER BY` and `OVER`.

mod kinds;
#[cfg(test)]
mod manual;

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

pub use kinds::{Fit, Kind, column_type};

use super::parser::parse::Parsed;
use super::parser::stored;
use crate::error::Result;
use crate::format::routines::DIALECT;

const AGGREGATES: &str = "Aggregates";
const FAMILIES: [(&str, &str); 8] = [
    ("JSON and variants", include_str!("json.sql")),
    ("Dates and times", include_str!("times.sql")),
    ("Text", include_str!("texts.sql")),
    ("Numbers", include_str!("numbers.sql")),
    ("Lists", include_str!("lists.sql")),
    ("Maps and structs", include_str!("maps.sql")),
    ("General", include_str!("general.sql")),
    (AGGREGATES, include_str!("aggregates.sql")),
];
const HIDDEN: &str = include_str!("finishing.sql");

/// An expression of the library. It is parsed when it is first used.
pub struct Template(&'static str, OnceLock<Result<Parsed>>);

impl Template {
    fn new(sql: &'static str) -> Self {
        Self(sql.trim(), OnceLock::new())
    }

    pub fn parsed(&self) -> Result<&Parsed> {
        self.1.get_or_init(|| Parsed::selecting(stored::load(self.0, DIALECT)?)).as_ref().map_err(Clone::clone)
    }
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<Template>,
    /// Whether it takes all further arguments. An expression sees those as one struct.
    pub is_repeated: bool,
}

pub enum Body {
    Sql(Box<Template>),
    /// With the text of its result's type, or `LIKE` and a parameter.
    Kernel(&'static str, &'static str),
    Binder,
    Session,
    Synonym(&'static str),
}

pub struct Form {
    pub names: Vec<&'static str>,
    /// As it is declared.
    pub signature: &'static str,
    pub parameters: Vec<Parameter>,
    pub body: Body,
    pub is_aggregate: bool,
    pub is_stored: bool,
}

impl Form {
    fn new(line: &'static str, is_aggregate: bool) -> Option<Self> {
        let (is_stored, line) = line.strip_prefix("stored ").map_or((false, line), |rest| (true, rest));
        let (names, rest) = line.split_at(line.find(['(', '='])?);
        let names = Vec::from_iter(names.trim().split(", "));
        // A default can be a call without arguments.
        let end =
            rest.match_indices(')').map(|(at, _)| at + 1).find(|end| rest[*end..].trim_start().starts_with(['=', '-']));
        let (signature, rest) = rest.split_at(end.filter(|_| rest.starts_with('(')).unwrap_or(0));
        let body = match rest.trim().split_once(' ')? {
            ("->", gives) => match gives.split_once(" AS ") {
                Some((gives, kernel)) => Body::Kernel(kernel, gives),
                None => Body::Kernel(names.first()?.trim_start_matches('_'), gives),
            },
            ("=", other) if signature.is_empty() => Body::Synonym(other),
            ("=", "binder") => Body::Binder,
            ("=", "session") => Body::Session,
            ("=", sql) => Body::Sql(Template::new(sql).into()),
            _ => return None,
        };
        let parameter = |given: &'static str| {
            let (given, default) =
                given.split_once(" = ").map_or((given, None), |(given, default)| (given, Some(Template::new(default))));
            let (given, is_repeated) = given.strip_suffix("...").map_or((given, false), |given| (given, true));
            let (name, kind) = given.split_once(' ').unwrap_or((given, "ANY"));
            Some(Parameter { name, kind: Kind::named(kind)?, default, is_repeated })
        };
        let listed = signature.get(1..signature.len().saturating_sub(1)).unwrap_or_default();
        let parameters = listed.split_terminator(", ").map(parameter).collect::<Option<_>>()?;
        Some(Self { names, signature, parameters, body, is_aggregate, is_stored })
    }

    /// The parameter of each of so many arguments. `None` if it takes another number.
    pub fn parameters_for(&self, count: usize) -> Option<impl Iterator<Item = &Parameter>> {
        let repeated = self.parameters.last().filter(|last| last.is_repeated);
        let has_all = self.parameters.iter().skip(count).all(|left_out| left_out.default.is_some());
        (has_all && (count <= self.parameters.len() || repeated.is_some()))
            .then(|| self.parameters.iter().chain(repeated.into_iter().cycle()).take(count))
    }
}

/// The declarations of a text. A line that begins with a space goes on with the one before.
fn declarations(text: &'static str) -> impl Iterator<Item = &'static str> {
    let starts = text.match_indices('\n').map(|(at, _)| at + 1).filter(|start| !text[*start..].starts_with(' '));
    let lines = starts.chain([text.len()]).scan(0, |start, end| Some(text[std::mem::replace(start, end)..end].trim()));
    lines.filter(|line| !line.is_empty() && !line.starts_with("--"))
}

static FORMS: LazyLock<Vec<Form>> = LazyLock::new(|| {
    let texts = FAMILIES.into_iter().chain([("", HIDDEN)]);
    // A test sees that each line is read.
    texts
        .flat_map(|(family, text)| declarations(text).filter_map(move |line| Form::new(line, family == AGGREGATES)))
        .collect()
});

static BY_NAME: LazyLock<HashMap<&str, Vec<&Form>>> = LazyLock::new(|| {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    FORMS.iter().for_each(|form| form.names.iter().for_each(|name| by_name.entry(*name).or_default().push(form)));
    by_name
});

/// By a name in lower case.
pub fn forms(name: &str) -> &'static [&'static Form] {
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

/// Those that a statement can call.
pub fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied().filter(|name| !name.starts_with('_'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::functions::Kernel;

    #[test]
    fn every_declaration_is_whole() {
        for line in FAMILIES.into_iter().chain([("", HIDDEN)]).flat_map(|(_, text)| declarations(text)) {
            let form = Form::new(line, false).unwrap_or_else(|| panic!("{line}"));
            match &form.body {
                Body::Sql(sql) => assert!(sql.parsed().is_ok_and(|parsed| parsed.selected().is_ok()), "{line}"),
                Body::Kernel(name, gives) => {
                    assert!(
                        Kernel::named(name).is_some() && (gives.starts_with("LIKE ") || column_type(gives).is_some()),
                        "{line}"
                    )
                }
                _ => {}
            }
        }
    }
}
