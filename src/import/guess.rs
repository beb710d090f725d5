//! What a column's values say about its type, and about how they are spelled.

use arrow::datatypes::TimeUnit;
use chrono::Datelike;
use serde_json::value::RawValue;

use super::json::{Json, Keys};
use super::options::ReadOptions;
use super::value_format;
use super::value_format::{Moment, Number};
use crate::format::column::{ColumnType, Container};
use crate::format::text;
use crate::format::types::LeafType;

/// An object with more keys than this, or that lies deeper, stays JSON.
const MOST_FIELDS: usize = 200;
const MOST_DEPTH: usize = 16;

/// A line, and a value in it. Line 0 is the name of a folder.
pub type Example = (u64, String);

fn note(example: &mut Option<Example>, line: u64, text: &str) {
    example.get_or_insert_with(|| (line, text.chars().take(100).collect()));
}

/// The evidence for two ways to read values: point or comma, or day or month first.
#[derive(Clone, Default)]
pub struct Vote {
    /// The values that only the one way can read, and only the other.
    pub only: [u64; 2],
    /// One that they read differently.
    pub doubt: Option<Example>,
}

impl Vote {
    fn cast(&mut self, readings: [Option<&str>; 2], line: u64, text: &str) {
        match readings {
            [Some(_), None] => self.only[0] += 1,
            [None, Some(_)] => self.only[1] += 1,
            [one, other] if one != other => note(&mut self.doubt, line, text),
            _ => {}
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.only = [self.only[0] + other.only[0], self.only[1] + other.only[1]];
        self.doubt = self.doubt.take().or_else(|| other.doubt.clone());
    }

    /// Whether it is the first way, if all the evidence agrees.
    pub fn verdict(&self) -> Option<bool> {
        ((self.only[0] == 0) != (self.only[1] == 0)).then_some(self.only[0] > 0)
    }

    fn is_split(&self) -> bool {
        self.only.iter().all(|count| *count > 0)
    }
}

/// One of the two things that a [`Vote`] is on.
pub struct Question {
    pub concerns: fn(LeafType) -> bool,
    pub of: fn(&Guess) -> &Vote,
    pub of_mut: fn(&mut Guess) -> &mut Vote,
    /// What an ambiguous value may do, the option that settles it, and that option's values.
    pub words: (&'static str, &'static str, [&'static str; 2]),
}

pub const MARK: Question = Question {
    concerns: LeafType::is_number,
    of: |guess| &guess.marks,
    of_mut: |guess| &mut guess.marks,
    words: ("have a decimal mark or set thousands apart", "decimal", [".", ","]),
};

pub const ORDER: Question = Question {
    concerns: |ty| ty == LeafType::Date || ty.is_timestamp(),
    of: |guess| &guess.order,
    of_mut: |guess| &mut guess.order,
    words: ("begin with the day or with the month", "date_order", ["dmy", "mdy"]),
};

#[derive(Clone, Copy)]
enum Kind {
    Flag,
    Number,
    /// NaN or an infinity.
    Special,
    Moment,
    Time,
    Text,
    List,
    Object,
}

#[derive(Clone, Default)]
pub struct Guess {
    /// How many values there are of each kind, and the first.
    kinds: [(u64, Option<Example>); 8],
    /// How many texts stand for NULL, if the column is not text.
    missing: u64,
    pub marks: Vote,
    pub order: Vote,
    /// A date whose year has two digits, and would lie in the future.
    pub future: Option<Example>,
    digits: Digits,
    /// The longest fraction of the numbers that can be read both ways, by a point and by a comma.
    doubtful: [Option<usize>; 2],
    has_nan: bool,
    /// Whether any moment has a time, a zone, and nanoseconds.
    moments: [bool; 3],
    items: Option<Box<Guess>>,
    keys: Keys,
    fields: Vec<Guess>,
    is_unruly: bool,
}

#[derive(Clone, Copy, Default)]
struct Digits {
    whole: usize,
    fraction: Option<usize>,
    has_exponent: bool,
    is_loose: bool,
    outgrows_integer: bool,
    outgrows_double: bool,
}

impl Digits {
    fn of(number: &Number<'_>) -> Self {
        let Number { whole, fraction, has_exponent, .. } = *number;
        Self {
            whole,
            fraction,
            has_exponent,
            is_loose: false,
            outgrows_integer: whole > 18 && number.plain.parse::<i64>().is_err(),
            outgrows_double: !number.fits_double(),
        }
    }

    fn absorb(&mut self, other: Self) {
        (self.whole, self.fraction) = (self.whole.max(other.whole), self.fraction.max(other.fraction));
        self.has_exponent |= other.has_exponent;
        self.is_loose |= other.is_loose;
        self.outgrows_integer |= other.outgrows_integer;
        self.outgrows_double |= other.outgrows_double;
    }

    /// The usual type that keeps every digit.
    fn ty(self, has_special: bool) -> Option<LeafType> {
        let scale = self.fraction.unwrap_or(0);
        match self.fraction {
            None if self.is_loose => None,
            _ if self.has_exponent => Some(LeafType::Float64).filter(|_| !self.outgrows_double),
            None if !self.outgrows_integer && !has_special => Some(LeafType::Int64),
            _ if !self.outgrows_double => Some(LeafType::Float64),
            _ => LeafType::decimal(38, scale as i64).filter(|_| self.whole + scale <= 38 && !has_special),
        }
    }
}

impl Guess {
    fn count(&mut self, kind: Kind, line: u64, text: &str) {
        let (count, first) = &mut self.kinds[kind as usize];
        *count += 1;
        note(first, line, text);
    }

    fn of_kind(&self, kind: Kind) -> u64 {
        self.kinds[kind as usize].0
    }

    fn values(&self) -> u64 {
        self.kinds.iter().map(|(count, _)| count).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.values() + self.missing == 0
    }

    /// Takes a field of CSV, or with `is_string` one of JSON's strings, which is no number whatever it holds.
    pub fn see_text(&mut self, spelled: &str, is_string: bool, line: u64, reading: &ReadOptions) {
        let text = spelled.trim();
        if value_format::is_surely_text(text) {
            return self.count(Kind::Text, line, text);
        }
        if (1..=15).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_digit())
            && (text.len() == 1 || !text.starts_with('0'))
        {
            self.digits.whole = self.digits.whole.max(text.len());
            return self.count(if is_string { Kind::Text } else { Kind::Number }, line, text);
        }
        self.has_nan |= value_format::is_nan(text);
        if value_format::is_missing(text) || value_format::is_nan(text) {
            return self.missing += 1;
        }
        let kind = match self.see_number(text, line, reading) {
            Some(kind) => Some(kind).filter(|_| !is_string),
            None if ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text)) => {
                Some(Kind::Flag).filter(|_| !is_string)
            }
            None if value_format::is_special_float(text) => Some(Kind::Special),
            None => self.see_moment(text, line, reading),
        };
        self.count(kind.unwrap_or(Kind::Text), line, text);
    }

