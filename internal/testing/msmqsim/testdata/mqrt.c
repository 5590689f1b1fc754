// A simulated mqrt.dll, for tests only. Like the real one, it checks each call's arguments and passes the call
// to a service, which is package msmqsim at the loopback port in QBRIDGE_MSMQSIM.
//
// Every constant, layout and signature comes from mq.h. The service knows constants only by name, and gets their
// values from here.
#include <winsock2.h>
#include <windows.h>
#include <propidl.h>
#include <transact.h>
#include <mq.h>
#include <stdio.h>
#include <stdlib.h>

// This header ends at MSMQ 3.0. The value is that of Microsoft's windows-rs.
#define PROPID_M_DEADLETTER_QUEUE (PROPID_M_BASE + 67)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CONSTANT(name) {#name, (DWORD)(name)}

static const struct { const char *name; DWORD value; } constants[] = {
	CONSTANT(MQ_ERROR), CONSTANT(MQ_ERROR_ACCESS_DENIED), CONSTANT(MQ_ERROR_ILLEGAL_CURSOR_ACTION),
	CONSTANT(MQ_ERROR_ILLEGAL_FORMATNAME), CONSTANT(MQ_ERROR_ILLEGAL_PROPERTY_VALUE), CONSTANT(MQ_ERROR_ILLEGAL_QUEUE_PATHNAME),
	CONSTANT(MQ_ERROR_INSUFFICIENT_PROPERTIES), CONSTANT(MQ_ERROR_INSUFFICIENT_RESOURCES), CONSTANT(MQ_ERROR_INVALID_HANDLE),
	CONSTANT(MQ_ERROR_INVALID_PARAMETER), CONSTANT(MQ_ERROR_IO_TIMEOUT), CONSTANT(MQ_ERROR_MESSAGE_ALREADY_RECEIVED),
	CONSTANT(MQ_ERROR_MESSAGE_NOT_FOUND), CONSTANT(MQ_ERROR_NO_DS), CONSTANT(MQ_ERROR_PROPERTY), CONSTANT(MQ_ERROR_QUEUE_DELETED),
	CONSTANT(MQ_ERROR_QUEUE_EXISTS), CONSTANT(MQ_ERROR_QUEUE_NOT_FOUND), CONSTANT(MQ_ERROR_SERVICE_NOT_AVAILABLE),
	CONSTANT(MQ_ERROR_SHARING_VIOLATION), CONSTANT(MQ_ERROR_STALE_HANDLE), CONSTANT(MQ_ERROR_TRANSACTION_SEQUENCE),
	CONSTANT(MQ_ERROR_TRANSACTION_USAGE), CONSTANT(MQ_ERROR_UNSUPPORTED_ACCESS_MODE),
	CONSTANT(MQ_ERROR_UNSUPPORTED_FORMATNAME_OPERATION), CONSTANT(MQ_ERROR_UNSUPPORTED_OPERATION),

	CONSTANT(MQ_RECEIVE_ACCESS), CONSTANT(MQ_SEND_ACCESS), CONSTANT(MQ_PEEK_ACCESS), CONSTANT(MQ_DENY_NONE),
	CONSTANT(MQ_DENY_RECEIVE_SHARE), CONSTANT(MQ_ACTION_PEEK_CURRENT), CONSTANT(MQ_ACTION_PEEK_NEXT),
	CONSTANT(MQ_LOOKUP_PEEK_CURRENT), CONSTANT(MQ_LOOKUP_PEEK_NEXT), CONSTANT(MQ_LOOKUP_PEEK_PREV),
	CONSTANT(MQ_LOOKUP_PEEK_FIRST), CONSTANT(MQ_LOOKUP_PEEK_LAST), CONSTANT(MQ_LOOKUP_RECEIVE_CURRENT),

	CONSTANT(MQMSG_CLASS_ACK_REACH_QUEUE), CONSTANT(MQMSG_CLASS_ACK_RECEIVE), CONSTANT(MQMSG_CLASS_NACK_BAD_DST_Q),
	CONSTANT(MQMSG_CLASS_NACK_REACH_QUEUE_TIMEOUT), CONSTANT(MQMSG_CLASS_NACK_Q_EXCEED_QUOTA),
	CONSTANT(MQMSG_CLASS_NACK_BAD_SIGNATURE), CONSTANT(MQMSG_CLASS_NACK_NOT_TRANSACTIONAL_Q),
	CONSTANT(MQMSG_CLASS_NACK_NOT_TRANSACTIONAL_MSG), CONSTANT(MQMSG_CLASS_NACK_Q_DELETED), CONSTANT(MQMSG_CLASS_NACK_Q_PURGED),
	CONSTANT(MQMSG_CLASS_NACK_RECEIVE_TIMEOUT), CONSTANT(MQMSG_ACKNOWLEDGMENT_POS_ARRIVAL),
	CONSTANT(MQMSG_ACKNOWLEDGMENT_POS_RECEIVE), CONSTANT(MQMSG_ACKNOWLEDGMENT_NEG_ARRIVAL),
	CONSTANT(MQMSG_ACKNOWLEDGMENT_NEG_RECEIVE), CONSTANT(MQMSG_DELIVERY_RECOVERABLE), CONSTANT(MQMSG_DEADLETTER),
	CONSTANT(MQ_MAX_PRIORITY), CONSTANT(MQ_TRANSACTIONAL), CONSTANT(MQ_AUTHENTICATE), CONSTANT(MQ_PRIV_LEVEL_OPTIONAL),
	CONSTANT(INFINITE),
};

