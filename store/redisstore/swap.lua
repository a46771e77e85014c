-- One store.Swap. Answers 1 if it is done, and after a conflict with what the key holds. Safe to run twice.
local key, old, value, ttl, force, urgent, topic, message = KEYS[1], unpack(ARGV)

local function failed(reply, code)
  return type(reply) == 'table' and reply.err and string.find(reply.err, code, 1, true)
end

if force == '0' then
  local current = redis.pcall('GET', key)
  if not current or failed(current, 'WRONGTYPE') then current = '' end
  if failed(current, '') then return current end
  local held = string.sub(current, 1, 16)
  if held ~= old then
    return held == string.sub(value, 1, 16) and 1 or current
  end
end

local reply
if value == '' then
  reply = redis.pcall('DEL', key)
else
  reply = redis.pcall('SET', key, value, 'PX', ttl)
  if urgent == '1' and failed(reply, 'OOM') then
    -- A full server lets a script go on once it has written, and always lets it delete.
    redis.pcall('DEL', key)
    reply = redis.pcall('SET', key, value, 'PX', ttl)
  end
end
if failed(reply, '') then return reply end

-- The write stands even if the user may not publish.
if topic ~= '' then redis.pcall('PUBLISH', topic, message) end
return 1
