package message

import "slices"

// Unpack restores to m what Pack put in an extension. m is the message as it was
// read, body included, and without HeaderExtension among its headers. An
// extension that cannot be read, or that belongs to another body, is ignored.
// Where an application changed or removed a plain value, its change stands.
func Unpack(m *Message, text string) {
	if text == "" {
		return
	}
	ext, sum, ok := decodeExtension(text)
	if !ok || sum != sumOf(m.Body) {
		return
	}
	settled := neverCarried
	for _, c := range ext.properties {
		if c.property&settled != 0 {
			continue
		}
		settled |= c.property
		if c.guarded && c.guard != guardOf(m.Property(c.property)) {
			continue
		}
		m.SetProperty(c.property, c.value)
		if c.property == PropertyUser {
			m.carriedUser = m.User
		}
	}
	if len(ext.headers) > 0 {
		m.Headers = restoreHeaders(m.Headers, ext.headers)
	}
	if len(ext.native) > 0 {
		_, carried := ext.native.ByName()
		m.Native = append(slices.DeleteFunc(m.Native, func(f Field) bool { return carried[f.Name] != nil }), ext.native...)
	}
}

func restoreHeaders(read Fields, carried []carriedHeader) Fields {
	_, plain := read.ByName()
	guards := map[string]uint32{} // so that many entries cannot each have one long header summed
	untouched := func(h carriedHeader) bool {
		shown, present := plain[h.shownAs]
		if !h.shown || !present {
			return !h.shown
		}
		if _, summed := guards[h.shownAs]; !summed {
			guards[h.shownAs] = guardOf(shown...)
		}
		return guards[h.shownAs] == h.guard
	}
	standsIn := map[string]bool{}
	for _, h := range carried {
		if h.shown && untouched(h) {
			standsIn[h.shownAs] = true
		}
	}
	var restored Fields
	for _, h := range carried {
		_, present := plain[h.name]
		setByApplication := present && !standsIn[h.name]
		if untouched(h) && !setByApplication && h.name != HeaderExtension {
			restored = appendValues(restored, h.name, h.values)
		}
	}
	return append(slices.DeleteFunc(read, func(f Field) bool { return standsIn[f.Name] }), restored...)
}

// Carried lists what rides in an extension, by the names that rules use:
// "label", "headers.x-death", "ibmmq.Feedback".
func Carried(text string) []string {
	ext, _, _ := decodeExtension(text)
	var names []string
	for _, c := range ext.properties {
		if c.value.kind != KindNull {
			names = append(names, c.property.String())
		}
	}
	for _, h := range ext.headers {
		names = append(names, "headers."+h.name)
	}
	native, _ := ext.native.ByName()
	return append(names, native...)
}
