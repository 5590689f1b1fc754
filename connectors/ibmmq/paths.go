package ibmmq

import (
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/message"
)

// Properties that JMS does not show lie in mq_usr, or in an application's own folder that
// is marked as holding properties. They become headers under the names that the MQI gives
// them, and fieldPropertyPaths remembers where each was: "mq_usr.x-ref", "shop.card.kind".
const mqiFolder = "mq_usr"

func holdsProperties(name, text string) bool {
	return name == mqiFolder || !isSystemFolder(name) && header.IsMarked(text)
}

func headerAt(path string) string { return strings.TrimPrefix(path, mqiFolder+".") }

// flatten names each property of a folder or group by its path.
func flatten(group string, properties message.Fields) (flat message.Fields) {
	for _, p := range properties {
		if path := group + "." + p.Name; p.Value.Kind() == message.KindTable {
			flat = append(flat, flatten(path, p.Value.Fields())...)
		} else {
			flat.Add(path, p.Value)
		}
	}
	return flat
}

// propertyPaths maps the names of headers to their paths.
type propertyPaths map[string]string

// pathsOf leaves out any path that is not safe to write, since a sender can make them up.
func pathsOf(native message.Fields) propertyPaths {
	listed, ok := native.Get(fieldPropertyPaths)
	if !ok {
		return nil
	}
	paths := propertyPaths{}
	for _, item := range listed.Items() {
		steps, name := strings.Split(item.Text(), "."), headerAt(item.Text())
		if len(steps) > 1 && len(steps) < message.MaxDepth && !isSystemFolder(steps[0]) && !strings.HasPrefix(name, "Qbridge") &&
			!slices.ContainsFunc(steps, func(step string) bool { return !header.IsElementName(step) }) {
			paths[name] = item.Text()
		}
	}
	return paths
}

// folders writes the headers that have a path.
func (paths propertyPaths) folders(headers message.Fields) (folders []string) {
	var placed message.Fields
	for _, h := range headers {
		if path := paths[h.Name]; path != "" {
			placed.Add(path, h.Value)
		}
	}
	for _, f := range nest(placed) {
		write := header.MarkedFolder
		if f.Name == mqiFolder {
			write = header.Folder
		}
		folders = append(folders, write(f.Name, f.Value.Fields()))
	}
	return folders
}

// nest is the reverse of flatten.
func nest(flat message.Fields) (nested message.Fields) {
	members, places := map[string]message.Fields{}, map[string]int{}
	for _, f := range flat {
		group, rest, inGroup := strings.Cut(f.Name, ".")
		if !inGroup {
			nested = append(nested, f)
			continue
		}
		if members[group] == nil {
			places[group], nested = len(nested), append(nested, message.Field{Name: group})
		}
		members[group] = append(members[group], message.Field{Name: rest, Value: f.Value})
	}
	for group, place := range places {
		nested[place].Value = message.Table(nest(members[group])...)
	}
	return nested
}