// A frame is its length, and then fields: a name, a NUL, the data's length and the data.
typedef struct { char *data; DWORD size; } frame;
typedef struct { const char *data; DWORD size; } field;

static void append(frame *f, const void *data, DWORD size) {
	f->data = realloc(f->data, f->size + size + 1);
	memcpy(f->data + f->size, data, size);
	f->size += size;
}

static void put(frame *f, const char *name, const void *data, DWORD size) {
	if (f->size == 0) append(f, &size, sizeof size); // the place of the frame's length
	append(f, name, strlen(name) + 1);
	append(f, &size, sizeof size);
	append(f, data, size);
}

static void put_number(frame *f, const char *name, ULONGLONG n) { put(f, name, &n, sizeof n); }
static void put_text(frame *f, const char *name, LPCWSTR text) { put(f, name, text, wcslen(text) * sizeof(WCHAR)); }

static field get(const frame *f, const char *name) {
	for (const char *at = f->data; at < f->data + f->size;) {
		field found = {at + strlen(at) + 1 + sizeof(DWORD), 0};
		memcpy(&found.size, found.data - sizeof(DWORD), sizeof(DWORD));
		if (strcmp(at, name) == 0) return found;
		at = found.data + found.size;
	}
	return (field){"", 0};
}

static ULONGLONG get_number(const frame *f, const char *name) {
	field found = get(f, name);
	ULONGLONG n = 0;
	memcpy(&n, found.data, min(found.size, sizeof n));
	return n;
}

// The process keeps all its connections, so the service sees it end when one closes. One is never used,
// since Wine leaves open the sockets that a killed process was waiting on.
static SRWLOCK pool_lock = SRWLOCK_INIT;
static SOCKET pool[4096], unused_connection = INVALID_SOCKET;
static DWORD pooled;
static LONG allocations;

static BOOL transfer(SOCKET s, char *data, DWORD size, BOOL sending) {
	for (int n; size > 0; data += n, size -= n)
		if ((n = sending ? send(s, data, size, 0) : recv(s, data, size, 0)) <= 0) return FALSE;
	return TRUE;
}

static BOOL send_frame(SOCKET s, frame *f) {
	DWORD size = f->size - sizeof size;
	memcpy(f->data, &size, sizeof size);
	BOOL sent = transfer(s, f->data, f->size, TRUE);
	free(f->data);
	*f = (frame){0};
	return sent;
}

static SOCKET connect_to_service(void) {
	char port[8] = "";
	WCHAR computer[256];
	DWORD length = COUNT(computer);
	WSADATA version;
	FILETIME created, unused;
	GetEnvironmentVariableA("QBRIDGE_MSMQSIM", port, sizeof port);
	if (atoi(port) == 0 || WSAStartup(MAKEWORD(2, 2), &version) != 0) return INVALID_SOCKET;
	GetComputerNameExW(ComputerNamePhysicalDnsHostname, computer, &length);
	GetProcessTimes(GetCurrentProcess(), &created, &unused, &unused, &unused);

	frame hello = {0};
	put_number(&hello, "process", (ULONGLONG)created.dwLowDateTime << 32 | GetCurrentProcessId());
	put_text(&hello, "computer", computer);
	for (size_t i = 0; i < COUNT(constants); i++) put_number(&hello, constants[i].name, constants[i].value);
	struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(atoi(port)), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	SOCKET s = socket(AF_INET, SOCK_STREAM, 0);
	setsockopt(s, IPPROTO_TCP, TCP_NODELAY, (const char *)&(BOOL){TRUE}, sizeof(BOOL));
	if (connect(s, (struct sockaddr *)&to, sizeof to) == 0 && send_frame(s, &hello)) return s;
	free(hello.data);
	closesocket(s);
	return INVALID_SOCKET;
}

