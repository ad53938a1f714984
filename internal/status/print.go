package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Draw shows the status within 100 columns, unless it is to be wide.
func (s *Status) Draw(page *report.Page, wide bool) {
	titles := []string{"CLUSTER", "NEWEST DATA", "GOES BACK", "NEXT BACKUP", "STATE"}
	if wide {
		titles = append(titles, "NEWEST RESTORABLE BACKUP", "SCHEDULES", "LOCKED BY")
	}
	var rows [][]report.Cell
	findings := s.Findings
	for _, c := range s.Clusters {
		rows, findings = append(rows, s.row(c)[:len(titles)]), append(findings, c.Findings.Errors()...)
	}
	if len(rows) > 0 {
		page.Table(titles, rows)
	}
	for _, c := range s.Clusters {
		if len(c.Points) > 0 {
			s.drawPoints(page, c, wide)
		}
	}
	page.Findings(findings)
}

func (s *Status) since(t time.Time) string { return duration.HumanDuration(max(0, s.Time.Sub(t))) }

func (s *Status) row(c *Cluster) []report.Cell {
	newest, back, backup := report.Bad("none"), "-", "-"
	if c.Backup != nil {
		newest, back, backup = report.Good(s.since(c.Backup.AsOf())+" old"), s.since(c.Oldest), c.Backup.Name
	}
	if c.Overdue {
		newest = report.Caution(s.since(c.Backup.AsOf()) + " old")
	}
	next := "-"
	if c.Next.After(s.Time) {
		next = "in " + duration.HumanDuration(c.Next.Sub(s.Time))
	} else if !c.Next.IsZero() {
		next = "due now"
	}
	return []report.Cell{
		report.Strong(c.Namespace + "/" + c.Name), newest, report.Plain(back), report.Plain(next), c.state(),
		report.Plain(backup), report.Plain(cmp.Or(strings.Join(c.Schedules, ","), "-")), report.Plain(cmp.Or(c.Lock, "-")),
	}
}

// state says "protected" only of a cluster of which nothing else is to be said.
func (c *Cluster) state() report.Cell {
	local := slices.ContainsFunc(c.Findings, func(f report.Finding) bool { return f.Code == report.EtcdDataNotInBucket })
	var words []string
	switch {
	case !*c.Live:
		words = []string{"not here"}
	case c.Backup == nil:
		return report.Bad(strings.Join(append([]string{"NO BACKUP"}, c.UnderWay...), ", "))
	case c.Findings.Count(report.Error) > 0:
		return report.Bad(strings.Join(append([]string{string(c.Findings[0].Code)}, c.UnderWay...), ", "))
	case len(c.UnderWay) > 0:
	case c.Covered == nil:
		words = []string{"Schedules not read"}
	case len(c.Schedules) == 0:
		words = []string{"no Schedule"}
	case !*c.Covered:
		words = []string{"Schedule yields no backup"}
	case c.Overdue:
		words = []string{"overdue"}
	case local:
		words = []string{"etcd is not in the bucket"}
	default:
		return report.Good("protected")
	}
	return report.Caution(strings.Join(append(words, c.UnderWay...), ", "))
}

func (s *Status) drawPoints(page *report.Page, c *Cluster, wide bool) {
	var rows [][]report.Cell
	for _, p := range c.Points {
		taken, etcd, expires := s.since(p.Time), "-", "-"
		if wide {
			taken, etcd = p.Time.UTC().Format(time.RFC3339), string(p.Method)+" "
		} else if p.Method.TakesSnapshot() {
			etcd = "snap "
		} else if p.Method == hypershift.VolumeSnapshot {
			etcd = "volumes"
		}
		if p.EtcdBytes > 0 {
			etcd += report.Bytes(p.EtcdBytes)
		}
		if !p.Expires.IsZero() {
			expires = duration.HumanDuration(max(0, p.Expires.Sub(s.Time)))
		}
		rows = append(rows, []report.Cell{
			report.Plain(p.Backup), report.Plain(taken), report.Plain(cmp.Or(p.Release, "-")), report.Plain(strings.TrimSpace(etcd)),
			report.Plain(fmt.Sprintf("%d/%d", p.Pools, p.Nodes)), report.Plain(expires), p.restore(wide), yesOrNo(p.Rollback),
		})
	}
	when := map[bool]string{false: "AGE", true: "TIME"}[wide]
	page.Table([]string{"BACKUP", when, "RELEASE", "ETCD", "POOLS/NODES", "EXPIRES", "RESTORE", "ROLLBACK"}, rows)
	key, program := c.Namespace+"/"+c.Name, report.Program()
	if c.Backup != nil {
		page.Command("To try the newest on this machine", fmt.Sprintf("%s rehearse %s --hosted-cluster %s", program, c.Backup.Name, key))
		page.Command("To restore it, if the cluster is lost", fmt.Sprintf("%s restore %s --backup %s", program, key, c.Backup.Name))
	}
	if i := slices.IndexFunc(c.Points, func(p Point) bool { return p.Rollback }); i >= 0 {
		page.Command("To take the running cluster's etcd back", fmt.Sprintf("%s rollback %s --backup %s", program, key, c.Points[i].Backup))
	}
}

func (p Point) restore(wide bool) report.Cell {
	if wide && len(p.Errors) > 0 {
		return report.Bad(fmt.Sprint("no ", p.Errors))
	}
	return yesOrNo(p.Verdict == report.Restorable)
}

func yesOrNo(yes bool) report.Cell {
	if yes {
		return report.Good("yes")
	}
	return report.Bad("no")
}
