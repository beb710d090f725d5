//! The calendar's functions that DataFusion lacks. Those that also take instants end with the name of a zone.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{IntervalMonthDayNano as Span, IntervalMonthDayNanoType, TimeUnit};
use chrono::Datelike;

use super::arithmetic::overflow;
use super::calendar::{Clock, DAY_NANOS, Day, Part, day_in};
use super::kernel::{Cell, Family, Kernel, Row, int};
use super::keys::length;
use super::operand::Operand;
use super::zones::{Zones, each_moment};
use crate::error::{Result, bail, error};
use crate::format::column::ColumnType;
use crate::format::types::LeafType;
use crate::format::zones::Zone;

pub const KERNELS: Family = &[
    ("date_diff", Kernel::Batch(|given, _| counted(given, boundaries))),
    ("date_sub", Kernel::Batch(|given, _| counted(given, whole_units))),
    ("age", Kernel::Batch(age)),
    ("time_bucket", Kernel::Batch(bucket)),
    ("shift", Kernel::Batch(shift)),
    ("truncate", Kernel::Batch(truncate)),
    ("epoch", Kernel::Batch(epoch)),
    ("make_timestamp", Kernel::Row(make_timestamp)),
    ("make_time", Kernel::Row(|row| int(time_of_day(row, 0)?))),
];

const MICROSECONDS: LeafType = LeafType::Timestamp(TimeUnit::Microsecond);
const DAY_MICROS: i64 = DAY_NANOS / 1000;

fn wrong_arguments() -> crate::error::Error {
    error!(Internal, "a function of dates has the wrong arguments")
}

/// The parts that the rows name. Most calls have one for all.
fn parts(names: &Operand) -> Result<Vec<Option<Part>>> {
    let part =
        |name| Part::named(name).ok_or_else(|| error!(Unsupported, "the part {name:?} of a date is not supported"));
    names.values.as_string_view().iter().map(|name| name.map(part).transpose()).collect()
}

/// Two finite moments of one row, each as it is and as the zone's clocks show it.
#[derive(Clone, Copy)]
struct Pair {
    clock: Clock,
    zone: Zone,
    given: [i64; 2],
    local: [i64; 2],
}

fn pairs<'a>(
    a: &'a Operand,
    b: &'a Operand,
    zones: Option<&Operand>,
) -> Result<impl Iterator<Item = Option<Pair>> + 'a> {
    let (clock, ticks, is_zoned, zones) =
        (Clock::of_operand(a)?, [a.ticks()?, b.ticks()?], zones.is_some(), Zones::of(zones)?);
    Ok((0..a.rows).map(move |row| {
        let at = |side: usize, index| {
            ticks[side].is_valid(index).then(|| ticks[side].value(index)).filter(|ticks| clock.is_finite(*ticks))
        };
        let (zone, given) = (zones.at(row)?, [at(0, a.index(row))?, at(1, b.index(row))?]);
        let local = if is_zoned { [clock.local(zone, given[0])?, clock.local(zone, given[1])?] } else { given };
        Some(Pair { clock, zone, given, local })
    }))
}

fn counted(given: &[Operand], count: fn(Part, Pair) -> Option<i64>) -> Result<ArrayRef> {
    let [names, start, end, zones @ ..] = given else { return Err(wrong_arguments()) };
    let parts = parts(names)?;
    let each = pairs(start, end, zones.first())?.enumerate().map(|(row, pair)| {
        let Some((part, pair)) = parts[names.index(row)].zip(pair) else { return Ok(None) };
        count(part, pair)
            .map(Some)
            .ok_or_else(|| overflow(format_args!("a count of {}s", part.name()), LeafType::Int64))
    });
    Ok(Arc::new(each.collect::<Result<Int64Array>>()?))
}

