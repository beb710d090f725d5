//! `rowlake import`.

use crate::{Imported, LakeBuilder};
use indicatif::{ProgressBar, ProgressStyle};

use crate::command::args::{Import, ReadArgs};
use crate::command::print::{self, counted};
use crate::command::{Result, on, signals};

fn options(args: &Import) -> Result<crate::Import> {
    let ReadArgs {
        format,
        delimiter,
        quote,
        escape,
        header,
        no_header,
        skip,
        footer,
        comment,
        first_year,
        no_hive_partitioning,
        keep_empty_rows,
        encoding,
        date_order,
        decimal,
        null,
        all_varchar,
    } = &args.reading;
    let given = [
        ("delimiter", delimiter.clone()),
        ("format", format.clone()),
        ("quote", quote.clone()),
        ("escape", escape.clone()),
        ("header", (*header || *no_header).then(|| header.to_string())),
        ("skip", skip.map(|lines| lines.to_string())),
        ("footer", footer.map(|rows| rows.to_string())),
        ("comment", comment.clone()),
        ("first_year", first_year.clone()),
        ("hive_partitioning", Some((!no_hive_partitioning).to_string())),
        ("keep_empty_rows", Some(keep_empty_rows.to_string())),
        ("encoding", encoding.clone()),
        ("date_order", date_order.clone()),
        ("decimal", decimal.clone()),
        ("all_varchar", Some(all_varchar.to_string())),
    ];
    let mut options = args.rejects.iter().fold(crate::Import::default(), crate::Import::with_rejects);
    for (name, value) in given.into_iter().chain(null.iter().map(|text| ("null", Some(text.clone())))) {
        options = value.iter().try_fold(options, |options, value| options.with_option(name, value))?;
    }
    Ok(options.with_new_columns(args.new_columns))
}

pub async fn run(builder: LakeBuilder, args: &Import) -> Result<()> {
    // A mistyped name or option creates no lake.
    let options = options(args)?;
    for file in
        args.files.iter().filter(|file| *file != "-" && !file.contains("://") && !file.contains(['*', '?', '[']))
    {
        tokio::fs::metadata(file).await.map_err(|error| format!("{file}: {error}"))?;
    }
    on(builder, async |lake| {
        // It is hidden unless standard error is a terminal.
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}% {eta:>4} left")?);
        let moved = bar.clone();
        let options = options.with_progress(move |done, whole| {
            moved.set_length(whole);
            moved.set_position(done);
        });
        let outcome = tokio::select! {
            () = signals::stop()? => Err("interrupted; the table has all of the rows or none".into()),
            imported = lake.import(&args.table, &args.files, &options) => imported.map_err(Into::into),
        };
        bar.finish_and_clear();
        outcome.map(|imported| report(args, &imported))
    })
    .await
}

fn report(args: &Import, Imported { rows, rejected, files, created, notes, .. }: &Imported) {
    notes.iter().for_each(|note| print::note(format_args!("note: {note}")));
    let (rows, files, new) =
        (counted(*rows, "row"), counted(*files, "file"), if *created { "the new table " } else { "" });
    print::note(format_args!("imported {rows} from {files} into {new}{}", args.table));
    if let Some(file) = args.rejects.as_ref().filter(|_| *rejected > 0) {
        print::note(format_args!("rejected {}, listed in {file}", counted(*rejected, "row")));
    }
}
