package testbroker

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// SecureKafka is a private node with logins and ACLs. A user may do only what Allow has granted. Those who do not log in
// may do anything, and so the embedded Kafka is the administrator.
type SecureKafka struct {
	*KafkaNode

	Certs       Certs
	TLSAddr     string // TLS, with no login
	MutualAddr  string // TLS that demands a client certificate. That of Certs is the user "CN=guest"
	SASLAddr    string // PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER
	SASLTLSAddr string // the same over TLS

	tokenKey *rsa.PrivateKey
}

// StartSecureKafka starts a node at which each user can log in by PLAIN and by SCRAM, with the password in the map.
func StartSecureKafka(t TB, passwords map[string]string) *SecureKafka {
	t.Helper()
	s := &SecureKafka{Certs: NewCerts(t), TLSAddr: FreeAddr(t), MutualAddr: FreeAddr(t), SASLAddr: FreeAddr(t), SASLTLSAddr: FreeAddr(t)}
	keySet := "file:" + s.writeKeySet(t)
	options := KafkaOptions{
		jvm: []string{"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + keySet},
		listeners: []kafkaListener{
			{"TLS", "SSL", s.TLSAddr, s.TLSAddr},
			{"MUTUAL", "SSL", s.MutualAddr, s.MutualAddr},
			{"SASL", "SASL_PLAINTEXT", s.SASLAddr, s.SASLAddr},
			{"SASLTLS", "SASL_SSL", s.SASLTLSAddr, s.SASLTLSAddr},
		},
		Config: []string{
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users=User:ANONYMOUS",
			"ssl.keystore.type=PEM",
			"ssl.keystore.location=" + s.writeKeyStore(t),
			"ssl.truststore.type=PEM",
			"ssl.truststore.location=" + s.Certs.CA,
			"listener.name.mutual.ssl.client.auth=required",
			"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			"sasl.oauthbearer.jwks.endpoint.url=" + keySet,
			"sasl.oauthbearer.expected.audience=kafka",
			"sasl.oauthbearer.expected.issuer=test",
		},
	}
	var users string
	for user, password := range passwords {
		users += fmt.Sprintf(" user_%s=%q", user, password)
	}
	const security = "org.apache.kafka.common.security."
	for _, listener := range []string{"listener.name.sasl.", "listener.name.sasltls."} {
		options.Config = append(options.Config,
			listener+"plain.sasl.jaas.config="+security+"plain.PlainLoginModule required"+users+";",
			listener+"scram-sha-256.sasl.jaas.config="+security+"scram.ScramLoginModule required;",
			listener+"scram-sha-512.sasl.jaas.config="+security+"scram.ScramLoginModule required;",
			listener+"oauthbearer.sasl.jaas.config="+security+"oauthbearer.OAuthBearerLoginModule required;",
			listener+"oauthbearer.sasl.server.callback.handler.class="+security+"oauthbearer.OAuthBearerValidatorCallbackHandler")
	}
	s.KafkaNode = StartKafka(t, options)
	for user, password := range passwords {
		login := scram.Auth{User: user, Pass: password}
		s.addSCRAM(login, kadm.ScramSha256, login.AsSha256Mechanism())
		s.addSCRAM(login, kadm.ScramSha512, login.AsSha512Mechanism())
	}
	return s
}

func (s *SecureKafka) writeKeyStore(t TB) string {
	t.Helper()
	key, keyErr := os.ReadFile(s.Certs.ServerKey)
	cert, certErr := os.ReadFile(s.Certs.ServerCert)
	must(t, errors.Join(keyErr, certErr), "read the server's certificate")
	path := filepath.Join(s.Certs.Dir, "keystore.pem")
	writeFile(t, path, "%s%s", key, cert)
	return path
}

func (s *SecureKafka) writeKeySet(t TB) string {
	t.Helper()
	var err error
	s.tokenKey, err = rsa.GenerateKey(rand.Reader, 2048)
	must(t, err, "generate a key")
	path := filepath.Join(s.Certs.Dir, "jwks.json")
	writeFile(t, path, `{"keys":[{"kty":"RSA","kid":"1","use":"sig","alg":"RS256","e":"AQAB","n":%q}]}`,
		base64.RawURLEncoding.EncodeToString(s.tokenKey.N.Bytes()))
	return path
}

// addSCRAM stores a credential, and waits until the broker accepts it.
func (s *SecureKafka) addSCRAM(login scram.Auth, stored kadm.ScramMechanism, offered sasl.Mechanism) {
	s.t.Helper()
	eventuallyKafka(s.t, func(ctx context.Context) error {
		altered, err := s.Admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: login.User, Password: login.Pass, Mechanism: stored, Iterations: 4096}})
		return errors.Join(err, altered.Error())
	})
	eventuallyKafka(s.t, func(ctx context.Context) error {
		client := s.newClient(kgo.SeedBrokers(s.SASLAddr), kgo.SASL(offered))
		defer client.Close()
		return client.Ping(ctx)
	})
}

// Token returns a signed token with which the user can log in by OAUTHBEARER until it expires.
func (s *SecureKafka) Token(user string, expires time.Time) string {
	s.t.Helper()
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"alg":"RS256","kid":"1"}`)) + "." + encode(fmt.Appendf(nil,
		`{"sub":%q,"aud":"kafka","iss":"test","iat":%d,"exp":%d}`, user, expires.Add(-2*time.Hour).Unix(), expires.Unix()))
	sum := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, s.tokenKey, crypto.SHA256, sum[:])
	must(s.t, err, "sign a token")
	return signed + "." + encode(signature)
}

// Allow grants the user what the builder names, such as kadm.NewACLs().Topics("orders").Operations(kadm.OpRead), and
// waits until the broker knows of it. The names are literal unless the builder has a pattern.
func (s *SecureKafka) Allow(user string, acls *kadm.ACLBuilder) {
	s.t.Helper()
	acls.Allow("User:" + user).AllowHosts("*")
	if acls.ValidateCreate() != nil {
		acls.ResourcePatternType(kadm.ACLPatternLiteral)
	}
	eventuallyKafka(s.t, func(ctx context.Context) error {
		created, err := s.Admin.CreateACLs(ctx, acls)
		for _, acl := range created {
			err = errors.Join(err, acl.Err)
		}
		if err != nil {
			return err
		}
		described, err := s.Admin.DescribeACLs(ctx, acls)
		for _, filter := range described {
			if len(filter.Described) == 0 {
				return errors.New("an ACL has not reached the broker")
			}
		}
		return err
	})
}
