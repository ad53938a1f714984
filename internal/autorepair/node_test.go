package autorepair

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/guest"
)

func TestNodeOf(t *testing.T) {
	// Each Machine was created at 10:00, and it is 10:05.
	at := func(clock string) time.Time { return parseTime("2026-03-01T" + clock + ":00Z") }
	condition := func(kind, status, clock, more string) string {
		return `{type: ` + kind + `, status: "` + status + `", lastTransitionTime: "2026-03-01T` + clock + `:00Z", ` + more + `}`
	}
	status := func(conditions ...string) string { return "{conditions: [" + strings.Join(conditions, ",") + "]}" }
	ready := func(nodeSaid, seen string) string {
		return status(condition("NodeReady", "True", nodeSaid, ""), condition("NodeHealthy", "True", seen, ""))
	}
	silent := status(condition("NodeReady", "Unknown", "10:01", `message: "* Node.Ready: Kubelet stopped"`))
	for name, c := range map[string]struct {
		status, infra, why   string
		since                time.Time
		original, noInstance bool
		want                 NodeState
	}{
		"a kubelet that reported after the restore": {status: ready("10:04", "10:04"), want: NodeReady},
		"Ready as the restored etcd has it":         {status: ready("08:00", "10:04"), want: NodeUnconfirmed, why: "until 10:06:00"},
		"the same, once it has lasted":              {status: ready("08:00", "10:02"), want: NodeReady},
		"a status that Velero restored":             {status: ready("08:00", "08:00"), want: NodeUnconfirmed, why: "came from the backup"},
		"never restored":                            {status: ready("08:00", "10:04"), original: true, want: NodeReady},
		"just rolled back":                          {status: ready("10:01", "10:01"), original: true, since: at("10:04"), want: NodeUnconfirmed},
		"rolled back, and has reported":             {status: ready("10:04", "10:04"), original: true, since: at("10:04"), want: NodeReady},
		"no status":                                 {status: "{}", want: NodeNotReady, why: "has not reported"},
		"cut off":                                   {status: silent, want: NodeNotReady, why: "Node.Ready: Kubelet stopped"},
		"v1beta1":                                   {status: "{v1beta2: " + silent + "}", want: NodeNotReady, why: "Kubelet stopped"},
		"only the summary":                          {status: status(condition("NodeHealthy", "True", "10:01", "")), want: NodeReady},
		"disk pressure": {
			status: status(condition("NodeReady", "True", "10:01", ""), condition("NodeHealthy", "False", "10:01", "message: DiskPressure")),
			want:   NodeReady, why: "DiskPressure",
		},
		"Node deleted":              {status: status(condition("NodeReady", "False", "10:01", "reason: NodeDeleted")), want: NodeGone},
		"no infrastructure machine": {status: ready("10:04", "10:04"), infra: "none", want: NodeGone, why: "AWSMachine a does not exist"},
		"provider failed":           {status: ready("08:00", "10:02"), infra: "{failureReason: UpdateError}", want: NodeGone, why: "UpdateError"},
		"instance not found": {
			status: silent, want: NodeGone,
			infra: status(condition("InstanceReady", "Unknown", "10:01", "reason: InstanceNotFound, message: failed to find instance by id")),
		},
		"the provider's credentials are broken": {
			status: silent, want: NodeNotReady,
			infra: status(condition("InstanceReady", "Unknown", "10:01", "reason: InstanceNotFound, message: WebIdentityErr")),
		},
		"not launched": {status: "{}", noInstance: true, want: NodeNotProvisioned},
	} {
		t.Run(name, func(t *testing.T) {
			parse := func(text string) *unstructured.Unstructured {
				obj := &unstructured.Unstructured{}
				if err := yaml.Unmarshal([]byte(text), &obj.Object); err != nil {
					t.Fatal(err)
				}
				return obj
			}
			machine := parse(`{metadata: {creationTimestamp: "2026-03-01T10:00:00Z"}, spec: {providerID: i-1, infrastructureRef: {kind: AWSMachine, name: a}}, status: ` + c.status + "}")
			if !c.original {
				machine.SetLabels(map[string]string{"velero.io/restore-name": "undo"})
			}
			if c.noInstance {
				unstructured.RemoveNestedField(machine.Object, "spec", "providerID")
			}
			var infra *unstructured.Unstructured
			if c.infra != "none" {
				infra = parse("{kind: AWSMachine, status: " + c.infra + " }")
			}
			if got := NodeOf(machine, infra, guest.State{Started: c.since}, at("10:05")); got.State != c.want || !strings.Contains(got.Why, c.why) {
				t.Errorf("got %+v, want state %d because of %q", got, c.want, c.why)
			}
		})
	}
}
