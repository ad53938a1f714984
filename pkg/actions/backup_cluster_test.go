package actions

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const restoredKey = "hypershift.openshift.io/restored-from-backup"

// worldOf returns a world in which the clusters are live, with a backup of
// objects only.
func worldOf(t *testing.T, clusters ...*fixture.Cluster) *world {
	t.Helper()
	var objects []*unstructured.Unstructured
	seen := map[ordering.ID]bool{}
	for _, c := range clusters {
		for _, obj := range c.Objects {
			if id := ordering.IDOf(obj); !seen[id] {
				seen[id], objects = true, append(objects, obj)
			}
		}
	}
	w := newWorld(t, objects...)
	w.archived = objects
	w.backup.Annotations = map[string]string{hypershift.MethodAnnotation: "none"}
	return w
}

func TestBackupIsForTheClustersThatItNames(t *testing.T) {
	a, b := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b.prod"})
	for _, tc := range []struct {
		namespaces string
		forA, forB bool
	}{
		{"clusters clusters-a", true, false},
		{"clusters clusters-b-prod", false, true},
		{"clusters clusters-a clusters-b-prod", true, true},
		{"clusters", true, true},
		{"*", true, true},
		{"clusters*", true, true},
		{"clusters *-prod", false, true},
		{"clusters clusters-inventory", true, true},
		{"clusters clusters-deleted", false, false},
	} {
		t.Run(tc.namespaces, func(t *testing.T) {
			w := worldOf(t, a, b)
			w.create(object(t, `{apiVersion: v1, kind: Namespace, metadata: {name: clusters-inventory}}`))
			w.backup.Spec.IncludedNamespaces = strings.Fields(tc.namespaces)
			for c, want := range map[*fixture.Cluster]bool{a: tc.forA, b: tc.forB} {
				out := w.backUp(c.HostedCluster())
				if tagged := out.GetAnnotations()[restoredKey] == "true"; tagged != want {
					t.Errorf("%s tagged: %v, want %v", c.Name, tagged, want)
				}
				if diff := cmp.Diff(c.HostedCluster().Object, out.Object); !want && (diff != "" || len(out.additional) > 0) {
					t.Errorf("neighbour %s changed, or drew in %q:\n%s", c.Name, out.additional, diff)
				}
				if _, tagged := w.live(c.HostedCluster()).GetAnnotations()[restoredKey]; tagged {
					t.Errorf("the live %s was written", c.Name)
				}
			}
		})
	}
}

func TestBackupAddsOnlyWhatItsFiltersMiss(t *testing.T) {
	c := fixture.New(fixture.Options{Labels: map[string]string{"backup": "nightly"}})
	t.Run("both namespaces", func(t *testing.T) {
		w := worldOf(t, c)
		w.backup.Spec.IncludedNamespaces = c.Namespaces()
		if out := w.backUp(c.HostedCluster()); len(out.additional) > 0 || out.operation != "" {
			t.Errorf("added %q, with operation %q", out.additional, out.operation)
		}
	})
	t.Run("a resource list", func(t *testing.T) {
		w := worldOf(t, c)
		w.backup.Spec.IncludedNamespaces = c.Namespaces()
		w.backup.Spec.IncludedResources = []string{"HostedCluster", "secrets", "*.cluster.x-k8s.io"}
		out := w.backUp(c.HostedCluster())
		for _, id := range out.additional {
			if strings.HasPrefix(id, "secrets ") || strings.Contains(id, "cluster.x-k8s.io") {
				t.Errorf("added %s, which Velero takes by itself", id)
			}
		}
		if !slices.Contains(out.additional, "poddisruptionbudgets.policy clusters-hosted/etcd") {
			t.Errorf("the PodDisruptionBudget is not among %q", out.additional)
		}
	})
	t.Run("a label", func(t *testing.T) {
		w := worldOf(t, c)
		w.create(object(t, `{apiVersion: v1, kind: Event, metadata: {namespace: clusters-hosted, name: noise}}`))
		w.backup.Spec.LabelSelector = &metav1.LabelSelector{MatchLabels: c.Labels}
		out := w.backUp(c.HostedCluster())
		var want []string
		for _, obj := range c.Objects {
			// A claim brings its volume, and a storage class is not the cluster's.
			if !slices.Contains([]string{"HostedCluster", "PersistentVolume", "StorageClass"}, obj.GetKind()) {
				want = append(want, ordering.IDOf(obj).String())
			}
		}
		if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(out.additional))); diff != "" {
			t.Errorf("additional items (-want +got):\n%s", diff)
		}
		volumes := slices.IndexFunc(out.additional, func(id string) bool { return strings.HasPrefix(id, "pods ") })
		if got := out.additional[volumes : volumes+2]; !slices.Equal(got, []string{"pods clusters-hosted/etcd-0", "persistentvolumeclaims clusters-hosted/data-etcd-0"}) {
			t.Errorf("the volumes start with %q, want etcd's", got)
		}
		if out.operation != "v1/keep/clusters/hosted" || !slices.Equal(out.again, []string{"hostedclusters.hypershift.openshift.io clusters/hosted"}) {
			t.Errorf("operation %q archives %q again, want the HostedCluster", out.operation, out.again)
		}
	})
}

