//! SET, RESET and SHOW: a session's time zone, the snapshot that it is fixed to, and its variables.

use std::sync::Arc;

use datafusion::common::ScalarValue;

use super::{Output, Session};
use crate::engine::plain_state;
use crate::error::{Result, error, sqlstate};
use crate::format::snapshot::Point;
use crate::format::types::LeafType;
use crate::format::zones::Zone;
use crate::maintenance::tags;
use crate::sql::functions::{as_text, point};
use crate::sql::parser::Source;
use crate::sql::parser::grammar::{SESSION_SETTINGS, Setting, TIME_ZONE};
use crate::sql::parser::parse::Parsed;
use crate::sql::results::{self, batch, texts};

impl Session {
    pub(super) async fn setting(&mut self, setting: &Setting, parameters: &[ScalarValue]) -> Result<Output> {
        let (given, none) = match setting {
            Setting::Set(_, given) | Setting::Variable(_, given) => (given.as_ref(), Source::default()),
            Setting::Show(_) | Setting::ResetAll => (None, Source::default()),
        };
        given.unwrap_or(&none).check_parameters(parameters.len())?;
        let mut value = None;
        if let Some(parsed) = &given.cloned().map(Parsed::selecting).transpose()? {
            let (expr, context) = (parsed.only_selected()?, self.reading(parameters).await?);
            value = Some(context.bind(parsed, |scope, _| Box::pin(scope.as_literal(expr))).await?);
        }
        match (setting, value) {
            (Setting::Set(name, _), value) => {
                self.set(name, value.as_ref().and_then(|value| value.as_literal())).await?
            }
            (Setting::Variable(name, _), Some(value)) => drop(self.values.variables.insert(name.clone(), value)),
            (Setting::Variable(name, _), None) => drop(self.values.variables.remove(name)),
            (Setting::ResetAll, _) => {
                for name in SESSION_SETTINGS.into_iter().rev() {
                    self.set(name, None).await?;
                }
            }
            (Setting::Show(name), _) => {
                let shown = batch([(*name, texts(&[self.values.setting(name)], Option::as_ref))])?;
                return Ok(results::frame(plain_state(), shown)?.into());
            }
        }
        Ok(Output::Done)
    }

    /// Sets one of [`SESSION_SETTINGS`], or without a value resets it.
    pub(crate) async fn set(&mut self, name: &'static str, value: Option<&ScalarValue>) -> Result<()> {
        let text = value.map(as_text).transpose().map_err(|error| error.context(format_args!("setting {name}")))?;
        if name == TIME_ZONE {
            return self.set_zone(text.as_deref());
        }
        if value.is_none() && self.values.fixed_by.is_none() {
            return Ok(());
        }
        if self.in_transaction() {
            let refusal = error!(Invalid, "{name} cannot be changed inside a transaction, which has its own snapshot");
            return Err(refusal.coded(sqlstate::IN_TRANSACTION));
        }
        self.engine = match (name, value.zip(text.as_ref())) {
            (_, None) => self.unfixed.clone(),
            ("snapshot_tag", Some((_, tag))) => {
                self.unfixed.at(Point::Version(tags::find(&self.unfixed, tag).await?)).await?
            }
            ("snapshot_time", Some((time, _))) => self.unfixed.at(point(time, LeafType::TimestampTz)?).await?,
            (_, Some((version, _))) => self.unfixed.at(point(version, LeafType::Int64)?).await?,
        };
        self.values.fixed_by = text.map(|text| (name, text));
        Ok(())
    }

    /// A number is so many hours east of UTC, as in PostgreSQL.
    fn set_zone(&mut self, name: Option<&str>) -> Result<()> {
        let zone = match name {
            None | Some("0") => Zone::UTC,
            Some(name) if let Ok(hours @ -15..=15) = name.parse::<i8>() => Zone::parse(&format!("{hours:+03}:00"))?,
            Some(name) => Zone::parse(name)?,
        };
        if self.values.zone.unwrap_or(Zone::UTC) != zone {
            Arc::make_mut(&mut self.state).config_mut().options_mut().execution.time_zone = Some(zone.to_string());
            self.values.zone = Some(zone).filter(|zone| *zone != Zone::UTC);
        }
        Ok(())
    }
}
