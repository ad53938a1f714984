package recovery

import (
	"context"
	"fmt"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// sourceOf returns the identity of the management cluster that took a backup,
// or "" if the backup does not say.
func sourceOf(taken check.Taken) string {
	if record, _ := hypershift.RecordOf(taken.Cluster, taken.Backup.Name); record != nil {
		return record.Source
	}
	return ""
}

// mayRun returns why another copy of the cluster may run, given its newest backup, or "".
// here is the identity of the management cluster that would get this one.
func mayRun(last check.Taken, here string) string {
	mark, _ := fence.Of(last.Cluster)
	// A rollback's fence ends with the rollback.
	stopped := mark != nil && !mark.Stopped.IsZero() && mark.For != fence.Rollback
	switch {
	case stopped && mark.Move.Target != "" && mark.Move.Target != here:
		return fmt.Sprintf("was on its way to %s when it was last backed up (%s)", mark.Move.TargetName, last.Backup.Name)
	case sourceOf(last) == here:
		return ""
	case stopped:
		return fmt.Sprintf("was fenced when it was last backed up (%s), but no backup shows whether it has been unfenced since",
			last.Backup.Name)
	case sourceOf(last) == "":
		return fmt.Sprintf("was not fenced when it was last backed up, "+
			"and that backup (%s) does not say on which management cluster",
			last.Backup.Name)
	}
	return fmt.Sprintf("was not fenced when it was last backed up (%s), on another management cluster", last.Backup.Name)
}

// findNewest corrects each choice's Newest for the backups that --backup or --before left out.
func (p *planner) findNewest(ctx context.Context, choices []check.Choice) {
	survey := p.survey()
	survey.Need, survey.Target = check.AnyBackup, nil
	for _, choice := range choices {
		if choice.Backup != nil {
			survey.Names = append(survey.Names, choice.View.Cluster.Key())
		}
	}
	if len(survey.Names) == 0 {
		return
	}
	all, _, err := survey.Choose(ctx)
	for i := range choices {
		choices[i].Unsure = err
		if j := slices.IndexFunc(all, func(c check.Choice) bool {
			return c.ID == choices[i].ID && c.Newest.Backup != nil
		}); j >= 0 {
			choices[i].Newest, choices[i].Unsure = all[j].Newest, all[j].Unsure
		}
	}
}
