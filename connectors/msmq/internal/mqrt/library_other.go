//go:build !windows || !(amd64 || arm64)

package mqrt

import "unsafe"

// Supported is true where mqrt.dll can be called.
const Supported = false

type function struct{}

func newFunction(string) function { return function{} }

func (function) call(...uintptr) error { return ErrNotInstalled }

func callMethod(unsafe.Pointer, int) error { return ErrNotInstalled }

func newSecurityDescriptor(bool) (unsafe.Pointer, error) { return nil, ErrNotInstalled }
