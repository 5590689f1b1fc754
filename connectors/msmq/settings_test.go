package msmq

import (
	"fmt"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

func TestTheListenerBindsLoopbackUnlessTold(t *testing.T) {
	for listen, want := range map[string]string{"8080": "127.0.0.1:8080", ":8080": "127.0.0.1:8080", "0.0.0.0:80": "0.0.0.0:80", "[::1]:1": "[::1]:1"} {
		if s := valid(t, &settings{Listen: listen}); s.Listen != want || strings.Contains(s.advertised.Host, "0.0.0.0") {
			t.Errorf("%s binds %s and advertises %s", listen, s.Listen, s.advertised)
		}
	}
}

func TestMistakesInSettings(t *testing.T) {
	for want, s := range map[string]*settings{
		"needs listen":          {},
		"{listen ":              {Listen: "bridge"},
		"{url ":                 {URL: "http://me:hunter2@win/msmq/private$/orders"},
		"{advertise ":           {Listen: "1", Advertise: "bridge:8080"},
		"{allowed_networks ":    {Listen: "1", AllowedNetworks: []string{"10.0.0.0/33"}},
		"with no scheme":        {Listen: "1", ReceiptHosts: []string{"http://me:hunter2@win"}},
		"{resend_after ":        {Listen: "1", ResendAfter: -1},
		"{post_tls cert_file a": {Listen: "1", PostTLS: &connectors.TLS{CertFile: "a"}},
	} {
		if found := s.Validate(); len(found) != 1 || !strings.Contains(fmt.Sprint(found), want) || strings.Contains(fmt.Sprint(found), "hunter2") {
			t.Errorf("got %v, want %q", found, want)
		}
	}
}

func TestAddresses(t *testing.T) {
	both := valid(t, &settings{Listen: "8080", Advertise: "http://bridge:8080", URL: "http://me:hunter2@win/"})
	for _, c := range []struct {
		settings *settings
		use      connectors.Use
		keys     address
		want     string
	}{
		{both, connectors.UseHome, address{Queue: `.\Private$\My Orders`}, "DIRECT=http://win/msmq/private$/My Orders"},
		{both, connectors.UseStandIn, address{Queue: "orders", Transactional: true}, "DIRECT=http://bridge:8080/msmq/private$/orders"},
		{both, connectors.UseHome, address{Queue: "a;b"}, "no name for a private MSMQ queue"},
		{both, connectors.UseHome, address{Queue: ".."}, "no name"},
		{both, connectors.UseHome, address{Queue: strings.Repeat("q", 125)}, "no name"},
		{both, connectors.UseTopic, address{Queue: "q"}, "no topics"},
		{valid(t, &settings{Listen: "1"}), connectors.UseHome, address{Queue: "q"}, "needs url"},
		{valid(t, &settings{URL: "http://win"}), connectors.UseStandIn, address{Queue: "q"}, "SRMP only pushes"},
		{valid(t, &settings{URL: "http://win"}), connectors.UseHome, address{Queue: "q", Transactional: true}, "stream receipts"},
	} {
		a := c.settings.NewAddress(c.use).(*address)
		a.Queue, a.Transactional = c.keys.Queue, c.keys.Transactional
		found := a.Resolve("default")
		if got := fmt.Sprint(found); len(found) == 0 && a.String() != c.want || len(found) > 0 && !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s %s, want %s", c.keys.Queue, a, got, c.want)
		}
	}
}

func TestRepliesGoOnlyToConfiguredHosts(t *testing.T) {
	s := valid(t, &settings{URL: "https://win:8443/queues", ReceiptHosts: []string{"App1", "app2:81"}})
	for replyTo, want := range map[string]string{
		"https://WIN:8443/queues/private$/a":                              "https://WIN:8443/queues/private$/a",
		`MSMQ:DIRECT=OS:win\private$\a`:                                   "https://win:8443/queues/private$/a",
		`MSMQ:DIRECT=TCP:app1\PRIVATE$\a`:                                 "http://app1/msmq/PRIVATE$/a",
		"DIRECT=http://app1:9/msmq/private$/a":                            "http://app1:9/msmq/private$/a",
		"http://app2:81/msmq/private$/a":                                  "http://app2:81/msmq/private$/a",
		"http://app2/msmq/private$/a":                                     "",
		"https://win:9/queues/private$/a":                                 "",
		"http://app1.invalid/msmq/private$/a":                             "",
		"http://app1@x.invalid/msmq/a":                                    "",
		"MSMQ:PUBLIC=" + windowsID.String():                               "",
		"http://app1/msmq/a" + commitmentMark + "http://x.invalid/msmq/b": "",
	} {
		got := ""
		if a, err := connectors.ReplyAddress(s, replyTo); err == nil {
			got = a.(*address).postTo
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", replyTo, got, want)
		}
	}
}

func TestAReturnAddressFitsAQueueName(t *testing.T) {
	s, token := valid(t, &settings{Listen: "1"}), strings.Repeat("a", tokenDigits)
	replies := connectors.BridgeQueuesOf(s, connectors.BridgeQueueNames{Replies: strings.Repeat("long", 30)}).Replies
	replyTo, _ := connectors.ReturnAddress(s, replies, token)
	_, name, _ := strings.Cut(replyTo, "private$/")
	if queue, got, _ := cutToken(name); len(name) > maxQueueName || queue != replies.Key() || got != token {
		t.Errorf("got %s", replyTo)
	}
}