/// How many of a part's boundaries lie between two moments.
fn boundaries(part: Part, Pair { clock, zone, given, local }: Pair) -> Option<i64> {
    let days = local.map(|ticks| ticks.div_euclid(DAY_MICROS));
    let between = |of: &dyn Fn(Day) -> i64| Some(of(Day::new(days[1])) - of(Day::new(days[0])));
    match (part, part.months(), part.nanos()) {
        (Part::Week, ..) => Some((days[1] - days[0]) / 7),
        (Part::IsoYear, ..) => Some(clock.extract(part, local[1])? - clock.extract(part, local[0])?),
        (_, Some(months), _) => {
            between(&|day| if months <= 12 { day.months().div_euclid(months) } else { day.year() / (months / 12) })
        }
        (Part::Epoch, ..) => boundaries(Part::Second, Pair { clock, zone, given, local }),
        (_, _, Some(nanos)) => {
            let start = |side: usize| {
                Some(i128::from(given[side]) - i128::from(local[side] - clock.truncate(part, local[side])?))
            };
            ((start(1)? - start(0)?) * 1000 / i128::from(nanos)).try_into().ok()
        }
        _ => Some(days[1] - days[0]),
    }
}

/// How many whole parts lie between two moments. From a month's last day it is a month to the next one's.
fn whole_units(part: Part, pair @ Pair { clock, given, local, .. }: Pair) -> Option<i64> {
    if given[0] > given[1] {
        return whole_units(part, Pair { given: [given[1], given[0]], local: [local[1], local[0]], ..pair })
            .map(|count| -count);
    }
    let passed = |ends: [i64; 2], nanos: i64| {
        ((i128::from(ends[1]) - i128::from(ends[0])) * 1000 / i128::from(nanos)).try_into().ok()
    };
    match (part, part.months().or((part == Part::IsoYear).then_some(12)), part.nanos()) {
        (_, Some(unit), _) => {
            let months = Day::new(clock.split(local[1]).0).months() - Day::new(clock.split(local[0]).0).months();
            let is_short = clock.shift(local[0], Span::new(months.try_into().ok()?, 0, 0))? > local[1];
            Some((months - i64::from(is_short)).max(0) / unit)
        }
        (Part::Epoch, ..) => passed(given, 1_000_000_000),
        (_, _, Some(nanos)) => passed(given, nanos),
        (Part::Week, ..) => passed(local, 7 * DAY_NANOS),
        _ => passed(local, DAY_NANOS),
    }
}

/// Subtracts years, months, days and times apart. A borrowed month has the days of the earlier moment's.
fn age(given: &[Operand], _: &ColumnType) -> Result<ArrayRef> {
    let [end, start, zones @ ..] = given else { return Err(wrong_arguments()) };
    let age = |Pair { clock, given, local, .. }| {
        let is_negative = given[0] < given[1];
        let [(late, late_time), (early, early_time)] =
            if is_negative { [local[1], local[0]] } else { local }.map(|ticks| clock.split(ticks));
        let [late, early] = [late, early].map(Day::new);
        let nanos = late_time - early_time;
        let days = late.date.day() as i32 - early.date.day() as i32 - i32::from(nanos < 0);
        let months = (late.months() - early.months() - i64::from(days < 0)) as i32;
        let days = if days < 0 { days + i32::from(early.date.num_days_in_month()) } else { days };
        let span = Span::new(months, days, nanos.rem_euclid(DAY_NANOS));
        if is_negative { span.wrapping_neg() } else { span }
    };
    Ok(Arc::new(IntervalMonthDayNanoArray::from_iter(pairs(end, start, zones.first())?.map(|pair| pair.map(age)))))
}

/// Takes the width, the moment and a zone. Buckets begin on Monday 3 January 2000, or else with that year.
fn bucket(given: &[Operand], to: &ColumnType) -> Result<ArrayRef> {
    let [widths, value, zones] = given else { return Err(wrong_arguments()) };
    let (clock, spans) = (Clock::of_operand(value)?, widths.primitive::<IntervalMonthDayNanoType>()?);
    let is_fit = |span: Span| {
        length(span) >= 1000 && span.months >= 0 && (span.months == 0 || (span.days, span.nanoseconds) == (0, 0))
    };
    if !spans.iter().flatten().all(is_fit) {
        bail!(Invalid, "the width of buckets must be an interval above zero, either of months or of days and less");
    }
    each_moment(value, Some(zones), &[widths], to.leaf().ok_or_else(wrong_arguments)?, |instant, zone, row| {
        let (width, monday) = (spans.value(widths.index(row)), 10_959 * DAY_MICROS);
        let start = |moment: i64, origin: i64| {
            i64::try_from(
                i128::from(moment) - (i128::from(moment) - i128::from(origin)).rem_euclid(length(width) / 1000),
            )
            .ok()
        };
        match width {
            _ if !clock.is_finite(instant) => Some(instant),
            Span { months: 0, nanoseconds: 0, .. } => clock.instant(zone, start(clock.local(zone, instant)?, monday)?),
            Span { months: 0, .. } => start(instant, clock.instant(zone, monday)?),
            Span { months, .. } => {
                let own = Day::new(clock.split(clock.local(zone, instant)?).0).months();
                clock.instant(zone, clock.join(day_in(own - (own - 2000 * 12).rem_euclid(months.into()), 1)?, 0)?)
            }
        }
    })
}

