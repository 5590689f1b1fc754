// Package ops holds what the operations in its folders share.
//
// An operation is one function. It takes an Env and plain arguments, returns plain results and
// prints nothing, so that a command and the admin API can both call it.
package ops

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

// Timeout bounds one exchange with a broker, where the user has given no limit.
const Timeout = 30 * time.Second

// ErrUsage is the class of an error in the arguments, such as a name that the configuration lacks.
var ErrUsage = errors.New("bad usage")

// Usagef returns an error of the class ErrUsage.
func Usagef(format string, args ...any) error { return connectors.Mark(ErrUsage, format, args...) }

// Close closes a Source or Sink, even after the operation's context has ended.
func Close(c interface{ Close(context.Context) error }) error {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	return c.Close(ctx)
}

// OpenSink opens a Sink under a random pipe name, which keeps it apart from the bridge's pipes and from other commands.
func OpenSink(ctx context.Context, system connectors.System, window int) (connectors.Sink, error) {
	return system.OpenSink(ctx, connectors.SinkOptions{Pipe: uuid.NewString()[:8], Window: window})
}

// EachSystem calls work for each system's places, all at once, and returns the results in the order of the systems' names.
func EachSystem[T any](places []bridge.Place, work func(system string, places []bridge.Place) []T) []T {
	bySystem := map[string][]bridge.Place{}
	for _, place := range places {
		bySystem[place.System] = append(bySystem[place.System], place)
	}
	names := slices.Sorted(maps.Keys(bySystem))
	return slices.Concat(Gather(names, len(names), func(name string) []T { return work(name, bySystem[name]) })...)
}

// Gather works on so many items at once, since most of the work is waiting for brokers. The results are in the items' order.
func Gather[T, Result any](items []T, atOnce int, work func(T) Result) []Result {
	results := make([]Result, len(items))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, item := range items {
		group.Go(func() error {
			results[i] = work(item)
			return nil
		})
	}
	_ = group.Wait() // a failure is a result
	return results
}

// Reach returns an error if a system is down or refuses the login. It asks about the last and the first of the
// system's places, since a missing right or a failure may concern only one queue.
func Reach(ctx context.Context, system connectors.System, places []bridge.Place) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var first error
	for _, place := range []bridge.Place{places[len(places)-1], places[0]} {
		_, err := connectors.Inspect(ctx, system, place.Address)
		answered := !connectors.InDoubt(err) && !errors.Is(err, connectors.ErrDenied)
		if answered || errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// MatchGlob is path.Match, except that a slash is a character like any other.
func MatchGlob(glob, name string) (bool, error) {
	plain := strings.NewReplacer("/", "\x00").Replace
	return path.Match(plain(glob), plain(name))
}
