package message

import (
	"fmt"
	"slices"
)

// Shape says what a system can hold. Each function answers one question: if this
// is written there, what will the same connector read back, before Unpack? Pack
// puts every difference in the extension, so a connector may lose whatever it
// must, as long as its Shape says so. A nil function means that all is kept.
type Shape struct {
	// Properties returns them as they will be read back: cut, clamped, cleared
	// or defaulted. ReplyTo and ExpiresAt are never carried in the extension.
	Properties func(Properties) Properties

	// Stamped are the properties that the system overwrites with values which
	// cannot be foreseen.
	Stamped Property

	// Header returns a header as it will be read back: under an inert name, or as
	// text, for example. With false, the header rides in the extension alone.
	// The name that it returns must depend only on the name that it is given.
	Header func(Field) (Field, bool)

	// KeepsText is an optional shortcut past Header. It may report true only for
	// a text header that Header would return as it is.
	KeepsText func(name, text string) bool

	// Repeats is true if a name can occur more than once. Otherwise native
	// readers see the first value.
	Repeats bool

	// Native reports whether the system has a place for a native field. Nil
	// means that it has none.
	Native func(Field) bool
}

// Packed is a message in a form that one system can hold exactly.
type Packed struct {
	Properties
	Headers Fields // may share memory with the message: do not change it
	Native  Fields

	// Extension is ASCII text for the connector to carry beside the message,
	// usually as HeaderExtension. It is empty if nothing needs it.
	Extension string
}

// Pack fits m to a system's shape. It fails only on values nested too deeply.
func Pack(m *Message, shape *Shape) (Packed, error) {
	for _, fields := range [...]Fields{m.Headers, m.Native} {
		for i := range fields {
			if fields[i].Value.deeperThan(MaxDepth) {
				return Packed{}, fmt.Errorf("%q nests more than %d arrays and tables", fields[i].Name, MaxDepth)
			}
		}
	}
	var ext extension
	packed := Packed{Properties: m.Properties, Headers: m.Headers}
	if !shape.holdsAll(m.Headers) {
		packed.Headers, ext.headers = shape.fitHeaders(m.Headers)
	}
	for _, f := range m.Native {
		if shape.Native != nil && shape.Native(f) {
			packed.Native = append(packed.Native, f)
		} else {
			ext.native = append(ext.native, f)
		}
	}
	if shape.Properties != nil {
		packed.Properties = shape.Properties(m.Properties)
	}
	if packed.Properties != m.Properties || shape.Stamped != 0 {
		ext.properties = changedProperties(&m.Properties, &packed.Properties, shape.Stamped)
	}
	if ext.needed() {
		packed.Extension = ext.encode(m.Body)
	}
	return packed, nil
}

func (s *Shape) fit(f Field) (Field, bool) {
	switch {
	case f.Name == HeaderExtension:
		return f, false
	case s.Header == nil:
		return f, true
	default:
		return s.Header(f)
	}
}

func (s *Shape) holdsAll(headers Fields) bool {
	for i := range headers { // not through fit, since each call copies the field twice
		f := &headers[i]
		if f.Name == HeaderExtension {
			return false
		}
		if s.Header == nil || s.KeepsText != nil && f.Value.kind == KindString && s.KeepsText(f.Name, f.Value.str) {
			continue
		}
		if plain, ok := s.Header(*f); !ok || plain.Name != f.Name || !plain.Value.Equal(f.Value) {
			return false
		}
	}
	return s.Repeats || !headers.hasRepeats()
}

func (s *Shape) fitHeaders(headers Fields) (plain Fields, carried []carriedHeader) {
	names, values := headers.ByName()
	renamed := map[string]bool{}
	for _, name := range names {
		if name == HeaderExtension {
			continue
		}
		shownAs, shown := s.fitValues(name, values[name])
		if shownAs == name && slices.EqualFunc(shown, values[name], Value.Equal) {
			plain = appendValues(plain, name, shown)
			continue
		}
		h := carriedHeader{name: name, values: values[name]}
		// A new name never displaces a header that has it already.
		_, taken := values[shownAs]
		if len(shown) > 0 && (shownAs == name || !taken && !renamed[shownAs]) {
			renamed[shownAs] = true
			h.shown, h.shownAs, h.guard = true, shownAs, guardOf(shown...)
			plain = appendValues(plain, shownAs, shown)
		}
		carried = append(carried, h)
	}
	return plain, carried
}

func (s *Shape) fitValues(name string, values []Value) (shownAs string, shown []Value) {
	for _, v := range values {
		if f, ok := s.fit(Field{name, v}); ok && (s.Repeats || len(shown) == 0) {
			shownAs, shown = f.Name, append(shown, f.Value)
		}
	}
	return shownAs, shown
}

func appendValues(fs Fields, name string, values []Value) Fields {
	for _, v := range values {
		fs.Add(name, v)
	}
	return fs
}

// neverCarried are the properties that never go into the extension, so their native values always count.
const neverCarried = PropertyReplyTo | PropertyExpiresAt

func changedProperties(want, plain *Properties, stamped Property) (carried []carriedProperty) {
	for i := range propertyNames {
		p := Property(1 << i)
		if p&neverCarried != 0 || p&stamped == 0 && want.sameAs(plain, p) {
			continue
		}
		c := carriedProperty{property: p, value: want.Property(p)}
		if p&stamped == 0 {
			c.guarded, c.guard = true, guardOf(plain.Property(p))
		}
		carried = append(carried, c)
	}
	return carried
}

// sameAs reports whether both have the same value of p, without building the values.
func (ps *Properties) sameAs(other *Properties, p Property) bool {
	if text := ps.text(p); text != nil {
		return *text == *other.text(p)
	}
	if at := ps.time(p); at != nil {
		return at.Equal(*other.time(p))
	}
	if p == PropertyPersistent {
		return ps.Persistent == other.Persistent
	}
	return ps.HasPriority == other.HasPriority && (!ps.HasPriority || ps.Priority == other.Priority)
}
