package nats

import (
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/internal/text/clip"
)

const (
	// A protocol line holds a subject and a reply subject in 4,096 bytes.
	maxSubject = 1024
	maxName    = 255
)

func illegalInSubject(r rune) bool {
	return unicode.IsSpace(r) || unicode.IsControl(r) || r == utf8.RuneError
}

// checkSubject accepts wildcards, but no subject that commands the server.
func checkSubject(subject string) error {
	switch {
	case subject == "":
		return errors.New("a subject cannot be empty")
	case len(subject) > maxSubject:
		return fmt.Errorf("a subject has at most %d bytes, not %d", maxSubject, len(subject))
	case strings.ContainsFunc(subject, illegalInSubject):
		return fmt.Errorf("subject %q holds a space, a control character or bytes that are not UTF-8", subject)
	case subject[0] == '$':
		return fmt.Errorf("subject %q begins with $, which is reserved for the server", subject)
	case subject[0] == '.' || subject[len(subject)-1] == '.' || strings.Contains(subject, ".."):
		return fmt.Errorf("subject %q has an empty word", subject)
	case subject == ">":
		return errors.New(`subject ">" would take in the server's own traffic: begin it with a word`)
	case strings.HasPrefix(subject, ">.") || strings.Contains(subject, ".>."):
		return fmt.Errorf(`subject %q has ">" before its end`, subject)
	default:
		return nil
	}
}

// checkLiteral accepts a subject that can be published to.
func checkLiteral(subject string) error {
	if routing.HasWildcard(subject) {
		return fmt.Errorf("subject %q cannot have a wildcard here", clip.Text(subject, maxSubject))
	}
	return checkSubject(subject)
}

// nearestSubject returns a legal subject with no wildcard.
func nearestSubject(name string) string {
	if checkLiteral(name) == nil {
		return name
	}
	words := strings.Split(strings.Map(func(r rune) rune {
		if illegalInSubject(r) || strings.ContainsRune("*>$", r) {
			return '_'
		}
		return r
	}, name), ".")
	for i := range words {
		if words[i] == "" {
			words[i] = "_"
		}
	}
	return strings.TrimSuffix(clip.Text(strings.Join(words, "."), maxSubject), ".")
}

// checkName accepts the name of a stream, a consumer or a domain, or none.
func checkName(name string) error {
	if len(name) > maxName || strings.ContainsAny(name, `.*>/\`) || strings.ContainsFunc(name, illegalInSubject) {
		return fmt.Errorf(`name %q must have at most %d bytes, and no space, ".", "*", ">", "/" or "\"`, name, maxName)
	}
	return nil
}

var wildcardsAsWords = strings.NewReplacer("*", "any", ">", "all")

// nameFor turns a subject into the name of a stream or consumer. Such a name
// becomes a directory on the server, whatever its operating system.
func nameFor(subject string) string {
	const longest = 160
	name := strings.Map(func(r rune) rune {
		if r == '-' || unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return '_'
	}, wildcardsAsWords.Replace(subject))
	if len(name) > longest {
		return clip.Text(name, longest) + checksumOf(subject)
	}
	return name
}

// uniqueNameFor tells apart subjects, such as a.b and a_b, that nameFor does not.
func uniqueNameFor(subject string) string { return nameFor(subject) + checksumOf(subject) }

func checksumOf(text string) string { return fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(text))) }
