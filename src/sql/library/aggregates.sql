-- Other names of `array_agg`, `count`, `sum`, `var_samp` and `dense_rank`.
list = array_agg
count_star = count
fsum, sumkahan, kahan_sum = sum
variance = var_samp
rank_dense = dense_rank

-- How many rows pass a test.
count_if, countif(test BOOLEAN) = sum(test::BIGINT)

-- The first or the last value, by the call's `ORDER BY` if it has one. Only `any_value` passes over NULLs.
first, arbitrary = first_value
last = last_value
any_value(value) = first_value(value IGNORE NULLS)

-- The value of the row with the greatest or the least key, or a list of those of the top rows. Rows with a NULL value or
-- key do not count. Of rows with equal keys, the least value wins.
arg_max, argmax, max_by(value, key) = _greatest(value, key) FILTER (WHERE value IS NOT NULL)
arg_max, argmax, max_by(value, key, count BIGINT)
    = (array_agg(value ORDER BY key DESC, value) FILTER (WHERE value IS NOT NULL AND key IS NOT NULL))[1:count]
arg_min, argmin, min_by(value, key) = _least(value, key) FILTER (WHERE value IS NOT NULL)
arg_min, argmin, min_by(value, key, count BIGINT)
    = (array_agg(value ORDER BY key, value) FILTER (WHERE value IS NOT NULL AND key IS NOT NULL))[1:count]

-- The same, where a NULL value counts.
arg_max_null(value, key) = _greatest(value, key)
arg_min_null(value, key) = _least(value, key)

_greatest(value, key) = binder
_least(value, key) = binder

-- A list of the greatest or the least values.
max(value, count BIGINT) = arg_max(value, value, count)
min(value, count BIGINT) = arg_min(value, value, count)

-- The values joined as text, by default with commas.
string_agg(value) = string_agg(value::VARCHAR, ',')
listagg, group_concat(value, separator = ',') = string_agg(value::VARCHAR, separator)

-- A map from each value to how often it comes, in the order of the values.
histogram(value) = binder

-- The most frequent value, or a list of so many. Of equally frequent ones the least comes first.
mode(value) = _most_frequent(histogram(value))[1]
approx_top_k(value, count BIGINT) = _most_frequent(histogram(value))[1:count]

-- How many bits of information a value has, on average.
entropy(value) = coalesce(_entropy(map_values(histogram(value)), count(value)), 0)

-- An estimate of how many different values there are.
approx_count_distinct(value) = approx_distinct(_key(value)::VARCHAR)::BIGINT
approx_count_distinct(value INTEGRAL) = approx_distinct(value)::BIGINT

-- The value at a fraction of the order, or a list of those at several. All are exact. `quantile_cont` and `median` give a
-- value between two, and the others one of the values.
quantile_disc, quantile, approx_quantile, reservoir_quantile(value, fractions LIST) = binder
quantile_disc, quantile, approx_quantile, reservoir_quantile(value, fraction DOUBLE) = percentile_disc(value, fraction)
quantile_cont(value, fractions LIST) = binder
quantile_cont(moment TIMESTAMP, fraction NUMBER) = make_timestamp(quantile_cont(epoch_us(moment), fraction)::BIGINT)
quantile_cont(moment TIMESTAMPTZ, fraction NUMBER) = make_timestamptz(quantile_cont(epoch_us(moment), fraction)::BIGINT)
quantile_cont(time TIME, fraction NUMBER) = quantile_cont(DATE '1970-01-01' + time, fraction)::TIME
median(time TIME) = quantile_cont(time, 0.5)
median(moment MOMENT) = quantile_cont(moment, 0.5)
median(text VARCHAR) = quantile_disc(text, 0.5)

-- The mean of some moments.
avg(moment TIMESTAMP) = make_timestamp(avg(epoch_us(moment)::DECIMAL(19, 0))::BIGINT)
avg(moment TIMESTAMPTZ) = make_timestamptz(avg(epoch_us(moment)::DECIMAL(19, 0))::BIGINT)

