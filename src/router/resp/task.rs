//! Which way a call goes: to any holder, to every holder, to a primary, or to no node at all.

use bytes::Bytes;

use crate::{
    engine::{
        clock::Now,
        command::{
            Call, Keyspace, Reply,
            table::{Effect, Keys, Spread, Verb},
            words::{integer, keyword, syntax_error, value},
        },
        protocol::{Change, replication::Route},
    },
    router::Inner,
};

pub enum Task {
    /// Reads one key.
    Read(Call),
    /// Sets one key, whatever it holds.
    Put(Change),
    /// Sets or deletes one key, unless a client has written it.
    Import(Change),
    /// Reads and writes one key on its primary.
    Update(Call),
    /// Anything else, which runs by itself.
    Alone(Way, Call),
}

/// How a call that runs by itself is carried out.
#[derive(Clone, Copy)]
pub enum Way {
    OnPrimary,
    KeyByKey(Spread),
    ByRouter(Verb),
}

impl Task {
    /// The task for a call, or its reply if that needs nothing more. A key that `is_watched` is read on
    /// its primary, so that what the client sees is what `EXEC` checks.
    pub fn of(call: Call, router: &Inner, is_watched: bool) -> Result<Self, Reply> {
        let (command, now) = (call.command, || router.clock.now());
        let has_one_key = call.keys().nth(1).is_none();
        Ok(match command.effect {
            Effect::Read(_) if matches!(command.keys, Keys::None) => {
                return Err(call.run(&mut Keyspace::new(now(), [])).unwrap_or(Reply::Null));
            }
            Effect::Read(_)
            | Effect::Inspect(_)
            | Effect::Spread(Spread::Get | Spread::Exists, _)
                if has_one_key && !is_watched =>
            {
                Self::Read(call)
            }
            Effect::Set(parse) => {
                parse(call.words(), now())?.plain().map_or(Self::Update(call), Self::Put)
            }
            Effect::Spread(each, _) if router.table.view().route() != Route::Order => {
                Self::Alone(Way::KeyByKey(each), call)
            }
            Effect::Update(_) | Effect::Spread(Spread::Delete, _) if has_one_key => {
                Self::Update(call)
            }
            Effect::Router(Verb::Record) => Self::Read(call),
            Effect::Router(Verb::Import) => Self::Import(imported(call.words(), now())?),
            Effect::Router(verb) => Self::Alone(Way::ByRouter(verb), call),
            _ => Self::Alone(Way::OnPrimary, call),
        })
    }
}

/// `SHARDMAP.IMPORT key [value [PXAT milliseconds] [AT position]]`
fn imported(words: &[Bytes], now: Now) -> Result<Change, Reply> {
    let mut change =
        Change::new(words[1].clone(), words.get(2).map(value).transpose()?, None, None, now);
    for pair in words.get(3..).unwrap_or_default().chunks(2) {
        let [name, number] = pair else { return Err(syntax_error()) };
        match (&keyword(name)[..], integer(number)?) {
            (b"pxat", at @ 1..) => change.expires_at = Some(at.cast_unsigned()),
            (b"at", position) => change.position = Some(position),
            _ => return Err(syntax_error()),
        }
    }
    Ok(change)
}