// ask replaces the request with the service's answer.
static HRESULT ask(const char *call, frame *f) {
	put(f, "call", call, strlen(call));
	put_number(f, "allocations", allocations);
	AcquireSRWLockExclusive(&pool_lock);
	if (unused_connection == INVALID_SOCKET) unused_connection = connect_to_service();
	SOCKET s = pooled > 0 ? pool[--pooled] : connect_to_service();
	ReleaseSRWLockExclusive(&pool_lock);
	DWORD size;
	if (s == INVALID_SOCKET || !send_frame(s, f) || !transfer(s, (char *)&size, sizeof size, FALSE) ||
	    !transfer(s, f->data = malloc(size), size, FALSE)) {
		closesocket(s);
		f->size = 0;
		return MQ_ERROR_SERVICE_NOT_AVAILABLE;
	}
	f->size = size;
	AcquireSRWLockExclusive(&pool_lock);
	pool[pooled++] = s;
	ReleaseSRWLockExclusive(&pool_lock);
	return (HRESULT)get_number(f, "result");
}

static HRESULT finish(frame *f, HRESULT result) {
	free(f->data);
	return result;
}

static HRESULT ask_for_handle(const char *call, frame *f, HANDLE *handle) {
	HRESULT result = ask(call, f);
	if (SUCCEEDED(result)) *handle = (HANDLE)get_number(f, "handle");
	return finish(f, result);
}

static HRESULT ask_about(const char *call, HANDLE handle) {
	frame f = {0};
	put_number(&f, "handle", (ULONGLONG)handle);
	return finish(&f, ask(call, &f));
}

// Memory for the caller has a mark before it, so that MQFreeMemory can refuse any other.
#define MARK 0x4D514D454D4F5259ULL

static void *allocate(const void *data, DWORD size) {
	ULONGLONG *block = calloc(1, sizeof(ULONGLONG) + size + sizeof(WCHAR));
	block[0] = MARK;
	InterlockedIncrement(&allocations);
	return data ? memcpy(block + 1, data, size) : block + 1;
}

VOID WINAPI MQFreeMemory(PVOID memory) {
	ULONGLONG *block = (ULONGLONG *)memory - 1;
	if (block[0] != MARK) {
		fputs("MQFreeMemory was given memory that MSMQ had not allocated\n", stderr);
		ExitProcess(70);
	}
	*(volatile ULONGLONG *)block = 0;
	free(block);
	InterlockedDecrement(&allocations);
}

enum { SET = 1, GET = 2, ID = 4 }; // an ID has exactly 20 bytes

// A property whose size varies names the one that tells its size.
typedef struct { PROPID id; const char *name; VARTYPE type; int use; PROPID size; } property;

#define PROPERTY(name, type, use) {name, #name, type, use, 0}
#define SIZED(name, type, use, size) {name, #name, type, use, size}, {size, #size, VT_UI4, GET, 0}
#define BYTES (VT_VECTOR | VT_UI1)
#define TEXTS (VT_VECTOR | VT_LPWSTR)

