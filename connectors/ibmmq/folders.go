package ibmmq

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// A jmsElement is an element of a JMS folder that is a header or a native field.
type jmsElement struct{ folder, element, name string }

const (
	groupID       = "JMSXGroupID"
	groupSequence = "JMSXGroupSeq"
)

var (
	jmsHeaders = []jmsElement{{"mcd", "Type", "JMSType"}, {"jms", "Gid", groupID}, {"jms", "Seq", groupSequence}}
	jmsFields  = []jmsElement{{"mcd", "Msd", fieldMsd}, {"mcd", "Set", fieldSet}, {"mcd", "Fmt", fieldFmt}, {"jms", "Dst", fieldDst}}
)

func byName(elements []jmsElement, name string) (jmsElement, bool) {
	i := slices.IndexFunc(elements, func(e jmsElement) bool { return e.name == name })
	if i < 0 {
		return jmsElement{}, false
	}
	return elements[i], true
}

// A property's name has no hyphen, so the bridge's headers are spelled with underscores.
const jmsHeaderPrefix = "Qbridge_"

// isSystemFolder reports whether MQ would act on a folder, as on a publication's command.
func isSystemFolder(name string) bool {
	name = strings.ToLower(name)
	return strings.HasPrefix(name, "mq") && name != mqiFolder || slices.Contains([]string{"psc", "pscr", "usr", "jms", "mcd"}, name)
}

type folder struct {
	name, text string
	properties message.Fields // only of the folders that the bridge understands
}

func parseFolders(texts []string) (folders []folder, err error) {
	for _, text := range texts {
		f := folder{name: header.FolderName(text), text: text}
		if f.name == "usr" || f.name == "jms" || f.name == "mcd" {
			if _, f.properties, err = header.ParseFolder(text); err != nil {
				return nil, err
			}
		} else if holdsProperties(f.name, text) {
			_, f.properties, _ = header.ParseFolder(text) // one that is malformed crosses as text
		}
		folders = append(folders, f)
	}
	return folders, nil
}

// readFolders adds to m what an MQRFH2 says, and returns the bridge's extension.
// Where a JMS folder repeats the descriptor, as for expiry, the descriptor wins.
func readFolders(m *message.Message, folders []folder) (extension string) {
	var own, system, paths []message.Value
	for _, f := range folders {
		switch {
		case f.name == "usr":
			extension = cmp.Or(readUsr(m, f.properties), extension)
		case f.name == "jms", f.name == "mcd":
			readJMS(m, f.name, f.properties)
		case len(f.properties) > 0:
			flat := flatten(f.name, f.properties)
			for i, p := range flat {
				paths, flat[i].Name = append(paths, message.String(p.Name)), headerAt(p.Name)
			}
			extension = cmp.Or(readUsr(m, flat), extension)
		case isSystemFolder(f.name):
			system = append(system, message.String(f.text))
		default:
			own = append(own, message.String(f.text))
		}
	}
	if len(own) > 0 {
		m.Native.Add(fieldFolders, message.Array(own...))
	}
	if len(paths) > 0 {
		m.Native.Add(fieldPropertyPaths, message.Array(paths...))
	}
	if len(system) > 0 {
		m.Native.Add(fieldSystemFolders, message.Array(system...))
	}
	return extension
}

func readUsr(m *message.Message, properties message.Fields) (extension string) {
	for _, p := range properties {
		if strings.HasPrefix(p.Name, jmsHeaderPrefix) {
			p.Name = strings.ReplaceAll(p.Name, "_", "-")
		}
		if p.Name == message.HeaderExtension {
			extension = p.Value.Text()
		} else {
			m.Headers = append(m.Headers, p)
		}
	}
	return extension
}

func readJMS(m *message.Message, folder string, properties message.Fields) {
	for _, e := range jmsHeaders {
		if v, ok := properties.Get(e.element); ok && e.folder == folder {
			m.Headers.Set(e.name, jmsValue(e.name, v))
		}
	}
	for _, e := range jmsFields {
		if v, ok := properties.Get(e.element); ok && e.folder == folder {
			m.Native.Set(e.name, message.String(v.Text()))
		}
	}
	if folder != "jms" {
		return
	}
	if ms, err := strconv.ParseInt(properties.Text("Tms"), 10, 64); err == nil && ms > 0 {
		m.SentAt = time.UnixMilli(ms).UTC()
	}
}

func jmsValue(name string, v message.Value) message.Value {
	if n, err := strconv.ParseInt(v.Text(), 10, 32); name == groupSequence && err == nil {
		return message.Int32(int32(n))
	}
	return message.String(v.Text())
}

// isJMSCorrelation reports whether an id is an application's text, which JMS keeps
// whole in its folder.
func isJMSCorrelation(id string) bool {
	return id != "" && !isHexOf(id, mqmd.CorrelID(id)) && header.Printable(id)
}

// isHexOf reports whether text is one of the usual spellings of id's 24 bytes.
func isHexOf(text string, id mqmd.ID) bool {
	digits := strings.TrimPrefix(text, "ID:")
	return len(digits) == 2*len(id) && strings.EqualFold(digits, id.String())
}

