package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// access says who may use a route of the API.
type access uint8

const (
	anyone      access = iota // it changes nothing, and shows no message and no rule
	tokenHolder               // everything else
)

// admit decides whether a request may use a route of the API.
//
// The token travels in a header, never in a cookie, so a browser does not lend it to other pages. That leaves the open
// routes, which a page could read by pointing its own DNS name at this server. So without the token, the request must
// call the server by an address, or by a name that no such page can have.
func (s *Server) admit(r *http.Request, needs access) error {
	if err := new(http.CrossOriginProtection).Check(r); err != nil {
		return failure(http.StatusForbidden, "requests from other sites are refused")
	}
	token := string(s.host.Token())
	switch {
	case s.hasToken(r):
		return nil
	case needs == tokenHolder && token == "":
		return failure(http.StatusUnauthorized, "the bridge could not store a token: set http.token in its configuration")
	case needs == tokenHolder:
		return failure(http.StatusUnauthorized, "this needs the bridge's token, as 'Authorization: Bearer TOKEN'")
	case r.TLS == nil && !isOwnName(r.Host, s.listen):
		return failure(http.StatusForbidden, "under the host name %q, this needs the bridge's token", r.Host)
	default:
		return nil
	}
}

// admitMonitor decides whether a request may see queue names and counts outside the API. Monitors on the network call the
// server by names that it cannot know. On loopback, such a name is how a web page would reach it.
func (s *Server) admitMonitor(r *http.Request) error {
	if address, ok := s.listener.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() {
		return nil
	}
	return s.admit(r, anyone)
}

func (s *Server) guardOnLoopback(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.admitMonitor(r); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Server) hasToken(r *http.Request) bool {
	token := string(s.host.Token())
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token)) // hides the length too
	return token != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

func isOwnName(host, listen string) bool {
	name := hostName(host)
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || name == hostName(listen)
}

func hostName(hostPort string) string {
	if host, _, err := net.SplitHostPort(hostPort); err == nil {
		hostPort = host
	}
	return strings.ToLower(strings.Trim(hostPort, "[]"))
}

// withSafeHeaders keeps a browser from running, framing or caching what a message holds.
func withSafeHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
