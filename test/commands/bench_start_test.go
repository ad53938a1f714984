//go:build e2e

package commands

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vmware-tanzu/velero/pkg/plugin/framework"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// baseline is the last commit before the binary got its commands for recovery.
const baseline = "f6866f2"

// BenchmarkPluginStart times the plugin up to its handshake, which Velero waits
// for at every poll of an operation. The target is 1.2 times the baseline's.
func BenchmarkPluginStart(b *testing.B) {
	const rounds = 200
	if !cluster.HasCommit(b, baseline) {
		b.Skipf("this checkout's history lacks commit %s", baseline)
	}
	binaries := [2]string{cluster.PluginOf(b, baseline), cluster.Plugin(b)}
	var wall, cpu [2][]time.Duration
	for b.Loop() {
		for round := range 2 * rounds {
			// The two take turns to go first.
			i := (round + round/2) % 2
			w, c := startPlugin(b, binaries[i])
			wall[i], cpu[i] = append(wall[i], w), append(cpu[i], c)
		}
	}
	median := func(all []time.Duration) float64 { return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(wall[1])*1000, "ms/start")
	b.ReportMetric(median(wall[1])/median(wall[0]), "wall/baseline")
	b.ReportMetric(median(cpu[1])/median(cpu[0]), "cpu/baseline")
}

func startPlugin(b *testing.B, binary string) (wall, cpu time.Duration) {
	sockets, err := os.MkdirTemp("", "hcp-start-")
	cluster.Must(b, err)
	defer os.RemoveAll(sockets)
	handshake, cmd := framework.Handshake(), exec.Command(binary)
	cmd.Env = []string{handshake.MagicCookieKey + "=" + handshake.MagicCookieValue, "TMPDIR=" + sockets}
	out, err := cmd.StdoutPipe()
	cluster.Must(b, err)
	start := time.Now()
	cluster.Must(b, cmd.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	wall = time.Since(start)
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	if !strings.Contains(line, "|grpc") {
		b.Fatalf("%s gave the handshake %q", binary, line)
	}
	return wall, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}
