package check

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

type scenario struct {
	options fixture.Options
	// change returns the findings that it should cause.
	change func(*saved) []string
}

func runScenarios(t *testing.T, scenarios map[string]scenario) {
	for name, sc := range scenarios {
		t.Run(name, func(t *testing.T) {
			s := newSaved(t, sc.options)
			want := sc.change(s)
			expect(t, s.check(Options{}), want...)
		})
	}
}

func without(kind, name string, want ...string) scenario {
	return scenario{change: func(s *saved) []string { s.Remove(kind, name); return want }}
}

func TestAWholeBackupHasNoFinding(t *testing.T) {
	for _, platform := range fixture.Platforms {
		pools := []fixture.Pool{{Replicas: 2}, {Replicas: 3, Autoscaled: true}, {Replicas: 1, UpgradedInPlace: true}, {}}
		result := newSaved(t, fixture.Options{Platform: platform, Name: "a.b", EtcdMembers: 3, Pools: pools}).check(Options{})
		expect(t, result, map[fixture.Platform][]string{fixture.KubeVirt: {"KubeVirtNodesReplaced a.b"}}[platform]...)
		if len(result.Clusters) != 1 || result.Clusters[0].Verdict != report.Restorable {
			t.Errorf("%s: %+v", platform, result.Clusters)
		}
	}
}

func TestMissingObjects(t *testing.T) {
	runScenarios(t, map[string]scenario{
		"pull secret":      without("Secret", "hosted-pull-secret", "ReferenceMissing hosted-pull-secret"),
		"pool's config":    without("ConfigMap", "hosted-pool-0-config", "ReferenceMissing hosted-pool-0-config"),
		"kubeconfig":       without("Secret", "hosted-admin-kubeconfig", "HashInputMissing hosted-admin-kubeconfig"),
		"kubeadmin":        without("Secret", "hosted-kubeadmin-password"),
		"control plane":    without("HostedControlPlane", "hosted", "ControlPlaneMissing hosted"),
		"root CA":          without("Secret", "root-ca", "SigningKeyMissing root-ca"),
		"kubelets' signer": without("Secret", "cluster-signer-ca", "SigningKeyMissing cluster-signer-ca"),
		"signing key":      without("Secret", "sa-signing-key", "SigningKeyMissing sa-signing-key"),
		"pool":             without("NodePool", "hosted-pool-0", "NodePoolMissing hosted-pool-0"),
		"deployment":       without("MachineDeployment", "hosted-pool-0", "MachinesMissing hosted-pool-0"),
		"root CA's key": {change: func(s *saved) []string {
			s.setData("root-ca", "ca.key", "")
			return []string{"SigningKeyMissing root-ca"}
		}},
		"token and user data": {change: func(s *saved) []string {
			s.Remove("Secret", s.Pools[0].Token)
			s.Remove("Secret", s.Pools[0].UserData)
			return []string{"TokenMissing " + s.Pools[0].Token, "TokenMissing " + s.Pools[0].UserData}
		}},
		"Machine": {change: func(s *saved) []string {
			s.Remove("Machine", s.All("Machine")[0].GetName())
			return []string{"MachinesMissing hosted-pool-0"}
		}},
		"infrastructure": {change: func(s *saved) []string {
			name := s.All("AWSMachine")[0].GetName()
			s.Remove("AWSMachine", name)
			return []string{"InfrastructureMissing " + name}
		}},
		"whole namespace": {change: func(s *saved) []string {
			s.dropNamespace(s.ControlPlaneNamespace)
			return []string{"ControlPlaneMissing namespaces clusters-hosted", "EtcdDataMissing hosted"}
		}},
		"recorded hash input": {change: func(s *saved) []string {
			s.record(hypershift.Record{HashInputs: []hypershift.Input{{Resource: "configmaps", Namespace: s.ControlPlaneNamespace, Name: "nto-mc-hosted-pool-0"}}})
			s.Remove("ConfigMap", "nto-mc-hosted-pool-0")
			return []string{"HashInputMissing nto-mc-hosted-pool-0"}
		}},
		"core config, with no record": {change: func(s *saved) []string {
			kube.Unannotate(s.HostedCluster(), hypershift.RecordAnnotation)
			s.Remove("ConfigMap", "ignition-config-fips")
			return []string{"HashInputMissing ignition-config-fips", "HashInputsNotChecked hosted"}
		}},
		"optional reference": {change: func(s *saved) []string {
			s.set(s.HostedCluster(), "spec.configuration.ingress.componentRoutes", []any{map[string]any{"servingCertKeyPairSecret": map[string]any{"name": "console"}}})
			return []string{"OptionalReferenceMissing console"}
		}},
		"files that are not JSON": {change: func(s *saved) []string {
			s.files["resources/secrets/namespaces/clusters-hosted/root-ca.json"] = "{"
			s.files["resources/secrets/namespaces/shop/db.json"] = ""
			return []string{"ObjectUnreadable root-ca", "OtherObjectUnreadable db"}
		}},
		"HostedCluster that is not JSON": {change: func(s *saved) []string {
			s.files["resources/hostedclusters.hypershift.openshift.io/namespaces/clusters/hosted.json"] = "null"
			return []string{"ObjectUnreadable hosted"}
		}},
		"only in a version's folder": {change: func(s *saved) []string {
			s.files["resources/secrets/v1-preferredversion/namespaces/clusters/x.json"] = "{}"
			return []string{"VersionedOnly x"}
		}},
	})
}

