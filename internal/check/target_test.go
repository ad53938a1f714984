package check

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// previewed is a backup, and a target that has all that the cluster needs and nothing of it.
type previewed struct {
	*saved
	api             *fakeapi.API
	operator, class *unstructured.Unstructured
}

func newPreviewed(t *testing.T, options fixture.Options) *previewed {
	p := &previewed{saved: newSaved(t, options)}
	p.operator = p.parse(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: hypershift, name: operator}, spec: {replicas: 1}}`)
	p.class = p.Get("StorageClass", fixture.StorageClass)
	p.api = fakeapi.New(t, append(slices.Clone(p.Objects), p.operator)...)
	p.Objects = slices.DeleteFunc(p.Objects, func(obj *unstructured.Unstructured) bool { return obj == p.class })
	p.api.Drop(p.Objects...)
	return p
}

func (p *previewed) parse(text string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	p.must(yaml.Unmarshal([]byte(text), obj))
	return obj
}

func (p *previewed) create(objects ...*unstructured.Unstructured) {
	for _, obj := range objects {
		p.must(p.api.Create(p.t.Context(), obj.DeepCopy()))
	}
}

// runs puts the backup's cluster on the target, and changes one object of it there.
func (p *previewed) runs(obj *unstructured.Unstructured, path string, value any) {
	p.create(p.Objects...)
	p.api.Change(obj, func(live *unstructured.Unstructured) { p.set(live, path, value) })
}

func (p *previewed) held() *unstructured.Unstructured {
	held := p.HostedCluster().DeepCopy()
	hold.Place(held, hold.Options{ControlPlane: p.ControlPlaneNamespace, Now: time.Now(), Length: time.Hour})
	return held
}

// errorsOnTarget returns the codes of the errors that the target adds to the backup's own.
func (p *previewed) errorsOnTarget() (codes []report.Code) {
	own := p.check(Options{}).Clusters[0].Findings
	for _, finding := range p.check(Options{Target: p.api.Client}).Clusters[0].Findings.Errors() {
		if !slices.Contains(own, finding) {
			codes = append(codes, finding.Code)
		}
	}
	return codes
}

func (p *previewed) mapClassTo(name string) {
	p.create(p.parse(`{apiVersion: v1, kind: ConfigMap, data: {` + fixture.StorageClass + `: ` + name + `}, metadata: {namespace: velero, name: classes,
		labels: {velero.io/plugin-config: "", velero.io/change-storage-class: RestoreItemAction}}}`))
}

func (p *previewed) immutableSecret() *unstructured.Unstructured {
	secret := p.Get("Secret", p.PullSecret)
	secret.Object["immutable"] = true
	return secret
}

func TestTarget(t *testing.T) {
	const live = "EtcdNotTakenBack"
	for name, tc := range map[string]struct {
		change func(*previewed)
		want   string
	}{
		"ready":       {func(*previewed) {}, ""},
		"no operator": {func(p *previewed) { p.api.Drop(p.operator) }, "OperatorMissing"},
		"a stopped operator": {func(p *previewed) {
			p.api.Change(p.operator, func(o *unstructured.Unstructured) { p.set(o, "spec.replicas", int64(0)) })
		}, "OperatorMissing"},
		"no plugin": {func(p *previewed) { p.api.Plugins = nil }, "PluginMissing"},
		"upstream's plugin too": {func(p *previewed) {
			p.api.Plugins = append(p.api.Plugins, velerov1.PluginInfo{Name: "hypershift-oadp-plugin/restore-item-action"})
		}, "PluginConflict"},
		"no class":                  {func(p *previewed) { p.api.Drop(p.class) }, "StorageClassMissing"},
		"a class in the backup":     {func(p *previewed) { p.api.Drop(p.class); p.Objects = append(p.Objects, p.class) }, ""},
		"mapped to a missing class": {func(p *previewed) { p.mapClassTo("fast") }, "StorageClassMissing"},
		"mapped to one that exists": {func(p *previewed) {
			p.api.Drop(p.class)
			p.mapClassTo("fast")
			p.create(p.parse(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}}`))
		}, ""},
		"a node port is taken": {func(p *previewed) {
			taker := p.Get("Service", hypershift.APIServerName).DeepCopy()
			taker.SetNamespace("shop")
			p.create(taker)
		}, "NodePortTaken"},
		"the same cluster runs": {func(p *previewed) { p.create(p.Objects...) }, live},
		"another cluster runs":  {func(p *previewed) { p.runs(p.HostedCluster(), "spec.infraID", "another") }, "ImmutableConflict OtherCluster"},
		"a pool's config has changed": {func(p *previewed) {
			p.runs(p.Get("ConfigMap", p.Pools[0].Name+"-config"), "data.config", "newer")
		}, live + " UpdateReplacesNodes"},
		"a stale config is there": {func(p *previewed) {
			stale := p.Get("ConfigMap", p.Pools[0].Name+"-config").DeepCopy()
			p.set(stale, "data.config", "older")
			p.create(stale)
		}, "ContentDiffers"},
		"an immutable Secret is the same": {func(p *previewed) { p.create(p.immutableSecret()) }, ""},
		"an immutable Secret differs":     {func(p *previewed) { p.runs(p.immutableSecret(), "data.more", "eA==") }, live + " ImmutableConflict"},
		"a Secret has become immutable":   {func(p *previewed) { p.runs(p.Get("Secret", p.PullSecret), "immutable", true) }, live + " ImmutableConflict"},
		"a volume of an earlier cluster": {func(p *previewed) {
			p.runs(p.Get("PersistentVolumeClaim", "data-etcd-0"), "spec.volumeName", "another")
			p.api.Change(p.Get("PersistentVolumeClaim", "data-etcd-0"), func(pvc *unstructured.Unstructured) { pvc.SetUID("another") })
			p.api.Drop(p.HostedCluster())
		}, "EtcdVolumeLeftover"},
		"half restored": {func(p *previewed) { p.create(p.held()) }, "HalfRestored"},
		"half restored, and awaiting etcd's data": {func(p *previewed) {
			held := p.held()
			kube.Annotate(held, hypershift.FillAnnotation, "another")
			p.create(held)
		}, "HalfRestored"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPreviewed(t, fixture.Options{Publishing: fixture.NodePort, Pools: []fixture.Pool{{Replicas: 1}}})
			own := p.check(Options{}).Clusters[0].Findings
			tc.change(p)
			findings := p.check(Options{Target: p.api.Client}).Clusters[0].Findings
			got := []string{}
			for _, finding := range findings {
				if finding.Code != report.ObjectExists && !slices.Contains(own, finding) {
					got = append(got, string(finding.Code))
				}
			}
			slices.Sort(got)
			if diff := cmp.Diff(strings.Fields(tc.want), slices.Compact(got)); diff != "" {
				t.Errorf("(-want +got):\n%s\n%v", diff, findings)
			}
		})
	}
}

