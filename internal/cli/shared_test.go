package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/version"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// connected parses flags beside a kubeconfig whose servers are never dialled.
func connected(t *testing.T, flags string) (*connection, *destination, *cobra.Command) {
	t.Setenv("HOME", t.TempDir())
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	c, to, cmd := &connection{}, &destination{}, &cobra.Command{}
	c.bind(cmd, "")
	to.bind(cmd)
	cmd.SetContext(t.Context())
	err := os.WriteFile(kubeconfig, []byte(`{"current-context": "here",
		"clusters": [{"name": "a", "cluster": {"server": "https://source.invalid"}}, {"name": "b", "cluster": {"server": "https://target.invalid"}}],
		"users": [{"name": "u", "user": {"token": "from-the-file"}}],
		"contexts": [{"name": "here", "context": {"cluster": "a", "user": "u"}}, {"name": "in-eu", "context": {"cluster": "a", "user": "u", "namespace": "eu"}},
			{"name": "there", "context": {"cluster": "b", "user": "u"}}]}`), 0o600)
	if err := errors.Join(err, cmd.ParseFlags(append(strings.Fields(flags), "--kubeconfig", kubeconfig))); err != nil {
		t.Fatal(err)
	}
	return c, to, cmd
}

func TestResolveCluster(t *testing.T) {
	at := func(namespace, name string) *fixture.Cluster {
		return fixture.New(fixture.Options{Namespace: namespace, Name: name})
	}
	api := fakeapi.New(t, at("clusters", "prod").HostedCluster(), at("eu", "web").HostedCluster(), at("us", "web").HostedCluster())
	for _, tc := range []struct{ line, cluster, velero, err string }{
		{line: "prod", cluster: "clusters/prod"},
		{line: "web -n us", cluster: "us/web"},
		{line: "web --context in-eu", cluster: "eu/web"},
		{line: "us/web -n us", cluster: "us/web"},
		{line: "us/web -n openshift-adp", cluster: "us/web", velero: "openshift-adp"},
		{line: "prod -n us", cluster: "us/prod", err: "did you mean clusters/prod?"},
		{line: "prdo", cluster: "default/prdo", err: "did you mean clusters/prod?"},
		{line: "web", cluster: "/", err: "could be eu/web or us/web"},
		{line: "a/b/c", cluster: "/", err: "not the NAME or NAMESPACE/NAME"},
	} {
		arg, flags, _ := strings.Cut(tc.line, " ")
		c, _, cmd := connected(t, flags)
		c.client = api.Client
		id, err := c.resolveCluster(cmd, arg)
		if id.Namespace+"/"+id.Name != tc.cluster || c.velero.Namespace != tc.velero || (err == nil) != (tc.err == "") || err != nil && !strings.Contains(err.Error(), tc.err) ||
			errors.Is(err, hypershift.ErrUnknownCluster) != strings.HasPrefix(tc.err, "did") {
			t.Errorf("%s: %s, Velero in %q, %v", tc.line, id, c.velero.Namespace, err)
		}
	}
}

func TestTheTargetGetsNoneOfTheSourcesFlags(t *testing.T) {
	t.Setenv("VELERO_NAMESPACE", "of-the-source")
	c, to, cmd := connected(t, "--to-context there --token typed --insecure-skip-tls-verify --server https://other.invalid")
	target, err := to.open(cmd, c)
	if err := errors.Join(err, c.open()); err != nil {
		t.Fatal(err)
	}
	if got := target.client.Config; got.Host != "https://target.invalid" || got.BearerToken != "from-the-file" || got.Insecure || target.velero.Namespace != "" {
		t.Errorf("the target is %v, with Velero in %q", got, target.velero.Namespace)
	}
	if !c.client.Config.Insecure || c.velero.InsecureTLS {
		t.Error("--insecure-skip-tls-verify is not for the API server alone")
	}
}

func TestOnlyAYesChangesAnything(t *testing.T) {
	for _, tc := range []struct {
		consent
		want bool
		err  error
	}{{consent{}, false, errNobodyToAsk}, {consent{yes: true}, true, nil}, {consent{yes: true, dryRun: true}, false, nil}} {
		cmd := &cobra.Command{}
		cmd.SetIn(strings.NewReader("yes\n")) // a pipe is no person
		cmd.SetErr(io.Discard)
		if got, err := tc.confirm(cmd, "Go?"); got != tc.want || !errors.Is(err, tc.err) {
			t.Errorf("%+v: %v, %v", tc.consent, got, err)
		}
	}
	for answer, want := range map[string]bool{"y\n": true, " YES \r\n": true, "\n": false, "no\n": false, "yes please\n": false, "y": false} {
		if err := askYesOrNo(strings.NewReader(answer), io.Discard, "Go?"); (err == nil) != want {
			t.Errorf("%q: %v", answer, err)
		}
	}
}

func TestVersionFlag(t *testing.T) {
	if code, out, _ := run(nil, "--version"); code != 0 || out != version.String()+"\n" {
		t.Errorf("exit %d: %q", code, out)
	}
}

func TestTheShortName(t *testing.T) {
	defer func(called string) { os.Args[0] = called }(os.Args[0])
	for called, want := range map[string]string{
		"/usr/bin/hcpdr": "hcpdr", "/hcpdr/renamed": "velero-plugin-for-hypershift",
		"/usr/bin/kubectl-hcpdr": "kubectl hcpdr", "oc-hcpdr": "oc hcpdr",
	} {
		if os.Args[0] = called; report.Program() != want {
			t.Errorf("called as %s, it is %s", called, report.Program())
		}
	}
}

func TestOnlyTheClustersNameConfirmsItsRemoval(t *testing.T) {
	for answer, want := range map[string]bool{"prod\n": true, " clusters/prod\r\n": true, "y\n": false, "yes\n": false, "stage\n": false, "prod": false} {
		if err := askYesOrNo(strings.NewReader(answer), io.Discard, "Go?", "prod", "clusters/prod"); (err == nil) != want {
			t.Errorf("%q: %v", answer, err)
		}
	}
}
