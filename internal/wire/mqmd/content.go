package mqmd

import (
	"mime"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/internal/text/charset"
)

const (
	textPrefix = "text/plain; charset="
	utf8Text   = textPrefix + "utf-8"

	integerMask         = 0x0F
	integerLittleEndian = 2
)

// ContentType labels text with its character set. Any other format has no type.
func (c Content) ContentType() string {
	switch {
	case c.Format != FormatString:
		return ""
	case c.CCSID == CCSIDUTF8:
		return utf8Text
	case c.CCSID <= 0:
		return "text/plain"
	}
	set, known := charset.ByCCSID(int(c.CCSID))
	switch {
	case !known:
		return textPrefix + "ibm" + strconv.Itoa(int(c.CCSID))
	case set == charset.UTF16BE && c.CCSID != 1201 && c.Encoding&integerMask == integerLittleEndian:
		set = charset.UTF16LE // MQ's UTF-16 follows the order of its integers
	}
	return textPrefix + set.Name()
}

// ContentOf describes a body of the given content type. It also reports whether
// the type names a character set; text that names none is taken for UTF-8.
func ContentOf(contentType string) (c Content, namesCharset bool) {
	c = Content{Encoding: EncodingLittleEndian, CCSID: CCSIDUTF8}
	switch contentType {
	case "":
		return c, false
	case utf8Text:
		c.Format = FormatString
		return c, true
	}
	media, parameters, _ := mime.ParseMediaType(contentType)
	name, namesCharset := parameters["charset"]
	if !namesCharset {
		if charset.IsText(media) {
			c.Format = FormatString
		}
		return c, false
	}
	switch set, known := charset.ByName(name); {
	case set == charset.UTF16LE:
		c.CCSID = CCSIDUTF16
	case set == charset.UTF16BE:
		c.CCSID, c.Encoding = CCSIDUTF16, EncodingBigEndian
	case known:
		c.CCSID = int32(set.CCSID())
	default:
		digits, isIBM := strings.CutPrefix(strings.ToLower(name), "ibm")
		ccsid, err := strconv.ParseUint(digits, 10, 31)
		if !isIBM || err != nil || ccsid == 0 {
			return c, true // as bytes, which no queue manager converts wrongly
		}
		c.CCSID = int32(ccsid)
	}
	c.Format = FormatString
	return c, true
}
