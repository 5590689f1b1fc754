package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// ErrReadOnly means that a file cannot be replaced. Edit.Diff shows what to do by hand.
var ErrReadOnly = errors.New("the file is read-only")

// Write replaces each changed file atomically, behind any symbolic link and with
// the same mode and owner. It replaces none unless it could prepare all. If someone
// has changed the files meanwhile, it makes the edit anew on what they wrote.
func (e *Edit) Write() error {
	if e.Empty() {
		return nil
	}
	unlock := lockDirectory(filepath.Dir(realPath(e.File.Path)))
	defer unlock()
	if slices.ContainsFunc(e.read, (*document).isStale) {
		fresh, err := e.again()
		if err != nil {
			return err
		}
		*e = *fresh
	}

	drafts := make([]string, len(e.changes))
	for i, c := range e.changes {
		draft, err := writeDraft(realPath(c.before.path), c.after.data)
		if err != nil {
			return explainWrite(c.before.path, err)
		}
		defer os.Remove(draft)
		drafts[i] = draft
	}
	for i, c := range e.changes {
		if err := replaceFile(drafts[i], realPath(c.before.path)); err != nil {
			return explainWrite(c.before.path, err)
		}
		syncDirectory(filepath.Dir(drafts[i]))
	}
	return nil
}

func (d *document) isStale() bool {
	data, err := readFile(d.path)
	return err != nil || !bytes.Equal(data, d.data)
}

// writeDraft writes a hidden file that can take the place of the one at path.
func writeDraft(path string, data []byte) (string, error) {
	const writable = 0o222
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	// A rename would ignore the file's own permissions, and root ignores any.
	if info.Mode().Perm()&writable == 0 || !info.Mode().IsRegular() || !mayWrite(path) {
		return "", fs.ErrPermission
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return "", err
	}
	_, err = draft.Write(data)
	err = errors.Join(err, copyOwner(draft, info), draft.Chmod(info.Mode()), draft.Sync(), draft.Close())
	if err != nil {
		return "", errors.Join(err, os.Remove(draft.Name()))
	}
	return draft.Name(), nil
}

func explainWrite(path string, err error) error {
	// A file that is mounted by itself, as into a container, is "busy".
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EBUSY) {
		err = ErrReadOnly
	}
	return fmt.Errorf("%s: %w", path, err)
}

// syncDirectory makes a rename durable, where the system has a way to.
func syncDirectory(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}

// Undo puts back the files as they were before Write, unless someone has changed them since.
func (e *Edit) Undo() error {
	back := Edit{File: e.File, again: func() (*Edit, error) { return nil, errors.New("the files have changed meanwhile") }}
	for _, c := range e.changes {
		back.read, back.changes = append(back.read, c.after), append(back.changes, change{c.after, c.before})
	}
	return back.Write()
}
