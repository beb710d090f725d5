//! Dates, times and intervals, over the whole range that a lake holds. DataFusion's functions go through nanoseconds,
//! which end in 2262.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int32Array, Int64Array, IntervalMonthDayNanoArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{
    DataType, Field, Float64Type, Int64Type, IntervalMonthDayNano as Span, IntervalMonthDayNanoType,
};
use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use super::arithmetic::{Arithmetic, overflow};
use super::keys::length;
use super::operand::{Operand, zip};
use super::zones::Zones;
use crate::error::{Result, bail, error};
use crate::format::limits::SERIES_LENGTH;
use crate::format::types::LeafType;
use crate::format::value::infinity;

const SECOND: i64 = 1_000_000_000;
pub const DAY_NANOS: i64 = 86_400 * SECOND;
/// The calendar repeats itself after 400 years, weekdays included.
const CYCLE_DAYS: i64 = 146_097;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Part {
    Millennium,
    Century,
    Decade,
    Year,
    IsoYear,
    Quarter,
    Month,
    Week,
    Day,
    DayOfYear,
    DayOfWeek,
    IsoDayOfWeek,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
    Epoch,
}

/// The first name of each is its usual one.
const PARTS: [(Part, &str); 19] = [
    (Part::Millennium, "millennium millennia mil"),
    (Part::Century, "century centuries"),
    (Part::Decade, "decade"),
    (Part::Year, "year yr y"),
    (Part::IsoYear, "isoyear"),
    (Part::Quarter, "quarter qtr"),
    (Part::Month, "month mon"),
    (Part::Week, "week weekofyear w"),
    (Part::Day, "day dayofmonth d"),
    (Part::DayOfYear, "doy dayofyear"),
    (Part::DayOfWeek, "dow dayofweek weekday"),
    (Part::IsoDayOfWeek, "isodow"),
    (Part::Hour, "hour hr h"),
    (Part::Minute, "minute min m"),
    (Part::Second, "second sec s"),
    (Part::Millisecond, "millisecond msec ms"),
    (Part::Microsecond, "microsecond usec us"),
    (Part::Nanosecond, "nanosecond ns"),
    (Part::Epoch, "epoch"),
];

impl Part {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim_matches(['\'', '"']).to_ascii_lowercase();
        let find = |name: &str| PARTS.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
        find(&name).or_else(|| find(name.strip_suffix('s')?)).map(|(part, _)| *part)
    }

    pub fn name(self) -> &'static str {
        PARTS.iter().find(|(part, _)| *part == self).and_then(|(_, names)| names.split(' ').next()).unwrap_or_default()
    }

    /// For the parts of a day.
    pub fn nanos(self) -> Option<i64> {
        Some(match self {
            Self::Hour => 3600 * SECOND,
            Self::Minute => 60 * SECOND,
            Self::Second => SECOND,
            Self::Millisecond => 1_000_000,
            Self::Microsecond => 1000,
            Self::Nanosecond => 1,
            _ => return None,
        })
    }

    /// For the parts that are made of months.
    pub(super) fn months(self) -> Option<i64> {
        Some(match self {
            Self::Month => 1,
            Self::Quarter => 3,
            Self::Year => 12,
            Self::Decade => 120,
            Self::Century => 1200,
            Self::Millennium => 12_000,
            _ => return None,
        })
    }

    /// Of a time of day, or of an interval's time. The parts of a second count the seconds too.
    fn of_time(self, nanos: i64) -> Option<i64> {
        let within = match self {
            Self::Hour => nanos,
            Self::Minute => nanos % (3600 * SECOND),
            _ => nanos % (60 * SECOND),
        };
        Some(within / self.nanos()?)
    }

    fn of_day(self, day: Day) -> Option<i64> {
        let (year, date) = (day.year(), day.date);
        // There is no century 0.
        let counted = |years: i64| if year > 0 { (year - 1) / years + 1 } else { year / years - 1 };
        Some(match self {
            Self::Millennium => counted(1000),
            Self::Century => counted(100),
            Self::Decade => year / 10,
            Self::Year => year,
            Self::IsoYear => year + i64::from(date.iso_week().year() - date.year()),
            Self::Quarter => (date.month0() / 3 + 1).into(),
            Self::Month => date.month().into(),
            Self::Week => date.iso_week().week().into(),
            Self::Day => date.day().into(),
            Self::DayOfYear => date.ordinal().into(),
            Self::DayOfWeek => date.weekday().num_days_from_sunday().into(),
            Self::IsoDayOfWeek => date.weekday().number_from_monday().into(),
            _ => return None,
        })
    }

    fn of_span(self, span: Span) -> Option<i64> {
        let months = i64::from(span.months);
        Some(match self {
            Self::Millennium => months / 12_000,
            Self::Century => months / 1200,
            Self::Decade => months / 120,
            Self::Year => months / 12,
            Self::Quarter => months % 12 / 3 + 1,
            Self::Month => months % 12,
            Self::Day => span.days.into(),
            _ => self.of_time(span.nanoseconds)?,
        })
    }

    pub fn applies_to(self, ty: LeafType) -> bool {
        match ty {
            _ if self == Self::Epoch => true,
            LeafType::Interval => self.of_span(Span::ZERO).is_some(),
            _ => !ty.is_time() || self.nanos().is_some(),
        }
    }

    /// Whether moments can be cut off at it.
    pub fn is_unit(self) -> bool {
        !matches!(self, Self::IsoYear | Self::DayOfYear | Self::DayOfWeek | Self::IsoDayOfWeek | Self::Epoch)
    }
}

