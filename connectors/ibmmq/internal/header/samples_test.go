package header

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

const sampleDir = "../../../../../shared/samples/ibmmq"

func sample(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(sampleDir, name+".hex"))
	if err != nil {
		t.Fatal(err)
	}
	data, err := hex.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func content(encoding, ccsid int32, format string) mqmd.Content {
	return mqmd.Content{Encoding: encoding, CCSID: ccsid, Format: format}
}

// The expected values are those that the samples' SOURCES.md lists.
func TestThirdPartySamples(t *testing.T) {
	if _, err := os.Stat(sampleDir); err != nil {
		t.Skip("the third-party samples are not beside the repository")
	}
	t.Run("MQRFH2", rfh2Samples)
	t.Run("MQDLH", deadLetterSamples)
	t.Run("MQXQH", transmissionSample)
}

func rfh2Samples(t *testing.T) {
	text := message.String
	for name, want := range map[string]struct {
		content       mqmd.Content
		size, folders int
		properties    map[string]message.Value
		body          string
	}{
		"rfh2-be-jms-text": {content(273, 1208, "MQSTR"), 156, 2, map[string]message.Value{
			"mcd.Msd": text("jms_text"), "jms.Dst": text("queue:///DEV.QUEUE.1"), "jms.Tms": text("1571328167362"), "jms.Dlv": text("2"),
		}, "This is my message"},
		"rfh2-be-encoding1-usr": {content(1, 1208, ""), 84, 1, map[string]message.Value{"usr.myVar": text("S13")}, "I like WebSphere MQ"},
		"rfh2-le-jms-bytes-gzip": {content(546, 1208, ""), 252, 3, map[string]message.Value{
			"mcd.Msd": text("jms_bytes"), "jms.Dst": text("queue:///TEST.QUEUE"), "jms.Tms": text("1655406556138"),
			"usr.ContentEncoding": text("gzip"), "usr.ContentLength": message.Int64(32),
		}, "test payload"},
		"rfh2-be-psc-single": {content(273, 1208, "MQSTR"), 284, 3, map[string]message.Value{"mcd.Msd": text("xmlnsc")}, "<"},
	} {
		data := sample(t, name)
		h, body, err := ParseRFH2(data, 1208)
		if err != nil || h.Content != want.content || len(data)-len(body) != want.size || len(h.Folders) != want.folders {
			t.Fatalf("%s: %+v in %d bytes, %v", name, h, len(data)-len(body), err)
		}
		got := map[string]message.Value{}
		for _, folder := range h.Folders {
			folderName, properties, err := ParseFolder(folder)
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			for _, p := range properties {
				got[folderName+"."+p.Name] = p.Value
			}
		}
		for property, value := range want.properties {
			if !got[property].Equal(value) {
				t.Errorf("%s: %s is %v, want %v", name, property, got[property], value)
			}
		}
		if unzipped, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, _ = io.ReadAll(unzipped)
		}
		if !bytes.HasPrefix(body, []byte(want.body)) {
			t.Errorf("%s: the body is %q", name, body)
		}
	}
}

func deadLetterSamples(t *testing.T) {
	for name, want := range map[string]DeadLetter{
		"dlh-le-put-inhibited":      {2051, "QL.A", "QMW", content(546, 819, "MQSTR"), 6, "amqrmppa", "20130114", "11242677"},
		"dlh-be-trigger-partial":    {265, "SYSTEM.CICS.INITIATION.QUEUE", "QMMBFE", content(273, 819, "MQTRIG"), 6, "RUNMQTRM", "20120914", "18260763"},
		"dlh-be-nul-padded-partial": {2035, "DEST.QUEUE", "DEST.QMGR", content(273, 819, "MQHRF2"), 0, "A Go program", "20231213", "140046"},
	} {
		got, rest, err := ParseDeadLetter(sample(t, name), 819)
		if err != nil || got != want {
			t.Errorf("%s: %v\n%s", name, err, cmp.Diff(want, got))
		}
		if want.Format == mqmd.FormatString && string(rest) != "I send a message from QMC." {
			t.Errorf("%s: the body is %q", name, rest)
		}
		if _, _, err := ParseRFH2(rest, 819); want.Format == mqmd.FormatRFH2 && (err == nil || !strings.Contains(err.Error(), "cut short")) {
			t.Errorf("%s: its truncated MQRFH2 gives %v", name, err)
		}
	}
}

func transmissionSample(t *testing.T) {
	want := Transmission{"ESB.GW.YAD.RESPONSE", "M99.ESB.GW1", mqmd.New()}
	want.Descriptor.Content, want.Descriptor.Persistence = content(546, 0, "MQSTR"), 2
	if got, rest, err := ParseTransmission(sample(t, "xqh-le-template-not-captured"), 819); err != nil || got != want || len(rest) != 0 {
		t.Errorf("%v, %d bytes left\n%s", err, len(rest), cmp.Diff(want, got))
	}
}
