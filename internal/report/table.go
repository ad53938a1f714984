package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

// maxAlike is how many findings with one code and remedy the table lists.
const maxAlike = 8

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
	for _, cluster := range r.Clusters {
		// In an overview, a cluster that needs no attention is just its row.
		if !overview || cluster.Findings.Count(Error)+cluster.Findings.Count(Warning) > 0 {
			p.cluster(cluster)
		}
	}
	p.gap()
	if len(r.Clusters) > 0 {
		p.table("", r.verdicts(overview))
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
	return duration.HumanDuration(max(0, now.Sub(b.Started)))
}

func (r *Report) verdicts(overview bool) [][]span {
	rows := [][]span{header("CLUSTER", "VERDICT", "FINDINGS")}
	if overview {
		rows[0] = header("CLUSTER", "LIVE", "NEWEST RESTORABLE BACKUP", "AGE", "FINDINGS")
	}
	for _, c := range r.Clusters {
		name := span{c.Namespace + "/" + c.Name, bold}
		if !overview {
			rows = append(rows, []span{name, c.Verdict.span(), c.tally()})
			continue
		}
		live, backup, age := text("no"), span{"none", red}, text("-")
		if c.Live != nil && *c.Live {
			live = text("yes")
		}
		if c.Backup != nil {
			backup, age = span{c.Backup.Name, green}, text(c.Backup.age(r.Time))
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
	p.line(span{"Hosted cluster " + c.Namespace + "/" + c.Name, bold})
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

// findings prints neighbours in the list that share a code and a remedy as one block.
func (p *printer) findings(findings Findings) {
	for len(findings) > 0 {
		first, alike := findings[0], 1
		for alike < len(findings) && findings[alike].Code == first.Code && findings[alike].Remedy == first.Remedy {
			alike++
		}
		p.gap()
		p.line(text("  "), first.Severity.span(), text(" "), span{string(first.Code), bold})
		for _, finding := range findings[:min(alike, maxAlike)] {
			p.paragraph("    ", p.object(finding.Object)+": "+p.shorten.Replace(finding.Message)+".")
		}
		if alike > maxAlike {
			p.line(text(fmt.Sprintf("    And %d more, which -o json lists.", alike-maxAlike)))
		}
		p.paragraph("    ", "Remedy: "+first.Remedy+".")
		findings = findings[alike:]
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
