package recovery

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/repair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// inFull is the number of clusters up to which each gets a section of its own.
const inFull = 1

// DrawPlan shows what Run would do, and why it would not.
func (r *Result) DrawPlan(page *report.Page) {
	if len(r.Clusters) > inFull {
		r.drawTable(page)
	} else {
		for _, c := range r.Clusters {
			page.Title(c.key().String() + ": " + cmp.Or(map[report.Verdict]string{
				Planned: "the plan", Unfenced: "not fenced", Unchanged: "nothing to put back",
				Retired: "nothing of it is here",
				Listed:  "what differs in the guest",
			}[c.Verdict], string(c.Verdict)))
			if c.Backup != nil {
				page.Text(fmt.Sprintf("From backup %s, which is %s old.", c.Backup.Name, r.age(c)))
			}
			c.drawRepairs(page)
			c.drawGuestObjects(page)
			if len(c.Plan) > 0 && c.Verdict != Refused {
				page.Steps(c.Plan...)
			}
			c.drawMove(page)
		}
	}
	r.drawManualSteps(page, r.Pending())
	r.drawFindings(page)
}

// DrawOutcome shows what Run did. A fleet's ends with a table.
func (r *Result) DrawOutcome(page *report.Page) {
	if len(r.Clusters) > inFull {
		r.drawFindings(page)
		r.drawDNS(page)
		r.drawTable(page)
		return
	}
	for _, c := range r.Clusters {
		if len(c.Checks) == 0 {
			page.Title(c.key().String() + ": " + string(c.Verdict))
			c.drawGuestObjects(page)
			r.drawFindings(page)
		} else {
			page.Report(&report.Report{
				OK: r.OK, Time: r.Time, Findings: r.Findings, Clusters: []report.Cluster{c.withoutBackup()},
			})
		}
		r.drawDNS(page)
		c.drawMove(page)
	}
}

// withoutBackup keeps a report from being drawn as that of check --all.
func (c *Cluster) withoutBackup() report.Cluster {
	plain := c.Cluster
	plain.Backup, plain.Live = nil, nil
	return plain
}

func (r *Result) age(c *Cluster) string {
	if c.Backup.Started.IsZero() {
		return "?"
	}
	return duration.HumanDuration(max(0, r.Time.Sub(c.Backup.Started)))
}

func (r *Result) drawTable(page *report.Page) {
	var rows [][]report.Cell
	for _, c := range r.Clusters {
		backup, age, verdict := "-", "-", report.Good
		if c.Backup != nil {
			backup, age = c.Backup.Name, r.age(c)
		}
		result := string(c.Verdict)
		switch {
		case c.hasErrors():
			verdict = report.Bad
		case c.Verdict == Skipped:
			verdict, result = report.Plain, "skipped: here already"
		case c.Verdict == Planned && c.resumed:
			result = "to be resumed"
		}
		restore := cmp.Or(c.Restore, "-")
		if c.Verdict == Refused {
			restore = "-"
		}
		rows = append(rows, []report.Cell{report.Strong(c.key().String()), report.Plain(backup), report.Plain(age),
			report.Plain(restore), verdict(result)})
	}
	page.Table([]string{"CLUSTER", "BACKUP", "AGE", "RESTORE", "RESULT"}, rows)
}

// drawManualSteps gives a step that several clusters share once.
func (r *Result) drawManualSteps(page *report.Page, clusters []*Cluster) {
	var steps []string
	whose := map[string][]string{}
	for _, c := range clusters {
		for _, step := range c.ManualSteps {
			if whose[step] == nil {
				steps = append(steps, step)
			}
			whose[step] = append(whose[step], c.key().String())
		}
	}
	for i, step := range steps {
		if len(whose[step]) < len(clusters) {
			steps[i] = report.Some(whose[step]) + ": " + step
		}
	}
	if len(steps) > 0 {
		page.Title("Left to you")
		page.Steps(steps...)
	}
}

func (r *Result) drawFindings(page *report.Page) {
	if findings := r.allFindings(); len(findings) > 0 {
		page.Findings(findings)
	}
}

func (r *Result) drawDNS(page *report.Page) {
	var rows [][]report.Cell
	for _, c := range r.Clusters {
		for _, record := range c.DNS {
			value := report.Plain(record.Value)
			if record.NodePort {
				value = report.Plain("nodes of this management cluster")
			} else if record.Value == "" {
				value = report.Caution("no address yet")
			}
			rows = append(rows, []report.Cell{report.Plain(record.Name), report.Plain(cmp.Or(record.Type, "-")), value})
		}
	}
	if len(rows) > 0 {
		page.Table([]string{"DNS NAME", "TYPE", "MUST LEAD TO"}, rows)
	}
}

func (c *Cluster) drawMove(page *report.Page) {
	if c.Move == nil {
		return
	}
	if c.Move.DowntimeSeconds > 0 {
		page.Text(fmt.Sprintf("Downtime: %s, from the fence until the target's control plane was available.",
			time.Duration(c.Move.DowntimeSeconds)*time.Second))
	}
	if len(c.Move.WayBack) == 0 {
		page.Text("The cluster runs on the target. The source's copy stays fenced: remove it " + report.HowToRemove() +
			", never by a plain delete.")
		return
	}
	page.Title("Only the " + string(c.Move.MayRun) + " may run. To go on, run the move again. The way back:")
	page.Steps(c.Move.WayBack...)
}

func (c *Cluster) drawRepairs(page *report.Page) {
	for _, item := range c.Repairs {
		action := "It is left alone, unless you name " + item.Argument() + "."
		if item.PutBack && item.Backup != "" {
			action = "It comes from backup " + item.Backup + "."
		} else if item.PutBack {
			action = ""
		}
		state := map[repair.State]string{repair.MadeAnew: "made anew"}[item.State]
		page.Text(strings.TrimSpace(report.Clean(fmt.Sprintf("%s, %s: %s. %s", item.Object,
			cmp.Or(state, string(item.State)), item.Detail, action))))
	}
}
