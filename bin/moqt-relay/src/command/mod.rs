//! The subcommands, which are part of the program and not of the library.

pub mod client;
pub mod serve;
pub mod token;

const DEFAULT_ADDRESS: &str = "127.0.0.1:4443";

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;
