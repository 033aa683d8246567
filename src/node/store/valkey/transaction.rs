//! Changes to a store's keys that apply together, and only if nothing else has changed them.

use redis::{Cmd, Pipeline, aio::MultiplexedConnection};

use super::{
    failure::{Failure, disturbed},
    keys::Keys,
};

/// Lua unpacks some 8,000 arguments at most.
const ITEMS_PER_COMMAND: usize = 1000;

/// A server at its `maxmemory` refuses every `HSET`, unless a script says that it may go beyond.
/// A script cannot watch keys, so this compares the session and the count itself.
const BEYOND_MAXMEMORY: &str = "#!lua flags=allow-oom
local now = redis.call('HMGET', KEYS[1], 'session', 'changes')
if (now[1] or '') ~= ARGV[1] or (now[2] or '0') ~= ARGV[2] then return nil end
local at = 3
while at <= #ARGV do
  local words = tonumber(ARGV[at])
  redis.call(unpack(ARGV, at + 1, at + words))
  at = at + words + 1
end
return redis.call('HINCRBY', KEYS[1], 'changes', 1)";

/// Running one adds 1 to the store's count of changes, and answers with that count.
#[derive(Default)]
pub struct Transaction(Vec<Cmd>);

impl Transaction {
    pub fn add(&mut self, name: &str, key: &str) -> &mut Cmd {
        self.0.push_mut(redis::cmd(name)).arg(key)
    }

    /// Adds commands with arguments for each of `items`.
    pub fn add_for_each<T>(
        &mut self,
        name: &str,
        key: &str,
        items: &[T],
        arguments: impl Fn(&mut Cmd, &T),
    ) {
        for items in items.chunks(ITEMS_PER_COMMAND) {
            let command = self.add(name, key);
            items.iter().for_each(|item| arguments(command, item));
        }
    }

    /// Applies it over a connection that watches the keys.
    pub async fn run(
        self,
        connection: &MultiplexedConnection,
        keys: &Keys,
    ) -> Result<u64, Failure> {
        let mut pipeline = self.into_pipeline();
        let pipeline = pipeline.hincr(&keys.slots, "changes", 1);
        let done: Option<(u64,)> = pipeline.query_async(&mut connection.clone()).await?;
        Ok(done.ok_or_else(disturbed)?.0)
    }

    /// The same for one that changes no record, so that a copy from before it is as good.
    pub async fn run_uncounted(self, connection: &MultiplexedConnection) -> Result<(), Failure> {
        if self.0.is_empty() {
            return Ok(());
        }
        let done: Option<()> = self.into_pipeline().query_async(&mut connection.clone()).await?;
        done.ok_or_else(disturbed)
    }

    fn into_pipeline(self) -> Pipeline {
        let mut pipeline = redis::pipe();
        pipeline.atomic();
        for command in self.0 {
            pipeline.add_command(command).ignore();
        }
        pipeline
    }

    /// Applies it on a full server, if the hash still has this session and count of changes.
    pub async fn run_beyond_maxmemory(
        self,
        connection: &MultiplexedConnection,
        keys: &Keys,
        (session, changes): (&str, u64),
    ) -> Result<u64, Failure> {
        let mut script = redis::cmd("EVAL");
        script.arg(BEYOND_MAXMEMORY).arg(keys.all().len()).arg(&keys.all());
        script.arg(session).arg(changes);
        for command in &self.0 {
            script.arg(command.args_iter().len());
            for word in command.args_iter() {
                if let redis::Arg::Simple(word) = word {
                    script.arg(word);
                }
            }
        }
        match script.query_async::<Option<u64>>(&mut connection.clone()).await {
            Ok(changes) => changes.ok_or_else(disturbed),
            // An older server or a narrow ACL has no such scripts. The session can still read.
            Err(refusal) if refusal.code().is_some() => {
                Err(Failure::Full(format!("the server is at its maxmemory, and {refusal}")))
            }
            Err(error) => Err(error.into()),
        }
    }
}
