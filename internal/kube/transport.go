package kube

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	defaultDeadline = 15 * time.Second
	// The pause doubles each time, unless the server names one with Retry-After.
	firstPause = 300 * time.Millisecond
	retries    = 4
)

// withRetries gives each request a deadline and repeats it after a passing
// fault. It sits below the client so that discovery, which takes no context,
// is covered too. Our writes are safe to repeat: a patch carries a resource
// version or sets fixed values, and a creation has a fixed name.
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

// MayPass reports whether a request that failed may succeed if it is made again.
func MayPass(err error) bool {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := int(answer.ErrStatus.Code)
		return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || apierrors.IsConflict(err)
	}
	_, onTheWay := errors.AsType[net.Error](err)
	return onTheWay || errors.Is(err, io.ErrUnexpectedEOF)
}
