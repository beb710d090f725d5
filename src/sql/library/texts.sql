-- The number of characters, elements or entries.
len(text VARCHAR) = length(text)::BIGINT
len(list LIST) = length(list)
len(map MAP) = cardinality(map)::BIGINT

-- The number of bytes.
strlen(text VARCHAR) = octet_length(text)::BIGINT

-- Other names of `lower`, `upper`, `starts_with` and `ends_with`.
lcase(text VARCHAR) = lower(text)
ucase(text VARCHAR) = upper(text)
prefix(text VARCHAR, start VARCHAR) = starts_with(text, start)
suffix(text VARCHAR, finish VARCHAR) = ends_with(text, finish)

-- The code point of the first character, or -1.
unicode, ord(text VARCHAR) -> INTEGER

-- One character, or those from one position to another. `text[index]` and `text[first:last]` are the same.
array_extract, list_element, list_extract(text VARCHAR, index BIGINT) = text[index]
array_slice, list_slice(text VARCHAR, first BIGINT, last BIGINT) -> VARCHAR AS text_slice

-- The parts between separators. An empty separator parts the characters.
string_split, str_split, split(text VARCHAR, separator VARCHAR) -> VARCHAR[]

-- The values by a pattern such as `'%05d %s %.2f'`.
printf(pattern VARCHAR) -> VARCHAR
printf(pattern VARCHAR, values SCALAR...) -> VARCHAR

-- The values by a pattern such as `'{:05} {} {:.2f}'`.
format(pattern VARCHAR) -> VARCHAR
format(pattern VARCHAR, values SCALAR...) -> VARCHAR

-- Whether a regular expression matches a part of the text, or all of it.
regexp_matches(text VARCHAR, pattern VARCHAR, flags VARCHAR = '') -> BOOLEAN
regexp_full_match(text VARCHAR, pattern VARCHAR, flags VARCHAR = '') -> BOOLEAN

-- A group of the first match, or the empty text. With a list of names, a struct of the groups.
regexp_extract(text VARCHAR, pattern VARCHAR, number BIGINT = 0, flags VARCHAR = '') -> VARCHAR
regexp_extract(text VARCHAR, pattern VARCHAR, flags VARCHAR) = regexp_extract(text, pattern, 0, flags)
regexp_extract(text VARCHAR, pattern VARCHAR, names VARCHAR[], flags VARCHAR = '') = binder

-- A group of each match.
regexp_extract_all(text VARCHAR, pattern VARCHAR, number BIGINT = 0, flags VARCHAR = '') -> VARCHAR[]

-- The parts between matches, as a list or as rows.
regexp_split_to_array, string_split_regex, str_split_regex(text VARCHAR, pattern VARCHAR, flags VARCHAR = '') -> VARCHAR[] AS regexp_split
regexp_split_to_table(text VARCHAR, pattern VARCHAR) = unnest(regexp_split_to_array(text, pattern))

-- The pattern that matches just this text.
regexp_escape(text VARCHAR) -> VARCHAR

-- `LIKE` with an `ESCAPE`, as DuckDB stores it in a view.
like_escape(text VARCHAR, pattern VARCHAR, escape VARCHAR) = binder
ilike_escape(text VARCHAR, pattern VARCHAR, escape VARCHAR) = binder
not_like_escape(text VARCHAR, pattern VARCHAR, escape VARCHAR) = NOT like_escape(text, pattern, escape)
not_ilike_escape(text VARCHAR, pattern VARCHAR, escape VARCHAR) = NOT ilike_escape(text, pattern, escape)

-- Text without its accents, or in Unicode's composed form.
strip_accents(text VARCHAR) -> VARCHAR
nfc_normalize(text VARCHAR) -> VARCHAR

-- Text as its UTF-8 bytes, and back. DataFusion's take the name of an encoding too.
encode(text VARCHAR) -> BLOB
decode(bytes BLOB) -> VARCHAR

-- Hexadecimal digits in capitals, and the bytes that such digits spell.
hex(number BIGINT) = upper(to_hex(number))
hex(text VARCHAR) = hex(encode(text))
hex(bytes BLOB) -> VARCHAR
unhex, from_hex(text VARCHAR) -> BLOB

-- Bytes as Base64, and back.
base64, to_base64(bytes BLOB) -> VARCHAR
from_base64(text VARCHAR) -> BLOB

-- The SHA-1 digest, in hexadecimal.
sha1(text VARCHAR) = sha1(encode(text))
sha1(bytes BLOB) -> VARCHAR

-- Text with percent signs for what a URL reserves, and back.
url_encode(text VARCHAR) -> VARCHAR
url_decode(text VARCHAR) -> VARCHAR

-- How many bytes differ, in two texts of one length.
hamming, mismatches(first VARCHAR, second VARCHAR) -> BIGINT

-- How many bytes must be changed, added or removed, and in the second function swapped, to make one text of the other.
editdist3(first VARCHAR, second VARCHAR) -> BIGINT AS byte_levenshtein
damerau_levenshtein(first VARCHAR, second VARCHAR) -> BIGINT

-- How alike two texts are, from 0 to 1.
jaccard(first VARCHAR, second VARCHAR) -> DOUBLE
jaro_similarity(first VARCHAR, second VARCHAR) -> DOUBLE
jaro_winkler_similarity(first VARCHAR, second VARCHAR) -> DOUBLE

stored levenshtein(first VARCHAR, second VARCHAR) = editdist3(first, second)
stored sha256(value) = encode(sha256(value), 'hex')
