package winservice

import (
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode/utf16"

	"golang.org/x/sys/windows"
)

// A right is what the service may do, and to what in a folder.
type right struct {
	access      windows.ACCESS_MASK
	inheritance uint32
}

var (
	runFile   = right{windows.FILE_GENERIC_READ | windows.FILE_GENERIC_EXECUTE, windows.NO_INHERITANCE}
	readFiles = right{runFile.access, windows.OBJECT_INHERIT_ACE | windows.NO_PROPAGATE_INHERIT_ACE} // an edit replaces a file
	changeAll = right{runFile.access | windows.FILE_GENERIC_WRITE | windows.DELETE, windows.SUB_CONTAINERS_AND_OBJECTS_INHERIT}
)

// sidOf derives a service's identity from its name, as Windows does.
func sidOf(name string) string {
	text, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(strings.ToUpper(name)))) // the type has a fixed size
	sum, sid := sha1.Sum(text), []byte("S-1-5-80")
	for i := 0; i < len(sum); i += 4 {
		sid = fmt.Appendf(sid, "-%d", binary.LittleEndian.Uint32(sum[i:]))
	}
	return string(sid)
}

// grantState keeps other users out of a directory that is the bridge's alone. It holds messages and the admin
// token, and would inherit that all users may read it.
func grantState(dir, service string, owned bool) error {
	if _, err := os.Stat(dir); !owned && !errors.Is(err, fs.ErrNotExist) {
		return grant(dir, service, changeAll)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	systemAndAdministrators, err := windows.SecurityDescriptorFromString("D:(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)")
	if err != nil {
		return err
	}
	return setRights(dir, systemAndAdministrators, service, changeAll, windows.PROTECTED_DACL_SECURITY_INFORMATION)
}

// grant adds to the rights that a file or folder has.
func grant(path, service string, r right) error {
	present, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	if err != nil {
		return err
	}
	return setRights(path, present, service, r, 0)
}

func setRights(path string, others *windows.SECURITY_DESCRIPTOR, service string, r right, flags windows.SECURITY_INFORMATION) error {
	list, _, err := others.DACL()
	if errors.Is(err, windows.ERROR_OBJECT_NOT_FOUND) || err == nil && list == nil {
		return nil // with no list, everyone has every right
	} else if err != nil {
		return err
	}
	sid, err := windows.StringToSid(sidOf(service))
	if err != nil {
		return err
	}
	list, err = windows.ACLFromEntries([]windows.EXPLICIT_ACCESS{{
		AccessPermissions: r.access, AccessMode: windows.GRANT_ACCESS, Inheritance: r.inheritance,
		Trustee: windows.TRUSTEE{TrusteeForm: windows.TRUSTEE_IS_SID, TrusteeValue: windows.TrusteeValueFromSID(sid)},
	}}, list)
	if err != nil {
		return err
	}
	return windows.SetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION|flags, nil, nil, list, nil)
}
