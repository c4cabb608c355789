//! The `darkirc` program.

use std::env;
use std::error::Error;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use async_signal::{Signal, Signals};
use darkirc::cli::{Action, Arguments, Command};
use darkirc::config::{Config, Extensions, Source};
use darkirc::node::{Node, StartError};
use darkirc::{backup, check, commands, logging, passphrase, tools};
use darkirc_core::kvdb;
use log::{info, warn};
use smol::stream::StreamExt;

fn main() -> ExitCode {
    match run(&Arguments::read()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "darkirc: {}", logging::printable(&error.to_string()));
            error.downcast_ref().map_or(ExitCode::FAILURE, commands::Failure::exit_code)
        }
    }
}

fn run(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let cli = &arguments.cli;
    if cli.tools.check_config {
        let source = Source::from_arguments(arguments)?;
        return print(&check::run(&source, arguments.passphrase_file.as_deref())?);
    }
    if let Some(output) = tools::run(cli)? {
        return print(&output);
    }
    let source = Source::from_arguments(arguments)?;
    if let Some(Command::Status) = cli.command {
        return Ok(commands::status(arguments, &source)?);
    }
    match &arguments.action {
        Some(Action::Send(options)) => return Ok(commands::send(options, &source)?),
        Some(Action::Tail(options)) => return Ok(commands::tail(options, &source)?),
        Some(Action::Backup(options)) => return print(&backup::make(options, arguments, &source)?),
        Some(Action::Restore(options)) => {
            return print(&backup::restore(options, arguments, &source)?);
        }
        _ => {}
    }
    restart_with_a_thrifty_allocator();
    let created = source.create_default()?;
    let (config, mut extensions) = source.load_extended()?;
    if let Some(file) = &arguments.passphrase_file {
        extensions.passphrase_file = Some(file.clone());
    }
    if arguments.set_passphrase {
        let outcome = passphrase::change(&config.datastore, extensions.passphrase_file.as_deref());
        return print(
            &outcome
                .map_err(|why| StartError::Store(config.datastore.display().to_string(), why))?,
        );
    }
    logging::init(config.verbose, config.log.as_deref())
        .map_err(|error| logging::unwritable(&config.log.clone().unwrap_or_default(), &error))?;
    if created {
        info!("Wrote the default config to {}", source.path.display());
    }
    for warning in &config.warnings {
        warn!("{warning}");
    }
    exit_on_panic();
    // This thread only waits. With `smol::block_on` it would take turns at the reactor, and every
    // socket event would have to cross to the executor's thread.
    Ok(smol::future::block_on(smol::spawn(serve(config, extensions, source)))?)
}

async fn serve(config: Config, extensions: Extensions, source: Source) -> Result<(), String> {
    let mut signals = Signals::new([Signal::Term, Signal::Int, Signal::Hup])
        .map_err(|error| format!("can't handle signals: {error}"))?;
    let node = Node::start_extended(config, extensions, source).await;
    let node = node.map_err(|error| error.to_string())?;
    while let Some(Ok(Signal::Hup)) = signals.next().await {
        node.reload();
    }
    info!("Shutting down");
    node.stop().await.map_err(|error| format!("datastore: the last writes may be lost: {error}"))
}

/// glibc keeps so much freed memory that peers could take the node past `memory_mib`. Without
/// `unsafe`, only the environment that a program starts with can change that.
fn restart_with_a_thrifty_allocator() {
    const SETTINGS: [(&str, &str); 2] =
        [("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "131072")];
    let is_set = SETTINGS.iter().any(|(name, _)| env::var_os(name).is_some());
    if let Ok(program) = env::current_exe()
        && cfg!(target_env = "gnu")
        && !is_set
    {
        let mut words = env::args_os();
        let mut command = process::Command::new(program);
        command.arg0(words.next().unwrap_or_default()).args(words).envs(SETTINGS);
        // It returns only if it fails, and the node is better off running as it is.
        let _ = command.exec();
    }
}

/// The executor survives a task's panic, which would leave a node that looks alive and may no
/// longer deliver. What was accepted is on disk, so a restart is the safer outcome.
fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !kvdb::catches_panic() {
            report(panic);
            process::exit(101);
        }
    }));
}

fn print(output: &str) -> Result<(), Box<dyn Error>> {
    match io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
