//! The `darkirc` program.

fn main() {
    clap::Command::new("darkirc").version(env!("CARGO_PKG_VERSION")).get_matches();
}
