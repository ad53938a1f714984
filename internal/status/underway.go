package status

import (
	"context"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// activity is what commands and Restores are doing to the clusters.
type activity struct {
	locks     map[types.NamespacedName]string
	restoring map[types.NamespacedName]bool
	unchecked report.Findings
}

func readActivity(ctx context.Context, c *kube.Client, velero string) (a activity, err error) {
	errs := map[string]error{}
	a.locks, errs[hypershift.Leases.String()] = job.Holders(ctx, c)
	a.restoring, errs["restores.velero.io"] = runningRestores(ctx, c, velero)
	a.unchecked, err = forbiddenAmong(errs)
	return a, err
}

// runningRestores returns the clusters that a Restore names, in its annotation or else by both namespaces.
// One that names none shows by the hold that it places.
func runningRestores(ctx context.Context, c *kube.Client, velero string) (map[types.NamespacedName]bool, error) {
	var list velerov1.RestoreList
	err := c.List(ctx, &list, client.InNamespace(velero))
	running := map[types.NamespacedName]bool{}
	for _, restore := range list.Items {
		named, _ := scope.NamedClusters(&restore) // the restore reports a faulty annotation
		if len(named) == 0 {
			named = scope.OfRestore(&restore).SpelledClusters()
		}
		for _, name := range named {
			running[name] = running[name] || !phase.HasEnded(restore.Status.Phase)
		}
	}
	return running, err
}

// underWay gives a few words for each thing that is being done to a cluster. s is nil if it is not here.
func (a activity) underWay(name types.NamespacedName, s *State) (words []string) {
	add := func(condition bool, what string) {
		if condition {
			words = append(words, what)
		}
	}
	if s != nil {
		add(s.GetDeletionTimestamp() != nil, "being deleted")
		add(!s.Held.IsZero(), "held")
		if mark, _ := fence.Of(s); mark != nil && (mark.For == fence.Move || mark.For == fence.Rollback) {
			add(true, "fenced by "+string(mark.For))
		} else {
			add(!s.Fenced.IsZero(), "fenced")
		}
		add(!s.AutoRepairHeld.IsZero(), "auto-repair held")
	}
	add(a.restoring[name], "being restored")
	if command, _, named := strings.Cut(a.locks[name], " ("); named {
		add(true, "locked by "+command)
	} else {
		add(a.locks[name] != "", "locked")
	}
	return words
}
