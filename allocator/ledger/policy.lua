#!lua flags=no-writes
-- The eviction policy of the node that holds KEYS[1], or nothing if this user may not ask.
local info = redis.pcall('INFO', 'memory')
return type(info) == 'string' and string.match(info, 'maxmemory_policy:(%S+)')
