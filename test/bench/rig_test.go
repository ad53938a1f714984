//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// sides is one thing for Velero alone, and one for Velero with the plugin.
type sides[T any] struct{ alone, with T }

func (s *sides[T]) of(plugin bool) *T {
	if plugin {
		return &s.with
	}
	return &s.alone
}

// against is a commit whose plugin the side of Velero alone runs, or "".
var against = os.Getenv("BENCH_AGAINST")

// rig is four Velero servers: both sides, on the source and on the target.
type rig struct {
	b              *testing.B
	source, target sides[*cluster.Velero]
	// pluginFirst alternates with every round.
	pluginFirst bool
}

// usersFlags undoes what the local cluster does to make tests quick.
func usersFlags(b *testing.B) []string {
	qps := setting(b, "BENCH_QPS", 100)
	return []string{
		fmt.Sprintf("--client-qps=%d", qps), fmt.Sprintf("--client-burst=%d", qps),
		"--item-operation-sync-frequency=10s", "--backup-sync-period=1m", "--store-validation-frequency=1m",
	}
}

func rounds(b *testing.B, usual int) int { return setting(b, "BENCH_ROUNDS", usual) }

func setting(b *testing.B, name string, usual int) int {
	b.Helper()
	text := os.Getenv(name)
	if text == "" {
		return usual
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		b.Fatalf("%s is %q: give a whole number above 0, or unset it", name, text)
	}
	return n
}

// newRig starts the servers, and warms them and the API servers with a small
// hosted cluster: the first use of each resource is slow.
func newRig(b *testing.B, flags []string) *rig {
	b.Helper()
	if _, err := os.Stat("/proc/self/status"); err != nil {
		b.Skip("memory and CPU time are read from Linux's /proc")
	}
	r := &rig{b: b}
	for _, plugin := range []bool{false, true} {
		options := cluster.VeleroOptions{NoPlugin: !plugin, Flags: flags}
		if !plugin && against != "" {
			options = cluster.VeleroOptions{PluginDir: filepath.Dir(cluster.PluginOf(b, against)), Flags: flags}
		}
		*r.source.of(plugin), *r.target.of(plugin) = cluster.StartPair(b, options)
	}
	r.restores(hostedClusters(b, 1, fixture.Options{}), 1)
	return r
}

func (r *rig) backups(w *workload, rounds int) comparison {
	return r.compare(r.source, rounds, func(v *cluster.Velero, plugin bool) sample {
		var name string
		s := r.measure(v, &velerov1.BackupList{}, func() string {
			name = v.StartBackup(r.b, w.backup)
			return name
		})
		v.WaitBackup(r.b, name).Expect(r.b, velerov1.BackupPhaseCompleted)
		*w.saved.of(plugin) = name
		return s
	})
}

// restores has each side restore its own backup.
func (r *rig) restores(w *workload, rounds int) comparison {
	if w.saved.with == "" {
		r.backups(w, 1)
	}
	return r.compare(r.target, rounds, func(v *cluster.Velero, plugin bool) sample {
		backup := *w.saved.of(plugin)
		v.Sync(r.b, backup)
		var name string
		s := r.measure(v, &velerov1.RestoreList{}, func() string {
			name = v.StartRestore(r.b, restoreOf(backup))
			return name
		})
		restore := v.WaitRestore(r.b, name).Expect(r.b, velerov1.RestorePhaseCompleted)
		if i := slices.IndexFunc(restore.Warnings(r.b), func(w string) bool { return strings.Contains(w, "already exists") }); i >= 0 {
			r.b.Fatalf("the target was not empty: %s", restore.Warnings(r.b)[i])
		}
		w.remove(r.b)
		return s
	})
}

func (r *rig) compare(servers sides[*cluster.Velero], rounds int, run func(v *cluster.Velero, plugin bool) sample) comparison {
	var c comparison
	for range rounds {
		r.pluginFirst = !r.pluginFirst
		for _, plugin := range []bool{r.pluginFirst, !r.pluginFirst} {
			*c.of(plugin) = append(*c.of(plugin), run(*servers.of(plugin), plugin))
		}
	}
	c.alone.count(servers.alone.Requests(r.b))
	c.with.count(servers.with.Requests(r.b))
	return c
}

// measure times a Backup or Restore from its creation until a watch shows its
// last phase. Its own timestamps have whole seconds.
func (r *rig) measure(v *cluster.Velero, kind client.ObjectList, create func() (name string)) sample {
	r.b.Helper()
	watch, err := v.Client.Watch(r.b.Context(), kind, client.InNamespace(v.Namespace))
	cluster.Must(r.b, err)
	defer watch.Stop()
	// Both sides pay for the sampling.
	peak := watchMemory(v)
	defer peak()
	cpu := cpuTime(r.b, v)

	s := sample{start: time.Now()}
	name := create()
	for timeout := time.After(30 * time.Minute); s.end.IsZero(); {
		select {
		case event, open := <-watch.ResultChan():
			if !open {
				r.b.Fatalf("the watch on %s ended early", name)
			}
			if ended(event.Object, name) {
				s.end = time.Now()
			}
		case <-timeout:
			r.b.Fatalf("%s has not ended", name)
		}
	}
	s.peakKiB = peak()
	// Velero refills its burst of requests, and reaps its plugins, whose CPU
	// time only then counts as its children's.
	time.Sleep(time.Second)
	s.cpu = cpuTime(r.b, v) - cpu
	return s
}

func ended(object runtime.Object, name string) bool {
	last := []string{"Completed", "PartiallyFailed", "Failed", "FailedValidation"}
	switch o := object.(type) {
	case *velerov1.Backup:
		return o.Name == name && slices.Contains(last, string(o.Status.Phase))
	case *velerov1.Restore:
		return o.Name == name && slices.Contains(last, string(o.Status.Phase))
	}
	return false
}
