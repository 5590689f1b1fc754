package edit

import (
	"strings"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// Exchange is an exchange to be written into a file.
type Exchange struct {
	Name, Type string
	Addresses  message.Fields // as in Entry
	Bindings   []foreignq.Binding
}

// Lines returns the exchange in block style, with its keys indented by step.
func (e Exchange) Lines(step int) []string {
	style, indent := notation{}, strings.Repeat(" ", step)
	lines := []string{style.key(e.Name) + ":", indent + "type: " + style.text(e.Type), indent + "addresses: " + FlowMap(e.Addresses)}
	if len(e.Bindings) > 0 {
		lines = append(lines, indent+"bindings:")
	}
	for _, b := range e.Bindings {
		line := indent + indent + style.key(b.Queue) + ":"
		if len(b.Keys) == 1 {
			line += " " + style.text(b.Keys[0])
		} else if len(b.Keys) > 1 {
			line += " " + style.value(listOf(b.Keys))
		}
		lines = append(lines, line)
	}
	return lines
}
