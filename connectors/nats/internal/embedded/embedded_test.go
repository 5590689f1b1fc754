package embedded

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, options Options) *Server {
	t.Helper()
	s := must(Open(t.Context(), options))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// openApart opens a directory as another process would: with a lock of its own.
func openApart(t *testing.T, dir string) *Server {
	t.Helper()
	d := newDirectory(Options{Dir: dir, Log: open(t, Options{Dir: t.TempDir()}).dir.Log})
	t.Cleanup(func() { _ = d.close() })
	return &Server{dir: d}
}

func connect(t *testing.T, s *Server) jetstream.JetStream {
	t.Helper()
	nc := must(s.Connect(t.Context(), nats.Timeout(10*time.Second),
		nats.MaxReconnects(-1), nats.ReconnectWait(200*time.Millisecond), nats.ReconnectBufSize(-1), nats.IgnoreAuthErrorAbort()))
	t.Cleanup(nc.Close)
	return must(jetstream.New(nc))
}

func storeOne(t *testing.T, js jetstream.JetStream) {
	t.Helper()
	must(js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: "q"}))
	must(js.Publish(t.Context(), "q", []byte("one")))
}

func awaitOne(t *testing.T, js jetstream.JetStream) {
	t.Helper()
	var err error
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		var stream jetstream.Stream
		if stream, err = js.Stream(t.Context(), "q"); err == nil {
			if n := stream.CachedInfo().State.Msgs; n != 1 {
				t.Fatalf("the stream holds %d messages, want 1", n)
			}
			return
		}
	}
	t.Fatal(err)
}

func TestHandlesShareOneServer(t *testing.T) {
	dir := t.TempDir()
	first, second := open(t, Options{Dir: dir}), open(t, Options{Dir: dir + "/."})
	js := connect(t, second)
	storeOne(t, js)
	if err := first.Close(); err != nil || first.dir != second.dir || second.dir.server == nil {
		t.Fatalf("the server did not outlive the first handle: %v", err)
	}
	awaitOne(t, js)
	if info := must(os.Stat(filepath.Join(dir, contactFile))); runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the contact file has mode %v", info.Mode())
	}
}

func TestGuestJoinsThenTakesOver(t *testing.T) {
	dir := t.TempDir()
	owner := open(t, Options{Dir: dir})
	guest := openApart(t, dir)
	js := connect(t, guest)
	storeOne(t, js)
	if guest.dir.server != nil {
		t.Fatal("the guest started a second server")
	}
	if err := owner.Close(); err != nil {
		t.Fatal(err)
	}
	awaitOne(t, js)
}

func TestRestartsAfterDiskError(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Dir: t.TempDir()})
	js := connect(t, s)
	storeOne(t, js)
	s.dir.halt(s.dir.server, errors.New("write 1.blk: no space left on device"))
	if _, err := s.Connect(t.Context()); err == nil || !strings.Contains(err.Error(), "the disk is full") {
		t.Errorf("Connect = %v, want a full disk", err)
	}
	awaitOne(t, js)
}

func TestRefusesWhenFull(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir(), MaxBytes: 100_000})
	js := connect(t, s)
	storeOne(t, js)
	body := make([]byte, 60_000)
	must(js.Publish(t.Context(), "q", body))
	if _, err := js.Publish(t.Context(), "q", body); err == nil {
		t.Fatal("it took more than MaxBytes")
	}
	done := s.Overdraw()
	must(js.Publish(t.Context(), "q", body))
	done()
	if _, err := js.Publish(t.Context(), "q", nil); err == nil {
		t.Fatal("the overdraft did not end")
	}
}

func TestDamagedDirectory(t *testing.T) {
	dir := t.TempDir()
	s := open(t, Options{Dir: dir})
	storeOne(t, connect(t, s))
	if err := errors.Join(s.Close(), os.WriteFile(filepath.Join(dir, "jetstream/$G/streams/q/meta.inf"), []byte("junk"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), Options{Dir: dir}); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Fatalf("Open = %v, want a damaged directory", err)
	}
}

func TestStartsAfterAKillDuringItsStart(t *testing.T) {
	dir := t.TempDir()
	s := open(t, Options{Dir: dir})
	storeOne(t, connect(t, s))
	store := filepath.Join(dir, "jetstream")
	if err := errors.Join(
		s.Close(),
		os.WriteFile(filepath.Join(store, "_test_1"), nil, 0o600),
		os.MkdirAll(filepath.Join(store, "$G/streams/half/msgs"), 0o700),
		os.WriteFile(filepath.Join(store, "$G/streams/half/msgs/1.blk"), nil, 0o600),
	); err != nil {
		t.Fatal(err)
	}
	s = open(t, Options{Dir: dir})
	awaitOne(t, connect(t, s))

	if err := errors.Join(s.Close(), os.Remove(filepath.Join(store, "$G/streams/q/meta.sum"))); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), Options{Dir: dir}); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Fatalf("Open = %v, want a stream with a message and no checksum to count as damaged", err)
	}
}

func TestListener(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir()})
	l := must(s.Listen(t.Context(), ListenOptions{
		Address: "127.0.0.1:0",
		Admit:   func(login Login) bool { return login == Login{User: "app", Password: "secret"} },
	}))
	defer func() { _ = l.Close() }()
	url := l.Addr().String()
	if _, err := nats.Connect(url, nats.UserInfo("app", "wrong"), nats.Timeout(time.Minute)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("a wrong login got %v", err)
	}
	nc := must(nats.Connect(url, nats.UserInfo("app", "secret"), nats.Timeout(time.Minute)))
	defer nc.Close()
	storeOne(t, must(jetstream.New(nc)))
	awaitOne(t, connect(t, s))
}
