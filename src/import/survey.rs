//! The first reading of some files: their columns, and how their values are spelled.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use arrow::array::ArrayRef;

use super::csv::{Csv, Sink};
use super::folders;
use super::guess::{Guess, MARK, ORDER, Question, Vote};
use super::input::{Input, Progress};
use super::json::{JsonRows, Keys};
use super::options::{Format, ReadOptions};
use super::parquet::Footer;
use super::row::{TextCell, TextRow, shown};
use super::value_format::ValueFormat;
use super::values::of_text;
use crate::error::{Error, Result, bail, error};
use crate::format::column::{Column, ColumnType};
use crate::format::ids::ColumnId;
use crate::format::names;
use crate::format::types::LeafType;

/// What some rows of a text file show.
#[derive(Default)]
struct Seen {
    guesses: Vec<Guess>,
    rows: u64,
    /// Why the first bad row cannot be taken apart. It is met again in the second reading.
    fault: Option<String>,
}

impl Seen {
    fn row(&mut self, TextRow { line, cells, .. }: TextRow<'_>, reading: &ReadOptions) {
        self.rows += 1;
        if let Err(fault) = &cells {
            self.fault.get_or_insert_with(|| format!("line {line}: {}", fault.reason));
        }
        for (index, cell) in cells.unwrap_or_default() {
            if index >= self.guesses.len() {
                self.guesses.resize_with(index + 1, Guess::default);
            }
            match cell {
                TextCell::Null => {}
                TextCell::Text(text) => self.guesses[index].see_text(text, false, line, reading),
                TextCell::Json(value) => self.guesses[index].see_json(value, 0, line, reading),
            }
        }
    }

    fn of_csv(csv: &mut Csv<'_>, reading: &ReadOptions) -> Result<Self> {
        let mut all = Self::default();
        let of_piece = |piece: &mut Csv<'_>, sink: Sink<'_, Self>| {
            let mut seen = Self::default();
            while let Some(row) = piece.next()? {
                seen.row(row, reading);
            }
            sink(seen)
        };
        csv.in_pieces(of_piece, &mut |later| {
            all.guesses.resize_with(all.guesses.len().max(later.guesses.len()), Guess::default);
            all.guesses.iter_mut().zip(&later.guesses).for_each(|(guess, later)| guess.append(later));
            (all.rows, all.fault) = (all.rows + later.rows, all.fault.take().or(later.fault));
            Ok(())
        })?;
        Ok(all)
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
    /// The values of the last fields, which are those that its folders give it.
    pub constants: Vec<Option<String>>,
    /// Whether it is JSON whose keys are told apart by their case.
    pub keeps_case: bool,
    delimiter: Option<u8>,
    /// Whether it is Parquet, and not packed.
    is_bare_parquet: bool,
    notes: Vec<String>,
    /// Why its first bad row cannot be taken apart.
    fault: Option<String>,
}

/// For each of a file's columns, where it goes and how it is spelled.
pub type Targets = Vec<Option<(Column, ValueFormat)>>;

pub struct Survey {
    pub files: Vec<File>,
    pub reading: ReadOptions,
}

impl File {
    fn read(input: &Input, reading: &ReadOptions, progress: &Weak<Progress>, keeps_case: bool) -> Result<Self> {
        let opened = input.open(reading, progress)?;
        let mut file = Self {
            input: input.clone(),
            fields: Vec::new(),
            constants: Vec::new(),
            keeps_case,
            delimiter: None,
            is_bare_parquet: opened.format == Format::Parquet && !opened.is_packed,
            notes: Vec::new(),
            fault: None,
        };
        if opened.format == Format::Parquet {
            let (is_counted, mut taken) = (opened.is_packed, HashSet::new());
            let field = |(name, ty): (String, _)| Field {
                name: Some(names::unique(&name, &mut taken)),
                guess: Guess::default(),
                declared: ty,
            };
            file.fields = Footer::of(input, opened)?.columns.into_iter().map(field).collect();
            return Progress::advance(progress, if is_counted { 0 } else { input.size }).map(|()| file);
        }

        let (given, seen) = if opened.format == Format::Json {
            let (mut json, mut seen) = (JsonRows::open(opened.bytes, reading, keeps_case)?, Seen::default());
            while let Some(row) = json.next()? {
                seen.row(row, reading);
                if json.keys.has_twins && !keeps_case {
                    return Self::read(input, reading, progress, true);
                }
            }
            let is_wrapper = seen.rows == 1 && seen.guesses.iter().any(|guess| guess.ty().leaf().is_none());
            file.notes.extend(is_wrapper.then(|| {
                "it is one object, and so one row; several are an array of objects, or one on each line".to_owned()
            }));
            let mut taken = HashSet::new();
            let apart = |name: &String| if name.is_empty() { String::new() } else { names::unique(name, &mut taken) };
            (json.keys.names.iter().map(apart).collect(), seen)
        } else {
            let mut csv = Csv::open(opened.bytes, opened.delimiter, reading)?;
            let seen = if reading.is_exact { Seen::default() } else { Seen::of_csv(&mut csv, reading)? };
            file.delimiter = Some(csv.delimiter());
            file.notes.extend(csv.notes()?);
            (csv.names, seen)
        };
        let mut guesses = seen.guesses;
        file.fault = seen.fault;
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

    /// A column that the file has itself is not taken from a folder, and the innermost of several folders counts.
    fn with_folders(mut self, reading: &ReadOptions) -> Result<Self> {
        if reading.ignores_folders || reading.is_exact || self.fields.is_empty() {
            return Ok(self);
        }
        let mut taken =
            HashSet::<_>::from_iter(self.fields.iter().flat_map(|field| field.name.as_deref().map(names::fold)));
        let innermost =
            folders::columns_of(&self.input)?.into_iter().rev().filter(|(name, _)| taken.insert(names::fold(name)));
        for (name, value) in Vec::from_iter(innermost).into_iter().rev() {
            let mut guess = Guess::default();
            value.iter().for_each(|value| guess.see_text(value, false, 0, reading));
            self.fields.push(Field { name: Some(name), guess, declared: None });
            self.constants.push(value);
        }
        Ok(self)
    }

    /// The targets of the columns that are in the file itself.
    pub fn own<'a>(&self, targets: &'a Targets) -> &'a [Option<(Column, ValueFormat)>] {
        &targets[..targets.len() - self.constants.len()]
    }

