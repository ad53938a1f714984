//go:build e2e

package etcdtest_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var members = etcdtest.Names(3)

// onEachVersion gives test three members that serve, and a client of the API server.
func onEachVersion(t *testing.T, test func(*testing.T, *etcdtest.Etcd, *kube.Client)) {
	t.Parallel()
	for _, version := range []string{etcdtest.V35, etcdtest.V36} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			api := cluster.Source(t)
			c, err := kube.New(api.Config)
			cluster.Must(t, err)
			hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), EtcdMembers: 3, Pools: []fixture.Pool{}})
			test(t, etcdtest.Apply(t, api, hosted, version), c)
		})
	}
}

// put writes a key through a member, outlasting an election, and returns its revision.
func put(t *testing.T, e *etcdtest.Etcd, member, key, value string) (revision int64) {
	t.Helper()
	e.Await(t, member)
	answer, err := e.Client(t, member).Put(t.Context(), key, value)
	cluster.Must(t, err)
	return answer.Header.Revision
}

// restart gives each member a file, or none, and waits until all are healthy.
// Restored together, each gets its own identity and the whole member list.
func restart(t *testing.T, e *etcdtest.Etcd, together bool, files ...string) {
	t.Helper()
	for _, name := range members {
		e.Stop(name)
	}
	for i, name := range members {
		dir := filepath.Join(cluster.TempDir(t), "data")
		args := []string{"snapshot", "restore", files[i], "--data-dir", dir}
		if together {
			args = append(args, "--name", name, "--initial-cluster", e.InitialCluster(3), "--initial-advertise-peer-urls", e.PeerURL(name))
		}
		if files[i] != "" {
			e.Run(t, "etcdutl", args...)
		}
		e.Start(t, name, dir, 3)
	}
	e.Await(t, members...)
}

func TestSavePassesOverBadMembers(t *testing.T) {
	onEachVersion(t, func(t *testing.T, e *etcdtest.Etcd, c *kube.Client) {
		put(t, e, "etcd-0", "large", strings.Repeat("x", 1<<20))
		e.Isolate("etcd-0")
		revision := put(t, e, "etcd-1", "unknown to etcd-0", "")
		breakStreams := func(of ...string) {
			e.Kubelet.SetFilter(func(pod string, from io.Reader) io.Reader {
				if !strings.Contains(strings.Join(of, " "), pod) {
					return from
				}
				return io.MultiReader(io.LimitReader(from, 1<<19), iotest.ErrReader(errors.New("cut by the test")))
			})
		}
		file, err := os.Create(filepath.Join(t.TempDir(), "snapshot"))
		cluster.Must(t, err)
		defer file.Close()

		// On one version the stream breaks, and on the other it falls silent.
		if breakStreams("etcd-1"); e.Version == etcdtest.V36 {
			silence, end := io.Pipe()
			defer end.Close()
			e.Kubelet.SetFilter(func(pod string, from io.Reader) io.Reader {
				if pod != "etcd-1" {
					return from
				}
				return io.MultiReader(io.LimitReader(from, 1<<19), silence)
			})
		}
		got, err := etcd.Save(t.Context(), c, e.Namespace, file)
		cluster.Must(t, err)
		content, err := os.ReadFile(file.Name())
		cluster.Must(t, err)
		var status struct{ Revision int64 }
		cluster.Must(t, json.Unmarshal(e.Run(t, "etcdutl", "snapshot", "status", "-w", "json", file.Name()), &status))
		if got.Revision != revision || status.Revision != revision {
			t.Errorf("the revision is %d by us and %d by etcdutl, want %d", got.Revision, status.Revision, revision)
		}
		if got.Size != int64(len(content)) || got.SHA256 != fmt.Sprintf("%x", sha256.Sum256(content)) || !strings.HasPrefix(got.EtcdVersion, e.Version+".") {
			t.Errorf("%+v does not describe the file, which has %d bytes", got, len(content))
		}
		e.Run(t, "etcdutl", "snapshot", "restore", file.Name(), "--data-dir", filepath.Join(t.TempDir(), "data"))

		breakStreams("etcd-1", "etcd-2")
		_, err = etcd.Save(t.Context(), c, e.Namespace, file)
		for _, want := range []string{"etcd-0: a linearizable read", "etcd-1: the snapshot, after", "etcd-2: the snapshot, after"} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want it to say %q", err, want)
			}
		}
	})
}

func TestCompareTellsOneEtcdFromThree(t *testing.T) {
	onEachVersion(t, func(t *testing.T, e *etcdtest.Etcd, c *kube.Client) {
		put(t, e, "etcd-0", "a", "1")
		older := e.Snapshot(t, "etcd-0")
		revision := put(t, e, "etcd-0", "b", "2")
		newer := e.Snapshot(t, "etcd-0")
		if got := etcd.Compare(t.Context(), c, e.Namespace, members); got.Err() != nil || got.Revision != revision {
			t.Errorf("a sound etcd at revision %d: %+v", revision, got)
		}

		compare := func(together bool, files ...string) etcd.Comparison {
			restart(t, e, together, files...)
			return etcd.Compare(t.Context(), c, e.Namespace, members)
		}

		// OCPBUGS-99534: all three have the same keys, and so the same hash.
		if got := compare(false, newer, newer, newer); !strings.Contains(got.Split, "etcd-0 and etcd-1 both have the member ID") {
			t.Errorf("restored as etcd-init does it: %+v", got)
		}
		forked := func() string {
			restart(t, e, true, older, older, older)
			put(t, e, "etcd-0", "b", "another value")
			return e.Snapshot(t, "etcd-0")
		}()
		if got := compare(true, newer, newer, forked); !strings.Contains(got.Differ, fmt.Sprintf("the hash at revision %d is", revision)) {
			t.Errorf("other data at the same revision: %+v", got)
		}
		if got := compare(true, newer, "", ""); !strings.Contains(got.Differ, "etcd-1 only at 1") {
			t.Errorf("recovered by HyperShift's documentation: %+v", got)
		}
		// A snapshot is of the member that has the data, wherever that comes in the order.
		restart(t, e, true, "", "", newer)
		file, err := os.Create(filepath.Join(t.TempDir(), "snapshot"))
		cluster.Must(t, err)
		defer file.Close()
		if got, err := etcd.Save(t.Context(), c, e.Namespace, file); err != nil || got.Revision != revision {
			t.Errorf("the snapshot of members with different data is %+v, %v; want revision %d", got, err, revision)
		}

		restart(t, e, true, newer, newer, newer)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		writer := e.Client(t, "etcd-1")
		go func() {
			for ctx.Err() == nil {
				_, _ = writer.Put(ctx, "busy", "")
			}
		}()
		for range 5 {
			if got := etcd.Compare(t.Context(), c, e.Namespace, members); got.Err() != nil {
				t.Errorf("a sound etcd that is being written to: %+v", got)
			}
		}
		stop()
		e.Stop("etcd-2")
		e.Await(t, "etcd-0", "etcd-1")
		if got := etcd.Compare(t.Context(), c, e.Namespace, members); len(got.NotServing) != 1 || got.Unknown != nil || got.Differ+got.Split != "" {
			t.Errorf("with a member down: %+v", got)
		}
	})
}