/// A day, as its like in the years that chrono has.
#[derive(Clone, Copy)]
pub struct Day {
    pub date: NaiveDate,
    cycles: i64,
}

impl Day {
    pub fn new(days: i64) -> Self {
        let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
        Self { date, cycles: days.div_euclid(CYCLE_DAYS) }
    }

    pub fn year(self) -> i64 {
        i64::from(self.date.year()) + 400 * self.cycles
    }

    /// Since the start of year 0.
    pub(super) fn months(self) -> i64 {
        self.year() * 12 + i64::from(self.date.month0())
    }
}

/// The days since 1970 of a day in a month since year 0, or of that month's last day if it is shorter.
pub(super) fn day_in(months: i64, day: u32) -> Option<i64> {
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12) as u32 + 1);
    let first = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month, 1)?;
    let day = day.min(first.num_days_in_month().into());
    Some(i64::from(first.to_epoch_days()) + i64::from(day) - 1 + year.div_euclid(400) * CYCLE_DAYS)
}

/// How a type of date or timestamp counts.
#[derive(Clone, Copy)]
pub struct Clock {
    per_day: i64,
    pub infinity: i64,
}

impl Clock {
    pub fn of(ty: LeafType) -> Option<Self> {
        let per_day = if ty == LeafType::Date { 1 } else { 86_400 * 10i64.pow(ty.scale().min(9)) };
        Some(Self { per_day, infinity: infinity(ty)? as i64 })
    }

    pub(super) fn of_operand(operand: &Operand) -> Result<Self> {
        Self::of(operand.ty()?).ok_or_else(|| error!(Internal, "a moment is of type {}", operand.values.data_type()))
    }

    pub fn is_finite(self, ticks: i64) -> bool {
        ticks.unsigned_abs() < self.infinity.unsigned_abs()
    }

    /// Days, and nanoseconds since midnight.
    pub fn split(self, ticks: i64) -> (i64, i64) {
        (ticks.div_euclid(self.per_day), ticks.rem_euclid(self.per_day) * (DAY_NANOS / self.per_day))
    }

    pub(super) fn join(self, days: i64, nanos: i64) -> Option<i64> {
        let ticks =
            i128::from(days) * i128::from(self.per_day) + i128::from(nanos.div_euclid(DAY_NANOS / self.per_day));
        i64::try_from(ticks).ok().filter(|ticks| self.is_finite(*ticks))
    }

    /// The cast to dates, or to a clock that is no coarser. Others round.
    pub fn converter(self, to: Self) -> Option<impl Fn(i64) -> Option<i64>> {
        (to.per_day == 1 || to.per_day >= self.per_day).then_some(move |ticks: i64| match self.is_finite(ticks) {
            false => Some(to.infinity * ticks.signum()),
            true if to.per_day == 1 => Some(ticks.div_euclid(self.per_day)),
            true => ticks.checked_mul(to.per_day / self.per_day).filter(|ticks| to.is_finite(*ticks)),
        })
    }

    /// `None` for an infinite moment.
    pub fn extract(self, part: Part, ticks: i64) -> Option<i64> {
        let (days, nanos) = self.is_finite(ticks).then(|| self.split(ticks))?;
        part.of_time(nanos).or_else(|| part.of_day(Day::new(days)))
    }

