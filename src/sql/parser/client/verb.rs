//! What kind of statement a client has sent, and the statements that the server answers by itself.

use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, Result, bail, error};
use crate::sql::parser::grammar::SESSION_SETTINGS;
use crate::sql::parser::{Source, shorthand};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verb {
    /// Gives rows whose columns are known before it runs. With its tag.
    Query(&'static str),
    /// A query of `pg_catalog`.
    Catalog,
    /// Changes rows or definitions, as part of any transaction.
    Write(String),
    /// Anything else that the session takes. It may give rows.
    Other(String),
    Copy,
    Begin {
        is_read_only: bool,
    },
    SetTransaction {
        is_read_only: Option<bool>,
    },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// Undoes what cannot have been done here, as pools ask before they lend a connection again. With its tag.
    Needless(&'static str),
    /// Without a value it resets.
    Set(String, Option<String>),
    Show(String),
    /// Without a name, all prepared statements.
    Deallocate(Option<String>),
    /// Without `is_discard`, only the settings.
    ResetAll {
        is_discard: bool,
    },
}

/// A word in lower case, or any other token's text.
fn spelled(token: &Token) -> String {
    match token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
        Token::Word(word) => word.value.clone(),
        Token::SingleQuotedString(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Whether a transaction with these modes is read-only, if they say. Snapshot isolation is at least as strong as
/// any level but the highest.
fn modes(mut words: &[&str]) -> Result<Option<bool>> {
    let mut is_read_only = None;
    loop {
        words = match words {
            [] => return Ok(is_read_only),
            ["isolation", "level", "serializable", ..] => {
                bail!(Unsupported, "SERIALIZABLE is not supported; transactions have snapshot isolation")
            }
            ["isolation", "level", "repeatable", "read", rest @ ..]
            | ["isolation", "level", "read", "committed" | "uncommitted", rest @ ..] => rest,
            ["read", mode @ ("only" | "write"), rest @ ..] => {
                is_read_only = Some(*mode == "only");
                rest
            }
            ["," | "work" | "transaction" | "deferrable", rest @ ..]
            | ["not", "deferrable", rest @ ..]
            | ["isolation", "level", "snapshot", rest @ ..] => rest,
            [other, ..] => return Err(Error::syntax(format_args!("{other} is no mode of a transaction"))),
        }
    }
}

/// The first words of a statement, which for most is only the verb.
fn words(source: &Source) -> Vec<String> {
    let mut words = source.0.iter().map(|token| spelled(&token.token));
    let first = words.next().unwrap_or_default();
    let is_long = ["insert", "select", "with", "from", "values", "update", "delete", "merge", "("].contains(&&*first);
    [first].into_iter().chain(words.take(if is_long { 0 } else { 63 })).collect()
}

/// What PostgreSQL calls a session's statement when it reports it done.
pub fn tag(source: &Source) -> String {
    let owned = words(source);
    let tag = match &Vec::from_iter(owned.iter().map(String::as_str))[..] {
        ["select" | "from" | "values" | "("] => "select".to_owned(),
        ["with"] => {
            let is_verb =
                |word: &String| ["select", "from", "insert", "update", "delete", "merge"].contains(&word.as_str());
            let verb = shorthand::outermost(&source.0).map(|index| spelled(&source.0[index].token)).find(is_verb);
            verb.filter(|verb| verb != "from").unwrap_or_else(|| "select".to_owned())
        }
        ["truncate", ..] => "truncate table".to_owned(),
        [verb @ "create", "or", "replace", "materialized", ..]
        | [verb @ ("create" | "drop" | "alter" | "refresh"), "materialized", ..] => format!("{verb} materialized view"),
        [verb @ ("create" | "drop" | "alter"), "or", "replace", object, ..]
        | [verb @ ("create" | "drop" | "alter"), object, ..] => format!("{verb} {object}"),
        ["describe" | "desc", ..] => "show".to_owned(),
        ["use", ..] => "set".to_owned(),
        other => other.first().copied().unwrap_or_default().to_owned(),
    };
    tag.to_ascii_uppercase()
}

impl Verb {
    /// The statement, if it is about the connection. Any other is for `pg_catalog` or the session.
    pub fn of_connection(source: &Source) -> Result<Option<Self>> {
        let owned = words(source);
        let value = |words: &[&str]| (words != ["default"]).then(|| words.concat().replace(',', ", "));
        Ok(Some(match &Vec::from_iter(owned.iter().map(String::as_str))[..] {
            ["begin" | "start", rest @ ..] => Self::Begin { is_read_only: modes(rest)? == Some(true) },
            ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Self::Commit,
            ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => Self::Rollback,
            ["savepoint", name] => Self::Savepoint((*name).to_owned()),
            ["release", name] | ["release", "savepoint", name] => Self::Release((*name).to_owned()),
            ["rollback", "to", name] | ["rollback", "to", "savepoint", name] => Self::RollbackTo((*name).to_owned()),
            ["close", "all"] => Self::Needless("CLOSE CURSOR ALL"),
            ["unlisten", _] => Self::Needless("UNLISTEN"),
            ["commit" | "end" | "rollback" | "abort", ..] => {
                bail!(Unsupported, "chained and prepared transactions are not supported")
            }
            ["set", "transaction", rest @ ..] => Self::SetTransaction { is_read_only: modes(rest)? },
            ["set", "session", "characteristics", "as", rest @ ..] => match modes(rest)? {
                Some(is_read_only) => {
                    Self::Set("default_transaction_read_only".to_owned(), Some(is_read_only.to_string()))
                }
                None => Self::SetTransaction { is_read_only: None },
            },

            ["set", "datafusion", ..] | ["set" | "reset", "variable", _, ..] => return Ok(None),
            ["set", "local", ..] => return Err(error!(Unsupported, "SET LOCAL is not supported")),
            ["set", "time", "zone", "default" | "local"]
            | ["set", "session", "time", "zone", "default" | "local"]
            | ["reset", "time", "zone"] => Self::Set("timezone".to_owned(), None),
            ["set", "time", "zone", ..] | ["set", "session", "time", "zone", ..] => return Ok(None),
            ["set", name, "=" | "to", rest @ ..] | ["set", "session", name, "=" | "to", rest @ ..]
                if SESSION_SETTINGS.contains(name) && rest != ["default"] =>
            {
                return Ok(None);
            }
            ["set", "names", rest @ ..] => Self::Set("client_encoding".to_owned(), value(rest)),
            ["set", name, "=" | "to", rest @ ..] | ["set", "session", name, "=" | "to", rest @ ..] => {
                Self::Set(name.to_ascii_lowercase(), value(rest))
            }
            ["reset", "all"] => Self::ResetAll { is_discard: false },
            ["discard", "all"] => Self::ResetAll { is_discard: true },
            ["reset", name] => Self::Set(name.to_ascii_lowercase(), None),
            ["deallocate", name] | ["deallocate", "prepare", name] => {
                Self::Deallocate(Some((*name).to_owned()).filter(|name| name != "all"))
            }

            ["show", "transaction", "isolation", "level"] => Self::Show("transaction_isolation".to_owned()),
            ["show", "time", "zone"] => Self::Show("timezone".to_owned()),
            ["show", name] if !["tables", "schemas"].contains(name) => Self::Show(name.to_ascii_lowercase()),
            _ => return Ok(None),
        }))
    }

    /// The tag of the statement once it has given or changed so many rows.
    pub fn tag(&self, rows: Option<u64>) -> String {
        match (self, rows) {
            (Self::Query("SELECT") | Self::Catalog, _) => format!("SELECT {}", rows.unwrap_or(0)),
            (Self::Write(tag), Some(rows)) if tag == "INSERT" => format!("INSERT 0 {rows}"),
            (Self::Write(tag), Some(rows)) if tag == "CREATE TABLE" => format!("SELECT {rows}"),
            (Self::Write(tag), Some(rows)) if ["UPDATE", "DELETE", "MERGE"].contains(&&**tag) => {
                format!("{tag} {rows}")
            }
            (Self::Copy, _) => format!("COPY {}", rows.unwrap_or(0)),
            (Self::Write(tag) | Self::Other(tag), _) => tag.clone(),
            (Self::Query(tag) | Self::Needless(tag), _) => (*tag).to_owned(),
            (Self::Begin { .. }, _) => "BEGIN".to_owned(),
            (Self::Commit, _) => "COMMIT".to_owned(),
            (Self::Rollback | Self::RollbackTo(_), _) => "ROLLBACK".to_owned(),
            (Self::Savepoint(_), _) => "SAVEPOINT".to_owned(),
            (Self::Release(_), _) => "RELEASE".to_owned(),
            (Self::Set(_, None) | Self::ResetAll { is_discard: false }, _) => "RESET".to_owned(),
            (Self::Set(..) | Self::SetTransaction { .. }, _) => "SET".to_owned(),
            (Self::Show(_), _) => "SHOW".to_owned(),
            (Self::Deallocate(Some(_)), _) => "DEALLOCATE".to_owned(),
            (Self::Deallocate(None), _) => "DEALLOCATE ALL".to_owned(),
            (Self::ResetAll { .. }, _) => "DISCARD ALL".to_owned(),
        }
    }
}
