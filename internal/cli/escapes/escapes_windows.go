package escapes

import (
	"os"

	"golang.org/x/sys/windows"
)

// Allow has a console act on escape sequences, which the older one otherwise prints as they are.
func Allow(console *os.File) {
	var mode uint32
	if handle := windows.Handle(console.Fd()); windows.GetConsoleMode(handle, &mode) == nil {
		_ = windows.SetConsoleMode(handle, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) // the oldest cannot
	}
}
