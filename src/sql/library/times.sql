-- That part of a date, a time, a timestamp or an interval, as `date_part` gives it.
year(value) = date_part('year', value)
quarter(value) = date_part('quarter', value)
month(value) = date_part('month', value)
week, weekofyear(value) = date_part('week', value)
day, dayofmonth(value) = date_part('day', value)
dayofweek, weekday(value) = date_part('dayofweek', value)
isodow(value) = date_part('isodow', value)
dayofyear(value) = date_part('dayofyear', value)
isoyear(value) = date_part('isoyear', value)
decade(value) = date_part('decade', value)
century(value) = date_part('century', value)
millennium(value) = date_part('millennium', value)
hour(value) = date_part('hour', value)
minute(value) = date_part('minute', value)
second(value) = date_part('second', value)
millisecond(value) = date_part('millisecond', value)
microsecond(value) = date_part('microsecond', value)
nanosecond(value) = date_part('nanosecond', value)

-- The ISO year and week, as in 202653.
yearweek(moment MOMENT) = isoyear(moment) * 100 + week(moment)

-- 1 from the year 1 on, and 0 before.
era(moment MOMENT) = (year(moment) > 0)::BIGINT

-- The Julian day, with the time as its fraction.
julian(moment TIMESTAMP) = epoch(moment) / 86400 + 2440588

-- The English name of the weekday, or of the month.
dayname(moment DATE) = CASE WHEN isfinite(moment) THEN strftime(moment, '%A') END
monthname(moment DATE) = CASE WHEN isfinite(moment) THEN strftime(moment, '%B') END

-- The last day of the month.
last_day(moment DATE) = CASE WHEN isfinite(moment) THEN (date_trunc('month', moment) + INTERVAL 1 MONTH)::DATE - 1 END

-- How many days the month has.
days_in_month(moment DATE) = day(last_day(moment))

-- Seconds since 1970, with their fraction.
epoch(value) = date_part('epoch', value)

-- A timestamp from milliseconds since 1970, or those of a value.
epoch_ms(milliseconds BIGINT) = make_timestamp_ms(milliseconds)
epoch_ms(value TEMPORAL) = _epoch(value, 1000000)

-- Microseconds or nanoseconds since 1970.
epoch_us(value TEMPORAL) = _epoch(value, 1000)
epoch_ns(value TEMPORAL) = _epoch(value, 1)

_epoch(value TEMPORAL, unit BIGINT) -> BIGINT

-- A date from days since 1970. DataFusion's takes a year, a month and a day.
make_date(days BIGINT) = DATE '1970-01-01' + days

-- A time whose seconds have a fraction.
make_time(hour BIGINT, minute BIGINT, seconds FRACTION) -> TIME

-- A timestamp from its parts, or from a count since 1970.
make_timestamp(year BIGINT, month BIGINT, day BIGINT, hour BIGINT, minute BIGINT, seconds DOUBLE) -> TIMESTAMP
make_timestamp(microseconds BIGINT) = to_timestamp_micros(microseconds) AT TIME ZONE 'UTC'
make_timestamp_ms(milliseconds BIGINT) = to_timestamp_millis(milliseconds) AT TIME ZONE 'UTC'
make_timestamp_ns(nanoseconds BIGINT) = arrow_cast(nanoseconds, 'Timestamp(ns)')

-- The same as an instant. The parts are those of the session's zone, unless another is named.
make_timestamptz(year BIGINT, month BIGINT, day BIGINT, hour BIGINT, minute BIGINT, seconds DOUBLE, zone VARCHAR = _zone())
    = make_timestamp(year, month, day, hour, minute, seconds) AT TIME ZONE zone
make_timestamptz(microseconds BIGINT) = to_timestamp_micros(microseconds)

-- How many boundaries of a part, such as midnights for `'day'`, lie between two moments. Weeks are whole weeks.
date_diff, datediff(part VARCHAR, start TIMESTAMPTZ, finish TIMESTAMPTZ) = _date_diff(part, start, finish, _zone())
date_diff, datediff(part VARCHAR, start TIMESTAMP, finish TIMESTAMP) -> BIGINT
date_diff, datediff(part VARCHAR, start TIME, finish TIME) = date_diff(part, DATE '1970-01-01' + start, DATE '1970-01-01' + finish)

_date_diff(part VARCHAR, start TIMESTAMPTZ, finish TIMESTAMPTZ, zone VARCHAR) -> BIGINT

-- How many whole parts lie between two moments.
date_sub, datesub(part VARCHAR, start TIMESTAMPTZ, finish TIMESTAMPTZ) = _date_sub(part, start, finish, _zone())
date_sub, datesub(part VARCHAR, start TIMESTAMP, finish TIMESTAMP) -> BIGINT
date_sub, datesub(part VARCHAR, start TIME, finish TIME) = date_sub(part, DATE '1970-01-01' + start, DATE '1970-01-01' + finish)

