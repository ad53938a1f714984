package rollback

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// DrawPlan shows what Run would do, or why it would not.
func (p *Plan) DrawPlan(page *report.Page) {
	name := p.Namespace + "/" + p.Name
	if !p.OK {
		page.Title("Cannot roll " + name + " back; nothing was changed")
		page.Findings(p.Findings)
		return
	}
	since := fmt.Sprintf("%s (%s ago)", p.LosesSince.Format(time.RFC3339), duration.HumanDuration(time.Since(p.LosesSince)))
	if p.Undo {
		page.Title(fmt.Sprintf("Undo the rollback of %s to backup %s", name, p.Backup.Name))
		if !p.LosesSince.IsZero() {
			page.Text("The guest loses all that was written to its API since " + since + ".")
		}
	} else {
		page.Title(fmt.Sprintf("Roll %s back to backup %s, by its %s", name, p.Backup.Name, p.Method))
		page.Text("The guest loses all that was written to its API since " + since + ". Pods made since are stopped, " +
			"volumes made since are orphaned, and volumes deleted since stay gone.")
	}
	if p.Resumed {
		page.Text("An earlier run did not finish. These steps are left:")
	}
	page.Steps(p.Steps...)
	page.Findings(p.Findings)
}

// DrawOutcome shows what Run did.
func (p *Plan) DrawOutcome(page *report.Page) {
	if !p.began {
		p.DrawPlan(page)
		return
	}
	name := p.Namespace + "/" + p.Name
	switch {
	case !p.Done:
		page.Title("The rollback of " + name + " is not undone")
	case p.Undo:
		page.Title(name + " has its old data again")
	default:
		page.Title(name + " is back at backup " + p.Backup.Name)
	}
	switch {
	case len(p.Kept) == 0:
	case p.Method == Volumes:
		page.Text("The data that was replaced is in retained PersistentVolumes. " +
			"To destroy it, set their reclaim policy to Delete: " + strings.Join(p.Kept, ", ") + ".")
	default:
		remove := fmt.Sprintf("oc exec -n %s etcd-0 -c etcd -- rm -rf /var/lib/%s",
			hypershift.ControlPlaneNamespace(p.Namespace, p.Name), p.Kept[0])
		page.Text("The data that was replaced takes up room on each member's volume. To destroy it, run `" + remove +
			"`, and the same for any other member.")
	}
	page.Findings(p.Findings)
	page.Text("Now run `" + report.Program() + " verify " + name + " --wait`.")
}
