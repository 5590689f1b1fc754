package ibmmq

import (
	"encoding/hex"
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const ibmClasses = "com.ibm.mq:com.ibm.mq.allclient:9.4.5.0"

func TestAppIBMClasses(t *testing.T) {
	testapps.Need(t)
	j := startJudge(t)
	t.Run("descriptors", j.exchangeDescriptors)
	t.Run("headers", j.exchangeHeaders)
	t.Run("a dead letter", j.readDeadLetter)
	t.Run("JMS receives", j.receiveByJMS)
	t.Run("JMS sends", j.sendByJMS)
}

// judge is testdata/Judge.java, which runs IBM's classes.
type judge struct {
	requests *json.Encoder
	answers  *json.Decoder
}

// ibmFields are the fields of a structure or a JMS message, under IBM's names.
type ibmFields map[string]string

// judgment is a request to the judge, or its answer.
type judgment struct {
	Op       string      `json:"op"`
	Encoding int32       `json:"encoding"`
	CCSID    int32       `json:"ccsid"`
	Format   string      `json:"format,omitempty"`
	Headers  []ibmFields `json:"headers,omitempty"`
	Fields   ibmFields   `json:"fields,omitempty"`
	Data     hexBytes    `json:"data"`
	Error    string      `json:"error,omitempty"`
}

type hexBytes []byte

func (b hexBytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, b), nil }

func (b *hexBytes) UnmarshalText(text []byte) (err error) {
	*b, err = hex.AppendDecode(nil, text)
	return err
}

func startJudge(t *testing.T) judge {
	argv := testbroker.Java(t, "testdata/Judge.java", ibmClasses)
	java := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	java.Dir, java.Stderr = t.TempDir(), os.Stderr // IBM's classes write logs where they run
	in, err := java.StdinPipe()
	must(t, err)
	out, err := java.StdoutPipe()
	must(t, err)
	must(t, java.Start())
	t.Cleanup(func() { _ = java.Wait() }) // the context has ended it
	return judge{json.NewEncoder(in), json.NewDecoder(out)}
}

func (j judge) ask(t *testing.T, request judgment) (answer judgment) {
	t.Helper()
	must(t, j.requests.Encode(request))
	must(t, j.answers.Decode(&answer))
	if answer.Error != "" {
		t.Fatalf("%s\nfor %v %v %x", answer.Error, request.Headers, request.Fields, request.Data)
	}
	return answer
}
