package state

import "github.com/redis/go-redis/v9"

// scriptPrelude runs before each script's body, atomically with it.
//
// Each write that matters gets a stamp, which is unique and close to the server's time in microseconds, and the
// writers set holds each gateway's latest. A gateway sends two stamps that it has seen. If the server lacks one,
// it was flushed, or restored to an earlier time. Stamps are kept by writer so that another gateway's later
// write cannot hide that. The loss is then marked for all gateways, and every ticket is deleted, because a used
// approval may have reappeared.
const scriptPrelude = `
local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local integrity, writers, tickets = KEYS[1], KEYS[2], KEYS[3]
local ticketPrefix, writer = ARGV[1], ARGV[2]
local keys, args = {unpack(KEYS, 4)}, {unpack(ARGV, 7)}

local function formatInteger(n) return string.format('%.0f', n) end
local function getField(name) return tonumber(redis.call('HGET', integrity, name)) or 0 end
local function setField(name, n) redis.call('HSET', integrity, name, formatInteger(n)) end
local function getStamp(id) return tonumber(redis.call('ZSCORE', writers, id)) or 0 end
local function getNewestWrite()
	local newest = redis.call('ZREVRANGE', writers, 0, 0, 'WITHSCORES')
	return newest[1] or '', tonumber(newest[2]) or 0
end
local function removeExpired(set) redis.call('ZREMRANGEBYSCORE', set, '-inf', now) end
local function extendTTL(key, ttl)
	if redis.call('PTTL', key) < tonumber(ttl) then redis.call('PEXPIRE', key, ttl) end
end

local lostAt = getField('lostAt')
local function recordWrite(ttl)
	local _, newest = getNewestWrite()
	redis.call('ZADD', writers, formatInteger(math.max(micros, newest + 1, lostAt + 1)), writer)
	redis.call('ZREMRANGEBYRANK', writers, 0, -4097) -- keeps 4,096 writers
	setField('expiry', math.max(getField('expiry'), micros + ttl * 1000))
end

local ownStamp, otherWriter, otherStamp, expiry = tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])
local function isMissing(id, stamp) return stamp > lostAt and getStamp(id) < stamp end
if isMissing(writer, ownStamp) or isMissing(otherWriter, otherStamp) then
	if expiry > micros then
		lostAt = math.max(micros, ownStamp, otherStamp)
		setField('lostAt', lostAt)
		for _, key in ipairs(redis.call('ZRANGE', tickets, 0, -1)) do redis.call('DEL', ticketPrefix .. key) end
		redis.call('DEL', tickets)
		recordWrite((expiry - micros) / 1000)
	else -- all that was lost had expired
		redis.call('ZADD', writers, 'GT', ARGV[3], writer)
		if otherStamp > 0 then redis.call('ZADD', writers, 'GT', ARGV[5], otherWriter) end
	end
end
local function runBody()
`

// scriptEpilogue returns the fields that parseIntegrity reads, followed by the body's strings.
const scriptEpilogue = `
end
local results = runBody() or {}
local newestWriter, newestStamp = getNewestWrite()
local reply = {newestWriter}
for _, n in ipairs({newestStamp, getStamp(writer), getField('expiry'), lostAt, getField('resetAt'), micros}) do
	reply[#reply + 1] = formatInteger(n)
end
for _, result in ipairs(results) do reply[#reply + 1] = result end
return reply`

type script struct {
	*redis.Script
	// isRepeatable is true if the script may be retried: a second run cannot allow a call that one run would deny.
	isRepeatable bool
}

func newScript(isRepeatable bool, body string) script {
	return script{redis.NewScript(scriptPrelude + body + scriptEpilogue), isRepeatable}
}

// A bucket's key holds the time at which it is full again, in seconds since 2017, which keeps microseconds in a double.
const bucketFunctions = `
local bucket, seconds = keys[1], micros / 1000000 - 1483228800
local period, refill, isDurable = tonumber(args[1]), tonumber(args[2]), args[3] == '1'
local debt = math.max((tonumber(redis.call('GET', bucket)) or 0) - seconds, 0)
local function setDebt(value)
	if value <= 0 then return redis.call('DEL', bucket) end
	redis.call('SET', bucket, string.format('%.6f', seconds + value), 'PX', formatInteger(math.ceil(value * 1000)))
end
`

const ticketFunctions = `
local ticket, ownerTickets = keys[1], keys[2]
local key, ttl, note = args[1], args[2], args[3]
local function setTicketTTL(value)
	redis.call('PEXPIRE', ticket, value)
	for _, set in ipairs({tickets, ownerTickets}) do
		redis.call('ZADD', set, now + value, key)
		extendTTL(set, value)
	end
	recordWrite(ttl)
end
`

var (
	pingScript = newScript(true, ``)

	resetScript = newScript(true, `setField('resetAt', lostAt)`)

	listUnexpiredScript = newScript(true, `return redis.call('ZRANGEBYSCORE', keys[1], '(' .. now, '+inf')`)

	addLabelsScript = newScript(true, `
for i = 2, #args do redis.call('ZADD', keys[1], 'GT', now + args[1], args[i]) end
removeExpired(keys[1])
extendTTL(keys[1], args[1])
recordWrite(args[1])`)

	// acquireTokenScript returns nothing if the call is admitted, else a cause and the microseconds to wait.
	acquireTokenScript = newScript(true, bucketFunctions+`
local owned, capacity = keys[2], tonumber(args[4])
local wasFull, cause = debt <= refill / 2, 'empty'
if isDurable and lostAt > getField('resetAt') and lostAt + period * 1000000 > micros then
	debt, cause = math.max(debt, period - (micros - lostAt) / 1000000), 'lost'
end
debt = debt + refill
if debt > period + 0.000001 then return {cause, formatInteger(math.ceil((debt - period) * 1000000))} end
local ttl = math.ceil(period * 1000)
if owned and wasFull then
	removeExpired(owned)
	if not redis.call('ZSCORE', owned, bucket) and redis.call('ZCARD', owned) >= capacity then return {'owner', '0'} end
	redis.call('ZADD', owned, now + ttl, bucket)
	extendTTL(owned, formatInteger(ttl))
end
setDebt(debt)
if isDurable then recordWrite(debt * 1000) end`)

	refundTokenScript = newScript(false, bucketFunctions+`setDebt(debt - refill)`)

	addTicketScript = newScript(true, ticketFunctions+`
local payload, total, perOwner = args[4], tonumber(args[5]), tonumber(args[6])
local existing = redis.call('HGET', ticket, 'note')
if existing then return {existing} end
removeExpired(tickets)
for _, other in ipairs(redis.call('ZRANGE', ownerTickets, 0, -1)) do
	if not redis.call('ZSCORE', tickets, other) then redis.call('ZREM', ownerTickets, other) end
end
if redis.call('ZCARD', tickets) >= total or redis.call('ZCARD', ownerTickets) >= perOwner then return end
redis.call('HSET', ticket, 'note', note, 'payload', payload)
setTicketTTL(ttl)
return {note}`)

	swapTicketScript = newScript(false, ticketFunctions+`
if redis.call('HGET', ticket, 'note') ~= args[4] then return end
redis.call('HSET', ticket, 'note', note)
setTicketTTL(note == '' and 0 or ttl)
return {'swapped'}`)
)
