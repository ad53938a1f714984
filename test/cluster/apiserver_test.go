//go:build e2e

package cluster_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestAPIServerServesTheCRDsAskedFor(t *testing.T) {
	t.Parallel()
	api := cluster.StartAPIServer(t, cluster.APIOptions{ClusterAPIVersion: "v1beta2", WithoutCRDs: []string{"hcpetcdbackups.hypershift.openshift.io"}})
	hosted := fixture.New(fixture.Options{ClusterAPIVersion: "v1beta2"})
	cluster.Must(t, hosted.Apply(t.Context(), client.WithFieldValidation(api.Client, "Strict")))
	if _, err := api.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: "hypershift.openshift.io", Kind: "HCPEtcdBackup"}); !meta.IsNoMatchError(err) {
		t.Errorf("looking up HCPEtcdBackup gave %v, want no match", err)
	}
}

func TestServiceAccountHasOnlyItsOwnRights(t *testing.T) {
	t.Parallel()
	api, namespace := cluster.Source(t), cluster.Name("rbac")
	api.CreateNamespace(t, namespace)
	api.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "nobody"}})
	config, err := clientcmd.BuildConfigFromFlags("", api.ServiceAccountKubeconfig(t, namespace, "nobody"))
	cluster.Must(t, err)
	limited, err := client.New(config, client.Options{})
	cluster.Must(t, err)
	if err := limited.List(t.Context(), &corev1.SecretList{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing Secrets gave %v, want Forbidden", err)
	}
}

// The test runs itself as a parent that is killed with no chance to clean up.
func TestServersDieWithTheirParent(t *testing.T) {
	if os.Getenv("E2E_DOOMED_PARENT") != "" {
		fmt.Println(cluster.StartStore(t).URL)
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	t.Parallel()
	cluster.SharedStore(t) // Builds the server here, not in the doomed parent.
	temp := t.TempDir()
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	parent := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), "E2E_DOOMED_PARENT=1", "TMPDIR="+temp)
	_, err := parent.StdinPipe()
	cluster.Must(t, err)
	out, err := parent.StdoutPipe()
	cluster.Must(t, err)
	cluster.Must(t, parent.Start())
	url, err := bufio.NewReader(out).ReadString('\n')
	cluster.Must(t, err)
	remains := func() (listens bool, files []string) {
		files, _ = filepath.Glob(filepath.Join(temp, "*"))
		connection, err := net.Dial("tcp", strings.TrimSpace(strings.TrimPrefix(url, "http://")))
		if err == nil {
			connection.Close()
		}
		return err == nil, files
	}
	if listens, files := remains(); !listens || len(files) == 0 {
		t.Fatalf("the parent started no store: %s", url)
	}

	kill()
	_ = parent.Wait()
	cluster.Eventually(t, func() error {
		if listens, files := remains(); listens || len(files) > 0 {
			return errors.New("the store or its files outlive their parent")
		}
		return nil
	})
}
