package autorepair

import (
	"slices"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestOnlyAMachineWhoseInstanceIsGoneIsReplaceable(t *testing.T) {
	notFound := func(status, message string) map[string]any {
		return map[string]any{"conditions": []any{map[string]any{"type": "InstanceReady", "status": status, "reason": "InstanceNotFound", "message": message}}}
	}
	gone := notFound("Unknown", "failed to find instance by id")
	for name, test := range map[string]struct {
		provider                                   map[string]any
		after                                      time.Duration
		vouched, reports, native, noNode, down, is bool
	}{
		"its provider cannot find it":             {provider: gone, is: true},
		"silent for a day":                        {after: 24 * time.Hour},
		"its provider has no credentials":         {provider: notFound("Unknown", "AuthFailure"), after: time.Hour},
		"its provider has given up":               {provider: map[string]any{"failureReason": "UpdateError"}, after: time.Hour},
		"its kubelet reports all the same":        {provider: gone, reports: true},
		"it came from no backup":                  {provider: gone, native: true},
		"Cluster API has yet to find its Node":    {provider: gone, noNode: true},
		"Cluster API has had time to":             {provider: gone, noNode: true, after: NodeSettleTime, is: true},
		"the control plane is not up":             {provider: gone, down: true, after: time.Hour},
		"vouched for, before it had time to join": {vouched: true, after: time.Minute},
		"vouched for, and silent":                 {vouched: true, after: NodeSettleTime, is: true},
		"vouched for, and back":                   {vouched: true, reports: true, after: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			c, now := fixture.New(fixture.Options{}), start.Add(test.after)
			machine, infra, cluster := c.All("Machine")[0], c.All("AWSMachine")[0], c.HostedCluster()
			fixture.ReportNode(machine, "Unknown", start)
			infra.Object["status"] = test.provider
			available := fixture.Condition("Available", !test.down)
			available["lastTransitionTime"] = start.Format(time.RFC3339)
			cluster.Object["status"] = map[string]any{"conditions": []any{available}}
			if !test.native {
				kube.Label(machine, velerov1.RestoreNameLabel, "undo")
			}
			if test.noNode {
				unstructured.RemoveNestedField(machine.Object, "status", "nodeRef")
			}
			var state guest.State
			if test.reports {
				node := guest.Node{Renewed: now}
				node.Spec.ProviderID = hypershift.String(machine, "spec", "providerID")
				node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
				state = guest.State{Started: start, Asked: now, Nodes: []guest.Node{node}}
			}
			machines := []Machine{{machine, NodeOf(machine, infra, state, now)}}
			if lost := Replaceable(hypershift.Cluster{Unstructured: cluster}, machines, test.vouched, now); (len(lost) == 1) != test.is {
				t.Errorf("%d are replaceable, with the node %+v", len(lost), machines[0].Node)
			}
		})
	}
}

func TestAVanishedMachineIsNotedBeforeAHealthCheckCanTakeIt(t *testing.T) {
	o := newOutage(t)
	o.hold(restore, start)
	machine := o.Cluster.All("Machine")[1]
	o.Change(machine, func(obj *unstructured.Unstructured) { kube.Label(obj, velerov1.RestoreNameLabel, "undo") })
	o.Change(o.Cluster.All("AWSMachine")[1], func(obj *unstructured.Unstructured) {
		obj.Object["status"] = map[string]any{"conditions": []any{map[string]any{"reason": "InstanceTerminated"}}}
	})
	o.reconnect(0, 0)
	o.poll(time.Minute, "b")
	if lost := (hypershift.Pool{Unstructured: o.Live(o.Cluster.Get("NodePool", "a"))}).LostMachines(); !slices.Equal(lost, []string{machine.GetName()}) {
		t.Errorf("its pool has lost %v", lost)
	}
}
