//! The `rowlake` command. Its code is in the library, where the Python package reaches it too.

fn main() -> std::process::ExitCode {
    rowlake::command::main(std::env::args_os().collect()).into()
}
