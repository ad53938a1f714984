package status

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

func TestTheREADMEShowsStatusAsItPrints(t *testing.T) {
	prod, stage, dev := called("prod"), called("stage"), called("dev")
	f := newFleet(t, prod, stage, dev)
	f.protect(prod)
	f.backUp("prod-old", 6*day, prod, by("prod"))
	f.protect(stage)
	f.backUp("stage-new", time.Minute, broken(called("stage")), by("stage"))
	f.backUp("dev-by-hand", 3*day, dev)

	readme, err := os.ReadFile("../../README.md")
	f.must(err)
	printed := strings.ReplaceAll(strings.TrimSpace(f.draw(f.read(""), View{})), report.Program(), "hcpdr")
	if !strings.Contains(string(readme), "$ hcpdr status\n"+printed+"\n```") {
		t.Errorf("the README does not show:\n%s", printed)
	}
}