static const property of_message[] = {
	PROPERTY(PROPID_M_CLASS, VT_UI2, SET | GET),
	PROPERTY(PROPID_M_MSGID, BYTES, SET | GET | ID),
	PROPERTY(PROPID_M_CORRELATIONID, BYTES, SET | GET | ID),
	PROPERTY(PROPID_M_PRIORITY, VT_UI1, SET | GET),
	PROPERTY(PROPID_M_DELIVERY, VT_UI1, SET | GET),
	PROPERTY(PROPID_M_ACKNOWLEDGE, VT_UI1, SET | GET),
	PROPERTY(PROPID_M_JOURNAL, VT_UI1, SET | GET),
	PROPERTY(PROPID_M_TRACE, VT_UI1, SET | GET),
	PROPERTY(PROPID_M_APPSPECIFIC, VT_UI4, SET | GET),
	PROPERTY(PROPID_M_BODY_TYPE, VT_UI4, SET | GET),
	PROPERTY(PROPID_M_TIME_TO_REACH_QUEUE, VT_UI4, SET),
	PROPERTY(PROPID_M_TIME_TO_BE_RECEIVED, VT_UI4, SET | GET),
	PROPERTY(PROPID_M_CONNECTOR_TYPE, VT_CLSID, SET),
	PROPERTY(PROPID_M_DEADLETTER_QUEUE, VT_LPWSTR, SET),
	PROPERTY(PROPID_M_SENTTIME, VT_UI4, GET),
	PROPERTY(PROPID_M_ARRIVEDTIME, VT_UI4, GET),
	PROPERTY(PROPID_M_LOOKUPID, VT_UI8, GET),
	SIZED(PROPID_M_BODY, BYTES, SET | GET, PROPID_M_BODY_SIZE),
	SIZED(PROPID_M_EXTENSION, BYTES, SET | GET, PROPID_M_EXTENSION_LEN),
	SIZED(PROPID_M_LABEL, VT_LPWSTR, SET | GET, PROPID_M_LABEL_LEN),
	SIZED(PROPID_M_RESP_QUEUE, VT_LPWSTR, SET | GET, PROPID_M_RESP_QUEUE_LEN),
	SIZED(PROPID_M_ADMIN_QUEUE, VT_LPWSTR, SET | GET, PROPID_M_ADMIN_QUEUE_LEN),
	SIZED(PROPID_M_DEST_QUEUE, VT_LPWSTR, GET, PROPID_M_DEST_QUEUE_LEN),
	{0},
}, of_queue[] = {
	PROPERTY(PROPID_Q_PATHNAME, VT_LPWSTR, SET | GET),
	PROPERTY(PROPID_Q_LABEL, VT_LPWSTR, SET | GET),
	PROPERTY(PROPID_Q_TYPE, VT_CLSID, SET | GET),
	PROPERTY(PROPID_Q_TRANSACTION, VT_UI1, SET | GET),
	PROPERTY(PROPID_Q_QUOTA, VT_UI4, SET | GET),
	PROPERTY(PROPID_Q_JOURNAL, VT_UI1, GET),
	PROPERTY(PROPID_Q_AUTHENTICATE, VT_UI1, GET),
	PROPERTY(PROPID_Q_PRIV_LEVEL, VT_UI4, GET),
	{0},
}, of_managed_queue[] = {
	PROPERTY(PROPID_MGMT_QUEUE_TYPE, VT_LPWSTR, GET),
	PROPERTY(PROPID_MGMT_QUEUE_LOCATION, VT_LPWSTR, GET),
	PROPERTY(PROPID_MGMT_QUEUE_MESSAGE_COUNT, VT_UI4, GET),
	PROPERTY(PROPID_MGMT_QUEUE_BYTES_IN_QUEUE, VT_UI4, GET),
	{0},
}, of_machine[] = {
	PROPERTY(PROPID_MGMT_MSMQ_ACTIVEQUEUES, TEXTS, GET),
	PROPERTY(PROPID_MGMT_MSMQ_PRIVATEQ, TEXTS, GET),
	{0},
}, of_computer[] = {
	PROPERTY(PROPID_PC_DS_ENABLED, VT_BOOL, GET),
	{0},
};

static const property *find(const property *table, PROPID id) {
	while (table->name && table->id != id) table++;
	return table;
}

// A list is any of the header's structures of properties.
typedef struct { DWORD count; PROPID *ids; MQPROPVARIANT *values; } list;
#define LIST(props) ((list){(props)->cProp, (props)->aPropID, (props)->aPropVar})

static MQPROPVARIANT *value_of(list l, PROPID id) {
	for (DWORD i = 0; i < l.count; i++)
		if (l.ids[i] == id) return &l.values[i];
	return NULL;
}

static BOOL is_number(VARTYPE type) { return type == VT_UI1 || type == VT_UI2 || type == VT_UI4 || type == VT_UI8 || type == VT_BOOL; }

