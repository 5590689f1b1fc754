package winservice

import (
	"context"
	"log/slog"
	"strings"

	"golang.org/x/sys/windows/svc/eventlog"

	"github.com/qbridge/qbridge/internal/text/clip"
)

// longestEvent is below what Windows takes in one string.
const longestEvent = 30_000

// openEventLog returns a logger that writes to the Application log. An event's id tells its level.
func openEventLog(source string, format LogFormat) (_ *slog.Logger, closeLog func(), err error) {
	events, err := eventlog.Open(source)
	if err != nil {
		return nil, nil, err
	}
	byLevel := levelHandlers{format(eventWriter{events.Info, 1}), format(eventWriter{events.Warning, 2}), format(eventWriter{events.Error, 3})}
	return slog.New(byLevel), func() { _ = events.Close() }, nil
}

type eventWriter struct {
	report func(id uint32, text string) error
	id     uint32
}

func (w eventWriter) Write(line []byte) (int, error) {
	return len(line), w.report(w.id, clip.Text(strings.TrimSuffix(string(line), "\n"), longestEvent))
}

// levelHandlers are those for information, warnings and errors.
type levelHandlers [3]slog.Handler

func (h levelHandlers) Enabled(ctx context.Context, level slog.Level) bool {
	return h[0].Enabled(ctx, level)
}

func (h levelHandlers) Handle(ctx context.Context, record slog.Record) error {
	switch {
	case record.Level >= slog.LevelError:
		return h[2].Handle(ctx, record)
	case record.Level >= slog.LevelWarn:
		return h[1].Handle(ctx, record)
	default:
		return h[0].Handle(ctx, record)
	}
}

func (h levelHandlers) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelHandlers{h[0].WithAttrs(attrs), h[1].WithAttrs(attrs), h[2].WithAttrs(attrs)}
}

func (h levelHandlers) WithGroup(name string) slog.Handler {
	return levelHandlers{h[0].WithGroup(name), h[1].WithGroup(name), h[2].WithGroup(name)}
}
