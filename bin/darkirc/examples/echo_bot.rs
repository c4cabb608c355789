//! A bot that repeats what follows `!echo` in a channel or a direct message.
//!
//! `cargo run --example echo_bot -- --config FILE --irc-listen none` takes darkirc's own flags.
//! It runs a node of its own. For a bot beside a running node, see `docs/guide/bots.md`.

use clap::Parser;
use darkirc::chat::Sender;
use darkirc::cli::Cli;
use darkirc::config::Source;
use darkirc::node::Node;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    smol::block_on(async {
        let source = Source::new(&Cli::parse())?;
        let node = Node::start(source.load()?, source).await?;
        let (chat, bot) = (node.chat(), Sender::new("bot", "echo"));
        let messages = chat.subscribe();
        while let Some(message) = messages.receive().await {
            // Private messages are kept until somebody has read them.
            chat.history().mark_read("bot", &message.conversation, message.time_ms)?;
            // A first sync brings a day of old requests.
            if message.is_own() || message.is_late() || message.is_reaction() {
                continue;
            }
            if let Some(words) = message.text.strip_prefix("!echo ")
                && let Err(why) = chat.send(&bot, &message.conversation.name, words).await
            {
                eprintln!("Not sent: {why}");
            }
        }
        Ok(node.stop().await?)
    })
}
