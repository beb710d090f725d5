//! The first reading of some files: their columns, and how their values are spelled.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use encoding_rs::{Encoding, UTF_8};

use super::csv::Csv;
use super::guess::{Guess, Vote};
use super::input::{Input, Opened, Progress};
use super::json::{JsonRows, Keys};
use super::options::{Format, Reading};
use super::parquet::Footer;
use super::row::{Cell, Decoder, Row, shown};
use super::spelling::Spelling;
use crate::error::{Result, bail};
use crate::format::column::{Column, ColumnType};
use crate::format::ids::ColumnId;
use crate::format::names;
use crate::format::types::LeafType;

/// The rows of a text file.
pub enum Rows<'a> {
    Csv(Csv<'a>),
    Json(JsonRows),
}

impl<'a> Rows<'a> {
    pub fn open(opened: Opened, reading: &'a Reading, decoder: &mut Decoder) -> Result<Self> {
        Ok(match opened.format {
            Format::Json => Self::Json(JsonRows::open(opened.bytes)?),
            _ => Self::Csv(Csv::open(opened.bytes, reading, decoder)?),
        })
    }

    pub fn next(&mut self, decoder: &mut Decoder) -> Result<Option<Row<'_>>> {
        match self {
            Self::Csv(csv) => csv.next(decoder),
            Self::Json(json) => json.next(decoder),
        }
    }
}

pub struct Field {
    /// `None` for one with neither a name nor a value, as after a delimiter at the end of each line.
    pub name: Option<String>,
    guess: Guess,
    /// Its type, if the file says.
    declared: Option<ColumnType>,
}

pub struct File {
    pub input: Input,
    pub fields: Vec<Field>,
    pub encoding: &'static Encoding,
    delimiter: Option<u8>,
    notes: Vec<String>,
}

pub struct Survey {
    pub files: Vec<File>,
    pub reading: Reading,
}

impl File {
    fn read(input: &Input, reading: &Reading, progress: &Weak<Progress>) -> Result<Self> {
        let opened = input.open(reading, progress)?;
        let mut file =
            Self { input: input.clone(), fields: Vec::new(), encoding: UTF_8, delimiter: None, notes: Vec::new() };
        if opened.format == Format::Parquet {
            let (is_counted, mut taken) = (opened.is_packed, HashSet::new());
            let field = |(name, ty): (String, _)| Field {
                name: Some(names::unique(&name, &mut taken)),
                guess: Guess::default(),
                declared: Some(ty),
            };
            file.fields = Footer::of(input, opened)?.columns.into_iter().map(field).collect();
            return Progress::advance(progress, if is_counted { 0 } else { input.size }).map(|()| file);
        }

        let mut decoder = Decoder::new(opened.encoding);
        let (mut rows, mut guesses) = (Rows::open(opened, reading, &mut decoder)?, Vec::<Guess>::new());
        // A bad row is met again in the second reading.
        while !reading.is_exact
            && let Some(Row { line, cells, .. }) = rows.next(&mut decoder)?
        {
            for (index, cell) in cells.into_iter().flatten() {
                guesses.resize_with(guesses.len().max(index + 1), Guess::default);
                match cell {
                    Cell::Null => {}
                    Cell::Text(text) => guesses[index].see_text(&text, false, line, reading),
                    Cell::Json(value) => guesses[index].see_json(value, 0, line, reading),
                }
            }
        }
        let given = match rows {
            Rows::Json(json) => json.keys.names,
            Rows::Csv(csv) => {
                file.delimiter = Some(csv.delimiter());
                let lines = if csv.title == 1 { "line" } else { "lines" };
                file.notes
                    .extend((csv.title > 0).then(|| format!("skipped {} {lines} of text above the header", csv.title)));
                let footer = reading.spell("footer", &(reading.footer + 1).to_string());
                file.notes.extend(csv.total.map(|line| {
                    format!("line {line} looks like a total, and was read as a row; {footer} leaves it out")
                }));
                csv.names
            }
        };
        file.encoding = decoder.verdict();
        if file.encoding != UTF_8 {
            file.notes.push(format!(
                "it is not UTF-8, and was read as Windows-1252; {} names another encoding",
                reading.spell("encoding", "NAME")
            ));
        }
        guesses.resize_with(given.len(), Guess::default);
        let mut taken: HashSet<_> = given.iter().map(|name| names::fold(name)).collect();
        let field = |(index, (name, guess)): (usize, (String, Guess))| {
            let is_wanted = !guess.is_empty() || reading.header == Some(false);
            let name = if name.is_empty() {
                is_wanted.then(|| names::unique(&format!("column{index}"), &mut taken))
            } else {
                Some(name)
            };
            Field { name, guess, declared: None }
        };
        file.fields = given.into_iter().zip(guesses).enumerate().map(field).collect();
        Ok(file)
    }

