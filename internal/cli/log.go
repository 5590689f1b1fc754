package cli

import (
	"fmt"
	"log/slog"
)

type logFlags struct{ format, level string }

func (a *app) openLog() error {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logging.level)) != nil {
		return fmt.Errorf("--log-level must be debug, info, warn or error, not %q", a.logging.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch a.logging.format {
	case "text": // quotes whatever is not printable
		a.log = slog.New(slog.NewTextHandler(a.Stderr, options))
	case "json":
		a.log = slog.New(slog.NewJSONHandler(safeJSON{a.Stderr}, options))
	default:
		return fmt.Errorf("--log-format must be text or json, not %q", a.logging.format)
	}
	return nil
}
