//! The `cjson` of scripts. Each function returns its result, or nil and the cause.

use mlua::{Lua, LuaString, Table, Value};
use serde_json::Value as Json;

use crate::engine::record::MAX_VALUE_BYTES;

const MAX_DEPTH: usize = 100;
/// What a value counts for beside its text, so that the tree takes about as much as a script may.
const VALUE_BYTES: usize = 4;

type Outcome<T> = mlua::Result<(Option<T>, Option<String>)>;

pub(super) fn encode(_: &Lua, value: Value) -> Outcome<String> {
    Ok(match to_json(&value, &mut { MAX_VALUE_BYTES }, MAX_DEPTH) {
        // A slash occurs only inside strings, where cjson escapes it.
        Ok(json) => (Some(json.to_string().replace('/', "\\/")), None),
        Err(cause) => (None, Some(format!("Cannot serialise {cause}"))),
    })
}

pub(super) fn decode(lua: &Lua, text: LuaString) -> Outcome<Value> {
    let text = text.as_bytes();
    if text.len() > MAX_VALUE_BYTES {
        return Ok((None, Some(format!("Cannot decode more than {MAX_VALUE_BYTES} bytes"))));
    }
    Ok(match serde_json::from_slice(&text) {
        Ok(json) => (Some(to_lua(lua, json)?), None),
        Err(error) => (None, Some(error.to_string())),
    })
}

fn to_lua(lua: &Lua, json: Json) -> mlua::Result<Value> {
    Ok(match json {
        Json::Null => Value::NULL,
        Json::Bool(is_so) => Value::Boolean(is_so),
        Json::Number(number) => number.as_f64().map_or(Value::Nil, Value::Number),
        Json::String(text) => Value::String(lua.create_string(text)?),
        Json::Array(items) => {
            let table = lua.create_table()?;
            items.into_iter().try_for_each(|item| table.raw_push(to_lua(lua, item)?))?;
            Value::Table(table)
        }
        Json::Object(fields) => {
            let table = lua.create_table()?;
            fields.into_iter().try_for_each(|(name, it)| table.raw_set(name, to_lua(lua, it)?))?;
            Value::Table(table)
        }
    })
}

fn to_json(value: &Value, room: &mut usize, depth: usize) -> Result<Json, String> {
    let bytes = VALUE_BYTES + value.as_string().map_or(0, |text| text.as_bytes().len());
    *room = room.checked_sub(bytes).ok_or("so much")?;
    Ok(match value {
        _ if value.is_nil() || value.is_null() => Json::Null,
        Value::Boolean(is_so) => (*is_so).into(),
        Value::Integer(number) => (*number).into(),
        // cjson keeps 14 digits.
        Value::Number(number) => {
            format!("{number:.13e}").parse().map_err(|_| "number: must not be NaN or Inf")?
        }
        Value::String(text) => (&*text.to_str().map_err(|_| "string: it is not UTF-8")?).into(),
        Value::Table(table) => {
            table_to_json(table, room, depth.checked_sub(1).ok_or("excessive nesting")?)?
        }
        other => Err(format!("{}: type not supported", other.type_name()))?,
    })
}

/// A table with the keys 1 to N is an array. Any other is an object, even an empty one.
fn table_to_json(table: &Table, room: &mut usize, depth: usize) -> Result<Json, String> {
    let length = table.raw_len();
    if length > 0 && table.pairs::<Value, Value>().count() == length {
        let items = (1..=length).flat_map(|index| table.raw_get(index));
        return items.map(|item| to_json(&item, room, depth)).collect();
    }
    let field = |(name, value): (Value, Value)| {
        let name = match to_json(&name, room, depth)? {
            Json::String(text) => text,
            Json::Number(number) => number.to_string(),
            _ => Err("table: its keys must be numbers or strings")?,
        };
        Ok((name, to_json(&value, room, depth)?))
    };
    table.pairs().flatten().map(field).collect()
}
