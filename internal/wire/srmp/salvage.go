package srmp

import (
	"html"
	"regexp"
)

// maxSalvaged is how far into an entity its envelope's header is looked for.
const maxSalvaged = 64 << 10

var (
	headerEnd   = regexp.MustCompile(`</(?:[\w.-]+:)?Header\s*>`)
	streamEntry = regexp.MustCompile(`(?s)<(?:[\w.-]+:)?[Ss]tream[\s>].*?</(?:[\w.-]+:)?[Ss]tream\s*>`)
	startTag    = regexp.MustCompile(`<(?:[\w.-]+:)?(\w+)(?:\s[^<>]*)?/?>([^<]*)`)

	// The paths of the elements that are salvaged, by their names.
	headerPaths = map[string]string{"to": "path/to", "id": "path/id", "DeadLetter": "Msmq/DeadLetter"}
	streamPaths = map[string]string{
		"streamId": "Stream/streamId", "current": "Stream/current", "previous": "Stream/previous", "sendReceiptsTo": "Stream/start/sendReceiptsTo",
	}
)

// Salvage finds, in an entity that Parse refuses, what a receiver needs to acknowledge a transactional
// message. It returns nil for any other message, and where that is damaged too.
func Salvage(entity []byte) *Message {
	end := headerEnd.FindIndex(entity[:min(len(entity), maxSalvaged)])
	if end == nil {
		return nil
	}
	header := entity[:end[0]]
	p := parser{m: Message{ID: Anonymous, Stream: new(Stream)}, hasMSMQ: true}
	if !p.salvage(header, headerPaths) || !p.salvage(streamEntry.Find(header), streamPaths) {
		return nil
	}
	m, _ := p.finish() // nil if something is missing
	return m
}

// salvage stores the first element of each name, and reports false if one cannot be read.
func (p *parser) salvage(xml []byte, paths map[string]string) bool {
	stored := map[string]bool{"": true}
	for _, element := range startTag.FindAllSubmatch(xml, -1) {
		path := paths[string(element[1])]
		if !stored[path] && setters[path](p, text(html.UnescapeString(string(element[2])))) != nil {
			return false
		}
		stored[path] = true
	}
	return true
}
