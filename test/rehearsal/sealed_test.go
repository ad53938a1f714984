//go:build e2e

package rehearsal

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
)

// listener stands for one server of the guest, and counts who dials it.
type listener struct {
	port  int
	calls atomic.Int64
}

func listen(t *testing.T) *listener {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	cluster.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	l := &listener{port: socket.Addr().(*net.TCPAddr).Port}
	go func() {
		for {
			conn, err := socket.Accept()
			if err != nil {
				return
			}
			l.calls.Add(1)
			conn.Close()
		}
	}()
	return l
}

func (l *listener) url() *string { return new(fmt.Sprintf("https://127.0.0.1:%d/", l.port)) }

// addCallers gives the guest one of each thing that an API server calls. Every
// address in its data is that of a listener of this test.
func addCallers(t cluster.T, api *cluster.APIServer, to map[string]*listener) {
	widgets := guest.CRD("example.com", "Widget", "widgets", "v1", "v2")
	widgets.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
		ConversionReviewVersions: []string{"v1"}, ClientConfig: &apiextensionsv1.WebhookClientConfig{URL: to["conversion"].url()},
	}}
	api.Create(t, widgets)
	cluster.Eventually(t, func() error {
		return api.Client.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": "a"}}})
	})
	rules := []admissionv1.RuleWithOperations{{Operations: []admissionv1.OperationType{admissionv1.Create}, Rule: admissionv1.Rule{
		APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"},
	}}}
	named, none, ignore := metav1.ObjectMeta{Name: "hook"}, new(admissionv1.SideEffectClassNone), new(admissionv1.Ignore)
	api.Create(t,
		&admissionv1.MutatingWebhookConfiguration{ObjectMeta: named, Webhooks: []admissionv1.MutatingWebhook{{
			Name: "hook.example.com", Rules: rules, SideEffects: none, FailurePolicy: ignore, AdmissionReviewVersions: []string{"v1"},
			ClientConfig: admissionv1.WebhookClientConfig{URL: to["mutating"].url()},
		}}},
		&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: named, Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "hook.example.com", Rules: rules, SideEffects: none, FailurePolicy: ignore, AdmissionReviewVersions: []string{"v1"},
			ClientConfig: admissionv1.WebhookClientConfig{URL: to["validating"].url()},
		}}},
		&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: guest.Namespace, Name: "routes"}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "127.0.0.1"}},
		&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": map[string]any{"name": "v1.route.openshift.io"},
			"spec": map[string]any{
				"group": "route.openshift.io", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10, "insecureSkipTLSVerify": true,
				"service": map[string]any{"namespace": guest.Namespace, "name": "routes", "port": to["aggregated"].port},
			},
		}})
}

func TestARehearsalIsSealedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	listeners := map[string]*listener{"mutating": listen(t), "validating": listen(t), "conversion": listen(t), "aggregated": listen(t)}
	hosted := newHosted(t, 1)
	var data []byte
	cluster.Must(t, cluster.Run(t.Context(), func(t cluster.T) {
		api := guest.Start(t, hosted)
		addCallers(t, api, listeners)
		data = api.EtcdSnapshot(t)
	}))
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	cluster.Must(t, hosted.Apply(t.Context(), v.Client))
	backup := v.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	// A backup of objects only is not restorable, but boots on data that is given.
	sh := newShell(t)
	sh.stdin = backup.Tarball(t)
	rehearse := words("rehearse - -o json --snapshot", writeFile(t, filepath.Join(t.TempDir(), "snapshot.db"), data, 0o600))
	for _, l := range listeners {
		l.calls.Store(0)
	}

	sealed, stop := sh.start(rehearse)
	provoke(t, sealed.Rehearsal.Kubeconfig)
	expectPrivate(t, sh, sealed.Rehearsal.Kubeconfig)
	if code := stop(os.Interrupt); code != 1 {
		t.Errorf("exit %d after Ctrl-C, want the report's", code)
	}
	cluster.Must(t, sh.leftovers())
	for name, l := range listeners {
		if calls := l.calls.Load(); calls > 0 {
			t.Errorf("the %s server was dialled %d times", name, calls)
		}
	}
	if got := sealed.Rehearsal.NotServed; !slices.Equal(got, []string{"route.openshift.io/v1", "widgets.example.com"}) {
		t.Errorf("not served: %v", got)
	}

	// The control: the same, on a kube-apiserver that drops the sealing flags.
	unsealing := writeFile(t, filepath.Join(t.TempDir(), "kube-apiserver"), fmt.Appendf(nil, `#!/bin/sh
for flag; do shift; case $flag in --egress-selector-config-file=*|--disable-admission-plugins=*) ;; *) set -- "$@" "$flag";; esac; done
exec %q "$@"
`, filepath.Join(cluster.KubernetesDir(t), "kube-apiserver")), 0o700)
	unsealed, stop := sh.start(append(rehearse, "--kube-apiserver", unsealing))
	for name, l := range listeners {
		cluster.Eventually(t, func() error {
			if provoke(t, unsealed.Rehearsal.Kubeconfig); l.calls.Load() == 0 {
				return fmt.Errorf("even unsealed, the %s server is not dialled", name)
			}
			return nil
		})
		t.Logf("unsealed, the %s server was dialled %d times", name, l.calls.Load())
	}
	stop(syscall.SIGKILL)
	cluster.Eventually(t, sh.leftovers)
}

