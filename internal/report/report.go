// Package report holds what check and verify find, and prints it as a table or
// as JSON. The JSON names are a promise: add to them, but change none.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Severity grades a finding, or an area by its worst finding. Only Error
// changes the exit code.
type Severity string

// The severities, worst first.
const (
	Error      Severity = "error"
	Warning    Severity = "warning"
	NotChecked Severity = "notChecked"
	Info       Severity = "info"
	OK         Severity = "ok" // an area with nothing worse than Info
)

func (s Severity) rank() int {
	return slices.Index([]Severity{Error, Warning, NotChecked, Info, OK}, s)
}

// Finding is one thing that a person should know, and what to do about it.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Object   string   `json:"object"`
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy"`
	// ID is Object for a program. It is zero for a finding about a backup, or
	// about a whole resource.
	ID ordering.ID `json:"-"`
}

// Findings is a list of findings. In JSON it is never null.
type Findings []Finding

// Add appends a finding. The texts may hold anything but a secret.
func (f *Findings) Add(code Code, object, message, remedy string) {
	severity, _ := code.Class()
	*f = append(*f,
		Finding{Code: code, Severity: severity, Object: Clean(object), Message: Clean(message), Remedy: Clean(remedy)})
}

// On appends a finding about one object.
func (f *Findings) On(code Code, id ordering.ID, message, remedy string) {
	f.Add(code, id.String(), message, remedy)
	(*f)[len(*f)-1].ID = id
}

// Errors returns the findings that are errors, sorted.
func (f Findings) Errors() Findings {
	return slices.DeleteFunc(f.Sorted(), func(finding Finding) bool { return finding.Severity != Error })
}

// HasErrors reports whether any finding is an error.
func (f Findings) HasErrors() bool { return f.Count(Error) > 0 }

// Has reports whether any finding has this code.
func (f Findings) Has(code Code) bool {
	return slices.ContainsFunc(f, func(finding Finding) bool { return finding.Code == code })
}

// String gives the object and what is wrong with it.
func (f Finding) String() string { return f.Object + " " + f.Message }

// Count returns the number of findings of one severity.
func (f Findings) Count(severity Severity) int {
	n := 0
	for _, finding := range f {
		if finding.Severity == severity {
			n++
		}
	}
	return n
}

// Sorted returns the findings worst first, in a fixed order and without repeats.
func (f Findings) Sorted() Findings {
	sorted := append(Findings{}, f...)
	slices.SortFunc(sorted, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Severity.rank(), b.Severity.rank()), cmp.Compare(a.Code, b.Code),
			cmp.Compare(a.Remedy, b.Remedy), cmp.Compare(a.Object, b.Object), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(sorted)
}

// Verdict is the answer for one hosted cluster.
type Verdict string

// The verdicts of check, then those of verify.
const (
	Restorable    Verdict = "restorable"
	NotRestorable Verdict = "notRestorable"
	OnlyNeighbour Verdict = "neighbour"
	Healthy       Verdict = "healthy"
	Unhealthy     Verdict = "unhealthy"
)

// Check is the result for one area.
type Check struct {
	Name   Area     `json:"name"`
	Result Severity `json:"result"`
	Detail string   `json:"detail,omitempty"`
}

// Node is an object in the tree that --graph prints.
type Node struct {
	Object  string `json:"object"`
	Reason  string `json:"reason,omitempty"`
	Missing bool   `json:"missing,omitempty"`
	// Repeated marks an object whose children are shown earlier in the tree.
	Repeated bool   `json:"repeated,omitempty"`
	Children []Node `json:"children,omitempty"`
}

// Cluster is the report on one hosted cluster.
type Cluster struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Verdict   Verdict  `json:"verdict"`
	Checks    []Check  `json:"checks"`
	Findings  Findings `json:"findings"`
	Graph     *Node    `json:"graph,omitempty"`
	// Guest is set where etcd's data was read, and Rehearsal where it was booted.
	Guest     *Guest     `json:"guest,omitempty"`
	Rehearsal *Rehearsal `json:"rehearsal,omitempty"`
	// Live and Backup are set by check --all.
	Live   *bool   `json:"live,omitempty"`
	Backup *Backup `json:"backup,omitempty"`
}

// Looked records that an area was examined, and what was seen there.
func (c *Cluster) Looked(area Area, detail string) {
	c.Checks = append(c.Checks, Check{Name: area, Detail: Clean(detail)})
}

// Conclude grades each area by its worst finding, and the cluster by whether
// any finding is an error.
func (c *Cluster) Conclude(good, bad Verdict) {
	c.Findings = c.Findings.Sorted()
	c.Checks = append([]Check{}, c.Checks...)
	for i, check := range c.Checks {
		c.Checks[i].Result = OK
		worst := slices.IndexFunc(c.Findings, func(f Finding) bool {
			_, area := f.Code.Class()
			return area == check.Name && f.Severity != Info
		})
		if worst >= 0 {
			c.Checks[i].Result = c.Findings[worst].Severity
		}
	}
	c.Verdict = good
	if c.Findings.HasErrors() {
		c.Verdict = bad
	}
}

// Backup describes the backup that a report is about, as far as it is known.
type Backup struct {
	Name      string    `json:"name,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Path      string    `json:"path,omitempty"`
	Phase     string    `json:"phase,omitempty"`
	Started   time.Time `json:"started,omitzero"`
	Expires   time.Time `json:"expires,omitzero"`
	Objects   int       `json:"objects"`
	// DataTime is set, by check --all, if a fence had stopped the cluster before Started.
	DataTime time.Time `json:"dataTime,omitzero"`
}

// AsOf returns the moment whose data the backup holds.
func (b *Backup) AsOf() time.Time {
	if b.DataTime.IsZero() {
		return b.Started
	}
	return b.DataTime
}

// Fix is one change that verify --fix made, or would make.
type Fix struct {
	Object  string `json:"object"`
	Change  string `json:"change"`
	Applied bool   `json:"applied"`
}

// Report is the output of one command.
type Report struct {
	OK     bool      `json:"ok"`
	Time   time.Time `json:"time"`
	Backup *Backup   `json:"backup,omitempty"`
	// Findings are those that belong to no one cluster.
	Findings Findings  `json:"findings"`
	Clusters []Cluster `json:"clusters"`
	Fixes    []Fix     `json:"fixes,omitempty"`
	// Overview says that each cluster is shown with its newest restorable backup.
	Overview bool `json:"-"`
}

// Conclude sets OK. The clusters must have been concluded.
func (r *Report) Conclude(now time.Time) {
	r.Time = now.UTC().Truncate(time.Second)
	r.Findings = r.Findings.Sorted()
	r.Clusters = append([]Cluster{}, r.Clusters...)
	slices.SortFunc(r.Clusters, func(a, b Cluster) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	r.OK = !r.AllFindings().HasErrors()
}

// AllFindings returns the report's own findings, and then those of each cluster.
func (r *Report) AllFindings() Findings {
	all := slices.Clone(r.Findings)
	for _, cluster := range r.Clusters {
		all = append(all, cluster.Findings...)
	}
	return all
}

// Plural gives "1 pool" or "2 pools".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
