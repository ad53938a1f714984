//go:build e2e

package commands

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestCheckInAFleet(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	sh := shell{t: t, env: append(on(t, v.Kubeconfig).env, "VELERO_NAMESPACE="+v.Namespace)}
	prod := create(t, v.APIServer, fixture.Options{Name: cluster.Name("prod")})
	eu := create(t, v.APIServer, fixture.Options{Namespace: prod.Namespace, Name: prod.Name + "-eu"})
	for i := range 38 {
		v.Create(t, fixture.New(fixture.Options{Namespace: prod.Namespace, Name: fmt.Sprint("other-", i), Platform: fixture.None}).HostedCluster())
	}
	both, _ := backUpWithSnapshot(t, v, prod, []byte("x"))
	widen := fmt.Appendf(nil, `{"spec":{"includedNamespaces":[%q,%q,%q]}}`, prod.Namespace, prod.ControlPlaneNamespace, eu.ControlPlaneNamespace)
	ofEU, _ := backUpWithSnapshot(t, v, eu, []byte("x"))

	table, _ := sh.run(0, "check", ofEU.Name)
	if lines := strings.Split(strings.TrimSpace(table), "\n"); len(lines) > 25 || !strings.Contains(lines[len(lines)-1], eu.Name+"  restorable") {
		t.Errorf("want a short report that ends with the verdict:\n%s", table)
	}
	if out := sh.finds(0, words("check --hosted-cluster "+eu.Name+" "+ofEU.Name)); len(out.Clusters) != 1 {
		t.Errorf("%+v", out.Clusters)
	}
	if out := sh.finds(0, words("check "+ofEU.Name), "Neighbour"); len(out.Clusters) != 40 {
		t.Errorf("the JSON has %d clusters", len(out.Clusters))
	}

	// With this filter, prod's control plane is spelled like prod-eu's shared namespace.
	cluster.Must(t, v.Client.Patch(t.Context(), both.Backup, client.RawPatch(types.MergePatchType, widen)))
	all, _ := sh.run(1, words("check --all")...)
	if row := key(prod) + " yes " + both.Name; !strings.Contains(strings.Join(strings.Fields(all), " "), row) || strings.Count(all, "NoRestorableBackup") != 1 {
		t.Errorf("want the row %q, and the others' finding once:\n%s", row, all)
	}

	sh.says(0, words("check "+key(eu)), ofEU.Name)
	sh.says(2, words("check "+key(eu)+"u"), "did you mean "+key(eu)+"?")
	sh.says(2, words("check "+eu.Name), "there is no backup", "check "+key(eu)+"`")
	sh.says(1, words("check --all --hosted-cluster "+prod.Name+"-ue"), "did you mean "+key(eu)+"?")
	sh.says(2, words("check --all -n default"), "no storage location in namespace default", "Velero is in")
}

func TestCheckFromALaptop(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	hosted := create(t, v.APIServer, fixture.Options{})
	backup, _ := backUpWithSnapshot(t, v, hosted, []byte("x"))
	store, err := url.Parse(v.Store.URL)
	cluster.Must(t, err)
	private := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(store))
	private.Config.ErrorLog = log.New(io.Discard, "", 0)
	private.StartTLS()
	defer private.Close()
	location := &velerov1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: "default"}}
	cluster.Must(t, v.Client.Patch(t.Context(), location, client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"credential":null,"config":{"publicUrl":%q}}}`, private.URL))))

	dir := t.TempDir()
	ca, credentials := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "credentials")
	cluster.Must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw}), 0o600))
	cluster.Must(t, os.WriteFile(credentials, []byte("[mine]\naws_access_key_id=LAPTOP\naws_secret_access_key=other\n"), 0o600))
	sh := on(t, v.Kubeconfig)
	sh.env = append(sh.env, "AWS_PROFILE=mine", "AWS_SHARED_CREDENTIALS_FILE="+credentials)
	check := words("check --insecure-skip-tls-verify " + backup.Name)

	sh.says(2, check, "certificate", "--insecure-object-store")
	sh.finds(0, append(check, "--insecure-object-store"))
	sh.finds(0, append(check, "--cacert", ca))
}
