package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
)

// Client calls the API of the bridge that runs a configuration on this machine. Its errors are
// ops.ErrNoBridge if that bridge does not run, or cannot be asked.
type Client struct {
	file *config.File
}

// NewClient returns a client that finds the address, the token and the certificate in file.
func NewClient(file *config.File) *Client { return &Client{file} }

// Pipes implements ops.Running.
func (c *Client) Pipes(ctx context.Context) ([]bridge.PipeStatus, error) {
	var status Status
	if err := c.askStatus(ctx, nil, &status, &status.Name); err != nil {
		return nil, err
	}
	return status.Pipes, nil
}

// Flows returns the pipes of the chosen queues, or all, with what the brokers hold. It may take a few seconds.
func (c *Client) Flows(ctx context.Context, chosen ops.Queues) (Flows, error) {
	var flows Flows
	err := c.askStatus(ctx, url.Values{"queue": chosen.Names, "collection": {chosen.Collection}, "counts": {""}}, &flows, &flows.Name)
	return flows, err
}

// askStatus takes where in the answer the bridge's name will be.
func (c *Client) askStatus(ctx context.Context, query url.Values, answer any, name *string) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	err := c.call(ctx, http.MethodGet, "status?"+query.Encode(), anyone, nil, answer)
	if err == nil && *name != c.file.Name {
		err = fmt.Errorf("%w at %s under the name %q: that one is %q", ops.ErrNoBridge, c.address(), c.file.Name, *name)
	}
	return err
}

// SetPaused implements ops.Running.
func (c *Client) SetPaused(ctx context.Context, chosen ops.Queues, paused bool) ([]string, error) {
	path := "resume"
	if paused {
		path = "pause"
	}
	var changed ops.Queues
	err := c.change(ctx, path, chosen, &changed)
	return changed.Names, err
}

// Reload implements ops.Running.
func (c *Client) Reload(ctx context.Context) error {
	return c.change(ctx, "reload", nil, new(struct{}))
}

// change shows the token only to a server that says it is this configuration's bridge.
func (c *Client) change(ctx context.Context, path string, request, answer any) error {
	if _, err := c.Pipes(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, workTimeout+readTimeout)
	defer cancel()
	err := c.call(ctx, http.MethodPost, path, tokenHolder, request, answer)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status == http.StatusUnauthorized {
		// The token may have changed while a command waited.
		if now := config.ReadContact(c.file.Path); now != nil && now.HTTP.Token != c.file.HTTP.Token {
			return NewClient(now).change(ctx, path, request, answer)
		}
	}
	return err
}

func (c *Client) call(ctx context.Context, method, path string, needs access, body, answer any) error {
	if c.file.HTTP.Listen == "" {
		return fmt.Errorf("%w: %s says 'http: off'", ops.ErrNoBridge, c.file.Path)
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext}
	scheme := "http"
	if files := c.file.HTTP.TLS; files != nil {
		secure, err := clientTLS(files)
		if err != nil {
			return err
		}
		scheme, transport.TLSClientConfig = "https", secure
	}
	request, err := c.newRequest(ctx, method, scheme+"://"+c.address()+"/api/v1/"+path, needs, body)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request) // follows no redirect, and uses no proxy
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" && ctx.Err() == nil {
		return fmt.Errorf("%w at %s: %w", ops.ErrNoBridge, c.address(), failed.Err)
	}
	if err != nil {
		return fmt.Errorf("the bridge at %s: %w", c.address(), err)
	}
	defer response.Body.Close()

	if response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(answer) == nil {
		return nil
	}
	refusal := &Error{Status: response.StatusCode}
	if json.NewDecoder(response.Body).Decode(refusal) != nil || refusal.Message == "" {
		return fmt.Errorf("the answer from %s (%s) is not a bridge's", c.address(), response.Status)
	}
	return refusal
}

func (c *Client) newRequest(ctx context.Context, method, target string, needs access, body any) (*http.Request, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, target, &encoded)
	if err != nil || needs == anyone {
		return request, err
	}
	token, err := ReadToken(c.file)
	if err != nil {
		return nil, fmt.Errorf("cannot read the bridge's token: %w\nRun this as the bridge's user, or set http.token", err)
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	return request, nil
}

// address is the listening address, with loopback in place of "any".
func (c *Client) address() string {
	host, port, _ := net.SplitHostPort(c.file.HTTP.Listen)
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}
