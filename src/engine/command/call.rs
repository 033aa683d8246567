//! A request that names a command, and has the right number of words for it.

use bytes::Bytes;
use itertools::Itertools;
use smallvec::SmallVec;

use super::{
    Keyspace, Outcome, Reply, refused,
    table::{self, Command, Effect, Keys},
    words::{arity_error, check_key, integer, keyword, quoted},
};

/// A command's name and its arguments.
pub type Words = SmallVec<[Bytes; 3]>;

/// One use of a command. Its options are read only when it runs, as in Valkey.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its row of the table.
    pub command: &'static Command,
    words: Words,
}

impl Call {
    /// Finds the command, and checks the number of words and the length of each key.
    pub fn parse(words: Words) -> Result<Self, Reply> {
        let name = keyword(words.first().map_or(&[], |name| name));
        let command = table::find(&name).ok_or_else(|| unknown(&name, &words))?;
        if !table::takes(command.arity, words.len()) {
            return Err(arity_error(command.name));
        } else if words.len() > 1 && !command.subcommands().is_empty() {
            check_subcommand(command, &words)?;
        }
        let call = Self { command, words };
        call.keys().try_for_each(|key| check_key(key))?;
        Ok(call)
    }

    /// The name, and then the arguments.
    pub fn words(&self) -> &[Bytes] {
        &self.words
    }

    /// The keys that it names, in order and with repeats.
    pub fn keys(&self) -> impl Iterator<Item = &Bytes> + Clone {
        let words = &self.words[..];
        let (keys, step) = match self.command.keys {
            Keys::None => (&words[..0], 1),
            Keys::At { first, count } => (&words[first..first + count], 1),
            Keys::Rest { step } => (&words[1..], step),
            // With a wrong count it has none, and says so when it runs.
            Keys::Counted { at, step } => {
                let count = integer(&words[at]).ok().and_then(|it| usize::try_from(it).ok());
                let keys = count.and_then(|count| words[at + 1..].get(..count.checked_mul(step)?));
                (keys.unwrap_or_default(), step)
            }
        };
        keys.iter().step_by(step)
    }

    /// The same call with another first argument, as `EVALSHA` with the source in place of its digest.
    #[must_use]
    pub fn with_first(mut self, argument: Bytes) -> Self {
        self.words[1] = argument;
        self
    }

    /// Carries it out, unless it is a script or a matter for the router.
    pub fn run(&self, keyspace: &mut Keyspace) -> Option<Reply> {
        let outcome: Outcome = match self.command.effect {
            Effect::Read(run) | Effect::Inspect(run) | Effect::Update(run) => {
                run(keyspace, &self.words)
            }
            Effect::Spread(_, run) => run(keyspace, &self.words),
            Effect::Set(parse) => match parse(&self.words, keyspace.now()) {
                Ok(set) if set.names_position() => return None,
                set => set.map(|set| set.apply(keyspace)),
            },
            Effect::Script { .. } | Effect::Router(_) => return None,
        };
        Some(outcome.unwrap_or_else(|error| error))
    }
}

fn check_subcommand(command: &Command, words: &[Bytes]) -> Result<(), Reply> {
    let (given, mut known) =
        (keyword(&words[1]), command.subcommands().iter().chain(&[("help", 2)]));
    match known.find(|(name, _)| name.as_bytes() == &given[..]) {
        Some((_, arity)) if table::takes(*arity, words.len()) => Ok(()),
        Some((name, _)) => Err(arity_error(&format!("{}|{name}", command.name))),
        None => {
            let (given, name) = (quoted(&words[1]), command.name.to_uppercase());
            Err(Reply::error(format!("unknown subcommand '{given}'. Try {name} HELP.")))
        }
    }
}

fn unknown(name: &[u8], words: &[Bytes]) -> Reply {
    let given = words.first().map(|name| quoted(name)).unwrap_or_default();
    if let Some(feature) = refused::feature_of(name) {
        return Reply::error(format!("unknown command '{given}': shardmap has no {feature}"));
    }
    let mut room = 128;
    let shown = words.iter().skip(1).map_while(|word| {
        let shown = (room > 0).then(|| format!("'{}' ", quoted(&word[..word.len().min(room)])))?;
        room = room.saturating_sub(shown.len());
        Some(shown)
    });
    let shown = { shown }.join("");
    Reply::error(format!("unknown command '{given}', with args beginning with: {shown}"))
}
