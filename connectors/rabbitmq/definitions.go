package rabbitmq

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// definitions is an export of a whole broker, or of one virtual host.
type definitions struct {
	*topology
	virtualHost               // of a single virtual host's export
	Vhosts      []virtualHost `json:"vhosts"`
	Parameters  []parameter   `json:"parameters"`

	unseen []string // what the management API would not list
}

type virtualHost struct {
	Name        string     `json:"name"`
	DefaultType string     `json:"default_queue_type"`
	Metadata    jsonObject `json:"metadata"`
}

// defaultType is the type of a durable queue that is declared without one, or "" if none is set.
func (v virtualHost) defaultType() string {
	inMetadata, _ := v.Metadata.text("default_queue_type")
	for _, kind := range []string{v.DefaultType, inMetadata} {
		if kind != "" && kind != "undefined" {
			return strings.TrimSuffix(strings.TrimPrefix(kind, "rabbit_"), "_queue") // RabbitMQ also takes the module's name
		}
	}
	return ""
}

func findVhost(vhosts []virtualHost, name string) virtualHost {
	if i := slices.IndexFunc(vhosts, func(v virtualHost) bool { return v.Name == name }); i >= 0 {
		return vhosts[i]
	}
	return virtualHost{}
}

// parameter is a runtime parameter, such as a shovel or an operator policy.
type parameter struct {
	inVhost
	Component string          `json:"component"`
	Name      string          `json:"name"`
	Value     json.RawMessage `json:"value"`
}

// readDefinitions keeps one virtual host's topology, and the names and parameters of all.
func readDefinitions(dump io.Reader, vhost string) (*definitions, error) {
	data, err := io.ReadAll(dump)
	if err != nil {
		return nil, err
	}
	d := &definitions{topology: &topology{}}
	if err := decodeDefinitions(data, d); err != nil {
		return nil, fmt.Errorf("not a RabbitMQ definitions file: %w", err)
	}
	var withQueues []string
	for i := range d.Queues {
		if name := d.Queues[i].Vhost; name != "" && !slices.Contains(withQueues, name) {
			withQueues = append(withQueues, name)
			d.Vhosts = append(d.Vhosts, virtualHost{Name: name})
		}
	}
	d.Queues, d.Exchanges = within(vhost, d.Queues), within(vhost, d.Exchanges)
	d.Bindings, d.Policies = within(vhost, d.Bindings), within(vhost, d.Policies)
	if len(d.Queues) == 0 && len(withQueues) > 0 {
		slices.Sort(withQueues)
		return nil, fmt.Errorf("the definitions have no queue in the url's virtual host %q, only in %q", vhost, withQueues)
	}

	for _, p := range within(vhost, slices.Clone(d.Parameters)) {
		if p.Component == "operator_policy" {
			operator := policy{Name: p.Name}
			if err := json.Unmarshal(p.Value, &operator); err != nil {
				return nil, fmt.Errorf("the operator policy %q: %w", p.Name, err)
			}
			d.operatorPolicies = append(d.operatorPolicies, operator)
		}
	}
	kind := cmp.Or(findVhost(d.Vhosts, vhost).defaultType(), d.defaultType())
	if !slices.Contains([]string{"", classic, quorum, stream}, kind) {
		return nil, fmt.Errorf("the default_queue_type of virtual host %q is %q, not classic, quorum or stream", vhost, kind)
	}
	for i := range d.Queues {
		d.Queues[i].assumeType(kind)
	}
	d.index()
	return d, nil
}

func decodeDefinitions(data []byte, d *definitions) error {
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	switch err := json.Unmarshal(data, d); {
	case errors.As(err, &syntax):
		return fmt.Errorf("%s: %w", position(data, syntax.Offset), err)
	case errors.As(err, &mismatch):
		key := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:] // the rest has Go's names in it
		return fmt.Errorf("%s: %s cannot be a JSON %s", position(data, mismatch.Offset), cmp.Or(key, "the file"), mismatch.Value)
	case err != nil:
		return err
	case d.Queues == nil:
		return errors.New(`it has no "queues"`)
	case slices.ContainsFunc(d.Queues, func(q queueFacts) bool { return q.Name == "" }):
		return errors.New(`one of its queues has no "name"`)
	case !utf8.Valid(data): // the decoder would change the names in silence
		return errors.New("it is not UTF-8; export it again, or save it as UTF-8")
	default:
		return d.checkKeywords()
	}
}

// checkKeywords refuses what RabbitMQ would, and what would otherwise be passed over or taken for something else.
func (d *definitions) checkKeywords() error {
	targets := []string{"all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"}
	for _, p := range d.Policies {
		if p.ApplyTo != "" && !slices.Contains(targets, p.ApplyTo) {
			return fmt.Errorf("the policy %q applies to %q, not to one of %q", p.Name, p.ApplyTo, targets)
		}
	}
	for _, b := range d.Bindings {
		if !slices.Contains([]string{"", "queue", "exchange"}, b.DestinationType) {
			return fmt.Errorf("a binding of %q to %q has the destination_type %q, not queue or exchange", b.Destination, b.Source, b.DestinationType)
		}
	}
	return nil
}

// position names the last of the bytes that the decoder had read.
func position(data []byte, read int64) string {
	before := data[:max(0, read-1)]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1)
}

func within[T interface{ vhost() string }](vhost string, items []T) []T {
	return slices.DeleteFunc(items, func(item T) bool { return item.vhost() != "" && item.vhost() != vhost })
}
