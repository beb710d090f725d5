//! The quick form of the fuzzer: each example, and seeded splices of them.

use rowlake::testing::PARSERS;

#[test]
fn mangled_examples_pass_their_checks() {
    for (mut seed, (name, check)) in
        PARSERS.into_iter().flat_map(|parser| crate::support::seeds().map(move |seed| (seed, parser)))
    {
        let examples =
            std::fs::read_to_string(format!("{}/tests/fuzz/seeds/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap();
        examples.lines().for_each(check);
        for _ in 0..2000 {
            let mut text: Vec<_> = seed.pick(examples.lines()).chars().collect();
            for _ in 0..seed.within(1..4) {
                let other: Vec<_> = seed.pick(examples.lines()).chars().collect();
                let [old, new] = [text.len(), other.len()].map(|length| {
                    let start = seed.within(0..length as i64 + 1) as usize;
                    start..length.min(start + seed.within(0..8) as usize)
                });
                text.splice(old, other[new].iter().copied());
            }
            let text = String::from_iter(text);
            assert!(std::panic::catch_unwind(|| check(&text)).is_ok(), "{name} failed on {text:?}");
        }
    }
}
