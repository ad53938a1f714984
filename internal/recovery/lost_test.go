package recovery

import (
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestRestoreReplacesNoMachineForItsSilence(t *testing.T) {
	for name, test := range map[string]struct{ gone, vouched, fenced, replaced bool }{
		"silent":                 {},
		"silent and vouched for": {vouched: true, replaced: true},
		"gone":                   {gone: true, replaced: true},
		"gone, under a fence":    {gone: true, fenced: true},
	} {
		t.Run(name, func(t *testing.T) {
			hosted := fixture.New(fixture.Options{})
			machine, available := hosted.All("Machine")[0], fixture.Condition("Available", true)
			available["lastTransitionTime"] = hoursAgo(24).Format(time.RFC3339)
			hosted.HostedCluster().Object["status"] = map[string]any{"conditions": []any{available}}
			kube.Label(machine, velerov1.RestoreNameLabel, "restore")
			fixture.ReportNode(machine, "Unknown", hoursAgo(24))
			if test.gone {
				hosted.Get("AWSMachine", machine.GetName()).Object["status"] = map[string]any{
					"conditions": []any{map[string]any{"reason": "InstanceTerminated"}},
				}
			}
			s := newSite(t, "here", hosted, true)
			if test.fenced {
				s.api.Change(hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
					kube.Annotate(obj, fence.Annotation, stoppedBy(fence.Manual, 1, ""))
				})
			}
			f := &follower{Restorer: s.restorer(), Cluster: newCluster(idOf(hosted))}
			f.AllowNewNodes = test.vouched
			s.must(f.replaceLost(t.Context()))
			if replaced := s.api.Live(machine) == nil; replaced != test.replaced || s.api.Live(hosted.All("Machine")[1]) == nil {
				t.Errorf("it is replaced: %t; or the sound one is", replaced)
			}
		})
	}
}
