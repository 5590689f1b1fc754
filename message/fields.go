package message

import (
	"slices"
	"strings"
)

// Field is a named value.
type Field struct {
	Name  string
	Value Value
}

// Fields is a list in which a name may repeat. Names are case-sensitive.
type Fields []Field

// Get returns the first value under name.
func (fs Fields) Get(name string) (Value, bool) {
	for i := range fs {
		if fs[i].Name == name {
			return fs[i].Value, true
		}
	}
	return Value{}, false
}

// Text returns the first value under name as plain text, or "".
func (fs Fields) Text(name string) string {
	v, _ := fs.Get(name)
	return v.Text()
}

// Add appends a value, keeping any others under name.
func (fs *Fields) Add(name string, v Value) {
	*fs = append(*fs, Field{name, v})
}

// Set makes v the only value under name.
func (fs *Fields) Set(name string, v Value) {
	fs.Delete(name)
	fs.Add(name, v)
}

// Delete removes every value under name.
func (fs *Fields) Delete(name string) {
	if _, ok := fs.Get(name); ok {
		*fs = slices.DeleteFunc(*fs, func(f Field) bool { return f.Name == name })
	}
}

// Sorted returns a copy ordered by name. Repeats keep their order.
func (fs Fields) Sorted() Fields {
	sorted := slices.Clone(fs)
	slices.SortStableFunc(sorted, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	return sorted
}

// ByName groups the values, and lists the names in order of first appearance.
func (fs Fields) ByName() ([]string, map[string][]Value) {
	names := make([]string, 0, len(fs))
	values := make(map[string][]Value, len(fs))
	for _, f := range fs {
		if _, seen := values[f.Name]; !seen {
			names = append(names, f.Name)
		}
		values[f.Name] = append(values[f.Name], f.Value)
	}
	return names, values
}

func (fs Fields) hasRepeats() bool {
	const tooManyToCompare = 24
	if len(fs) > tooManyToCompare {
		names, _ := fs.ByName()
		return len(names) < len(fs)
	}
	for i := range fs {
		if _, seen := fs[:i].Get(fs[i].Name); seen {
			return true
		}
	}
	return false
}

func (fs Fields) size() int {
	const perField = 16
	n := 0
	for i := range fs {
		n += perField + len(fs[i].Name) + len(fs[i].Value.str) + fs[i].Value.Fields().size()
	}
	return n
}

// FieldSpec declares a field that only one system has, so that rules can use it.
type FieldSpec struct {
	Name string // with the system's kind in front: "nats.subject"
	Kind Kind   // KindNull if it can be of any kind
	Role Role
}

// Role says where a system's own field lives in a Message.
type Role uint8

// The roles.
const (
	RoleNative  Role = iota // in Native; rules read and set it
	RoleArrival             // in Arrival; rules only read it
	RoleRoute               // read from Arrival; setting it sets Route, when that system is the destination
)
