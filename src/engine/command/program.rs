//! Commands that take effect together, or not at all.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{
    Call, Keyspace, Limit, MAX_TRANSACTION_BYTES, MAX_TRANSACTION_KEYS, Reply, Stamp, Words,
    table::{self, Effect, Verb},
    words::{integer, keyword, quoted},
};

/// About what a command costs beside its bytes.
const CALL_STEPS: usize = 64;

/// One command, or those between `MULTI` and `EXEC`.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// A script among them has its source, and never its digest.
    pub calls: Vec<Call>,
    /// If one of these keys has changed, none of the calls runs.
    pub watched: Vec<(Bytes, Stamp)>,
}

/// Runs Lua.
pub trait Interpreter {
    /// The script's reply. What it has written before an error stays, as in Valkey.
    fn run(&mut self, script: Script, keyspace: &mut Keyspace) -> Reply;
}

/// The arguments of `EVAL`.
#[derive(Clone, Debug)]
pub struct Script {
    /// The Lua.
    pub source: Bytes,
    /// Its `KEYS`.
    pub keys: Vec<Bytes>,
    /// Its `ARGV`.
    pub arguments: Vec<Bytes>,
    writes: bool,
}

impl Program {
    /// With more calls than this it [may be slow](Self::may_be_slow), and waits among the scripts.
    pub(crate) const QUICK_CALLS: usize = 16;

    /// A program of one call.
    pub fn of(call: Call) -> Self {
        Self { calls: vec![call], watched: Vec::new() }
    }

    /// A program that only looks whether `key` is there.
    pub fn exists(key: Bytes) -> Self {
        let call = Call::parse(["exists".into(), key].into_iter().collect());
        Self { calls: call.into_iter().collect(), watched: Vec::new() }
    }

    /// The keys that it may read or write.
    pub fn keys(&self) -> BTreeSet<&Bytes> {
        self.named_keys().collect()
    }

    /// The same, as often as each is named.
    pub fn named_keys(&self) -> impl Iterator<Item = &Bytes> {
        self.calls.iter().flat_map(Call::keys).chain(self.watched.iter().map(|(key, _)| key))
    }

    /// Whether it may change a key.
    pub fn writes(&self) -> bool {
        self.calls.iter().any(|call| call.command.writes())
    }

    /// Whether it may compute for much longer than it takes to copy its values.
    pub fn may_be_slow(&self) -> bool {
        let computes = |call: &Call| {
            matches!(call.command.effect, Effect::Script { .. }) || call.command.name == "lcs"
        };
        self.calls.len() > Self::QUICK_CALLS || self.calls.iter().any(computes)
    }

    /// The bytes of its words and watched keys.
    pub fn size(&self) -> usize {
        let watched = self.watched.iter().map(|(key, _)| key);
        self.calls.iter().flat_map(Call::words).chain(watched).map(Bytes::len).sum()
    }

    /// Refuses one that is too large, as far as that shows before it runs.
    pub fn check(&self) -> Result<(), Limit> {
        let fits =
            self.size() <= MAX_TRANSACTION_BYTES && self.keys().len() <= MAX_TRANSACTION_KEYS;
        if fits { Ok(()) } else { Err(Limit::Size) }
    }

    /// The reply of `EXEC`. Beyond a limit, what it has done to `keyspace` must be discarded.
    pub fn run(&self, keyspace: &mut Keyspace, lua: &mut impl Interpreter) -> Result<Reply, Limit> {
        if self.watched.iter().any(|(key, stamp)| keyspace.has_changed(key, *stamp)) {
            return Ok(Reply::NullArray);
        }
        let (mut replies, mut bytes) = (Vec::new(), 0);
        for call in &self.calls {
            keyspace.spend(CALL_STEPS);
            let reply = call.run(keyspace).unwrap_or_else(|| match call.command.effect {
                Effect::Script { writes } => Script::parse(call, writes)
                    .map_or_else(|error| error, |script| lua.run(script, keyspace)),
                Effect::Router(Verb::Watch) => {
                    let stamps = call.keys().map(|key| keyspace.stamp(key).0.cast_signed());
                    stamps.map(Reply::Integer).collect()
                }
                _ => Reply::error("Command not allowed inside a transaction"),
            });
            bytes += reply.size();
            if bytes > MAX_TRANSACTION_BYTES {
                keyspace.exceed(Limit::Size);
            }
            keyspace.check()?;
            replies.push(reply);
        }
        Ok(Reply::Array(replies))
    }
}

impl Script {
    /// Carries out a `redis.call` of this script.
    pub fn call(&self, words: Words, keyspace: &mut Keyspace) -> Reply {
        keyspace.spend(CALL_STEPS * words.len());
        keyspace.spend_on(words.iter().map(Bytes::len).sum());
        let forbidden = || Reply::error("This Valkey command is not allowed from script");
        let reply = self.admit(words, keyspace).map(|call| call.run(keyspace));
        let reply = reply.map_or_else(|error| error, |reply| reply.unwrap_or_else(forbidden));
        keyspace.spend_on(reply.size());
        reply
    }

    /// Reads the arguments of an `EVAL`, which may or may not write.
    pub fn parse(call: &Call, writes: bool) -> Result<Self, Reply> {
        let words = call.words();
        let count = usize::try_from(integer(&words[2])?);
        let count = count.map_err(|_| Reply::error("Number of keys can't be negative"))?;
        let (keys, arguments) = (words[3..].split_at_checked(count))
            .ok_or_else(|| Reply::error("Number of keys can't be greater than number of args"))?;
        Ok(Self {
            source: words[1].clone(),
            keys: keys.into(),
            arguments: arguments.into(),
            writes,
        })
    }

    fn admit(&self, words: Words, keyspace: &Keyspace) -> Result<Call, Reply> {
        let Some(name) = words.first().map(|name| keyword(name)) else {
            return Err(Reply::error("Please specify at least one argument for this call"));
        };
        match table::find(&name) {
            None if super::refused::feature_of(&name).is_none() => {
                return Err(Reply::error("Unknown command called from script"));
            }
            Some(command) if !table::takes(command.arity, words.len()) => {
                return Err(Reply::error("Wrong number of args calling command from script"));
            }
            Some(command) if command.writes() && !self.writes => {
                return Err(Reply::error("Write commands are not allowed from read-only scripts."));
            }
            _ => {}
        }
        let call = Call::parse(words)?;
        if let Some(key) = call.keys().find(|key| !keyspace.has_loaded(key)) {
            let key = quoted(key);
            return Err(Reply::error(format!("the script uses '{key}', which is not in its KEYS")));
        }
        Ok(call)
    }
}