// check refuses what the simulator does not know, too. With allocating, MSMQ finds the memory for what is no number.
static HRESULT check(list l, const property *table, int use, BOOL allocating) {
	for (DWORD i = 0; i < l.count; i++) {
		const property *p = find(table, l.ids[i]);
		MQPROPVARIANT *v = &l.values[i];
		if (!p->name) return MQ_ERROR_ILLEGAL_PROPID;
		if (!(p->use & use)) return MQ_ERROR_PROPERTY_NOTALLOWED;
		if (value_of(l, p->id) != v) return MQ_ERROR_PROPERTY;
		if (use == GET && v->vt == VT_NULL && (allocating || is_number(p->type))) continue;
		if (v->vt != p->type || (allocating && !is_number(p->type))) return MQ_ERROR_ILLEGAL_PROPERTY_VT;
		if ((p->use & ID) && v->caub.cElems != PROPID_M_MSGID_SIZE) return MQ_ERROR_ILLEGAL_PROPERTY_SIZE;
		if ((v->vt == BYTES && !v->caub.pElems) || (v->vt == VT_LPWSTR && !v->pwszVal) || (v->vt == VT_CLSID && !v->puuid))
			return MQ_ERROR_ILLEGAL_PROPERTY_VALUE;
	}
	return MQ_OK;
}

static void put_properties(frame *f, list l, const property *table) {
	for (DWORD i = 0; i < l.count; i++) {
		const char *name = find(table, l.ids[i])->name;
		MQPROPVARIANT *v = &l.values[i];
		switch (v->vt) {
		case VT_UI1: put_number(f, name, v->bVal); break;
		case VT_UI2: put_number(f, name, v->uiVal); break;
		case VT_UI4: put_number(f, name, v->ulVal); break;
		case VT_CLSID: put(f, name, v->puuid, sizeof(GUID)); break;
		case VT_LPWSTR: put_text(f, name, v->pwszVal); break;
		case BYTES: put(f, name, v->caub.pElems, v->caub.cElems); break;
		}
	}
}

// set_number leaves rubbish beside the number, where nothing promises zeros.
static void set_number(MQPROPVARIANT *v, VARTYPE type, ULONGLONG n) {
	v->uhVal.QuadPart = 0xCCCCCCCCCCCCCCCCULL;
	switch (v->vt = type) {
	case VT_UI1: v->bVal = n; break;
	case VT_UI2: v->uiVal = n; break;
	case VT_UI4: v->ulVal = n; break;
	case VT_UI8: v->uhVal.QuadPart = n; break;
	case VT_BOOL: v->boolVal = n ? VARIANT_TRUE : VARIANT_FALSE; break;
	}
}

// set_texts takes texts that each end with a NUL.
static void set_texts(CALPWSTR *texts, field all) {
	WCHAR *first = memcpy(malloc(all.size + 1), all.data, all.size), *end = first + all.size / sizeof(WCHAR);
	*texts = (CALPWSTR){0, all.size ? allocate(NULL, all.size * sizeof(LPWSTR)) : NULL};
	for (WCHAR *text = first; text < end; text += wcslen(text) + 1)
		texts->pElems[texts->cElems++] = allocate(text, wcslen(text) * sizeof(WCHAR));
	free(first);
}

static void set_allocated(const frame *f, const property *p, MQPROPVARIANT *v) {
	field data = get(f, p->name);
	switch (v->vt = p->type) {
	case VT_LPWSTR: v->pwszVal = allocate(data.data, data.size); break;
	case VT_CLSID: v->puuid = allocate(data.data, data.size); break;
	case TEXTS: set_texts(&v->calpwstr, data); break;
	default: set_number(v, p->type, get_number(f, p->name));
	}
}

static HRESULT describe(const char *call, LPCWSTR name, list l, const property *table) {
	frame f = {0};
	HRESULT result = check(l, table, GET, TRUE);
	if (FAILED(result)) return result;
	put_text(&f, "name", name);
	result = ask(call, &f);
	for (DWORD i = 0; SUCCEEDED(result) && i < l.count; i++) set_allocated(&f, find(table, l.ids[i]), &l.values[i]);
	return finish(&f, result);
}

HRESULT WINAPI MQGetQueueProperties(LPCWSTR format_name, MQQUEUEPROPS *props) {
	return describe(__func__, format_name, LIST(props), of_queue);
}

