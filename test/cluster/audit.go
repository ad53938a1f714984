package cluster

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Request is one finished request in the API server's audit log.
type Request struct {
	Time time.Time
	// Verb is Kubernetes' own: get, list, watch, create, update, patch, delete.
	Verb      string
	URI       string
	UserAgent string
	// Resource is the plural, with its group if it has one, as in an Archive.
	// It is empty for discovery.
	Resource, Subresource, Namespace, Name string
	Code                                   int
}

// Requests is a list of requests in order of arrival.
type Requests []Request

// Where returns the requests that keep accepts.
func (rs Requests) Where(keep func(Request) bool) Requests {
	return slices.DeleteFunc(slices.Clone(rs), func(r Request) bool { return !keep(r) })
}

// Since returns the requests that arrived after start.
func (rs Requests) Since(start time.Time) Requests {
	return rs.Where(func(r Request) bool { return r.Time.After(start) })
}

// ByPlugin returns the requests of this project's binary.
func (rs Requests) ByPlugin() Requests {
	return rs.Where(func(r Request) bool { return strings.HasPrefix(r.UserAgent, pluginName) })
}

// Writes returns the requests that asked for a change.
func (rs Requests) Writes() Requests {
	return rs.Where(func(r Request) bool {
		return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) && !strings.Contains(r.URI, "dryRun=All")
	})
}

// Created returns the Key of each object that was created, in order.
func (rs Requests) Created() []string {
	var keys []string
	for _, r := range rs {
		if r.Verb == "create" && r.Subresource == "" && r.Code == http.StatusCreated {
			keys = append(keys, Key(r.Resource, r.Namespace, r.Name))
		}
	}
	return keys
}

// CountByAgent counts requests by user agent, without its version.
func (rs Requests) CountByAgent() map[string]int {
	counts := map[string]int{}
	for _, r := range rs {
		agent, _, _ := strings.Cut(r.UserAgent, "/")
		counts[agent]++
	}
	return counts
}

// AllRequests returns every client's requests, other tests' included.
func (a *APIServer) AllRequests(t T) Requests {
	t.Helper()
	return a.requests(t, "")
}

// Requests returns the requests of this Velero server and its plugins.
func (v *Velero) Requests(t T) Requests {
	t.Helper()
	return v.requests(t, `"impersonatedUser":{"username":"`+v.Namespace+`"`)
}

func (a *APIServer) auditLog() string { return filepath.Join(a.dir, "audit.log") }

// requests decodes the lines of the audit log that contain text.
func (a *APIServer) requests(t T, text string) Requests {
	t.Helper()
	file, err := os.Open(a.auditLog())
	Must(t, err)
	defer file.Close()
	var requests Requests
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			break // A last line with no end is still being written.
		}
		Must(t, err)
		if !bytes.Contains(line, []byte(text)) {
			continue
		}
		var e struct {
			Verb, RequestURI, UserAgent string
			RequestReceivedTimestamp    time.Time
			ObjectRef                   struct{ APIGroup, Resource, Subresource, Namespace, Name string }
			ResponseStatus              struct{ Code int }
		}
		Must(t, json.Unmarshal(line, &e))
		ref := e.ObjectRef
		if ref.Resource == "namespaces" {
			ref.Namespace = ""
		}
		requests = append(requests, Request{
			Time: e.RequestReceivedTimestamp, Verb: e.Verb, URI: e.RequestURI, UserAgent: e.UserAgent,
			Resource: strings.TrimSuffix(ref.Resource+"."+ref.APIGroup, "."), Subresource: ref.Subresource,
			Namespace: ref.Namespace, Name: ref.Name, Code: e.ResponseStatus.Code,
		})
	}
	slices.SortStableFunc(requests, func(a, b Request) int { return a.Time.Compare(b.Time) })
	return requests
}
