package actions

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestARestoreNeverWritesIntoAnotherCluster(t *testing.T) {
	for name, tc := range map[string]struct {
		live fixture.Options
		says string
	}{
		"same namespace":  {fixture.Options{Namespace: "x-a", Name: "b"}, "x-a/b has the control-plane namespace x-a-b"},
		"another infraID": {fixture.Options{Namespace: "x", Name: "a-b", InfraID: "other"}, `its infraID is "other"`},
		"new keys":        {fixture.Options{Namespace: "x", Name: "a-b"}, "was made again, with new keys"},
	} {
		for _, policy := range []velerov1.PolicyType{velerov1.PolicyTypeNone, velerov1.PolicyTypeUpdate} {
			t.Run(name+", "+string(policy), func(t *testing.T) {
				c, live := fixture.New(fixture.Options{Namespace: "x", Name: "a-b", Pools: fixture.Pools(2, fixture.Pool{Replicas: 1})}), fixture.New(tc.live)
				live.HostedCluster().SetUID("made-again")
				archived := archiveOf(t, true, c)
				w := targetFor(t, archived, live.Objects...)
				w.backup.Spec.IncludedNamespaces, w.restore.Spec.ExistingResourcePolicy = c.Namespaces(), policy
				out := w.run(archived)
				if written := slices.DeleteFunc(out.written, func(id ordering.ID) bool { return id.GroupResource == hypershift.StorageClasses }); len(written) > 0 {
					t.Errorf("wrote %v", written)
				}
				if len(out.errors) != 2 {
					t.Fatalf("want an error for the first item and for the HostedCluster, got %q", out.errors)
				}
				wantOne(t, out.errors[1:], "HostedCluster x/a-b is not restored", tc.says, "destroys its machines")
			})
		}
	}
}

