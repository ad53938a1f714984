package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// secretServer answers in memory. It has discovery, and refuses to list its
// Secrets all at once.
type secretServer struct {
	secrets  int
	deadline time.Time // of the last request
}

func (s *secretServer) RoundTrip(r *http.Request) (*http.Response, error) {
	s.deadline, _ = r.Context().Deadline()
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
	switch {
	case r.URL.Path == "/api":
		fmt.Fprint(w, `{"versions":["v1"]}`)
	case r.URL.Path == "/apis":
		fmt.Fprint(w, `{"groups":[]}`)
	case r.URL.Path == "/api/v1":
		fmt.Fprint(w, `{"groupVersion":"v1","resources":[{"name":"secrets","singularName":"secret","kind":"Secret","namespaced":true}]}`)
	case limit == 0:
		w.WriteHeader(http.StatusBadRequest)
	default:
		from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		var items []string
		for i := from; i < min(from+limit, s.secrets); i++ {
			items = append(items, fmt.Sprintf(`{"metadata":{"name":"s%d"}}`, i))
		}
		next, kind := "", `"apiVersion":"v1","kind":"SecretList"`
		if from+limit < s.secrets {
			next = strconv.Itoa(from + limit)
		}
		if strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadataList") {
			kind = `"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList"`
		}
		fmt.Fprintf(w, `{%s,"metadata":{"continue":%q},"items":[%s]}`, kind, next, strings.Join(items, ","))
	}
	return w.Result(), nil
}

func TestListsArePaged(t *testing.T) {
	const secrets = 1201
	c, err := New(&rest.Config{Host: "http://127.0.0.1", Transport: &secretServer{secrets: secrets}})
	if err != nil {
		t.Fatal(err)
	}
	var typed corev1.SecretList
	if err := c.List(t.Context(), &typed); err != nil || len(typed.Items) != secrets || typed.Items[secrets-1].Name != "s1200" {
		t.Errorf("typed: %d, %v", len(typed.Items), err)
	}
	if all, err := c.All(t.Context(), hypershift.Secrets, ""); err != nil || len(all) != secrets || all[secrets-1].GetKind() != "Secret" {
		t.Errorf("whole: %d, %v", len(all), err)
	}
	if all, err := c.AllMetadata(t.Context(), hypershift.Secrets, ""); err != nil || len(all) != secrets || all[500].GetName() != "s500" {
		t.Errorf("metadata: %d, %v", len(all), err)
	}
}

func TestALongTimeoutReplacesTheDefaultDeadline(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{0: defaultDeadline, time.Hour: time.Hour} {
		server, start := &secretServer{}, time.Now()
		c, err := New(&rest.Config{Host: "http://127.0.0.1", Transport: server, Timeout: timeout})
		if err == nil {
			_, err = c.All(t.Context(), hypershift.Secrets, "")
		}
		if err != nil || server.deadline.Before(start.Add(want)) || server.deadline.After(time.Now().Add(want)) {
			t.Errorf("timeout %s: the deadline was %s away; %v", timeout, server.deadline.Sub(start), err)
		}
	}
}
