package integration

import (
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// jmsMessage is a message as a JMS application sees it. Typed values are written as "Integer 5".
type jmsMessage struct {
	Kind          string            `json:"kind"` // text, bytes or map; none if nothing came
	Text          string            `json:"text,omitempty"`
	Bytes         []byte            `json:"bytes,omitempty"`
	Map           map[string]string `json:"map,omitempty"`
	Properties    map[string]string `json:"properties,omitempty"`
	ID            string            `json:"id,omitempty"`
	CorrelationID string            `json:"correlationID,omitempty"`
	Type          string            `json:"type,omitempty"`
}

type jmsCommand struct {
	Action   string     `json:"action"` // send, receive, answer, "answer by id", ask or "ask by topic"
	Queue    string     `json:"queue"`
	Selector string     `json:"selector,omitempty"`
	Message  jmsMessage `json:"message"`
}

// jmsApplication drives testdata/JMSApplication.java, one command at a time.
type jmsApplication struct {
	client string
	*javaProgram
}

func startJMSApplication(t *testing.T, client, url string) *jmsApplication {
	t.Helper()
	argv := testbroker.Java(t, "testdata/JMSApplication.java",
		"org.apache.qpid:qpid-jms-client:2.7.0",
		"org.apache.activemq:artemis-jakarta-client:"+testbroker.ArtemisRelease,
		"org.apache.activemq:activemq-client:"+testbroker.ClassicRelease,
		"com.fasterxml.jackson.core:jackson-databind:2.22.4")
	return &jmsApplication{client, startJavaProgram(t, append(argv, client, url)...)}
}

// begin gives a command, and returns a function that waits for its result.
func (a *jmsApplication) begin(t *testing.T, command jmsCommand) (result func() jmsMessage) {
	t.Helper()
	return tell[jmsMessage](t, a.javaProgram, command)
}

func (a *jmsApplication) send(t *testing.T, queue string, m jmsMessage) {
	t.Helper()
	a.begin(t, jmsCommand{Action: "send", Queue: queue, Message: m})()
}

func (a *jmsApplication) receive(t *testing.T, queue, selector string) jmsMessage {
	t.Helper()
	return a.begin(t, jmsCommand{Action: "receive", Queue: queue, Selector: selector})()
}