HRESULT WINAPI MQGetPrivateComputerInformation(LPCWSTR computer, MQPRIVATEPROPS *props) {
	return computer ? MQ_ERROR_INVALID_PARAMETER : describe(__func__, L"", LIST(props), of_computer);
}

HRESULT WINAPI MQMgmtGetInfo(LPCWSTR computer, LPCWSTR object, MQMGMTPROPS *props) {
	static const WCHAR queue[] = MO_QUEUE_TOKEN L"=";
	for (DWORD i = 0; i < props->cProp; i++)
		if (props->aPropVar[i].vt != VT_NULL) return MQ_ERROR_ILLEGAL_PROPERTY_VT;
	if (!computer && _wcsicmp(object, MO_MACHINE_TOKEN) == 0) return describe(__func__, L"", LIST(props), of_machine);
	if (!computer && _wcsnicmp(object, queue, wcslen(queue)) == 0) return describe(__func__, object + wcslen(queue), LIST(props), of_managed_queue);
	return MQ_ERROR_INVALID_PARAMETER;
}

static HRESULT ask_for_name(const char *call, frame *f, LPWSTR name, LPDWORD length, HRESULT too_small) {
	HRESULT result = ask(call, f);
	field found = get(f, "name");
	DWORD room = *length;
	if (FAILED(result)) return finish(f, result);
	if ((*length = found.size / sizeof(WCHAR) + 1) > room) return finish(f, too_small);
	memcpy(name, found.data, found.size);
	name[*length - 1] = 0;
	return finish(f, result);
}

HRESULT WINAPI MQCreateQueue(PSECURITY_DESCRIPTOR descriptor, MQQUEUEPROPS *props, LPWSTR format_name, LPDWORD length) {
	frame f = {0};
	HRESULT result = check(LIST(props), of_queue, SET, FALSE);
	if (FAILED(result)) return result;
	MQPROPVARIANT *label = value_of(LIST(props), PROPID_Q_LABEL);
	if (label && wcslen(label->pwszVal) > MQ_MAX_Q_LABEL_LEN) return MQ_ERROR_ILLEGAL_PROPERTY_VALUE;
	if (!value_of(LIST(props), PROPID_Q_PATHNAME)) return MQ_ERROR_INSUFFICIENT_PROPERTIES;
	BOOL present, defaulted;
	ACL *acl;
	if (!descriptor || !IsValidSecurityDescriptor(descriptor) || !GetSecurityDescriptorDacl(descriptor, &present, &acl, &defaulted) || !present || !acl)
		return MQ_ERROR_ILLEGAL_SECURITY_DESCRIPTOR;
	DWORD anonymous = 0, everyone = 0, administrators = 0;
	ACCESS_ALLOWED_ACE *ace;
	for (DWORD i = 0; GetAce(acl, i, (void **)&ace); i++) {
		if (IsWellKnownSid(&ace->SidStart, WinAnonymousSid)) anonymous |= ace->Mask;
		if (IsWellKnownSid(&ace->SidStart, WinWorldSid)) everyone |= ace->Mask;
		if (IsWellKnownSid(&ace->SidStart, WinBuiltinAdministratorsSid)) administrators |= ace->Mask;
	}
	// MSMQ would allow these, but no test wants a queue that strangers can read, or that nobody can manage.
	if (((anonymous | everyone) & ~MQSEC_QUEUE_GENERIC_WRITE) || administrators != MQSEC_QUEUE_GENERIC_ALL) return MQ_ERROR_ILLEGAL_SECURITY_DESCRIPTOR;
	put_number(&f, "anyone sends", anonymous & everyone & MQSEC_WRITE_MESSAGE);
	put_properties(&f, LIST(props), of_queue);
	return ask_for_name(__func__, &f, format_name, length, MQ_INFORMATION_FORMATNAME_BUFFER_TOO_SMALL);
}

HRESULT WINAPI MQPathNameToFormatName(LPCWSTR path_name, LPWSTR format_name, LPDWORD length) {
	frame f = {0};
	put_text(&f, "name", path_name);
	return ask_for_name(__func__, &f, format_name, length, MQ_ERROR_FORMATNAME_BUFFER_TOO_SMALL);
}

HRESULT WINAPI MQDeleteQueue(LPCWSTR format_name) {
	frame f = {0};
	put_text(&f, "name", format_name);
	return finish(&f, ask(__func__, &f));
}

