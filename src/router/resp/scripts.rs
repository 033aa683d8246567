//! The scripts that a router knows by their digests, and `SCRIPT`.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::server::help;
use crate::{
    engine::{
        clock::Now,
        command::{
            Call, Keyspace, Outcome, Program, Reply, Script,
            table::Effect,
            words::{check_size, keyword},
        },
    },
    lua::{self, MAX_SOURCE_BYTES},
    offload,
};

/// Beyond this the oldest are forgotten. Clients load a script again when they get `NOSCRIPT`.
const CACHE_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 256;

pub struct Scripts {
    cache: Mutex<Cache>,
    lua: lua::Scripts,
    /// One Lua state at a time, which bounds their memory.
    turn: std::sync::Arc<Semaphore>,
}

#[derive(Default)]
struct Cache {
    sources: HashMap<String, Bytes>,
    /// The oldest first.
    digests: VecDeque<String>,
    bytes: usize,
}

impl Scripts {
    pub fn new() -> Self {
        Self {
            cache: Mutex::default(),
            lua: lua::Scripts::default(),
            turn: Semaphore::new(1).into(),
        }
    }

    pub async fn answer(&self, words: &[Bytes]) -> Outcome {
        match (&keyword(&words[1])[..], &words[2..]) {
            (b"load", [source]) => self.load(source).await.map(Reply::text),
            (b"exists", digests @ [_, ..]) => {
                Ok(digests.iter().map(|digest| self.find(digest).is_some().into()).collect())
            }
            (b"flush", mode) if is_flush_mode(mode) => {
                *self.cache.lock() = Cache::default();
                Ok(Reply::OK)
            }
            (b"flush", _) => Err(Reply::error("SCRIPT FLUSH only support SYNC|ASYNC option")),
            (b"kill", []) => Err(Reply::Error("NOTBUSY No scripts in execution right now.".into())),
            _ => help(&words[0]),
        }
    }

    /// The call as a primary can run it, which knows no digests.
    pub async fn resolve(&self, call: Call) -> Result<Call, Reply> {
        match call.command.effect {
            Effect::Script { .. } if call.command.name.starts_with("evalsha") => {
                let unknown = || Reply::Error("NOSCRIPT No matching script.".into());
                let source = self.find(&call.words()[1]).ok_or_else(unknown)?;
                Ok(call.with_first(source))
            }
            Effect::Script { writes } => {
                self.load(&Script::parse(&call, writes)?.source).await.map(|_| call)
            }
            _ => Ok(call),
        }
    }

    /// Runs a program that has no keys, and so needs no node.
    pub async fn run(&self, program: Program, now: Now) -> Reply {
        let lua = self.lua.clone();
        let run = move || program.run(&mut Keyspace::new(now, []), &mut lua.interpreter());
        self.in_turn(run).await.unwrap_or_else(Reply::from)
    }

    async fn load(&self, source: &Bytes) -> Result<String, Reply> {
        check_size("script", source, MAX_SOURCE_BYTES)?;
        let digest = lua::digest(source);
        if self.find(digest.as_bytes()).is_none() {
            let checked = source.clone();
            self.in_turn(move || lua::check(&checked)).await?;
            self.cache.lock().insert(digest.clone(), source.clone());
        }
        Ok(digest)
    }

    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.turn.clone().acquire_owned().await;
        offload::run(move || (work(), turn).0).await
    }

    fn find(&self, digest: &[u8]) -> Option<Bytes> {
        let digest = str::from_utf8(digest).ok()?.to_ascii_lowercase();
        self.cache.lock().sources.get(&digest).cloned()
    }
}

impl Cache {
    fn insert(&mut self, digest: String, source: Bytes) {
        let bytes = source.len() + ENTRY_BYTES;
        if self.sources.insert(digest.clone(), source).is_none() {
            self.digests.push_back(digest);
            self.bytes += bytes;
        }
        while let Some(oldest) = self.digests.pop_front_if(|_| self.bytes > CACHE_BYTES) {
            self.bytes -= self.sources.remove(&oldest).map_or(0, |it| it.len() + ENTRY_BYTES);
        }
    }
}

/// Whether these are the options of a flush. Either way it is over before it is answered.
pub fn is_flush_mode(options: &[Bytes]) -> bool {
    match options {
        [mode] => matches!(&keyword(mode)[..], b"sync" | b"async"),
        _ => options.is_empty(),
    }
}
