//! The command line.

use std::path::{Path, PathBuf};

use clap::builder::BoolValueParser;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use crate::commands::{SendOptions, StatusOptions, TailOptions};

/// Anonymous peer-to-peer chat, for any IRC client.
///
/// With no arguments, darkirc joins the public network over Tor and waits for an IRC client on
/// 127.0.0.1:6667. The first start writes a commented config file. Flags override that file.
#[derive(Clone, Default, Parser)]
#[command(name = "darkirc", version)]
pub struct Cli {
    /// The config file [default: ~/.config/darkfi/darkirc_config.toml]
    #[arg(short, long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,

    /// What to do instead of running a node.
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Settings.
    #[command(flatten)]
    pub overrides: Overrides,

    /// Flags that print something and exit.
    #[command(flatten)]
    pub tools: Tools,
}

/// The whole command line. Programs can build a [`Cli`] field by field, so that cannot grow.
#[derive(Clone, Default, Parser)]
#[command(name = "darkirc", version)]
#[command(about = Cli::command().get_about().cloned().unwrap_or_default())]
#[command(long_about = Cli::command().get_long_about().cloned().unwrap_or_default())]
#[command(mut_args = take_values_as_0_5_1)]
#[command(mut_subcommand("status", add_status_options))]
#[non_exhaustive]
pub struct Arguments {
    /// Set, change or remove the passphrase of a stopped node's datastore, and exit
    #[arg(long, conflicts_with = "Tools")]
    pub set_passphrase: bool,

    /// Read the datastore's passphrase from this file
    #[arg(long, value_name = "FILE")]
    pub passphrase_file: Option<PathBuf>,

    /// Everything else.
    #[command(flatten)]
    pub cli: Cli,

    /// A subcommand that [`Command`] has no variant for.
    #[command(subcommand)]
    pub action: Option<Action>,

    #[command(flatten)]
    pub(crate) legacy: LegacyOverrides,

    /// The flags of [`Command::Status`], which has no fields for them.
    #[arg(skip)]
    pub(crate) status: StatusOptions,
}

impl Arguments {
    /// Reads the program's command line, and exits if that is wrong or asks for help.
    pub fn read() -> Self {
        // `status` after a list is the subcommand, but a flag that needs a value may have that one.
        let matches = Self::command()
            .subcommand_precedence_over_arg(true)
            .try_get_matches()
            .or_else(|_| Self::command().try_get_matches())
            .unwrap_or_else(|error| error.exit());
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some(("status", flags)) = matches.subcommand() {
            arguments.status =
                StatusOptions::from_arg_matches(flags).unwrap_or_else(|it| it.exit());
        }
        let legacy = &mut arguments.legacy;
        if let Some(word) = legacy.stray_word() {
            // `Cli` has no positional arguments, so it suggests the nearest subcommand.
            let command = Action::augment_subcommands(Cli::command());
            let error = command.try_get_matches_from(["darkirc", word]).err();
            error.unwrap_or_else(|| clap::Error::new(ErrorKind::InvalidSubcommand)).exit();
        }
        legacy.is_rln_off = !arguments.cli.overrides.rln_enabled
            && matches.value_source("rln_enabled") == Some(ValueSource::CommandLine);
        arguments
    }
}

fn add_status_options(status: clap::Command) -> clap::Command {
    let about = status.get_about().cloned().unwrap_or_default();
    StatusOptions::augment_args(status).about(about)
}

/// darkirc 0.5.1 takes a list's items after spaces, and `true` or `false` after `--rln-enabled`.
fn take_values_as_0_5_1(arg: Arg) -> Arg {
    if arg.get_value_delimiter().is_some() {
        arg.num_args(1..)
    } else if arg.get_id() == "rln_enabled" {
        let arg =
            arg.action(ArgAction::Set).value_parser(BoolValueParser::new()).value_name("BOOL");
        arg.num_args(0..=1)
            .default_missing_value("true")
            .default_value("false")
            .hide_default_value(true)
    } else {
        arg
    }
}