HRESULT WINAPI MQLocateBegin(LPCWSTR context, MQRESTRICTION *restriction, MQCOLUMNSET *columns, MQSORTSET *sort, PHANDLE query) {
	if (context || restriction || sort) return MQ_ERROR_INVALID_PARAMETER;
	if (!columns || columns->cCol != 1 || columns->aCol[0] != PROPID_Q_PATHNAME) return MQ_ERROR_ILLEGAL_MQCOLUMNS;
	return ask_for_handle(__func__, &(frame){0}, query);
}

// MQLocateNext gives one queue at a time, as it may.
HRESULT WINAPI MQLocateNext(HANDLE query, DWORD *count, MQPROPVARIANT values[]) {
	frame f = {0};
	if (*count == 0) return MQ_ERROR_RESULT_BUFFER_TOO_SMALL;
	put_number(&f, "handle", (ULONGLONG)query);
	HRESULT result = ask(__func__, &f);
	const property *path = find(of_queue, PROPID_Q_PATHNAME);
	if ((*count = SUCCEEDED(result) && get(&f, path->name).size > 0)) set_allocated(&f, path, &values[0]);
	return finish(&f, result);
}

HRESULT WINAPI MQLocateEnd(HANDLE query) { return ask_about(__func__, query); }

HRESULT WINAPI MQOpenQueue(LPCWSTR format_name, DWORD access, DWORD share, QUEUEHANDLE *queue) {
	frame f = {0};
	put_text(&f, "name", format_name);
	put_number(&f, "access", access);
	put_number(&f, "share", share);
	return ask_for_handle(__func__, &f, queue);
}

HRESULT WINAPI MQCloseQueue(QUEUEHANDLE queue) { return ask_about(__func__, queue); }

HRESULT WINAPI MQCreateCursor(QUEUEHANDLE queue, PHANDLE cursor) {
	frame f = {0};
	put_number(&f, "handle", (ULONGLONG)queue);
	return ask_for_handle(__func__, &f, cursor);
}

HRESULT WINAPI MQCloseCursor(HANDLE cursor) { return ask_about(__func__, cursor); }

typedef struct { ITransaction interface_; HANDLE handle; BOOL ended; } transaction;

static HRESULT end(ITransaction *self, const char *call) {
	transaction *t = (transaction *)self;
	if (t->ended) return MQ_ERROR_TRANSACTION_SEQUENCE;
	t->ended = TRUE;
	return ask_about(call, t->handle);
}

static HRESULT WINAPI commit(ITransaction *self, WINBOOL retaining, DWORD how, DWORD flags) {
	return retaining || how || flags ? E_INVALIDARG : end(self, "Commit");
}

static HRESULT WINAPI abort_transaction(ITransaction *self, BOID *reason, WINBOOL retaining, WINBOOL async) {
	return reason || retaining || async ? E_INVALIDARG : end(self, "Abort");
}

static ULONG WINAPI release(ITransaction *self) {
	end(self, "Abort");
	InterlockedDecrement(&allocations);
	free(self);
	return 0;
}

static ITransactionVtbl transaction_methods = {.Release = release, .Commit = commit, .Abort = abort_transaction};

HRESULT WINAPI MQBeginTransaction(ITransaction **begun) {
	HANDLE handle;
	HRESULT result = ask_for_handle(__func__, &(frame){0}, &handle);
	if (FAILED(result)) return result;
	transaction *t = malloc(sizeof *t);
	*t = (transaction){{&transaction_methods}, handle, FALSE};
	InterlockedIncrement(&allocations);
	*begun = &t->interface_;
	return result;
}

static void put_target(frame *f, QUEUEHANDLE queue, ITransaction *t) {
	put_number(f, "handle", (ULONGLONG)queue);
	if (t != MQ_NO_TRANSACTION) put_number(f, "transaction", (ULONGLONG)((transaction *)t)->handle);
}

