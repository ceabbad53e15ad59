package export

import (
	"bytes"
	"context"
	"io"

	"mcp-guardian/internal/audit/export/elastic"
	"mcp-guardian/internal/config"
)

// A recordSink is a destination of records.
type recordSink interface {
	// SendBatch returns the lines to retry, with a non-nil error, and the lines that were permanently rejected.
	SendBatch(ctx context.Context, lines [][]byte) (retryLines [][]byte, rejected []elastic.Rejection, err error)
}

// writerSink writes each line unchanged to writer.
type writerSink struct{ writer io.Writer }

func (w writerSink) SendBatch(_ context.Context, lines [][]byte) ([][]byte, []elastic.Rejection, error) {
	// One write per line prevents interleaving when standard error shares the pipe.
	var buffer bytes.Buffer
	for i, line := range lines {
		buffer.Write(line)
		buffer.WriteByte('\n')
		if _, err := buffer.WriteTo(w.writer); err != nil {
			return lines[i:], nil, err
		}
	}
	return nil, nil, nil
}

// CheckShipping verifies the address and credentials of Elasticsearch, and the data stream's
// template and mapping. It writes nothing, and returns nothing if no cluster is configured.
func CheckShipping(ctx context.Context, cfg *config.Config) (warnings []string, _ error) {
	if cfg.Audit.Elasticsearch == nil {
		return nil, nil
	}
	client, err := elastic.New(cfg.Audit.Elasticsearch)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.CheckConnection(ctx)
}