// The platforms that the fixture does not build differ only in their references.
func TestBackupFollowsEachPlatformsReferences(t *testing.T) {
	for platform, tc := range map[string]struct {
		spec    string
		secrets []string
	}{
		"PowerVS": {`platform: {type: PowerVS, powervs: {kubeCloudControllerCreds: {name: a}, nodePoolManagementCreds: {name: b},
			ingressOperatorCloudCreds: {name: c}, storageOperatorCloudCreds: {name: d}, imageRegistryOperatorCloudCreds: {name: e}}}`, []string{"a", "b", "c", "d", "e"}},
		"IBMCloud": {`platform: {type: IBMCloud}, secretEncryption: {kms: {ibmcloud: {auth: {unmanaged: {credentials: {name: a}}}}}}`, []string{"a"}},
		"GCP":      {`platform: {type: GCP, gcp: {networkConfig: {network: {name: a}, privateServiceConnectSubnet: {name: b}}}}`, nil},
		"unknown":  {`platform: {type: Quantum, quantum: {identityRef: {name: a}}}`, nil},
	} {
		t.Run(platform, func(t *testing.T) {
			cluster := object(t, `{apiVersion: hypershift.openshift.io/v1beta1, kind: HostedCluster, metadata: {namespace: clusters, name: x},
				spec: {pullSecret: {name: pull}, `+tc.spec+`}}`)
			machine := object(t, `{apiVersion: infrastructure.cluster.x-k8s.io/v1, kind: `+platform+`Machine, metadata: {namespace: clusters-x, name: m}}`)
			w := newWorld(t, cluster, machine)
			for _, name := range []string{"a", "b", "c", "d", "e", "pull"} {
				w.create(object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: clusters, name: `+name+`}}`))
			}
			w.backup.Spec.IncludedResources = []string{"hostedclusters"}
			var want []string
			for _, name := range append(tc.secrets, "pull") {
				want = append(want, "secrets clusters/"+name)
			}
			if diff := cmp.Diff(append(want, ordering.IDOf(machine).String()), w.backUp(cluster).additional); diff != "" {
				t.Errorf("additional items (-want +got):\n%s", diff)
			}
		})
	}
}

func TestBackupObeysExclusionsAndWarns(t *testing.T) {
	for name, tc := range map[string]struct {
		exclude func(*world, *fixture.Cluster)
		absent  string
		warning []string
	}{
		"a resource": {
			func(w *world, _ *fixture.Cluster) { w.backup.Spec.ExcludedResources = []string{"machine"} },
			"machines.cluster", []string{"and 1 more", "excludes machines.cluster.x-k8s.io"},
		},
		"a scoped resource": {
			func(w *world, _ *fixture.Cluster) {
				w.backup.Spec.ExcludedNamespaceScopedResources = []string{"nodepools.hypershift"}
			},
			"nodepools", []string{"hosted-pool-0", "excludes nodepools"},
		},
		"a label": {
			func(w *world, c *fixture.Cluster) {
				err := w.client.Edit(w.t.Context(), w.live(c.Get("Secret", "hosted-ssh-key")), func(s *unstructured.Unstructured) {
					kube.Label(s, velerov1.ExcludeFromBackupLabel, "true")
				})
				if err != nil {
					w.t.Fatal(err)
				}
			},
			"hosted-ssh-key", []string{"clusters/hosted-ssh-key", velerov1.ExcludeFromBackupLabel},
		},
		"what operators make again": {
			func(w *world, _ *fixture.Cluster) { w.backup.Spec.ExcludedResources = []string{"pods", "deployments"} },
			"pods ", nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := fixture.New(fixture.Options{Labels: map[string]string{"backup": "nightly"}})
			w := worldOf(t, c)
			w.backup.Spec.LabelSelector = &metav1.LabelSelector{MatchLabels: c.Labels}
			tc.exclude(w, c)
			out := w.backUp(c.HostedCluster())
			if len(out.additional) == 0 || slices.ContainsFunc(out.additional, func(id string) bool { return strings.Contains(id, tc.absent) }) {
				t.Errorf("want items, but none with %q: %q", tc.absent, out.additional)
			}
			if warnings := w.logged(logrus.WarnLevel); tc.warning != nil || len(warnings) > 0 {
				wantOne(t, warnings, append(tc.warning, "remove the exclusion")...)
			}
		})
	}
}

func TestAClusterWhoseControlPlaneIsExcludedIsANeighbour(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := worldOf(t, c)
	w.backup.Spec.ExcludedNamespaces = []string{"clusters-h*"}
	if out := w.backUp(c.HostedCluster()); !cmp.Equal(out.Object, c.HostedCluster().Object) || len(out.additional) > 0 {
		t.Errorf("got %+v", out)
	}
	wantOne(t, w.logged(logrus.WarnLevel), "excludes namespace clusters-hosted")
}

func TestBackupFailsOnWhatWouldKeepItsRestoreHeld(t *testing.T) {
	c := fixture.New(fixture.Options{})
	c.Remove("Secret", "hosted-ssh-key")
	w := worldOf(t, c)
	w.backUp(c.HostedCluster())
	wantOne(t, w.logged(logrus.ErrorLevel), "spec.sshKey", "secrets clusters/hosted-ssh-key")
}

func TestBackupOfAControlPlaneAddsItsHostedCluster(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := worldOf(t, c)
	w.backup.Spec.IncludedNamespaces = []string{c.ControlPlaneNamespace}
	out := w.backUp(c.Get("HostedControlPlane", c.Name))
	if want := []string{"hostedclusters.hypershift.openshift.io clusters/hosted"}; !slices.Equal(out.additional, want) ||
		out.GetAnnotations()[velerov1.MustIncludeAdditionalItemAnnotation] != "true" {
		t.Errorf("added %q with annotations %v, want %q past the filters", out.additional, out.GetAnnotations(), want)
	}
}

func TestBackupKeepsTheHostedClusterWhenTheAPIServerFails(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := worldOf(t, c)
	w.fault = errors.New("etcdserver: leader changed")
	if out := w.backUp(c.HostedCluster()); out.GetAnnotations()[restoredKey] != "true" {
		t.Errorf("annotations are %v, want the tag", out.GetAnnotations())
	}
	wantOne(t, w.logged(logrus.ErrorLevel), "clusters/hosted", "leader changed")

	w.restart()
	claim := object(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: data-etcd-0}}`)
	if out := w.backUp(claim); !cmp.Equal(claim.Object, out.Object) || len(w.logged(logrus.ErrorLevel))+len(w.logged(logrus.WarnLevel)) > 0 {
		t.Errorf("an application's claim came out as %v, with log %v", out.Object, w.logs.AllEntries())
	}
}

func TestFinalizingWritesTheSameRecordAgain(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := worldOf(t, c)
	first := w.backUp(c.HostedCluster())
	w.restart()
	w.backup.Status.Phase = velerov1.BackupPhaseFinalizing
	second := w.backUp(c.HostedCluster())
	if diff := cmp.Diff(first.GetAnnotations(), second.GetAnnotations()); diff != "" || second.operation != "" {
		t.Errorf("operation %q; annotations (-first +second):\n%s", second.operation, diff)
	}
	if record := second.GetAnnotations()[hypershift.RecordAnnotation]; !strings.Contains(record, "ignition-config-fips") {
		t.Errorf("the record %s lacks a hash input", record)
	}
}

func TestBackupLeavesOutBootImagesOnly(t *testing.T) {
	c := fixture.New(fixture.Options{Platform: fixture.KubeVirt})
	w := worldOf(t, c)
	for _, obj := range slices.Concat(c.All("DataVolume"), c.All("PersistentVolumeClaim"), c.All("PersistentVolume")) {
		name := obj.GetName()
		if obj.GetKind() == "PersistentVolume" {
			name = hosted.ClaimOf(obj).Name
		}
		_, left := w.backUp(obj).GetAnnotations()[velerov1.SkipFromBackupAnnotation]
		if want := name != fixture.GuestDataDisk && name != "data-etcd-0"; left != want {
			t.Errorf("%s of %s left out: %v, want %v", obj.GetKind(), name, left, want)
		}
	}
}

func TestAMistypedControlPlaneIsWarnedOfOnce(t *testing.T) {
	a, b := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b"})
	w := newWorld(t, slices.Concat(a.Objects, []*unstructured.Unstructured{b.HostedCluster()})...)
	w.backup.Spec.IncludedNamespaces = append(a.Namespaces(), "clusters-typo")
	kube.Annotate(w.backup, hypershift.MethodAnnotation, "none")
	w.backUp(a.HostedCluster())
	w.backUp(b.HostedCluster())
	wantOne(t, w.logged(logrus.WarnLevel), "clusters-typo, which is not the control-plane namespace of any hosted cluster")
}

func TestFinalizingLeavesOutWhatCameAfterTheBackupBegan(t *testing.T) {
	c := fixture.New(fixture.Options{Pools: fixture.Pools(2, fixture.Pool{Replicas: 1})})
	start, late := metav1.Now(), c.Pools[1].Name
	for _, obj := range c.Objects {
		if strings.Contains(obj.GetName(), late) {
			obj.SetCreationTimestamp(metav1.NewTime(start.Add(time.Minute)))
		}
	}
	w := worldOf(t, c)
	w.backup.Status.StartTimestamp, w.backup.Status.Phase = &start, velerov1.BackupPhaseFinalizing
	if record := w.backUp(c.HostedCluster()).GetAnnotations()[hypershift.RecordAnnotation]; strings.Contains(record, late) || !strings.Contains(record, c.Pools[0].Name) {
		t.Errorf("the record is %s", record)
	}
}