_date_sub(part VARCHAR, start TIMESTAMPTZ, finish TIMESTAMPTZ, zone VARCHAR) -> BIGINT

-- The sum of the two.
date_add(moment, span) = moment + span

-- The years, months, days and time from the second moment to the first, or from one moment to the start of today.
age(finish TIMESTAMPTZ, start TIMESTAMPTZ) = _age(finish, start, _zone())
age(finish TIMESTAMP, start TIMESTAMP) -> INTERVAL
age(start MOMENT) = age(now()::DATE, start)

_age(finish TIMESTAMPTZ, start TIMESTAMPTZ, zone VARCHAR) -> INTERVAL

-- The instant that long before now.
ago(span INTERVAL) = now() - span

-- The start of the bucket that a moment is in. Buckets of days begin on a Monday, and those of an instant follow UTC unless a
-- zone is named. They can be moved by an offset, or begin at an origin.
time_bucket(width INTERVAL, moment DATE) = _time_bucket(width, moment::TIMESTAMP, 'UTC')::DATE
time_bucket(width INTERVAL, moment TIMESTAMP) = _time_bucket(width, moment, 'UTC')
time_bucket(width INTERVAL, moment TIMESTAMPTZ, zone VARCHAR = 'UTC') = _time_bucket(width, moment, zone)
time_bucket(width INTERVAL, moment DATE, shift INTERVAL) = time_bucket(width, moment::TIMESTAMP, shift)::DATE
time_bucket(width INTERVAL, moment TIMESTAMP, shift INTERVAL) = time_bucket(width, moment - shift) + shift
time_bucket(width INTERVAL, moment TIMESTAMPTZ, shift INTERVAL) = time_bucket(width, moment AT TIME ZONE 'UTC', shift) AT TIME ZONE 'UTC'
time_bucket(width INTERVAL, moment DATE, origin DATE) = time_bucket(width, moment::TIMESTAMP, origin::TIMESTAMP)::DATE
time_bucket(width INTERVAL, moment TIMESTAMP, origin TIMESTAMP)
    = date_bin(width, moment, if(year(width) > 0 OR month(width) > 0, date_trunc('month', origin), origin))
time_bucket(width INTERVAL, moment TIMESTAMPTZ, origin TIMESTAMPTZ)
    = time_bucket(width, moment AT TIME ZONE 'UTC', origin AT TIME ZONE 'UTC') AT TIME ZONE 'UTC'

_time_bucket(width INTERVAL, moment MOMENT, zone VARCHAR) -> LIKE moment

-- A moment as text, by a pattern such as `'%Y-%m-%d %H:%M'`.
strftime(moment, pattern) = binder

-- A timestamp from text, by such a pattern or by the first of a list that fits. With `%z` or `%Z` it is an instant.
strptime(text VARCHAR, pattern VARCHAR) = strptime(text, [pattern])
strptime(text VARCHAR, patterns VARCHAR[]) = binder

-- The same, with NULL for text that does not fit.
try_strptime(text VARCHAR, pattern VARCHAR) = try_strptime(text, [pattern])
try_strptime(text VARCHAR, patterns VARCHAR[]) = binder

-- The same as `moment AT TIME ZONE zone`. Of an instant alone, how many seconds the session's zone is east of UTC.
timezone(zone VARCHAR, moment) = moment AT TIME ZONE zone
timezone(moment TIMESTAMPTZ) = date_diff('second', moment AT TIME ZONE 'UTC', moment::TIMESTAMP)

-- The hours of that offset, and its minutes.
timezone_hour(moment TIMESTAMPTZ) = timezone(moment) / 3600
timezone_minute(moment TIMESTAMPTZ) = timezone(moment) / 60 % 60

-- The start of the statement, as an instant or as the session's clocks show it.
get_current_timestamp, transaction_timestamp() = now()
current_localtimestamp, localtimestamp() = now()::TIMESTAMP
current_localtime, localtime() = now()::TIME

-- An interval of so many units.
to_years(count DOUBLE) = INTERVAL (count) YEAR
to_months(count DOUBLE) = INTERVAL (count) MONTH
to_weeks(count DOUBLE) = INTERVAL (count) WEEK
to_days(count DOUBLE) = INTERVAL (count) DAY
to_hours(count DOUBLE) = INTERVAL (count) HOUR
to_minutes(count DOUBLE) = INTERVAL (count) MINUTE
to_seconds(count DOUBLE) = INTERVAL (count) SECOND
to_milliseconds(count DOUBLE) = INTERVAL (count) MILLISECOND
to_microseconds(count DOUBLE) = INTERVAL (count) MICROSECOND
to_quarters(count BIGINT) = to_months(count * 3)
to_decades(count BIGINT) = to_years(count * 10)
to_centuries(count BIGINT) = to_years(count * 100)
to_millennia(count BIGINT) = to_years(count * 1000)

_zone() = binder
