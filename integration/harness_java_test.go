package integration

import (
	"encoding/json"
	"os/exec"
	"testing"
)

// javaProgram answers each line of JSON on its input with one on its output.
type javaProgram struct {
	commands *json.Encoder
	results  *json.Decoder
	log      sharedText
}

func startJavaProgram(t *testing.T, argv ...string) *javaProgram {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	in, err := cmd.StdinPipe()
	noError(t, err)
	out, err := cmd.StdoutPipe()
	noError(t, err)
	p := &javaProgram{commands: json.NewEncoder(in), results: json.NewDecoder(out)}
	cmd.Stderr, cmd.SysProcAttr = &p.log, dieWithParent()
	noError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it
	return p
}

// tell gives a command, and returns a function that waits for its result.
func tell[Result, Command any](t *testing.T, p *javaProgram, command Command) func() Result {
	t.Helper()
	noError(t, p.commands.Encode(command))
	return func() (result Result) {
		t.Helper()
		if err := p.results.Decode(&result); err != nil {
			t.Fatalf("the Java application failed at %.200v: %v\n%s", command, err, p.log.String())
		}
		return result
	}
}
