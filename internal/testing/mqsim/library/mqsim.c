/*
 * A stand-in for IBM MQ's client library, for tests only. It exports the MQI with
 * IBM's signatures, and passes each call over a socket to the queue manager in
 * package mqsim. Both ends are on one machine, so integers are in its byte order.
 *
 * A frame is a count of parts, then each part's length and bytes. The first part
 * of a request is the verb and its integers; that of an answer is the completion
 * code, the reason and one result.
 */
#ifdef _WIN32
#include <ws2tcpip.h>
#include <afunix.h>
#define close closesocket
#define SHUT_RDWR SD_BOTH
#else
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#endif
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef MSG_NOSIGNAL
#define MSG_NOSIGNAL 0
#endif

enum { CONNX, DISC, OPEN, CLOSE, GET, PUT, PUT1, INQ, CMIT, BACK };
enum { SHARE_BLOCK = 64, SHARE_NO_BLOCK = 128, CONNECTIONS = 4096 };

typedef int32_t MQLONG;
typedef struct { void *data; uint32_t size; } part;
typedef struct { MQLONG handle, options; int fd; pthread_t owner; pthread_mutex_t busy; } connection;

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define WHOLE(array) ((part){(array), sizeof(array)})

static connection table[CONNECTIONS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static MQLONG last_handle;

static MQLONG long_at(const char *s, int offset) { MQLONG n; memcpy(&n, s + offset, sizeof n); return n; }
static char *pointer_at(const char *s, int offset) { char *p; memcpy(&p, s + offset, sizeof p); return p; }
static void fail(MQLONG reason, MQLONG *cc, MQLONG *rc) { *cc = 2; *rc = reason; }

/* A structure is as long as its version says. A wrong one is empty, which the queue manager refuses. */
static part structure(char *s, const char *id, const uint32_t *sizes, int versions) {
	MQLONG version = s && memcmp(s, id, 4) == 0 ? long_at(s, 4) : 0;
	return (part){s, version >= 1 && version <= versions ? sizes[version - 1] : 0};
}
static part md(char *s) { return structure(s, "MD  ", (uint32_t[]){324, 364}, 2); }
static part od(char *s) { return structure(s, "OD  ", (uint32_t[]){168, 208, 344, 424}, 4); }
static part gmo(char *s) { return structure(s, "GMO ", (uint32_t[]){72, 80, 100, 112}, 4); }
static part pmo(char *s) { return structure(s, "PMO ", (uint32_t[]){128, 160, 184}, 3); }
static part cno(char *s) { return structure(s, "CNO ", (uint32_t[]){12, 24, 152, 168, 200, 224, 256, 272}, 8); }
static part csp(char *s) { return structure(s, "CSP ", (uint32_t[]){56, 80, 104}, 3); }
static part sco(char *s) { return structure(s, "SCO ", (uint32_t[]){536, 544, 560, 568, 632, 648, 672}, 7); }

static int transfer(int fd, char *data, size_t size, int sending) {
	while (size > 0) {
		ssize_t n = sending ? send(fd, data, size, MSG_NOSIGNAL) : recv(fd, data, size, 0);
		if (n < 0 && errno == EINTR) continue;
		if (n <= 0) return 0;
		data += n, size -= n;
	}
	return 1;
}

static int send_frame(int fd, const part *parts, uint32_t count) {
	size_t size = 4, at = 4;
	for (uint32_t i = 0; i < count; i++) size += 4 + parts[i].size;
	char *frame = malloc(size);
	if (!frame) return 0;
	memcpy(frame, &count, 4);
	for (uint32_t i = 0; i < count; at += 4 + parts[i++].size) {
		memcpy(frame + at, &parts[i].size, 4);
		if (parts[i].size) memcpy(frame + at + 4, parts[i].data, parts[i].size);
	}
	int sent = transfer(fd, frame, size, 1);
	free(frame);
	return sent;
}

static int receive_part(int fd, part into) {
	uint32_t size;
	return transfer(fd, (char *)&size, 4, 0) && size <= into.size && transfer(fd, into.data, size, 0);
}

static MQLONG exchange(int fd, const part *in, uint32_t ins, const part *out, uint32_t outs, MQLONG *cc, MQLONG *rc) {
	MQLONG status[3];
	uint32_t count = 0;
	int ok = send_frame(fd, in, ins) && transfer(fd, (char *)&count, 4, 0) && count <= outs + 1 && receive_part(fd, WHOLE(status));
	for (uint32_t i = 1; ok && i < count; i++) ok = receive_part(fd, out[i - 1]);
	if (!ok) {
		shutdown(fd, SHUT_RDWR);
		return fail(2009, cc, rc), 0;
	}
	*cc = status[0], *rc = status[1];
	return status[2];
}

static MQLONG call(MQLONG handle, const part *in, uint32_t ins, const part *out, uint32_t outs, MQLONG *cc, MQLONG *rc) {
	connection *c = &table[(uint32_t)handle % CONNECTIONS];
	if (handle <= 0 || c->handle != handle) return fail(2018, cc, rc), 0;
	if (!(c->options & (SHARE_BLOCK | SHARE_NO_BLOCK)) && !pthread_equal(c->owner, pthread_self())) return fail(2018, cc, rc), 0;
	if (c->options & SHARE_BLOCK) pthread_mutex_lock(&c->busy);
	else if (pthread_mutex_trylock(&c->busy)) return fail(2219, cc, rc), 0;
	MQLONG result = exchange(c->fd, in, ins, out, outs, cc, rc);
	pthread_mutex_unlock(&c->busy);
	return result;
}

static int dial(const void *address, socklen_t size) {
	int on = 1, fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
	if (fd < 0) return -1;
	if (connect(fd, address, size) != 0) return close(fd), -1;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, (const char *)&on, sizeof on);
	return fd;
}

