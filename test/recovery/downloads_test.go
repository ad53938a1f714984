//go:build e2e

package recovery

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// tarballProxy stands between the commands and the object store. It counts the
// requests for one backup's tarball, and can fail them.
type tarballProxy struct {
	mu               sync.Mutex
	backup           string
	status, requests int
}

// startTarballProxy becomes the storage location's publicUrl, which only downloads use.
func startTarballProxy(t *testing.T, velero *cluster.Velero) *tarballProxy {
	storeURL, err := url.Parse(velero.Store.URL)
	cluster.Must(t, err)
	p, store := &tarballProxy{}, httputil.NewSingleHostReverseProxy(storeURL)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := p.note(r); status != http.StatusOK {
			w.WriteHeader(status)
			return
		}
		store.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	location := &velerov1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Namespace: velero.Namespace, Name: "default"}}
	patch := fmt.Appendf(nil, `{"spec":{"config":{"publicUrl":%q}}}`, server.URL)
	cluster.Must(t, velero.Client.Patch(t.Context(), location, client.RawPatch(types.MergePatchType, patch)))
	return p
}

func (p *tarballProxy) note(r *http.Request) (status int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !strings.HasSuffix(r.URL.Path, "/"+p.backup+".tar.gz") {
		return http.StatusOK
	}
	p.requests++
	return p.status
}

// during answers for a backup's tarball with a status while run runs, and returns how often.
func (p *tarballProxy) during(backup string, status int, run func()) (requests int) {
	p.mu.Lock()
	p.backup, p.status, p.requests = backup, status, 0
	p.mu.Unlock()
	run()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backup = ""
	return p.requests
}

// The CSI driver is modelled. No Restore runs.
func TestRestoreDownloadsOnceAndNeverFallsBack(t *testing.T) {
	t.Parallel()
	namespace := cluster.Name("clusters")
	one := fixture.New(fixture.Options{Namespace: namespace, Name: "one"})
	two := fixture.New(fixture.Options{Namespace: namespace, Name: "two"})
	source, target := startPair(t, one, two)
	source.Apply(t, one, two)
	spec := velerov1.BackupSpec{IncludedNamespaces: append(one.Namespaces(), two.ControlPlaneNamespace)}
	fleet := source.Backup(t, &velerov1.Backup{Spec: spec}).Expect(t, velerov1.BackupPhaseCompleted)
	target.Sync(t, fleet.Name)
	sh, proxy := shell{t, target}, startTarballProxy(t, target)

	downloads := proxy.during(fleet.Name, http.StatusOK, func() {
		plan := sh.outcomes(0, "restore --all --source-is-down --dry-run")
		plan["one"].expect(t, "planned")
		plan["two"].expect(t, "planned")
	})
	if downloads != 1 {
		t.Errorf("the plan for two clusters downloaded their backup %d times", downloads)
	}

	nextSecond()
	newest, line := backUp(t, source, target, one), "restore "+key(one)+" --source-is-down"
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusForbidden} {
		tries := proxy.during(newest.Name, status, func() {
			output := sh.finds("NewerBackupUnreadable", line+" --yes")
			if !strings.Contains(output, "--backup "+fleet.Name) {
				t.Errorf("after a %d, the older backup is not offered", status)
			}
		})
		if restores := len(sh.restores()); tries < 2 || restores > 0 {
			t.Errorf("after a %d there were %d tries, and there are %d Restores", status, tries, restores)
		}
	}
	proxy.during(newest.Name, http.StatusForbidden, func() {
		sh.outcomes(0, line+" --dry-run --backup "+fleet.Name)["one"].expect(t, "planned")
	})
}
