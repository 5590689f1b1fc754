package metrics

import (
	"bufio"
	"strconv"
	"strings"
	"unicode/utf8"
)

// family is a metric, whose name lacks the prefix.
type family struct{ name, kind, help string }

const (
	prefix = "qbridge_"

	counter, gauge, histogram = "counter", "gauge", "histogram"
)

// exposition writes Prometheus's text format as it goes. The client library would first build and sort
// every series, which for 10,000 pipes takes seconds and hundreds of MiB. A family's samples must come together.
type exposition struct {
	*bufio.Writer // which keeps its first error
	last          *family
}

func (out *exposition) sample(f *family, value float64, labels ...string) {
	out.part(f, "", value, labels...)
}

// part writes a sample whose name has a suffix. The labels come from label, and the sample is left out if one is "".
func (out *exposition) part(f *family, suffix string, value float64, labels ...string) {
	line := out.AvailableBuffer()
	if f != out.last {
		line = append(line, "# HELP "+prefix+f.name+" "+f.help+"\n# TYPE "+prefix+f.name+" "+f.kind+"\n"...)
	}
	line = append(append(append(line, prefix...), f.name...), suffix...)
	separator := byte('{')
	for _, l := range labels {
		if l == "" {
			return
		}
		line, separator = append(append(line, separator), l...), ','
	}
	if len(labels) > 0 {
		line = append(line, '}')
	}
	_, _ = out.Write(append(strconv.AppendFloat(append(line, ' '), value, 'g', -1, 64), '\n'))
	out.last = f
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// label returns "" for a value that is not UTF-8, which would make Prometheus refuse the whole scrape.
func label(name, value string) string {
	if !utf8.ValidString(value) {
		return ""
	}
	return name + `="` + escaper.Replace(value) + `"`
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