func TestContent(t *testing.T) {
	data := func(secret, key, value string, want ...string) scenario {
		return scenario{change: func(s *saved) []string { s.setData(secret, key, value); return want }}
	}
	expired, valid := certificate(t, -time.Hour), certificate(t, time.Hour)
	kubeconfig := func(cert string) string {
		return fmt.Sprintf("clusters: [{cluster: {server: 'https://a'}}]\nusers: [{user: {client-certificate-data: %s}}]", base64.StdEncoding.EncodeToString([]byte(cert)))
	}
	const admin = "hosted-admin-kubeconfig"
	runScenarios(t, map[string]scenario{
		"kubeconfig that is no YAML": data(admin, "kubeconfig", "\t{", "KubeconfigInvalid "+admin),
		"kubeconfig with no server":  data(admin, "kubeconfig", "kind: Config", "KubeconfigInvalid "+admin),
		"empty kubeconfig":           data(admin, "kubeconfig", "", "KubeconfigInvalid "+admin),
		"kubeconfig with a bad cert": data(admin, "kubeconfig", kubeconfig("x"), "KubeconfigInvalid "+admin),
		"expired kubeconfig":         data(admin, "kubeconfig", kubeconfig(expired), "CertificateExpired "+admin),
		"expired root CA":            data("root-ca", "ca.crt", expired, "CertificateExpired root-ca", "SigningKeyMissing root-ca"),
		"root CA that is no cert":    data("root-ca", "ca.crt", "hunter2", "CertificateInvalid root-ca", "SigningKeyMissing root-ca"),
		"bundle with one good CA":    data("hosted-ssh-key", "ca.crt", expired+valid),
		"user's chain, leaf expired": data("hosted-ssh-key", "tls.crt", expired+valid, "CertificateExpired hosted-ssh-key"),
		"control plane's own, stale": data("ssh-key", "tls.crt", expired, "CredentialRenewable ssh-key"),
		"trust bundle in a ConfigMap": {change: func(s *saved) []string {
			s.Get("ConfigMap", "hosted-trust-bundle").Object["data"] = map[string]any{"ca-bundle.crt": expired}
			return []string{"CertificateExpired hosted-trust-bundle"}
		}},
	})
}

