//! The examples of the manual.

#[cfg(all(unix, feature = "cli"))]
mod commands;
mod rust;

use std::path::Path;

const TOP: &str = env!("CARGO_MANIFEST_DIR");

/// The language and the text of each of a page's blocks of code.
fn blocks(page: impl AsRef<Path>) -> Vec<(String, String)> {
    let page = std::fs::read_to_string(Path::new(TOP).join(page)).unwrap();
    let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    blocks.map(|(language, text)| (language.to_owned(), text.to_owned())).collect()
}
