package msmq

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
)

type transport string

const nativeTransport transport = "native"

type settings struct {
	Transport        transport     `yaml:"transport" enum:"native,http" doc:"With native the bridge runs on Windows and calls its MSMQ; listen or url implies http."`
	TimeToReachQueue time.Duration `yaml:"time_to_reach_queue" doc:"With the native transport, how long Windows tries to reach another computer before a message becomes a dead letter; 96h by default."`

	Listen          string          `yaml:"listen" doc:"The host:port that MSMQ senders post to; with no host, loopback."`
	Advertise       string          `yaml:"advertise" doc:"The URL by which Windows reaches the listener, for replies and receipts."`
	AllowedNetworks []string        `yaml:"allowed_networks" doc:"The addresses and CIDR networks that may post to the listener; by default, any."`
	URL             connectors.URL  `yaml:"url" doc:"Where the bridge posts, such as http://winhost/msmq."`
	ReceiptHosts    []string        `yaml:"receipt_hosts" doc:"Hosts besides that of url, as host or host:port, to which receipts and replies may go."`
	TLS             *connectors.TLS `yaml:"tls" doc:"With cert_file the listener serves HTTPS, and with ca_file too it demands client certificates."`
	PostTLS         *connectors.TLS `yaml:"post_tls" doc:"The files for the bridge's own posts, if not those under tls."`
	ResendAfter     time.Duration   `yaml:"resend_after" doc:"How long a transactional message first waits for its stream receipt; 3s by default."`
	ExtensionLayout layout          `yaml:"extension_layout" enum:"guid-first,length-first" doc:"How the fields of the extension property are written."`

	connectors.Login `yaml:",inline"`

	remote     *url.URL // URL without its login; nil if there is none
	advertised *url.URL // nil without a listener
	urlLogin   *url.Userinfo
	networks   []netip.Prefix
}

func (s *settings) native() bool { return s != nil && s.Transport == nativeTransport }

func (s *settings) Open(env connectors.Env) connectors.System {
	if s.native() {
		return s.openNative(env)
	}
	return s.openHTTP(env)
}

func (s *settings) Validate() []connectors.Problem {
	var found connectors.Problems
	if s.native() {
		found = s.validateNative()
	} else {
		found = s.validateHTTP()
	}
	for _, host := range s.ReceiptHosts {
		if u, err := url.Parse("//" + host); err != nil || u.Host != host || u.Hostname() == "" || strings.Contains(host, "*") {
			found.Add("receipt_hosts", "%q must be a host or host:port, with no scheme, path or wildcard", connectors.URL(host))
		}
	}
	s.ExtensionLayout = cmp.Or(s.ExtensionLayout, guidFirst)
	return found
}

func (s *settings) validateNative() (found connectors.Problems) {
	if !mqrt.Supported {
		found.Add("transport", "transport: native calls MSMQ on the bridge's own computer, so it needs 64-bit Windows, and this is %s/%s: "+
			"run the bridge on the MSMQ computer, or use transport: http", runtime.GOOS, runtime.GOARCH)
	}
	for _, key := range []struct {
		name string
		set  bool
	}{
		{"listen", s.Listen != ""}, {"advertise", s.Advertise != ""}, {"allowed_networks", s.AllowedNetworks != nil}, {"url", s.URL != ""},
		{"tls", s.TLS != nil}, {"post_tls", s.PostTLS != nil}, {"resend_after", s.ResendAfter != 0},
		{"user", s.User != ""}, {"password", s.Password != ""}, {"password_file", s.PasswordFile != ""},
	} {
		if key.set {
			found.Add(key.name, "%s is for transport: http; the native transport uses this computer's MSMQ, as the account that the bridge runs under", key.name)
		}
	}
	s.TimeToReachQueue = cmp.Or(s.TimeToReachQueue, 96*time.Hour)
	if s.TimeToReachQueue < time.Second {
		found.Add("time_to_reach_queue", "time_to_reach_queue must be at least 1s")
	}
	return found
}

