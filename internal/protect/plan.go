package protect

import (
	"io"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Plan is what protect or backup will do, and afterwards what it did. As JSON it
// has the names of a report.Report, and more. An error among its own Findings refuses
// it all. One in Clusters costs only that cluster its backup.
type Plan struct {
	report.Report
	Steps []string `json:"plan"`
	// Schedules names those that protect writes, leaves as they are, or removes.
	Schedules []string `json:"schedules,omitempty"`

	wanted  []*velerov1.Schedule
	changes []change
	backups []pending
	outcome string
	terms   []string
}

// pending is a Backup to take, and the clusters that must be restorable from it.
type pending struct {
	*velerov1.Backup
	clusters []hypershift.Cluster
}

func (p *Plan) refused() bool { return p.Findings.HasErrors() }

// Terms implements job.Plan. The plan stands or falls as a whole.
func (p *Plan) Terms() map[types.NamespacedName][]string {
	if p.refused() || len(p.changes)+len(p.backups) == 0 {
		return nil
	}
	return map[types.NamespacedName][]string{{}: slices.Concat(p.terms, job.TermsOf(p.Findings))}
}

// Refuse implements job.Plan.
func (p *Plan) Refuse(_ types.NamespacedName, code report.Code, message, remedy string) {
	p.Findings.Add(code, "this management cluster", message, remedy)
	p.Conclude(time.Now())
}

// Subjects returns none, as no cluster is locked.
func (p *Plan) Subjects() []types.NamespacedName { return nil }

// Succeeded reports whether the plan, or its outcome, has no error.
func (p *Plan) Succeeded() bool { return p.OK }

func (p *Plan) clustersFindings() (findings report.Findings) {
	for _, c := range p.Clusters {
		findings = append(findings, c.Findings...)
	}
	return findings
}

// DrawPlan shows what Run would do, or why it would not.
func (p *Plan) DrawPlan(page *report.Page) {
	switch {
	case p.refused():
		page.Title("Refused; nothing was changed")
	case len(p.Terms()) == 0:
		page.Title("Nothing to change")
	default:
		page.Title("The plan")
	}
	if !p.refused() {
		page.Steps(p.Steps...)
	}
	page.Findings(p.AllFindings())
}

// DrawOutcome shows what Run did, and ends with the verdicts.
func (p *Plan) DrawOutcome(page *report.Page) {
	if p.outcome == "" && len(p.backups) == 0 || p.refused() { // the second plan had nothing to run
		p.DrawPlan(page)
		return
	}
	if p.outcome != "" {
		page.Text(p.outcome)
	}
	page.Findings(slices.DeleteFunc(p.clustersFindings(), func(f report.Finding) bool { return f.Severity == report.Info }))
	var rows [][]report.Cell
	for _, c := range p.Clusters {
		backup := "-"
		if c.Backup != nil {
			backup = c.Backup.Name
		}
		rows = append(rows, []report.Cell{report.Strong(c.Namespace + "/" + c.Name), report.Plain(backup), verdictCell(c)})
	}
	if len(rows) > 0 {
		page.Table([]string{"CLUSTER", "BACKUP", "VERDICT"}, rows)
	}
}

func verdictCell(c report.Cluster) report.Cell {
	switch warnings := c.Findings.Count(report.Warning); {
	case c.Verdict == Unknown:
		return report.Bad("UNKNOWN")
	case c.Verdict != report.Restorable:
		return report.Bad("NOT RESTORABLE")
	case c.Findings.Count(report.NotChecked) > 0:
		return report.Caution("restorable, as far as checked")
	case warnings > 0:
		return report.Caution("restorable, with " + report.Plural(warnings, "warning"))
	}
	return report.Good("restorable")
}

// WriteYAML writes the Schedules, for GitOps to apply.
func (p *Plan) WriteYAML(out io.Writer) error {
	if p.refused() {
		return nil
	}
	for _, s := range p.wanted {
		if err := report.WriteManifest(out, s.TypeMeta, s.ObjectMeta, s.Spec); err != nil {
			return err
		}
	}
	return nil
}
