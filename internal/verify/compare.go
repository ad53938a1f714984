package verify

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// compare holds the cluster against its backup, and returns a summary.
func (s *state) compare(backup *hosted.View) string {
	if !s.compareIdentity(backup) {
		return "not compared, as this is another cluster"
	}
	s.compareServices(backup)
	s.compareAgents(backup)
	replaced := hosted.ReplacesNodes(backup.Cluster, backup.KeepsKubeVirtNodes())
	kept, total := 0, 0
	for _, was := range backup.Pools {
		id := s.PoolID(was.GetName())
		saved := slices.DeleteFunc(slices.Clone(backup.Machines(id.Name)), func(m hosted.Machine) bool {
			return m.Deleting
		})
		total += len(saved)
		is, exists := s.Pool(id.Name)
		if !exists {
			if was.GetDeletionTimestamp() == nil {
				s.add(report.PoolNotRestored, id, "is in the backup, but not in the cluster",
					"run the restore again, unless the pool was deleted on purpose")
			}
			continue
		}
		causes := s.compareHash(backup, was, is)
		if a, b := template(backup.Scaler(was), "infrastructureRef", "name"), template(s.Scaler(is),
			"infrastructureRef", "name"); a != "" &&
			b != "" && a != b {
			causes = append(causes, "the machine template ("+a+", now "+b+")")
		}
		if !replaced {
			kept += s.compareMachines(is, saved, causes, backup.Rollout(was) != "")
		}
	}
	if replaced {
		s.add(report.NodesReplacedOnPurpose, s.ID, hosted.ReplacedNodesNote,
			"to keep the nodes next time, set keepKubeVirtNodes before the backup")
		return "replaced on purpose"
	}
	return fmt.Sprintf("%d of the backup's %s kept", kept, report.Plural(total, "Machine"))
}

// compareIdentity reports whether it is the same cluster, if perhaps damaged.
func (s *state) compareIdentity(backup *hosted.View) bool {
	findings := hosted.SameCluster(backup, s.View)
	s.addAll(findings)
	detail := "the backup's IDs and keys"
	if len(findings) > 0 {
		detail = "not as in the backup"
	}
	s.result.Looked(report.AreaIdentity, detail)
	return len(hosted.OtherCluster(backup, s.View)) == 0
}

// noteNewerInstances names what nothing here can see.
func (s *state) noteNewerInstances() {
	if s.Cluster.GetLabels()[velerov1.RestoreNameLabel] != "" && len(s.infra) > 0 && !hosted.RunsNodeVMs(s.Cluster) {
		s.add(report.NewerInstancesLeft, s.ID,
			"has no Machine for any instance that was launched after its backup; such instances are left running",
			"compare the provider's instances for infraID "+hypershift.String(s.Cluster.Unstructured, "spec", "infraID")+
				" with the Machines; terminating one destroys what runs on it")
	}
}

func template(scaler *unstructured.Unstructured, path ...string) string {
	if scaler == nil {
		return ""
	}
	return hypershift.String(scaler, append([]string{"spec", "template", "spec"}, path...)...)
}

// compareHash returns the inputs of a pool's config hash that differ.
func (s *state) compareHash(backup *hosted.View, was, is hypershift.Pool) (causes []string) {
	for _, difference := range hosted.HashDifferences(backup, s.View, was.GetName()) {
		causes = append(causes, difference.Text)
	}
	const putBack = "put the input back as the backup has it; setting spec.pausedUntil on the NodePool stops the rollout meanwhile"
	id := s.PoolID(was.GetName())
	switch change := s.hashChange(backup, was, is); {
	case change != "" && len(causes) > 0:
		s.add(report.ConfigHashChanged, id, change+"; what differs: "+strings.Join(causes, "; "), putBack)
	case change != "":
		s.add(report.ConfigHashChanged, id, change+"; no input that a backup holds differs",
			"compare the HyperShift operator's version and registry overrides with the source's")
	case len(causes) > 0:
		s.add(report.HashInputChanged, id,
			"has its old config hash so far, but an input of it differs: "+strings.Join(causes, "; "), putBack)
	}
	return causes
}

// hashChange says how a pool shows another config hash, or is empty. It goes by
// the user data that new nodes get, since the pool's annotation changes only when
// a rollout has ended, and a rollout that the backup caught may well end.
func (s *state) hashChange(backup *hosted.View, was, is hypershift.Pool) string {
	_, a := backup.Secrets(was)
	_, b := s.Secrets(is)
	switch rollout := s.Rollout(is); {
	case a != "" && b != "" && a != b:
		return "has the config " + b + ", and had " + a + " in the backup"
	case (rollout == "UpdatingConfig" || rollout == "UpdatingVersion") && backup.Rollout(was) == "":
		return "is rolling out another config hash (" + rollout + "), which it was not in the backup"
	}
	return ""
}

// compareMachines returns how many of the saved Machines are still the same.
func (s *state) compareMachines(of hypershift.Pool, saved []hosted.Machine, causes []string, rollingOut bool) int {
	pool, live := s.PoolID(of.GetName()), map[string]hosted.Machine{}
	for _, machine := range s.Machines(pool.Name) {
		if !machine.Deleting {
			live[machine.Name] = machine
		}
	}
	var lost, dead []string
	for _, was := range saved {
		switch is, ok := live[was.Name]; {
		case !ok && slices.Contains(of.LostMachines(), was.Name):
			dead = append(dead, was.Name)
		case !ok:
			lost = append(lost, was.Name)
		case was.ProviderID != "" && is.ProviderID != was.ProviderID:
			lost = append(lost, was.Name+" (now another instance)")
		}
		delete(live, was.Name)
	}
	message := fmt.Sprintf("has lost %d of the backup's %s: %s", len(lost), report.Plural(len(saved), "Machine"),
		report.Some(lost))
	switch {
	case len(lost) == 0:
	case len(causes) > 0:
		message += "; what differs: " + strings.Join(causes, "; ")
		fallthrough
	case !rollingOut:
		s.add(report.MachinesReplaced, pool, message,
			"if the restore did not finish, run it again; if the pool was scaled down or repaired since the backup, "+
				"this is expected")
	default:
		s.add(report.NodesReplacedOnPurpose, pool, message+"; the backup caught it in a rollout, which has gone on",
			"nothing, if that rollout was meant")
	}
	if len(dead) > 0 {
		s.add(report.LostMachinesReplaced, pool,
			"came back without the instances of "+report.Some(dead)+", so those Machines were deleted, and it gets new ones",
			"what was only on those nodes' own disks is lost")
	}
	if added := slices.Sorted(maps.Keys(live)); len(added) > len(dead) {
		s.add(report.MachinesAdded, pool,
			"has "+report.Plural(len(added), "Machine")+" that the backup lacks: "+report.Some(added),
			"if the pool was scaled up since the backup, this is expected")
	}
	return len(saved) - len(lost) - len(dead)
}
