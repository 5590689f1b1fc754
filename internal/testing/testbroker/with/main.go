// Command with runs a command beside one throwaway RabbitMQ and one Kafka, which every test process under it then shares:
//
//	go run ./internal/testing/testbroker/with -- go test ./...
//
// It does not start a node that the environment already names.
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"os/exec"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func main() {
	log.SetFlags(0)
	release := flag.String("release", string(testbroker.RabbitMQ4), "the version of RabbitMQ")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: with [-release VERSION] -- COMMAND [ARGUMENT...]")
	}

	var scope testbroker.Scope
	cmd := exec.Command(flag.Arg(0), flag.Args()[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	kafka := make(chan string)
	go func() { kafka <- testbroker.ShareKafka(&scope) }()
	cmd.Env = append(os.Environ(), testbroker.Share(&scope, testbroker.Release(*release)), <-kafka)
	err := cmd.Run()
	scope.Close()

	var exit *exec.ExitError
	if errors.As(err, &exit) {
		os.Exit(max(1, exit.ExitCode()))
	}
	if err != nil {
		log.Fatal(err)
	}
}
