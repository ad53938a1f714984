package actions

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestNodePortsComeBack(t *testing.T) {
	c := fixture.New(fixture.Options{Publishing: fixture.NodePort})
	w, kept := emptyWorld(t, c), 0
	for _, archived := range append(c.All("Service"), object(t, `{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: router}, spec: {type: NodePort, ports: [{port: 1, nodePort: 30001}]}}`)) {
		item := archived.DeepCopy()
		for _, port := range hypershift.Objects(item, "spec", "ports") {
			delete(port.Object, "nodePort") // as Velero's own action does
		}
		out, err := w.restores.Execute(&velero.RestoreItemActionExecuteInput{Item: item, ItemFromBackup: archived, Restore: w.restore})
		if err != nil {
			t.Fatal(err)
		}
		got := hypershift.NodePorts(&unstructured.Unstructured{Object: out.UpdatedItem.UnstructuredContent()})
		if kept += len(got); maps.Equal(got, hypershift.NodePorts(archived)) == (archived.GetNamespace() == "shop") {
			t.Errorf("%s/%s has node ports %v", archived.GetNamespace(), archived.GetName(), got)
		}
	}
	if kept != 4 {
		t.Errorf("kept %d node ports, want 4", kept)
	}
}

func TestATakenNodePortThatNoNodeDialsIsReplaced(t *testing.T) {
	const ports = `ports: [{port: 1, nodePort: 30001}, {port: 2, nodePort: 30002}]`
	c := fixture.New(fixture.Options{})
	taker := object(t, `{apiVersion: v1, kind: Service, metadata: {namespace: other, name: web},
		spec: {healthCheckNodePort: 30001, ports: [{port: 1, nodePort: 30003}]}}`)
	w := targetFor(t, c.Objects, taker, c.Get("Namespace", c.ControlPlaneNamespace))
	for text, want := range map[string][]int64{
		`{namespace: clusters-hosted, name: router}, spec: {type: LoadBalancer, healthCheckNodePort: 30003, `: {30002},
		`{namespace: clusters-hosted, name: router}, spec: {type: LoadBalancer, healthCheckNodePort: 30004, `: {30004, 30002},
		`{namespace: clusters-hosted, name: debug}, spec: {type: NodePort, `:                                  {30002},
		`{namespace: clusters-hosted, name: kube-apiserver}, spec: {type: NodePort, `:                         {30001, 30002},
		`{namespace: shop, name: router}, spec: {type: LoadBalancer, `:                                        {30001, 30002},
	} {
		got := check.HeldNodePorts(w.mustRestore(object(t, `{apiVersion: v1, kind: Service, metadata: `+text+ports+`}}`)).Unstructured)
		if !slices.Equal(got, want) {
			t.Errorf("%s: has the node ports %v, want %v", text, got, want)
		}
	}
}

func TestForeignObjectsAreLeftOutOfAClustersNamespacesOnly(t *testing.T) {
	const (
		scan   = `apiVersion: wgpolicyk8s.io/v1alpha2, kind: PolicyReport, metadata: {name: scan, namespace: `
		secret = `apiVersion: v1, kind: Secret, metadata: {name: hosted-import, namespace: `
		hubs   = `, labels: {managedcluster-import-controller.open-cluster-management.io/import-secret: ""}`
	)
	for text, skipped := range map[string]bool{
		secret + `clusters` + hubs:        true,
		secret + `clusters-hosted` + hubs: true,
		secret + `shop` + hubs:            false,
		secret + `clusters`:               false,
		scan + `clusters`:                 true,
		scan + `clusters-hosted`:          true,
		scan + `shop`:                     false,
		`apiVersion: metal3.io/v1, kind: Needed, metadata: {name: one, namespace: clusters-hosted`: false,
	} {
		instantly(t, text, func(t *testing.T) {
			archived, item := archiveOf(t, true, fixture.New(fixture.Options{})), object(t, "{"+text+"}}")
			w := targetFor(t, archived)
			w.serve(append(archived, item)...)
			out := w.run(archived)
			if got := w.mustRestore(item).skipped; got != skipped {
				t.Errorf("skipped is %v", got)
			}
			if failures := append(out.errors, w.poll(out.operations)...); len(failures) > 0 {
				t.Errorf("without it: %q", failures)
			}
		})
	}
}

