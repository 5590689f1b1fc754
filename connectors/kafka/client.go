package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/message"
)

const (
	dialTimeout = 10 * time.Second

	// retryTime is how long a request follows a moving leader or coordinator before its failure shows.
	retryTime = 5 * time.Second

	// maxResponse leaves room for the largest message beside a full fetch.
	maxResponse = message.MaxSize + 4*fetchBytes
)

// newClient returns a client that has not connected yet.
func (s *system) newClient(purpose string, more ...kgo.Opt) (*kgo.Client, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(s.settings.Brokers...),
		kgo.ClientID(fmt.Sprintf("%s %s (%s)", s.env.Bridge, s.env.Instance, purpose)),
		kgo.Dialer(s.settings.dial),
		kgo.MaxVersions(protocolVersions()),
		kgo.RetryTimeoutFn(retryTimeFor),
		kgo.RetryBackoffFn(backOff),
		kgo.AlwaysRetryEOF(), // or one dead broker behind a proxy fails requests that the others could answer
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.BrokerMaxReadBytes(maxResponse),
		kgo.DisableClientMetrics(),
	}
	if mechanism := s.settings.mechanism(); mechanism != nil {
		options = append(options, kgo.SASL(mechanism))
	}
	return kgo.NewClient(append(options, more...)...)
}

// retryTimeFor is short for metadata, which any broker can give: if none does, the cluster is out of reach.
func retryTimeFor(request int16) time.Duration {
	if request == kmsg.Metadata.Int16() {
		return time.Second
	}
	return retryTime
}

// protocolVersions keeps to the transaction protocol that every broker has, in which the client
// itself adds each partition to its transaction.
func protocolVersions() *kversion.Versions {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	versions.SetMaxKeyVersion(kmsg.AddPartitionsToTxn.Int16(), 3)
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
	versions.SetMaxKeyVersion(kmsg.InitProducerID.Int16(), 5)
	return versions
}

// backOff is the pause after so many failures in a row.
func backOff(failures int) time.Duration {
	return min(10*time.Millisecond<<min(failures, 7), time.Second)
}

var errNoTLS = errors.New("cannot start TLS")

// dial reads the certificates anew for each connection.
func (s *settings) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	if s.TLS == nil {
		return dialer.DialContext(ctx, network, cmp.Or(s.proxy, address))
	}
	config, err := s.TLS.Client()
	if err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(address) // the dialer reports a bad address
	config.ServerName = cmp.Or(config.ServerName, host)
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, network, address)
	if failed, ok := errors.AsType[*net.OpError](err); err != nil && (!ok || failed.Op != "dial") {
		if errors.Is(err, io.EOF) {
			err = errors.New("the broker closed the connection, as it does if its listener has no TLS")
		}
		return nil, fmt.Errorf("%w with %s: %w", errNoTLS, address, err)
	}
	return conn, err
}

var errNoLogin = errors.New("cannot log in to Kafka")

// asNoLogin keeps a file that cannot be read from being taken for a broker that does not answer.
func asNoLogin(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", errNoLogin, err)
}

// mechanism reads the password or token anew for each login. It is nil without SASL.
func (s *settings) mechanism() sasl.Mechanism {
	scramLogin := func(context.Context) (scram.Auth, error) {
		password, err := s.ReadPassword()
		return scram.Auth{User: s.User, Pass: string(password)}, asNoLogin(err)
	}
	switch s.SASL {
	case saslPlain:
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			password, err := s.ReadPassword()
			return plain.Auth{User: s.User, Pass: string(password)}, asNoLogin(err)
		})
	case saslScram256:
		return scram.Sha256(scramLogin)
	case saslScram512:
		return scram.Sha512(scramLogin)
	case saslOAuth:
		return oauth.Oauth(s.readToken)
	default:
		return nil
	}
}

func (s *settings) readToken(context.Context) (oauth.Auth, error) {
	data, err := os.ReadFile(string(s.TokenFile))
	if err != nil {
		return oauth.Auth{}, asNoLogin(fmt.Errorf("token_file: %w", err))
	}
	token := strings.TrimSpace(text.Decode(data))
	if token == "" {
		return oauth.Auth{}, asNoLogin(fmt.Errorf("token_file: %s is empty", s.TokenFile))
	}
	return oauth.Auth{Token: token}, nil
}
