//go:build e2e

package bench

import (
	"fmt"
	"strings"
	"testing"
)

// table prints a benchmark's results when it ends. testing's own log would cut
// them short.
type table struct {
	rows, notes []string
}

const rowFormat = "%-22s %6v %8v %8v %6v %-13v %12v %8v %8v %8v %7v"

func newTable(b *testing.B, title string) *table {
	if against != "" {
		title += `; "alone" is with the plugin of commit ` + against
	}
	t := &table{rows: []string{
		fmt.Sprintf(rowFormat, "", "", "Velero", "with", "", "", "CPU seconds", "requests", "more by", "by the", "plugin"),
		fmt.Sprintf(rowFormat, "", "rounds", "alone", "plugin", "ratio", "target", "alone, with", "alone", "Velero", "plugin", "peak"),
	}}
	b.Cleanup(func() {
		fmt.Printf("\n%s\n%s\n\n", title, strings.Join(append(t.rows, t.notes...), "\n"))
	})
	// The time of a whole benchmark, with its set-up, says nothing.
	b.ReportMetric(0, "ns/op")
	return t
}

// add adds a row. A limit of 0 is none.
func (t *table) add(name string, c comparison, limit float64) {
	ratio, target := c.with.seconds()/c.alone.seconds(), ""
	if limit > 0 && against == "" {
		target = fmt.Sprintf("%.2fx %s", limit, verdict(ratio <= limit))
	}
	t.rows = append(t.rows, fmt.Sprintf(rowFormat, name, len(c.with),
		fmt.Sprintf("%.2f s", c.alone.seconds()), fmt.Sprintf("%.2f s", c.with.seconds()), fmt.Sprintf("%.2fx", ratio), target,
		fmt.Sprintf("%.2f, %.2f", c.alone.cpuSeconds(), c.with.cpuSeconds()),
		c.alone.veleroRequests(), c.veleroExtra(), c.with.pluginRequests(), fmt.Sprintf("%.0f MiB", c.with.peakMiB())))
}

func (t *table) note(format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf(format, args...))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}
