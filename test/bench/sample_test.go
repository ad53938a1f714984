//go:build e2e

package bench

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// sample is one backup or restore.
type sample struct {
	start, end time.Time
	// cpu is the Velero server's and all its plugins'.
	cpu     time.Duration
	peakKiB int
	// byPlugin and byVelero count API requests.
	byPlugin, byVelero int
	// idle is the silence before the plugin's first release of a hold.
	idle time.Duration
}

type samples []sample

// count leaves out what depends on the clock and not on the work: Velero's
// reports of progress, its checks of the store and its refreshes of discovery.
func (ss samples) count(requests cluster.Requests) {
	for i := range ss {
		s := &ss[i]
		during := requests.Where(func(r cluster.Request) bool { return r.Time.After(s.start) && r.Time.Before(s.end) })
		plugin := during.ByPlugin()
		steady := func(r cluster.Request) bool {
			return r.Verb != "watch" && r.Resource != "" && !strings.HasPrefix(r.Namespace, "velero-")
		}
		s.byPlugin, s.byVelero = len(plugin), len(during.Where(steady))-len(plugin.Where(steady))
		// The first patch notes the verdict, and the second lifts a hold.
		if patches := plugin.Where(func(r cluster.Request) bool { return r.Verb == "patch" && r.Subresource == "" }); len(patches) > 1 {
			s.idle = patches[1].Time.Sub(patches[0].Time)
		}
	}
}

func (ss samples) median(value func(sample) float64) float64 {
	var values []float64
	for _, s := range ss {
		values = append(values, value(s))
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

func (ss samples) seconds() float64 {
	return ss.median(func(s sample) float64 { return s.end.Sub(s.start).Seconds() })
}

func (ss samples) cpuSeconds() float64 {
	return ss.median(func(s sample) float64 { return s.cpu.Seconds() })
}

func (ss samples) pluginRequests() int {
	return int(ss.median(func(s sample) float64 { return float64(s.byPlugin) }))
}

func (ss samples) veleroRequests() int {
	return int(ss.median(func(s sample) float64 { return float64(s.byVelero) }))
}

func (ss samples) peakMiB() float64 {
	return float64(slices.MaxFunc(ss, func(a, b sample) int { return a.peakKiB - b.peakKiB }).peakKiB) / 1024
}

// comparison is the same work on both sides.
type comparison struct{ sides[samples] }

// veleroExtra is negative where the plugin spares Velero more than it adds.
func (c comparison) veleroExtra() int { return c.with.veleroRequests() - c.alone.veleroRequests() }

func (c comparison) extraRequests() int { return c.with.pluginRequests() + c.veleroExtra() }

// watchMemory follows the high-water mark of each plugin process, which is gone
// once the process is. stop returns the highest.
func watchMemory(v *cluster.Velero) (stop func() (peakKiB int)) {
	done, result := make(chan struct{}), make(chan int)
	go func() {
		peak := 0
		for {
			for _, pid := range v.PluginPIDs() {
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
				_, mark, _ := strings.Cut(string(status), "VmHWM:")
				var kib int
				_, _ = fmt.Sscan(mark, &kib) // a process that is ending has none
				peak = max(peak, kib)
			}
			select {
			case <-done:
				result <- peak
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return sync.OnceValue(func() int {
		close(done)
		return <-result
	})
}

// cpuTime returns what the server, and the plugins that have ended, have used.
func cpuTime(b *testing.B, v *cluster.Velero) time.Duration {
	b.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", v.PID()))
	cluster.Must(b, err)
	// utime, stime, cutime and cstime, in hundredths of a second: see proc(5).
	var total time.Duration
	for _, field := range bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])[11:15] {
		ticks, err := strconv.Atoi(string(field))
		cluster.Must(b, err)
		total += time.Duration(ticks) * 10 * time.Millisecond
	}
	return total
}
