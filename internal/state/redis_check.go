package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"mcp-guardian/internal/config"
)

// CheckServer returns an error if the server cannot be used or may drop keys while it runs, and
// warnings for what it cannot verify or would lose in a crash. It writes nothing.
func CheckServer(ctx context.Context, cfg *config.Redis) (warnings []string, err error) {
	client, err := newRedisClient(cfg)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 3*cfg.Timeout) // three commands
	defer cancel()

	info, err := client.Info(ctx).Result()
	if redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command") {
		warnings = append(warnings, "the server refuses INFO, so its role and maxmemory-policy were not verified")
	} else if err != nil {
		return nil, err
	}
	fields := map[string]string{}
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	if err := checkServerInfo(fields); err != nil {
		return nil, err
	}
	if err := client.Eval(ctx, `return redis.call('HLEN', KEYS[1])`, []string{getKeyPrefix(cfg) + integrityKey}).Err(); err != nil {
		return nil, fmt.Errorf("running a script: %w", err)
	}
	const consequence = ": after a crash of the server, calls that depend on labels or rate limits may be refused"
	if fields["aof_enabled"] == "0" {
		warnings = append(warnings, `appendonly is "no"`+consequence)
	} else if mode := client.ConfigGet(ctx, "appendfsync").Val()["appendfsync"]; mode != "" && mode != "always" {
		warnings = append(warnings, fmt.Sprintf("appendfsync is %q%s", mode, consequence))
	}
	return warnings, nil
}

func checkServerInfo(fields map[string]string) error {
	mode, policy := cmp.Or(fields["server_mode"], fields["redis_mode"]), fields["maxmemory_policy"]
	switch {
	case mode == "cluster" || mode == "sentinel":
		return fmt.Errorf("the server is in %s mode; state.redis.url must name a standalone primary", mode)
	case fields["role"] != "" && fields["role"] != "master":
		return errors.New("the server is a replica; state.redis.url must name the primary")
	case policy != "" && policy != "noeviction":
		return fmt.Errorf(`maxmemory-policy is %q, so the server may evict labels and counters; set it to "noeviction"`, policy)
	}
	return nil
}
