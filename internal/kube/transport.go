package kube

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"
)

// patientTransport gives each request a deadline and repeats it after a passing
// fault. It sits below the client so that discovery, which takes no context,
// is covered too. Our writes are safe to repeat: patches carry a resource
// version, and creations a fixed name.
type patientTransport struct {
	next     http.RoundTripper
	deadline time.Duration
	pauses   []time.Duration
}

func newPatientTransport(next http.RoundTripper) http.RoundTripper {
	return &patientTransport{
		next:     next,
		deadline: 15 * time.Second,
		pauses:   []time.Duration{100 * time.Millisecond, 400 * time.Millisecond, time.Second, 3 * time.Second},
	}
}

func (t *patientTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.try(req, req.Body)
	for _, pause := range t.pauses {
		if err == nil && resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode < http.StatusInternalServerError {
			break
		}
		body, ok := replay(req)
		if !ok {
			break
		}
		select {
		case <-req.Context().Done():
			return resp, err
		case <-time.After(pause):
		}
		resp, err = t.try(req, body)
	}
	return resp, err
}

func replay(req *http.Request) (io.ReadCloser, bool) {
	if req.GetBody == nil {
		return nil, req.Body == nil
	}
	body, err := req.GetBody()
	return body, err == nil
}

// try reads the whole answer, so that a server which stalls in the middle of
// one meets the deadline too.
func (t *patientTransport) try(req *http.Request, body io.ReadCloser) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), t.deadline)
	defer cancel()
	req = req.Clone(ctx)
	req.Body = body
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(answer))
	return resp, nil
}
