package admin

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
)

// TokenPath is where the bridge keeps the token that it generates.
func TokenPath(file *config.File) string { return filepath.Join(file.State.Dir, "admin-token") }

// ReadToken returns the token that a bridge with this configuration expects.
func ReadToken(file *config.File) (connectors.Secret, error) {
	if file.HTTP.Token != "" {
		return file.HTTP.Token, nil
	}
	text, err := os.ReadFile(TokenPath(file))
	if err != nil {
		return "", err
	}
	text = bytes.TrimSpace(text)
	if len(text) == 0 {
		return "", fmt.Errorf("%s is empty", TokenPath(file))
	}
	return connectors.Secret(text), nil
}

// EnsureToken is ReadToken that first generates the token if there is none.
func EnsureToken(file *config.File) (connectors.Secret, error) {
	token, err := ReadToken(file)
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	if err := generateToken(TokenPath(file)); err != nil {
		return "", err
	}
	return ReadToken(file)
}

// generateToken makes the file appear whole. Of two instances that start at once, the first decides for both.
func generateToken(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".token-") // mode 0600
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = fmt.Fprintln(draft, rand.Text())
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return os.Rename(draft.Name(), path) // some file systems have no links
}
