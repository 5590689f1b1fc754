package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// browser is a tab of a headless Chromium. The test fails if the page throws, or breaks its security policy.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a browser")
	}
	path, err := exec.LookPath("chromium")
	if err != nil {
		if path, err = exec.LookPath("google-chrome"); err != nil {
			t.Fatal("the console's tests need chromium or google-chrome on PATH")
		}
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], // which turn off background networking and sync
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1200, 900), chromedp.WSURLReadTimeout(testbroker.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("force-prefers-reduced-motion", true), // painting in software is costly
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	)
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	messages, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		for m, err := range messages {
			if err == nil && m.Type != chromedp.ConsoleLog && m.Source != "network" && m.Source != "recommendation" {
				t.Errorf("the browser says %s (%s:%d)", m, m.URL, m.Line)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stop()
		<-watched
	})
	return &browser{t, ctx}
}

func inBrowser[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testbroker.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	noError(b.t, err)
	return result
}

func (b *browser) open(url string) {
	b.t.Helper()
	inBrowser(b, chromedp.Navigate(url))
}

// press types on the keyboard.
func (b *browser) press(keys string) {
	b.t.Helper()
	inBrowser(b, chromedp.KeyEvent(keys))
}

// activate waits for a control, focuses it and presses Enter, so all that the tests do can be done by keyboard.
func (b *browser) activate(selector string) {
	b.t.Helper()
	b.awaitTrue(fmt.Sprintf(`(e => (e?.focus(), e === document.activeElement && !e.ariaDisabled))(document.querySelector(%q))`, selector))
	b.press("\r")
}

func (b *browser) awaitTrue(expression string) {
	b.t.Helper()
	testbroker.Eventually(b.t, func() error {
		if !inBrowser(b, chromedp.Evaluate[bool]("Boolean("+expression+")")) {
			return fmt.Errorf("%s is false on this page:\n%.3000s", expression, b.text("body"))
		}
		return nil
	})
}

// text is what shows of the elements that match.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return inBrowser(b, chromedp.Evaluate[string](
		fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText ?? e.textContent).join("\n")`, selector)))
}

// awaitText waits until the elements that match show every fragment.
func (b *browser) awaitText(selector string, fragments ...string) {
	b.t.Helper()
	testbroker.Eventually(b.t, func() error {
		text := b.text(selector)
		for _, fragment := range fragments {
			if !strings.Contains(text, fragment) {
				return fmt.Errorf("%s lacks %q:\n%.3000s", selector, fragment, text)
			}
		}
		return nil
	})
}

// screenshot saves the page in the directory QBRIDGE_TEST_SCREENSHOTS, if that is set.
func (b *browser) screenshot(name string) {
	b.t.Helper()
	if dir := os.Getenv("QBRIDGE_TEST_SCREENSHOTS"); dir != "" {
		noError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), inBrowser(b, chromedp.FullScreenshot(100)), 0o600))
	}
}
