package kube

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAGuardStopsWritesAndNoRead(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	lost := errors.New("lost")
	ctx := GuardWrites(t.Context(), func(context.Context) error { return lost })
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		request, _ := http.NewRequestWithContext(ctx, method, server.URL, nil)
		response, err := guardedTransport{http.DefaultTransport}.RoundTrip(request)
		if err == nil {
			response.Body.Close()
		}
		if errors.Is(err, lost) == (method == http.MethodGet) {
			t.Errorf("%s: %v", method, err)
		}
	}
}
