package config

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
