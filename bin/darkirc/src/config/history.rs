//! The `[history]` table.

use toml::Value;

use super::section::Section;
use super::value::number;
use super::{Budgets, ConfigError};
use crate::chat::{HistorySettings, Retention};

const MAX_DAYS: i64 = 36_500;

pub fn read(
    mut table: Section<'_>,
    archive_mode: bool,
    budgets: Budgets,
) -> Result<HistorySettings, ConfigError> {
    let mut settings =
        HistorySettings { max_bytes: budgets.history_bytes(), ..HistorySettings::default() };
    if archive_mode {
        (settings.direct, settings.secret) = (Retention::Forever, Retention::Forever);
        settings.max_bytes = u64::MAX;
    }
    table.set("direct_days", &mut settings.direct, retention)?;
    table.set("secret_days", &mut settings.secret, retention)?;
    table.set("public_days", &mut settings.public, retention)?;
    if let Some(mib) = table.get("max_mib", number::<u64>(1..=u32::MAX.into()))? {
        settings.max_bytes = mib.saturating_mul(1 << 20);
        if settings.max_bytes > budgets.history_bytes() && !archive_mode {
            let problem = "is over an eighth of disk_mib, so the datastore can outgrow that";
            table.warn("max_mib", problem);
        }
    }
    Ok(settings)
}

fn retention(value: Value) -> Result<Retention, String> {
    match value.as_str().map(|word| word.trim().to_ascii_lowercase()).as_deref() {
        Some("forever") => Ok(Retention::Forever),
        Some("network") => Ok(Retention::AsNetwork),
        _ => number(1..=MAX_DAYS)(value)
            .map(Retention::Days)
            .map_err(|problem| format!(r#"{problem}, or "forever", or "network""#)),
    }
}
