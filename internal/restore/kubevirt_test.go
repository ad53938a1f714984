package restore

import (
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestAKubeVirtNodeComesBackWholeOrNotAtAll(t *testing.T) {
	all := []string{"PersistentVolumeClaim", "DataVolume", "KubevirtMachine", "Machine", "VirtualMachine"}
	for name, c := range map[string]struct {
		mark                                      string
		snapshot, noPVs, allowNew, external, fail bool
		namespace                                 string
		want                                      []string
	}{
		"a backup by anyone else":     {snapshot: true},
		"kept":                        {mark: hypershift.KeptWithDisk, snapshot: true, want: all},
		"kept, with no snapshot":      {mark: hypershift.KeptWithDisk, fail: true},
		"kept, with restorePVs false": {mark: hypershift.KeptWithDisk, snapshot: true, noPVs: true, fail: true},
		"new nodes are allowed":       {mark: hypershift.KeptWithDisk, allowNew: true},
		"external, by anyone else":    {external: true, want: []string{"KubevirtMachine", "Machine"}},
		"in no control plane":         {namespace: "clusters", want: all},
	} {
		t.Run(name, func(t *testing.T) {
			hosted := fixture.New(fixture.Options{Platform: fixture.KubeVirt, Pools: []fixture.Pool{{Replicas: 1}}})
			if c.external {
				hosted.MoveVMsOut()
			}
			n := newNodesRig(t, hosted)
			n.api.Drop(slices.Concat(hosted.All("PersistentVolumeClaim"), hosted.All("PersistentVolume"))...)
			n.restore.Spec.RestorePVs = new(!c.noPVs)
			if c.allowNew {
				n.restore.Annotations[hypershift.AllowNewNodesAnnotation] = "true"
			}
			var got []string
			run, failed, node := n.run(), false, hosted.All("Machine")[0].GetName()
			for _, kind := range all {
				i := slices.IndexFunc(hosted.All(kind), func(obj *unstructured.Unstructured) bool { return strings.HasPrefix(obj.GetName(), node) })
				if i < 0 {
					continue
				}
				archived := hosted.All(kind)[i].DeepCopy()
				if c.mark != "" {
					kube.Annotate(archived, hypershift.KeptAnnotation, c.mark)
				}
				if c.snapshot {
					kube.Annotate(archived, velerov1.VolumeSnapshotLabel, "snapshot")
				}
				if c.namespace != "" {
					archived.SetNamespace(c.namespace)
				}
				it, _ := n.item(archived)
				err := run.nodePart(t.Context(), it)
				if failed = failed || err != nil; err != nil || it.Skipped {
					continue
				}
				got = append(got, kind)
				if kind == "PersistentVolumeClaim" {
					n.must(n.api.Create(t.Context(), it.Unstructured))
				}
				filled := it.GetAnnotations()[populatedForAnnotation] + it.GetAnnotations()[prePopulatedAnnotation]
				if disk := strings.HasSuffix(it.ID.Name, "-rhcos"); disk && c.mark != "" && filled != it.ID.Name {
					t.Errorf("CDI would fill %s again", it.ID)
				}
			}
			if !slices.Equal(got, c.want) || failed != c.fail {
				t.Errorf("restored %v, want %v; failed: %v", got, c.want, failed)
			}
		})
	}
}
