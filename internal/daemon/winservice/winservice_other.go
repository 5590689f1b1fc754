//go:build !windows

package winservice

import "context"

// IsService reports whether the service manager has started this process.
func IsService() bool { return false }

// Run answers the service manager until the program has ended.
func Run(LogFormat, Program) error { return ErrNotWindows }

// Install creates the service.
func Install(*Installation) (warnings []error, err error) { return nil, ErrNotWindows }

// Uninstall stops and removes the service.
func Uninstall(context.Context, string) error { return ErrNotWindows }
