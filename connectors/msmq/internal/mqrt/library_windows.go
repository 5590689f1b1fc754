//go:build amd64 || arm64

package mqrt

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Supported is true where mqrt.dll can be called.
const Supported = true

// library is looked for in System32 alone, and again at each call until it is found.
var library = windows.NewLazySystemDLL("mqrt.dll")

type function struct{ proc *windows.LazyProc }

func newFunction(name string) function { return function{library.NewProc(name)} }

//go:uintptrescapes
func (f function) call(args ...uintptr) error {
	if err := f.proc.Find(); errors.Is(err, windows.ERROR_MOD_NOT_FOUND) {
		return ErrNotInstalled
	} else if err != nil {
		return fmt.Errorf("mqrt.dll: %w", err)
	}
	result, _, _ := syscall.SyscallN(f.proc.Addr(), args...)
	return resultOf(result)
}

// callMethod calls a COM object's method, with zero for each of up to three arguments.
func callMethod(object unsafe.Pointer, method int) error {
	methods := *(**[methodAbort + 1]uintptr)(object)
	result, _, _ := syscall.SyscallN(methods[method], uintptr(object), 0, 0, 0)
	return resultOf(result)
}

// resultOf takes MQ_INFORMATION_* for success, as MSMQ means it.
func resultOf(result uintptr) error {
	if int32(result) < 0 {
		return Code(result)
	}
	return nil
}

// serviceAccount is NT SERVICE\qbridge. Windows derives it from the name, so it can have rights before the service is installed.
const serviceAccount = "S-1-5-80-1695657751-3902195859-616721723-3377775245-1031467796"

// newSecurityDescriptor gives all rights to this process's account, the service's, the system and administrators.
func newSecurityDescriptor(anyoneSends bool) (unsafe.Pointer, error) {
	const allRights, genericWrite, writeMessage = "0xF003F", "0x20024", "0x4"
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, fmt.Errorf("find this process's account: %w", err)
	}
	allow := func(rights, account string) string { return "(A;;" + rights + ";;;" + account + ")" }
	list := "D:" + allow(allRights, user.User.Sid.String()) + allow(allRights, serviceAccount) + allow(allRights, "SY") + allow(allRights, "BA")
	if anyoneSends {
		list += allow(genericWrite, "WD") + allow(writeMessage, "AN")
	}
	descriptor, err := windows.SecurityDescriptorFromString(list)
	return unsafe.Pointer(descriptor), err
}
