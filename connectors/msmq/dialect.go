package msmq

// A dialect is how the applications of one queue write their messages. The zero value is the default.
type dialect struct {
	extension extensionFormat
	bodyTypes bodyTypes
}

// replyDialect is for the bridge's own reply queues, which responders of every sort share.
var replyDialect = dialect{extension: formatAny}

func (a *address) readsAs() dialect {
	if a.role == roleReplies || a.role == roleReturned {
		return replyDialect
	}
	return dialect{a.Extension, a.BodyTypes}
}

// An extensionFormat says what the extension property holds.
type extensionFormat string

const (
	formatBridge      extensionFormat = "qbridge"
	formatNServiceBus extensionFormat = "nservicebus"
	formatRebus       extensionFormat = "rebus"
	formatNone        extensionFormat = "none"
	formatAny         extensionFormat = "any" // only for reading
)

// framework returns nil for a format that is no framework's.
func (f extensionFormat) framework() *framework {
	for _, known := range frameworks {
		if known.format == f {
			return known
		}
	}
	return nil
}

// read falls back on a list of fields, or on opaque bytes, so that a stranger's message loses nothing.
func (f extensionFormat) read(property []byte) extensionParts {
	for _, known := range frameworks {
		if f != known.format && f != formatAny {
			continue
		}
		if parts, ok := known.read(property); ok && (f != formatAny || parts.headers.Text(known.id) != "") {
			return parts
		}
	}
	return readFields(property)
}