/* Tries each entry of a connection name in turn. Only "127.0.0.1(port)" is ever dialled. */
static int dial_hosts(const char *field) {
	char names[265] = {0}, *rest;
	memcpy(names, field, 264);
	for (char *name = strtok_r(names, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
		int port, fd;
		if (sscanf(name, "127.0.0.1(%d)", &port) != 1) continue;
		struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
		if ((fd = dial(&address, sizeof address)) >= 0) return fd;
	}
	return -1;
}

/* Without a channel definition, the queue manager is the one that MQSIM_SOCKET names. */
static int dial_local(void) {
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char *path = getenv("MQSIM_SOCKET");
	if (!path) return -1;
	snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
	return dial(&address, sizeof address);
}

static MQLONG remember(int fd, MQLONG options) {
	MQLONG handle = 0;
	pthread_mutex_lock(&table_lock);
	for (int tries = 0; tries < CONNECTIONS && !handle; tries++) {
		connection *c = &table[++last_handle % CONNECTIONS];
		if (c->handle) continue;
		*c = (connection){.handle = handle = last_handle, .options = options, .fd = fd, .owner = pthread_self()};
		pthread_mutex_init(&c->busy, NULL);
	}
	pthread_mutex_unlock(&table_lock);
	return handle;
}

static part text_at(char *s, int pointer, int length) { return (part){pointer_at(s, pointer), long_at(s, length)}; }

void MQCONNX(char *name, char *options, MQLONG *handle, MQLONG *cc, MQLONG *rc) {
	enum { NAME = 1, CNO, CD, SCO, USER, PASSWORD, CCDT, PEER, KEY_PASSWORD, PARTS };
	MQLONG verb[] = {CONNX};
	part in[PARTS] = {WHOLE(verb), {name, 48}, cno(options)};
	*handle = -1;
#ifndef _WIN32
	if (!getenv("MQS_NO_SYNC_SIGNAL_HANDLING")) return fail(2012, cc, rc); /* IBM's handlers would crash a Go program */
#endif
	if (!in[CNO].size) return fail(2139, cc, rc);
	MQLONG version = long_at(options, 4);
	char *cd = version >= 2 ? pointer_at(options, 16) : NULL;
	char *tls = version >= 4 ? pointer_at(options, 152) : NULL;
	char *login = version >= 5 ? pointer_at(options, 192) : NULL;
	if (cd && (long_at(cd, 20) != 11 || long_at(cd, 1492) != 1984)) return fail(2277, cc, rc);
	if (tls && !sco(tls).size) return fail(2380, cc, rc);
	if (login && !csp(login).size) return fail(2595, cc, rc);
	if (cd) in[CD] = (part){cd, 1984}, in[PEER] = text_at(cd, 1720, 1728);
	if (tls) in[SCO] = sco(tls);
	if (tls && long_at(tls, 4) >= 6) in[KEY_PASSWORD] = text_at(tls, 632, 644);
	if (login && long_at(login, 8) == 1) in[USER] = text_at(login, 16, 28), in[PASSWORD] = text_at(login, 40, 52);
	if (version >= 6) in[CCDT] = text_at(options, 200, 212);

	int fd = cd ? dial_hosts(cd + 1024) : dial_local();
	if (fd < 0) return fail(cd ? 2538 : 2059, cc, rc);
	exchange(fd, in, PARTS, NULL, 0, cc, rc);
	if (*cc != 2 && !(*handle = remember(fd, long_at(options, 8)))) fail(2025, cc, rc);
	if (*cc == 2) close(fd);
}

void MQDISC(MQLONG *handle, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {DISC};
	call(*handle, &WHOLE(verb), 1, NULL, 0, cc, rc);
	if (*cc == 2 && *rc != 2009) return;
	pthread_mutex_lock(&table_lock);
	close(table[*handle % CONNECTIONS].fd);
	table[*handle % CONNECTIONS].handle = 0;
	pthread_mutex_unlock(&table_lock);
	*handle = -1;
}

void MQOPEN(MQLONG handle, char *object, MQLONG options, MQLONG *opened, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {OPEN, options};
	part in[] = {WHOLE(verb), od(object)};
	*opened = call(handle, in, COUNT(in), in + 1, 1, cc, rc);
}

void MQCLOSE(MQLONG handle, MQLONG *opened, MQLONG options, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {CLOSE, *opened, options};
	call(handle, &WHOLE(verb), 1, NULL, 0, cc, rc);
	if (*cc != 2) *opened = -1;
}

void MQGET(MQLONG handle, MQLONG opened, char *descriptor, char *options, MQLONG room, char *buffer, MQLONG *length, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {GET, opened, room};
	if (room < 0) return fail(2005, cc, rc);
	if (room > 0 && !buffer) return fail(2004, cc, rc);
	part in[] = {WHOLE(verb), md(descriptor), gmo(options)}, out[] = {in[1], in[2], {buffer, room}};
	*length = call(handle, in, COUNT(in), out, COUNT(out), cc, rc);
}

static void put(MQLONG handle, part verb, part object, char *descriptor, char *options, MQLONG length, char *data, MQLONG *cc, MQLONG *rc) {
	if (length < 0) return fail(2005, cc, rc);
	if (length > 0 && !data) return fail(2004, cc, rc);
	part in[] = {verb, md(descriptor), pmo(options), {data, length}, object};
	call(handle, in, COUNT(in), in + 1, 1, cc, rc);
}

void MQPUT(MQLONG handle, MQLONG opened, char *descriptor, char *options, MQLONG length, char *data, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {PUT, opened};
	put(handle, WHOLE(verb), (part){0}, descriptor, options, length, data, cc, rc);
}

void MQPUT1(MQLONG handle, char *object, char *descriptor, char *options, MQLONG length, char *data, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {PUT1};
	put(handle, WHOLE(verb), od(object), descriptor, options, length, data, cc, rc);
}

void MQINQ(MQLONG handle, MQLONG opened, MQLONG count, MQLONG *selectors, MQLONG room, MQLONG *values, MQLONG text_room, char *text, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {INQ, opened};
	if (count < 0 || room < count || (text_room > 0 && !text)) return fail(2067, cc, rc);
	part in[] = {WHOLE(verb), {selectors, 4 * count}}, out = {values, 4 * room};
	call(handle, in, COUNT(in), &out, 1, cc, rc);
}

void MQCMIT(MQLONG handle, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {CMIT};
	call(handle, &WHOLE(verb), 1, NULL, 0, cc, rc);
}

void MQBACK(MQLONG handle, MQLONG *cc, MQLONG *rc) {
	MQLONG verb[] = {BACK};
	call(handle, &WHOLE(verb), 1, NULL, 0, cc, rc);
}
