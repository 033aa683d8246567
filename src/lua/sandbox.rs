//! One script, from its source to its reply.

use std::{cell::RefCell, rc::Rc, time::Instant};

use mlua::{
    Function, HookTriggers, Lua, LuaOptions, LuaString, StdLib, Table, Value, VmState,
    chunk::ChunkMode,
};

use super::{convert, digest, json, out_of_time, pattern};
use crate::engine::command::{Keyspace, Limit, Reply, Script};

const MEMORY_BYTES: usize = 16 << 20;
const STEPS_BETWEEN_HOOKS: u32 = 200;
/// Making a state takes about as long as this many instructions.
const START_STEPS: usize = 10_000;
/// A step of a script takes about as long as this many of a pattern.
const PATTERN_STEPS: usize = 4;
const CHUNK_NAME: &str = "@user_script";

/// What the script's calls share.
struct Context {
    script: Script,
    keyspace: RefCell<Keyspace>,
}

pub(super) fn run(script: Script, mut keyspace: Keyspace, deadline: Instant) -> (Reply, Keyspace) {
    keyspace.spend(START_STEPS + script.source.len());
    let context = Rc::new(Context { script, keyspace: keyspace.into() });
    let outcome = state().and_then(|lua| execute(&lua, &context, deadline));
    let mut keyspace = context.keyspace.borrow().clone();
    if let Err(mlua::Error::MemoryError(_)) = outcome {
        keyspace.exceed(out_of_memory());
    }
    (outcome.unwrap_or_else(Reply::error), keyspace)
}

pub(super) fn state() -> mlua::Result<Lua> {
    let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::new())?;
    lua.set_memory_limit(MEMORY_BYTES)?;
    Ok(lua)
}

pub(super) fn compile(lua: &Lua, source: &[u8]) -> Result<Function, Reply> {
    // Valkey's flags for a script stand in this line. Here the command says whether it may write.
    let shebang = source.starts_with(b"#!lua").then(|| source.iter().position(|&it| it == b'\n'));
    let source = &source[shebang.flatten().unwrap_or(0)..];
    // Lua does not check bytecode, which could do anything.
    let chunk = lua.load(source).set_name(CHUNK_NAME).set_mode(ChunkMode::Text);
    chunk.into_function().map_err(|error| {
        let cause = match error {
            mlua::Error::SyntaxError { message, .. } => message,
            other => other.to_string(),
        };
        Reply::error(format!("Error compiling script (new function): {cause}"))
    })
}

fn execute(lua: &Lua, context: &Rc<Context>, deadline: Instant) -> mlua::Result<Reply> {
    let script = match compile(lua, &context.script.source) {
        Ok(script) => script,
        Err(error) => return Ok(error),
    };
    for (name, words) in [("KEYS", &context.script.keys), ("ARGV", &context.script.arguments)] {
        lua.globals().set(name, words.iter().map(|it| convert::Word(it)).collect::<Vec<_>>())?;
    }
    let prelude = lua.load(include_str!("prelude.lua")).set_name("=prelude");
    let guarded: Function = prelude.call(host(lua, context)?)?;

    let hooked = context.clone();
    lua.set_hook(HookTriggers::new().every_nth_instruction(STEPS_BETWEEN_HOOKS), move |_, _| {
        let mut keyspace = hooked.keyspace.borrow_mut();
        keyspace.spend(STEPS_BETWEEN_HOOKS as usize);
        if Instant::now() > deadline {
            keyspace.exceed(out_of_time());
        }
        keyspace.check().map(|()| VmState::Continue).map_err(mlua::Error::external)
    })?;
    match guarded.call(script)? {
        (true, returned) => Ok(convert::to_reply(&returned).unwrap_or_else(|limit| {
            context.keyspace.borrow_mut().exceed(limit);
            Reply::Null
        })),
        // Only a lack of memory gets past the prelude's handler.
        (false, Value::Table(error)) => Ok(Reply::Error(convert::text(&error.raw_get("err")?))),
        (false, _) => Err(mlua::Error::MemoryError(String::new())),
    }
}

/// The functions that the prelude builds `redis` and `cjson` from.
fn host(lua: &Lua, context: &Rc<Context>) -> mlua::Result<Table> {
    let (host, own) = (lua.create_table()?, context.clone());
    let call = move |lua: &Lua, (arguments, count): (Table, usize)| {
        let reply = match convert::to_words(&arguments, count)? {
            Ok(words) => own.script.call(words, &mut own.keyspace.borrow_mut()),
            Err(error) => error,
        };
        convert::to_lua(lua, reply)
    };
    let own = context.clone();
    let may_go_on = move |_: &Lua, (steps, lacks_memory): (usize, bool)| {
        let mut keyspace = own.keyspace.borrow_mut();
        keyspace.spend(steps);
        if lacks_memory {
            keyspace.exceed(out_of_memory());
        }
        Ok(keyspace.check().is_ok())
    };
    let own = context.clone();
    let steps = move |_: &Lua, (text, pattern, start, every): (LuaString, LuaString, _, _)| {
        let budget = (own.keyspace.borrow().steps_left() + 1) * PATTERN_STEPS;
        let cost = pattern::cost(&text.as_bytes(), &pattern.as_bytes(), start, every, budget);
        Ok(cost / PATTERN_STEPS)
    };
    host.set("call", lua.create_function(call)?)?;
    host.set("may_go_on", lua.create_function(may_go_on)?)?;
    host.set("steps_to_match", lua.create_function(steps)?)?;
    host.set("max_pattern_bytes", pattern::MAX_PATTERN_BYTES)?;
    let only_line = (!context.script.source.contains(&b'\n')).then_some(1);
    host.set("line", lua.create_function(move |lua, ()| Ok(line(lua).or(only_line)))?)?;
    host.set("sha1hex", lua.create_function(|_, it: LuaString| Ok(digest(&it.as_bytes())))?)?;
    host.set("encode", lua.create_function(json::encode)?)?;
    host.set("decode", lua.create_function(json::decode)?)?;
    host.set("null", Value::NULL)?;
    Ok(host)
}

/// The line of the script that is running. A tail call leaves no trace of its own.
fn line(lua: &Lua) -> Option<usize> {
    let frames = (0..16).map_while(|level| {
        lua.inspect_stack(level, |frame| {
            frame.current_line().filter(|_| frame.source().source.as_deref() == Some(CHUNK_NAME))
        })
    });
    frames.flatten().next()
}

fn out_of_memory() -> Limit {
    Limit::Interpreter(format!("a script may take {MEMORY_BYTES} bytes of memory"))
}
