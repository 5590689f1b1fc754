package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/mapping"
)

// Load reads the file at path and those that it includes. The error is Problems,
// unless path itself cannot be read.
func Load(path string, kinds []connectors.Kind) (*File, error) {
	l, err := loadWith(report{readOnly: true}, path, kinds, nil)
	if err != nil {
		return nil, err
	}
	return l.result()
}

// loader turns documents into a File. It goes on past a mistake, to find the others.
type loader struct {
	report
	overlay   map[string][]byte // by path: what to read instead of the file
	documents []*document       // the main file first
	file      *File

	systems          map[string]*system
	systemNames      []string
	retired          []string
	rules            map[string]definition
	mappings         map[string]*mapping.Mapping
	mappingRevisions map[string]string
	collections      map[string]*collection
	placements       map[string]placement // of every queue, even a faulty one
	topicAddresses   map[string]string    // the topic that has each
}

// definition is a named entry in a section such as "queues".
type definition struct {
	*document
	key, value *yaml.Node
}

func (d definition) name() string { return d.key.Value }

// load returns an error only if the main file cannot be read.
func load(path string, kinds []connectors.Kind, overlay map[string][]byte) (*loader, error) {
	return loadWith(report{}, path, kinds, overlay)
}

func loadWith(r report, path string, kinds []connectors.Kind, overlay map[string][]byte) (*loader, error) {
	l := &loader{
		report: r, overlay: overlay,
		file: &File{
			Path: path, Kinds: kinds, Systems: map[string]System{}, Catalog: &foreignq.Catalog{},
			positions: map[string]Position{}, exchangePositions: map[string]Position{}, own: map[string]ownQueues{},
		},
		systems: map[string]*system{}, rules: map[string]definition{}, mappingRevisions: map[string]string{},
		collections: map[string]*collection{}, placements: map[string]placement{}, topicAddresses: map[string]string{},
	}
	main, err := l.read(path)
	if err != nil {
		return nil, err
	}
	keys := defaultMainKeys
	main.decodeTop(&keys)
	if main.unreadable {
		return l, nil
	}
	l.readProcess(main, keys)
	l.include(main)
	if l.unreadable() {
		return l, nil
	}
	l.readSystems()
	l.setAsideRetired(main, keys.Retired)
	l.readState(main, keys.State)
	l.readMappings()
	l.readCatalog()
	l.readTests()
	return l, nil
}

func (l *loader) unreadable() bool {
	return slices.ContainsFunc(l.documents, func(d *document) bool { return d.unreadable })
}

func (l *loader) result() (*File, error) {
	if err := l.err(); err != nil {
		return nil, err
	}
	l.file.Files, l.file.References = l.files, l.references
	return l.file, nil
}

func (l *loader) read(path string) (*document, error) {
	data, ok := l.overlay[path]
	if !ok {
		var err error
		if data, err = readFile(path); err != nil {
			return nil, err
		}
	}
	d := l.open(path, data)
	l.documents = append(l.documents, d)
	return d, nil
}

// extensionPrefix begins the top-level keys that are left to the user, for anchors.
const extensionPrefix = "x-"

// decodeTop reads a file's top level. It marks the document unreadable if the rest is not worth reading.
func (d *document) decodeTop(keys any, others ...string) {
	if d.unreadable || d.root != nil && !d.isMap(d.root, "the file") || !d.checkVersion() {
		d.unreadable = true
		return
	}
	if d.root != nil {
		known := *d.root
		known.Content = nil
		for key, value := range yamlnode.Entries(d.root) {
			if !strings.HasPrefix(key.Value, extensionPrefix) {
				known.Content = append(known.Content, key, value)
			}
		}
		d.root = &known
	}
	d.decode(d.root, keys, "the file", others...)
}

// checkVersion reports whether this release can read the file. One that names no
// version is of the first.
func (d *document) checkVersion() bool {
	node := yamlnode.Child(d.root, "version")
	if yamlnode.IsNull(node) {
		return true
	}
	version, err := parseInteger(strings.TrimSpace(node.Value))
	switch {
	case err == nil && version > Version || errors.Is(err, errTooLarge):
		d.failf(node, "the file has version %s, and this qbridge reads only version %d; upgrade qbridge", node.Value, Version)
		return false
	case version != Version:
		d.failf(node, "version must be %d", Version)
	}
	return true
}

// definitions returns the entries of a section, from all files. noun is what one is called.
func (l *loader) definitions(section, noun string) []definition {
	var all []definition
	first := map[string]Position{}
	for _, d := range l.documents {
		node := yamlnode.Child(d.root, section)
		if !d.isMap(node, section) {
			continue
		}
		for key, value := range yamlnode.Entries(node) {
			if at, taken := first[key.Value]; taken {
				d.failf(key, "%s %s is defined already, at %s", noun, quote(key.Value), at)
				continue
			}
			first[key.Value] = d.at(key)
			all = append(all, definition{d, key, value})
		}
	}
	return all
}

func (l *loader) readCatalog() {
	queues, topics := l.definitions("queues", "queue"), l.definitions("topics", "topic")
	exchanges := l.definitions("exchanges", "exchange")
	if all := slices.Concat(queues, topics, exchanges); len(all) > MaxQueues {
		excess := all[MaxQueues]
		excess.failf(excess.key, "%s", tooManyQueues)
		return
	}
	for _, name := range l.systemNames {
		if s := l.systems[name]; s.valid {
			l.reserveOwnQueues(s)
		}
	}
	for _, def := range l.definitions("collections", "collection") {
		l.readCollection(def)
	}
	l.readEach(queues, "queue", l.readQueue)
	l.readEach(topics, "topic", l.readTopic)
	l.readEach(exchanges, "exchange", l.readExchange)
	for _, name := range l.systemNames {
		l.systems[name].checkOverlaps()
	}
}

// readEach reads the definitions whose names are valid.
func (l *loader) readEach(definitions []definition, noun string, read func(definitionCheck)) {
	for _, def := range definitions {
		s := definitionCheck{def, noun, nil}
		if err := CheckName(s.name()); err != nil {
			s.failf(s.key, "%s: %v", s, err)
		} else if !l.full() {
			read(s)
		}
	}
}

func (l *loader) readTests() {
	for _, d := range l.documents {
		for _, test := range yamlnode.Items(yamlnode.Child(d.root, "tests")) {
			l.file.Tests = append(l.file.Tests, Fragment{d.path, test})
		}
	}
}

func named(noun, name string) string { return fmt.Sprintf("%s %s", noun, quote(name)) }