    /// Each column that a folder gives it, for so many rows.
    pub fn of_folders<'a>(
        &'a self,
        targets: &'a Targets,
        rows: usize,
    ) -> impl Iterator<Item = (&'a Column, Result<ArrayRef>)> {
        let given = targets[self.own(targets).len()..].iter().flatten().zip(&self.constants);
        given.map(move |((column, spelling), text)| {
            let value = text.as_ref().map_or(Some(None), |text| of_text(text, &column.ty, *spelling));
            let misfit = || error!(Invalid, "its folder's {:?} is not a value of type {}", column.name, column.ty);
            (column, value.ok_or_else(misfit).and_then(|value| column.ty.repeat(value.as_ref(), rows)))
        })
    }

    /// What the file's columns show together.
    fn vote(&self, question: &Question) -> Vote {
        let mut sum = Vote::default();
        self.fields.iter().for_each(|field| field.guess.add_votes(&field.guess.ty(), question, &mut sum));
        sum
    }

    /// Reads "1.234" as a fraction in the columns that nothing has settled.
    fn assume_points(&mut self) {
        for marks in self.fields.iter_mut().map(|field| &mut field.guess.marks) {
            if marks.only == [0, 0] && marks.doubt.as_ref().is_some_and(|(_, text)| text.contains('.')) {
                marks.only[0] = 1;
            }
        }
    }
}

