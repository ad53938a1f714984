package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

// Report prints a whole report. It puts the verdict last, where the eye is when the output stops.
func (p *Page) Report(r *Report) {
	p.block()
	if r.Backup != nil {
		title := cmp.Or(r.Backup.Name, r.Backup.Path)
		if title == "-" {
			title = "on standard input"
		}
		p.line(Cell{"Backup " + title, bold}, Plain(": "+r.Backup.summary(r.Time)))
	}
	p.findings(r.Findings)
	p.fixes(r.Fixes)
	overview := r.Overview || slices.ContainsFunc(r.Clusters, func(c Cluster) bool { return c.Live != nil })
	own, neighbours := splitNeighbours(r.Clusters)
	// In an overview, a cluster that needs no attention is just its row.
	p.clusters(slices.DeleteFunc(slices.Clone(own), func(c Cluster) bool {
		return overview && c.Findings.Count(Error)+c.Findings.Count(Warning) == 0
	}))
	p.neighbours(neighbours)
	p.gap()
	if len(own) > 0 {
		p.table("", verdicts(own, overview, r.Time))
	} else {
		p.line(Plain("No hosted cluster found."))
	}
}

func (b *Backup) summary(now time.Time) string {
	var parts []string
	if b.Phase != "" {
		parts = append(parts, b.Phase)
	}
	if !b.Started.IsZero() {
		parts = append(parts, b.age(now)+" old")
	}
	if b.Expires.After(now) {
		parts = append(parts, "expires in "+duration.HumanDuration(b.Expires.Sub(now)))
	}
	return strings.Join(append(parts, Plural(b.Objects, "object")), ", ")
}

func (b *Backup) age(now time.Time) string {
	return duration.HumanDuration(max(0, now.Sub(b.AsOf())))
}

func verdicts(clusters []Cluster, overview bool, now time.Time) [][]Cell {
	rows := [][]Cell{header("CLUSTER", "VERDICT", "FINDINGS")}
	if overview {
		rows[0] = header("CLUSTER", "LIVE", "NEWEST RESTORABLE BACKUP", "AGE", "FINDINGS")
	}
	for _, c := range clusters {
		name := Cell{c.key(), bold}
		if !overview {
			rows = append(rows, []Cell{name, c.Verdict.cell(), c.tally()})
			continue
		}
		live, backup, age := Plain("no"), Cell{"none", red}, Plain("-")
		if c.Live == nil {
			live = Plain("?")
		} else if *c.Live {
			live = Plain("yes")
		}
		if c.Findings.Has(ClusterFenced) {
			live = Cell{"fenced", yellow}
		}
		if c.Backup != nil {
			backup, age = Cell{c.Backup.Name, green}, Plain(c.Backup.age(now))
		}
		rows = append(rows, []Cell{name, live, backup, age, c.tally()})
	}
	return rows
}

// tally names the areas that were not checked, so that a good verdict is never
// read as more than it is.
func (c Cluster) tally() Cell {
	var parts, unchecked []string
	tint := plain
	if n := c.Findings.Count(Error); n > 0 {
		parts, tint = append(parts, Plural(n, "error")), red
	}
	if n := c.Findings.Count(Warning); n > 0 {
		parts, tint = append(parts, Plural(n, "warning")), cmp.Or(tint, yellow)
	}
	for _, finding := range c.Findings {
		topic := finding.Code.topic()
		if finding.Severity == NotChecked && !slices.Contains(unchecked, topic) {
			unchecked = append(unchecked, topic)
		}
	}
	if len(unchecked) > 0 {
		parts = append(parts, "not checked: "+strings.Join(unchecked, ", "))
	}
	return Cell{cmp.Or(strings.Join(parts, "; "), "none"), tint}
}

func (c Code) topic() string {
	switch c {
	case HashInputsNotChecked:
		return "hash inputs"
	case EncryptionNotChecked:
		return "encryption"
	}
	_, area := c.Class()
	return string(area)
}

func (p *Page) cluster(c Cluster) {
	p.gap()
	p.line(Cell{"Hosted cluster " + c.key(), bold})
	if len(c.Checks) > 0 {
		rows := [][]Cell{header("CHECK", "RESULT", "DETAIL")}
		for _, check := range c.Checks {
			rows = append(rows, []Cell{Plain(string(check.Name)), check.Result.cell(), Plain(check.Detail)})
		}
		p.table("  ", rows)
	}
	p.findings(c.Findings)
	if c.Graph != nil {
		p.gap()
		p.tree(*c.Graph, "  ", "  ")
	}
}

func (p *Page) fixes(fixes []Fix) {
	if len(fixes) == 0 {
		return
	}
	rows := [][]Cell{header("FIX", "OBJECT", "CHANGE")}
	for _, fix := range fixes {
		state := Cell{"dry run", cyan}
		if fix.Applied {
			state = Cell{"done", green}
		}
		rows = append(rows, []Cell{state, Plain(p.object(fix.Object)), Plain(fix.Change)})
	}
	p.gap()
	p.table("", rows)
}

func (p *Page) tree(node Node, first, rest string) {
	cells := []Cell{Plain(first + p.object(node.Object))}
	if node.Reason != "" {
		cells = append(cells, Cell{"  (" + node.Reason + ")", cyan})
	}
	if node.Missing {
		cells = append(cells, Cell{"  MISSING", red})
	}
	if node.Repeated {
		cells = append(cells, Plain("  (see above)"))
	}
	p.line(cells...)
	for i, child := range node.Children {
		if i == len(node.Children)-1 {
			p.tree(child, rest+"└── ", rest+"    ")
		} else {
			p.tree(child, rest+"├── ", rest+"│   ")
		}
	}
}

func (s Severity) cell() Cell {
	switch s {
	case Error:
		return Cell{"ERROR", red}
	case Warning:
		return Cell{"warning", yellow}
	case NotChecked:
		return Cell{"not checked", cyan}
	case OK:
		return Cell{"ok", green}
	}
	return Plain(string(s))
}

func (v Verdict) cell() Cell {
	switch v {
	case NotRestorable:
		return Cell{"NOT RESTORABLE", red}
	case Unhealthy:
		return Cell{"UNHEALTHY", red}
	case OnlyNeighbour:
		return Plain("only a neighbour")
	}
	return Cell{string(v), green}
}
