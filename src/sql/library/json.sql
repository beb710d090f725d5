-- The JSON at a path, or a list of them for a list of paths or a wildcard. `json -> path` is the same.
json_extract, json_extract_path(json JSON, path PATHS) -> JSON[]
json_extract, json_extract_path(json JSON, path PATH) -> JSON

-- The same as text, with a string's quotes taken off and NULL for `null`. `json ->> path` is the same.
json_extract_string, json_extract_path_text(json JSON, path PATHS) -> VARCHAR[]
json_extract_string, json_extract_path_text(json JSON, path PATH) -> VARCHAR

-- The JSON of the string, number or boolean at a path, or NULL for anything else.
json_value(json JSON, path PATHS) -> VARCHAR[]
json_value(json JSON, path PATH) -> VARCHAR

-- Whether there is a value at a path.
json_exists(json JSON, path PATHS) -> BOOLEAN[]
json_exists(json JSON, path PATH) -> BOOLEAN

-- `OBJECT`, `ARRAY`, `VARCHAR`, `BOOLEAN`, `UBIGINT`, `BIGINT`, `DOUBLE` or `NULL`.
json_type(json JSON) -> VARCHAR
json_type(json JSON, path PATHS) -> VARCHAR[]
json_type(json JSON, path PATH) -> VARCHAR

-- An object's keys.
json_keys(json JSON) -> VARCHAR[]
json_keys(json JSON, path PATHS) -> VARCHAR[][]
json_keys(json JSON, path PATH) -> VARCHAR[]

-- An array's length, or 0 for any other value.
json_array_length(json JSON) -> BIGINT
json_array_length(json JSON, path PATHS) -> BIGINT[]
json_array_length(json JSON, path PATH) -> BIGINT

-- Whether text is JSON.
json_valid(text VARCHAR) -> BOOLEAN

-- Whether some value within the JSON has all that the part has.
json_contains(json JSON, part JSON) -> BOOLEAN

-- JSON without white space.
json(json JSON) -> JSON AS json_extract

-- JSON with a line for each value.
json_pretty(json JSON) -> VARCHAR

-- Any value as JSON. Text becomes a string.
to_json, json_quote, array_to_json, row_to_json(value) = binder

-- An array of the values.
json_array() = '[]'::JSON
json_array(values...) = binder

-- An object of keys and values, which come in turn.
json_object() = '{}'::JSON
json_object(members...) = binder

-- The JSON with each patch applied as RFC 7386 says.
json_merge_patch(json JSON, patches JSON...) -> JSON

-- The types within JSON, in the form that `json_transform` takes.
json_structure(json JSON) -> JSON

-- JSON as structs and lists of a structure such as `'{"n": "INT", "tags": ["VARCHAR"]}'`. What does not fit becomes NULL.
json_transform, from_json(json JSON, structure VARCHAR) = binder

-- The same, with an error for what does not fit.
json_transform_strict, from_json_strict(json JSON, structure VARCHAR) = binder

-- A variant's field, or its element counted from 1. `variant.key` and `variant[index]` are the same.
variant_extract(variant VARIANT, member PATH) = variant[member]

-- The type of a variant's value.
variant_typeof(variant VARIANT) -> VARCHAR

_json_group_object(members LIST) -> JSON
_json_group_structure(documents JSON[]) -> JSON
