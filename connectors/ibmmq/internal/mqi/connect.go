package mqi

import (
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// MaxMessageLength is the most that any queue manager or channel allows.
const MaxMessageLength = 100 << 20

// Target says how to reach a queue manager. With neither Channel nor CCDT nor
// Local, the library decides by its own environment and mqclient.ini.
type Target struct {
	QueueManager   string
	Local          bool // local bindings
	Channel        string
	ConnectionName string // "host(port),host(port)"
	CCDT           string // a URL
	User, Password string

	KeyRepository, KeyPassword, CertificateLabel string
	CipherSpec, PeerName                         string
}

// Options of MQCONNX.
const (
	shareHandleBlocking = 64
	localBinding        = 1024
	clientBinding       = 2048
	reconnectDisabled   = 33554432
)

// Connect calls MQCONNX. The library's own reconnection is off, because it would
// roll work back unseen and may reach another queue manager.
func (l *Library) Connect(target *Target) (*Conn, error) {
	var memory pinned
	defer memory.release()
	options := &connectOptions{StrucID: id("CNO "), Version: 5, Options: shareHandleBlocking | clientBinding | reconnectDisabled}
	switch {
	case target.Local:
		options.Options = shareHandleBlocking | localBinding
	case target.Channel != "":
		options.ClientConn = channel(target, &memory)
		memory.Pin(options.ClientConn)
	case target.CCDT != "":
		options.Version = 6
		options.CCDTUrl, options.CCDTUrlLength = memory.text(target.CCDT)
	default:
		options.Options &^= clientBinding
	}
	if target.User != "" {
		const userAndPassword = 1
		login := &securityParameters{StrucID: id("CSP "), Version: 1, AuthenticationType: userAndPassword}
		login.UserID, login.UserIDLength = memory.text(target.User)
		login.Password, login.PasswordLength = memory.text(target.Password)
		memory.Pin(login)
		options.SecurityParms = login
	}
	if target.KeyRepository != "" || target.CertificateLabel != "" {
		options.SSLConfig = keyStore(target, &memory)
		memory.Pin(options.SSLConfig)
	}

	c := &Conn{library: l, leave: func() {}}
	if options.SSLConfig != nil {
		c.leave = l.keyStores.enter(target.KeyRepository)
	}
	var name [48]byte
	setText(name[:], target.QueueManager)
	purego.SyscallN(l.connx, uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(options)), uintptr(unsafe.Pointer(&c.handle)),
		uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
	switch {
	case c.completion == completedWithWarning && Reason(c.reason) == SSLAlreadyInitialized && l.keyStores.anyBut(target.KeyRepository):
		// The handle works, but perhaps with another system's key store, and so as someone else.
		// The warning alone does not tell: a second connection with the same store gets it too.
		err := c.failure("MQCONNX")
		c.Disconnect()
		return nil, err
	case c.resultOrWarning("MQCONNX") == nil:
		return c, nil
	default:
		c.leave()
		return nil, c.failure("MQCONNX")
	}
}

// keyStores counts the connections, made or being made, that name each key store.
type keyStores struct {
	mu    sync.Mutex
	users map[string]int
}

func (k *keyStores) enter(store string) (leave func()) {
	k.count(store, 1)
	return sync.OnceFunc(func() { k.count(store, -1) })
}

func (k *keyStores) count(store string, change int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.users[store] += change
}

func (k *keyStores) anyBut(store string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for other, users := range k.users {
		if other != store && users > 0 {
			return true
		}
	}
	return false
}

// channel starts from the defaults of a client-connection channel.
func channel(target *Target, memory *pinned) *channelDefinition {
	const unlimited, clientConnection, tcp, unavailable = 999999999, 6, 2, -1
	cd := &channelDefinition{
		Version: 11, StrucLength: 1984, ChannelType: clientConnection, TransportType: tcp, MaxMsgLength: MaxMessageLength,
		BatchSize: 50, DiscInterval: 6000, Retries: [4]int32{10, 60, unlimited, 1200}, SeqNumberWrap: unlimited,
		PutAuthority: 1, MCAType: 1, MsgRetryCount: 10, MsgRetryInterval: 1000, HeartbeatInterval: 1, NonPersistentMsgSpeed: 2,
		ExitNameLength: 128, ExitDataLength: 32, KeepAliveInterval: -1, HdrCompList: [2]int32{0, unavailable},
		CLWLChannelWeight: 50, SharingConversations: 10, MaxInstances: [2]int32{unlimited, unlimited},
		ConnectionAffinity: 1, BatchDataLimit: 5000, UseDLQ: 2,
	}
	for i := 1; i < len(cd.MsgCompList); i++ {
		cd.MsgCompList[i] = unavailable
	}
	setText(cd.ChannelName[:], target.Channel)
	setText(cd.ConnectionName[:], target.ConnectionName)
	setText(cd.SSLCipherSpec[:], target.CipherSpec)
	setText(cd.CertificateLabel[:], target.CertificateLabel)
	cd.SSLPeerName, cd.SSLPeerNameLength = memory.text(target.PeerName)
	return cd
}

func keyStore(target *Target, memory *pinned) *sslOptions {
	sco := &sslOptions{StrucID: id("SCO "), Version: 5, SuiteB: [4]int32{1}}
	setText(sco.KeyRepository[:], target.KeyRepository)
	setText(sco.CertificateLabel[:], target.CertificateLabel)
	if target.KeyPassword != "" {
		sco.Version = 6
		sco.KeyRepoPassword, sco.KeyRepoPasswordLength = memory.text(target.KeyPassword)
	}
	return sco
}

// pinned holds what the library reaches through pointers inside structures.
type pinned struct {
	runtime.Pinner
	texts [][]byte
}

func (p *pinned) text(s string) (*byte, int32) {
	if s == "" {
		return nil, 0
	}
	text := append([]byte(s), 0)
	p.Pin(&text[0])
	p.texts = append(p.texts, text)
	return &text[0], int32(len(s))
}

// release also wipes the texts, since some are passwords.
func (p *pinned) release() {
	for _, text := range p.texts {
		clear(text)
	}
	p.Unpin()
}
