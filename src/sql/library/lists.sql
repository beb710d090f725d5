-- Other names of `make_array`, `list_transform` and `list_filter`.
list_value, list_pack = make_array
apply, list_apply, array_apply = array_transform
filter = array_filter

-- A row for each element. With `unnest_outer`, an empty or NULL list gives one NULL.
unnest(list) = binder
unnest_outer(list) = binder

-- A row for each position in a list.
generate_subscripts(list LIST, dimension BIGINT) = unnest(generate_series(1, if(dimension = 1, len(list), error('the dimension must be 1'))))

-- The elements folded by a lambda of the value so far and the next element, from the first element or from a start.
list_reduce, array_reduce, reduce = _reduce

-- An aggregate of a list's elements, by its name and with any further arguments.
list_aggregate, list_aggr, array_aggregate, array_aggr, aggregate(list LIST, name VARCHAR) = binder
list_aggregate, list_aggr, array_aggregate, array_aggr, aggregate(list LIST, name VARCHAR, more...) = binder

-- The aggregate of that name. DataFusion has `list_sum`, `list_avg`, `list_max`, `list_product` and `list_any_value`.
list_count(list LIST) = list_aggregate(list, 'count')
list_min(list LIST) = list_aggregate(list, 'min')
list_median(list LIST) = list_aggregate(list, 'median')
list_mode(list LIST) = list_aggregate(list, 'mode')
list_first(list LIST) = list_aggregate(list, 'first')
list_last(list LIST) = list_aggregate(list, 'last')
list_entropy(list LIST) = list_aggregate(list, 'entropy')
list_histogram(list LIST) = list_aggregate(list, 'histogram')
list_mad(list LIST) = list_aggregate(list, 'mad')
list_sem(list LIST) = list_aggregate(list, 'sem')
list_skewness(list LIST) = list_aggregate(list, 'skewness')
list_kurtosis(list LIST) = list_aggregate(list, 'kurtosis')
list_kurtosis_pop(list LIST) = list_aggregate(list, 'kurtosis_pop')
list_stddev_pop(list LIST) = list_aggregate(list, 'stddev_pop')
list_stddev_samp(list LIST) = list_aggregate(list, 'stddev_samp')
list_var_pop(list LIST) = list_aggregate(list, 'var_pop')
list_var_samp(list LIST) = list_aggregate(list, 'var_samp')
list_bool_and(list LIST) = list_aggregate(list, 'bool_and')
list_bool_or(list LIST) = list_aggregate(list, 'bool_or')
list_bit_and(list LIST) = list_aggregate(list, 'bit_and')
list_bit_or(list LIST) = list_aggregate(list, 'bit_or')
list_bit_xor(list LIST) = list_aggregate(list, 'bit_xor')
list_string_agg(list LIST) = list_aggregate(list, 'string_agg')
list_approx_count_distinct(list LIST) = list_aggregate(list, 'approx_count_distinct')

-- How many different elements there are, apart from NULL.
list_unique, array_unique(list LIST) = len(list_distinct(_present(list)))

-- A list sorted from the greatest element down, with NULLs last unless `'NULLS FIRST'` is given.
list_reverse_sort, array_reverse_sort(list LIST, nulls VARCHAR = 'NULLS LAST') = list_sort(list, 'DESC', nulls)

-- The positions that would sort a list.
list_grade_up, array_grade_up, grade_up(list LIST) -> BIGINT[]

-- The elements at some positions, or where a list of booleans is true.
list_select, array_select(list LIST, positions BIGINT[]) -> LIKE list
list_where, array_where(list LIST, mask BOOLEAN[]) = list_select(list, array_positions(mask, true))

-- Measures of two vectors.
list_dot_product, list_inner_product, array_dot_product, array_inner_product(first DOUBLE[], second DOUBLE[]) = inner_product(first, second)
list_cosine_distance, array_cosine_distance(first DOUBLE[], second DOUBLE[]) = cosine_distance(first, second)
list_cosine_similarity, array_cosine_similarity(first DOUBLE[], second DOUBLE[]) = 1 - cosine_distance(first, second)

-- Whether a list has an element, or a map a key. DataFusion's takes text.
contains(list LIST, element) = list_contains(list, element)
contains(map MAP, key) = map_contains(map, key)

_present(list LIST) = list_filter(list, element -> element IS NOT NULL)

stored list_distinct, array_distinct(list LIST) = list_distinct(_present(list))
stored list_intersect, array_intersect(first LIST, second LIST) = list_intersect(_present(first), second)
stored list_has_all, array_has_all(list LIST, wanted LIST) = list_has_all(list, _present(wanted))
stored list_resize, array_resize(list LIST, size BIGINT) = list_select(list, generate_series(1, coalesce(size, 0)))
stored list_sum(list LIST) = list_aggregate(list, 'sum')
stored list_avg(list LIST) = list_aggregate(list, 'avg')
