package explain

import (
	"errors"
	"time"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/message"
)

// BuiltInSample returns a message with the commonest fields.
func (e *Explainer) BuiltInSample() *message.Message {
	now := e.samples.Now
	return &message.Message{
		Properties: message.Properties{
			ID: "order-1042", CorrelationID: "cart-77", Label: "order.created", ContentType: "application/json",
			User: "alice", App: "shop", SentAt: now, ExpiresAt: now.Add(time.Hour), Priority: 5, HasPriority: true, Persistent: true,
		},
		Headers: message.Fields{
			{Name: "tenant", Value: message.String("acme")},
			{Name: "city", Value: message.String("Zürich")},
			{Name: "retries", Value: message.Int32(3)},
		},
		Body: []byte(`{"total": 12}`),
	}
}

// ReadSample reads a message from a YAML or JSON file.
func (e *Explainer) ReadSample(path string) (*message.Message, error) {
	node, err := config.ReadYAML(path)
	if err != nil {
		return nil, err
	}
	if node == nil {
		return nil, errors.New(path + " is empty")
	}
	m, err := e.samples.Message(node)
	if err != nil {
		return nil, problemsIn(path, err)
	}
	return m, nil
}

// problemsIn turns mistakes in a sample into problems in its file.
func problemsIn(path string, err error) (problems config.Problems) {
	for _, mistake := range sample.Mistakes(err) {
		problems = append(problems, config.Problem{
			Position: config.Position{File: path, Line: mistake.Line, Column: mistake.Column}, Message: mistake.Message,
		})
	}
	return problems
}
