//! The check of our SQL grammar, its shorthands, and the translation of stored SQL.

use super::parse::{self, Command};
use super::stored;
use crate::format::definitions::Definitions;
use crate::format::routines::DIALECT;

/// Any text is parsed or refused, and what is stored can be loaded.
pub fn fuzz(text: &str) {
    let _ = (stored::load(text, DIALECT), stored::renamed(text, &["a".into()], "b"));
    let Ok((statements, needed)) = parse::split(text) else { return };
    crate::common::stack::with(needed, || {
        for source in statements {
            let is_query =
                matches!(Command::new(source.clone()), Ok(Command::Standard(parsed)) if parsed.query().is_ok());
            if let (true, Ok(sql)) = (is_query, stored::store(&source, &Definitions::default())) {
                let loaded = stored::load(&sql, DIALECT).map(drop);
                assert!(loaded.is_ok(), "{text:?} is stored as {sql:?}, which gives {loaded:?}");
            }
        }
    });
}
