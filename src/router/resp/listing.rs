//! The commands that go through all of a map's keys.

use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;
use rand::seq::IndexedRandom;
use tokio::time::Instant;

use super::{
    Port,
    hangup::Socket,
    outbox::{End, Outbox},
    scripts::is_flush_mode,
    spread,
};
use crate::{
    engine::{
        Span,
        command::{
            Reply, glob,
            table::Verb,
            words::{check_size, integer, keyword, quoted, syntax_error},
        },
        protocol::{Change, import::NO_WRITE, router::scan::Cursor},
        record::MAX_KEY_BYTES,
    },
    offload,
    router::{
        Error,
        scan::{Keys, Scan},
    },
};

/// The records that a round goes through. The replies of its nodes may take a few times as much.
const PAGE_BYTES: usize = 256 << 10;
const ROUND_BYTES: usize = 4 * PAGE_BYTES;
/// About what a key takes beside its bytes, and so what `COUNT` is a multiple of.
const KEY_BYTES: usize = 128;
const MAX_SCAN_BYTES: usize = 8 << 20;
const MAX_KEYS_BYTES: usize = 16 << 20;
/// A `SCAN` that has taken this long answers with what it has.
const SLOW: Duration = Duration::from_millis(500);

/// Why a command stops early.
enum Stop {
    Reply(Reply),
    End(End),
}

struct Walk<'a, 'b, S> {
    port: &'a Port,
    outbox: &'a mut Outbox<'b, S>,
    scan: Scan,
    began: Instant,
    /// The keys that it has kept, and their memory.
    kept: Keys,
    bytes: usize,
}

struct ScanOptions {
    pattern: Option<Bytes>,
    count: usize,
    wants_strings: bool,
}

pub async fn run(
    port: &Port,
    verb: Verb,
    words: &[Bytes],
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    let (scan, began) = (Scan::from(Cursor::default()), Instant::now());
    let walk = Walk { port, outbox, scan, began, kept: Keys::new(), bytes: 0 };
    let outcome = match verb {
        Verb::Scan => walk.scan(words).await,
        Verb::Keys => walk.keys(&words[1]).await,
        Verb::RandomKey => walk.random_key().await,
        Verb::Flush => walk.flush(&words[1..]).await,
        _ => walk.count().await,
    };
    match outcome {
        Ok(reply) | Err(Stop::Reply(reply)) => outbox.reply(&reply).await,
        Err(Stop::End(end)) => Err(end),
    }
}

impl<S: Socket> Walk<'_, '_, S> {
    /// A reply ends between two positions if it can, since many clients keep a cursor in 64 bits.
    async fn scan(mut self, words: &[Bytes]) -> Result<Reply, Stop> {
        let start = Cursor::parse(&words[1]).ok_or_else(|| Reply::error("invalid cursor"))?;
        let ScanOptions { pattern, count, wants_strings } = ScanOptions::parse(&words[2..])?;
        let (first, mut seen) = (start.position, 0);
        self.scan = Scan::from(start);
        self.scan.cursor.take_if(|_| !wants_strings);
        let mut page_bytes = count.saturating_mul(KEY_BYTES).clamp(PAGE_BYTES / 16, PAGE_BYTES);
        let next = loop {
            let keys = self.next(page_bytes, MAX_SCAN_BYTES).await?;
            seen += keys.len();
            self.keep(keys, pattern.clone()).await;
            let (is_full, spent) = (self.bytes >= MAX_SCAN_BYTES, self.began.elapsed());
            match &self.scan.cursor {
                None => break "0".to_owned(),
                Some(_) if seen < count && !is_full && spent < SLOW => {}
                Some(Cursor { position, .. }) if *position != first => {
                    self.kept.retain(|(at, _)| at != position);
                    break Cursor::at(*position).to_number();
                }
                Some(cursor) if is_full || spent > self.port.router.0.deadline => {
                    break cursor.to_number();
                }
                Some(_) => page_bytes = PAGE_BYTES,
            }
        };
        let keys = self.kept.into_iter().map(|(_, key)| Reply::Bulk(key)).collect();
        Ok(Reply::Array(vec![Reply::text(next), keys]))
    }

