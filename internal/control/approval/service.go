package approval

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/quota"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
)

const (
	// Limits on concurrently waiting calls. A call above either limit gets the pending error immediately.
	maxWaiting        = 1000
	maxWaitingPerUser = 32

	maxCommentLength = 500 // in Unicode code points

	// reservationTimeout frees a ticket whose gateway stopped while it recorded a decision.
	reservationTimeout = 10 * time.Second
)

// A Service holds the state that persists across reloads: the ticket store and the quotas of waiting calls and
// webhook notifications.
type Service struct {
	store    state.Store
	box      *seal.Box
	hmacKeys [][]byte
	log      *slog.Logger

	running sync.Map // the approver of each approved call in flight, by request ID

	waiting       *quota.Pool
	notifications *quota.Pool
	closed        context.Context // cancelled by Close
	close         context.CancelFunc
}

// NewService returns a service that encrypts tickets with keys and saves them in store.
func NewService(store state.Store, keys seal.Keys, log *slog.Logger) *Service {
	s := &Service{
		store: store, box: keys.NewBox("approval"), hmacKeys: keys.DeriveSubkeys("approval digest"), log: log,
		waiting: quota.New(maxWaiting, maxWaitingPerUser), notifications: quota.New(maxConcurrentNotifications, maxConcurrentNotifications),
	}
	s.closed, s.close = context.WithCancel(context.Background())
	return s
}

// Close makes waiting calls return the pending error, and cancels webhook notifications.
func (s *Service) Close() { s.close() }

// An Approver is the user who lists or decides requests.
type Approver struct {
	*chain.User
	Token bool // authenticated with the admin token instead of an access token
}

// A RequestView is a request as one approver sees it.
type RequestView struct {
	Request
	Params      json.RawMessage `json:"params,omitempty"` // complete; redacted for the approver's roles
	CanDecide   bool            `json:"canDecide"`
	CanWithdraw bool            `json:"canWithdraw"` // the approver may deny this unused approval
}

// Errors returned by Get and Decide.
var (
	ErrNotFound    = errors.New("there is no such request; it may have expired or been used")
	ErrNotApprover = errors.New("this token has none of the roles in approvals.roles")
	ErrOwnCall     = errors.New("nobody decides their own call")
	ErrDecided     = errors.New("the request has already been decided")
	ErrComment     = fmt.Errorf("a comment has at most %d characters", maxCommentLength)

	errConcurrentDecision = fmt.Errorf("%w or used by a concurrent request; reload it", ErrDecided)
)

// IsApprover reports whether a user has a role that decides requests.
func (s *Stage) IsApprover(user *chain.User) bool {
	return slices.ContainsFunc(user.Roles, func(role string) bool { return slices.Contains(s.cfg.Roles, role) })
}

func (s *Stage) authorizeDecision(approver Approver, t *ticket) error {
	switch {
	case approver.Token:
		return nil
	case !s.IsApprover(approver.User):
		return ErrNotApprover
	case approver.Key == t.Owner || approver.ID == t.UserID: // one person may have accounts at two issuers
		return ErrOwnCall
	}
	return nil
}

func (s *Service) listTickets(ctx context.Context) (tickets []*ticket, _ error) {
	metadataByKey, err := s.store.ListTicketMetadata(ctx)
	for key, metadata := range metadataByKey {
		if t := s.decodeTicket(key, metadata); t != nil {
			tickets = append(tickets, t)
		} else {
			s.log.Warn("cannot decrypt an approval request; check that all replicas have the same keys")
		}
	}
	slices.SortFunc(tickets, func(a, b *ticket) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Key, b.Key)) })
	return tickets, err
}

func (s *Service) findTicket(ctx context.Context, id string) (*ticket, error) {
	tickets, err := s.listTickets(ctx)
	if i := slices.IndexFunc(tickets, func(t *ticket) bool { return strings.EqualFold(t.ID, id) }); i >= 0 {
		return tickets[i], nil
	}
	return nil, cmp.Or(err, ErrNotFound)
}