HRESULT WINAPI MQSendMessage(QUEUEHANDLE queue, MQMSGPROPS *props, ITransaction *t) {
	frame f = {0};
	HRESULT result = check(LIST(props), of_message, SET, FALSE);
	if (FAILED(result)) return result;
	MQPROPVARIANT *label = value_of(LIST(props), PROPID_M_LABEL), *id = value_of(LIST(props), PROPID_M_MSGID);
	if (label && wcslen(label->pwszVal) >= MQ_MAX_MSG_LABEL_LEN) return MQ_ERROR_LABEL_TOO_LONG;
	if (value_of(LIST(props), PROPID_M_CLASS) && !value_of(LIST(props), PROPID_M_CONNECTOR_TYPE)) return MQ_ERROR_MISSING_CONNECTOR_TYPE;
	put_target(&f, queue, t);
	put_properties(&f, LIST(props), of_message);
	result = ask(__func__, &f);
	if (SUCCEEDED(result) && id) memcpy(id->caub.pElems, get(&f, "PROPID_M_MSGID").data, PROPID_M_MSGID_SIZE);
	return finish(&f, result);
}

// fill reports each size, even after a buffer has proved too small.
static HRESULT fill(const frame *f, list l) {
	HRESULT result = MQ_OK;
	for (const property *p = of_message; p->name; p += p->size ? 2 : 1) {
		MQPROPVARIANT *v = value_of(l, p->id), *size = p->size ? value_of(l, p->size) : NULL;
		field data = get(f, p->name);
		DWORD length = p->type == VT_LPWSTR && data.size > 0 ? data.size / sizeof(WCHAR) + 1 : data.size;
		if (v && p->type == BYTES) {
			memcpy(v->caub.pElems, data.data, min(length, v->caub.cElems));
			if (length > v->caub.cElems) result = MQ_ERROR_BUFFER_OVERFLOW;
		} else if (v && p->type == VT_LPWSTR && length > size->ulVal) {
			result = p->id == PROPID_M_LABEL ? MQ_ERROR_LABEL_BUFFER_TOO_SMALL : MQ_ERROR_FORMATNAME_BUFFER_TOO_SMALL;
		} else if (v && p->type == VT_LPWSTR && length > 0) { // for an absent text, the buffer stays as it was
			memcpy(v->pwszVal, data.data, data.size);
			v->pwszVal[length - 1] = 0;
		} else if (v && is_number(p->type)) {
			set_number(v, p->type, get_number(f, p->name));
		}
		if (size) set_number(size, VT_UI4, length);
	}
	return result;
}

// read_message refuses to receive into buffers, which the service could not measure before it removes the message.
static HRESULT read_message(const char *call, frame *f, MQMSGPROPS *props, BOOL removing) {
	list l = LIST(props);
	HRESULT result = check(l, of_message, GET, FALSE);
	for (DWORD i = 0; SUCCEEDED(result) && i < l.count; i++) {
		const property *p = find(of_message, l.ids[i]);
		MQPROPVARIANT *size = value_of(l, p->size);
		if (p->type == VT_LPWSTR && (!size || size->vt != VT_UI4)) result = MQ_ERROR_INSUFFICIENT_PROPERTIES;
		if (p->size && removing) result = MQ_ERROR_PROPERTY_NOTALLOWED;
		if (p->size) put_number(f, "whole", TRUE);
	}
	if (SUCCEEDED(result)) result = ask(call, f);
	return finish(f, SUCCEEDED(result) ? fill(f, l) : result);
}

HRESULT WINAPI MQReceiveMessage(QUEUEHANDLE queue, DWORD timeout, DWORD action, MQMSGPROPS *props, LPOVERLAPPED overlapped,
                                PMQRECEIVECALLBACK callback, HANDLE cursor, ITransaction *t) {
	frame f = {0};
	if (overlapped || callback) return MQ_ERROR_INVALID_PARAMETER;
	put_target(&f, queue, t);
	put_number(&f, "timeout", timeout);
	put_number(&f, "action", action);
	put_number(&f, "cursor", (ULONGLONG)cursor);
	return read_message(__func__, &f, props, action == MQ_ACTION_RECEIVE);
}

HRESULT WINAPI MQReceiveMessageByLookupId(QUEUEHANDLE queue, ULONGLONG id, DWORD action, MQMSGPROPS *props, LPOVERLAPPED overlapped,
                                          PMQRECEIVECALLBACK callback, ITransaction *t) {
	frame f = {0};
	if (overlapped || callback) return MQ_ERROR_INVALID_PARAMETER;
	put_target(&f, queue, t);
	put_number(&f, "id", id);
	put_number(&f, "action", action);
	return read_message(__func__, &f, props, action == MQ_LOOKUP_RECEIVE_CURRENT);
}
