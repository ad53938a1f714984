package status

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

const (
	columns = 100
	// lateAfter allows for Velero, which looks at its Schedules once a minute.
	lateAfter = 5 * time.Minute
)

// View says how to draw a Status.
type View struct {
	// Wide adds columns, and keeps each row on one line however long it gets.
	Wide bool
	// Flags go on each command to paste.
	Flags []string
}

// drawing is a Status on its way to a page.
type drawing struct {
	View
	page *report.Page
	now  time.Time
}

// Draw shows the status within 100 columns, unless it is to be wide.
func (s *Status) Draw(page *report.Page, view View) {
	if page.Width = min(cmp.Or(page.Width, columns), columns); view.Wide {
		page.Width = 0
	}
	d, findings := drawing{view, page, s.Time}, slices.Clone(s.Findings)
	for _, c := range s.Clusters {
		findings = append(findings, slices.DeleteFunc(slices.Clone(c.Findings), func(f report.Finding) bool {
			return f.Severity == report.Info || f.Severity != report.Error && !s.ofOne
		})...)
	}
	if len(s.Clusters) > 0 {
		d.clusters(s.Clusters)
	}
	if !s.ofOne {
		if slices.ContainsFunc(s.Clusters, func(c *Cluster) bool { return c.Backup != nil }) {
			page.Text("GOES BACK counts backups that were not read. `" + report.Program() + " status NAMESPACE/NAME` reads each.")
		}
		page.Findings(findings)
		return
	}
	page.Findings(findings)
	for _, c := range s.Clusters {
		if len(s.Clusters) > 1 {
			page.Title(c.key().String())
		}
		d.points(c)
		d.commands(c)
	}
}

func (d drawing) since(t time.Time) string { return duration.HumanDuration(max(0, d.now.Sub(t))) }

func (d drawing) until(t time.Time) string {
	return "in " + duration.HumanDuration(max(0, t.Sub(d.now)))
}

func orDash(text string) report.Cell { return report.Plain(cmp.Or(text, "-")) }

func (d drawing) clusters(clusters []*Cluster) {
	titles := []string{"CLUSTER", "NEWEST DATA", "GOES BACK", "NEXT BACKUP", "STATE"}
	if d.Wide {
		titles = append(titles, "NEWEST RESTORABLE BACKUP", "SCHEDULES", "LOCKED BY")
	}
	var rows [][]report.Cell
	for _, c := range clusters {
		var back, backup string
		if c.Backup != nil {
			back, backup = d.since(c.Oldest), c.Backup.Name
		}
		row := []report.Cell{
			report.Strong(c.key().String()), d.newest(c), orDash(back), d.next(c), c.state(),
			orDash(backup), orDash(c.scheduleNames()), orDash(c.Lock),
		}
		rows = append(rows, row[:len(titles)])
	}
	d.page.FittedTable(titles, rows)
}

func (d drawing) newest(c *Cluster) report.Cell {
	switch {
	case c.has(BackupNotRead):
		return report.Bad("unknown")
	case c.Backup == nil:
		return report.Bad("none")
	case c.has(Overdue):
		return report.Caution(d.since(c.Backup.AsOf()) + " old")
	}
	return report.Plain(d.since(c.Backup.AsOf()) + " old")
}

func (d drawing) next(c *Cluster) report.Cell {
	switch {
	case c.BackingUp:
		return report.Plain("under way")
	case c.Next.IsZero():
		return orDash("")
	case c.Next.After(d.now):
		return report.Plain(d.until(c.Next))
	case d.now.Sub(c.Next) > lateAfter:
		return report.Caution(d.since(c.Next) + " late")
	}
	return report.Plain("due now")
}

// state says "protected" only of a cluster of which nothing else is to be said.
func (c *Cluster) state() report.Cell {
	var words []string
	for _, problem := range c.Problems {
		words = append(words, descriptions[problem.rank()].words)
	}
	text := strings.Join(append(words, c.UnderWay...), ", ")
	switch {
	case len(c.Problems) > 0:
		return descriptions[c.Problems[0].rank()].cell(text)
	case text != "":
		return report.Caution(text)
	}
	return report.Good("protected")
}

func (c *Cluster) scheduleNames() string {
	names := slices.Sorted(maps.Keys(c.Schedules))
	for i, name := range names {
		names[i] += "=" + string(c.Schedules[name])
	}
	return strings.Join(names, ",")
}
