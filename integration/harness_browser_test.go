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

type point struct{ X, Y float64 }

// centre waits for an element, and brings it into sight.
func (b *browser) centre(selector string) point {
	b.t.Helper()
	b.awaitTrue(fmt.Sprintf("document.querySelector(%q)", selector))
	return inBrowser(b, chromedp.Evaluate[point](fmt.Sprintf(`(e => (e.scrollIntoView({block: "nearest"}),
		(r => ({X: r.x + r.width / 2, Y: r.y + r.height / 2}))(e.getBoundingClientRect())))(document.querySelector(%q))`, selector)))
}

// click takes 2 for the second click of a double-click.
func (b *browser) click(at point, count int) {
	b.t.Helper()
	inBrowser(b, chromedp.MouseClickXY(at.X, at.Y, chromedp.ClickCount(count)))
}

// choose picks an option of a select element.
func (b *browser) choose(selector, value string) {
	b.t.Helper()
	b.awaitTrue(fmt.Sprintf(`(e => e && (e.value = %q, e.value === %[1]q) && e.dispatchEvent(new Event("change")))(document.querySelector(%q))`, value, selector))
}

// follow goes to a fragment of the open page, as a link does.
func (b *browser) follow(fragment string) {
	b.t.Helper()
	b.awaitTrue(fmt.Sprintf("(location.hash = %q, true)", fragment))
}

// onPhone runs look with a narrow screen.
func (b *browser) onPhone(look func()) {
	b.t.Helper()
	inBrowser(b, chromedp.EmulateViewport(375, 740))
	look()
	inBrowser(b, chromedp.EmulateViewport(1200, 800))
}

// wantFitOnPhone demands that nothing but a message's body needs scrolling sideways, or is cut off.
func (b *browser) wantFitOnPhone() {
	b.t.Helper()
	b.onPhone(func() {
		b.t.Helper()
		b.awaitTrue(`innerWidth === 375 && [...document.querySelectorAll("#bar *, main :not(#body *)")]
			.every(e => (r => r.width === 0 || r.left >= 0 && r.right <= innerWidth)(e.getBoundingClientRect()))`)
	})
}

// screenshot saves the page, wide and narrow, light and dark, in the directory QBRIDGE_TEST_SCREENSHOTS if that is set.
func (b *browser) screenshot(name string) {
	b.t.Helper()
	dir := os.Getenv("QBRIDGE_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	save := func(size string) {
		for _, theme := range []string{"dark", "light"} {
			b.awaitTrue(fmt.Sprintf(`(localStorage.setItem("qbridge-theme", %q), dispatchEvent(new Event("redraw")))`, theme))
			noError(b.t, os.WriteFile(filepath.Join(dir, name+"-"+size+"-"+theme+".png"), inBrowser(b, chromedp.FullScreenshot(100)), 0o600))
		}
	}
	b.onPhone(func() { save("phone") })
	save("wide")
}
