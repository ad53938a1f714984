package check

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var (
	identitySigners  = []string{"root-ca", "cluster-signer-ca", "sa-signing-key"}
	rotatableSigners = []string{"konnectivity-signer", "etcd-signer", "system-admin-signer"}
	otherSigners     = append([]string{"ignition-server-ca-cert", "kube-apiserver-to-kubelet-signer"}, rotatableSigners...)
	allSigners       = slices.Concat(identitySigners, otherSigners)
)

func withSigners(t *testing.T) *saved {
	s := newSaved(t, fixture.Options{})
	s.AddSigners()
	return s
}

func (s *saved) view() *hosted.View {
	source, err := catalog.Local(catalog.Stdin, bytes.NewReader(s.tarball()))
	s.must(err)
	inv, err := source.Open(s.t.Context(), false)
	s.must(err)
	return inv.View(inv.Clusters()[0], "nightly")
}

func (s *saved) data(secret string) map[string]any {
	data, _ := s.Get("Secret", secret).Object["data"].(map[string]any)
	return data
}

func TestEachSignerMustBeThereAndAbleToSign(t *testing.T) {
	other := withSigners(t)
	for _, name := range allSigners {
		signer, _ := hosted.SignerNamed(name)
		for damage, change := range map[string]func(*saved){
			"absent":      func(s *saved) { s.Remove("Secret", name) },
			"no data":     func(s *saved) { delete(s.Get("Secret", name).Object, "data") },
			"garbage":     func(s *saved) { s.setData(name, signer.Private, "hunter2") },
			"another key": func(s *saved) { s.data(name)[signer.Private] = other.data(name)[signer.Private] },
			"no public":   func(s *saved) { s.setData(name, signer.Public, "") },
		} {
			t.Run(name+", "+damage, func(t *testing.T) {
				s := withSigners(t)
				change(s)
				expect(t, s.check(Options{}), "SigningKeyMissing "+name)
			})
		}
	}
}

func TestASoundClusterMayLackASigner(t *testing.T) {
	for name, change := range map[string]func(*saved){
		"it lacks none": func(*saved) {},
		"it has yet to make one": func(s *saved) {
			s.Remove("Secret", "konnectivity-signer")
			s.Remove("Secret", "konnectivity-server")
		},
		"no ignition server": func(s *saved) {
			kube.Annotate(s.HostedCluster(), hypershift.Group+"/disable-ignition-server", "")
			s.Remove("Secret", "ignition-server-ca-cert")
		},
		"someone else issues its certificates": func(s *saved) {
			kube.Annotate(s.HostedCluster(), hypershift.Group+"/disable-pki-reconciliation", "")
			s.setData("root-ca", "ca.key", "")
			for _, name := range otherSigners {
				s.Remove("Secret", name)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := withSigners(t)
			change(s)
			expect(t, s.check(Options{}))
		})
	}
}

func TestNodesShowThatThereWasAnIgnitionCA(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	s.Remove("Secret", "ignition-server-ca-cert")
	expect(t, s.check(Options{}), "SigningKeyMissing ignition-server-ca-cert")
}

func TestARestoreMustBringEachSignerThatItsBackupHas(t *testing.T) {
	s := withSigners(t)
	expected := s.view().Expectations()
	s.Remove("Secret", "konnectivity-signer")
	s.Remove("Secret", "konnectivity-server")
	restored := s.view()
	restored.Expected = expected
	if f := restored.MissingObjects(); len(f) != 1 || f[0].Code != report.SigningKeyMissing {
		t.Errorf("got %v", f)
	}
}

func TestOnlyIdentitySignersSayThatAClusterWasMadeAgain(t *testing.T) {
	s, other := withSigners(t), withSigners(t)
	was := s.view()
	replace := func(names ...string) *hosted.View {
		for _, name := range names {
			maps.Copy(s.data(name), other.data(name))
		}
		return s.view()
	}
	is := replace(rotatableSigners...)
	for id, digest := range was.Expectations() {
		if f := hosted.OtherContent(id, digest, is.Content(id).Digest); f != nil {
			t.Errorf("a rotation stops a restore: %v", f)
		}
	}
	f := hosted.SameCluster(was, replace(append([]string{"root-ca"}, otherSigners...)...))
	if len(f) != 1+len(otherSigners) || slices.ContainsFunc(f, func(f report.Finding) bool { return f.Code != report.KeyChanged }) {
		t.Errorf("want each key named as changed, got %v", f)
	}
	if f := hosted.OtherCluster(was, replace("sa-signing-key")); len(f) > 0 {
		t.Errorf("a cluster with the same UID is the same cluster, got %v", f)
	}
	s.HostedCluster().SetUID("made-again")
	if f := hosted.SameCluster(was, replace()); len(f) != 1 || f[0].Code != report.OtherCluster {
		t.Errorf("want another cluster, got %v", f)
	}
}
