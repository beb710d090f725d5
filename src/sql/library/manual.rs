//! docs/functions.md, made from the library's declarations and from what DataFusion has.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{FAMILIES, Form, declarations};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/functions.md");
const MARK: &str = "<!-- The rest is generated. -->\n";

fn row(paragraph: &'static str) -> Option<String> {
    let about = Vec::from_iter(paragraph.lines().filter_map(|line| line.strip_prefix("-- "))).join(" ");
    let forms = Vec::from_iter(declarations(paragraph).filter_map(|line| Form::new(line, false)));
    let (mut calls, mut others) = (Vec::new(), Vec::new());
    for form in forms.iter().filter(|form| !form.is_stored && !form.names[0].starts_with('_')) {
        let name = |parameter: &super::Parameter| match parameter.name {
            name if parameter.is_repeated => format!("{name}.."),
            name if parameter.default.is_some() => format!("[{name}]"),
            name => name.to_owned(),
        };
        let listed = Vec::from_iter(form.parameters.iter().map(name)).join(", ");
        let call = if form.signature.is_empty() {
            format!("`{}`", form.names[0])
        } else {
            format!("`{}({listed})`", form.names[0])
        };
        calls.extend((!calls.contains(&call)).then_some(call));
        others.extend(Vec::from_iter(
            form.names[1..].iter().map(|name| format!("`{name}`")).filter(|name| !others.contains(name)),
        ));
    }
    (!calls.is_empty()).then(|| format!("| {} | {about} | {} |\n", calls.join(", "), others.join(", ")))
}

fn generated() -> String {
    let mut page = String::new();
    for (family, text) in FAMILIES {
        write!(page, "\n## {family}\n\n| Function | Gives | Other names |\n|---|---|---|\n").unwrap();
        page.extend(text.split("\n\n").filter_map(row));
    }
    let state = datafusion::execution::SessionStateBuilder::new().with_default_features().build();
    let kinds: [(_, BTreeSet<_>); 3] = [
        ("Scalar", state.scalar_functions().keys().chain(state.higher_order_functions().keys()).collect()),
        ("Aggregate", state.aggregate_functions().keys().collect()),
        ("Window", state.window_functions().keys().collect()),
    ];
    page.push_str("\n## From DataFusion\n\n| Kind | Functions |\n|---|---|\n");
    for (kind, names) in kinds {
        let link = format!("https://datafusion.apache.org/user-guide/sql/{}_functions.html", kind.to_lowercase());
        writeln!(
            page,
            "| [{kind}]({link}) | {} |",
            Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ")
        )
        .unwrap();
    }
    page
}

#[test]
fn the_manual_lists_every_function() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (introduction, listed) = page.split_once(MARK).unwrap();
    if listed != generated() {
        std::fs::write(PAGE, [introduction, MARK, &generated()].concat()).unwrap();
        panic!("docs/functions.md was out of date, and has been written again");
    }
}
