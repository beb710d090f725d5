//! Running the present test again in a process of its own, with a part to play.

use std::process::{Command, Stdio};

use rowlake::{Lake, LakeBuilder};

use super::{Place, variable};

/// The part that this process was started for, if another test started it.
pub fn part() -> Option<String> {
    std::env::var("ROWLAKE_TEST_PART").ok()
}

/// The lake of the test that started this process.
pub fn shared_lake() -> LakeBuilder {
    Lake::builder(variable("ROWLAKE_LAKE")).create(false)
}

/// `wrapper` is a command that is given the test's own as its last arguments.
pub fn command(place: &Place, part: &str, wrapper: &[&str]) -> Command {
    let (test, program) = (std::thread::current().name().unwrap().to_owned(), std::env::current_exe().unwrap());
    let mut words = wrapper.iter().copied().chain([program.to_str().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["--exact", &test, "--include-ignored", "--nocapture", "--quiet"]);
    command.env("ROWLAKE_TEST_PART", part).env("ROWLAKE_LAKE", &place.catalog).env("TMPDIR", place.folder.path());
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// Runs a part to its end, and fails unless it passes.
pub fn pass(place: &Place, part: &str, wrapper: &[&str]) {
    let output = command(place, part, wrapper).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    println!("{report}");
    assert!(report.contains("1 passed"), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Ends this process when the one that started it has gone.
pub fn end_with_parent() {
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(drop);
        std::process::exit(1);
    });
}