    async fn keys(mut self, pattern: &Bytes) -> Result<Reply, Stop> {
        check_size("pattern", pattern, MAX_KEY_BYTES)?;
        while self.scan.cursor.is_some() {
            let keys = self.next(PAGE_BYTES, MAX_KEYS_BYTES).await?;
            self.keep(keys, Some(pattern.clone())).await;
            if self.bytes > MAX_KEYS_BYTES {
                Err(Reply::error(format!("the keys take over {MAX_KEYS_BYTES} bytes; use SCAN")))?;
            }
        }
        Ok(self.kept.into_iter().map(|(_, key)| key).unique().map(Reply::Bulk).collect())
    }

    async fn count(mut self) -> Result<Reply, Stop> {
        let mut count = 0;
        while self.scan.cursor.is_some() {
            count += self.next(PAGE_BYTES, 0).await?.len();
        }
        Ok(count.into())
    }

    /// One of the first keys after a random position.
    async fn random_key(mut self) -> Result<Reply, Stop> {
        let view = self.port.router.0.table.view();
        let span = view.parts().choose(&mut rand::rng()).map_or(Span::HASHES, |part| part.span);
        for start in [rand::random_range(span.start..=span.end), 0] {
            self.scan = Scan::from(Cursor::at(start));
            while self.scan.cursor.is_some() {
                let keys = self.next(PAGE_BYTES / 16, 0).await?;
                if let Some((_, key)) = keys.choose(&mut rand::rng()) {
                    return Ok(Reply::Bulk(key.clone()));
                }
            }
        }
        Ok(Reply::Null)
    }

    async fn flush(mut self, options: &[Bytes]) -> Result<Reply, Stop> {
        if !is_flush_mode(options) {
            Err(syntax_error())?;
        }
        let (port, router) = (self.port, &*self.port.router.0);
        while self.scan.cursor.is_some() {
            let (keys, errand) = (self.next(PAGE_BYTES / 4, 0).await?, router.begin());
            let deletes = spread::all(port, keys.into_iter(), |(_, key)| {
                let delete = Change::new(key, None, None, None, router.clock.now());
                router.write(Change { expires_at: Some(NO_WRITE), ..delete }, &errand)
            });
            self.outbox.await_more(self.began, deletes).await??;
        }
        Ok(Reply::OK)
    }

    /// One round, once there is room for it beside the keys so far, which may come to `at_most`.
    async fn next(&mut self, page_bytes: usize, at_most: usize) -> Result<Keys, Stop> {
        let round_bytes = page_bytes * (ROUND_BYTES / PAGE_BYTES);
        self.outbox.make_room(self.bytes + round_bytes, at_most + ROUND_BYTES).await?;
        let keys = self.scan.next(&self.port.router.0, page_bytes);
        Ok(self.outbox.await_more(self.began, keys).await??)
    }

    async fn keep(&mut self, mut keys: Keys, pattern: Option<Bytes>) {
        if let Some(pattern) = pattern {
            let matching = keys.into_iter().filter(move |(_, key)| glob::matches(&pattern, key));
            keys = offload::run(|| matching.collect()).await;
        }
        for (position, key) in keys {
            self.bytes += key.len() + KEY_BYTES;
            // A copy, or it would keep its node's whole reply in memory.
            self.kept.push((position, Bytes::copy_from_slice(&key)));
        }
    }
}

impl ScanOptions {
    fn parse(words: &[Bytes]) -> Result<Self, Reply> {
        let mut options = Self { pattern: None, count: 10, wants_strings: true };
        for pair in words.chunks(2) {
            let [name, argument] = pair else { return Err(syntax_error()) };
            match (&keyword(name)[..], &keyword(argument)[..]) {
                (b"match", _) => {
                    check_size("pattern", argument, MAX_KEY_BYTES)?;
                    options.pattern = Some(argument.clone());
                }
                (b"count", _) => {
                    let count = usize::try_from(integer(argument)?).ok().filter(|&it| it > 0);
                    options.count = count.ok_or_else(syntax_error)?;
                }
                (
                    b"type",
                    kind @ (b"string" | b"list" | b"set" | b"zset" | b"hash" | b"stream"),
                ) => {
                    options.wants_strings = kind == b"string";
                }
                (b"type", _) => {
                    Err(Reply::error(format!("unknown type name '{}'", quoted(argument))))?
                }
                _ => Err(syntax_error())?,
            }
        }
        Ok(options)
    }
}

impl From<Reply> for Stop {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Reply(Reply::error(error))
    }
}

impl From<End> for Stop {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}
