package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/qbridge/qbridge/internal/ops"
)

// Error is the body of every answer of the API but a success.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

func failure(status int, format string, args ...any) error {
	return &Error{status, fmt.Sprintf(format, args...)}
}

// refusalOf takes an operation's usage error for a name that the catalog lacks, since handlers check the rest of a request.
func refusalOf(err error) *Error {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	if errors.Is(err, ops.ErrUsage) {
		return &Error{http.StatusNotFound, err.Error()}
	}
	return &Error{http.StatusInternalServerError, err.Error()}
}

// api guards a handler, bounds its request, and encodes what it returns.
func (s *Server) api(needs access, handle func(*http.Request) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), workTimeout)
		defer cancel()
		r = r.WithContext(ctx)
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)

		var answer any
		err := s.admit(r, needs)
		if err == nil {
			answer, err = handle(r)
		}
		w.Header().Set("Content-Type", "application/json")
		if err != nil {
			refusal := refusalOf(err)
			if refusal.Status == http.StatusUnauthorized {
				w.Header().Set("WWW-Authenticate", "Bearer")
			}
			w.WriteHeader(refusal.Status)
			answer = refusal
		}
		if err := json.NewEncoder(w).Encode(answer); err != nil {
			s.log.Debug("an HTTP answer was not sent", "error", err)
		}
	})
}

// decode refuses unknown fields: a misspelt "queue" must not widen what is dropped.
func decode[T any](r *http.Request) (body T, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&body); {
	case errors.As(err, new(*http.MaxBytesError)):
		return body, failure(http.StatusRequestEntityTooLarge, "a request may hold %d bytes at most", maxBodyBytes)
	case errors.Is(err, io.EOF):
		return body, failure(http.StatusBadRequest, "the request needs a JSON body")
	case err != nil:
		return body, failure(http.StatusBadRequest, "the request's body: %v", err)
	default:
		return body, nil
	}
}
