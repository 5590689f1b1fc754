package client

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/message"
)

var errTooLarge = fmt.Errorf("a message may hold %d MiB at most", message.MaxSize>>20)

// ReadBody reads one body, byte for byte. It gives up when ctx ends, which a read from standard input does not notice.
func ReadBody(ctx context.Context, input io.Reader) ([]byte, error) {
	var (
		body []byte
		err  error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		body, err = io.ReadAll(io.LimitReader(input, message.MaxSize+1))
	}()
	select {
	case <-done:
		if len(body) > message.MaxSize {
			return nil, errTooLarge
		}
		return body, err
	case <-ctx.Done():
		return nil, ErrInterrupted
	}
}

// SendLines sends each line of a text as a message, in UTF-8.
// It batches the lines that are at hand, and never holds one back to wait for the next.
func (s *Sender) SendLines(ctx context.Context, input io.Reader, newMessage func(body []byte) *message.Message) error {
	scanner := bufio.NewScanner(text.NewReader(input))
	scanner.Buffer(nil, message.MaxSize)
	lines := make(chan []byte, maxWindow)
	go func() {
		defer close(lines)
		for scanner.Scan() {
			select {
			case lines <- bytes.Clone(scanner.Bytes()):
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return ErrInterrupted
		case line, ok := <-lines:
			if !ok {
				if errors.Is(scanner.Err(), bufio.ErrTooLong) {
					return errors.Join(s.Flush(ctx), errTooLarge)
				}
				return errors.Join(s.Flush(ctx), scanner.Err())
			}
			err := s.Add(ctx, newMessage(line))
			if err == nil && len(lines) == 0 {
				err = s.Flush(ctx)
			}
			if err != nil {
				return err
			}
		}
	}
}