    pub fn truncate(self, part: Part, ticks: i64) -> Option<i64> {
        let (days, nanos) = self.split(ticks);
        let months = match part {
            _ if !self.is_finite(ticks) => return Some(ticks),
            _ if let Some(unit) = part.nanos() => return self.join(days, nanos - nanos % unit),
            Part::Day => return self.join(days, 0),
            // 1970 began on a Thursday.
            Part::Week => return self.join(days - (days + 3).rem_euclid(7), 0),
            _ => part.months()?,
        };
        self.join(day_in(Day::new(days).months().div_euclid(months) * months, 1)?, 0)
    }

    pub(super) fn shift(self, ticks: i64, span: Span) -> Option<i64> {
        if !self.is_finite(ticks) {
            return Some(ticks);
        }
        let (mut days, nanos) = self.split(ticks);
        if span.months != 0 {
            let day = Day::new(days);
            days = day_in(day.months() + i64::from(span.months), day.date.day())?;
        }
        self.join(days + i64::from(span.days) + span.nanoseconds / DAY_NANOS, nanos + span.nanoseconds % DAY_NANOS)
    }

    /// In days and hours, both of one sign.
    fn difference(self, a: i64, b: i64) -> Option<Span> {
        let ticks = (self.is_finite(a) && self.is_finite(b)).then_some(i128::from(a) - i128::from(b))?;
        let (days, rest) = (ticks / i128::from(self.per_day), (ticks % i128::from(self.per_day)) as i64);
        Some(Span::new(0, days.try_into().ok()?, rest * (DAY_NANOS / self.per_day)))
    }
}

pub fn of_ticks(ticks: &Int64Array, ty: LeafType) -> Result<ArrayRef> {
    Ok(match ty {
        LeafType::Date => cast(&cast(ticks, &DataType::Int32)?, &DataType::Date32)?,
        _ => arrow::array::make_array(ticks.to_data().into_builder().data_type(ty.arrow()).build()?),
    })
}

/// What is left of a month goes to the days, and what is left of those to the hours.
pub(super) fn scaled(span: Span, scale: impl Fn(f64) -> f64) -> Option<Span> {
    let to_micros = |number: f64| (number * 1e6).round() / 1e6;
    let (months, days) = (scale(span.months.into()), scale(span.days.into()));
    let from_months = to_micros(months.fract() * 30.0);
    let seconds = to_micros((days.fract() + from_months.fract()) * 86_400.0);
    let days = days.trunc() + from_months.trunc() + (seconds / 86_400.0).trunc();
    let micros = (scale((span.nanoseconds / 1000) as f64) + seconds % 86_400.0 * 1e6).round_ties_even();
    let whole = |number: f64| number.is_finite().then_some(number as i64);
    Some(Span::new(whole(months)?.try_into().ok()?, whole(days)?.try_into().ok()?, whole(micros)?.checked_mul(1000)?))
}

/// Where the left operand is no number.
pub fn arithmetic(op: Arithmetic, left: &Operand, right: &Operand, ty: LeafType) -> Result<ArrayRef> {
    let (failure, is_plus) = (|row| op.failure(left, right, row, ty), op == Arithmetic::Add);
    let spans = |spans: Result<IntervalMonthDayNanoArray, usize>| Ok(Arc::new(spans.map_err(failure)?) as ArrayRef);
    let ticks = |ticks: Result<Int64Array, usize>| of_ticks(&ticks.map_err(failure)?, ty);
    match (left.ty()?, right.ty()?) {
        (LeafType::Interval, LeafType::Interval) => {
            (if is_plus { numeric::add } else { numeric::sub })(left, right).map_err(|_| overflow("an interval", ty))
        }
        (LeafType::Interval, _) => {
            let (spans_given, factors) =
                (left.primitive::<IntervalMonthDayNanoType>()?, right.primitive::<Float64Type>()?);
            spans(zip(spans_given, factors, |span, by| {
                scaled(span, |part| if op == Arithmetic::Divide { part / by } else { part * by })
            }))
        }
        (time, _) if time.is_time() => {
            let unit = 10i64.pow(9 - time.scale());
            spans(zip(&left.ticks()?, &right.ticks()?, |a, b| {
                Some(Span::new(0, 0, a.checked_sub(b)?.checked_mul(unit)?))
            }))
        }
        (_, other) => {
            let (clock, moments) = (Clock::of_operand(left)?, left.ticks()?);
            match other {
                LeafType::Interval => {
                    ticks(zip(&moments, right.primitive::<IntervalMonthDayNanoType>()?, |moment, span| {
                        clock.shift(moment, if is_plus { span } else { span.checked_neg()? })
                    }))
                }
                LeafType::Int64 => ticks(zip(&moments, &right.ticks()?, |date, days| match clock.is_finite(date) {
                    true => clock.join(if is_plus { date.checked_add(days) } else { date.checked_sub(days) }?, 0),
                    false => Some(date),
                })),
                LeafType::Date => ticks(zip(&moments, &right.ticks()?, |a, b| {
                    (clock.is_finite(a) && clock.is_finite(b)).then(|| a - b)
                })),
                _ => spans(zip(&moments, &right.ticks()?, |a, b| clock.difference(a, b))),
            }
        }
    }
}

