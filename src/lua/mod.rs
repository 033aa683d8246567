//! Runs the scripts of `EVAL`, each in a new Lua 5.1 state that has no files, network or other code.
//!
//! A hook stops a script that has used up its steps or its time. No hook runs inside a function of
//! Lua's own library. So a `pattern` is paid for before it is matched, and in case another function
//! takes long, a script has a thread of its own, which its caller leaves behind at the deadline.

mod convert;
mod json;
mod pattern;
mod sandbox;

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::engine::command::{Interpreter, Keyspace, Limit, Reply, Script};

/// The longest source of a script.
pub(crate) const MAX_SOURCE_BYTES: usize = 256 << 10;
/// For all scripts of one transaction.
const TIME_LIMIT: Duration = Duration::from_secs(1);
/// While this many threads have been left behind and still run, no script starts.
const MAX_RUNAWAYS: usize = 2;
const STACK_BYTES: usize = 16 << 20;

/// Runs the scripts of a node or a router. Clones share their count of runaway threads.
#[derive(Clone, Default)]
pub(crate) struct Scripts {
    runaways: Arc<Mutex<Vec<thread::JoinHandle<()>>>>,
}

/// The scripts of one transaction. Each call blocks.
struct Session<'a> {
    scripts: &'a Scripts,
    deadline: Instant,
}

impl Scripts {
    /// For a transaction that begins now.
    pub(crate) fn interpreter(&self) -> impl Interpreter {
        Session { scripts: self, deadline: Instant::now() + TIME_LIMIT }
    }
}

impl Interpreter for Session<'_> {
    fn run(&mut self, script: Script, keyspace: &mut Keyspace) -> Reply {
        match self.supervise(script, keyspace.clone()) {
            Ok((reply, after)) => {
                *keyspace = after;
                reply
            }
            Err(limit) => {
                keyspace.exceed(limit);
                Reply::Null
            }
        }
    }
}

impl Session<'_> {
    fn supervise(&self, script: Script, keyspace: Keyspace) -> Result<(Reply, Keyspace), Limit> {
        let (runaways, deadline) = (&self.scripts.runaways, self.deadline);
        runaways.lock().retain(|thread| !thread.is_finished());
        if runaways.lock().len() >= MAX_RUNAWAYS {
            return Err(Limit::Interpreter("earlier scripts are stuck in Lua's library".into()));
        }
        let (done, outcome) = mpsc::channel();
        let thread = thread::Builder::new().name("lua".into()).stack_size(STACK_BYTES);
        let thread = thread.spawn(move || _ = done.send(sandbox::run(script, keyspace, deadline)));
        let thread = thread.map_err(|error| Limit::Interpreter(format!("no thread: {error}")))?;
        outcome.recv_timeout(deadline - Instant::now()).map_err(|error| match error {
            RecvTimeoutError::Disconnected => Limit::Interpreter("the interpreter failed".into()),
            RecvTimeoutError::Timeout => {
                runaways.lock().push(thread);
                out_of_time()
            }
        })
    }
}

/// The error about a script that does not compile, if it does not. This blocks.
pub(crate) fn check(source: &[u8]) -> Result<(), Reply> {
    sandbox::compile(&sandbox::state().map_err(Reply::error)?, source).map(drop)
}

/// The name by which `EVALSHA` knows a script.
pub(crate) fn digest(source: &[u8]) -> String {
    sha1_smol::Sha1::from(source).hexdigest()
}

fn out_of_time() -> Limit {
    Limit::Interpreter(format!("a script may take {TIME_LIMIT:?}"))
}
