//go:build !windows

package escapes

import "os"

// Allow has nothing to do outside Windows.
func Allow(*os.File) {}
