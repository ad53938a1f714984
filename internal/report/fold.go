package report

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// maxAlike is how many findings with one code the table lists.
	maxAlike = 8
	// maxInFull is how many clusters the table shows each in full.
	maxInFull = 3
)

func (c Cluster) key() string { return c.Namespace + "/" + c.Name }

func keys(clusters []Cluster) []string {
	names := make([]string, len(clusters))
	for i, c := range clusters {
		names[i] = c.key()
	}
	return names
}

// splitNeighbours sets apart the neighbours, unless there is nothing else to show.
func splitNeighbours(clusters []Cluster) (own, neighbours []Cluster) {
	for _, c := range clusters {
		if c.Verdict == OnlyNeighbour {
			neighbours = append(neighbours, c)
		} else {
			own = append(own, c)
		}
	}
	if len(own) == 0 && len(neighbours) <= maxInFull {
		return neighbours, nil
	}
	return own, neighbours
}

func (p *Page) neighbours(neighbours []Cluster) {
	if len(neighbours) == 0 {
		return
	}
	each := "is"
	if len(neighbours) > 1 {
		each = "are each"
	}
	p.gap()
	p.paragraph("", Some(keys(neighbours))+" "+each+" only a neighbour: "+
		"the backup is for other clusters of that namespace, and a restore leaves a neighbour alone.")
}

// clusters prints a few clusters in full. Of many, it prints once each finding
// that several have, and then the clusters that have something of their own.
func (p *Page) clusters(clusters []Cluster) {
	if len(clusters) <= maxInFull {
		for _, c := range clusters {
			p.cluster(c)
		}
		return
	}
	having := map[Code][]Cluster{}
	var all Findings
	for _, c := range clusters {
		for _, finding := range c.Findings {
			if n := len(having[finding.Code]); n == 0 || having[finding.Code][n-1].key() != c.key() {
				having[finding.Code] = append(having[finding.Code], c)
			}
		}
		all = append(all, c.Findings...)
	}
	repeated := func(f Finding) bool { return len(having[f.Code]) > 1 }
	for _, alike := range byCode(all.Sorted()) {
		if repeated(alike[0]) {
			p.repeated(alike, keys(having[alike[0].Code]))
		}
	}
	for _, c := range clusters {
		if c.Findings = slices.DeleteFunc(slices.Clone(c.Findings), repeated); len(c.Findings) > 0 || c.Graph != nil {
			p.cluster(c)
		}
	}
	p.gap()
	p.line(Plain("To see all about one hosted cluster, ask for it alone."))
}

func (p *Page) repeated(alike Findings, clusters []string) {
	first := alike[0]
	p.gap()
	p.line(Plain("  "), first.Severity.cell(), Plain(" "), Cell{string(first.Code), bold},
		Plain(", in "+Plural(len(clusters), "hosted cluster")))
	if first.Severity == Error {
		// Nobody should have to ask again to learn which clusters are affected.
		p.paragraph("    ", "Of "+strings.Join(clusters, ", ")+".")
		p.alike(alike, maxInFull)
		return
	}
	p.alike(alike, 1)
}

// runs cuts sorted findings wherever a field changes.
func runs[Field comparable](findings Findings, field func(Finding) Field) (cut []Findings) {
	for i, finding := range findings {
		if i == 0 || field(finding) != field(findings[i-1]) {
			cut = append(cut, nil)
		}
		cut[len(cut)-1] = append(cut[len(cut)-1], finding)
	}
	return cut
}

func byCode(findings Findings) []Findings {
	return runs(findings, func(f Finding) Code { return f.Code })
}

// findings prints sorted findings, one block for each code.
func (p *Page) findings(findings Findings) {
	for _, alike := range byCode(findings) {
		p.gap()
		p.line(Plain("  "), alike[0].Severity.cell(), Plain(" "), Cell{string(alike[0].Code), bold})
		// Many findings with one remedy must not hide a few with another.
		byRemedy := runs(alike, func(f Finding) string { return f.Remedy })
		if len(byRemedy) > maxInFull {
			byRemedy = []Findings{alike}
		}
		for _, run := range byRemedy {
			p.alike(run, maxAlike)
		}
	}
}

// alike prints the first findings of one code, and each remedy after the last
// finding that has it.
func (p *Page) alike(findings Findings, limit int) {
	shown := findings[:min(len(findings), limit)]
	for i, finding := range shown {
		p.paragraph("    ", p.object(finding.Object)+": "+sentence(p.shorten.Replace(finding.Message)))
		last := i == len(shown)-1
		if last && len(findings) > len(shown) {
			p.line(Plain(fmt.Sprintf("    And %d more, which -o json lists.", len(findings)-len(shown))))
		}
		if last || shown[i+1].Remedy != finding.Remedy {
			p.paragraph("    ", "Remedy: "+sentence(finding.Remedy))
		}
	}
}

func sentence(s string) string {
	if strings.HasSuffix(s, "?") {
		return s
	}
	return s + "."
}
