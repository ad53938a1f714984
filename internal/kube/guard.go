package kube

import (
	"context"
	"net/http"
)

type guardKey struct{}

// GuardWrites returns a context under which a Client asks guard before each request
// that writes, and does not send it after an error. A nil guard lets all through.
func GuardWrites(ctx context.Context, guard func(context.Context) error) context.Context {
	return context.WithValue(ctx, guardKey{}, guard)
}

type guardedTransport struct{ next http.RoundTripper }

func (t guardedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if guard, _ := req.Context().Value(guardKey{}).(func(context.Context) error); guard != nil &&
		req.Method != http.MethodGet {
		if err := guard(req.Context()); err != nil {
			return nil, err
		}
	}
	return t.next.RoundTrip(req)
}
