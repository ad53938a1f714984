package verify

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// checkNodes compares the pools with the backup's.
func (s *state) checkNodes(before *hosted.View, noBackup error) {
	if before == nil {
		s.result.Looked(report.AreaNodes, "no backup to compare with")
		s.add(report.NodesNotChecked, s.id, "its config hashes and Machines were not compared with a backup: "+noBackup.Error(), "name one with "+s.command("--backup NAME"))
		return
	}
	kept, total := 0, 0
	for _, was := range before.Pools {
		id := ordering.NewID(hypershift.NodePools, was.GetNamespace(), was.GetName())
		saved := slices.DeleteFunc(slices.Clone(before.Machines(id.Name)), func(m hosted.Machine) bool { return m.Deleting })
		total += len(saved)
		i := slices.IndexFunc(s.pools, func(pool hypershift.Pool) bool { return pool.GetName() == id.Name })
		if i < 0 {
			if was.GetDeletionTimestamp() == nil {
				s.add(report.PoolNotRestored, id, "is in the backup, but not in the cluster", "run the restore again, unless the pool was deleted on purpose")
			}
			continue
		}
		var causes []string
		for _, difference := range hosted.HashDifferences(before, s.live.View, id.Name) {
			causes = append(causes, difference.Text)
		}
		wasScaler, isScaler := before.Scaler(was), s.live.Scaler(s.pools[i])
		s.checkHash(id, s.hashChange(before, was, s.pools[i]), causes)
		if a, b := template(wasScaler, "infrastructureRef", "name"), template(isScaler, "infrastructureRef", "name"); a != "" && b != "" && a != b {
			causes = append(causes, "the machine template ("+a+", now "+b+")")
		}
		kept += s.checkMachines(id, saved, causes)
	}
	s.result.Looked(report.AreaNodes, fmt.Sprintf("%d of the backup's %s kept", kept, report.Plural(total, "Machine")))
}

func template(scaler *unstructured.Unstructured, path ...string) string {
	if scaler == nil {
		return ""
	}
	return hypershift.String(scaler, append([]string{"spec", "template", "spec"}, path...)...)
}

// hashChange says how a pool shows another config hash, or is empty. The
// annotation changes only when a rollout has ended, so it looks for the start too.
func (s *state) hashChange(before *hosted.View, was, is hypershift.Pool) string {
	wasScaler, isScaler := before.Scaler(was), s.live.Scaler(is)
	hashOf := func(pool hypershift.Pool) string { return pool.GetAnnotations()[hypershift.ConfigVersionAnnotation] }
	a, b := template(wasScaler, "bootstrap", "dataSecretName"), template(isScaler, "bootstrap", "dataSecretName")
	switch rollout := s.live.Rollout(is); {
	case hashOf(was) != "" && hashOf(is) != hashOf(was):
		return fmt.Sprintf("has config hash %q, and had %q in the backup", hashOf(is), hashOf(was))
	case a != "" && b != "" && a != b:
		return "is rolling out " + b + ", and had " + a + " in the backup"
	case (rollout == "UpdatingConfig" || rollout == "UpdatingVersion") && before.Rollout(was) == "":
		return "is rolling out another config hash (" + rollout + "), which it was not in the backup"
	}
	return ""
}

func (s *state) checkHash(pool ordering.ID, change string, causes []string) {
	const putBack = "put the input back as the backup has it; setting spec.pausedUntil on the NodePool stops the rollout meanwhile"
	switch {
	case change != "" && len(causes) > 0:
		s.add(report.ConfigHashChanged, pool, change+"; what differs: "+strings.Join(causes, "; "), putBack)
	case change != "":
		s.add(report.ConfigHashChanged, pool, change+"; no input that a backup holds differs",
			"compare the HyperShift operator's version and registry overrides with the source's, and see whether the backup was taken in mid-rollout")
	case len(causes) > 0:
		s.add(report.HashInputChanged, pool, "has its old config hash so far, but an input of it differs: "+strings.Join(causes, "; "), putBack)
	}
}

// checkMachines returns how many of the saved Machines are still the same.
func (s *state) checkMachines(pool ordering.ID, saved []hosted.Machine, causes []string) int {
	live := map[string]hosted.Machine{}
	for _, obj := range s.plane[hypershift.Machines] {
		if machine := hosted.MachineOf(obj); machine.Pool == pool.Name && !machine.Deleting {
			live[machine.Name] = machine
		}
	}
	var lost, added []string
	for _, was := range saved {
		switch is, ok := live[was.Name]; {
		case !ok:
			lost = append(lost, was.Name)
		case was.ProviderID != "" && is.ProviderID != was.ProviderID:
			lost = append(lost, was.Name+" (now another instance)")
		}
		delete(live, was.Name)
	}
	for name := range live {
		added = append(added, name)
	}
	slices.Sort(added)
	if len(lost) > 0 {
		message := fmt.Sprintf("has lost %d of the backup's %s: %s", len(lost), report.Plural(len(saved), "Machine"), report.Some(lost))
		if len(causes) > 0 {
			message += "; what differs: " + strings.Join(causes, "; ")
		}
		s.add(report.MachinesReplaced, pool, message, "if the restore did not finish, run it again; if the pool was scaled down or repaired since the backup, this is expected")
	}
	if len(added) > 0 {
		s.add(report.MachinesAdded, pool, "has "+report.Plural(len(added), "Machine")+" that the backup lacks: "+report.Some(added), "if the pool was scaled up since the backup, this is expected")
	}
	return len(saved) - len(lost)
}
