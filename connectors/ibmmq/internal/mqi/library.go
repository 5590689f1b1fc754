// Package mqi calls the Message Queue Interface in IBM's own client library, which
// it loads at run time, so that building needs neither cgo nor IBM's SDK.
//
// The structures are laid out as IBM's cmqc.h lays them out for 64-bit processes.
package mqi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"unsafe"
)

// Library holds the addresses of the MQI's calls.
type Library struct {
	connx, disc, open, close, get, put, put1, inq, cmit, back uintptr

	keyStores keyStores
}

// IBM's library is never unloaded: it starts threads of its own.
var (
	loading sync.Mutex
	loaded  = map[string]*Library{}
)

// Load loads the library at path, or from the usual places if path is empty.
func Load(path string) (*Library, error) {
	loading.Lock()
	defer loading.Unlock()
	if library := loaded[path]; library != nil {
		return library, nil
	}
	if unsafe.Sizeof(uintptr(0)) != 8 {
		return nil, errors.New("IBM MQ needs a 64-bit build of qbridge")
	}
	// Otherwise the library replaces signal handlers that Go's runtime depends on.
	if err := os.Setenv("MQS_NO_SYNC_SIGNAL_HANDLING", "true"); err != nil {
		return nil, err
	}
	candidates := []string{path}
	if path == "" {
		candidates = usualPlaces(runtime.GOOS)
	}
	var cause error
	for _, candidate := range candidates {
		handle, err := openLibrary(candidate)
		if err == nil {
			library, err := bind(candidate, handle)
			loaded[path] = library
			return library, err
		}
		// A file that is there and will not load says more than one that is absent.
		if _, absent := os.Stat(candidate); cause == nil || absent == nil {
			cause = err
		}
	}
	return nil, fmt.Errorf("IBM MQ's client library cannot be loaded: install the IBM MQ client "+
		"(the redistributable client will do), and set library to its %s if it is not in the usual place: %w", libraryName(runtime.GOOS), cause)
}

func libraryName(system string) string {
	switch system {
	case "windows":
		return "mqm.dll"
	case "darwin":
		return "libmqm_r.dylib"
	default:
		return "libmqm_r.so"
	}
}

func usualPlaces(system string) []string {
	name, root, directory := libraryName(system), "/opt/mqm", "lib64"
	places := []string{name}
	if system == "windows" {
		root, directory = `C:\Program Files\IBM\MQ`, "bin64"
		// setmqenv puts the client on PATH, which openLibrary does not search.
		for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
			if filepath.IsAbs(dir) {
				places = append(places, filepath.Join(dir, name))
			}
		}
	}
	if chosen := os.Getenv("MQ_INSTALLATION_PATH"); chosen != "" {
		places = append([]string{filepath.Join(chosen, directory, name)}, places...)
	}
	return append(places, filepath.Join(root, directory, name))
}

func bind(path string, handle uintptr) (*Library, error) {
	l := &Library{keyStores: keyStores{users: map[string]int{}}}
	for _, call := range []struct {
		name    string
		address *uintptr
	}{
		{"MQCONNX", &l.connx}, {"MQDISC", &l.disc}, {"MQOPEN", &l.open}, {"MQCLOSE", &l.close}, {"MQGET", &l.get},
		{"MQPUT", &l.put}, {"MQPUT1", &l.put1}, {"MQINQ", &l.inq}, {"MQCMIT", &l.cmit}, {"MQBACK", &l.back},
	} {
		var err error
		if *call.address, err = findSymbol(handle, call.name); err != nil {
			return nil, fmt.Errorf("%s is not IBM MQ's client library: it has no %s", path, call.name)
		}
	}
	return l, nil
}
