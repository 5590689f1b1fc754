package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
)

// logger takes the server's log, which is also its only way to report a failure.
type logger struct {
	log       *slog.Logger
	onFault   func(error) // a disk error has left the server unable to store
	onRefusal func()      // it has refused a message at its limit

	mu      sync.Mutex
	failure error
	warning string
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}

func (l *logger) Warnf(format string, args ...any) {
	text := strings.TrimSpace(fmt.Sprintf(format, args...))
	if !strings.HasPrefix(text, "Maximum payloads over") {
		l.mu.Lock()
		l.warning = text
		l.mu.Unlock()
	}
	if isAtLimit(text) {
		l.onRefusal()
	}
	if strings.Contains(text, "corrupt") {
		l.log.Warn("the embedded server found a damaged file", "detail", text)
		return
	}
	l.log.Debug("embedded server", "detail", text)
}

func (l *logger) Errorf(format string, args ...any) {
	text := strings.TrimSpace(fmt.Sprintf(format, args...))
	switch {
	case strings.Contains(text, "will be DISABLED"):
		l.onFault(errors.New("no space left: " + text))
	case strings.Contains(strings.ToLower(text), "critical write error"), diskIsFull(text):
		l.onFault(errors.New(text))
	case isAtLimit(text):
		l.onRefusal()
	default:
		l.log.Debug("embedded server", "detail", text)
	}
}

func (l *logger) Fatalf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = errors.Join(l.failure, fmt.Errorf(format, args...))
}

func (l *logger) fatal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

func (l *logger) lastWarning() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.warning == "" {
		return ""
	}
	return " (" + l.warning + ")"
}

func isAtLimit(text string) bool {
	return strings.HasPrefix(text, "JetStream ") && strings.Contains(text, " limits exceeded for ")
}

// diskIsFull goes by the words, because the server flattens its errors to text.
func diskIsFull(text string) bool {
	return strings.Contains(text, "no space left") || strings.Contains(text, "disk quota exceeded") ||
		strings.Contains(text, "not enough space on the disk")
}
