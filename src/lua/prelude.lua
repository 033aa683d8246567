-- selene: allow(global_usage, incorrect_standard_library_use)
-- Sets up the globals that a script sees, and returns the function that runs it.
local host = ...
local globals = _G
local error, pcall, xpcall, select, type, tostring = error, pcall, xpcall, select, type, tostring

-- Matching recurses once for each item of a pattern, and Lua 5.1 does not guard its stack.
local MAX_PATTERN_BYTES = 4096

for _, name in ipairs({
  "collectgarbage", "coroutine", "dofile", "getfenv", "load", "loadfile", "loadstring",
  "module", "newproxy", "print", "require", "setfenv",
}) do
  globals[name] = nil
end
globals.string.dump, globals.string.gfind = nil, nil

for _, name in ipairs({ "find", "gmatch", "gsub", "match" }) do
  local unguarded = string[name]
  globals.string[name] = function(text, pattern, ...)
    local is_plain = name == "find" and select("#", ...) > 1 and select(2, ...)
    if type(pattern) == "string" and #pattern > MAX_PATTERN_BYTES and not is_plain then
      error("a pattern may have " .. MAX_PATTERN_BYTES .. " bytes", 2)
    end
    return unguarded(text, pattern, ...)
  end
end

local function is_error(reply)
  return type(reply) == "table" and type(reply.err) == "string"
end

-- A script that is over a limit must not catch that and go on.
local function caught(ok, ...)
  if host.is_over() then
    error("over a limit")
  elseif not ok and is_error((...)) then
    return false, (...).err
  end
  return ok, ...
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
  decode = function(text) return or_raise(host.decode(text)) end,
}

local redis = {
  sha1hex = host.sha1hex,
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
