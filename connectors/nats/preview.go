package nats

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func (s *settings) Preview(out connectors.Outgoing) (connectors.Preview, error) {
	to := addressOf(out.To)
	subject, err := to.subjectFor(out.Message.Route)
	if err != nil {
		return connectors.Preview{}, err
	}
	stored := !to.isPlain()
	w, err := encode(&out, subject, stored, new([]string))
	if err != nil {
		return connectors.Preview{}, err
	}
	if size := w.headerSize(); stored && size > maxHeaderBlock {
		return connectors.Preview{}, headersTooLarge(size)
	}
	header := new(headerMap).of(w.pairs)
	reader := decoder{from: to, stored: stored}
	return connectors.Preview{
		Native:  nativeFields(&w, out.Message, s.formOf(out.Message, stored)),
		Carried: message.Carried(header.Get(message.HeaderExtension)),
		Back:    *reader.decode(w.subject, w.reply, header, w.body).Message,
	}, nil
}

func nativeFields(w *wire, m *message.Message, f form) []connectors.NativeField {
	origins := map[string]string{}
	for _, h := range m.Headers {
		if shown := f.name(h.Name); origins[shown] == "" || shown == h.Name {
			origins[shown] = "headers." + h.Name
		}
	}
	for _, p := range propertyHeaders {
		origins[p.name] = p.property.String()
	}
	fields := []connectors.NativeField{{From: fieldSubject, Name: "subject", Value: w.subject}}
	if w.reply != "" {
		fields = append(fields, connectors.NativeField{From: origins[headerReplyTo], Name: "reply subject", Value: w.reply})
	}
	for i := 0; i < len(w.pairs); i += 2 {
		fields = append(fields, connectors.NativeField{From: origins[w.pairs[i]], Name: w.pairs[i], Value: w.pairs[i+1]})
	}
	return fields
}