// fitJMSOrUsr returns a header as it reads back from the JMS folders or usr.
func fitJMSOrUsr(f message.Field) (message.Field, bool) {
	value, held := header.FitValue(f.Value)
	if _, ok := byName(jmsHeaders, f.Name); ok {
		value = jmsValue(f.Name, value)
		return message.Field{Name: f.Name, Value: value}, held && (f.Name != groupSequence || value.Kind() == message.KindInt32)
	}
	name, named := header.FitName(f.Name)
	// MQ's tracing libraries look for these two in lower case.
	if strings.EqualFold(name, "traceparent") || strings.EqualFold(name, "tracestate") {
		name = strings.ToLower(name)
	}
	if strings.HasPrefix(f.Name, message.HeaderPrefix) {
		name = strings.ReplaceAll(name, "_", "-")
		named = named && name != message.HeaderExtension
	}
	return message.Field{Name: name, Value: value}, held && named && !strings.HasPrefix(name, jmsHeaderPrefix)
}

// usrName is the property that a fitted header is written as.
func usrName(name string) string { return strings.ReplaceAll(name, "-", "_") }

// foldersHold reports whether an MQRFH2 has a place for a native field.
func foldersHold(f message.Field) bool {
	if _, ok := byName(jmsFields, f.Name); ok {
		return f.Value.Kind() == message.KindString && header.Printable(f.Value.Text())
	}
	if f.Name == fieldPropertyPaths {
		return true // it only describes the headers
	}
	if f.Name != fieldFolders || f.Value.Kind() != message.KindArray || len(f.Value.Items()) == 0 {
		return false
	}
	return !slices.ContainsFunc(f.Value.Items(), func(folder message.Value) bool {
		text := folder.Text()
		name, _, err := header.ParseFolder(text)
		return folder.Kind() != message.KindString || err != nil || isSystemFolder(name) || !header.Printable(text) || strings.HasSuffix(text, " ")
	})
}

// writeFolders is the reverse of readFolders.
func writeFolders(p *message.Packed, paths propertyPaths, d *mqmd.Descriptor, expiresAt time.Time) (folders []string) {
	var mcd, jms, usr message.Fields
	place := func(e jmsElement, v message.Value) {
		if text := message.String(v.Text()); e.folder == "mcd" {
			mcd.Add(e.element, text)
		} else {
			jms.Add(e.element, text)
		}
	}
	for _, e := range jmsFields {
		if v, ok := p.Native.Get(e.name); ok {
			place(e, v)
		}
	}
	for _, h := range p.Headers {
		switch e, isJMS := byName(jmsHeaders, h.Name); {
		case paths[h.Name] != "", impliedByDescriptor(h, d):
		case isJMS:
			place(e, h.Value)
		default:
			usr.Add(usrName(h.Name), h.Value)
		}
	}
	if p.Extension != "" {
		usr.Add(jmsHeaderPrefix+"Extension", message.String(p.Extension))
	}
	if _, classed := mcd.Get("Msd"); classed {
		jms = append(jms, jmsDelivery(p.SentAt, p.Persistent)...)
	} else if len(mcd) > 0 {
		mcd = slices.Insert(mcd, 0, message.Field{Name: "Msd", Value: message.String(jmsClass(d.Format))})
	}
	if expiresAt.UnixMilli() > 0 {
		jms.Add("Exp", jmsTime(expiresAt)) // JMS reads JMSExpiration from nowhere else
	}
	if isJMSCorrelation(p.CorrelationID) {
		jms.Add("Cid", message.String(p.CorrelationID))
	}
	for _, f := range []folder{{name: "mcd", properties: mcd}, {name: "jms", properties: jms}, {name: "usr", properties: usr}} {
		if len(f.properties) > 0 {
			folders = append(folders, header.Folder(f.name, f.properties))
		}
	}
	folders = append(folders, paths.folders(p.Headers)...)
	own, _ := p.Native.Get(fieldFolders)
	for _, folder := range own.Items() {
		folders = append(folders, folder.Text())
	}
	return folders
}

func jmsClass(format string) string {
	if format == mqmd.FormatString {
		return "jms_text"
	}
	return "jms_bytes"
}

func jmsTime(t time.Time) message.Value { return message.String(strconv.FormatInt(t.UnixMilli(), 10)) }

// jmsDelivery is what a JMS receiver takes from the folder rather than the descriptor.
func jmsDelivery(sentAt time.Time, persistent bool) (jms message.Fields) {
	if sentAt.UnixMilli() > 0 {
		jms.Add("Tms", jmsTime(sentAt))
	}
	mode := "1"
	if persistent {
		mode = "2"
	}
	jms.Add("Dlv", message.String(mode))
	return jms
}

func impliedByDescriptor(h message.Field, d *mqmd.Descriptor) bool {
	return h.Name == message.HeaderFeedback && d.MsgType == mqmd.TypeReport && h.Value.Equal(message.String(feedbackText(d.Feedback)))
}