    fn see_number(&mut self, text: &str, line: u64, reading: &ReadOptions) -> Option<Kind> {
        // Each of the attempts below would take a while to fail on a time of day.
        if text.contains(':') {
            return None;
        }
        let first = value_format::number(text, reading.decimal.unwrap_or(b'.'));
        let has_choice = reading.decimal.is_none() && text.contains(['.', ',', '．', '，']);
        let both = [first, has_choice.then(|| value_format::number(text, b',')).flatten()];
        if has_choice {
            self.marks.cast(both.each_ref().map(|number| number.as_ref().map(|number| &*number.plain)), line, text);
        }
        // "1,234" is a whole number or a fraction by what the other values show, so its digits count both ways.
        let is_doubtful = both.iter().all(Option::is_some);
        for (number, longest) in both.iter().flatten().zip(&mut self.doubtful) {
            *longest = number.fraction.filter(|_| is_doubtful).max(*longest);
            let is_loose = number.is_loose && !is_doubtful && reading.decimal.is_none();
            self.digits.absorb(Digits {
                is_loose,
                fraction: number.fraction.filter(|_| !is_doubtful),
                ..Digits::of(number)
            });
        }
        both.iter().flatten().next().map(|number| if number.is_code() { Kind::Text } else { Kind::Number })
    }

