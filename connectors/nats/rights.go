package nats

import (
	"context"
	"encoding/json"
	"sync"
	"time"
)

// rights is what the server says that a connection may publish.
type rights struct {
	mu          sync.Mutex
	asked       bool
	unknown     bool // the server does not say, or the login may not ask
	allow, deny []string
}

// checkPublish fails only where the server is known to refuse the whole pattern.
func (l *link) checkPublish(ctx context.Context, pattern string) error {
	r := &l.rights
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.unknown && (!r.asked || r.forbid(pattern)) {
		var info struct {
			Data struct {
				Permissions struct {
					Publish struct{ Allow, Deny []string }
				}
			}
		}
		answer, err := l.request(ctx, "$SYS.REQ.USER.INFO", nil, 2*time.Second)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		r.unknown = err != nil || json.Unmarshal(answer.Data, &info) != nil
		r.asked, r.allow, r.deny = true, info.Data.Permissions.Publish.Allow, info.Data.Permissions.Publish.Deny
	}
	if r.forbid(pattern) {
		return mayNotPublish(pattern)
	}
	return nil
}

func (r *rights) forbid(pattern string) bool {
	return anyCovers(r.deny, pattern) || len(r.allow) > 0 && !anyOverlaps(r.allow, pattern)
}
