// Command bench measures the built binary on private brokers, side by side with other bridges, and prints Markdown.
// It fails if a message is lost, damaged or out of order; a missed target is only reported. It needs Linux's /proc.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

type scenario struct {
	name   string
	run    func(*rig)
	drains bool // it races contenders, which a baseline joins
}

var scenarios = []scenario{
	{"to-jetstream", toJetStream, true},
	{"to-rabbitmq", toRabbitMQ, true},
	{"shovel", betweenQueues, true},
	{"streams", betweenStreams, true},
	{"sync", intoSyncingServer, true},
	{"kafka-rabbitmq", kafkaAndRabbitMQ, true},
	{"kafka-jetstream", kafkaAndJetStream, true},
	{"quorum", withQuorumQueues, true},
	{"alone", againstRabbitMQAlone, false},
	{"instances", twoInstances, false},
	{"latency", latency, false},
	{"flood", flood, false},
	{"window-1", againstOneAtATime, true},
	{"backlog", longBacklog, true},
	{"large", largeMessages, true},
	{"budget", manyPipesFlooded, false},
	{"oversize", oversizeMessages, false},
	{"dead", deadLetters, false},
	{"requests", requests, false},
	{"curve", curve, false},
	{"check", checkTime, false},
	{"check-large", checkLargeFiles, false},
	{"idle", idleQueues, false}, // these are last, because RabbitMQ is busy for a while after them
	{"scale", manyQueues, false},
}

// options size a run.
type options struct {
	messages int // in an ordinary backlog; other counts are multiples of it
	rounds   int
	queues   int           // that are idle; other counts are multiples of it
	span     time.Duration // of a latency measurement; other times are multiples of it
	qbridge  string
	baseline string
	bento    string
	camel    bool
	plot     string
	verbose  bool
}

func main() {
	log.SetFlags(0)
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	o := options{bento: os.Getenv("BENTO")}
	only := flag.String("run", strings.Join(names, ","), "the `scenarios` to run")
	flag.IntVar(&o.messages, "messages", 25_000, "messages in an ordinary backlog")
	flag.IntVar(&o.rounds, "rounds", 5, "how often each contender takes its turn")
	flag.IntVar(&o.queues, "queues", 1000, "idle queues")
	flag.DurationVar(&o.span, "span", time.Second, "how long a latency measurement lasts")
	flag.StringVar(&o.qbridge, "qbridge", "", "a `binary` to measure (default: build this tree's)")
	flag.StringVar(&o.baseline, "baseline", "", "an earlier `binary` that takes turns with it, to show what a change costs")
	flag.BoolVar(&o.camel, "camel", true, "race Apache Camel between Kafka and RabbitMQ")
	flag.StringVar(&o.plot, "plot", "", "the SVG `file` for the curve of window and linger")
	flag.BoolVar(&o.verbose, "v", false, "log each measurement")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			log.Fatalf("there is no scenario %q; choose among %s", name, strings.Join(names, ", "))
		}
	}
	if o.messages < 100 || o.rounds < 1 || o.queues < 10 || o.span < 10*time.Millisecond {
		log.Fatal("the least that can be measured is -messages 100 -rounds 1 -queues 10 -span 10ms")
	}
	if runtime.GOOS != "linux" {
		log.Fatal("the benchmark reads CPU time and memory from Linux's /proc")
	}

	var scope testbroker.Scope
	defer scope.Close()
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() { scope.Fatalf("%v", <-interrupted) }()

	b := newBench(&scope, o, os.Stdout)
	node := testbroker.StartRabbitMQ(&scope, testbroker.RabbitOptions{
		Plugins: []string{"rabbitmq_shovel"}, Schedulers: runtime.NumCPU(), Config: []string{"max_message_size = 134217728"},
	})
	b.newVHost, b.rabbitPID, b.hasShovel = node.NewVHost, node.PID(), true
	b.startKafka = func(t testbroker.TB) (*testbroker.Kafka, int) {
		node := testbroker.StartKafka(t, testbroker.KafkaOptions{FullJVM: true})
		return node.Kafka, node.PID()
	}
	fmt.Printf("%s\n", describeMachine(node.Version()))
	b.run(scenario{name: "warm-up", run: warmUp})
	for _, s := range scenarios {
		if slices.Contains(chosen, s.name) {
			started := time.Now()
			b.run(s)
			if o.baseline != "" && !s.drains {
				fmt.Printf("\n## %s, with the baseline\n", s.name)
				b.report.prefix = "Baseline: "
				b.withBaseline(func() { b.run(s) })
				b.report.prefix = ""
			}
			log.Printf("%s took %v", s.name, time.Since(started).Round(time.Second))
		}
	}
	b.report.printTargets()
}
