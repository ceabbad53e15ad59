package console

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/control/pin"
)

const (
	// listingTimeout bounds the requests for the tools of all servers.
	listingTimeout        = 10 * time.Second
	maxConcurrentListings = 8
)

// listServerTools adds the tools that each server lists now to collector. It returns the error of each server whose
// tools could not be listed.
func (c adminHandler) listServerTools(ctx context.Context, collector *toolCollector) (errorsByServer map[string]string) {
	ctx, cancel := context.WithTimeoutCause(ctx, listingTimeout, fmt.Errorf("no response within %v", listingTimeout))
	defer cancel()
	errorsByServer = map[string]string{}
	var mu sync.Mutex // guards collector and errorsByServer
	var workers errgroup.Group
	workers.SetLimit(maxConcurrentListings)
	for _, id := range collector.cfg.ServerIDs() {
		workers.Go(func() error {
			tools, err := c.Gateway.ListServerTools(ctx, id)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errorsByServer[id] = audit.TruncateUTF8(err.Error(), audit.MaxResultBytes)
			} else {
				collector.addListing(id, tools, time.Now().UTC())
			}
			return nil
		})
	}
	_ = workers.Wait() // no worker returns an error
	return errorsByServer
}

// addListing adds the tools that server listed at listedAt. A recorded change of a tool takes precedence, because a
// server can send different definitions to the gateway and to a client.
func (t *toolCollector) addListing(server string, listed pin.Tools, listedAt time.Time) {
	for name, definition := range listed {
		tool := t.getOrAddTool(server, audit.TruncateUTF8(name, audit.MaxNameBytes), true)
		if state := t.lock.GetLockedState(server, name); state == chain.PinLocked && tool.Pin != chain.PinChanged {
			tool.Pin, tool.PinCheckedAt = state, listedAt
			if string(definition) != string(t.lock.Servers[server][name]) { // both are canonical
				tool.Pin = chain.PinChanged
			}
		}
	}
}
