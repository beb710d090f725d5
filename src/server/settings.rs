//! The settings that PostgreSQL's clients read and set. One that would change an answer takes only the value that holds.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{NAME, Shared};
use crate::error::{Result, bail, error};
use crate::frontend::values::{LeafType, Value, text};
use crate::frontend::{MAIN_SCHEMA, SESSION_SETTINGS, TIME_ZONE, fold};

/// The version whose catalog and protocol clients are to expect.
pub const VERSION: &str = "16.0";

/// Each setting that never changes, its value, and the other ways to spell that.
const FIXED: [(&str, &str, &[&str]); 16] = [
    ("server_version", VERSION, &[]),
    ("server_encoding", "UTF8", &[]),
    ("client_encoding", "UTF8", &["utf-8", "unicode", "sql_ascii", "'utf-8'"]),
    ("DateStyle", "ISO, YMD", &["iso", "iso, mdy", "iso, dmy"]),
    ("IntervalStyle", "postgres", &[]),
    ("integer_datetimes", "on", &[]),
    ("standard_conforming_strings", "on", &["true"]),
    ("session_authorization", NAME, &[]),
    ("is_superuser", "off", &[]),
    ("in_hot_standby", "off", &[]),
    // From here on they are not announced.
    ("server_version_num", "160000", &[]),
    ("lock_timeout", "0", &[]),
    ("idle_in_transaction_session_timeout", "0", &[]),
    ("bytea_output", "hex", &[]),
    ("transaction_isolation", "repeatable read", &[]),
    ("default_transaction_isolation", "repeatable read", &["read committed", "read uncommitted"]),
];
const ANNOUNCED: usize = 10;

#[derive(Clone)]
pub struct SessionSettings {
    pub statement_timeout: Duration,
    pub is_read_only: bool,
    pub schema: String,
    /// Those that the session keeps, as they were last seen there or are to be given to it.
    pub of_session: BTreeMap<&'static str, String>,
    /// The most that a client may set, and whether the lake is read-only.
    limits: (Duration, bool),
    /// Those that change nothing: floats always have all their digits, and warnings are few.
    labels: BTreeMap<&'static str, String>,
}

impl SessionSettings {
    pub fn at_startup(shared: &Shared, parameters: &BTreeMap<String, String>) -> Result<Self> {
        let (statement_timeout, is_read_only) =
            (shared.server.statement_timeout, shared.lake.engine.committer().is_err());
        let labels = [("application_name", ""), ("extra_float_digits", "1"), ("client_min_messages", "notice")];
        let mut settings = Self {
            statement_timeout,
            is_read_only,
            schema: MAIN_SCHEMA.to_owned(),
            of_session: BTreeMap::new(),
            limits: (statement_timeout, is_read_only),
            labels: labels.into_iter().map(|(name, value)| (name, value.to_owned())).collect(),
        };
        for (name, value) in parameters {
            match fold(name).as_str() {
                // Drivers send their own machine's zone unasked. They are told that it is UTC.
                "user" | "database" | "timezone" => {}
                "options" => {
                    for option in value
                        .split_whitespace()
                        .map(|word| word.trim_start_matches("-c").trim_start_matches("--"))
                        .filter(|word| !word.is_empty())
                    {
                        let (name, value) = option
                            .split_once('=')
                            .ok_or_else(|| error!(Unsupported, "the option {option} is not supported"))?;
                        settings.set(&fold(name).replace('-', "_"), value)?;
                    }
                }
                name => settings.set(name, value)?,
            }
        }
        Ok(settings)
    }

    pub fn announced(&self) -> impl Iterator<Item = (&'static str, String)> {
        let names = FIXED[..ANNOUNCED].iter().map(|(name, ..)| *name).chain([
            "TimeZone",
            "application_name",
            "default_transaction_read_only",
        ]);
        names.filter_map(|name| Some((name, self.get(&fold(name)).ok()?)))
    }

    /// By folded name.
    pub fn get(&self, name: &str) -> Result<String> {
        Ok(match name {
            "statement_timeout" => format!("{}ms", self.statement_timeout.as_millis()),
            "default_transaction_read_only" | "transaction_read_only" => {
                if self.is_read_only { "on" } else { "off" }.to_owned()
            }
            "search_path" => self.schema.clone(),
            _ if let Some(value) = self.of_session.get(name) => value.clone(),
            TIME_ZONE => "UTC".to_owned(),
            _ if SESSION_SETTINGS.contains(&name) => String::new(),
            _ if let Some(label) = self.labels.get(name) => label.clone(),
            _ if let Some((_, value, _)) = FIXED.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) => {
                (*value).to_owned()
            }
            _ => return Err(error!(Unsupported, "the setting {name} is not supported").coded("42704")),
        })
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (now, folded, (most, must_be_read_only)) = (self.get(name)?, fold(value), self.limits);
        let wrong = || error!(Invalid, "{value:?} is no value of {name}").coded("22023");
        match name {
            "statement_timeout" => {
                let span = text::parse(value, LeafType::Interval)
                    .map(Value::into_owned)
                    .or_else(|| text::parse(&format!("{value} ms"), LeafType::Interval).map(Value::into_owned));
                let Some(Value::Interval(span)) = span.filter(|_| !value.contains('-')) else { return Err(wrong()) };
                let days = u64::from(span.days.unsigned_abs()) + 30 * u64::from(span.months.unsigned_abs());
                let wanted = Duration::from_nanos(span.nanoseconds.unsigned_abs()) + Duration::from_secs(days * 86_400);
                // As with any limit that another has set, asking for more gives all there is.
                self.statement_timeout =
                    if most.is_zero() || (!wanted.is_zero() && wanted < most) { wanted } else { most };
            }
            "default_transaction_read_only" => {
                let wanted =
                    ["off", "false", "on", "true"].iter().position(|word| *word == folded).ok_or_else(wrong)? >= 2;
                self.is_read_only = wanted || must_be_read_only;
            }
            "search_path" if value.contains(',') => {
                bail!(Unsupported, "a search_path of several schemas is not supported")
            }
            "search_path" => value.clone_into(&mut self.schema),
            _ if let Some(known) = SESSION_SETTINGS.into_iter().find(|known| *known == name) => {
                drop(self.of_session.insert(known, value.to_owned()))
            }
            _ if let Some(label) = self.labels.get_mut(name) => *label = value.chars().take(200).collect(),
            _ if now.eq_ignore_ascii_case(value)
                || FIXED
                    .iter()
                    .any(|(known, _, others)| known.eq_ignore_ascii_case(name) && others.contains(&&*folded)) => {}
            _ => bail!(Unsupported, "{name} is always {now}, and cannot be set to {value}"),
        }
        Ok(())
    }
}