// ListRequests returns the open requests, oldest first. If withParams is false it reads no payloads, which suits polling.
func (s *Stage) ListRequests(ctx context.Context, approver Approver, withParams bool) ([]RequestView, error) {
	tickets, err := s.listTickets(ctx)
	if err != nil {
		return nil, err
	}
	views := []RequestView{}
	for _, t := range tickets {
		if !withParams {
			views = append(views, s.buildView(approver, t))
		} else if v, err := s.buildViewWithParams(ctx, approver, t); err == nil {
			views = append(views, v)
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	return views, nil
}

// GetRequest returns one request.
func (s *Stage) GetRequest(ctx context.Context, approver Approver, id string) (RequestView, error) {
	t, err := s.findTicket(ctx, id)
	if err != nil {
		return RequestView{}, err
	}
	return s.buildViewWithParams(ctx, approver, t)
}

func (s *Stage) buildViewWithParams(ctx context.Context, approver Approver, t *ticket) (RequestView, error) {
	sealed, err := s.store.GetTicketPayload(ctx, t.Key)
	params, ok := s.box.Open(sealed, t.Key)
	if !ok {
		return RequestView{}, cmp.Or(err, ErrNotFound)
	}
	v := s.buildView(approver, t)
	v.Params = s.redactor.RedactJSON(approver.User, t.Server, t.Tool, params)
	return v, nil
}

func (s *Stage) buildView(approver Approver, t *ticket) RequestView {
	isAuthorized := s.authorizeDecision(approver, t) == nil
	return RequestView{
		Request: t.Request, CanDecide: isAuthorized && t.Status == Pending, CanWithdraw: isAuthorized && t.Status == Approved,
	}
}

// IsOpen reports whether the request id is in the state store.
func (s *Service) IsOpen(ctx context.Context, id string) (bool, error) {
	_, err := s.findTicket(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// FindRunningCall returns the approver of the request id if its call is in flight on this gateway.
func (s *Service) FindRunningCall(id string) (approver string, isRunning bool) {
	value, _ := s.running.Load(id)
	approver, isRunning = value.(string)
	return approver, isRunning
}

// PrepareComment returns comment as it is recorded and sent to a denied caller, or ErrComment.
func (s *Stage) PrepareComment(comment string) (string, error) {
	comment = strings.TrimSpace(comment)
	if utf8.RuneCountInString(comment) > maxCommentLength {
		return "", ErrComment
	}
	return s.redactor.RedactText(comment), nil
}

// DecideRequest approves or denies a pending request. An approval that has not been
// used can still be denied. record must succeed before the decision takes effect.
func (s *Stage) DecideRequest(
	ctx context.Context, approver Approver, id string, status Status, comment string, record func(*Request) error,
) (RequestView, error) {
	comment, err := s.PrepareComment(comment)
	if err != nil {
		return RequestView{}, err
	}
	t, err := s.findTicket(ctx, id)
	if err != nil {
		return RequestView{}, err
	}
	if err := s.authorizeDecision(approver, t); err != nil {
		return RequestView{}, err
	}
	if t.Status == status || t.Status == Denied {
		return RequestView{}, fmt.Errorf("%w: %s has %s it", ErrDecided, t.DecidedBy, t.Status)
	}
	decided := *t
	decided.Status, decided.DecidedBy, decided.Expires = status, approver.ID, time.Now().Add(s.cfg.Expiry).UTC()
	decided.Comment = comment
	view, err := s.buildViewWithParams(ctx, approver, &decided)
	if err != nil {
		return RequestView{}, err
	}
	// A reservation is released even if the approver disconnects.
	if err := s.commitDecision(context.WithoutCancel(ctx), t, &decided, record); err != nil {
		return RequestView{}, err
	}
	return view, nil
}

// commitDecision replaces current with decided. It reserves the ticket first, so
// that of concurrent decisions, on any replica, only the one that stands is recorded.
func (s *Stage) commitDecision(ctx context.Context, current, decided *ticket, record func(*Request) error) error {
	if current.isReserved() {
		return errConcurrentDecision
	}
	reserved := *current
	reserved.ReservedUntil = time.Now().Add(reservationTimeout).UTC()
	reservation := s.encodeTicket(&reserved)
	reservation.TTL = max(reservation.TTL, reservationTimeout)
	swapped, err := s.store.CompareAndSwapTicket(ctx, current.metadata, reservation)
	if !swapped {
		return cmp.Or(err, errConcurrentDecision)
	}
	if err := record(&decided.Request); err != nil {
		_, _ = s.store.CompareAndSwapTicket(ctx, reservation.Metadata, s.encodeTicket(current)) // otherwise the reservation times out
		return err
	}
	swapped, err = s.store.CompareAndSwapTicket(ctx, reservation.Metadata, s.encodeTicket(decided))
	if !swapped {
		return cmp.Or(err, errConcurrentDecision)
	}
	return nil
}
