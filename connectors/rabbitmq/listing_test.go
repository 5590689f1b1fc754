package rabbitmq

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"reflect"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestASweepAsksSinglyOnlyAboutQueuesInUse(t *testing.T) {
	v, bridge := connect(t)
	names, queues := []string{"full", "holding", "bridged", "consumed", "changed"}, map[string]*address{}
	for _, name := range names {
		v.Declare(name, nil)
		queues[name] = resolved(t, &address{Queue: name, use: connectors.UseStandIn})
	}
	sink := bridge.sink() // stays open, for its counts
	for _, err := range bridge.try(sink, numbered(queues["full"], 1, 3, 10)...) {
		must(t, err)
	}
	v.Declare(bridge.holdingQueue("holding"), nil) // from its time as a quorum queue
	v.Publish(bridge.holdingQueue("holding"), amqp.Publishing{})
	bridge.source(queues["bridged"])
	_, err := v.Channel().Consume("consumed", "application", false, false, false, false, nil)
	must(t, err)

	api, err := url.Parse(v.ManagementURL)
	must(t, err)
	var mu sync.Mutex
	asked := map[string]int{}
	counting := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/queues/") {
			what := path.Base(r.URL.Path)
			if r.URL.Query().Has("page") {
				what = "the listing"
			}
			mu.Lock()
			asked[what]++
			mu.Unlock()
		}
		httputil.NewSingleHostReverseProxy(api).ServeHTTP(w, r)
	}))
	defer counting.Close()
	command := open(t, &settings{URL: urls(v.URL), ManagementURL: connectors.URL(counting.URL)})

	testbroker.Eventually(t, func() error { // the statistics lag
		mu.Lock()
		clear(asked)
		mu.Unlock()
		sweep := connectors.WithSweep(command.ctx)
		for _, name := range names {
			if name == "changed" {
				bridge.try(sink, text(queues[name], "after the listing"))
			}
			swept, err := command.Examine(sweep, queues[name])
			must(t, err)
			single, err := bridge.Examine(bridge.ctx, queues[name])
			must(t, err)
			if name == "changed" {
				continue
			}
			swept.Counters.Restarted = single.Counters.Restarted
			if *swept.Limits != *single.Limits || !reflect.DeepEqual(swept.Counters, single.Counters) || swept.Bytes != single.Bytes ||
				swept.Consumers != single.Consumers || swept.Ready != single.Ready || name == "full" && swept.Counters.Received != 3 {
				return fmt.Errorf("%s: %+v %+v in a sweep, and %+v %+v alone", name, swept, swept.Counters, single, single.Counters)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if want := map[string]int{"the listing": 1, "consumed": 1, "changed": 1}; !reflect.DeepEqual(asked, want) {
			return fmt.Errorf("it asked for %v, want %v", asked, want)
		}
		return nil
	})
}