pub fn extract(part: Part, value: &Operand) -> Result<ArrayRef> {
    let ty = value.ty()?;
    let parts: Int64Array = match (ty, Clock::of(ty)) {
        _ if part == Part::Epoch => return Ok(Arc::new(seconds(value)?)),
        (LeafType::Interval, _) => value.primitive::<IntervalMonthDayNanoType>()?.unary_opt(|span| part.of_span(span)),
        (_, Some(clock)) => value.ticks()?.unary_opt(|ticks| clock.extract(part, ticks)),
        (_, None) => value.ticks()?.unary_opt(|ticks| part.of_time(ticks * 10i64.pow(9 - ty.scale()))),
    };
    Ok(match part {
        Part::Nanosecond => Arc::new(parts),
        _ => Arc::new(parts.unary(|part| part as i32) as Int32Array),
    })
}

fn seconds(value: &Operand) -> Result<Float64Array> {
    let ty = value.ty()?;
    if ty == LeafType::Interval {
        return Ok(value.primitive::<IntervalMonthDayNanoType>()?.unary(|span| {
            let days = f64::from(span.months / 12) * 365.25 + f64::from(span.months % 12) * 30.0 + f64::from(span.days);
            days * 86_400.0 + span.nanoseconds as f64 / 1e9
        }));
    }
    let (clock, unit) = (Clock::of(ty), 10f64.powi(ty.scale() as i32));
    let seconds = |ticks: i64| if ty == LeafType::Date { ticks as f64 * 86_400.0 } else { ticks as f64 / unit };
    Ok(value.ticks()?.unary_opt(|ticks| clock.is_none_or(|clock| clock.is_finite(ticks)).then(|| seconds(ticks))))
}

pub fn truncate(part: Part, value: &Operand) -> Result<ArrayRef> {
    let (clock, ty) = (Clock::of_operand(value)?, value.ty()?);
    let start =
        |ticks| clock.truncate(part, ticks).ok_or_else(|| overflow(format_args!("the start of a {}", part.name()), ty));
    // Events come in order, so a batch's ends often share their start. Then so does all that lies between them.
    let ticks = value.ticks()?;
    let ends = ticks.values().first().zip(ticks.values().last()).map(|(first, last)| *first..=*last);
    let shared = ends.and_then(|ends| {
        let start = clock.truncate(part, *ends.start())?;
        (clock.truncate(part, *ends.end())? == start).then_some((ends, start))
    });
    let start = |ticks| match &shared {
        Some((between, start)) if between.contains(&ticks) => Ok(*start),
        _ => start(ticks),
    };
    of_ticks(&ticks.try_unary(start)?, ty)
}

