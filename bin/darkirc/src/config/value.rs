//! Parsers for single values. Each error says what was expected.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use darkirc_core::net::{Address, Network};
use toml::Value;

pub const MAX_COUNT: i64 = u32::MAX as i64;

pub fn text(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        _ => Err("expected text in double quotes".into()),
    }
}

pub fn switch(value: Value) -> Result<bool, String> {
    value.as_bool().ok_or_else(|| "expected true or false, without quotes".into())
}

pub fn number<T: TryFrom<i64>>(range: RangeInclusive<i64>) -> impl Fn(Value) -> Result<T, String> {
    move |value| {
        let number = value.as_integer().filter(|number| range.contains(number));
        let (least, most) = (range.start(), range.end());
        let number = number.and_then(|number| number.try_into().ok());
        number.ok_or_else(|| {
            format!("expected a whole number from {least} to {most}, without quotes")
        })
    }
}

pub fn seconds(value: Value) -> Result<Duration, String> {
    let seconds =
        number(1..=86_400)(value).map_err(|problem| problem.replace("a whole number", "seconds"));
    seconds.map(Duration::from_secs)
}

/// Text that `T` parses, ignoring spaces around it.
pub fn parsed<T: FromStr<Err: Display>>(value: Value) -> Result<T, String> {
    text(value)?.trim().parse().map_err(|error: T::Err| error.to_string())
}

pub fn list<T>(
    item: impl Fn(Value) -> Result<T, String>,
) -> impl Fn(Value) -> Result<Vec<T>, String> {
    move |value| {
        let Value::Array(items) = value else {
            return Err("expected a list in square brackets".into());
        };
        let parse = |(value, n)| item(value).map_err(|problem| format!("item {n}: {problem}"));
        items.into_iter().zip(1usize..).map(parse).collect()
    }
}

pub fn some<T>(
    parse: impl Fn(Value) -> Result<T, String>,
) -> impl Fn(Value) -> Result<Option<T>, String> {
    move |value| parse(value).map(Some)
}

/// A path, in which a leading `~` is the home directory.
pub fn path(value: Value) -> Result<PathBuf, String> {
    let path = PathBuf::from(text(value)?);
    match path.strip_prefix("~") {
        Ok(rest) => Ok(std::env::home_dir().ok_or("$HOME is not set, so ~ is unknown")?.join(rest)),
        Err(_) if path.as_os_str().is_empty() => Err("expected a path".into()),
        Err(_) => Ok(path),
    }
}

/// A `tcp` address, or with `tls` also a `tcp+tls` one.
pub fn listener(example: &str, tls: bool) -> impl Fn(Value) -> Result<Address, String> {
    move |value| {
        let fits = |a: &Address| a.scheme().network == Network::Tcp && (tls || !a.scheme().tls);
        parsed(value)
            .ok()
            .filter(fits)
            .ok_or_else(|| format!("expected an address such as {example}"))
    }
}

/// `socks5://host:port`, as the `tcp` address of that proxy.
pub fn proxy(value: Value) -> Result<Address, String> {
    let text = text(value)?;
    let schemes = ["socks5://", "socks5h://", "tcp://"];
    let place = schemes.iter().find_map(|scheme| text.trim().strip_prefix(scheme));
    let address = place.and_then(|place| format!("tcp://{place}").parse().ok());
    address.ok_or_else(|| "expected a proxy such as socks5://127.0.0.1:9050".into())
}
