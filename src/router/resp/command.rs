//! What a request asks for, checked in full before any of it is done.

use std::{str::FromStr, time::Duration};

use bytes::Bytes;

use super::reply::{Protocol, Reply};
use crate::engine::record::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

/// The most of a client's word that an error repeats.
const QUOTED_BYTES: usize = 64;
/// A thousand years, which keeps every expiry far from overflowing.
const MAX_TTL_MS: u64 = 1000 * 365 * 86_400_000;

const SUPPORTED: &str = "GET, SET, DEL, EXISTS, TTL, MGET, MSET, SHARDMAP.SETAT, SHARDMAP.EXPLAIN";

#[derive(Debug, PartialEq)]
pub enum Command {
    Data(Data),
    /// Needs no node: a greeting or a refusal.
    Answer(Reply),
    Auth(Credentials),
    Hello(Option<Protocol>, Option<Credentials>),
    Multi,
    /// `EXEC` or `DISCARD`.
    EndMulti,
    Quit,
}

/// A command that goes to the nodes.
#[derive(Debug, PartialEq)]
pub enum Data {
    Get(Bytes),
    Set(Write),
    Ttl(Bytes),
    Del(Vec<Bytes>),
    Exists(Vec<Bytes>),
    MGet(Vec<Bytes>),
    MSet(Vec<Write>),
    Explain(Bytes),
}

impl Data {
    /// As metrics call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Get(_) => "get",
            Self::Set(_) => "set",
            Self::Ttl(_) => "ttl",
            Self::Del(_) => "del",
            Self::Exists(_) => "exists",
            Self::MGet(_) => "mget",
            Self::MSet(_) => "mset",
            Self::Explain(_) => "explain",
        }
    }
}

/// Whether the command of this name only reads. That is known before its arguments have come.
pub fn is_read(name: &[u8]) -> bool {
    matches!(&uppercase(name)[..], b"GET" | b"MGET" | b"EXISTS" | b"TTL")
}

