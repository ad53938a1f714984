package autorepair

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// NodeSettleTime is how long a Node must stay Ready if its kubelet has not been
// seen to report. An etcd from a backup calls every Node Ready, until
// kube-controller-manager has started, won its election, and missed heartbeats
// for 50 seconds.
const NodeSettleTime = 2 * time.Minute

// NodeState is what is known of the node behind a Machine.
type NodeState int

// The states of a node.
const (
	// NodeNotReady has an instance, whose kubelet does not report, or reports a fault.
	NodeNotReady NodeState = iota
	// NodeUnconfirmed is called Ready by a status that may be the backup's.
	NodeUnconfirmed
	NodeReady
	// NodeNotProvisioned has not been given an instance so far.
	NodeNotProvisioned
	// NodeGone had an instance, and will never report again.
	NodeGone
	NodeDeleting
)

// Node is the node behind a Machine, as the management cluster sees it.
type Node struct {
	State NodeState
	// Why explains any state but NodeReady. With NodeReady it names a lesser
	// fault, such as disk pressure, or is empty.
	Why string
	// ReadySince is set with NodeReady.
	ReadySince time.Time
	// Vanished, with NodeGone, says that the provider has found the instance not to exist.
	Vanished bool
}

// NodeOf reads a live Machine and its infrastructure machine, which is nil if it
// does not exist. Only what a node has reported since the control plane started
// counts. The guest's own word is used where it answers, and else Cluster API's.
func NodeOf(machine, infra *unstructured.Unstructured, state guest.State, now time.Time) Node {
	since, inGuest := state.Started, guestNodeOf(machine, state.Nodes)
	ready, healthy := machineCondition(machine, "NodeReady"), machineCondition(machine, "NodeHealthy")
	// Cluster API before 1.9 has only the summary.
	either := cmp.Or(ready, healthy)
	switch {
	case machine.GetDeletionTimestamp() != nil:
		return Node{State: NodeDeleting, Why: "it is being deleted"}
	case infra == nil:
		ref := func(field string) string { return hypershift.String(machine, "spec", "infrastructureRef", field) }
		return Node{State: NodeGone, Why: fmt.Sprintf("its %s %s does not exist", ref("kind"), ref("name"))}
	case cmp.Or(vanished(infra), failure(infra)) != "":
		// A provider that looks in the wrong account finds no instance either. Its kubelet knows better.
		reports := inGuest != nil && byLease(inGuest, since, state.Asked).State == NodeReady
		return Node{
			State: NodeGone, Vanished: vanished(infra) != "" && !reports,
			Why: fmt.Sprintf("its %s says: %.200s", infra.GetKind(), cmp.Or(failure(infra), vanished(infra))),
		}
	case inGuest != nil:
		return byLease(inGuest, since, state.Asked)
	case either.Reason == "NodeDeleted" || either.Reason == "NodeNotFound":
		return Node{State: NodeGone, Why: "its Node was deleted, as a cloud controller does when the instance is gone"}
	case hypershift.String(machine, "spec", "providerID") == "" && hypershift.String(infra, "spec", "providerID") == "":
		return Node{State: NodeNotProvisioned, Why: "its " + infra.GetKind() + " has no provider ID"}
	case !state.Asked.IsZero():
		return Node{State: NodeNotReady, Why: "the guest has no Node for it"}
	case either.Status == "":
		return Node{State: NodeNotReady, Why: "Cluster API has not reported on it"}
	case !either.True():
		return Node{State: NodeNotReady, Why: explain(either)}
	}
	node := confirm(machine, ready, healthy, since, now)
	if node.State == NodeUnconfirmed && state.Err != nil {
		node.Why += "; the guest could not be asked: " + state.Err.Error()
	}
	if node.State == NodeReady && healthy.Status != "" && !healthy.True() {
		node.Why = explain(healthy)
	}
	return node
}

// confirm decides whether to believe a Machine that calls its Node Ready.
func confirm(machine *unstructured.Unstructured, ready, healthy hypershift.Condition, since, now time.Time) Node {
	if created := machine.GetCreationTimestamp().Time; machine.GetLabels()["velero.io/restore-name"] != "" {
		if !slices.ContainsFunc(hypershift.Objects(machine, "status", "conditions"), func(c *unstructured.Unstructured) bool {
			return !parseTime(hypershift.String(c, "lastTransitionTime")).Before(created)
		}) {
			return Node{
				State: NodeUnconfirmed, Why: "its status came from the backup, and Cluster API has not written it since",
			}
		}
		since = later(since, created)
	}
	// NodeReady bears the time of the Node's own condition, and NodeHealthy the
	// time at which Cluster API saw it.
	since = since.Truncate(time.Second)
	reported, seen := parseTime(ready.LastTransitionTime), later(since, parseTime(healthy.LastTransitionTime))
	switch {
	case since.IsZero() || !reported.Before(since):
		return Node{State: NodeReady, ReadySince: later(reported, seen)}
	case now.Sub(seen) >= NodeSettleTime:
		return Node{State: NodeReady, ReadySince: seen}
	}
	return Node{State: NodeUnconfirmed,
		Why: "its Node is Ready as the restored etcd has it, and counts as back if it stays Ready until " +
			seen.Add(NodeSettleTime).UTC().Format(time.TimeOnly) + " UTC"}
}

// failure returns why the provider has given up on an instance, which may yet exist, or "".
func failure(infra *unstructured.Unstructured) string {
	if reason := hypershift.String(infra, "status", "failureReason"); reason != "" {
		return cmp.Or(hypershift.String(infra, "status", "failureMessage"), reason)
	}
	return ""
}

// vanished returns the provider's word that an instance is gone, or "".
func vanished(infra *unstructured.Unstructured) string {
	for _, c := range hypershift.Objects(infra, "status", "conditions") {
		reason, message := hypershift.String(c, "reason"), hypershift.String(c, "message")
		// The AWS provider gives this reason, with Unknown, for any failed
		// lookup: broken credentials are common in a recovery, and prove nothing.
		notFound := reason == "InstanceNotFound" &&
			(hypershift.String(c, "status") == "False" || strings.Contains(message, "failed to find instance by id"))
		if notFound || reason == "InstanceTerminated" || reason == "InstanceDeleted" {
			return cmp.Or(message, reason)
		}
	}
	return ""
}

// machineCondition prefers the newer conditions, which v1beta1 keeps aside.
func machineCondition(machine *unstructured.Unstructured, conditionType string) hypershift.Condition {
	newer, _, _ := unstructured.NestedFieldNoCopy(machine.Object, "status", "v1beta2")
	return cmp.Or(hypershift.ConditionOf(&unstructured.Unstructured{Object: map[string]any{"status": newer}},
		conditionType),
		hypershift.ConditionOf(machine, conditionType))
}

func explain(c hypershift.Condition) string {
	return fmt.Sprintf("%.200s",
		cmp.Or(strings.Join(strings.Fields(strings.ReplaceAll(c.Message, "* ", "")), " "), c.Reason,
			"its Node is not Ready"))
}

// parseTime returns the zero time for text that is none.
func parseTime(text string) time.Time {
	t, _ := time.Parse(time.RFC3339, text)
	return t
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
