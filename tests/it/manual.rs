//! The manual's SQL and commands. Each page's run in order, in a folder of their own.

use std::path::Path;
use std::process::Command;

use crate::support::files_under;

const TOP: &str = env!("CARGO_MANIFEST_DIR");

/// The language and the text of each of a page's blocks of code.
fn blocks(page: impl AsRef<Path>) -> Vec<(String, String)> {
    let page = std::fs::read_to_string(Path::new(TOP).join(page)).unwrap();
    let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    blocks.map(|(language, text)| (language.to_owned(), text.to_owned())).collect()
}

/// What a shell's command prints, to either stream.
fn output_of(folder: &Path, script: &str, sql: &str) -> String {
    let programs = Path::new(env!("CARGO_BIN_EXE_rowlake")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap())).env_remove("ROWLAKE_LAKE");
    let output = shell.current_dir(folder).args(["-c", &format!("exec 2>&1\n{script}"), "sh", sql]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Without the digits of times and sizes.
fn steady(text: &str) -> Vec<String> {
    let varies = |line: &str| line.contains(" UTC") || line.contains(", with ");
    text.lines()
        .map(|line| if varies(line) { line.replace(|c: char| c.is_ascii_digit(), "") } else { line.to_owned() })
        .collect()
}

/// A block of `sql` must succeed, and print any block of `text` that is next. A `console` block has its own output.
fn check(page: &str) {
    let blocks = blocks(page);
    let (folder, mut checked) = (tempfile::tempdir().unwrap(), 0);
    for (index, (language, block)) in blocks.iter().enumerate() {
        if language == "sql" {
            let printed = output_of(folder.path(), r#"rowlake sql -- "$1" 2>errors || cat errors"#, block);
            let shown = blocks.get(index + 1).filter(|(language, _)| language == "text");
            assert_eq!(printed, shown.map_or("", |(_, text)| text), "{block}");
            checked += 1;
        }
        for example in format!("\n{block}").split("\n$ ").skip(1).filter(|_| language == "console") {
            let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
            assert_eq!(steady(&output_of(folder.path(), command, "")), steady(shown), "{command}");
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn the_sql_reference() {
    check("docs/sql.md");
}

#[test]
fn queries() {
    check("docs/queries.md");
    check("docs/functions.md");
}

#[test]
fn the_command_line() {
    check("docs/command-line.md");
}

#[test]
fn sessions() {
    check("docs/sessions.md");
}

#[test]
fn keyed_tables() {
    check("docs/keys.md");
}

#[test]
fn materialized_views() {
    check("docs/materialized-views.md");
}

#[test]
fn importing() {
    check("docs/import.md");
}

#[test]
fn the_readme() {
    check("README.md");
}

#[test]
fn the_tutorial() {
    check("docs/tutorial.md");
}

#[test]
fn erasing() {
    check("docs/guides/erase.md");
}

#[test]
fn undoing() {
    check("docs/guides/undo.md");
}

#[test]
fn following() {
    check("docs/guides/follow.md");
}

#[test]
fn every_page_with_rust_is_a_doctest() {
    let pages = files_under(&Path::new(TOP).join("docs")).into_iter().filter(|page| page.extension().unwrap() == "md");
    let mut pages: Vec<_> = pages.map(|page| page.strip_prefix(TOP).unwrap().to_owned()).collect();
    pages.retain(|page| blocks(page).iter().any(|(language, _)| language.starts_with("rust")));
    assert!(!pages.is_empty());
    pages.retain(|page| !include_str!("../../src/manual.rs").contains(page.to_str().unwrap()));
    assert!(pages.is_empty(), "{pages:?}");
}
