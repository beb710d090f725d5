-- What the aggregates do with the values that they have gathered.
_most_frequent(counts MAP) = list_select(map_keys(counts), list_grade_up(list_transform(map_values(counts), count -> -count::BIGINT)))
_entropy(counts DOUBLE[], total DOUBLE) = list_aggregate(list_transform(counts, count -> count / total * log2(total / count)), 'sum')
_median_distance(numbers LIST, middle) = list_median(list_transform(numbers, number -> abs(number - middle)))
_standardized(numbers LIST, mean, deviation, exponent)
    = list_aggregate(list_transform(numbers, number -> power((number - mean) / nullif(deviation, 0), exponent)), 'avg')
_skewness(moment, count DOUBLE) = CASE WHEN count > 2 THEN coalesce(moment, 'nan') * sqrt(count * (count - 1)) / (count - 2) END
_kurtosis(excess, count DOUBLE) = CASE WHEN count > 3 THEN (count - 1) * ((count + 1) * excess + 6) / ((count - 2) * (count - 3)) END
_steps(conditions STRUCT) -> BIGINT
_funnel(events LIST, span BIGINT, mode VARCHAR) -> INTEGER
_retained(steps BIGINT) -> BOOLEAN[]
_key(value) = binder
