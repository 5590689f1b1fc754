package config

import "github.com/qbridge/qbridge/internal/config/yamlnode"

// ReadContact returns a File with only what it takes to reach the running bridge:
// Name, HTTP and State.Dir. It ignores mistakes elsewhere, because an operator's
// shell seldom has the bridge's passwords, and the bridge outlives a bad edit. It
// returns nil if those keys themselves cannot be read.
func ReadContact(path string) *File {
	l := &loader{file: &File{Path: path}}
	main, err := l.read(path)
	if err != nil {
		return nil
	}
	keys := defaultMainKeys
	main.decodeTop(&keys)
	if main.unreadable {
		return nil
	}
	l.readProcess(main, keys)
	keys.State.System = "" // the systems are not read
	l.readState(main, keys.State)
	for _, key := range []string{"name", "http", "state"} {
		if main.isFaulty(yamlnode.Child(main.root, key)) {
			return nil
		}
	}
	return l.file
}

// Names are what a configuration defines.
type Names struct{ Systems, Queues []string }

// ReadNames returns as many names as it can find, whatever is wrong with the
// configuration. A shell that completes a name seldom has the bridge's variables.
func ReadNames(path string) Names {
	l := &loader{file: &File{}}
	main, err := l.read(path)
	if err != nil {
		return Names{}
	}
	l.include(main)
	in := func(section string) (names []string) {
		for _, def := range l.definitions(section, "") {
			names = append(names, def.name())
		}
		return names
	}
	return Names{Systems: in("systems"), Queues: in("queues")}
}
