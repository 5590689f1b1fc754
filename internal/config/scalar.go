package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
)

var (
	durationType  = reflect.TypeFor[time.Duration]()
	byteSizeType  = reflect.TypeFor[connectors.ByteSize]()
	replyModeType = reflect.TypeFor[replyMode]()
	pathType      = reflect.TypeFor[connectors.Path]()
)

// setScalar converts text to the type of target. An error completes a sentence that
// begins with the value.
func (d *document) setScalar(target reflect.Value, text string, f field) error {
	t := target.Type()
	if t.Kind() == reflect.String {
		text, err := d.parseString(t, text, f.enum)
		if err == nil {
			target.SetString(text)
		}
		return err
	}
	text = strings.TrimSpace(text)
	if text == "" {
		return errors.New("is empty")
	}
	if t.Kind() == reflect.Bool {
		b, err := parseBool(text)
		target.SetBool(b)
		return err
	}
	parse := parseInteger
	switch t {
	case durationType:
		parse = parseDuration
	case byteSizeType:
		parse = parseSize
	}
	switch n, err := parse(text); {
	case err != nil:
		return err
	case target.CanInt() && !target.OverflowInt(n):
		target.SetInt(n)
	case n < 0:
		return errNegative
	case target.CanUint() && !target.OverflowUint(uint64(n)):
		target.SetUint(uint64(n))
	default:
		return errTooLarge
	}
	return nil
}

var (
	errNegative = errors.New("cannot be negative")
	errTooLarge = errors.New("is too large")
)

func (d *document) parseString(t reflect.Type, text string, enum []string) (string, error) {
	if on, err := parseBool(strings.TrimSpace(text)); err == nil && t == replyModeType {
		return strconv.FormatBool(on), nil
	}
	switch {
	case len(enum) > 0:
		return parseEnum(text, enum)
	case text == "":
		return "", nil
	case t == pathType:
		return d.resolvePath(text), nil
	case t == guidType:
		id, err := uuid.Parse(strings.Trim(text, "{} "))
		if err != nil {
			return "", errors.New("is not a GUID, such as 7c9e6679-7425-40de-944b-e07fc1f90ae7")
		}
		return id.String(), nil
	default:
		return text, nil
	}
}

// resolvePath makes a path absolute. It leaves symbolic links alone, because where
// they point may change.
func (d *document) resolvePath(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(d.path), path)
	}
	return absolute(path)
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// parseEnum ignores case and how words are separated.
func parseEnum(text string, enum []string) (string, error) {
	for _, choice := range enum {
		if text == choice || strings.EqualFold(separators.Replace(text), separators.Replace(choice)) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("is not a choice%s", Hint(text, enum))
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	default:
		return false, errors.New("is neither true nor false")
	}
}

// parseInteger reads decimal digits, so that the CCSID 037 is 37.
func parseInteger(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, errTooLarge
	case err != nil:
		return 0, errors.New("is not a whole number in plain digits")
	default:
		return n, nil
	}
}

var leadingDays = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// ParseDuration reads a length of time as a setting has it. The error completes a sentence about the text.
func ParseDuration(text string) (time.Duration, error) {
	n, err := parseDuration(text)
	return time.Duration(n), err
}

func parseDuration(text string) (int64, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if parts := leadingDays.FindStringSubmatch(text); parts != nil {
		days, _ := strconv.Atoi(parts[1])
		text = fmt.Sprintf("%dh%s", 24*days, parts[2])
	}
	switch duration, err := time.ParseDuration(text); {
	case err != nil:
		return 0, errors.New("is not a length of time with its unit, such as 500ms, 25s, 5m, 24h or 7d")
	case duration < 0:
		return 0, errNegative
	default:
		return int64(duration), nil
	}
}

func parseSize(text string) (int64, error) {
	// The library drops commas, and so would read 1,5GB as 15GB.
	switch size, err := humanize.ParseBytes(text); {
	case err != nil || strings.Contains(text, ","):
		return 0, errors.New("is not a size, such as 1048576, 512KiB or 1.5GB")
	case size > math.MaxInt64:
		return 0, errTooLarge
	default:
		return int64(size), nil
	}
}
