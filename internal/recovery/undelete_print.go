package recovery

import (
	"cmp"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/undelete"
)

var guestWords = map[undelete.State]string{undelete.MadeAgain: "made again", "": "unknown"}

// drawGuestObjects gives one row to the objects of a namespace and kind that fare alike.
func (c *Cluster) drawGuestObjects(page *report.Page) {
	type row struct{ namespace, kind, state, action string }
	var order []row
	names := map[row][]string{}
	for _, item := range c.GuestObjects {
		r := row{cmp.Or(item.Namespace, "-"), item.Kind, cmp.Or(guestWords[item.State], string(item.State)),
			strings.Trim(string(item.Action)+": "+item.Why, ": ")}
		if item.Action == undelete.Refused { // a finding has the reason
			r.action = string(item.Action)
		}
		if names[r] == nil {
			order = append(order, r)
		}
		names[r] = append(names[r], item.Name)
	}
	var rows [][]report.Cell
	for _, r := range order {
		var cells []report.Cell
		for _, text := range []string{r.namespace, r.kind, r.state, report.Some(names[r]), cmp.Or(r.action, "-")} {
			cells = append(cells, report.Plain(report.Clean(text)))
		}
		rows = append(rows, cells)
	}
	if len(rows) > 0 {
		page.Table([]string{"NAMESPACE", "KIND", "STATE", "NAMES", "ACTION"}, rows)
	} else if c.Verdict == Listed {
		page.Text("Nothing has gone or changed since.")
	}
	if (len(rows) > 0 && c.Verdict == Unchanged || len(rows) == 0 && c.Verdict == Listed) && c.Backup != nil {
		page.Text("If that backup is from after the mistake, give --before.")
	}
}
