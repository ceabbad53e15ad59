package state

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// recordBatchSize is the number of records that ListRecords reads within one state.redis.timeout.
const recordBatchSize = 500

// swapRecordScript implements CompareAndSwapRecord on these keys, which follow the prefix of redisStore:
//
//	record:<kind>:<key>     a hash of "value" and "index", the key of its owner's set
//	records:<kind>          a sorted set of every record's key, scored by expiry
//	records:<kind>:<owner>  the same for one owner
var swapRecordScript = redis.NewScript(`
local record, all = KEYS[1], KEYS[2]
local key, old, value, ttl = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if (redis.call('HGET', record, 'value') or '') ~= old then return 'conflict' end
local owned = redis.call('HGET', record, 'index') or KEYS[3]
if old == '' and value ~= '' then
	for set, capacity in pairs({[all] = ARGV[5], [owned] = ARGV[6]}) do
		redis.call('ZREMRANGEBYSCORE', set, '-inf', now)
		if redis.call('ZCARD', set) >= tonumber(capacity) then return 'full' end
	end
end
local expiry = ttl > 0 and string.format('%.0f', now + ttl) or 'inf'
local function setExpiry(name, at)
	if at == 'inf' then redis.call('PERSIST', name) else redis.call('PEXPIREAT', name, at) end
end
if value == '' then
	redis.call('DEL', record)
else
	redis.call('HSET', record, 'value', value, 'index', owned)
	if ttl < 0 and old ~= '' then return 'swapped' end
	setExpiry(record, expiry)
end
for _, set in ipairs({all, owned}) do
	if value == '' then redis.call('ZREM', set, key) else redis.call('ZADD', set, expiry, key) end
	local latest = redis.call('ZREVRANGE', set, 0, 0, 'WITHSCORES')[2]
	if latest then setExpiry(set, latest == 'inf' and latest or string.format('%.0f', tonumber(latest))) end
end
return 'swapped'`)

func (s *redisStore) formatRecordKey(kind RecordKind, key string) string {
	return s.prefix + "record:" + kind.Name + ":" + key
}

func (s *redisStore) formatRecordSetKey(kind RecordKind) string {
	return s.prefix + "records:" + kind.Name
}

func (s *redisStore) GetRecord(ctx context.Context, kind RecordKind, key string) ([]byte, error) {
	return s.runOperation(ctx, retryOnClosedConnection(s.client, func(ctx context.Context) ([]byte, error) {
		return s.client.HGet(ctx, s.formatRecordKey(kind, key), "value").Bytes()
	}))
}

func (s *redisStore) ListRecords(ctx context.Context, kind RecordKind, owner string) ([]Record, error) {
	set := s.formatRecordSetKey(kind)
	if owner != "" {
		set = s.hashKey("records:"+kind.Name, owner)
	}
	keys, err := s.listUnexpiredMembers(ctx, set)
	if err != nil {
		return nil, err
	}
	var records []Record
	for batch := range slices.Chunk(keys, recordBatchSize) {
		found, err := s.runOperation(ctx, func(ctx context.Context) ([]Record, error) {
			return s.readRecords(ctx, kind, batch)
		})
		if err != nil {
			return nil, err
		}
		records = append(records, found...)
	}
	return records, nil
}

func (s *redisStore) readRecords(ctx context.Context, kind RecordKind, keys []string) ([]Record, error) {
	pipeline := s.client.Pipeline()
	commands := make([]*redis.SliceCmd, len(keys))
	for index, key := range keys {
		// Unlike HGET, HMGET reports no error for a record that has just expired.
		commands[index] = pipeline.HMGet(ctx, s.formatRecordKey(kind, key), "value")
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		return nil, err
	}
	var records []Record
	for index, command := range commands {
		if value, exists := command.Val()[0].(string); exists {
			records = append(records, Record{Key: keys[index], Value: []byte(value)})
		}
	}
	return records, nil
}

func (s *redisStore) CompareAndSwapRecord(ctx context.Context, kind RecordKind, old []byte, next Record) error {
	keys := []string{
		s.formatRecordKey(kind, next.Key), s.formatRecordSetKey(kind), s.hashKey("records:"+kind.Name, next.Owner),
	}
	ttl := int64(-1)
	if next.TTL >= 0 {
		ttl = (next.TTL + time.Millisecond - 1).Milliseconds()
	}
	outcome, err := s.runOperation(ctx, func(ctx context.Context) (string, error) {
		arguments := []any{next.Key, old, next.Value, ttl, kind.Capacity.Total, kind.Capacity.PerOwner}
		return swapRecordScript.Run(ctx, s.client, keys, arguments...).Text()
	})
	switch outcome {
	case "conflict":
		return ErrConflict
	case "full":
		return ErrFull
	}
	return err
}