func TestNothingIsMappedIntoALiveControlPlane(t *testing.T) {
	w := worldOf(t, fixture.New(fixture.Options{}))
	w.restore.Spec.NamespaceMapping = map[string]string{"clusters-old": "clusters-hosted"}
	_, err := w.tryRestore(object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: clusters-old, name: root-ca}}`))
	wantError(t, err, "control plane of a live hosted cluster")
}

func TestHoweverAClusterIsLeftOutItIsANeighbour(t *testing.T) {
	prod := map[string]string{"env": "prod"}
	for name, leaveOut := range map[string]func(w *world, archived []*unstructured.Unstructured, b *fixture.Cluster) []*unstructured.Unstructured{
		"the restore names a": func(w *world, all []*unstructured.Unstructured, _ *fixture.Cluster) []*unstructured.Unstructured {
			w.restore.Spec.IncludedNamespaces = []string{"clusters", "clusters-a"}
			return all
		},
		"the restore excludes b": func(w *world, all []*unstructured.Unstructured, _ *fixture.Cluster) []*unstructured.Unstructured {
			w.restore.Spec.ExcludedNamespaces = []string{"clusters-b"}
			return all
		},
		"the restore's label": func(w *world, all []*unstructured.Unstructured, _ *fixture.Cluster) []*unstructured.Unstructured {
			w.restore.Spec.LabelSelector = &metav1.LabelSelector{MatchLabels: prod}
			return all
		},
		"the restore's annotation": func(w *world, all []*unstructured.Unstructured, _ *fixture.Cluster) []*unstructured.Unstructured {
			w.restore.Annotations = map[string]string{hypershift.ClustersAnnotation: " clusters/a,\n"}
			return all
		},
		"the backup excludes b": func(w *world, all []*unstructured.Unstructured, _ *fixture.Cluster) []*unstructured.Unstructured {
			w.backup.Spec.ExcludedNamespaces = []string{"clusters-b"}
			return all
		},
		"the backup's label matched only b's pool": func(w *world, all []*unstructured.Unstructured, b *fixture.Cluster) []*unstructured.Unstructured {
			w.backup.Spec.LabelSelector = &metav1.LabelSelector{MatchLabels: prod}
			return slices.DeleteFunc(all, func(obj *unstructured.Unstructured) bool {
				return slices.Contains(b.Objects, obj) && obj.GetKind() != "NodePool" && obj.GetNamespace() != ""
			})
		},
	} {
		for _, isLive := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", live ", isLive), func(t *testing.T) {
				a, b := fixture.New(fixture.Options{Name: "a", Labels: prod}), fixture.New(fixture.Options{Name: "b"})
				all := append(archiveOf(t, true, a), except(b.Objects, "StorageClass", "clusters")...)
				w := newWorldServing(t, all, map[bool][]*unstructured.Unstructured{true: b.Objects}[isLive])
				w.restore.Spec.ExistingResourcePolicy = velerov1.PolicyTypeUpdate
				archived := leaveOut(w, all, b)
				w.serve(archived...)
				out := w.run(archived)
				for _, obj := range b.Objects {
					if id := ordering.IDOf(obj); id.Namespace != "" && slices.Contains(out.written, id) {
						t.Errorf("wrote the neighbour's %s", id)
					}
				}
				if len(out.errors) > 0 || w.live(a.HostedCluster()) == nil || w.live(a.Get("Secret", "a-pull-secret")) == nil {
					t.Errorf("a did not come back: %q", out.errors)
				}
			})
		}
	}
}

func TestAClusterStaysHeldOnAStaleCopyOfItsConfig(t *testing.T) {
	for kind, name := range map[string]string{"ConfigMap": "hosted-pool-0-config", "Secret": "hosted-etcd-encryption-key"} {
		instantly(t, kind, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			archived, stale := archiveOf(t, true, c), c.Get(kind, name).DeepCopy()
			stale.Object["data"] = map[string]any{"key": "b2xk"}
			w := targetFor(t, archived, stale)
			wantOne(t, w.restoreFully(archived), "stays held", name+" was there already", "--existing-resource-policy update")
			w.again()
			w.restore.Spec.ExistingResourcePolicy = velerov1.PolicyTypeUpdate
			if failures := w.restoreFully(archived); len(failures) > 0 {
				t.Error(failures)
			}
		})
	}
}

func TestOneDamagedSecretOfALiveClusterIsFixed(t *testing.T) {
	for _, name := range []string{"a-ssh-key", "root-ca"} {
		a, b := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b"})
		archived, secret := archiveOf(t, true, a, b), a.Get("Secret", name)
		w := worldOf(t, a, b)
		w.serve(archived...)
		w.edit(secret, func(obj *unstructured.Unstructured) { obj.Object["data"] = map[string]any{"oops": "eA=="} })
		w.backup.Spec.IncludedNamespaces = a.Namespaces()
		w.restore.Spec.ExistingResourcePolicy, w.restore.Spec.LabelSelector = velerov1.PolicyTypeUpdate, &metav1.LabelSelector{MatchLabels: map[string]string{"fix": "me"}}
		out := w.run([]*unstructured.Unstructured{secret, b.Get("Secret", "b-ssh-key")})
		if !slices.Equal(out.written, []ordering.ID{ordering.IDOf(secret)}) || len(out.errors) > 0 {
			t.Errorf("%s: %+v", name, out)
		}
	}
}

func TestAnApplicationComesBackWhileHostedClustersCannotBeListed(t *testing.T) {
	c := fixture.New(fixture.Options{})
	secret := object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: key}}`)
	w := worldOf(t, c)
	w.serve(append(archiveOf(t, true, c), secret)...)
	w.restore.Spec.ExistingResourcePolicy, w.unlisted = velerov1.PolicyTypeUpdate, "HostedClusterList"
	if out := w.run([]*unstructured.Unstructured{secret}); len(out.written) != 1 || len(out.errors) > 0 {
		t.Errorf("%+v", out)
	}
	_, err := w.tryRestore(c.Get("Secret", "hosted-pull-secret"))
	wantError(t, err, "cannot tell whether a live hosted cluster uses it")
}

func TestPolicyUpdateSaysThatItReplacesNodes(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := worldOf(t, c)
	w.serve(archiveOf(t, true, c)...)
	w.restore.Spec.ExistingResourcePolicy = velerov1.PolicyTypeUpdate
	config := c.Get("ConfigMap", "hosted-pool-0-config")
	w.edit(config, func(obj *unstructured.Unstructured) { obj.Object["data"] = map[string]any{"config": "newer"} })
	w.run(c.All("ConfigMap"))
	wantOne(t, w.logged(logrus.WarnLevel), "hosted-pool-0-config", "replaces that pool's nodes")
}
