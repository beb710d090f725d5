-- Whether a number, a date or a timestamp is finite, or is infinite.
isfinite(number DOUBLE) = abs(number) < 'infinity'
isfinite(moment MOMENT) = moment NOT IN ('infinity', '-infinity')
isinf(number DOUBLE) = abs(number) = 'infinity'
isinf(moment MOMENT) = NOT isfinite(moment)

-- -1, 0 or 1.
sign(number DOUBLE) = (nanvl(signum(number), 0e0))::TINYINT

-- Whether the sign is set, as it is in `-0.0`.
signbit(number DOUBLE) -> BOOLEAN

-- Other names of `ceil`, `%`, `gcd` and `lcm`.
ceiling(number) = ceil(number)
mod(dividend, divisor) = dividend % divisor
greatest_common_divisor(first BIGINT, second BIGINT) = gcd(first, second)
least_common_multiple(first BIGINT, second BIGINT) = lcm(first, second)

-- The quotient rounded down, and what is then left.
fdiv(dividend DOUBLE, divisor DOUBLE) = floor(dividend / divisor)
fmod(dividend DOUBLE, divisor DOUBLE) = dividend - divisor * floor(dividend / divisor)

-- The next even number, away from zero.
even(number DOUBLE) -> DOUBLE

-- A number rounded to some places, with a half going to the even digit.
round_even, roundbankers(number DOUBLE, places BIGINT) -> DOUBLE

-- The bits that only one of two integers has.
xor(first BIGINT, second BIGINT) -> BIGINT

-- How many bits are set.
bit_count(number INTEGRAL) -> TINYINT

-- An integer's digits in base 2, or in another base up to 36.
bin, to_binary(number BIGINT) -> VARCHAR
to_base(number BIGINT, radix BIGINT, width BIGINT = 0) -> VARCHAR

-- A count of bytes as in `1.5 KiB`.
format_bytes, formatreadablesize(bytes BIGINT) -> VARCHAR
