package kube

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestTransportRepeatsOnlyPassingFaults(t *testing.T) {
	const hang, stall = -1, -2
	for name, tc := range map[string]struct {
		answers []int
		want    int
	}{
		"429, then 500":         {[]int{429, 500, 200}, 200},
		"no answer":             {[]int{hang, 200}, 200},
		"half an answer":        {[]int{stall, 200}, 200},
		"a conflict is final":   {[]int{409}, 409},
		"a lasting fault shows": {[]int{503, 503, 503, 503, 503}, 503},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var calls atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				answer := tc.answers[min(int(calls.Add(1)), len(tc.answers))-1]
				if answer == stall {
					w.(http.Flusher).Flush()
				}
				if answer < 0 {
					<-r.Context().Done()
					return
				}
				w.WriteHeader(answer)
				_, _ = w.Write(body)
			}))
			defer server.Close()
			client := http.Client{Transport: withRetries(http.DefaultTransport, 2*time.Second, 0)}
			resp, err := client.Post(server.URL, "text/plain", strings.NewReader("patch"))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			if body, _ := io.ReadAll(resp.Body); resp.StatusCode != tc.want || string(body) != "patch" || int(calls.Load()) != len(tc.answers) {
				t.Errorf("got %d %q after %d calls, want %d after %d", resp.StatusCode, body, calls.Load(), tc.want, len(tc.answers))
			}
		})
	}
}

func TestTransportWaitsAsLongAsTheServerAsks(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	start := time.Now()
	resp, err := (&http.Client{Transport: withRetries(http.DefaultTransport, time.Minute, 0)}).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if waited := time.Since(start); resp.StatusCode != http.StatusOK || waited < time.Second {
		t.Errorf("got %d after %s", resp.StatusCode, waited)
	}
}
