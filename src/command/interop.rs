//! `rowlake export` and `rowlake adopt`.

use std::io::Write;

use crate::{AdoptOptions, Lake, TableFormat};

use crate::command::Result;
use crate::command::args::{Adopt, Export, Foreign};
use crate::command::print::{self, counted};

impl From<Foreign> for TableFormat {
    fn from(format: Foreign) -> Self {
        match format {
            Foreign::Iceberg => Self::Iceberg,
            Foreign::Delta => Self::Delta,
        }
    }
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| print::note(format_args!("warning: {warning}")));
}

pub async fn export(lake: &Lake, args: &Export) -> Result<()> {
    if args.drop {
        return Ok(lake.drop_export(args.format.into(), &args.table).await?);
    }
    let exported = lake.export(args.format.into(), &args.table).await?;
    warn(&exported.warnings);
    print::note(format_args!("exported snapshot {} as version {}", exported.snapshot, exported.version));
    Ok(writeln!(std::io::stdout(), "{}", exported.location)?)
}

pub async fn adopt(lake: &Lake, args: &Adopt) -> Result<()> {
    let options = AdoptOptions::default().share_files(args.share_files);
    let adopted = lake.adopt_with(args.format.into(), &args.location, &args.table, &options).await?;
    warn(&adopted.warnings);
    print::note(format_args!(
        "adopted {} in {} as {}",
        counted(adopted.rows, "row"),
        counted(adopted.files, "file"),
        args.table
    ));
    Ok(())
}
