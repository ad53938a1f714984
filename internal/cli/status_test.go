package cli

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
)

func TestStatusShowsProgressOnlyAfterTwoSeconds(t *testing.T) {
	for takes, want := range map[time.Duration][]string{1900 * time.Millisecond: nil, 2100 * time.Millisecond: {"reading backup 3 of 9"}} {
		synctest.Test(t, func(t *testing.T) {
			var said []string
			survey := &check.Survey{}
			stop := showSlowProgress(survey, func(line string) { said = append(said, line) })
			survey.Progress(2, 9)
			time.Sleep(takes)
			if stop(); !slices.Equal(said, want) {
				t.Errorf("in %s it said %q", takes, said)
			}
		})
	}
}

func TestAPastedCommandGoesToTheSameManagementCluster(t *testing.T) {
	for given, want := range map[string]string{
		"--token=secret":                     "",
		"-n=clusters --context=Ann's":        `--context='Ann'\''s'`,
		"-n=openshift-adp --kubeconfig=/a/b": "--kubeconfig=/a/b --velero-namespace=openshift-adp",
	} {
		c, cmd := &statusCommand{}, &cobra.Command{}
		c.bind(cmd, "")
		if err := cmd.ParseFlags(strings.Fields(given)); err != nil {
			t.Fatal(err)
		}
		if _, err := c.clusterNames(cmd, []string{"clusters/prod"}); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(c.flagsToRepeat(cmd), " "); got != want {
			t.Errorf("%s gives %s", given, got)
		}
	}
}
