//! Every command that a router has. `COMMAND` is answered from here, and the docs are checked against it.

use std::{collections::BTreeMap, sync::LazyLock};

use bytes::Bytes;

use self::Effect::{Inspect, Read, Router, Script, Update};
use super::{Keyspace, Outcome, Reply, Set, bits, counters, expiry, keys, lcs, set, strings};
use crate::engine::clock::Now;

/// One row.
#[derive(Debug)]
pub struct Command {
    /// In lower case.
    pub name: &'static str,
    /// How many words it has with its name, or the least if this is negative.
    pub arity: i8,
    /// Which of them are keys.
    pub keys: Keys,
    /// What it does.
    pub effect: Effect,
}

/// Where a command's keys are among its words.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Keys {
    None,
    At {
        first: usize,
        count: usize,
    },
    /// The first argument, and every `step`th after it.
    Rest {
        step: usize,
    },
    /// They follow the word that counts them.
    Counted {
        at: usize,
        step: usize,
    },
}

type Handler = fn(&mut Keyspace, &[Bytes]) -> Outcome;

/// What a command does, which decides where it runs.
#[derive(Clone, Copy, Debug)]
pub enum Effect {
    /// Reads values.
    Read(Handler),
    /// Reads whether a key is live, and until when.
    Inspect(Handler),
    /// Sets one key. Only some options make it read.
    Set(fn(&[Bytes], Now) -> Result<Set, Reply>),
    /// Reads and then writes, so it runs on the primary of its keys.
    Update(Handler),
    /// Treats each key alike, so it can go to several positions, one key at a time.
    Spread(Spread, Handler),
    /// Runs Lua.
    Script {
        /// Whether that may write.
        writes: bool,
    },
    /// Is about the connection, the router or the whole map.
    Router(Verb),
}

/// What a command does to each of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Spread {
    Get,
    Exists,
    Set,
    Delete,
}

/// The commands that a router carries out itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Verb {
    Auth,
    Hello,
    Quit,
    Reset,
    Select,
    Client,
    Command,
    Config,
    Info,
    Role,
    Script,
    Function,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Scan,
    Keys,
    DbSize,
    RandomKey,
    Flush,
    Explain,
    Record,
    Import,
}

const NONE: Keys = Keys::None;
const ONE: Keys = Keys::At { first: 1, count: 1 };
const TWO: Keys = Keys::At { first: 1, count: 2 };
const ALL: Keys = Keys::Rest { step: 1 };
const PAIRS: Keys = Keys::Rest { step: 2 };
const DECLARED: Keys = Keys::Counted { at: 2, step: 1 };

const fn row(name: &'static str, arity: i8, keys: Keys, effect: Effect) -> Command {
    Command { name, arity, keys, effect }
}

/// The table.
pub static COMMANDS: &[Command] = &[
    row("get", 2, ONE, Read(strings::get)),
    row("mget", -2, ALL, Effect::Spread(Spread::Get, strings::mget)),
    row("strlen", 2, ONE, Read(strings::strlen)),
    row("getrange", 4, ONE, Read(strings::getrange)),
    row("substr", 4, ONE, Read(strings::getrange)),
    row("lcs", -3, TWO, Read(lcs::lcs)),
    row("set", -3, ONE, Effect::Set(set::set)),
    row("setex", 4, ONE, Effect::Set(set::setex)),
    row("psetex", 4, ONE, Effect::Set(set::psetex)),
    row("mset", -3, PAIRS, Effect::Spread(Spread::Set, set::mset)),
    row("setnx", 3, ONE, Update(set::msetnx)),
    row("msetnx", -3, PAIRS, Update(set::msetnx)),
    row("msetex", -4, Keys::Counted { at: 1, step: 2 }, Update(set::msetex)),
    row("getset", 3, ONE, Update(set::getset)),
    row("getex", -2, ONE, Update(set::getex)),
    row("getdel", 2, ONE, Update(strings::getdel)),
    row("delifeq", 3, ONE, Update(strings::delifeq)),
    row("append", 3, ONE, Update(strings::append)),
    row("setrange", 4, ONE, Update(strings::setrange)),
    row("getbit", 3, ONE, Read(bits::getbit)),
    row("bitcount", -2, ONE, Read(bits::bitcount)),
    row("setbit", 4, ONE, Update(bits::setbit)),
    row("incr", 2, ONE, Update(counters::incr)),
    row("decr", 2, ONE, Update(counters::decr)),
    row("incrby", 3, ONE, Update(counters::incrby)),
    row("decrby", 3, ONE, Update(counters::decrby)),
    row("incrbyfloat", 3, ONE, Update(counters::incrbyfloat)),
    row("ttl", 2, ONE, Inspect(expiry::ttl)),
    row("pttl", 2, ONE, Inspect(expiry::pttl)),
    row("expiretime", 2, ONE, Inspect(expiry::expiretime)),
    row("pexpiretime", 2, ONE, Inspect(expiry::pexpiretime)),
    row("expire", -3, ONE, Update(expiry::expire)),
    row("pexpire", -3, ONE, Update(expiry::pexpire)),
    row("expireat", -3, ONE, Update(expiry::expireat)),
    row("pexpireat", -3, ONE, Update(expiry::pexpireat)),
    row("persist", 2, ONE, Update(expiry::persist)),
    row("type", 2, ONE, Inspect(keys::type_of)),
    row("exists", -2, ALL, Effect::Spread(Spread::Exists, keys::exists)),
    row("touch", -2, ALL, Effect::Spread(Spread::Exists, keys::exists)),
    row("del", -2, ALL, Effect::Spread(Spread::Delete, keys::del)),
    row("unlink", -2, ALL, Effect::Spread(Spread::Delete, keys::del)),
    row("rename", 3, TWO, Update(keys::rename)),
    row("renamenx", 3, TWO, Update(keys::renamenx)),
    row("copy", -3, TWO, Update(keys::copy)),
    row("scan", -2, NONE, Router(Verb::Scan)),
    row("keys", 2, NONE, Router(Verb::Keys)),
    row("dbsize", 1, NONE, Router(Verb::DbSize)),
    row("randomkey", 1, NONE, Router(Verb::RandomKey)),
    row("flushdb", -1, NONE, Router(Verb::Flush)),
    row("flushall", -1, NONE, Router(Verb::Flush)),
    row("multi", 1, NONE, Router(Verb::Multi)),
    row("exec", 1, NONE, Router(Verb::Exec)),
    row("discard", 1, NONE, Router(Verb::Discard)),
    row("watch", -2, ALL, Router(Verb::Watch)),
    row("unwatch", 1, NONE, Router(Verb::Unwatch)),
    row("eval", -3, DECLARED, Script { writes: true }),
    row("evalsha", -3, DECLARED, Script { writes: true }),
    row("eval_ro", -3, DECLARED, Script { writes: false }),
    row("evalsha_ro", -3, DECLARED, Script { writes: false }),
    row("script", -2, NONE, Router(Verb::Script)),
    row("function", -2, NONE, Router(Verb::Function)),
    row("ping", -1, NONE, Read(strings::ping)),
    row("echo", 2, NONE, Read(strings::ping)),
    row("time", 1, NONE, Read(expiry::time)),
    row("auth", -2, NONE, Router(Verb::Auth)),
    row("hello", -1, NONE, Router(Verb::Hello)),
    row("quit", -1, NONE, Router(Verb::Quit)),
    row("reset", 1, NONE, Router(Verb::Reset)),
    row("select", 2, NONE, Router(Verb::Select)),
    row("client", -2, NONE, Router(Verb::Client)),
    row("command", -1, NONE, Router(Verb::Command)),
    row("config", -2, NONE, Router(Verb::Config)),
    row("info", -1, NONE, Router(Verb::Info)),
    row("role", 1, NONE, Router(Verb::Role)),
    row("shardmap.setat", -4, Keys::At { first: 2, count: 1 }, Effect::Set(set::setat)),
    row("shardmap.explain", 2, ONE, Router(Verb::Explain)),
    row("shardmap.record", 2, ONE, Router(Verb::Record)),
    row("shardmap.import", -2, ONE, Router(Verb::Import)),
];

