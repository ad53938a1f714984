package kube

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const (
	defaultDeadline = 15 * time.Second
	// The pause doubles each time, unless the server names one with Retry-After.
	firstPause = 300 * time.Millisecond
	retries    = 4
)

// withRetries gives each request a deadline and repeats it after a passing
// fault. It sits below the client so that discovery, which takes no context,
// is covered too. Our writes are safe to repeat: patches carry a resource
// version, and creations a fixed name.
func withRetries(next http.RoundTripper, deadline, pause time.Duration) http.RoundTripper {
	return &retryablehttp.RoundTripper{Client: &retryablehttp.Client{
		HTTPClient: &http.Client{
			Transport: deadlineTransport{next, deadline},
			// The client above follows redirects, and decides who sees the token.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		RetryMax:     retries,
		RetryWaitMin: pause,
		RetryWaitMax: pause << retries,
		CheckRetry:   retryablehttp.DefaultRetryPolicy,
		Backoff:      retryablehttp.DefaultBackoff,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}}
}

// deadlineTransport reads the whole answer, so that a server which stalls in
// the middle of one meets the deadline too.
type deadlineTransport struct {
	next     http.RoundTripper
	deadline time.Duration
}

func (t deadlineTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), t.deadline)
	defer cancel()
	resp, err := t.next.RoundTrip(req.WithContext(ctx))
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
