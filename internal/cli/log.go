package cli

import (
	"fmt"
	"log/slog"
)

func (a *app) openLog() error {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		return fmt.Errorf("--log-level must be debug, info, warn or error, not %q", a.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch a.logFormat {
	case "text": // quotes whatever is not printable
		a.log = slog.New(slog.NewTextHandler(a.Stderr, options))
	case "json":
		a.log = slog.New(slog.NewJSONHandler(safeJSON{a.Stderr}, options))
	default:
		return fmt.Errorf("--log-format must be text or json, not %q", a.logFormat)
	}
	return nil
}
