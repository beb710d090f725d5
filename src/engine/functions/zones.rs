//! `AT TIME ZONE`, and the arithmetic that follows a zone's clocks. The zone is an argument, and so can differ by row.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::IntervalMonthDayNano as Span;

use super::arithmetic::overflow;
use super::calendar::{Clock, Part, of_ticks};
use super::operand::Operand;
use crate::error::Result;
use crate::format::types::LeafType;
use crate::format::zones::Zone;

/// The zone of each row. Without an argument it is UTC.
pub(super) struct Zones(Vec<Option<Zone>>);

impl Zones {
    pub fn of(names: Option<&Operand>) -> Result<Self> {
        let Some(names) = names else { return Ok(Self(vec![Some(Zone::UTC)])) };
        let (names, mut known) = (arrow::compute::cast(&names.values, &LeafType::Varchar.arrow())?, HashMap::new());
        let mut zone = |name| known.entry(name).or_insert_with(|| Zone::parse(name)).clone();
        names.as_string_view().iter().map(|name| name.map(&mut zone).transpose()).collect::<Result<_>>().map(Self)
    }

    pub fn at(&self, row: usize) -> Option<Zone> {
        *self.0.get(row).or(self.0.first())?
    }
}

impl Clock {
    /// What a zone's clocks show at an instant.
    pub fn local(self, zone: Zone, instant: i64) -> Option<i64> {
        self.moved(instant, |days, nanos| zone.offset_at(days, nanos))
    }

    /// The instant at which they show a time.
    pub fn instant(self, zone: Zone, local: i64) -> Option<i64> {
        self.moved(local, |days, nanos| zone.offset_of_local(days, nanos).map(|offset| -offset))
    }

    fn moved(self, ticks: i64, seconds: impl Fn(i64, i64) -> Option<i32>) -> Option<i64> {
        if !self.is_finite(ticks) {
            return Some(ticks);
        }
        let (days, nanos) = self.split(ticks);
        self.join(days, nanos + i64::from(seconds(days, nanos)?) * 1_000_000_000)
    }

    /// Months and days keep the time that the clocks show, and the rest is time that passes.
    pub(super) fn shift_in(self, zone: Zone, instant: i64, span: Span) -> Option<i64> {
        let by_calendar = |instant, span| match span {
            Span::ZERO => Some(instant),
            _ => self.instant(zone, self.shift(self.local(zone, instant)?, span)?),
        };
        let dated = by_calendar(by_calendar(instant, Span::new(span.months, 0, 0))?, Span::new(0, span.days, 0))?;
        self.shift(dated, Span::new(0, 0, span.nanoseconds))
    }

    /// To a part of a day. In an hour that is repeated the result keeps the instant's offset.
    pub(super) fn truncate_in(self, zone: Zone, part: Part, instant: i64) -> Option<i64> {
        let local = self.local(zone, instant)?;
        instant.checked_sub(local - self.truncate(part, local)?)
    }
}

/// Computes a moment from each row's moment, zone and position. An infinite one is given too.
pub(super) fn each_moment(
    value: &Operand,
    zones: Option<&Operand>,
    others: &[&Operand],
    to: LeafType,
    compute: impl Fn(i64, Zone, usize) -> Option<i64>,
) -> Result<ArrayRef> {
    let (moments, zones) = (value.ticks()?, Zones::of(zones)?);
    let moment = |row: usize| {
        let is_known =
            moments.is_valid(value.index(row)) && others.iter().all(|other| other.values.is_valid(other.index(row)));
        let Some(zone) = zones.at(row).filter(|_| is_known) else { return Ok(None) };
        compute(moments.value(value.index(row)), zone, row).map(Some).ok_or_else(|| overflow(value.shown(row), to))
    };
    of_ticks(&(0..value.rows).map(moment).collect::<Result<Int64Array>>()?, to)
}

pub fn at_time_zone(value: &Operand, zones: &Operand, to: LeafType) -> Result<ArrayRef> {
    let clock = Clock::of_operand(value)?;
    match to.is_zoned() {
        true => each_moment(value, Some(zones), &[], to, |local, zone, _| clock.instant(zone, local)),
        false => each_moment(value, Some(zones), &[], to, |instant, zone, _| clock.local(zone, instant)),
    }
}