func (s *settings) validateHTTP() connectors.Problems {
	found := connectors.Problems(slices.Concat(s.Problems(), s.TLS.Problems()))
	if s.TimeToReachQueue != 0 {
		found.Add("time_to_reach_queue", "time_to_reach_queue is for transport: native")
	}
	for _, p := range s.PostTLS.Problems() {
		found.Add("post_tls", "%s", p.Message)
	}
	if s.Listen == "" && s.URL == "" {
		found.Add("", "an MSMQ system needs listen (to take messages over HTTP), url (to deliver them), or on Windows transport: native")
	}
	if s.URL != "" {
		s.remote = parseDirectory(string(s.URL))
		if s.remote == nil {
			found.Add("url", "url must be of the form http://winhost/msmq, with no queue")
		} else {
			s.urlLogin, s.remote.User = s.remote.User, nil
		}
	}
	if s.Listen != "" {
		s.validateListener(&found)
	}
	for _, text := range s.AllowedNetworks {
		network, err := netip.ParsePrefix(text)
		if single, singleErr := netip.ParseAddr(text); singleErr == nil {
			network = netip.PrefixFrom(single, single.BitLen())
		} else if err != nil {
			found.Add("allowed_networks", "%q is neither an IP address nor a network such as 10.0.0.0/8", text)
		}
		s.networks = append(s.networks, network)
	}
	s.ResendAfter = cmp.Or(s.ResendAfter, 3*time.Second)
	if s.ResendAfter < 0 {
		found.Add("resend_after", "resend_after cannot be negative")
	}
	return found
}

func (s *settings) validateListener(found *connectors.Problems) {
	host, port, err := net.SplitHostPort(s.Listen)
	if err != nil {
		host, port = "", s.Listen
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		found.Add("listen", "listen must be host:port or a port from 1 to 65535, such as 127.0.0.1:8080")
	}
	host = cmp.Or(host, "127.0.0.1")
	s.Listen = net.JoinHostPort(host, port)
	if net.ParseIP(host).IsUnspecified() {
		host = thisComputer()
	}
	s.advertised = s.listenerDirectory(host, port)
	if s.Advertise == "" {
		return
	}
	if given := parseDirectory(s.Advertise); given != nil && given.User == nil {
		s.advertised = given
	} else {
		found.Add("advertise", "advertise must be of the form http://bridge:8080/msmq, with no queue or login")
	}
}

// parseDirectory reads the URL of MSMQ's virtual directory, or returns nil.
func parseDirectory(text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.RawQuery != "" || u.Fragment != "" ||
		strings.Contains(strings.ToLower(u.Path), "private$") {
		return nil
	}
	u.Path = cmp.Or(strings.TrimRight(u.Path, "/"), "/msmq")
	return u
}

func (s *settings) servesTLS() bool { return s.TLS != nil && s.TLS.CertFile != "" }

func (s *settings) allowsClient(client netip.Addr) bool {
	client = client.Unmap().WithZone("")
	return len(s.networks) == 0 || slices.ContainsFunc(s.networks, func(n netip.Prefix) bool { return n.Contains(client) })
}

// checkHost guards every post to a URL that a message named.
func (s *settings) checkHost(to *url.URL) error {
	allowed := sameServer(to, s.remote) || slices.ContainsFunc(s.ReceiptHosts, func(entry string) bool {
		host := url.URL{Host: entry}
		return strings.EqualFold(host.Hostname(), to.Hostname()) && (host.Port() == "" || host.Port() == portOf(to))
	})
	if !allowed {
		return fmt.Errorf("%.100q is neither the host of url nor among receipt_hosts", to.Host)
	}
	return nil
}

// sameServer takes one host's two default ports for the same server.
func sameServer(a, b *url.URL) bool {
	return b != nil && strings.EqualFold(a.Hostname(), b.Hostname()) && (a.Port() == b.Port() || portOf(a) == portOf(b))
}

func portOf(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

// ownDirectory is where this host posts to its own listener. It is nil if the
// listener might turn such a post away.
func (s *settings) ownDirectory() *url.URL {
	if s.Listen == "" || s.servesTLS() || len(s.networks) > 0 {
		return nil
	}
	host, port, _ := net.SplitHostPort(s.Listen) // validated
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return s.listenerDirectory(host, port)
}

// listenerDirectory is the URL of a listener's virtual directory.
func (s *settings) listenerDirectory(host, port string) *url.URL {
	directory := &url.URL{Scheme: "http", Host: net.JoinHostPort(host, port), Path: "/msmq"}
	if s.servesTLS() {
		directory.Scheme = "https"
	}
	return directory
}

// queueURL returns "" for a nil directory.
func queueURL(directory *url.URL, queue string) string {
	if directory == nil {
		return ""
	}
	return directory.String() + "/private$/" + queue
}
