package report

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

// WriteTable prints the report for a person. The verdict comes last, where the
// eye is when the output stops.
func (r *Report) WriteTable(out io.Writer, style Style) error {
	page := NewPage(style)
	page.Report(r)
	return page.Print(out)
}

func (p *printer) report(r *Report) {
	if r.Backup != nil {
		title := cmp.Or(r.Backup.Name, r.Backup.Path)
		if title == "-" {
			title = "on standard input"
		}
		p.line(span{"Backup " + title, bold}, text(": "+r.Backup.summary(r.Time)))
	}
	p.findings(r.Findings)
	p.fixes(r.Fixes)
	overview := slices.ContainsFunc(r.Clusters, func(c Cluster) bool { return c.Live != nil })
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
		p.line(text("No hosted cluster found."))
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

func verdicts(clusters []Cluster, overview bool, now time.Time) [][]span {
	rows := [][]span{header("CLUSTER", "VERDICT", "FINDINGS")}
	if overview {
		rows[0] = header("CLUSTER", "LIVE", "NEWEST RESTORABLE BACKUP", "AGE", "FINDINGS")
	}
	for _, c := range clusters {
		name := span{c.key(), bold}
		if !overview {
			rows = append(rows, []span{name, c.Verdict.span(), c.tally()})
			continue
		}
		live, backup, age := text("no"), span{"none", red}, text("-")
		if c.Live != nil && *c.Live {
			live = text("yes")
		}
		if slices.ContainsFunc(c.Findings, func(f Finding) bool { return f.Code == ClusterFenced }) {
			live = span{"fenced", yellow}
		}
		if c.Backup != nil {
			backup, age = span{c.Backup.Name, green}, text(c.Backup.age(now))
		}
		rows = append(rows, []span{name, live, backup, age, c.tally()})
	}
	return rows
}

// tally names the areas that were not checked, so that a good verdict is never
// read as more than it is.
func (c Cluster) tally() span {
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
	return span{cmp.Or(strings.Join(parts, "; "), "none"), tint}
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

func (p *printer) cluster(c Cluster) {
	p.gap()
	p.line(span{"Hosted cluster " + c.key(), bold})
	if len(c.Checks) > 0 {
		rows := [][]span{header("CHECK", "RESULT", "DETAIL")}
		for _, check := range c.Checks {
			rows = append(rows, []span{text(string(check.Name)), check.Result.span(), text(check.Detail)})
		}
		p.table("  ", rows)
	}
	p.findings(c.Findings)
	if c.Graph != nil {
		p.gap()
		p.tree(*c.Graph, "  ", "  ")
	}
}

func (p *printer) fixes(fixes []Fix) {
	if len(fixes) == 0 {
		return
	}
	rows := [][]span{header("FIX", "OBJECT", "CHANGE")}
	for _, fix := range fixes {
		state := span{"dry run", cyan}
		if fix.Applied {
			state = span{"done", green}
		}
		rows = append(rows, []span{state, text(p.object(fix.Object)), text(fix.Change)})
	}
	p.gap()
	p.table("", rows)
}

func (p *printer) tree(node Node, first, rest string) {
	spans := []span{text(first + p.object(node.Object))}
	if node.Reason != "" {
		spans = append(spans, span{"  (" + node.Reason + ")", cyan})
	}
	if node.Missing {
		spans = append(spans, span{"  MISSING", red})
	}
	if node.Repeated {
		spans = append(spans, text("  (see above)"))
	}
	p.line(spans...)
	for i, child := range node.Children {
		if i == len(node.Children)-1 {
			p.tree(child, rest+"└── ", rest+"    ")
		} else {
			p.tree(child, rest+"├── ", rest+"│   ")
		}
	}
}

func (s Severity) span() span {
	switch s {
	case Error:
		return span{"ERROR", red}
	case Warning:
		return span{"warning", yellow}
	case NotChecked:
		return span{"not checked", cyan}
	case OK:
		return span{"ok", green}
	}
	return text(string(s))
}

func (v Verdict) span() span {
	switch v {
	case NotRestorable:
		return span{"NOT RESTORABLE", red}
	case Unhealthy:
		return span{"UNHEALTHY", red}
	case OnlyNeighbour:
		return text("only a neighbour")
	}
	return span{string(v), green}
}