    fn see_moment(&mut self, text: &str, line: u64, reading: &ReadOptions) -> Option<Kind> {
        let first = value_format::moment(text, reading.day_first.unwrap_or(true), reading.first_year);
        let is_iso = first.as_ref().is_some_and(|moment| moment.plain == text);
        let has_choice = reading.day_first.is_none() && !is_iso && text.starts_with(|c: char| c.is_ascii_digit());
        // No one who puts points in a date begins it with the month.
        let has_points = text.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.');
        let both = [
            first,
            (has_choice && !has_points).then(|| value_format::moment(text, false, reading.first_year)).flatten(),
        ];
        if has_choice {
            self.order.cast(both.each_ref().map(|moment| moment.as_ref().map(|moment| &*moment.plain)), line, text);
        }
        let Some(Moment { guessed_year, has_time, has_zone, has_nanoseconds, .. }) = both.into_iter().flatten().next()
        else {
            return value_format::clock(text)
                .filter(|time| text::parse(time, LeafType::Time).is_some())
                .map(|_| Kind::Time);
        };
        if guessed_year.is_some_and(|year| year.cast_signed() > chrono::Utc::now().year()) {
            note(&mut self.future, line, text);
        }
        self.moments.iter_mut().zip([has_time, has_zone, has_nanoseconds]).for_each(|(any, this)| *any |= this);
        Some(Kind::Moment)
    }

    pub fn see_json(&mut self, value: &RawValue, depth: usize, line: u64, reading: &ReadOptions) {
        let kind = match Json::of(value) {
            Some(Json::Null) => return,
            Some(Json::Text(text)) if reading.nulls.iter().any(|null| *null == text) => return,
            Some(Json::Text(text)) => return self.see_text(&text, true, line, reading),
            Some(Json::Flag(_)) => Kind::Flag,
            Some(Json::Number(text)) => {
                value_format::number(text, b'.').iter().for_each(|number| self.digits.absorb(Digits::of(number)));
                Kind::Number
            }
            Some(Json::List(items)) if depth < MOST_DEPTH => {
                let within = self.items.get_or_insert_default();
                items.into_iter().for_each(|item| within.see_json(item, depth + 1, line, reading));
                Kind::List
            }
            Some(Json::Object(entries)) if depth < MOST_DEPTH && !self.is_unruly => {
                let mut places = Vec::with_capacity(entries.len());
                for (key, value) in entries.iter().take(MOST_FIELDS + 1) {
                    let (place, field) = self.field(key, places.len());
                    field.see_json(value, depth + 1, line, reading);
                    places.push(place);
                }
                places.sort_unstable();
                self.is_unruly |= places.windows(2).any(|pair| pair[0] == pair[1]);
                Kind::Object
            }
            Some(_) => {
                self.is_unruly = true;
                Kind::Object
            }
            None => Kind::Text,
        };
        self.count(kind, line, value.get());
    }

    fn field(&mut self, key: &str, likely: usize) -> (usize, &mut Guess) {
        let place = self.keys.place(key, likely);
        self.fields.resize_with(self.keys.names.len(), Guess::default);
        self.is_unruly |= self.fields.len() > MOST_FIELDS || key.is_empty() || key.contains('\0');
        (place, &mut self.fields[place])
    }

    /// Takes in the guess from later rows of the same column of CSV.
    pub fn append(&mut self, later: &Self) {
        let (mut marks, mut order) = (self.marks.clone(), self.order.clone());
        marks.absorb(&later.marks);
        order.absorb(&later.order);
        self.absorb(later);
        (self.marks, self.order, self.future) = (marks, order, self.future.take().or_else(|| later.future.clone()));
        self.doubtful = [0, 1].map(|mark| self.doubtful[mark].max(later.doubtful[mark]));
    }

    /// Takes in the guess from another file, whose spellings may be its own.
    pub fn absorb(&mut self, other: &Self) {
        for ((count, first), (more, later)) in self.kinds.iter_mut().zip(&other.kinds) {
            (*count, *first) = (*count + more, first.take().or_else(|| later.clone()));
        }
        self.missing += other.missing;
        self.has_nan |= other.has_nan;
        self.digits.absorb(other.digits);
        self.moments.iter_mut().zip(other.moments).for_each(|(any, theirs)| *any |= theirs);
        self.is_unruly |= other.is_unruly;
        for (ours, theirs) in [(&mut self.marks, &other.marks), (&mut self.order, &other.order)] {
            ours.doubt = ours.doubt.take().or_else(|| theirs.doubt.clone());
            ours.only = if theirs.is_split() || ours.only == [0, 0] { theirs.only } else { ours.only };
        }
        other.items.iter().for_each(|items| self.items.get_or_insert_default().absorb(items));
        for (index, (key, field)) in other.keys.names.iter().zip(&other.fields).enumerate() {
            self.field(key, index).1.absorb(field);
        }
    }