#[derive(Debug, PartialEq)]
pub struct Write {
    pub key: Bytes,
    pub value: Bytes,
    pub position: Option<i64>,
    pub ttl: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub struct Credentials {
    pub user: Option<Bytes>,
    pub token: Bytes,
}

impl Command {
    pub fn parse(request: &[Bytes]) -> Self {
        parse(request).unwrap_or_else(Self::Answer)
    }
}

fn parse(request: &[Bytes]) -> Result<Command, Reply> {
    let (name, arguments) = request.split_first().ok_or_else(|| Reply::error("empty command"))?;
    let data = match (&uppercase(name)[..], arguments) {
        (b"GET", [name]) => Data::Get(key(name)?),
        (b"SET", [key, value, options @ ..]) => Data::Set(write(key, value, options)?),
        (b"SHARDMAP.SETAT", [position, key, value, options @ ..]) => {
            let position = Some(number("position", position)?);
            Data::Set(Write { position, ..write(key, value, options)? })
        }
        (b"TTL", [name]) => Data::Ttl(key(name)?),
        (b"DEL", [_, ..]) => Data::Del(keys(arguments)?),
        (b"EXISTS", [_, ..]) => Data::Exists(keys(arguments)?),
        (b"MGET", [_, ..]) => Data::MGet(keys(arguments)?),
        (b"MSET", [_, ..]) if arguments.len() % 2 == 0 => {
            let writes = arguments.chunks(2).map(|pair| write(&pair[0], &pair[1], &[]));
            Data::MSet(writes.collect::<Result<_, _>>()?)
        }
        (b"SHARDMAP.EXPLAIN", [name]) => Data::Explain(key(name)?),
        (known, _) => return parse_connection_command(known, name, arguments),
    };
    Ok(Command::Data(data))
}

fn parse_connection_command(
    uppercase_name: &[u8],
    name: &[u8],
    arguments: &[Bytes],
) -> Result<Command, Reply> {
    let reply = match (uppercase_name, arguments) {
        (b"AUTH", [token]) => return Ok(Command::Auth(credentials(None, token))),
        (b"AUTH", [user, token]) => return Ok(Command::Auth(credentials(Some(user), token))),
        (b"HELLO", _) => return hello(arguments),
        (b"QUIT", _) => return Ok(Command::Quit),
        (b"MULTI", _) => return Ok(Command::Multi),
        (b"EXEC" | b"DISCARD", _) => return Ok(Command::EndMulti),
        (b"PING", []) => Reply::Status("PONG"),
        (b"PING" | b"ECHO", [message]) => Reply::Bulk(message.clone()),
        (b"SELECT", [database]) if database == "0" => Reply::OK,
        (b"SELECT", [_]) => Reply::error("a map has only database 0"),
        (b"CLIENT", [verb, ..]) if matches!(&uppercase(verb)[..], b"SETNAME" | b"SETINFO") => {
            Reply::OK
        }
        (b"CONFIG", [verb, names @ ..]) if verb.eq_ignore_ascii_case(b"GET") => settings(names),
        (b"CLIENT" | b"CONFIG", [verb, ..]) => {
            Reply::error(format!("unknown subcommand '{}' of '{}'", quoted(verb), quoted(name)))
        }
        (b"COMMAND", _) => Reply::Array(Vec::new()),
        (b"INFO", _) => Reply::text(concat!(
            "# Server\r\nshardmap_version:",
            env!("CARGO_PKG_VERSION"),
            "\r\nredis_mode:standalone\r\nloading:0\r\n"
        )),
        (
            b"GET" | b"SET" | b"TTL" | b"DEL" | b"EXISTS" | b"MGET" | b"MSET" | b"SHARDMAP.SETAT"
            | b"SHARDMAP.EXPLAIN" | b"AUTH" | b"PING" | b"ECHO" | b"SELECT" | b"CLIENT" | b"CONFIG",
            _,
        ) => Reply::error(format!("wrong number of arguments for '{}' command", quoted(name))),
        _ => Reply::error(format!("unknown command '{}'; a router has {SUPPORTED}", quoted(name))),
    };
    Ok(Command::Answer(reply))
}

/// The two settings that redis-benchmark asks for. A router itself saves nothing.
fn settings(names: &[Bytes]) -> Reply {
    let asked = [("save", ""), ("appendonly", "no")]
        .into_iter()
        .filter(|(setting, _)| names.iter().any(|name| name == setting));
    Reply::Map(asked.map(|(setting, value)| (setting, Reply::text(value))).collect())
}

fn hello(arguments: &[Bytes]) -> Result<Command, Reply> {
    let Some((version, mut options)) = arguments.split_first() else {
        return Ok(Command::Hello(None, None));
    };
    let protocol = match &version[..] {
        b"2" => Protocol::Resp2,
        b"3" => Protocol::Resp3,
        _ => return Err(Reply::Error("NOPROTO the protocol version must be 2 or 3".into())),
    };
    let mut presented = None;
    while let Some((option, rest)) = options.split_first() {
        options = match (&uppercase(option)[..], rest) {
            (b"AUTH", [user, token, rest @ ..]) => {
                presented = Some(credentials(Some(user), token));
                rest
            }
            (b"SETNAME", [_, rest @ ..]) => rest,
            _ => return Err(Reply::error("HELLO takes AUTH user token, and SETNAME name")),
        };
    }
    Ok(Command::Hello(Some(protocol), presented))
}

fn credentials(user: Option<&Bytes>, token: &Bytes) -> Credentials {
    Credentials { user: user.cloned(), token: token.clone() }
}

fn write(name: &Bytes, value: &Bytes, options: &[Bytes]) -> Result<Write, Reply> {
    let ttl = match options {
        [] => None,
        [unit, amount] if unit.eq_ignore_ascii_case(b"EX") => Some(ttl(amount, 1000)?),
        [unit, amount] if unit.eq_ignore_ascii_case(b"PX") => Some(ttl(amount, 1)?),
        _ => return Err(Reply::error("the only options are EX seconds, or PX milliseconds")),
    };
    let value = within("value", value, MAX_VALUE_BYTES)?;
    Ok(Write { key: key(name)?, value, position: None, ttl })
}

fn ttl(amount: &[u8], unit_ms: u64) -> Result<Duration, Reply> {
    let amount: i64 = number("expire time", amount)?;
    let ms = u64::try_from(amount).ok().and_then(|amount| amount.checked_mul(unit_ms));
    let ms = ms.filter(|ms| (1..=MAX_TTL_MS).contains(ms));
    ms.map(Duration::from_millis)
        .ok_or_else(|| Reply::error("the expire time must be above 0 and at most 1000 years"))
}

fn keys(names: &[Bytes]) -> Result<Vec<Bytes>, Reply> {
    names.iter().map(key).collect()
}

fn key(name: &Bytes) -> Result<Bytes, Reply> {
    within("key", name, MAX_KEY_BYTES)
}

fn within(what: &str, bytes: &Bytes, limit: usize) -> Result<Bytes, Reply> {
    match bytes.len() {
        size if size <= limit => Ok(bytes.clone()),
        size => Err(Reply::error(format!("the {what} has {size} bytes, and the limit is {limit}"))),
    }
}

fn number<T: FromStr>(what: &str, word: &[u8]) -> Result<T, Reply> {
    (str::from_utf8(word).ok().and_then(|text| text.parse().ok())).ok_or_else(|| {
        Reply::error(format!("the {what} '{}' is not a 64-bit integer", quoted(word)))
    })
}

/// Cut to a length that no name of ours reaches.
fn uppercase(word: &[u8]) -> smallvec::SmallVec<[u8; 24]> {
    word.iter().take(24).map(u8::to_ascii_uppercase).collect()
}

fn quoted(word: &[u8]) -> impl std::fmt::Display {
    word[..word.len().min(QUOTED_BYTES)].escape_ascii()
}
