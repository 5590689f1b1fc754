package charset_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/text/charset"
)

func named(t *testing.T, name string) *charset.Charset {
	t.Helper()
	c, ok := charset.ByName(name)
	if !ok {
		t.Fatalf("no character set %q", name)
	}
	return c
}

func TestKnownBytes(t *testing.T) {
	for _, tc := range []struct {
		ccsid            int
		name, text, data string
	}{
		{1208, "UTF8", "ё", "\xd1\x91"},
		{1200, "UTF-16BE", "é😀", "\x00\xe9\xd8\x3d\xde\x00"},
		{1202, "utf_16le", "é😀", "\xe9\x00\x3d\xd8\x00\xde"},
		{1204, "utf-16", "é", "\xfe\xff\x00\xe9"},
		{819, "latin1", "é", "\xe9"},
		{437, "cp437", "é¢", "\x82\x9b"},
		{850, "IBM-850", "éø", "\x82\x9b"},
		{1252, "Cp1252", "€", "\x80"},
		{37, "IBM037", "ABC[!", "\xc1\xc2\xc3\xba\x5a"},
		{500, "500", "ABC[!", "\xc1\xc2\xc3\x4a\x4f"},
		{1047, "ibm-1047", "[^", "\xad\x5f"},
		{1140, "ibm1140", "€[", "\x9f\xba"},
		{1148, "IBM01148", "€[", "\x9f\x4a"},
		{273, "cp273", "Äß", "\x4a\xa1"},
	} {
		c := named(t, tc.name)
		if other, _ := charset.ByCCSID(tc.ccsid); other != c || c.CCSID() != tc.ccsid {
			t.Errorf("%s is CCSID %d, want %d", tc.name, c.CCSID(), tc.ccsid)
		}
		if got, err := c.Encode([]byte(tc.text)); err != nil || string(got) != tc.data {
			t.Errorf("%s: Encode(%q) = %x, %v; want %x", tc.name, tc.text, got, err, tc.data)
		}
		if got, err := c.Decode([]byte(tc.data)); err != nil || string(got) != tc.text {
			t.Errorf("%s: Decode(%x) = %q, %v; want %q", tc.name, tc.data, got, err, tc.text)
		}
	}
}

func TestUTF16ObeysItsMark(t *testing.T) {
	if got, err := charset.UTF16.Decode([]byte("\xff\xfe\xe9\x00")); err != nil || string(got) != "é" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestEveryDefinedByteComesBack(t *testing.T) {
	for _, name := range charset.Names() {
		c := named(t, name)
		for b := range 256 {
			text, err := c.Decode([]byte{byte(b)})
			if err != nil {
				continue
			}
			if got, err := c.Encode(text); err != nil || !bytes.Equal(got, []byte{byte(b)}) {
				t.Errorf("%s: byte %#x came back as %x, %v", name, b, got, err)
			}
		}
	}
}

func TestNothingIsSubstituted(t *testing.T) {
	for _, tc := range []struct{ from, to, data, want string }{
		{"utf-8", "latin1", "aё", "iso-8859-1 has no character U+0451"},
		{"utf-8", "ibm037", "€", "ibm037 has no character U+20AC"},
		{"utf-8", "ascii", "\ufffd", "us-ascii has no character U+FFFD"},
		{"utf-8", "utf-8", "ab\xff", "byte 0xff at offset 2 is not valid utf-8"},
		{"ascii", "utf-8", "\xe9", "offset 0 is not valid us-ascii"},
		{"cp1252", "utf-8", "a\x81", "offset 1"},
		{"utf-16be", "utf-8", "\x00a\x00", "offset 2"},
		{"utf-16be", "utf-8", "\xd8\x3d\x00a", "offset 0"},
		{"utf-16be", "utf-8", "\xd8\x3d", "offset 0"},
	} {
		_, err := charset.Convert([]byte(tc.data), named(t, tc.from), named(t, tc.to))
		if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%x from %s to %s: got %v, want %q", tc.data, tc.from, tc.to, err, tc.want)
		}
	}
}

func TestUnknown(t *testing.T) {
	if _, ok := charset.ByName("klingon"); ok {
		t.Error("found an unknown name")
	}
	if _, ok := charset.ByCCSID(0); ok {
		t.Error("found CCSID 0")
	}
}
