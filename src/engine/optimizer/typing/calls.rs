//! Calls of scalar functions.

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{Case, Expr, Operator, lit, when};

use super::casts::{leaf_of, type_name};
use super::common::{MICROSECONDS, Purpose, is_moment, quoted};
use super::numbers::Digits;
use super::operators::fine;
use super::{Typer, plain_field, zone};
use crate::engine::functions::sizes::GROWING;
use crate::engine::functions::{
    Arithmetic, Function, Op, Part, Pick, Rounding, builtin, has_several_spellings, kernel,
};
use crate::error::{bail, error, sqlstate};
use crate::format::column::{ColumnType, Container};
use crate::format::names;
use crate::format::types::LeafType::{self, *};

/// What these tell the optimizer about themselves is untrue for NULLs, or at the ends of their range.
const MISLEADING: [&str; 2] = ["array_has", "regexp_like"];

/// Functions of lists, and the position of an argument that is an element.
const WITH_ELEMENT: [(&str, usize); 11] = [
    ("array_has", 1),
    ("array_position", 1),
    ("array_positions", 1),
    ("array_append", 1),
    ("array_prepend", 0),
    ("array_remove", 1),
    ("array_remove_n", 1),
    ("array_remove_all", 1),
    ("array_replace", 1),
    ("array_replace_n", 1),
    ("array_replace_all", 1),
];

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn plain(name: &str, arguments: Vec<Expr>) -> Expr {
    Op::Plain(name.to_owned()).call(arguments)
}

/// Whether a type, or one within it, passes a test.
pub fn has_leaf(ty: &DataType, test: fn(&DataType) -> bool) -> bool {
    test(ty)
        || Container::of_arrow(ty)
            .is_some_and(|(_, children)| children.iter().any(|child| has_leaf(child.data_type(), test)))
}

fn with_doubles(ty: &DataType) -> DataType {
    match Container::of_arrow(ty) {
        _ if ty.is_decimal() => DataType::Float64,
        Some((container, children)) if has_leaf(ty, DataType::is_decimal) => container.arrow(
            children.iter().map(|child| Field::new(child.name(), with_doubles(child.data_type()), true)).collect(),
        ),
        _ => ty.clone(),
    }
}

