package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// releaseColumns has room for 4.21.10 or 4.22.0-rc.1. A nightly build's name is cut.
const releaseColumns = 11

func (d drawing) points(c *Cluster) {
	if len(c.Points) == 0 {
		return
	}
	titles := []string{"BACKUP", "TIME", "RELEASE", "ETCD", "POOLS/NODES", "EXPIRES", "RESTORE", "ROLLBACK"}
	if d.Wide {
		titles = append(titles, "FINDINGS")
	}
	var rows [][]report.Cell
	for _, p := range c.Points {
		rows = append(rows, d.point(p)[:len(titles)])
	}
	d.page.FittedTable(titles, rows)
	if slices.ContainsFunc(c.Points, func(p Point) bool { return len(p.Errors) > 0 }) {
		d.page.Text("`" + report.Program() + " check BACKUP` says why one does not count.")
	}
	if c.rollbackBar != "" {
		d.page.Text("rollback takes no backup, as the cluster " + c.rollbackBar + ".")
	}
}

func (d drawing) point(p Point) []report.Cell {
	release, etcd, size, expires := p.Release, string(p.Method), "", ""
	if !d.Wide && len(release) > releaseColumns {
		release = fmt.Sprintf("%.*s…", releaseColumns-1, release)
	}
	if !d.Wide {
		etcd = strings.TrimSuffix(etcd, "Snapshot")
	}
	if p.EtcdBytes > 0 {
		etcd += " " + report.Bytes(p.EtcdBytes)
	}
	if p.Method != "" { // it was read
		size = fmt.Sprintf("%d/%d", p.Pools, p.Nodes)
	}
	if p.Expires.After(d.now) {
		expires = d.until(p.Expires)
	} else if !p.Expires.IsZero() {
		expires = "expired"
	}
	var codes []string
	for _, code := range slices.Concat(p.Errors, p.Warnings) {
		codes = append(codes, string(code))
	}
	return []report.Cell{
		report.Strong(p.Backup), report.Plain(p.Time.UTC().Format(time.RFC3339)), orDash(release), orDash(etcd),
		orDash(size),
		orDash(expires), p.restore(), p.rollback(), orDash(strings.Join(codes, ",")),
	}
}

func (p Point) restore() report.Cell {
	switch {
	case p.Verdict == report.NotRestorable:
		return report.Bad("no")
	case p.Verdict != report.Restorable:
		return report.Caution(string(p.Verdict))
	case slices.Contains(p.Warnings, report.TakenWithoutQuorum):
		return report.Caution("no quorum")
	}
	return report.Good("yes")
}

func (p Point) rollback() report.Cell {
	switch {
	case p.Rollback:
		return report.Good("yes")
	case p.Verdict == Running, p.Verdict == Unknown:
		return orDash("")
	}
	return report.Plain("no")
}

func (d drawing) commands(c *Cluster) {
	key := c.key().String()
	command := func(purpose, verb string, parts ...string) {
		d.page.Command(purpose, report.Program()+" "+verb, append(parts, d.Flags...)...)
	}
	if c.Backup != nil {
		command("To try the newest on this machine", "rehearse", c.Backup.Name, "--hosted-cluster "+key)
		command("To restore it, if the cluster is lost", "restore", key, "--backup "+c.Backup.Name)
	}
	if backup := c.forRollback(); backup != "" {
		command("To take the running cluster's etcd back", "rollback", key, "--backup "+backup)
	}
	if c.has(NoSchedule) {
		command("To back it up regularly", "protect", key)
	}
}

// forRollback prefers the newest restorable backup: a newer one was passed over for a reason.
func (c *Cluster) forRollback() (backup string) {
	for _, p := range c.Points {
		if p.Rollback && (backup == "" || c.Backup != nil && p.Backup == c.Backup.Name) {
			backup = p.Backup
		}
	}
	return backup
}