    /// Records how the doubtful numbers are read, which says whether they are whole.
    pub fn settle_mark(&mut self) {
        let doubtful = self.marks.verdict().and_then(|is_point| self.doubtful[usize::from(!is_point)]);
        self.digits.fraction = self.digits.fraction.max(doubtful);
    }

    /// Adds the evidence of the values that type `ty` reads as leaves of some kind.
    pub fn add_votes(&self, ty: &ColumnType, question: &Question, sum: &mut Vote) {
        match ty {
            ColumnType::Leaf(leaf) if (question.concerns)(*leaf) => sum.absorb((question.of)(self)),
            ColumnType::Nested(container, children) => {
                let named = |key: &str| {
                    children
                        .iter()
                        .find(|child| child.name.eq_ignore_ascii_case(key))
                        .filter(|_| *container == Container::Struct)
                };
                let fields = self.keys.names.iter().zip(&self.fields).map(|(key, field)| (field, named(key)));
                for (within, child) in fields.chain(self.items.as_deref().map(|items| (items, None))) {
                    child
                        .or(children.last().filter(|_| *container != Container::Struct))
                        .into_iter()
                        .for_each(|child| within.add_votes(&child.ty, question, sum));
                }
            }
            _ => {}
        }
    }

    /// The type that holds every value.
    pub fn ty(&self) -> ColumnType {
        self.ty_at(0)
    }

    fn ty_at(&self, depth: usize) -> ColumnType {
        let (values, special) = (self.values(), self.of_kind(Kind::Special));
        let is_all = |kind| values > 0 && self.of_kind(kind) == values;
        if self.of_kind(Kind::List) + self.of_kind(Kind::Object) > 0 {
            let fields = self.keys.names.iter().cloned().zip(self.fields.iter().map(|field| field.ty_at(depth + 1)));
            return match &self.items {
                _ if self.is_unruly || self.missing > 0 => LeafType::Json.into(),
                Some(items) if is_all(Kind::List) => {
                    ColumnType::nested(Container::List, [(String::new(), items.ty_at(depth + 1))])
                }
                _ if is_all(Kind::Object) && !self.fields.is_empty() => ColumnType::nested(Container::Struct, fields),
                _ => LeafType::Json.into(),
            };
        }
        // Only a whole column's order of day and month is settled.
        let has_order =
            self.order.is_split() || (depth > 0 && (self.order.doubt.is_some() || self.order.only != [0, 0]));
        let leaf = match self.moments {
            _ if is_all(Kind::Flag) => Some(LeafType::Boolean),
            _ if is_all(Kind::Time) => Some(LeafType::Time),
            _ if values > special && self.of_kind(Kind::Number) + special == values => {
                self.digits.ty(special > 0 || self.has_nan).filter(|_| !self.marks.is_split())
            }
            _ if !is_all(Kind::Moment) || has_order => None,
            [false, ..] => Some(LeafType::Date),
            [_, true, _] => Some(LeafType::TimestampTz),
            [_, _, true] => Some(LeafType::Timestamp(TimeUnit::Nanosecond)),
            _ => Some(LeafType::Timestamp(TimeUnit::Microsecond)),
        };
        leaf.unwrap_or(LeafType::Varchar).into()
    }

    /// Why a column is text although at least half of its values are numbers or dates.
    pub fn why_text(&self) -> Option<String> {
        let typed =
            [Kind::Flag, Kind::Number, Kind::Moment, Kind::Time].into_iter().max_by_key(|kind| self.of_kind(*kind))?;
        if self.of_kind(typed) == 0 || 2 * self.of_kind(typed) < self.values() {
            return None;
        }
        let others = self
            .kinds
            .iter()
            .enumerate()
            .filter(|(kind, _)| *kind != typed as usize && *kind != Kind::Special as usize);
        Some(match others.filter_map(|(_, (_, first))| first.as_ref()).min() {
            Some((0, value)) => format!("a folder's name has {}", super::row::shown(value)),
            Some((line, value)) => format!("line {line} has {}", super::row::shown(value)),
            None if self.marks.is_split() => "it has both decimal points and decimal commas".to_owned(),
            None if self.order.is_split() => "some of its dates begin with the day, and some with the month".to_owned(),
            None if self.of_kind(Kind::Special) > 0 && !matches!(typed, Kind::Number) => {
                "it has an infinity".to_owned()
            }
            None if self.digits.is_loose => "its digits are in groups, as those of a code may be".to_owned(),
            None => "no type of number has so many digits".to_owned(),
        })
    }
}