/// The start of the bin that each moment is in, where bins of some width begin at an origin.
pub fn bin(width: &Operand, value: &Operand, origin: &Operand) -> Result<ArrayRef> {
    let (clock, ty) = (Clock::of_operand(value)?, value.ty()?);
    let widths = width.primitive::<IntervalMonthDayNanoType>()?;
    let Some(width) = widths.iter().next().flatten() else {
        return Ok(arrow::array::new_null_array(&ty.arrow(), value.rows));
    };
    let ticks = length(Span { months: 0, ..width }) / i128::from(DAY_NANOS / clock.per_day);
    if widths.iter().any(|other| other != Some(width))
        || (width.months > 0) == (ticks > 0)
        || width.months < 0
        || ticks < 0
    {
        bail!(Invalid, "the width of bins must be one interval above zero, either of months or of days and less");
    }
    let start = |moment: i64, origin: i64| match width.months {
        _ if !clock.is_finite(moment) => Some(moment),
        0 => i64::try_from(i128::from(moment) - (i128::from(moment) - i128::from(origin)).rem_euclid(ticks)).ok(),
        months => {
            let [from, to] = [origin, moment].map(|ticks| Day::new(clock.split(ticks).0).months());
            let nth = |bins: i64| clock.shift(origin, Span::new((bins * i64::from(months)).try_into().ok()?, 0, 0));
            let bins = (to - from).div_euclid(months.into());
            nth(bins).filter(|start| *start <= moment).or_else(|| nth(bins - 1))
        }
    };
    of_ticks(&zip(&value.ticks()?, &origin.ticks()?, start).map_err(|row| overflow(value.shown(row), ty))?, ty)
}

/// For each row, the list of the moments from a start towards an end.
pub fn series(
    start: &Operand,
    end: &Operand,
    step: &Operand,
    zone: Option<&Operand>,
    includes_end: bool,
) -> Result<ArrayRef> {
    use arrow::array::AsArray;
    let (clock, ty) = (Clock::of_operand(start)?, start.ty()?);
    let ticks = |operand: &Operand| Ok::<_, crate::error::Error>(cast(&operand.each()?, &DataType::Int64)?);
    let (starts, ends, steps) = (ticks(start)?, ticks(end)?, step.each()?);
    let bounds = starts.as_primitive::<Int64Type>().iter().zip(ends.as_primitive::<Int64Type>());
    let (mut moments, mut lengths, zone) =
        (Vec::new(), Vec::new(), zone.map(|zone| Zones::of(Some(zone))).transpose()?.and_then(|zones| zones.at(0)));
    for ((start, end), step) in bounds.zip(steps.as_primitive::<IntervalMonthDayNanoType>()) {
        let Some(((start, end), step)) = start.zip(end).zip(step) else {
            lengths.push(None);
            continue;
        };
        let signs =
            [i64::from(step.months), step.days.into(), step.nanoseconds / (DAY_NANOS / clock.per_day)].map(i64::signum);
        if signs.contains(&1) == signs.contains(&-1) || !clock.is_finite(start) || !clock.is_finite(end) {
            bail!(Invalid, "a series needs finite ends, and a step that goes only forwards or only backwards");
        }
        let is_within =
            |moment: &i64| if *moment == end { includes_end } else { (*moment < end) == signs.contains(&1) };
        let next =
            |moment: &i64| zone.map_or_else(|| clock.shift(*moment, step), |zone| clock.shift_in(zone, *moment, step));
        let (before, each) = (moments.len(), std::iter::successors(Some(start), next));
        moments.extend(each.take_while(is_within).take(SERIES_LENGTH + 1 - before));
        if moments.len() > SERIES_LENGTH {
            bail!(Invalid, "a series of times has more than {SERIES_LENGTH} values");
        }
        lengths.push(Some(moments.len() - before));
    }
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let (item, nulls) = (Field::new_list_field(ty.arrow(), true), lengths.iter().map(Option::is_some).collect());
    Ok(Arc::new(ListArray::try_new(item.into(), offsets, of_ticks(&moments.into(), ty)?, Some(nulls))?))
}

pub fn from_epoch(count: &Operand, per_second: i64, ty: LeafType) -> Result<ArrayRef> {
    let clock = Clock::of(ty).ok_or_else(|| error!(Internal, "{ty} is no type of moments"))?;
    let (unit, misfit) = (clock.per_day / 86_400, || overflow("a count of seconds", ty));
    let finite = |ticks: i128| i64::try_from(ticks).ok().filter(|ticks| clock.is_finite(*ticks)).ok_or_else(misfit);
    let ticks = match count.ty()? {
        LeafType::Int64 => {
            count.ticks()?.try_unary(|count| finite(i128::from(count) * i128::from(unit / per_second)))?
        }
        _ => count.primitive::<Float64Type>()?.try_unary(|count| match count * (unit / per_second) as f64 {
            ticks if ticks.is_nan() => Err(misfit()),
            ticks => finite(ticks.round_ties_even() as i128),
        })?,
    };
    of_ticks(&ticks, ty)
}