/// The rest of darkirc 0.5.1's command line, for which [`Overrides`] has no fields.
#[derive(Clone, Default, Args)]
#[command(next_help_heading = "For darkirc 0.5.1's sake")]
pub(crate) struct LegacyOverrides {
    /// The PEM certificate for a tcp+tls:// IRC listener
    #[arg(value_name = "CERTIFICATE")]
    pub irc_tls_cert: Option<String>,
    /// Its PEM key
    #[arg(value_name = "KEY")]
    pub irc_tls_secret: Option<String>,
    /// Does nothing
    #[arg(long, value_name = "DIR")]
    pub zk_key_datastore: Option<String>,
    /// Does nothing
    #[arg(long, value_name = "MIB")]
    pub zk_key_sled_cache_mb: Option<i64>,
    /// Does nothing
    #[arg(long)]
    pub replay_mode: bool,
    /// Does nothing
    #[arg(long, value_name = "DIR")]
    pub replay_datastore: Option<String>,
    /// `--rln-enabled false` was given, which overrides the config file.
    #[arg(skip)]
    pub is_rln_off: bool,
}

impl LegacyOverrides {
    /// A word that is more likely a slip than a file: one alone, a value after a switch, or a
    /// misspelt subcommand.
    fn stray_word(&self) -> Option<&str> {
        let (cert, Some(key)) = (self.irc_tls_cert.as_deref()?, self.irc_tls_secret.as_deref())
        else {
            return self.irc_tls_cert.as_deref();
        };
        let is_misspelt = |command: &clap::Command| {
            strsim::damerau_levenshtein(command.get_name(), cert) <= 1 && !Path::new(cert).exists()
        };
        if Arguments::command().get_subcommands().any(is_misspelt) {
            return Some(cert);
        }
        [cert, key].into_iter().find(|word| word.parse::<bool>().is_ok())
    }
}

/// What to do instead of running a node.
#[derive(Clone, Subcommand)]
pub enum Command {
    /// Print the peers, sync state and undelivered messages of a running node
    Status,
}

/// More to do instead of running a node. Programs can match on a [`Command`], so that cannot grow.
#[derive(Clone, Subcommand)]
#[non_exhaustive]
pub enum Action {
    /// Send a message through a running node
    Send(SendOptions),
    /// Print the messages of a running node as they come
    Tail(TailOptions),
    /// Write a node's keys, history and unsent messages to one encrypted file
    Backup(crate::backup::Options),
    /// Make a new datastore from such a file
    Restore(crate::backup::Options),
}

/// Flags that print something and exit.
#[derive(Clone, Default, Args)]
#[command(next_help_heading = "Print and exit")]
#[group(multiple = false)]
pub struct Tools {
    /// Check the config file and the flags
    #[arg(long)]
    pub check_config: bool,
    /// Print the config that a first start writes
    #[arg(long)]
    pub default_config: bool,
    /// Make a key pair for direct messages
    #[arg(long)]
    pub gen_chacha_keypair: bool,
    /// Make the secret for a secret channel
    #[arg(long)]
    pub gen_channel_secret: bool,
    /// Print the public key of a secret key; "-" reads it from standard input
    #[arg(long, value_name = "SECRET")]
    pub get_chacha_pubkey: Option<String>,
    /// Make an identity for a rate-limited network
    #[arg(long)]
    pub gen_rln_identity: bool,
    /// List the contacts in the config
    #[arg(long)]
    pub list_contacts: bool,
    /// Read an IRC password from standard input and print its hash
    #[arg(long)]
    pub encrypt_password: bool,
    /// Print the man page, or completions for a shell
    #[arg(long, value_name = "WHAT")]
    pub generate: Option<Generated>,
}

/// What `--generate` prints.
#[derive(Clone, Copy, ValueEnum)]
#[allow(missing_docs, reason = "they would lengthen --help and add nothing")]
pub enum Generated {
    Man,
    Bash,
    Fish,
    Zsh,
}

