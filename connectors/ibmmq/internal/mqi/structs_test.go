package mqi

import (
	"reflect"
	"strings"
	"testing"
)

// The numbers are offsetof and sizeof, from IBM's cmqc.h and cmqxc.h on x86-64.
func TestStructuresMatchIBMsHeaders(t *testing.T) {
	for structure, want := range map[reflect.Type]map[string]uintptr{
		reflect.TypeFor[objectDescriptor](): {
			"size": 424, "StrucID": 0, "Version": 4, "ObjectType": 8, "ObjectName": 12,
			"ObjectQMgrName": 60, "DynamicQName": 108,
		},
		reflect.TypeFor[getOptions](): {
			"size": 112, "StrucID": 0, "Version": 4, "Options": 8, "WaitInterval": 12,
			"MatchOptions": 72, "Statuses": 76, "MsgToken": 80, "ReturnedLength": 96,
		},
		reflect.TypeFor[putOptions](): {
			"size": 184, "StrucID": 0, "Version": 4, "Options": 8, "Timeout": 12,
		},
		reflect.TypeFor[connectOptions](): {
			"size": 272, "StrucID": 0, "Version": 4, "Options": 8, "ClientConn": 16,
			"SSLConfig": 152, "SecurityParms": 192, "CCDTUrl": 200, "CCDTUrlLength": 212,
		},
		reflect.TypeFor[channelDefinition](): {
			"size": 2000, "ChannelName": 0, "Version": 20, "ChannelType": 24, "TransportType": 28,
			"BatchSize": 304, "DiscInterval": 308, "Retries": 312, "SeqNumberWrap": 840, "MaxMsgLength": 844,
			"PutAuthority": 848, "MCAType": 1020, "ConnectionName": 1024, "MsgRetryCount": 1472, "MsgRetryInterval": 1476,
			"HeartbeatInterval": 1480, "NonPersistentMsgSpeed": 1488, "StrucLength": 1492, "ExitNameLength": 1496, "ExitDataLength": 1500,
			"SSLCipherSpec": 1688, "SSLPeerName": 1720, "SSLPeerNameLength": 1728, "KeepAliveInterval": 1736, "HdrCompList": 1792,
			"MsgCompList": 1800, "CLWLChannelWeight": 1872, "SharingConversations": 1884, "MaxInstances": 1892, "ConnectionAffinity": 1904,
			"BatchDataLimit": 1908, "UseDLQ": 1912, "CertificateLabel": 1920,
		},
		reflect.TypeFor[securityParameters](): {
			"size": 104, "StrucID": 0, "Version": 4, "AuthenticationType": 8, "UserID": 16,
			"UserIDLength": 28, "Password": 40, "PasswordLength": 52,
		},
		reflect.TypeFor[sslOptions](): {
			"size": 672, "StrucID": 0, "Version": 4, "KeyRepository": 8, "SuiteB": 544,
			"CertificateLabel": 564, "KeyRepoPassword": 632, "KeyRepoPasswordLength": 644,
		},
	} {
		got := map[string]uintptr{"size": structure.Size()}
		for field := range structure.Fields() {
			if field.IsExported() {
				got[field.Name] = field.Offset
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %v\nwant %v", structure, got, want)
		}
	}
}

func TestMissingLibrarySaysWhatToInstall(t *testing.T) {
	path := t.TempDir() + "/absent.so"
	if _, err := Load(path); err == nil || !strings.Contains(err.Error(), "install the IBM MQ client") || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}
