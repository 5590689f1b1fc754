//go:build !unix

package state

// hasAnotherOwner is false where new files inherit their directory's rights.
func hasAnotherOwner(string) bool { return false }