impl Typer<'_> {
    /// Calls one of DataFusion's functions.
    pub fn call_named(self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let function = builtin::scalar(name).ok_or_else(|| error!(Internal, "there is no function {name}"))?;
        self.call(ScalarFunction::new_udf(function.clone(), arguments))
    }

    pub(super) fn call(self, ScalarFunction { func, mut args }: ScalarFunction) -> Result<Expr> {
        if Function::of(&func).is_some() {
            return Ok(Expr::ScalarFunction(ScalarFunction { func, args }));
        }
        let name = builtin::scalar_name(&func).unwrap_or_default();
        if let Some(ours) = self.replacement(name, &mut args)? {
            return Ok(ours);
        }
        let call = Expr::ScalarFunction(ScalarFunction { args: self.arguments(&*func, args)?, func });
        // Floats are results of DataFusion's mathematics, or else are passed on as they came.
        let computes_float = || {
            self.ty(&call).is_ok_and(|ty| ty.is_floating())
                && !["coalesce", "nvl2"].contains(&name)
                && !name.contains("cast")
        };
        Ok(match &call {
            Expr::ScalarFunction(ScalarFunction { args, .. })
                if !name.is_empty()
                    && !args.is_empty()
                    && (MISLEADING.contains(&name) || GROWING.contains(&name) || computes_float()) =>
            {
                plain(name, args.clone())
            }
            _ => call,
        })
    }

    /// Converts arguments to the types that a function asks for. Decimals become doubles beside a float, which
    /// DataFusion would round to a decimal, and for a function that takes none.
    pub(super) fn arguments(self, function: &impl UDFCoercionExt, args: Vec<Expr>) -> Result<Vec<Expr>> {
        let given = args.iter().map(|argument| self.field(argument)).collect::<Result<Vec<_>>>()?;
        let doubles = || Vec::from_iter(given.iter().map(|field| plain_field(with_doubles(field.data_type()))));
        let refusal = || {
            let types = Vec::from_iter(given.iter().map(|field| type_name(field))).join(", ");
            error!(Invalid, "there is no function {}({types})", function.name()).coded(sqlstate::NO_FUNCTION)
        };
        // A sum of a rank and a number is a HUGEINT, and is often a position or a length.
        let narrow = |field: &FieldRef| match leaf_of(field) {
            Some(ty) if ty.is_wide() => plain_field(DataType::Int64),
            _ => field.clone(),
        };
        let of_integers = || fields_with_udf(&Vec::from_iter(given.iter().map(narrow)), function);
        let of_doubles = || fields_with_udf(&doubles(), function).map_err(|_| refusal());
        let mut wanted = fields_with_udf(&given, function)
            .or_else(|_| of_doubles())
            .or_else(|error| of_integers().map_err(|_| error))?;
        let is_rounded = |(given, wanted): (&FieldRef, &FieldRef)| {
            has_leaf(given.data_type(), DataType::is_floating) && !has_leaf(wanted.data_type(), DataType::is_floating)
        };
        if given.iter().zip(&wanted).any(is_rounded) {
            wanted = of_doubles()?;
        }
        // DataFusion would work on the text that a nested value is shown as.
        if given
            .iter()
            .zip(&wanted)
            .any(|(given, wanted)| given.data_type().is_nested() && wanted.data_type().is_string())
            && !function.name().starts_with("concat")
        {
            return Err(refusal().into());
        }
        args.into_iter().zip(wanted).map(|(argument, field)| self.coerce(argument, field.data_type())).collect()
    }

    /// What stands for a call of DataFusion's function. With `None` the call stays, and may have other arguments.
    fn replacement(self, name: &str, args: &mut Vec<Expr>) -> Result<Option<Expr>> {
        let first = args.first().map(|first| self.leaf(first)).transpose()?.flatten();
        let double = |expr: &Expr| self.to_leaf(expr.clone(), Float64);
        let in_domain = |value: Expr| match Function::called_by(&value) {
            Some((Function { op: Op::InDomain(checked), .. }, _)) if checked == name => value,
            _ => Op::InDomain(name.to_owned()).call(vec![value]),
        };
        let positive = |expr: &Expr| double(expr).map(in_domain);
        let texts = |args: &[Expr]| args.iter().map(|argument| self.text(argument.clone())).collect::<Result<Vec<_>>>();
        let with_flags = |args: &[Expr], count: usize| {
            args.iter()
                .cloned()
                .chain([lit("")])
                .take(count)
                .map(|text| self.to_leaf(text, Varchar))
                .collect::<Result<Vec<_>>>()
        };
        Ok(Some(match (name, &args[..]) {
            ("get_field", [value, path @ ..]) => return self.fields(value, path),
            ("coalesce" | "nvl", [_, ..]) => self.coalesce(std::mem::take(args))?,
            ("nvl2", [test, value, otherwise]) => {
                let branch = (test.clone().is_not_null().into(), value.clone().into());
                self.case(Case::new(None, vec![branch], Some(otherwise.clone().into())))?
            }
            ("character_length", [list]) if self.ty(list)?.is_list() => {
                self.to_leaf(self.call_named("array_length", vec![list.clone()])?, Int64)?
            }
            ("cast_to_type", [value, like]) => self.cast(value.clone(), &self.field(like)?)?,
            ("try_cast_to_type", [value, like]) => self.try_cast(value.clone(), &self.field(like)?)?,
            ("greatest" | "least", [_, ..]) => Op::Pick(if name == "least" { Pick::Least } else { Pick::Greatest })
                .call(self.unify(std::mem::take(args), Purpose::Value)?),
            ("nullif", [_, _]) => {
                *args = self.unify(std::mem::take(args), Purpose::Value)?;
                let (value, ty) = (args[0].clone(), self.ty(&args[0])?);
                if !super::may_be_copied(&value) || !(has_several_spellings(&ty) || ty.is_null()) {
                    return Ok(None);
                }
                self.typed(
                    when(self.binary(value.clone(), Operator::Eq, args[1].clone())?, lit(ScalarValue::Null))
                        .otherwise(value)?,
                )?
            }
            ("round" | "trunc" | "floor" | "ceil", [value, places @ ..])
                if let (Some(ty @ Decimal { .. }), ..=1) = (first, places.len()) =>
            {
                self.rounded(name, (value, ty), places.first())?
            }
            ("round" | "trunc", [value, places]) if let Some(ty @ (Float32 | Float64)) = first => {
                let way = if name == "round" { Rounding::Round } else { Rounding::Trunc };
                let arguments = vec![double(value)?, self.to_leaf(places.clone(), Int64)?];
                self.to_leaf(Op::Round(way).giving(Float64).call(arguments), ty)?
            }
            ("sqrt" | "ln" | "log10" | "log2" | "asin" | "acos" | "atanh" | "sin" | "cos" | "tan" | "cot", [value]) => {
                plain(name, vec![in_domain(if first == Some(Float32) { value.clone() } else { double(value)? })])
            }
            ("log", [value]) => plain("log10", vec![positive(value)?]),
            ("log", [base, value]) => {
                let [base, value] = [positive(base)?, positive(value)?].map(|number| plain("log10", vec![number]));
                self.arithmetic(value, Arithmetic::Divide, base)?
            }
            ("power", [base, exponent]) => plain(name, vec![double(base)?, double(exponent)?]),
            // DataFusion would ask for memory by a negative length.
            ("lpad" | "rpad", [text, length, fill @ ..]) if fill.len() < 2 => {
                let length = self.to_leaf(length.clone(), Int64)?;
                let length = self.call_named("greatest", vec![length.clone(), length & lit(0_i64)])?;
                let mut args = self.texts([std::slice::from_ref(text), fill].concat())?;
                args.insert(1, length);
                plain(
                    name,
                    self.arguments(
                        &**builtin::scalar(name).ok_or_else(|| error!(Internal, "there is no {name}"))?,
                        args,
                    )?,
                )
            }
            ("regexp_replace", [_, _, _] | [_, _, _, _]) => kernel(name, Varchar, with_flags(args, 4)?),
            ("regexp_match", [_, _] | [_, _, _]) => kernel(name, ColumnType::list(Varchar), with_flags(args, 3)?),
            ("regexp_instr", [_, _, _, nth, _, _]) if *nth != lit(1_i64) => {
                bail!(Unsupported, "regexp_instr of a group is supported only in the first match")
            }
            ("regexp_like", [text, pattern, flags]) => {
                when(flags.clone().is_not_null(), plain(name, texts(&[text.clone(), pattern.clone(), flags.clone()])?))
                    .end()?
            }
            _ => {
                return self
                    .of_time(name, args, first)?
                    .map_or_else(|| self.of_containers(name, args), |ours| Ok(Some(ours)));
            }
        }))
    }

    /// DataFusion makes a `CASE` of it, which evaluates a value once to test it and once more to use it.
    fn coalesce(self, values: Vec<Expr>) -> Result<Expr> {
        let values = self.unify(values, Purpose::Value)?;
        let cannot_fail =
            |value: &Expr| matches!(value, Expr::Column(_) | Expr::Literal(..) | Expr::OuterReferenceColumn(..));
        match builtin::scalar("coalesce") {
            Some(lazy)
                if !values[1..].iter().all(cannot_fail)
                    && values[..values.len() - 1].iter().all(super::may_be_copied) =>
            {
                Ok(lazy.call(values))
            }
            _ => Ok(Op::Pick(Pick::Coalesce).call(values)),
        }
    }

    /// `None` unless they lie in structs. Names match in any case.
    fn fields(self, value: &Expr, path: &[Expr]) -> Result<Option<Expr>> {
        let mut value = value.clone();
        for name in path {
            if let Some(member) = self.member(&value, name)? {
                value = member;
                continue;
            }
            let (DataType::Struct(fields), Some(name)) = (self.ty(&value)?, text_of(name)) else { return Ok(None) };
            let in_any_case = || fields.iter().position(|field| field.name().eq_ignore_ascii_case(name));
            let Some(index) = fields.find(name).map(|(index, _)| index).or_else(in_any_case) else {
                let hint = names::suggestion(name, fields.iter().map(|field| field.name().as_str()));
                return Err(error!(Invalid, "field {name} does not exist{hint}").coded(sqlstate::NO_COLUMN).into());
            };
            value = Op::Field(index).call(vec![value]);
        }
        Ok(Some(value))
    }

    /// The result has just the places that are asked for, if those are known.
    fn rounded(self, name: &str, (value, ty): (&Expr, LeafType), places: Option<&Expr>) -> Result<Expr> {
        let way = match name {
            "round" => Rounding::Round,
            "trunc" => Rounding::Trunc,
            "floor" => Rounding::Floor,
            _ => Rounding::Ceil,
        };
        let places = self.to_leaf(places.cloned().unwrap_or(lit(0)), Int64)?;
        let own = Digits::of(ty).ok_or_else(|| error!(Internal, "{ty} has no digits"))?;
        let scale = match places.as_literal() {
            Some(ScalarValue::Int64(Some(places))) => (*places).clamp(0, own.scale.into()) as u32,
            _ => own.scale,
        };
        let result = Digits { whole: own.whole + (own.scale - scale).max(1), scale };
        Ok(Op::Round(way).giving(result.decimal()).call(vec![self.to_leaf(value.clone(), ty)?, places]))
    }

    /// An argument that should be a moment, in its own plain type. Text is taken for an instant.
    fn moment(self, name: &str, expr: &Expr, to: impl Fn(LeafType) -> LeafType) -> Result<(Expr, LeafType)> {
        let ty = match self.leaf(expr)? {
            Some(ty) if is_moment(ty) => to(ty),
            Some(Varchar) => {
                let ty = to(if zone::current().is_some() { TimestampTz } else { MICROSECONDS });
                return Ok((self.to_leaf(self.to_leaf(expr.clone(), TimestampTz)?, ty)?, ty));
            }
            None if self.ty(expr)?.is_null() => to(MICROSECONDS),
            _ => bail!(Invalid, "{name} takes a date or a timestamp, not {}", type_name(&*self.field(expr)?)),
        };
        Ok((self.to_leaf(expr.clone(), ty)?, ty))
    }

    /// What a zone's clocks show at an instant, or the instant at which they show a time.
    pub fn at_time_zone(self, value: Expr, zone: Expr) -> Result<Expr> {
        let is_instant = quoted(&value).is_some() || self.leaf(&value)?.is_some_and(LeafType::is_zoned);
        let (from, to) = if is_instant { (TimestampTz, MICROSECONDS) } else { (MICROSECONDS, TimestampTz) };
        Ok(Op::AtTimeZone.giving(to).call(vec![self.moment("AT TIME ZONE", &value, |_| from)?.0, self.text(zone)?]))
    }

    pub fn strftime(self, value: &Expr, pattern: &Expr) -> Result<Expr> {
        // DuckDB takes the two in either order.
        let (value, pattern) =
            if self.leaf(pattern)?.is_some_and(is_moment) { (pattern, value) } else { (value, pattern) };
        self.formatted(Op::Strftime, "strftime", value, pattern)
    }

    fn formatted(self, op: Op, name: &str, value: &Expr, pattern: &Expr) -> Result<Expr> {
        let (value, ty) = self.moment(name, value, |own| own)?;
        Ok(op
            .giving(Varchar)
            .call([value, self.text(pattern.clone())?].into_iter().chain(zone::argument(ty)).collect()))
    }

    fn of_time(self, name: &str, args: &[Expr], first: Option<LeafType>) -> Result<Option<Expr>> {
        let part = |expr: &Expr| {
            let given = text_of(expr)
                .ok_or_else(|| error!(Unsupported, "{name} is supported only for a part that is a literal"))?;
            Part::named(given).ok_or_else(|| error!(Unsupported, "the part {given:?} is not supported in {name}"))
        };
        let is_clock_time = |expr: &Expr| self.leaf(expr).is_ok_and(|ty| ty.is_some_and(LeafType::is_time));
        let counted = match name {
            "to_timestamp" | "to_timestamp_seconds" => Some((TimestampTz, 1)),
            "to_timestamp_millis" => Some((TimestampTz, 1000)),
            "to_timestamp_micros" => Some((TimestampTz, 1_000_000)),
            _ => None,
        };
        Ok(Some(match (name, args) {
            ("now", []) => Op::Now.giving(TimestampTz).call(Vec::new()),
            ("date_part", [given, value]) => {
                let (value, ty) = match self.leaf(value)? {
                    Some(ty) if ty == Interval || ty.is_time() => (self.to_leaf(value.clone(), ty)?, ty),
                    _ => self.moment(name, value, |own| own)?,
                };
                let part = part(given)?;
                if !part.applies_to(ty) {
                    bail!(Invalid, "a value of type {ty} has no part {}", part.name());
                }
                let result = match part {
                    Part::Epoch => Float64,
                    Part::Nanosecond => Int64,
                    _ => Int32,
                };
                let value = if part == Part::Epoch { value } else { self.local(value, ty)?.0 };
                Op::Part(part).giving(result).call(vec![lit(part.name()), value])
            }
            ("date_trunc", [unit, value]) if !is_clock_time(value) => {
                let (value, ty) = self.moment(name, value, |own| if own == Date { MICROSECONDS } else { own })?;
                let unit = Some(part(unit)?)
                    .filter(|part| part.is_unit())
                    .ok_or_else(|| error!(Unsupported, "date_trunc to {unit} is not supported"))?;
                self.truncated(unit, value, ty)?
            }
            ("date_bin", [width, value, origin @ ..]) if origin.len() < 2 && !is_clock_time(value) => {
                let (value, ty) = self.moment(name, value, fine)?;
                let origin = self.to_leaf(origin.first().cloned().unwrap_or(lit("1970-01-01 00:00:00+00")), ty)?;
                Op::Bin.giving(ty).call(vec![self.to_leaf(width.clone(), Interval)?, value, origin])
            }
            ("generate_series" | "range", [start, end, step])
                if first.is_some_and(is_moment) || self.leaf(step)? == Some(Interval) =>
            {
                let mut ends = self
                    .unify(vec![self.moment(name, start, fine)?.0, self.moment(name, end, fine)?.0], Purpose::Value)?;
                let item = self.leaf(&ends[0])?.unwrap_or(MICROSECONDS);
                ends.push(self.to_leaf(step.clone(), Interval)?);
                ends.extend(zone::argument(item));
                Op::Series { includes_end: name != "range" }.giving(ColumnType::list(item)).call(ends)
            }
            // With a `%` the pattern is DataFusion's own.
            ("to_char", [value, pattern])
                if !text_of(pattern).is_some_and(|pattern| pattern.contains('%'))
                    || first.and_then(zone::argument).is_some() =>
            {
                self.formatted(Op::ToChar, name, value, pattern)?
            }
            ("to_date", [value]) if first.and_then(zone::argument).is_some() => self.to_leaf(value.clone(), Date)?,
            ("to_time", [value]) if first.and_then(zone::argument).is_some() => self.to_leaf(value.clone(), Time)?,
            // DataFusion's would label their results with the zone.
            ("to_timestamp_nanos", _) if zone::current().is_some() => {
                bail!(Unsupported, "{name} is not supported outside UTC")
            }
            ("to_unixtime", [value]) if first.is_some_and(is_moment) => {
                let whole = self.call_named("date_trunc", vec![lit("second"), value.clone()])?;
                self.to_leaf(self.call_named("date_part", vec![lit("epoch"), whole])?, Int64)?
            }
            ("to_unixtime", [value]) if matches!(first, Some(Decimal { .. })) => {
                self.call_named(name, vec![self.to_leaf(value.clone(), Float64)?])?
            }
            // Its result would only be shown in that zone, and have UTC's days and hours.
            ("from_unixtime", [_, _]) => {
                bail!(Unsupported, "from_unixtime with a zone is not supported; write to_timestamp(..) AT TIME ZONE")
            }
            ("to_local_time", [value])
                if matches!(self.ty(value)?, DataType::Timestamp(TimeUnit::Microsecond, _))
                    && LeafType::of_exact(&self.ty(value)?).is_some() =>
            {
                self.to_leaf(value.clone(), MICROSECONDS)?
            }
            (_, [value, patterns @ ..]) if let Some((ty, per_second)) = counted => {
                let moment = match first {
                    _ if !patterns.is_empty() => Op::Strptime.giving(ty).call(
                        [zone::name()].iter().chain(args).map(|text| self.text(text.clone())).collect::<Result<_>>()?,
                    ),
                    Some(own) if own.is_number() => Op::FromEpoch(per_second).giving(ty).call(vec![
                        self.to_leaf(value.clone(), if own.arrow().is_integer() { Int64 } else { Float64 })?,
                    ]),
                    _ => self.to_leaf(value.clone(), ty)?,
                };
                match name {
                    "to_timestamp_seconds" => Op::Truncate(Part::Second).giving(ty).call(vec![moment]),
                    "to_timestamp_millis" => Op::Truncate(Part::Millisecond).giving(ty).call(vec![moment]),
                    _ => moment,
                }
            }
            _ => return Ok(None),
        }))
    }

    fn of_containers(self, name: &str, args: &mut Vec<Expr>) -> Result<Option<Expr>> {
        let element_of = |list: &Expr| match Container::of_arrow(&self.ty(list)?) {
            Some((Container::List, [item])) => {
                Ok::<_, datafusion::common::DataFusionError>(Some(item.data_type().clone()))
            }
            _ => Ok(None),
        };
        if let Some((_, position)) =
            WITH_ELEMENT.iter().find(|(known, position)| *known == name && args.len() > (*position).max(1))
            && let Some(item) = element_of(&args[1 - position])?
        {
            let searches = matches!(name, "array_has" | "array_position" | "array_positions");
            let is_variant = self.leaf(&args[*position])? == Some(Variant);
            let purpose = if searches && is_variant { Purpose::Comparison } else { Purpose::Value };
            let stand_in = Expr::OuterReferenceColumn(plain_field(item), "element".into());
            let element = self.unify(vec![stand_in, std::mem::take(&mut args[*position])], purpose)?.swap_remove(1);
            let list =
                self.coerce(std::mem::take(&mut args[1 - position]), &DataType::new_list(self.ty(&element)?, true))?;
            (args[1 - position], args[*position]) =
                if searches { (self.key(list)?, self.key(element)?) } else { (list, element) };
        }
        match (name, &mut args[..]) {
            ("array_max" | "array_min" | "array_sort", [list, ..])
                if has_leaf(&self.ty(list)?, crate::format::variant::is_storage) =>
            {
                bail!(Invalid, "{name} does not take variants; cast them")
            }
            // DataFusion would spell the elements in its own way.
            ("array_to_string", [list, ..])
                if let Some(ty) = self.type_of(list)?
                    && ty.contains(&|ty| {
                        ty.leaf().is_some_and(|leaf| !matches!(leaf, Varchar | Json) && !leaf.arrow().is_integer())
                    }) =>
            {
                *list = self.to_type(std::mem::take(list), &super::documents::with_leaves(&ty, &|_| Varchar))?;
            }
            ("make_array", [_, _, ..]) => *args = self.unify(std::mem::take(args), Purpose::Value)?,
            ("concat" | "concat_ws", given)
                if given.iter().all(|argument| self.ty(argument).is_ok_and(|ty| !ty.is_list() && !ty.is_binary())) =>
            {
                *args = self.texts(std::mem::take(args))?;
            }
            // DataFusion would copy the elements that lie hidden under a NULL.
            ("array_append", [list, _]) | ("array_prepend", [_, list]) if let Some(item) = element_of(list)? => {
                let called = Function::called_by(list).map(|(function, _)| &function.op);
                if !matches!(called, Some(Op::Pick(Pick::Coalesce))) {
                    let empty = lit(ScalarValue::List(ScalarValue::new_list_nullable(&[], &item)));
                    *list = self.coalesce(vec![std::mem::take(list), empty])?;
                }
            }
            ("array_has_all" | "array_has_any", [list, wanted]) if let Some(function) = builtin::scalar(name) => {
                let are_known = list.clone().is_not_null().and(wanted.clone().is_not_null());
                let lists = self.arguments(&**function, std::mem::take(args))?.into_iter().map(|list| self.key(list));
                return Ok(Some(when(are_known, plain(name, lists.collect::<Result<_>>()?)).end()?));
            }
            // It gives a list of one NULL for a key that is not there.
            ("map_extract", [map, key])
                if let Some((Container::Map, [keys, values])) = Container::of_arrow(&self.ty(map)?) =>
            {
                let key = self.coerce(key.clone(), keys.data_type())?;
                let is_missing = !self
                    .call_named("array_has", vec![self.call_named("map_keys", vec![map.clone()])?, key.clone()])?;
                let none = lit(ScalarValue::List(ScalarValue::new_list_nullable(&[], values.data_type())));
                return self.typed(when(is_missing, none).otherwise(plain(name, vec![map.clone(), key]))?).map(Some);
            }
            _ => {}
        }
        Ok(None)
    }

    /// `container[index]`, of a list, a map, a struct, a document or text.
    pub fn element(self, container: Expr, index: Expr) -> Result<Expr> {
        if let Some(member) = self.member(&container, &index)? {
            return Ok(member);
        }
        let (ty, item) =
            (self.ty(&container)?, self.type_of(&container)?.and_then(|ty| Some(ty.children().last()?.ty.clone())));
        let element = match Container::of_arrow(&ty) {
            Some((Container::Map, [keys, _])) => {
                let values = plain("map_extract", vec![container, self.coerce(index, keys.data_type())?]);
                self.call_named("array_element", vec![values, lit(1_i64)])?
            }
            Some((Container::Struct, fields)) if let Some(ScalarValue::Int64(Some(position))) = index.as_literal() => {
                let index = usize::try_from(position - 1).ok().filter(|index| *index < fields.len());
                return Ok(Op::Field(index.ok_or_else(|| error!(Invalid, "the struct has no field {position}"))?)
                    .call(vec![container]));
            }
            Some((Container::Struct, _)) => return self.call_named("get_field", vec![container, index]),
            None if ty.is_string() && !self.ty(&index)?.is_string() => {
                return Ok(kernel(
                    "text_element",
                    Varchar,
                    vec![self.to_leaf(container, Varchar)?, self.to_leaf(index, Int64)?],
                ));
            }
            _ if !ty.is_null()
                && (!ty.is_nested()
                    || self.ty(&index)?.is_string()
                        && quoted(&index).is_some_and(|key| super::number(key).is_none())) =>
            {
                let index = text_of(&index).map_or_else(|| "elements".to_owned(), |name| format!("field {name}"));
                bail!(Invalid, "a value of type {} has no {index}", type_name(&*self.field(&container)?))
            }
            _ => self.call_named("array_element", vec![container, index])?,
        };
        item.into_iter()
            .filter(|item| item.leaf() == Some(Json))
            .try_fold(element, |element, item| self.labelled(element, item))
    }
}
