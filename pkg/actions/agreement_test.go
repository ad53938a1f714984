package actions

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// answers asks check, verify --fix and the release whether an archive's cluster is whole.
func answers(t *testing.T, all, archived []*unstructured.Unstructured, id ordering.ID) (byCheck, byFix, byRelease []string) {
	t.Helper()
	w := newWorldServing(t, all, nil)
	w.serve(archived...)
	source, err := catalog.Local(catalog.Stdin, bytes.NewReader(w.archive.(tarball)))
	if err != nil {
		t.Fatal(err)
	}
	checked, err := check.Backup(t.Context(), source, check.Options{Now: time.Now()})
	if err != nil {
		t.Fatal(err)
	}
	findings := checked.Findings
	for _, cluster := range checked.Clusters {
		findings = append(findings, cluster.Findings...)
	}
	for _, finding := range findings.Errors() {
		byCheck = append(byCheck, string(finding.Code)+" "+finding.String())
	}

	out := w.runAndFill(archived)
	verifier := verify.Verifier{Client: w.client, Cluster: id, Fix: true, DryRun: true, Velero: &catalog.Velero{Client: w.client}}
	verified, err := verifier.Once(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, finding := range verified.Clusters[0].Findings {
		if finding.Code == report.FixRefused {
			byFix = append(byFix, finding.String())
		}
	}
	byRelease = append(out.errors, w.poll(out.operations)...)
	if held := len(w.marked(archived)) > 0; held != (len(byRelease) > 0) {
		t.Errorf("held: %v, with failures %q", held, byRelease)
	}
	return byCheck, byFix, byRelease
}

func TestCheckTheReleaseAndFixAgreeOnEachObjectThatIsDropped(t *testing.T) {
	pools := []fixture.Pool{{Replicas: 2, AutoRepair: true}, {Replicas: 1, InPlace: true}}
	for name, tc := range map[string]struct {
		options fixture.Options
		plugin  bool
		// needed are kinds and names of which every object must be missed.
		needed string
	}{
		"AWS":                {fixture.Options{Pools: pools, Publishing: fixture.LoadBalancer}, true, "Machine AWSMachine AWSCluster MachineSet MachineDeployment NodePool PersistentVolumeClaim root-ca sa-signing-key HostedControlPlane"},
		"AWS, Velero alone":  {fixture.Options{Pools: pools}, false, "Machine AWSMachine AWSMachineTemplate MachineSet MachineDeployment NodePool PersistentVolumeClaim root-ca"},
		"Agent, in rollouts": {fixture.Options{Platform: fixture.Agent, ClusterAPIVersion: "v1beta2", Pools: []fixture.Pool{{Replicas: 1, Rollout: fixture.ImageRollout}}}, true, "Machine AgentMachine Agent MachineSet InfraEnv"},
		"None":               {fixture.Options{Platform: fixture.None, Publishing: fixture.NodePort}, true, "NodePool konnectivity-server hosted-pull-secret"},
	} {
		instantly(t, name, func(t *testing.T) {
			c := fixture.New(tc.options)
			all := archiveOf(t, tc.plugin, c)
			for i := -1; i < len(all); i++ {
				archived, dropped, needed := all, "nothing", false
				if i >= 0 {
					archived, dropped = slices.Delete(slices.Clone(all), i, i+1), ordering.IDOf(all[i]).String()
					needed = len(except(all[i:i+1], strings.Fields(tc.needed)...)) == 0 && all[i].GetKind() != "Route"
				}
				byCheck, byFix, byRelease := answers(t, all, archived, ordering.IDOf(c.HostedCluster()))
				whole := len(byCheck) == 0
				if whole != (len(byFix) == 0) || whole != (len(byRelease) == 0) || whole && needed || !whole && i < 0 {
					t.Errorf("without %s (needed: %v):\ncheck: %q\n--fix: %q\nrelease: %q", dropped, needed, byCheck, byFix, byRelease)
				}
			}
		})
	}
}
