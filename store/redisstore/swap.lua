-- One store.Swap. Answers 1 if it is done, 2 if it is done but the caller must publish the message, and after a
-- conflict with what the key holds, up to limit bytes or with -1 all. Safe to run twice.
-- With the last three arguments, the new value is: value, then count bytes of the old one from offset, then tail.
-- Some proxies want the key of each command written as KEYS[1].
local old, ttl, force, urgent, topic, message, limit, value, offset, count, tail = unpack(ARGV)

local function failed(reply, code)
  return type(reply) == 'table' and reply.err and string.find(reply.err, code, 1, true)
end

if force == '0' then
  local current = redis.pcall('GET', KEYS[1])
  if not current or failed(current, 'WRONGTYPE') then current = '' end
  if failed(current, '') then return current end
  local held = string.sub(current, 1, 16)
  if held ~= old or offset and offset + count > #current then
    -- A replica, or a primary that may have been replaced, must not answer with what it holds. GETEX counts as a write,
    -- so it fails there.
    local check = redis.pcall('GETEX', KEYS[1])
    if failed(check, 'READONLY') or failed(check, 'NOREPLICAS') then return check end
    return held == string.sub(value, 1, 16) and 1 or string.sub(current, 1, tonumber(limit))
  end
  if offset then value = value .. string.sub(current, offset + 1, offset + count) .. tail end
end

local reply
if value == '' then
  reply = redis.pcall('DEL', KEYS[1])
else
  reply = redis.pcall('SET', KEYS[1], value, 'PX', ttl)
  if urgent == '1' and failed(reply, 'OOM') then
    -- A full server lets a script go on once it has written, and always lets it delete.
    redis.pcall('DEL', KEYS[1])
    reply = redis.pcall('SET', KEYS[1], value, 'PX', ttl)
  end
end
if failed(reply, '') then return reply end

-- The write stands even if the user may not publish. ElastiCache Serverless lets a script publish in one slot only.
if topic ~= '' and failed(redis.pcall('PUBLISH', topic, message), 'same slot') then return 2 end
return 1
