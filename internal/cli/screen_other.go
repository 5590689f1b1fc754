//go:build !windows

package cli

import "os"

func allowEscapes(*os.File) {}
