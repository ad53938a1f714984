//go:build e2e

package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// BenchmarkDirectSnapshot compares what directSnapshot adds to a backup with
// "etcdctl snapshot save" and an upload of its file. etcdctl runs both beside
// etcd and through a port-forward, as it must from outside etcd's namespace.
// The store keeps objects in memory, so this needs about 6 GiB.
func BenchmarkDirectSnapshot(b *testing.B) {
	const rounds, timeLimit, memoryLimit = 3, 1.3, 100
	api := cluster.Source(b)
	v := api.StartVelero(b, cluster.VeleroOptions{Store: cluster.StartStore(b)})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Platform: fixture.None, Pools: []fixture.Pool{}})
	e := etcdtest.Apply(b, api, c, etcdtest.V36)
	var bsl velerov1.BackupStorageLocation
	cluster.Must(b, api.Client.Get(b.Context(), client.ObjectKey{Namespace: v.Namespace, Name: "default"}, &bsl))
	location, err := objectstore.Open(b.Context(), api.Client, &bsl)
	cluster.Must(b, err)

	byHand := func(save func() string) sample {
		s, key := sample{start: time.Now()}, v.Prefix+"/backups/by-hand/snapshot.db"
		file, err := os.Open(save())
		cluster.Must(b, err)
		defer file.Close()
		cluster.Must(b, location.Upload(b.Context(), key, file, nil))
		s.end = time.Now()
		cluster.Must(b, os.Remove(file.Name()))
		v.Store.Delete(b, key)
		return s
	}
	backUp := func(method string, wantFiles int) sample {
		spec := c.Backup()
		spec.Annotations["hcp-dr.github.io/etcd-backup-method"] = method
		stop, s := watchMemory(v), sample{start: time.Now()}
		defer stop()
		backup := v.Backup(b, spec).Expect(b, velerov1.BackupPhaseCompleted)
		s.end, s.peakKiB = time.Now(), stop()
		files := v.Store.List(b, backup.Folder()+"etcd-backup/")
		if len(files) != wantFiles {
			b.Fatalf("the method %s stored %q", method, files)
		}
		for _, key := range files {
			v.Store.Delete(b, key)
		}
		return s
	}

	b.ReportMetric(0, "ns/op")
	backUp("none", 0) // the first backup fills Velero's caches
	size := 0
	for _, mib := range []int{102, 1024} {
		e.Grow(b, mib-size)
		size = mib
		var beside, through, without, with samples
		for range rounds {
			beside = append(beside, byHand(func() string { return e.Snapshot(b, "etcd-0") }))
			forwarded := forwardEtcd(b, api, c.ControlPlaneNamespace)
			through = append(through, byHand(func() string { return e.SnapshotAt(b, forwarded) }))
			without, with = append(without, backUp("none", 0)), append(with, backUp("directSnapshot", 1))
		}
		added := with.seconds() - without.seconds()
		fmt.Printf("\ndirectSnapshot of %d MiB: %.2f s more than a backup of objects only; the plugin's peak is %.0f MiB, and %.0f MiB without (target %d, %s)\n",
			mib, added, with.peakMiB(), without.peakMiB(), memoryLimit, verdict(with.peakMiB() < memoryLimit))
		compare := func(where string, baseline samples) {
			ratio := added / baseline.seconds()
			fmt.Printf("  etcdctl %s, then an upload: %.2f s, so %.2fx (target %.1fx, %s)\n", where, baseline.seconds(), ratio, timeLimit, verdict(ratio <= timeLimit))
		}
		compare("through a port-forward", through)
		compare("beside etcd", beside)
	}
}

// forwardEtcd does what "kubectl port-forward etcd-0 :2379" does, and returns the URL.
func forwardEtcd(b *testing.B, api *cluster.APIServer, namespace string) string {
	b.Helper()
	transport, upgrader, err := spdy.RoundTripperFor(api.Config)
	cluster.Must(b, err)
	request, err := http.NewRequest(http.MethodPost, api.Config.Host+"/api/v1/namespaces/"+namespace+"/pods/etcd-0/portforward", nil)
	cluster.Must(b, err)
	dialer := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, request.Method, request.URL)
	ready, failed := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{":2379"}, b.Context().Done(), ready, io.Discard, io.Discard)
	cluster.Must(b, err)
	go func() { failed <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-failed:
		b.Fatal(err)
	}
	ports, err := forwarder.GetPorts()
	cluster.Must(b, err)
	return fmt.Sprintf("https://localhost:%d", ports[0].Local)
}
