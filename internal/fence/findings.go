package fence

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Finding returns a warning that a live HostedCluster is fenced, or false.
func Finding(cluster *unstructured.Unstructured) (report.Finding, bool) {
	if !IsFenced(cluster) {
		return report.Finding{}, false
	}
	var findings report.Findings
	message, remedy := describe(cluster)
	findings.On(report.ClusterFenced, ordering.IDOf(cluster), message, remedy)
	return findings[0], true
}

// HowToOutliveDeletion is the remedy for a HostedCluster that was deleted under a fence.
func HowToOutliveDeletion(cluster string) string {
	return fmt.Sprintf("to keep its nodes, remove this copy with `%[1]s retire %[2]s --abandon`, "+
		"and then run `%[1]s restore %[2]s`",
		report.Program(), cluster)
}

func describe(cluster *unstructured.Unstructured) (message, remedy string) {
	m, err := Of(cluster)
	if err != nil {
		return "is fenced, but " + err.Error(), "see that no other copy of the cluster runs before you start this one"
	}
	command := func(verb string) string {
		return "`" + report.Program() + " " + verb + " " + hypershift.Cluster{Unstructured: cluster}.Key() + "`"
	}
	message = fmt.Sprintf("was fenced at %s by the command %s", m.Since.Format(time.RFC3339), m.For)
	if m.Stopped.IsZero() {
		message += ", and the fence is only partly in place"
	}
	switch {
	case m.For == Retire:
		return "is partly removed", "finish that by running " + command("retire") + " again, with the same flags"
	case cluster.GetDeletionTimestamp() != nil:
		return message + "; it is being deleted, which hangs", HowToOutliveDeletion(hypershift.Cluster{
			Unstructured: cluster,
		}.Key())
	case m.For == Rollback:
		return message, "finish the rollback by running " + command("rollback") + " again, or add --undo"
	case m.Move.HandedOver:
		return message + "; it was handed over to " + m.Move.TargetName,
			"once it is healthy there, remove this copy " + report.HowToRemove() +
				"; a plain delete can destroy its machines"
	case m.For == Move:
		return message, "run the move again to finish it, or start this copy again with " + command("unfence")
	}
	return message, "if no other copy of it runs, start it again with " + command("unfence")
}

// Judge returns, as errors, that a live HostedCluster is fenced, and whether
// something has undone part of the fence. pods are its control plane's.
func Judge(cluster *unstructured.Unstructured, pods []*unstructured.Unstructured) report.Findings {
	if !IsFenced(cluster) {
		return nil
	}
	var findings report.Findings
	id := ordering.IDOf(cluster)
	message, remedy := describe(cluster)
	findings.On(report.FenceInPlace, id, message, remedy)
	m, _ := Of(cluster)
	if m == nil || m.Stopped.IsZero() {
		return findings
	}
	again := "if another copy runs, stop this one at once with `" + report.Program() + " fence " + id.Namespace + "/" +
		id.Name + "`, and keep GitOps off it"
	if isBroken(cluster) {
		findings.On(report.FenceBroken, id, "is no longer paused, so HyperShift starts its control plane again", again)
	}
	if _, running := Running(pods); len(running) > 0 {
		findings.On(report.FenceBroken, id,
			"has Pods that run although the fence stopped them: "+report.Some(running), again)
	}
	return findings
}