func TestOneShotWorkIsSkippedInAControlPlaneOnly(t *testing.T) {
	w := emptyWorld(t, fixture.New(fixture.Options{}))
	for text, want := range map[string]bool{
		`apiVersion: batch/v1, kind: Job, metadata: {namespace: clusters-hosted, name: etcd-recovery}`:                                                     true,
		`apiVersion: certificates.hypershift.openshift.io/v1alpha1, kind: CertificateRevocationRequest, metadata: {namespace: clusters-hosted, name: old}`: true,
		`apiVersion: hypershift.openshift.io/v1beta1, kind: HCPEtcdBackup, metadata: {namespace: clusters-hosted, name: old}`:                              true,
		`apiVersion: batch/v1, kind: CronJob, metadata: {namespace: clusters-hosted, name: collect}`:                                                       false,
		`apiVersion: batch/v1, kind: Job, metadata: {namespace: shop, name: migrate}`:                                                                      false,
	} {
		if got := w.mustRestore(object(t, "{"+text+"}")).skipped; got != want {
			t.Errorf("%s: skipped is %v", text, got)
		}
	}
}

func TestAKeyRotationComesBackWithTheOldKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{KeyRotation: true})
		archived := archiveOf(t, true, c)
		old := hypershift.String(c.HostedCluster(), "status", "secretEncryption", "activeKey", "aescbc", "secret", "name")
		w := targetFor(t, archived)
		wantOne(t, w.restoreFully(except(archived, old)), "stays held", "clusters/"+old+" is missing")
		for _, obj := range []*unstructured.Unstructured{c.HostedCluster(), c.All("HostedControlPlane")[0]} {
			if got := hypershift.String(w.live(obj), "spec", "secretEncryption", "aescbc", "backupKey", "name"); got != old || got == "" {
				t.Errorf("the %s's backup key is %q, want %q", obj.GetKind(), got, old)
			}
		}
	})
	kms := object(t, `{kind: HostedCluster, spec: {secretEncryption: {kms: {aws: {activeKey: {arn: new}}}}}, status: {secretEncryption: {activeKey: {aws: {arn: old}}}}}`)
	if hypershift.KeepOldKey(kms, kms); hypershift.String(kms, "spec", "secretEncryption", "kms", "aws", "backupKey", "arn") != "old" {
		t.Errorf("got %v", kms.Object["spec"])
	}
}

func TestAnEtcdPVCThatIsInTheWayIsRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		change  func(*unstructured.Unstructured)
		refused bool
	}{
		"the backup's own": {func(*unstructured.Unstructured) {}, false},
		"another":          {func(claim *unstructured.Unstructured) { claim.SetUID("other"); claim.Object["spec"] = map[string]any{} }, true},
		"an earlier try's": {func(claim *unstructured.Unstructured) {
			claim.SetUID("other")
			claim.Object["spec"] = map[string]any{}
			kube.Label(claim, velerov1.BackupNameLabel, "nightly")
		}, false},
	} {
		instantly(t, name, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			archived, claim := archiveOf(t, true, c), c.Get("PersistentVolumeClaim", "data-etcd-0").DeepCopy()
			tc.change(claim)
			for _, items := range [][]*unstructured.Unstructured{archived, except(archived, "PersistentVolumeClaim")} {
				w := targetFor(t, archived, claim)
				failures := w.restoreFully(items)
				if refused := w.live(c.HostedCluster()) == nil; refused != tc.refused || refused != (len(failures) > 0) {
					t.Errorf("refused: %v, with %q", refused, failures)
				} else if refused {
					wantOne(t, failures[:1], "data-etcd-0", "in the way", "destroys")
				}
			}
		})
	}
}
