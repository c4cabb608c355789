//! What SIGHUP and `REHASH` do: take up again every file that an operator edits, rotates or renews.

use std::sync::Arc;

use log::{error, info, warn};

use crate::chat::Chat;
use crate::config::{Fixed, Source};
use crate::irc::{Certificate, Reloaded, TlsFiles};
use crate::logging;

pub(crate) struct Reloader {
    source: Source,
    chat: Arc<Chat>,
    certificate: Option<Arc<Certificate>>,
    at_start: Fixed,
}

impl Reloader {
    pub fn new(source: Source, chat: Arc<Chat>, certificate: Option<Arc<Certificate>>) -> Self {
        Self { at_start: Fixed::read(&source), source, chat, certificate }
    }

    /// A file that cannot be used changes nothing, and holds up none of the others.
    pub fn reload(&self) -> Reloaded {
        let mut news = Vec::new();
        if let Err(why) = logging::reopen() {
            error!("Keeping the old log file: {why}");
            news.push(format!("Keeping the old log file: {why}"));
        }
        let config = self.source.load().map_err(|error| error.to_string());
        news.extend(self.renew(config.as_ref().ok().and_then(|config| config.irc_tls.clone())));
        if let Ok(config) = &config {
            for warning in &config.warnings {
                warn!("{warning}");
            }
            let keys = self.at_start.differences(&Fixed::read(&self.source)).join(", ");
            if !keys.is_empty() {
                let reminder = format!("These changes take effect only at a restart: {keys}");
                warn!("{reminder}");
                news.push(reminder);
            }
        }
        let mut reloaded = Reloaded::apply(&self.chat, config.map(|config| config.irc));
        reloaded.news.splice(..0, news);
        reloaded
    }

    fn renew(&self, files: Option<TlsFiles>) -> Vec<String> {
        let (Some(certificate), mut news) = (&self.certificate, Vec::new()) else {
            return Vec::new();
        };
        match certificate.renew(files) {
            Ok(false) => {}
            Ok(true) => {
                info!("Serving the new TLS certificate");
                news.push("Reloaded: the node has a new TLS certificate.".to_owned());
            }
            Err(why) => {
                error!("Keeping the old TLS certificate: {why}");
                news.push(format!("Keeping the old TLS certificate: {why}"));
            }
        }
        news.extend(certificate.warning().inspect(|warning| warn!("{warning}")));
        news
    }
}
