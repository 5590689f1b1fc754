package mqsim

type reason = int32

// MQRC values.
const (
	dataLengthError          reason = 2010
	expiryError              reason = 2013
	feedbackError            reason = 2014
	handleNotAvailable       reason = 2017
	objectHandleError        reason = 2019
	syncpointLimitReached    reason = 2024
	descriptorError          reason = 2026
	missingReplyToQ          reason = 2027
	messageTypeError         reason = 2029
	tooBigForQueue           reason = 2030
	noMessage                reason = 2033
	notAuthorized            reason = 2035
	notOpenForBrowse         reason = 2036
	notOpenForInput          reason = 2037
	notOpenForInquire        reason = 2038
	notOpenForOutput         reason = 2039
	objectInUse              reason = 2042
	objectDescriptorError    reason = 2044
	notValidForType          reason = 2045
	optionsError             reason = 2046
	persistenceError         reason = 2047
	persistentNotAllowed     reason = 2048
	priorityError            reason = 2050
	queueDeleted             reason = 2052
	queueFull                reason = 2053
	managerNameError         reason = 2058
	managerNotAvailable      reason = 2059
	selectorError            reason = 2067
	selectorNotForType       reason = 2068
	truncationAccepted       reason = 2079
	truncationRefused        reason = 2080
	unknownObjectName        reason = 2085
	unknownRemoteManager     reason = 2087
	transmissionUsageError   reason = 2092
	notOpenForSetAll         reason = 2095
	notOpenForSetIdentity    reason = 2096
	deadLetterHeaderError    reason = 2141
	putOptionsError          reason = 2173
	getOptionsError          reason = 2186
	unknownTransmissionQueue reason = 2196
	sequenceNumberError      reason = 2250
	offsetError              reason = 2251
	transmissionHeaderError  reason = 2260
	channelDefinitionError   reason = 2277
	rfhError                 reason = 2334
	rfhFormatError           reason = 2421
	unknownChannel           reason = 2540
)

// MQOO values. Those of context are also MQPMO values.
const (
	openExclusive = 4
	openInput     = 1 | 2 | openExclusive
	openBrowse    = 8
	openOutput    = 16
	openInquire   = 32
	setIdentity   = 1024
	setAll        = 2048
)

// MQGMO and MQMO values. Those of syncpoint are also MQPMO values.
const (
	getWait         = 1
	syncpoint       = 2
	noSyncpoint     = 4
	browseFirst     = 16
	browseNext      = 32
	acceptTruncated = 64

	matchMsgID    = 1
	matchCorrelID = 2
	matchToken    = 32
)

// Values of a descriptor's Report, for tests to combine. The options with data
// include the plain ones.
const (
	ReportCOA             = 0x100
	ReportCOAWithData     = 0x300
	ReportCOD             = 0x800
	ReportExpiration      = 0x200000
	ReportException       = 0x1000000
	ReportExceptionInFull = 0x7000000
	ReportPassMsgID       = 128
	ReportPassCorrelID    = 64
)

// Values of a report's Feedback.
const (
	FeedbackExpiration = 258
	FeedbackCOA        = 259
	FeedbackCOD        = 260
)
