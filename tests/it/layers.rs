//! The order of the top-level modules, and what each knows nothing of.

use std::path::Path;

use crate::support::files_under;

/// Each uses only those before it, and none of the crates or modules beside it.
const LAYERS: [(&str, &[&str]); 20] = [
    ("error", &["datafusion"]),
    ("common", &["datafusion"]),
    ("format", &["datafusion", "tokio", "futures", "object_store"]),
    ("catalog", &["datafusion", "parquet", "object_store"]),
    ("storage", &["datafusion", "catalog"]),
    ("state", &["datafusion", "object_store"]),
    ("commit", &["datafusion", "object_store"]),
    ("engine", &["sqlparser"]),
    ("interop", &["sqlparser"]),
    ("maintenance", &["sqlparser"]),
    ("import", &["sqlparser"]),
    ("sql", &[]),
    ("lake", &[]),
    ("frontend", &["catalog", "state", "commit", "maintenance"]),
    (
        "server",
        &["format", "catalog", "storage", "state", "commit", "engine", "interop", "maintenance", "import", "sql"],
    ),
    ("cluster", &["catalog", "state", "commit", "maintenance", "server"]),
    ("command", &[]),
    ("binding", &["catalog", "state", "maintenance", "server"]),
    ("testing", &[]),
    ("bin", &[]),
];

/// Only the catalog speaks to a database, and only the cluster to Ballista.
const OWNED: [(&str, &str); 5] = [
    ("rusqlite", "catalog"),
    ("sqlx", "catalog"),
    ("ballista_core", "cluster"),
    ("datafusion_proto", "cluster"),
    ("pgwire", "server"),
];

/// The top-level modules and the crates that a file names outside its comments and its tests.
fn named(file: &Path, depth: usize) -> (Vec<String>, Vec<String>) {
    let text = std::fs::read_to_string(file).unwrap();
    let lines: Vec<_> = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines().map(str::trim).collect();
    let is_code = |index: &usize| !lines[*index].starts_with("//") && !lines[..*index].ends_with(&["#[cfg(test)]"]);
    let code = (0..lines.len()).filter(is_code).map(|index| lines[index]).collect::<Vec<_>>().join(" ");
    let (mut modules, mut crates) = (Vec::new(), Vec::new());
    for path in code.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).filter(|path| path.contains("::")) {
        let parts: Vec<_> = path.split("::").collect();
        let ups = parts.iter().take_while(|part| **part == "super").count();
        match parts[0] {
            "crate" => modules.push(parts[1].to_owned()),
            "super" if ups == depth => modules.push(parts[ups].to_owned()),
            first => crates.extend(
                [first].into_iter().chain(parts.iter().copied().find(|part| *part == "sqlparser")).map(str::to_owned),
            ),
        }
    }
    (modules, crates)
}

#[test]
fn each_module_uses_only_those_before_it() {
    let (source, mut faults, mut uses) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), 0);
    let rank = |name: &str| LAYERS.iter().position(|(layer, _)| *layer == name);
    for file in
        files_under(&source).into_iter().filter(|file| !file.ends_with("lib.rs") && !file.ends_with("manual.rs"))
    {
        let within = file.strip_prefix(&source).unwrap().with_extension("");
        let own = within.iter().next().unwrap().to_str().unwrap();
        let own_rank = rank(own).unwrap_or_else(|| panic!("{own} has no place among the layers"));
        let (modules, crates) = named(&file, within.iter().count() - usize::from(within.ends_with("mod")));
        // The command reaches only what is public: the root's re-exports, and the cluster.
        if own == "command" {
            let private = modules.iter().filter(|name| rank(name).is_some() && *name != own && *name != "cluster");
            faults.extend(private.map(|name| format!("{} uses {name:?}", within.display())));
            continue;
        }
        let is_unknown = |name: &str| LAYERS[own_rank].1.contains(&name);
        // A name that is no module's is a re-export of the root, which could lead anywhere.
        let is_above = |name: &str| rank(name).is_none_or(|rank| rank > own_rank);
        let is_anothers = |name: &str| OWNED.iter().any(|(owned, owner)| *owned == name && *owner != own);
        uses += modules.len();
        let modules = modules.iter().filter(|name| is_above(name) || is_unknown(name));
        let crates = crates.iter().filter(|name| rank(name).is_none() && (is_unknown(name) || is_anothers(name)));
        faults.extend(modules.chain(crates).map(|name| format!("{} uses {name:?}", within.display())));
    }
    assert!(uses > 1000, "only {uses} uses were found");
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn only_the_parser_sees_tokens() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let has_tokens = |file: &std::path::PathBuf| std::fs::read_to_string(file).unwrap().contains("tokenizer::");
    let files = files_under(&source).into_iter().filter(has_tokens);
    let (parser, others): (Vec<_>, Vec<_>) = files.partition(|file| file.starts_with(source.join("sql/parser")));
    assert!(!parser.is_empty() && others.is_empty(), "{others:?}");
}