-- The median of the distances from the median.
mad(number DOUBLE) = _median_distance(array_agg(number), median(number))

-- The product of the numbers.
product(number DOUBLE) = list_product(array_agg(number) FILTER (WHERE number IS NOT NULL))

-- The geometric mean, and the mean with weights.
geomean, geometric_mean(number DOUBLE) = exp(avg(ln(number)))
weighted_avg, wavg(number DOUBLE, weight DOUBLE) = sum(number * weight) / sum(weight) FILTER (WHERE number IS NOT NULL)

-- The standard error of the mean.
sem(number DOUBLE) = stddev_pop(number) / sqrt(count(number))

-- The skewness and the excess kurtosis of a sample, and the excess kurtosis of a population.
skewness(number DOUBLE) = _skewness(_standardized(array_agg(number), avg(number), stddev_pop(number), 3), count(number))
kurtosis(number DOUBLE) = _kurtosis(kurtosis_pop(number), count(number))
kurtosis_pop(number DOUBLE) = _standardized(array_agg(number), avg(number), stddev_pop(number), 4) - 3

-- A JSON array of the values, an object of the keys and values, and the `json_structure` of all the documents.
json_group_array(value) = to_json(array_agg(to_json(value)))
json_group_object(key, value) = _json_group_object(array_agg(struct(key::VARCHAR, to_json(value)::VARCHAR)))
json_group_structure(json JSON) = _json_group_structure(array_agg(json))

-- How many of the steps come in order, the last within the window after the first. A window that is a number counts seconds,
-- or the units of a time that is an integer. With the mode `'strict_increase'`, each step must be later than the one before.
window_funnel(span INTERVAL, moment MOMENT, steps BOOLEAN...) = _window_funnel(epoch_us(span), '', epoch_us(moment), steps)
window_funnel(span BIGINT, moment MOMENT, steps BOOLEAN...) = _window_funnel(span * 1000000, '', epoch_us(moment), steps)
window_funnel(span BIGINT, tick BIGINT, steps BOOLEAN...) = _window_funnel(span, '', tick, steps)
window_funnel(span INTERVAL, mode VARCHAR, moment MOMENT, steps BOOLEAN...) = _window_funnel(epoch_us(span), mode, epoch_us(moment), steps)
window_funnel(span BIGINT, mode VARCHAR, moment MOMENT, steps BOOLEAN...) = _window_funnel(span * 1000000, mode, epoch_us(moment), steps)
window_funnel(span BIGINT, mode VARCHAR, tick BIGINT, steps BOOLEAN...) = _window_funnel(span, mode, tick, steps)

_window_funnel(span BIGINT, mode VARCHAR, tick BIGINT, steps STRUCT)
    = coalesce(_funnel(array_agg(struct(tick, _steps(steps))) FILTER (WHERE tick IS NOT NULL AND bit_count(_steps(steps)) > 1), span, mode), 0::INTEGER)

-- A boolean for each condition: whether some row meets the first, and whether that is so and some row meets this one too.
retention(conditions BOOLEAN...) = _retained(bit_or(_steps(conditions)))

_summary(number NUMBER) = _summary(number, avg(number), if(bool_and(isfinite(number)), stddev(number), NULL), quantile_disc(number, [0.25, 0.5, 0.75]))
_summary(moment MOMENT) = _summary(moment, NULL, NULL, quantile_disc(moment, [0.25, 0.5, 0.75]))
_summary(variant VARIANT) = _summary(variant::VARCHAR)
_summary(value) = _summary(value, NULL, NULL, []::INTEGER[])
_summary(value, mean, deviation, quartiles) = struct(
    min(value)::VARCHAR, max(value)::VARCHAR, approx_count_distinct(value), mean::VARCHAR, deviation::VARCHAR, quartiles[1]::VARCHAR,
    quartiles[2]::VARCHAR, quartiles[3]::VARCHAR, count(*), (100 - 100e0 * count(value) / nullif(count(*), 0))::DECIMAL(9, 2))
