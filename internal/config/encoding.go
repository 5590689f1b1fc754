package config

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// storage is the way in which a file's text is stored.
type storage struct {
	mark  string            // the byte order mark, if any
	codec encoding.Encoding // nil for UTF-8
}

var (
	utf16LE = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	utf16BE = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)

	markedStorages = []storage{
		{"\xEF\xBB\xBF", nil},
		{"\xFF\xFE\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
		{"\x00\x00\xFE\xFF", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
		{"\xFF\xFE", utf16LE},
		{"\xFE\xFF", utf16BE},
	}
)

func detectStorage(data []byte) storage {
	for _, s := range markedStorages {
		if bytes.HasPrefix(data, []byte(s.mark)) {
			return s
		}
	}
	// A YAML file begins with an ASCII character, half of which is zero in UTF-16.
	switch {
	case len(data) >= 2 && data[0] != 0 && data[1] == 0:
		return storage{codec: utf16LE}
	case len(data) >= 2 && data[0] == 0 && data[1] != 0:
		return storage{codec: utf16BE}
	default:
		return storage{}
	}
}

func (s storage) decode(data []byte) (string, error) {
	if s.codec == nil {
		return string(data[len(s.mark):]), nil
	}
	text, err := s.codec.NewDecoder().Bytes(data[len(s.mark):])
	// The decoder replaces what it cannot read, which must not pass in silence.
	if again, _ := s.encode(string(text)); err != nil || !bytes.Equal(again, data) {
		return "", errors.New("the file begins like UTF-16 or UTF-32 but does not go on so; save it as UTF-8")
	}
	return string(text), nil
}

func (s storage) encode(text string) ([]byte, error) {
	if s.codec == nil {
		return []byte(s.mark + text), nil
	}
	data, err := s.codec.NewEncoder().String(text)
	return []byte(s.mark + data), err
}
