//! Between Lua's values and a command's words and reply, as in Valkey.
//!
//! A small table can hold another many times over, so each way out of Lua counts its bytes.

use bytes::Bytes;
use mlua::{IntoLua, Lua, Table, Value};

use crate::engine::command::{Limit, MAX_TRANSACTION_BYTES, Reply, Words};

/// A reply crosses the wire as nested messages, of which a decoder takes only so many.
const MAX_DEPTH: usize = 32;
const MAX_TEXT_BYTES: usize = 4 << 10;

/// Bytes that go to Lua as a string.
pub(super) struct Word<'a>(pub(super) &'a [u8]);

impl IntoLua for Word<'_> {
    fn into_lua(self, lua: &Lua) -> mlua::Result<Value> {
        lua.create_string(self.0).map(Value::String)
    }
}

/// The `count` arguments of a `redis.call`, or the error that it answers with.
pub(super) fn to_words(arguments: &Table, count: usize) -> mlua::Result<Result<Words, Reply>> {
    let (mut words, mut bytes) = (Words::new(), 0);
    for index in 1..=count {
        let word = match arguments.raw_get(index)? {
            Value::String(text) => Bytes::copy_from_slice(&text.as_bytes()),
            Value::Integer(number) => number.to_string().into(),
            Value::Number(number) => shortest(number).into(),
            _ => return Ok(Err(Reply::error("Command arguments must be strings or integers"))),
        };
        bytes += word.len() + size_of::<Bytes>();
        if bytes > MAX_TRANSACTION_BYTES {
            let limit = format!("a command may have {MAX_TRANSACTION_BYTES} bytes");
            return Ok(Err(Reply::error(limit)));
        }
        words.push(word);
    }
    Ok(Ok(words))
}

pub(super) fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Status(word) => Value::Table(lua.create_table_from([("ok", &*word)])?),
        Reply::Error(text) => Value::Table(lua.create_table_from([("err", text)])?),
        Reply::Integer(number) => Value::Number(number as f64),
        Reply::Bulk(bytes) => Word(&bytes).into_lua(lua)?,
        Reply::Null | Reply::NullArray => Value::Boolean(false),
        Reply::Array(items) | Reply::Map(items) => {
            let table = lua.create_table()?;
            items.into_iter().try_for_each(|item| table.raw_push(to_lua(lua, item)?))?;
            Value::Table(table)
        }
    })
}

pub(super) fn to_reply(value: &Value) -> Result<Reply, Limit> {
    reply_within(value, &mut { MAX_TRANSACTION_BYTES }, MAX_DEPTH)
}

/// The start of a status or an error.
pub(super) fn text(value: &Value) -> String {
    let Some(bytes) = value.as_string().map(|text| text.as_bytes()) else { return String::new() };
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned()
}

fn reply_within(value: &Value, room: &mut usize, depth: usize) -> Result<Reply, Limit> {
    let reply = match value {
        Value::String(text) => Reply::Bulk(Bytes::copy_from_slice(&text.as_bytes())),
        Value::Integer(number) => Reply::Integer(*number),
        Value::Number(number) => Reply::Integer(*number as i64),
        Value::Boolean(true) => Reply::Integer(1),
        Value::Table(table) => match special(table) {
            Some(reply) => reply,
            None => return collection(table, room, depth),
        },
        _ => Reply::Null,
    };
    *room = room.checked_sub(reply.size()).ok_or(Limit::Size)?;
    Ok(reply)
}

fn special(table: &Table) -> Option<Reply> {
    let field = |name| table.raw_get::<Value>(name).ok();
    let string = |name| field(name).filter(Value::is_string).map(|it| text(&it));
    let double = || table.raw_get::<Option<f64>>("double").ok().flatten();
    (string("err").map(Reply::Error))
        .or_else(|| string("ok").map(|word| Reply::Status(word.into())))
        .or_else(|| string("big_number").map(Reply::text))
        .or_else(|| double().map(|number| Reply::text(shortest(number))))
}

/// An array ends at its first nil.
fn collection(table: &Table, room: &mut usize, depth: usize) -> Result<Reply, Limit> {
    let too_deep = || Limit::Interpreter(format!("a reply may have {MAX_DEPTH} levels"));
    let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
    *room = room.checked_sub(Reply::Null.size()).ok_or(Limit::Size)?;
    let convert = |item| reply_within(&item, room, depth);
    if let Ok(Some(map)) = table.raw_get::<Option<Table>>("map") {
        let items = map.pairs().flatten().flat_map(|(name, value)| [name, value]);
        return items.map(convert).collect::<Result<_, _>>().map(Reply::Map);
    }
    if let Ok(Some(set)) = table.raw_get::<Option<Table>>("set") {
        return set.pairs().flatten().map(|(member, _): (_, Value)| member).map(convert).collect();
    }
    table.sequence_values().flatten().map(convert).collect()
}

/// The fewest digits that give the number back.
fn shortest(number: f64) -> String {
    match number.abs() {
        size if size >= 1e19 && size.is_finite() => format!("{number:e}").replace('e', "e+"),
        size if size < 1e-6 && size > 0.0 => format!("{number:e}"),
        _ => number.to_string(),
    }
}
