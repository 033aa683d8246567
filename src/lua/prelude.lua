--# selene: allow(global_usage)
-- Sets up the globals that a script sees, and returns the function that runs it.
local host = ...
local globals = _G
-- A script may replace any global, so what guards it uses only these.
local error, pcall, xpcall, select, type = error, pcall, xpcall, select, type
local rawget, tonumber, tostring, unpack = rawget, tonumber, tostring, unpack
local floor, max, find, rep, sub = math.floor, math.max, string.find, string.rep, string.sub

local MAX_VALUES, MAX_INDEX = 8000, 2 ^ 31 - 1

for _, name in ipairs({
  "collectgarbage", "coroutine", "dofile", "getfenv", "load", "loadfile", "loadstring",
  "module", "newproxy", "print", "require", "setfenv",
}) do
  globals[name] = nil
end
globals.string.dump, globals.string.gfind = nil, nil

local function spend(steps, lacks_memory)
  if not host.may_go_on(steps, lacks_memory) then
    error("over a limit")
  end
end

-- The host's functions get only what they take, so that any error of theirs is about a limit.
local function as_text(value)
  if type(value) ~= "string" and type(value) ~= "number" then
    error("bad argument (string expected, got " .. type(value) .. ")", 3)
  end
  return value .. ""
end

local function as_index(value, default)
  local index = value == nil and default or tonumber(value)
  if not (index and index > -MAX_INDEX and index < MAX_INDEX) then
    error("bad argument (an index of 32 bits expected)", 3)
  end
  return index < 0 and -floor(-index) or floor(index)
end

-- For going through a long pattern or replacement at each byte of a text.
local function steps_to_compare(text_bytes, other_bytes)
  return floor(text_bytes * max(other_bytes - 64, 0) / 512)
end

for _, name in ipairs({ "find", "gmatch", "gsub", "match" }) do
  local unguarded, every = string[name], name == "gmatch" or name == "gsub"
  globals.string[name] = function(text, pattern, third, fourth)
    text, pattern = as_text(text), as_text(pattern)
    local start = every and 1 or as_index(third, 1)
    start = max(start < 0 and #text + start or start - 1, 0)
    if name == "find" and fourth then
      spend(steps_to_compare(max(#text - start, 0), #pattern))
    elseif #pattern > host.max_pattern_bytes then
      error("a pattern may have " .. host.max_pattern_bytes .. " bytes", 2)
    else
      -- Only to gmatch is this no anchor.
      local escape = name == "gmatch" and sub(pattern, 1, 1) == "^" and "%" or ""
      spend(host.steps_to_match(text, escape .. pattern, start, every))
    end
    if not every then
      return unguarded(text, pattern, start + 1, fourth)
    elseif type(third) == "string" and find(third, "%", 1, true) then
      spend(steps_to_compare(#text, #third))
    end
    return unguarded(text, pattern, third, fourth)
  end
end

-- Lua's own overflows its stack if the count of the values overflows.
function globals.unpack(list, first, last)
  first, last = as_index(first, 1), as_index(last, #list)
  if last - first >= MAX_VALUES then
    error("too many results to unpack", 2)
  end
  return unpack(list, first, last)
end

function globals.string.rep(text, count)
  return text == "" and text or rep(text, count)
end

local function is_error(reply)
  return type(reply) == "table" and type(rawget(reply, "err")) == "string"
end

local function is_about_memory(cause)
  return cause == "not enough memory" or type(cause) == "userdata" and cause ~= host.null
end

local function caught(ok, ...)
  if ok then
    return true, ...
  end
  local cause = ...
  -- A script that is over a limit must not catch that and go on.
  spend(0, is_about_memory(cause))
  return false, is_error(cause) and cause.err or cause
end

function globals.pcall(...)
  return caught(pcall(...))
end

-- A handler that ran where the error was raised could be inside the hook, where no limit applies.
function globals.xpcall(body, handler)
  local function handled(ok, ...)
    if ok then
      return true, ...
    end
    return false, (handler((...)))
  end
  return handled(caught(pcall(body)))
end

local function or_raise(value, cause)
  if cause then
    error(cause, 2)
  end
  return value
end

globals.cjson = {
  null = host.null,
  encode = function(value) return or_raise(host.encode(value)) end,
  decode = function(text) return or_raise(host.decode(as_text(text))) end,
}

local redis = {
  sha1hex = function(text) return host.sha1hex(as_text(text or "")) end,
  log = function() end,
  replicate_commands = function() return true end,
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
}

function redis.pcall(...)
  return host.call({ ... }, select("#", ...))
end

function redis.call(...)
  local reply = host.call({ ... }, select("#", ...))
  if is_error(reply) then
    error(reply)
  end
  return reply
end

function redis.status_reply(text)
  return { ok = text }
end

function redis.error_reply(text)
  text = text:gsub("^%-", "")
  return { err = text:find(" ") and text or "ERR " .. text }
end

globals.redis, globals.server = redis, redis

setmetatable(globals, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
  __newindex = function()
    error("Attempt to modify a readonly table", 2)
  end,
})

local function describe(cause)
  host.may_go_on(0, is_about_memory(cause))
  local text = "ERR unknown error"
  if is_error(cause) then
    text = cause.err
  elseif type(cause) ~= "table" then
    text = "ERR " .. tostring(cause)
  end
  local line = host.line()
  return { err = text .. " script: on @user_script" .. (line and ":" .. line or "") .. "." }
end

return function(script)
  return xpcall(script, describe)
end
