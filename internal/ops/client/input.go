package client

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/message"
)

var errTooLarge = fmt.Errorf("a message may hold %d MiB at most", message.MaxSize>>20)

// ReadBody reads one body, byte for byte. It gives up when ctx ends, which a read from standard input does not notice.
func ReadBody(ctx context.Context, input io.Reader) ([]byte, error) {
	body, err := wait.Result(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(input, message.MaxSize+1)) }, nil)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ErrInterrupted
	case len(body) > message.MaxSize:
		return nil, errTooLarge
	default:
		return body, err
	}
}

// SendCopies reads one body, and sends the messages that newMessage makes of it for the numbers from 1 to copies.
// It returns how many were confirmed. The timeout is for each batch.
func (e Endpoint) SendCopies(ctx context.Context, input io.Reader, copies int, timeout time.Duration, newMessage func(body []byte, n int) *message.Message) (int, error) {
	return e.send(timeout, func(s *sender) error {
		body, err := ReadBody(ctx, input)
		if err != nil {
			return err
		}
		for n := 1; n <= copies; n++ {
			if err := s.add(ctx, newMessage(body, n)); err != nil {
				return err
			}
		}
		return s.flush(ctx)
	})
}

// SendLines is SendCopies for a message of each line of a text, in UTF-8.
func (e Endpoint) SendLines(ctx context.Context, input io.Reader, timeout time.Duration, newMessage func(body []byte) *message.Message) (int, error) {
	return e.send(timeout, func(s *sender) error { return s.sendLines(ctx, input, newMessage) })
}

// sendLines batches the lines that are at hand, and never holds one back to wait for the next.
func (s *sender) sendLines(ctx context.Context, input io.Reader, newMessage func(body []byte) *message.Message) error {
	var readErr error
	lines := make(chan []byte, maxWindow)
	go func() {
		defer close(lines)
		readErr = readLines(input, func(line []byte) bool {
			select {
			case lines <- line:
				return true
			case <-ctx.Done():
				return false
			}
		})
	}()
	for {
		select {
		case <-ctx.Done():
			return ErrInterrupted
		case line, ok := <-lines:
			if !ok {
				if ctx.Err() != nil {
					return ErrInterrupted
				}
				return errors.Join(s.flush(ctx), readErr)
			}
			err := s.add(ctx, newMessage(line))
			if err == nil && len(lines) == 0 {
				err = s.flush(ctx)
			}
			if err != nil {
				return err
			}
		}
	}
}

var errCarriageReturns = errors.New("the lines end in carriage returns alone: save the text with LF or CRLF, or send it whole, without --lines")

// readLines passes each line to yield until that returns false. It leaves out the empty lines at the end, which editors add unasked.
func readLines(input io.Reader, yield func(line []byte) bool) error {
	scanner := bufio.NewScanner(text.NewReader(input))
	scanner.Buffer(nil, message.MaxSize)
	first := true
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, line, err := bufio.ScanLines(data, atEOF)
		if first && bytes.IndexByte(line, '\r') >= 0 && bytes.IndexByte(data, '\n') < 0 {
			return 0, nil, errCarriageReturns
		}
		return advance, line, err
	})
	for empty := 0; scanner.Scan(); first = false {
		if len(scanner.Bytes()) == 0 {
			empty++
			continue
		}
		for ; empty > 0; empty-- {
			if !yield(nil) {
				return nil
			}
		}
		if !yield(bytes.Clone(scanner.Bytes())) {
			return nil
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return errTooLarge
	}
	return scanner.Err()
}