impl Survey {
    pub async fn of(inputs: Vec<Input>, reading: ReadOptions, progress: &Arc<Progress>) -> Result<Arc<Self>> {
        let progress = Arc::downgrade(progress);
        let survey = move || {
            let read = |input: &Input| {
                File::read(input, &reading, &progress, false)
                    .and_then(|file| file.with_folders(&reading))
                    .map_err(|error| input.blame(error))
            };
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
        for question in [MARK, ORDER] {
            // Files with different delimiters come from different places.
            let (own, mut alike) =
                (Vec::from_iter(self.files.iter().map(|file| file.vote(&question))), HashMap::<_, Vote>::new());
            self.files.iter().zip(&own).for_each(|(file, own)| alike.entry(file.delimiter).or_default().absorb(own));
            for (file, own) in self.files.iter_mut().zip(own) {
                // Between commas, "1,2" is more likely a list than a reason to take "52.520" for thousands.
                if file.delimiter == Some(b',') {
                    file.assume_points();
                }
                let is_borrowed = own.only == [0, 0];
                let Some(is_first) = (if is_borrowed { &alike[&file.delimiter] } else { &own }).verdict() else {
                    continue;
                };
                let open = file
                    .fields
                    .iter_mut()
                    .map(|field| (question.of_mut)(&mut field.guess))
                    .filter(|vote| vote.only == [0, 0]);
                if open.map(|vote| vote.only[usize::from(!is_first)] = 1).count() > 0
                    && let Some((_, value)) = own.doubt.filter(|_| is_borrowed)
                {
                    let option = self.reading.spell(question.words.1, question.words.2[usize::from(!is_first)]);
                    file.notes.push(format!(
                        "{} is ambiguous, and was read as the other files are, as by {option}",
                        shown(&value)
                    ));
                }
            }
        }
        for file in &mut self.files {
            // Only where semicolons part the fields is "1.234" as likely to be a thousand.
            if file.delimiter != Some(b';') {
                file.assume_points();
            }
            file.fields.iter_mut().for_each(|field| field.guess.settle_mark());
        }
    }

    /// Those of each file. `columns` gives the column for each of a file's names.
    pub fn targets<'a>(&self, columns: impl Fn(Vec<&str>) -> Result<Vec<&'a Column>>) -> Result<Arc<[Targets]>> {
        let of_file = |file: &File| {
            let mut columns =
                columns(file.fields.iter().filter_map(|field| field.name.as_deref()).collect())?.into_iter();
            let target = |field: &Field| {
                let Some(column) = field.name.as_ref().and_then(|_| columns.next()) else { return Ok(None) };
                Ok(Some((column.clone(), self.spelling(field, &column.ty)?)))
            };
            file.fields.iter().map(target).collect::<Result<_>>()
        };
        self.files.iter().map(|file| of_file(file).map_err(|error| file.input.blame(error))).collect()
    }

    /// How to read a file's column as type `ty`, unless that is ambiguous.
    fn spelling(&self, field: &Field, ty: &ColumnType) -> Result<ValueFormat> {
        let is_first = |question: Question| -> Result<bool> {
            let (mut vote, (doubt, option, values)) = (Vote::default(), question.words);
            field.guess.add_votes(ty, &question, &mut vote);
            if let (None, Some((line, value))) = (vote.verdict(), &vote.doubt) {
                let ([one, other], name) =
                    (values.map(|value| self.reading.spell(option, value)), field.name.as_deref().unwrap_or_default());
                bail!(
                    Invalid,
                    "line {line}, column {name:?}: {} is ambiguous, since it may {doubt}; give {one} or {other}",
                    shown(value)
                );
            }
            Ok(vote.only[0] >= vote.only[1])
        };
        if let Some((line, value)) = field.guess.future.as_ref().filter(|_| ty.leaf().is_some_and(ORDER.concerns)) {
            let [past, future] = ["1930", "2000"].map(|year| self.reading.spell("first_year", year));
            let name = field.name.as_deref().unwrap_or_default();
            bail!(
                Invalid,
                "line {line}, column {name:?}: {} is ambiguous, since its year has two digits; give the first that it may be, as in {past} or {future}",
                shown(value)
            );
        }
        let (mark, day_first) = (if is_first(MARK)? { b'.' } else { b',' }, is_first(ORDER)?);
        Ok(ValueFormat {
            mark: self.reading.decimal.unwrap_or(mark),
            day_first: self.reading.day_first.unwrap_or(day_first),
            first_year: self.reading.first_year,
        })
    }

    /// The error for files that have no columns.
    pub fn lacks_columns(&self) -> Error {
        match self.files.iter().find_map(|file| Some((&file.input.name, file.fault.as_ref()?))) {
            Some((name, fault)) => error!(Invalid, "{name}, {fault}"),
            None => error!(Invalid, "{} is empty, and so has no columns", self.files[0].input.name),
        }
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
            let ty = match declared.filter(|_| !self.reading.all_text) {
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

    /// Whether each file is Parquet that can be read in any order.
    pub fn is_local_parquet(&self) -> bool {
        self.files.iter().all(|file| file.is_bare_parquet && file.input.on_disk().is_some())
    }
}

fn common(name: &str, one: &ColumnType, other: &ColumnType) -> Result<ColumnType> {
    Ok(match (one.leaf(), other.leaf()) {
        _ if one == other => one.clone(),
        (Some(a), Some(b)) if a.widens_to(b) => other.clone(),
        (Some(a), Some(b)) if b.widens_to(a) => one.clone(),
        // A data frame makes floats of the integers in a part that has a NULL.
        (Some(a), Some(b))
            if [(a, b), (b, a)].iter().any(|(int, float)| int.arrow().is_integer() && float.is_float()) =>
        {
            LeafType::Float64.into()
        }
        _ => {
            bail!(
                Invalid,
                "column {name:?} has type {one} in one file and {other} in another; load them into a table that exists"
            )
        }
    })
}
