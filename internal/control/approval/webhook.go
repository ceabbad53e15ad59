package approval

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
)

const (
	maxConcurrentNotifications = 64 // further notifications are dropped; their requests are still listed
	postTimeout                = 5 * time.Second
	postAttempts               = 3
)

type webhook struct {
	cfg    *config.Webhook
	client *http.Client
}

// A webhookPayload omits the call's arguments and the policy's reason, which may quote them.
type webhookPayload struct {
	Text    string    `json:"text"` // the field that Slack and compatible services display
	ID      string    `json:"id"`
	UserID  string    `json:"userId"`
	Server  string    `json:"serverId"`
	Method  string    `json:"method"`
	Tool    string    `json:"tool,omitempty"`
	Rule    string    `json:"rule"`
	TraceID string    `json:"traceId"`
	Expires time.Time `json:"expires"`
}

func newWebhook(cfg *config.Webhook) (*webhook, error) {
	if cfg == nil {
		return nil, nil
	}
	tlsConfig, err := cfg.TLS.LoadConfig()
	return &webhook{cfg, &http.Client{
		Timeout:       postTimeout,
		Transport:     httptransport.New(httptransport.Options{TLS: tlsConfig, DisableKeepAlives: true, DisableHTTP2: true}),
		CheckRedirect: httptransport.RefuseRedirect,
	}}, err
}

// notifyWebhook sends a notification of the new request r asynchronously.
func (s *Stage) notifyWebhook(user *chain.User, r *Request) {
	if s.webhook == nil {
		return
	}
	account := s.notifications.GetAccount(user)
	if !account.TryAcquire(1) {
		s.log.Error("approval webhook notification dropped: too many notifications in progress", "id", r.ID)
		return
	}
	go func() {
		defer account.Release(1)
		if err := s.webhook.sendNotification(s.closed, r); err != nil {
			s.log.Error("approval webhook notification failed", "id", r.ID, "error", err)
		}
	}()
}

func (w *webhook) sendNotification(ctx context.Context, r *Request) error {
	target := r.Method
	if r.Tool != "" {
		target = r.Tool
	}
	body, _ := json.Marshal(webhookPayload{ // strings and a time always encode
		Text: fmt.Sprintf("%s asks to use %s on %s. See it with `mcp-guardian approvals list %s`.",
			formatInlineCode(r.UserID), formatInlineCode(target), formatInlineCode(r.Server), r.ID),
		ID: r.ID, UserID: r.UserID, Server: r.Server, Method: r.Method, Tool: r.Tool,
		Rule: r.Rule, TraceID: r.TraceID, Expires: r.Expires,
	})
	retryDelays := &backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: postTimeout}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		return struct{}{}, w.postJSON(ctx, body)
	}, backoff.WithBackOff(retryDelays), backoff.WithMaxTries(postAttempts))
	return backoff.LastError(err)
}

// formatInlineCode formats untrusted text as Markdown inline code, replacing the characters that could form a link
// or mention.
func formatInlineCode(text string) string {
	return "`" + strings.Map(func(r rune) rune {
		if r < ' ' || strings.ContainsRune("`<>&", r) {
			return '?'
		}
		return r
	}, text) + "`"
}

func (w *webhook) postJSON(ctx context.Context, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(w.cfg.URL), bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	for name, value := range w.cfg.Headers {
		req.Header.Set(name, string(value))
	}
	resp, err := w.client.Do(req)
	if err != nil {
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			return urlErr.Err // omit the URL, which often contains a secret
		}
		return err
	}
	resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook answered with status %d", resp.StatusCode)
	}
	return nil
}
