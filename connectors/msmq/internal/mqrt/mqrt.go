// Package mqrt calls MSMQ's API in mqrt.dll, with no cgo. On any system but 64-bit
// Windows, every call fails with ErrNotInstalled.
//
// No call can be interrupted. One that fails returns a Code, unless the library is missing.
package mqrt

import (
	"errors"
	"fmt"
)

// ErrNotInstalled says that the computer has no mqrt.dll.
var ErrNotInstalled = errors.New("MSMQ is not installed")

// A Code is an HRESULT that tells of a failure.
type Code uint32 //nolint:errname // it is MSMQ's own word

// The codes that callers act on, or that an operator is likely to meet.
//
//nolint:errname // they are codes to switch on, not sentinels
const (
	Unspecified         Code = 0xC00E0001
	QueueNotFound       Code = 0xC00E0003
	QueueNotActive      Code = 0xC00E0004
	QueueExists         Code = 0xC00E0005
	InvalidHandle       Code = 0xC00E0007
	SharingViolation    Code = 0xC00E0009
	ServiceNotAvailable Code = 0xC00E000B
	NoDirectory         Code = 0xC00E0013
	IllegalPathName     Code = 0xC00E0014
	IllegalFormatName   Code = 0xC00E001E
	NotForFormatName    Code = 0xC00E0020
	AccessDenied        Code = 0xC00E0025
	NoResources         Code = 0xC00E0027
	StorageFailed       Code = 0xC00E002A
	DirectoryError      Code = 0xC00E0043
	TransactionUsage    Code = 0xC00E0050
	StaleHandle         Code = 0xC00E0056
	QueueDeleted        Code = 0xC00E005A
	Unsupported         Code = 0xC00E006A

	bufferOverflow  Code = 0xC00E001A
	timedOut        Code = 0xC00E001B
	alreadyReceived Code = 0xC00E001D
	nameOverflow    Code = 0xC00E001F
	messageNotFound Code = 0xC00E0088
)

var codeNames = map[Code]string{
	Unspecified:         "MQ_ERROR",
	QueueNotFound:       "MQ_ERROR_QUEUE_NOT_FOUND",
	QueueNotActive:      "MQ_ERROR_QUEUE_NOT_ACTIVE",
	QueueExists:         "MQ_ERROR_QUEUE_EXISTS",
	InvalidHandle:       "MQ_ERROR_INVALID_HANDLE",
	SharingViolation:    "MQ_ERROR_SHARING_VIOLATION",
	ServiceNotAvailable: "MQ_ERROR_SERVICE_NOT_AVAILABLE",
	NoDirectory:         "MQ_ERROR_NO_DS",
	IllegalPathName:     "MQ_ERROR_ILLEGAL_QUEUE_PATHNAME",
	IllegalFormatName:   "MQ_ERROR_ILLEGAL_FORMATNAME",
	NotForFormatName:    "MQ_ERROR_UNSUPPORTED_FORMATNAME_OPERATION",
	AccessDenied:        "MQ_ERROR_ACCESS_DENIED",
	NoResources:         "MQ_ERROR_INSUFFICIENT_RESOURCES",
	StorageFailed:       "MQ_ERROR_MESSAGE_STORAGE_FAILED",
	DirectoryError:      "MQ_ERROR_DS_ERROR",
	TransactionUsage:    "MQ_ERROR_TRANSACTION_USAGE",
	StaleHandle:         "MQ_ERROR_STALE_HANDLE",
	QueueDeleted:        "MQ_ERROR_QUEUE_DELETED",
	Unsupported:         "MQ_ERROR_UNSUPPORTED_OPERATION",
	bufferOverflow:      "MQ_ERROR_BUFFER_OVERFLOW",
	timedOut:            "MQ_ERROR_IO_TIMEOUT",
	alreadyReceived:     "MQ_ERROR_MESSAGE_ALREADY_RECEIVED",
	nameOverflow:        "MQ_ERROR_FORMATNAME_BUFFER_TOO_SMALL",
	messageNotFound:     "MQ_ERROR_MESSAGE_NOT_FOUND",
}

func (c Code) Error() string {
	if name, known := codeNames[c]; known {
		return fmt.Sprintf("%s (0x%08X)", name, uint32(c))
	}
	return fmt.Sprintf("MSMQ's error 0x%08X", uint32(c))
}

// CodeOf returns 0 for an error that wraps no Code.
func CodeOf(err error) Code {
	code, _ := errors.AsType[Code](err)
	return code
}

var (
	mqBeginTransaction              = newFunction("MQBeginTransaction")
	mqCloseCursor                   = newFunction("MQCloseCursor")
	mqCloseQueue                    = newFunction("MQCloseQueue")
	mqCreateCursor                  = newFunction("MQCreateCursor")
	mqCreateQueue                   = newFunction("MQCreateQueue")
	mqDeleteQueue                   = newFunction("MQDeleteQueue")
	mqFreeMemory                    = newFunction("MQFreeMemory")
	mqGetPrivateComputerInformation = newFunction("MQGetPrivateComputerInformation")
	mqGetQueueProperties            = newFunction("MQGetQueueProperties")
	mqLocateBegin                   = newFunction("MQLocateBegin")
	mqLocateEnd                     = newFunction("MQLocateEnd")
	mqLocateNext                    = newFunction("MQLocateNext")
	mqMgmtGetInfo                   = newFunction("MQMgmtGetInfo")
	mqOpenQueue                     = newFunction("MQOpenQueue")
	mqPathNameToFormatName          = newFunction("MQPathNameToFormatName")
	mqReceiveMessage                = newFunction("MQReceiveMessage")
	mqReceiveMessageByLookupID      = newFunction("MQReceiveMessageByLookupId")
	mqSendMessage                   = newFunction("MQSendMessage")
)