    /// What the file's columns of some type show together.
    fn vote(&self, has_type: fn(LeafType) -> bool, of: fn(&Guess) -> &Vote, sum: &mut Vote) {
        let typed = self.fields.iter().filter(|field| field.guess.ty().leaf().is_some_and(has_type));
        typed.for_each(|field| sum.absorb(of(&field.guess)));
    }
}

fn is_moment(ty: LeafType) -> bool {
    ty == LeafType::Date || ty.is_timestamp()
}

impl Survey {
    pub async fn of(inputs: Vec<Input>, reading: Reading, progress: &Arc<Progress>) -> Result<Arc<Self>> {
        let progress = Arc::downgrade(progress);
        let survey = move || {
            let read = |input: &Input| File::read(input, &reading, &progress).map_err(|error| input.blame(error));
            let mut survey = Self { files: inputs.iter().map(read).collect::<Result<_>>()?, reading };
            if let Some(option) =
                survey.reading.only_for_csv().filter(|_| survey.files.iter().all(|file| file.delimiter.is_none()))
            {
                bail!(Invalid, "option {option} is for CSV, and {} is not that", survey.files[0].input.name);
            }
            survey.settle();
            Ok(Arc::new(survey))
        };
        tokio::task::spawn_blocking(survey).await?
    }

    /// Lets a column that cannot tell how it is spelled go by its file's other columns, or else by the other files.
    fn settle(&mut self) {
        type Kind = (fn(LeafType) -> bool, fn(&Guess) -> &Vote, fn(&mut Guess) -> &mut Vote);
        let kinds: [Kind; 2] = [
            (LeafType::is_number, |guess| &guess.marks, |guess| &mut guess.marks),
            (is_moment, |guess| &guess.order, |guess| &mut guess.order),
        ];
        for (has_type, of, of_mut) in kinds {
            let mut all = Vote::default();
            self.files.iter().for_each(|file| file.vote(has_type, of, &mut all));
            for file in &mut self.files {
                let mut own = Vote::default();
                file.vote(has_type, of, &mut own);
                let Some(is_first) = (if own.only == [0, 0] { all.verdict() } else { own.verdict() }) else { continue };
                let open =
                    file.fields.iter_mut().map(|field| of_mut(&mut field.guess)).filter(|vote| vote.only == [0, 0]);
                open.for_each(|vote| vote.only[usize::from(!is_first)] = 1);
            }
        }
        for file in &mut self.files {
            let delimiter = file.delimiter;
            for guess in file.fields.iter_mut().map(|field| &mut field.guess) {
                // Only where semicolons part the fields is "1.234" as likely to be a thousand.
                let has_point = guess.marks.doubt.as_ref().is_some_and(|(_, text)| text.contains('.'));
                if guess.marks.only == [0, 0] && has_point && delimiter != Some(b';') {
                    guess.marks.only[0] = 1;
                }
                guess
                    .marks
                    .verdict()
                    .into_iter()
                    .for_each(|is_point| guess.settle_mark(if is_point { b'.' } else { b',' }));
            }
        }
    }