/// Flags that take the place of config keys.
#[derive(Clone, Default, Args)]
#[command(next_help_heading = "Node")]
pub struct Overrides {
    /// Log more; twice for everything
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
    /// Also log to this file
    #[arg(short, long, value_name = "FILE")]
    pub log: Option<String>,
    /// Where IRC clients connect, such as tcp://127.0.0.1:6667, unix:///path/to/irc.sock or none
    #[arg(long, value_name = "URL")]
    pub irc_listen: Option<String>,
    /// The IRC password's hash, from --encrypt-password
    #[arg(long, value_name = "HASH")]
    pub password: Option<String>,
    /// Where JSON-RPC clients connect, such as tcp://127.0.0.1:9605
    #[arg(long, value_name = "URL", global = true)]
    pub rpc_listen: Option<String>,
    /// RPC methods to refuse
    #[arg(long, value_name = "METHOD", value_delimiter = ',')]
    pub rpc_disabled_methods: Vec<String>,
    /// The directory for messages and state
    #[arg(long, value_name = "DIR", global = true)]
    pub datastore: Option<String>,
    /// Use a datastore over Tor that was last used without, or the reverse. Peers can link the two
    #[arg(long)]
    pub allow_linking: bool,
    /// The datastore's cache
    #[arg(long, value_name = "MIB")]
    pub sled_cache_mb: Option<i64>,
    /// Hours of history to fetch from peers
    #[arg(long, value_name = "HOURS")]
    pub dags_count: Option<i64>,
    /// Hours of history to keep and serve
    #[arg(long, value_name = "HOURS")]
    pub history_retention_dags: Option<i64>,
    /// Keep older history for this node's users
    #[arg(long)]
    pub archive_mode: bool,
    /// Count as synced from the start, as the first node of a network
    #[arg(long)]
    pub skip_dag_sync: bool,
    /// Accepted for darkirc 0.5.1's sake; does nothing
    #[arg(long)]
    pub fast_mode: bool,
    /// Require rate-limit proofs, on a network of its own
    #[arg(long)]
    pub rln_enabled: bool,

    /// Connect directly instead of over Tor. Peers see your IP address
    #[arg(long, help_heading = "Network", conflicts_with_all = ["network_profiles", "mixed_profiles"])]
    pub clearnet: bool,
    /// The schemes to use, such as tor or tcp+tls
    #[arg(long, help_heading = "Network", value_name = "SCHEME", value_delimiter = ',')]
    pub network_profiles: Vec<String>,
    /// Schemes to reach only through an active proxy
    #[arg(long, help_heading = "Network", value_name = "SCHEME", value_delimiter = ',')]
    pub mixed_profiles: Vec<String>,
    /// Where to listen for peers
    #[arg(long, help_heading = "Network", value_name = "URL", value_delimiter = ',')]
    pub accept: Vec<String>,
    /// Peers to stay connected to
    #[arg(long, help_heading = "Network", value_name = "URL", value_delimiter = ',')]
    pub peers: Vec<String>,
    /// Nodes to ask for addresses
    #[arg(long, help_heading = "Network", value_name = "URL", value_delimiter = ',')]
    pub seeds: Vec<String>,
    /// Where other nodes reach this one
    #[arg(long, help_heading = "Network", value_name = "URL", value_delimiter = ',')]
    pub external_addrs: Vec<String>,
    /// How many peers may connect to this node
    #[arg(long, help_heading = "Network", value_name = "COUNT")]
    pub inbound_slots: Option<i64>,
    /// How many discovered peers to connect to
    #[arg(long, help_heading = "Network", value_name = "COUNT")]
    pub outbound_slots: Option<i64>,
    /// Dial and pass on private and loopback addresses
    #[arg(long, help_heading = "Network")]
    pub localnet: bool,
    /// Connect only to addresses that have passed a probe
    #[arg(long, help_heading = "Network")]
    pub disable_greys: bool,
    /// The file for known addresses
    #[arg(long, help_heading = "Network", value_name = "FILE")]
    pub hostlist: Option<String>,
    /// The directory for onion service keys
    #[arg(long, help_heading = "Network", value_name = "DIR")]
    pub p2p_datastore: Option<String>,
    /// Tor's SOCKS port, such as socks5://127.0.0.1:9050
    #[arg(long, help_heading = "Network", value_name = "URL")]
    pub tor_socks5_proxy: Option<String>,
    /// The I2P router's SOCKS port
    #[arg(long, help_heading = "Network", value_name = "URL")]
    pub i2p_socks5_proxy: Option<String>,
    /// The Nym client's SOCKS port
    #[arg(long, help_heading = "Network", value_name = "URL")]
    pub nym_socks5_proxy: Option<String>,
}
