//! Gives libFuzzer's inputs to the parser that `ROWLAKE_PARSER` names. `tests/long fuzz` runs it for each.

#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&str)> = LazyLock::new(|| {
    let wanted = std::env::var("ROWLAKE_PARSER").expect("ROWLAKE_PARSER is not set");
    rowlake::testing::PARSERS.iter().find(|(name, _)| *name == wanted).expect("there is no such parser").1
});

libfuzzer_sys::fuzz_target!(|text: &str| CHECK(text));
