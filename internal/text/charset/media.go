package charset

import "strings"

// IsText reports whether a content type is text by its media type alone.
func IsText(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	group, format, _ := strings.Cut(strings.ToLower(strings.TrimSpace(media)), "/")
	switch format[strings.LastIndex(format, "+")+1:] {
	case "json", "xml", "yaml", "x-ndjson":
		return true
	default:
		return group == "text"
	}
}
