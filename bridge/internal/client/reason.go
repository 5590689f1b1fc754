package client

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

// WaitReason is why a pipe is not running, in an operator's words.
type WaitReason struct { //nolint:errname // it is shown as a state more often than it is returned
	Text   string
	Advice string
	Cause  error
}

func (r *WaitReason) Error() string { return r.Text }
func (r *WaitReason) Unwrap() error { return r.Cause }

// While says what the pipe was doing.
func (r *WaitReason) While(doing string) *WaitReason {
	return &WaitReason{Text: doing + ": " + r.Text, Advice: r.Advice, Cause: r.Cause}
}

// Explain names the system in an error that does not yet say where it happened.
func (s *System) Explain(err error) *WaitReason {
	if r, ok := errors.AsType[*WaitReason](err); ok {
		return r
	}
	switch {
	case errors.Is(err, convert.ErrLoop):
		return &WaitReason{err.Error(), "messages keep coming back: check that all bridges agree on the queue's home, and that nothing else forwards it", err}
	case errors.Is(err, convert.ErrPaused):
		return &WaitReason{err.Error(), "resume that queue", err}
	case errors.Is(err, connectors.ErrAwaitsLimit):
		return &WaitReason{s.Name + ": " + err.Error(), "raise the limit on " + s.Name + ", or give the queue on_too_large: park", err}
	case errors.Is(err, fs.ErrNotExist):
		return &WaitReason{s.Name + ": " + err.Error(), "provide the file that the reason names", err}
	}
	advice, ok := adviceByClass[connectors.Classify(err)]
	if !ok {
		advice = "check that %s is up and can be reached"
	}
	return &WaitReason{s.Name + ": " + err.Error(), fmt.Sprintf(advice, s.Name), err}
}

var adviceByClass = map[connectors.Class]string{
	connectors.ClassNoQueue:     "create the queue or its binding on %s, or run qbridge provision",
	connectors.ClassFull:        "consume from the queue on %s, or raise its limit",
	connectors.ClassPartial:     "consume from the subscriber's queue on %s that is full, or raise its limit",
	connectors.ClassUnavailable: "bring back the nodes of %s that hold the queue",
	connectors.ClassDenied:      "check the bridge's login and rights on %s",
	connectors.ClassBusy:        "stop the other consumer on %s, or give the address shared: true",
	connectors.ClassUnreadable:  "change the queue's address on %s, or its settings there",
	connectors.ClassRejected:    "raise the limit on %s, or remove the message by hand",
}

// Blocked explains a system's announcement that it takes no messages. Only the connector knows the cause.
func (s *System) Blocked(reason string) *WaitReason {
	return &WaitReason{
		Text:   fmt.Sprintf("blocked by %s: %s", s.Name, reason),
		Advice: fmt.Sprintf("mend on %s what the reason names, and the pipe goes on by itself", s.Name),
	}
}

// StateError explains a failure of the state store.
func StateError(doing string, err error) *WaitReason {
	return &WaitReason{
		Text:   fmt.Sprintf("state store: %s: %v", doing, err),
		Advice: "check the state directory and its disk, or the system that holds the state",
		Cause:  err,
	}
}

// FirstError prefers the earlier of two errors, unless that is ErrBehind, which names no cause.
func FirstError(earlier, later error) error {
	if earlier == nil || later != nil && errors.Is(earlier, connectors.ErrBehind) {
		return later
	}
	return earlier
}
