-- Whether a map has a key, a value, or a key with that value.
map_contains(map MAP, key) = list_contains(map_keys(map), key)
map_contains_value(map MAP, value) = list_contains(map_values(map), value)
map_contains_entry(map MAP, key, value)
    = CASE WHEN map IS NOT NULL THEN map_contains(map, key) AND map[key] IS NOT DISTINCT FROM value END

-- The value of a key, or NULL. `map[key]` is the same.
map_extract_value(map MAP, key) = map[key]

-- A map from a list of structs of a key and a value.
map_from_entries(entries LIST) = binder

-- The entries of several maps. Of equal keys the last one's value counts.
map_concat(maps MAP...) = binder

-- A struct of named values, as in `struct_pack(a := 1)`.
struct_pack(fields...) = binder

-- A struct's field, by its name or by its position from 1.
struct_extract, struct_extract_at(value, field) = value[field]

-- A struct with more named values, or with new values for some of its fields.
struct_insert(value STRUCT, fields...) = binder
struct_update(value STRUCT, fields...) = binder

-- The fields of several structs.
struct_concat(values STRUCT...) = binder

-- The names of a struct's fields.
struct_keys(value STRUCT) = binder