func TestRisksAndStatus(t *testing.T) {
	phase := func(phase velerov1.BackupPhase, want string) scenario {
		return scenario{change: func(s *saved) []string { s.backup.Status.Phase = phase; return []string{want} }}
	}
	runScenarios(t, map[string]scenario{
		"failed":           phase(velerov1.BackupPhaseFailed, "BackupUnusable"),
		"running":          phase(velerov1.BackupPhaseFinalizing, "BackupUnusable"),
		"partially failed": phase(velerov1.BackupPhasePartiallyFailed, "BackupPartiallyFailed"),
		"expiring": {change: func(s *saved) []string {
			s.backup.Status.Expiration.Time = time.Now().Add(23 * time.Hour)
			return []string{"BackupExpiring"}
		}},
		"rollout, whose old token is gone": {change: func(s *saved) []string {
			s.set(s.Get("NodePool", "hosted-pool-0"), "status.conditions", []any{fixture.Condition("UpdatingConfig", true)})
			s.Remove("Secret", s.Pools[0].Token)
			return []string{"PoolRollingOut hosted-pool-0"}
		}},
		"no hostname": {change: func(s *saved) []string {
			s.set(s.HostedCluster(), "spec.services", []any{map[string]any{"service": "APIServer", "servicePublishingStrategy": map[string]any{"type": "LoadBalancer"}}})
			return []string{"APIHostnameNotFixed hosted"}
		}},
		"one member needs no budget": without("PodDisruptionBudget", "etcd"),
		"no budget":                  {fixture.Options{EtcdMembers: 3}, without("PodDisruptionBudget", "etcd", "EtcdBudgetMissing etcd").change},
		"in mid-restore, a pool's status is read from its hold": {change: func(s *saved) []string {
			pool := s.Get("NodePool", "hosted-pool-0")
			status, _ := json.Marshal(pool.Object["status"])
			delete(pool.Object, "status")
			hold.Place(pool, hold.Options{Now: time.Now(), Status: status})
			hold.Place(s.Get("Secret", s.Pools[0].Token), hold.Options{})
			s.Remove("MachineDeployment", "hosted-pool-0")
			return []string{"TakenDuringRestore hosted", "MachinesMissing hosted-pool-0"}
		}},
	})
}

func TestNeighbours(t *testing.T) {
	build := func() *saved {
		s, other := newSaved(t, fixture.Options{}), newSaved(t, fixture.Options{Name: "other"})
		kube.Unannotate(other.HostedCluster(), hypershift.RecordAnnotation)
		other.dropNamespace(other.ControlPlaneNamespace)
		s.Objects = append(s.Objects, other.Objects...)
		return s
	}
	result := build().check(Options{})
	expect(t, result, "Neighbour other")
	if !result.OK || result.Clusters[1].Verdict != report.OnlyNeighbour {
		t.Errorf("%+v", result)
	}
	expect(t, build().check(Options{Only: "clusters/other"}), "Neighbour other", "NoHostedCluster")

	bare := build()
	bare.backup = nil
	expect(t, bare.check(Options{}), "Neighbour other", "BackupNotChecked", "EtcdNotChecked hosted")

	// This Backup was for both, so the second is a failure and not a neighbour.
	both := build()
	both.backup.Spec.IncludedNamespaces = []string{"clusters"}
	expect(t, both.check(Options{}), "ControlPlaneMissing namespaces clusters-other", "EtcdDataMissing other")
}

func TestABackupWithNoHostedClusterIsNotRestorable(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	s.Objects = s.All("Secret")
	if result := s.check(Options{}); result.OK {
		t.Error("OK")
	} else {
		expect(t, result, "NoHostedCluster")
	}
}

func TestGraphShowsReasonsAndGaps(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	s.Remove("Secret", "hosted-ssh-key")
	var out bytes.Buffer
	page := report.NewPage(report.Style{})
	page.Report(s.check(Options{Graph: true}))
	s.must(page.Print(&out))
	for _, want := range []string{
		"├── Secret clusters/hosted-ssh-key  (needs: spec.sshKey)  MISSING",
		"│   ├── ConfigMap clusters/hosted-pool-0-config  (includes: spec.config[0])",
		"── awsmachines clusters-hosted/" + s.All("AWSMachine")[0].GetName() + "  (includes: spec.infrastructureRef)",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

// Whatever stands where an object's fields should be, check gives a report.
func TestFieldsOfTheWrongTypeDoNotCrash(t *testing.T) {
	for _, field := range []string{"spec", "status", "data", "metadata.annotations", "metadata.labels", "metadata.deletionTimestamp", "metadata.managedFields"} {
		for _, value := range []any{nil, "text", int64(1), []any{nil}, map[string]any{"a": nil}} {
			s := newSaved(t, fixture.Options{Platform: fixture.Agent})
			s.Objects = slices.DeleteFunc(s.Objects, func(obj *unstructured.Unstructured) bool { s.set(obj, field, value); return false })
			if result := s.check(Options{Graph: true, Deep: true}); len(result.Clusters) != 1 {
				t.Errorf("%s = %v: %+v", field, value, result)
			}
		}
	}
}
