package config

import "github.com/qbridge/qbridge/internal/config/yamlnode"

// ReadContact returns a File with only what it takes to reach the running bridge:
// Name, HTTP and State.Dir. It ignores mistakes elsewhere, because an operator's
// shell seldom has the bridge's passwords, and the bridge outlives a bad edit. It
// returns nil if those keys themselves cannot be read.
func ReadContact(path string) *File {
	l := &loader{file: &File{Path: path}}
	main, err := l.read(path)
	var keys mainKeys
	if err != nil || !main.decodeTop(&keys) {
		return nil
	}
	l.readProcess(main, keys)
	l.readState(main, stateKeys{Dir: keys.State.Dir, JournalMaxAge: defaultJournalMaxAge, JournalMaxBytes: defaultJournalMaxBytes})
	for _, key := range []string{"name", "http", "state"} {
		if main.isFaulty(yamlnode.Child(main.root, key)) {
			return nil
		}
	}
	return l.file
}