/// The second words of the commands that have one, each with its arity. All of those have `help` too.
const SUBCOMMANDS: &[(&str, &[(&str, i8)])] = &[
    (
        "client",
        &[
            ("id", 2),
            ("getname", 2),
            ("setname", 3),
            ("setinfo", 4),
            ("info", 2),
            ("list", -2),
            ("no-evict", 3),
            ("no-touch", 3),
            ("capa", -3),
        ],
    ),
    ("command", &[("count", 2), ("list", 2), ("info", -2), ("docs", -2), ("getkeys", -3)]),
    ("config", &[("get", -3)]),
    ("function", &[("flush", -2), ("list", -2)]),
    ("script", &[("load", 3), ("exists", -3), ("flush", -2), ("kill", 2)]),
];

/// The command of this name, which is in lower case.
pub fn find(name: &[u8]) -> Option<&'static Command> {
    static BY_NAME: LazyLock<BTreeMap<&[u8], &Command>> =
        LazyLock::new(|| COMMANDS.iter().map(|it| (it.name.as_bytes(), it)).collect());
    BY_NAME.get(name).copied()
}

impl Verb {
    /// Whether it goes to the nodes.
    pub fn needs_nodes(self) -> bool {
        use Verb::*;
        matches!(self, Watch | Scan | Keys | DbSize | RandomKey | Flush | Explain | Record | Import)
    }
}

impl Command {
    /// Whether it may change a key.
    pub fn writes(&self) -> bool {
        match self.effect {
            Read(_) | Inspect(_) => false,
            Effect::Set(_) | Update(_) => true,
            Effect::Spread(spread, _) => matches!(spread, Spread::Set | Spread::Delete),
            Script { writes } => writes,
            Router(verb) => matches!(verb, Verb::Flush | Verb::Import),
        }
    }

    /// Whether it reads keys, and changes none.
    pub fn only_reads(&self) -> bool {
        !self.writes() && !matches!(self.keys, Keys::None)
    }

    /// Whether its keys must have one primary, whatever its options.
    pub fn needs_primary(&self) -> bool {
        matches!(
            (self.effect, self.keys),
            (Update(_) | Script { .. } | Router(Verb::Watch), _)
                | (Read(_), Keys::At { count: 2.., .. })
        )
    }

    /// What its second word may be beside `help`, if that is a subcommand, with the arity of each.
    pub fn subcommands(&self) -> &'static [(&'static str, i8)] {
        let listed = SUBCOMMANDS.iter().filter(|_| matches!(self.effect, Router(_)));
        { listed }.find(|(name, _)| *name == self.name).map_or(&[], |(_, all)| all)
    }
}

/// Whether a command of this `arity` takes so many `words`.
pub(super) fn takes(arity: i8, words: usize) -> bool {
    let least = usize::from(arity.unsigned_abs());
    words == least || arity < 0 && words > least
}