func TestTargetFindsWhatKeepsASnapshotOut(t *testing.T) {
	for name, there := range map[string]func(*previewed) *unstructured.Unstructured{
		"a HostedControlPlane":                                func(p *previewed) *unstructured.Unstructured { return p.All("HostedControlPlane")[0] },
		"a cluster that is half restored from another backup": (*previewed).held,
	} {
		p := newPreviewed(t, fixture.Options{})
		p.record(hypershift.Record{Method: hypershift.EtcdSnapshot, SnapshotURL: p.snapshotURL()})
		p.create(there(p))
		if got := p.errorsOnTarget(); !slices.Equal(got, []report.Code{report.ImmutableConflict}) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestTargetFindsAnAgentThatIsNoLongerBound(t *testing.T) {
	p := newPreviewed(t, fixture.Options{Platform: fixture.Agent})
	agent := p.All("Agent")[0]
	p.create(agent)
	if got := p.errorsOnTarget(); len(got) > 0 {
		t.Errorf("while it is bound: %v", got)
	}
	p.api.Change(agent, func(live *unstructured.Unstructured) {
		unstructured.RemoveNestedField(live.Object, "spec", "clusterDeploymentName")
	})
	if got := p.errorsOnTarget(); !slices.Equal(got, []report.Code{report.AgentMissing}) {
		t.Errorf("once it is spare: %v", got)
	}
}

func TestTargetWarnsOfAutoRepairOnlyIfTheWaitIsOff(t *testing.T) {
	p := newPreviewed(t, fixture.Options{Pools: []fixture.Pool{{Replicas: 1, AutoRepair: true}}})
	warns := func() bool {
		findings := p.check(Options{Target: p.api.Client, TargetVelero: "velero"}).Clusters[0].Findings
		return slices.ContainsFunc(findings, func(f report.Finding) bool { return f.Code == report.AutoRepairRisk })
	}
	if warns() {
		t.Error("it warns by default")
	}
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: config.UpstreamName}, Data: map[string]string{"waitForNodes": "false"}}
	if err := p.api.Client.Create(t.Context(), settings); err != nil || !warns() {
		t.Errorf("it does not warn with the wait off (error: %v)", err)
	}
}

func TestTargetsCommandIncludesTheHostsNamespace(t *testing.T) {
	p := newPreviewed(t, fixture.Options{Platform: fixture.Agent, AgentNamespace: "hosts"})
	p.create(called("neighbour").HostedCluster())
	findings := p.check(Options{Target: p.api.Client}).Clusters[0].Findings
	if !slices.ContainsFunc(findings, func(f report.Finding) bool {
		return strings.Contains(f.Remedy, "`--include-namespaces clusters,clusters-hosted,hosts`")
	}) {
		t.Errorf("%+v", findings)
	}
}

func TestARefusalNamesItsOwnResource(t *testing.T) {
	var findings report.Findings
	refusal := fmt.Errorf("listing: %w", apierrors.NewForbidden(hypershift.PersistentVolumeClaims, "", errors.New("no")))
	if err := tolerate(&findings, refusal, hypershift.HostedControlPlanes); err != nil || findings[0].Object != "persistentvolumeclaims" {
		t.Errorf("%v, %v", findings, err)
	}
}
