//! `INFO`, `COMMAND` and their like, as libraries and health checks read them. They ask no node.

use std::fmt::{Display, Write};

use bytes::Bytes;

use super::Port;
use crate::engine::{
    command::{
        Call, Outcome, Reply, glob,
        table::{self, COMMANDS, Command, Keys},
        words::{arity_error, keyword},
    },
    record::MAX_VALUE_BYTES,
};

/// What Valkey says it is to libraries that choose their commands by a version of Redis.
const REDIS_VERSION: &str = "7.2.4";

type Field<'a> = (&'a str, &'a dyn Display);

/// The subcommands of the command `name`.
pub fn help(name: &[u8]) -> Outcome {
    let all = table::find(&keyword(name)).into_iter().flat_map(|command| command.subcommands());
    Ok(all.map(|(subcommand, _)| Reply::Status(subcommand.to_uppercase().into())).collect())
}

pub fn info(port: &Port, sections: &[Bytes]) -> Reply {
    let (view, uptime) = (port.router.0.table.view(), port.since.elapsed().as_secs());
    let all: [(&str, &[Field]); 8] = [
        (
            "Server",
            &[
                ("redis_version", &REDIS_VERSION),
                ("server_name", &"shardmap"),
                ("shardmap_version", &env!("CARGO_PKG_VERSION")),
                ("redis_mode", &"standalone"),
                ("arch_bits", &usize::BITS),
                ("process_id", &std::process::id()),
                ("uptime_in_seconds", &uptime),
                ("uptime_in_days", &(uptime / 86_400)),
            ],
        ),
        (
            "Clients",
            &[
                ("connected_clients", &port.metrics.connections.get()),
                ("maxclients", &port.config.max_connections),
                ("blocked_clients", &0),
            ],
        ),
        ("Memory", &[("maxmemory", &0), ("maxmemory_policy", &"noeviction")]),
        ("Persistence", &[("loading", &0)]),
        ("Replication", &[("role", &"master"), ("connected_slaves", &0)]),
        ("Cluster", &[("cluster_enabled", &0)]),
        (
            "Shardmap",
            &[
                ("shardmap_uid", &view.uid()),
                ("shardmap_placement", &format!("{:?}", view.placement())),
                ("shardmap_sequence", &view.sequence()),
                ("shardmap_replication", &u8::from(view.is_replicated())),
                ("shardmap_migrating", &u8::from(view.is_migrating())),
            ],
        ),
        // Counting the keys takes a scan.
        ("Keyspace", &[]),
    ];
    let is_asked = |name: &str| {
        let names = [name, "all", "default", "everything"].map(str::as_bytes);
        let is_named = |word: &Bytes| names.iter().any(|name| word.eq_ignore_ascii_case(name));
        sections.is_empty() || sections.iter().any(is_named)
    };
    let mut text = String::new();
    for (name, fields) in all.into_iter().filter(|(name, _)| is_asked(name)) {
        _ = write!(text, "{}# {name}\r\n", if text.is_empty() { "" } else { "\r\n" });
        fields.iter().for_each(|(field, value)| _ = write!(text, "{field}:{value}\r\n"));
    }
    Reply::text(text)
}

pub fn role() -> Reply {
    Reply::from_iter([Reply::text("master"), Reply::Integer(0), Reply::Array(Vec::new())])
}

/// A router itself saves nothing, and no key is ever evicted.
pub fn config(words: &[Bytes]) -> Outcome {
    let patterns @ [_, ..] = &words[2..] else { return help(&words[0]) };
    let settings = [
        ("appendonly", "no"),
        ("databases", "1"),
        ("maxmemory", "0"),
        ("maxmemory-policy", "noeviction"),
        ("proto-max-bulk-len", &MAX_VALUE_BYTES.to_string()),
        ("save", ""),
        ("timeout", "0"),
    ];
    let is_asked =
        |name: &str| patterns.iter().any(|it| glob::matches(&keyword(it), name.as_bytes()));
    let asked = settings.into_iter().filter(|(name, _)| is_asked(name));
    Ok(Reply::map(asked.map(|(name, value)| (name, Reply::text(value)))))
}

/// There are none, which test suites and tools make sure of before they begin.
pub fn function(words: &[Bytes]) -> Outcome {
    match &keyword(&words[1])[..] {
        b"flush" => Ok(Reply::OK),
        b"list" => Ok(Reply::Array(Vec::new())),
        _ => help(&words[0]),
    }
}

pub fn command(words: &[Bytes]) -> Outcome {
    let everything = || Ok(COMMANDS.iter().map(describe).collect());
    if words.len() == 1 {
        return everything();
    }
    let find = |name: &Bytes| table::find(&keyword(name));
    match (&keyword(&words[1])[..], &words[2..]) {
        (b"count", []) => Ok(COMMANDS.len().into()),
        (b"list", []) => Ok(COMMANDS.iter().map(|command| Reply::text(command.name)).collect()),
        (b"info", []) => everything(),
        (b"info", names) if names.len() > COMMANDS.len() * 8 => Err(arity_error("command|info")),
        (b"info", names) => {
            Ok(names.iter().map(|it| find(it).map_or(Reply::Null, describe)).collect())
        }
        // With none, redis-cli uses the help that it came with.
        (b"docs", _) => Ok(Reply::map([])),
        (b"getkeys", request @ [name, ..]) => {
            let command = find(name).ok_or_else(|| Reply::error("Invalid command specified"))?;
            if let Keys::None = command.keys {
                return Err(Reply::error("The command has no key arguments"));
            }
            let invalid = |_| Reply::error("Invalid number of arguments specified for command");
            let call = Call::parse(request.into()).map_err(invalid)?;
            Ok(call.keys().cloned().map(Reply::Bulk).collect())
        }
        _ => help(&words[0]),
    }
}

/// Its name, arity, flags and keys. It has no ACL categories, tips, key specs or subcommands.
fn describe(command: &Command) -> Reply {
    let places = match command.keys {
        Keys::None | Keys::Counted { .. } => [0; 3],
        Keys::At { first, count } => [first, first + count - 1, 1].map(|it| it as i64),
        Keys::Rest { step } => [1, -1, step as i64],
    };
    let flags = [
        ("write", command.writes()),
        ("readonly", command.only_reads()),
        ("movablekeys", matches!(command.keys, Keys::Counted { .. })),
    ];
    let flags = flags.into_iter().filter(|(_, has)| *has).map(|(flag, _)| Reply::status(flag));
    let head = [Reply::text(command.name), Reply::Integer(command.arity.into()), flags.collect()];
    let unused = std::iter::repeat_n(Reply::Array(Vec::new()), 4);
    head.into_iter().chain(places.map(Reply::Integer)).chain(unused).collect()
}