    /// How to read a file's column as type `ty`, unless that is ambiguous.
    pub fn spelling(&self, field: &Field, ty: &ColumnType) -> Result<Spelling> {
        let (reading, Guess { marks, order, .. }) = (&self.reading, &field.guess);
        let choices = [
            (
                marks,
                LeafType::is_number as fn(LeafType) -> bool,
                "have a decimal mark or set thousands apart",
                "decimal",
                [".", ","],
            ),
            (order, is_moment, "begin with the day or with the month", "date_order", ["dmy", "mdy"]),
        ];
        for (vote, has_type, doubt, option, values) in choices {
            if let (true, None, Some((line, value))) = (ty.leaf().is_some_and(has_type), vote.verdict(), &vote.doubt) {
                let ([one, other], name) =
                    (values.map(|value| reading.spell(option, value)), field.name.as_deref().unwrap_or_default());
                bail!(
                    Invalid,
                    "line {line}, column {name:?}: {} is ambiguous, since it may {doubt}; give {one} or {other}",
                    shown(value)
                );
            }
        }
        Ok(Spelling {
            mark: reading.decimal.unwrap_or(if marks.only[0] >= marks.only[1] { b'.' } else { b',' }),
            day_first: reading.day_first.unwrap_or(order.only[0] >= order.only[1]),
        })
    }

    /// The columns of all the files, by name, each with a remark if its type may surprise.
    pub fn columns(&self) -> Result<Vec<(Column, Option<String>)>> {
        let (mut keys, mut merged) = (Keys::default(), Vec::<(Guess, Option<ColumnType>)>::new());
        for file in &self.files {
            for (index, field) in file.fields.iter().enumerate() {
                let Some(name) = &field.name else { continue };
                let place = keys.place(name, index);
                merged.resize_with(keys.names.len(), Default::default);
                let (guess, declared) = &mut merged[place];
                guess.absorb(&field.guess);
                if let Some(ty) = &field.declared {
                    *declared = Some(
                        declared
                            .iter()
                            .try_fold(ty.clone(), |ty, earlier| common(name, earlier, &ty))
                            .map_err(|error| file.input.blame(error))?,
                    );
                }
            }
        }
        let column = |(name, (guess, declared)): (String, (Guess, Option<ColumnType>))| {
            let guessed = if self.reading.all_text { LeafType::Varchar.into() } else { guess.ty() };
            let is_text = guessed.leaf() == Some(LeafType::Varchar) && !self.reading.all_text;
            let remark =
                guess.why_text().filter(|_| is_text).map(|why| format!("column {name:?} is text, because {why}"));
            let ty = match declared {
                Some(declared) if guess.is_empty() => declared,
                Some(declared) => common(&name, &declared, &guessed)?,
                None => guessed,
            };
            Ok((Column::new(ColumnId(0), name, ty), remark))
        };
        keys.names.into_iter().zip(merged).map(column).collect()
    }

    /// What was guessed that the user may want to know.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.files.iter().flat_map(|file| file.notes.iter().map(|note| format!("{}: {note}", file.input.name)))
    }

    /// The local Parquet files, if DataFusion can read all of the files rightly by itself.
    pub fn plain_parquet(&self) -> Option<Vec<&std::path::Path>> {
        let is_plain = |field: &Field| field.declared.as_ref().is_some_and(|ty| ty.leaf() != Some(LeafType::Interval));
        let is_plain =
            |file: &File| file.fields.iter().all(is_plain) && super::options::endings(&file.input.name).1.is_none();
        self.files.iter().map(|file| file.input.on_disk().filter(|_| is_plain(file))).collect()
    }
}

fn common(name: &str, one: &ColumnType, other: &ColumnType) -> Result<ColumnType> {
    Ok(match (one.leaf(), other.leaf()) {
        _ if one == other => one.clone(),
        (Some(a), Some(b)) if a.widens_to(b) => other.clone(),
        (Some(a), Some(b)) if b.widens_to(a) => one.clone(),
        _ => {
            bail!(Invalid, "column {name:?} has type {one} in one file and {other} in another; create the table first")
        }
    })
}