fn shift(given: &[Operand], _: &ColumnType) -> Result<ArrayRef> {
    let [value, by, zones] = given else { return Err(wrong_arguments()) };
    let (clock, spans) = (Clock::of_operand(value)?, by.primitive::<IntervalMonthDayNanoType>()?);
    each_moment(value, Some(zones), &[by], value.ty()?, |instant, zone, row| {
        clock.shift_in(zone, instant, spans.value(by.index(row)))
    })
}

fn truncate(given: &[Operand], _: &ColumnType) -> Result<ArrayRef> {
    let [names, value, zones] = given else { return Err(wrong_arguments()) };
    let (clock, parts) = (Clock::of_operand(value)?, parts(names)?);
    each_moment(value, Some(zones), &[names], value.ty()?, |instant, zone, row| {
        clock.truncate_in(zone, parts[names.index(row)]?, instant)
    })
}

/// A moment, a time or an interval as a count of units of so many nanoseconds.
fn epoch(given: &[Operand], _: &ColumnType) -> Result<ArrayRef> {
    let [value, unit] = given else { return Err(wrong_arguments()) };
    let (ty, unit) = (value.ty()?, i128::from(unit.ticks()?.value(0)));
    let count = |nanos: i128| i64::try_from(nanos / unit).map_err(|_| overflow("a count since 1970", LeafType::Int64));
    if ty == LeafType::Interval {
        let spans = value.primitive::<IntervalMonthDayNanoType>()?.iter();
        return Ok(Arc::new(
            spans.map(|span| span.map(|span| count(length(span))).transpose()).collect::<Result<Int64Array>>()?,
        ));
    }
    let (clock, tick) =
        (Clock::of(ty), if ty == LeafType::Date { DAY_NANOS.into() } else { 10i128.pow(9 - ty.scale()) });
    let ticks = value.ticks()?.unary_opt::<_, arrow::datatypes::Int64Type>(|ticks| {
        clock.is_none_or(|clock| clock.is_finite(ticks)).then_some(ticks)
    });
    Ok(Arc::new(match (unit / tick) as i64 {
        0 => ticks.try_unary(|ticks| count(i128::from(ticks) * tick))?,
        1 => ticks,
        coarser => ticks.unary(|ticks| ticks / coarser),
    }))
}

/// From the hour, the minute and the seconds, in microseconds.
fn time_of_day(row: Row<'_>, first: usize) -> Result<i64> {
    match (row.int(first)?, row.int(first + 1)?, row.float(first + 2)?) {
        (hour @ 0..=24, minute @ 0..60, seconds @ 0.0..=60.0)
            if let micros @ ..=DAY_MICROS = (hour * 60 + minute) * 60_000_000 + (seconds * 1e6).round() as i64 =>
        {
            Ok(micros)
        }
        (hour, minute, seconds) => bail!(Invalid, "{hour}:{minute}:{seconds} is not a time of day"),
    }
}

fn make_timestamp(row: Row<'_>) -> Cell<'_> {
    let (year, month, day) = (row.int(0)?, row.int(1)?, row.int(2)?);
    let days = || {
        let days = day_in(
            i64::from(i32::try_from(year).ok()?) * 12 + Some(month).filter(|month| (1..=12).contains(month))? - 1,
            day.try_into().ok()?,
        )?;
        (i64::from(Day::new(days).date.day()) == day).then_some(days)
    };
    let time = time_of_day(row, 3)?;
    let ticks = days().and_then(|days| Clock::of(MICROSECONDS)?.join(days, time * 1000));
    int(ticks.ok_or_else(|| error!(Invalid, "{year}-{month}-{day} is not a date"))?)
}