// start returns once a rehearsal with no command is up.
func (s shell) start(args []string) (up record, stop func(os.Signal) (code int)) {
	cmd := s.command(args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	cluster.Must(s.t, err)
	cluster.Must(s.t, cmd.Start())
	var out output
	if err := json.NewDecoder(stdout).Decode(&out); err != nil || out.Clusters[0].Rehearsal.Kubeconfig == "" {
		s.t.Fatalf("%v, %v: %+v\n%s", err, cmd.Wait(), out, &stderr)
	}
	return out.Clusters[0], func(signal os.Signal) int {
		cluster.Must(s.t, cmd.Process.Signal(signal))
		_ = cmd.Wait()
		return cmd.ProcessState.ExitCode()
	}
}

// provoke makes the requests for which an API server calls the guest's servers.
func provoke(t *testing.T, kubeconfig string) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	cluster.Must(t, err)
	api, err := client.New(config, client.Options{})
	cluster.Must(t, err)
	written := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: guest.Namespace, GenerateName: "written-"}}
	cluster.Must(t, api.Create(t.Context(), written))
	cluster.Must(t, api.Get(t.Context(), client.ObjectKeyFromObject(written), written))
	for path, served := range map[string]bool{"/apis/example.com/v1/widgets/a": true, "/apis/example.com/v2/widgets/a": false, "/apis/route.openshift.io/v1/routes": false} {
		if _, err := get(t.Context(), kubeconfig, path); (err == nil) != served {
			t.Errorf("%s: %v", path, err)
		}
	}
}

// expectPrivate sees that another user of the machine could read nothing.
func expectPrivate(t *testing.T, sh shell, kubeconfig string) {
	if info, err := os.Stat(filepath.Dir(kubeconfig)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder is %v: %v", info, err)
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	cluster.Must(t, err)
	anonymous, err := rest.HTTPClientFor(rest.AnonymousClientConfig(config))
	cluster.Must(t, err)
	response, err := anonymous.Get(config.Host + secretPath)
	cluster.Must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusUnauthorized {
		t.Errorf("without the token: %s", response.Status)
	}
	if runtime.GOOS != "linux" {
		return
	}
	// 0100007F is 127.0.0.1. etcd has no port at all.
	if ports := listening(t, sh.processes()); len(sh.processes()) != 2 || len(ports) != 1 || !strings.HasPrefix(ports[0], "0100007F:") {
		t.Errorf("processes %v listen on %v", sh.processes(), ports)
	}
}

// listening returns the TCP addresses on which the processes listen.
func listening(t *testing.T, processes []string) (addresses []string) {
	sockets := map[string]bool{}
	for _, process := range processes {
		files, err := filepath.Glob(process + "/fd/*")
		cluster.Must(t, err)
		for _, file := range files {
			target, _ := os.Readlink(file)
			sockets[target] = true
		}
	}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			const local, state, inode, listen = 1, 3, 9, "0A"
			if fields := strings.Fields(line); fields[state] == listen && sockets["socket:["+fields[inode]+"]"] {
				addresses = append(addresses, fields[local])
			}
		}
	}
	return addresses
}
