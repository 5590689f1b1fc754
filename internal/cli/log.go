package cli

import (
	"fmt"
	"io"
	"log/slog"
)

func (a *app) openLog() error {
	if new(slog.Level).UnmarshalText([]byte(a.logLevel)) != nil {
		return fmt.Errorf("--log-level must be debug, info, warn or error, not %q", a.logLevel)
	}
	if a.logFormat != "text" && a.logFormat != "json" {
		return fmt.Errorf("--log-format must be text or json, not %q", a.logFormat)
	}
	a.log = slog.New(a.logHandler(a.Stderr))
	return nil
}

// logHandler follows the flags, which openLog has checked.
func (a *app) logHandler(w io.Writer) slog.Handler {
	var level slog.Level
	_ = level.UnmarshalText([]byte(a.logLevel))
	options := &slog.HandlerOptions{Level: level}
	if a.logFormat == "json" {
		return slog.NewJSONHandler(safeJSON{w}, options)
	}
	return slog.NewTextHandler(w, options) // quotes whatever is not printable
}
