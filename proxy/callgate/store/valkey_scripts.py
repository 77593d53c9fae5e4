"""Lua scripts for Valkey and Redis. They use the server's clock, so clock skew between replicas has no effect."""

from callgate.store.sliding_window import UNITS_PER_ONE

_NOW = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""

# Lua has only floating-point numbers, so amounts are decimal strings, added in 14-digit limbs.
_ARITHMETIC = """
local function padded(digits) return string.rep('0', 70 - #digits) .. digits end

local function add(left, right, sign)
  left, right = padded(left), padded(right)
  local sum, carry = '', 0
  for last = 70, 14, -14 do
    local part = tonumber(left:sub(last - 13, last)) + sign * tonumber(right:sub(last - 13, last)) + carry
    carry = math.floor(part / 1e14)
    sum = string.format('%014.0f', part - carry * 1e14) .. sum
  end
  return sum
end
"""

# A counter is two sorted sets, scored by charge time. `ones` has the id of each charge of exactly 1, so its cardinality
# is their total. `amounts` has ID:UNITS for every other charge, and their total as the member with score +inf. A set
# expires as a whole, so the total stays consistent with its members.
_COUNTER = f"""{_ARITHMETIC}
local ones, amounts = KEYS[1], KEYS[2]
local ticket, units = ARGV[1], ARGV[2]
local is_one = units == '{UNITS_PER_ONE}'
local total = redis.call('ZRANGEBYSCORE', amounts, '+inf', '+inf')[1] or '0'

local function change_total(change, sign)
  redis.call('ZREM', amounts, total)
  total = add(total, change, sign)
  if redis.call('ZCARD', amounts) > 0 then redis.call('ZADD', amounts, '+inf', total) end
end

local function remove_amount(member)
  if redis.call('ZREM', amounts, member) == 1 then change_total(member:match(':(%d+)$'), -1) end
end
"""

RESERVE = f"""{_NOW}{_COUNTER}
local period, at_most = ARGV[3], ARGV[4]
redis.call('ZREMRANGEBYSCORE', ones, '-inf', now - period)
for _, member in ipairs(redis.call('ZRANGEBYSCORE', amounts, '-inf', now - period)) do remove_amount(member) end

local counted = add(total, redis.call('ZCARD', ones) .. '{str(UNITS_PER_ONE).removeprefix("1")}', 1)
if at_most ~= '' and add(counted, units, 1) > padded(at_most) then return 0 end

local set = is_one and ones or amounts
local is_new = redis.call('ZADD', set, now, is_one and ticket or ticket .. ':' .. units) == 1
if is_new and not is_one then change_total(units, 1) end
redis.call('PEXPIRE', set, period)
return 1
"""

REFUND = f"""{_COUNTER}
if is_one then redis.call('ZREM', ones, ticket) else remove_amount(ticket .. ':' .. units) end
"""

# Each of `expected` and `value` is empty for an absent key, or else has the prefix `=`.
COMPARE_AND_SET = """
local expected, value, ttl_ms = ARGV[1], ARGV[2], ARGV[3]
local current = redis.call('GET', KEYS[1])
if (current and '=' .. current or '') ~= expected then return 0 end
if value == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], value:sub(2), 'PX', ttl_ms) end
return 1
"""

LEASE = f"""{_NOW}
local period, added = tonumber(ARGV[1]), {{}}
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
for i = 2, #ARGV do
  if redis.call('ZADD', KEYS[1], now + period, ARGV[i]) == 1 then table.insert(added, ARGV[i]) end
end
if redis.call('PTTL', KEYS[1]) < period then redis.call('PEXPIRE', KEYS[1], period) end
return added
"""

MEMBERS = f"""{_NOW}
return redis.call('ZRANGEBYSCORE', KEYS[1], now + 1, '+inf')
"""
