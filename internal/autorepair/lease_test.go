package autorepair

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestANodeIsJudgedByWhatItReportedSinceTheControlPlaneStarted(t *testing.T) {
	now := time.Now().Truncate(time.Second)
	for name, c := range map[string]struct {
		// started and renewed are ages. With no ready, the guest has no such Node.
		started, renewed time.Duration
		machine, ready   string
		unreachable      bool
		want             NodeState
	}{
		"renewed, and Cluster API is still blind":  {20 * time.Second, time.Second, "Unknown", "True", false, NodeReady},
		"Ready only as the restored etcd has it":   {time.Hour, 24 * time.Hour, "True", "True", false, NodeUnconfirmed},
		"renewed just before the start":            {5 * time.Second, 8 * time.Second, "True", "True", false, NodeUnconfirmed},
		"renewed since, and then silent":           {time.Hour, 5 * time.Minute, "True", "True", false, NodeNotReady},
		"renewed, and not Ready":                   {time.Hour, time.Second, "True", "False", false, NodeNotReady},
		"no Node in the guest":                     {time.Hour, 0, "True", "", false, NodeNotReady},
		"unreachable, soon after the start":        {5 * time.Second, 0, "True", "", true, NodeUnconfirmed},
		"unreachable, and Ready for long since it": {time.Hour, 0, "True", "", true, NodeReady},
	} {
		hosted := fixture.New(fixture.Options{})
		machine := hosted.All("Machine")[0]
		fixture.ReportNode(machine, c.machine, now.Add(-24*time.Hour))
		state := guest.State{Started: now.Add(-c.started)}
		if !c.unreachable {
			state.Asked = now
		}
		if c.ready != "" {
			node := guest.Node{Renewed: now.Add(-c.renewed)}
			node.Name, node.Spec.ProviderID = "any", hypershift.String(machine, "spec", "providerID")
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionStatus(c.ready)}}
			state.Nodes = []guest.Node{node}
		}
		if got := NodeOf(machine, hosted.All("AWSMachine")[0], state, now); got.State != c.want {
			t.Errorf("%s: %+v, want state %d", name, got, c.want)
		}
	}
}
