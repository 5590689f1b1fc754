package mqi

import (
	"bytes"
	"structs"
)

// Each structure has its newest length, whatever Version is sent. Only the fields
// in use, or whose default is not zero, have names.

type objectDescriptor struct { // MQOD
	_              structs.HostLayout
	StrucID        [4]byte
	Version        int32
	ObjectType     int32
	ObjectName     [48]byte
	ObjectQMgrName [48]byte
	DynamicQName   [48]byte
	_              [268]byte
}

type getOptions struct { // MQGMO
	_              structs.HostLayout
	StrucID        [4]byte
	Version        int32
	Options        int32
	WaitInterval   int32
	_              [56]byte
	MatchOptions   int32
	Statuses       [4]byte
	MsgToken       [16]byte
	ReturnedLength int32
	_              [12]byte
}

type putOptions struct { // MQPMO
	_       structs.HostLayout
	StrucID [4]byte
	Version int32
	Options int32
	Timeout int32
	_       [168]byte
}

type connectOptions struct { // MQCNO
	_             structs.HostLayout
	StrucID       [4]byte
	Version       int32
	Options       int32
	_             int32
	ClientConn    *channelDefinition
	_             [128]byte
	SSLConfig     *sslOptions
	_             [32]byte
	SecurityParms *securityParameters
	CCDTUrl       *byte
	_             int32
	CCDTUrlLength int32
	_             [56]byte
}

type channelDefinition struct { // MQCD
	_                     structs.HostLayout
	ChannelName           [20]byte
	Version               int32
	ChannelType           int32
	TransportType         int32
	_                     [272]byte
	BatchSize             int32
	DiscInterval          int32
	Retries               [4]int32
	_                     [512]byte
	SeqNumberWrap         int32
	MaxMsgLength          int32
	PutAuthority          int32
	_                     [168]byte
	MCAType               int32
	ConnectionName        [264]byte
	_                     [184]byte
	MsgRetryCount         int32
	MsgRetryInterval      int32
	HeartbeatInterval     int32
	_                     int32
	NonPersistentMsgSpeed int32
	StrucLength           int32
	ExitNameLength        int32
	ExitDataLength        int32
	_                     [184]byte
	SSLCipherSpec         [32]byte
	SSLPeerName           *byte
	SSLPeerNameLength     int32
	_                     int32
	KeepAliveInterval     int32
	_                     [52]byte
	HdrCompList           [2]int32
	MsgCompList           [16]int32
	_                     [8]byte
	CLWLChannelWeight     int32
	_                     [8]byte
	SharingConversations  int32
	_                     int32
	MaxInstances          [2]int32
	_                     int32
	ConnectionAffinity    int32
	BatchDataLimit        int32
	UseDLQ                int32
	_                     int32
	CertificateLabel      [64]byte
	_                     [16]byte
}

type securityParameters struct { // MQCSP
	_                  structs.HostLayout
	StrucID            [4]byte
	Version            int32
	AuthenticationType int32
	_                  int32
	UserID             *byte
	_                  int32
	UserIDLength       int32
	_                  [8]byte
	Password           *byte
	_                  int32
	PasswordLength     int32
	_                  [48]byte
}

type sslOptions struct { // MQSCO
	_                     structs.HostLayout
	StrucID               [4]byte
	Version               int32
	KeyRepository         [256]byte
	_                     [280]byte
	SuiteB                [4]int32
	_                     int32
	CertificateLabel      [64]byte
	_                     int32
	KeyRepoPassword       *byte
	_                     int32
	KeyRepoPasswordLength int32
	_                     [24]byte
}

func id(text string) [4]byte { return [4]byte([]byte(text)) }

func setText(field []byte, text string) {
	for i := copy(field, text); i < len(field); i++ {
		field[i] = ' '
	}
}

func getText(field []byte) string {
	field, _, _ = bytes.Cut(field, []byte{0})
	return string(bytes.TrimRight(field, " "))
}
