//go:build linux

// Package node runs a real one-node Kubernetes for tests: kubelet, containerd,
// runc, kube-proxy, CoreDNS, the scheduler and every controller, with Velero and
// its node agent as Pods, and the plugin from the image that `make image` builds.
// Nothing is pulled. The test program itself runs inside the node's namespaces,
// so it reaches Pods and volumes directly, and can reach nothing else.
//
// Modelled are HyperShift's operators, OpenShift's admission of Pods, and the CSI
// driver, for which a volume is a folder and a snapshot a copy.
//
//	func TestMain(m *testing.M) { node.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		n := node.Get(t)
//		hosted := n.NewHosted(t, fixture.Options{}, true)
//		hosted.Start(t)
//	}
//
// It needs root and cgroup v1. Without them Get skips, unless E2E_NEEDS_NODE is 1.
package node

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// The node's name and networks. They exist only in its own network namespace.
const (
	Name, Address              = "node", "10.200.0.1"
	podNetwork, serviceNetwork = "10.201.0.0/16", "10.96.0.0/16"
)

// Node is the management cluster, and its Velero.
type Node struct {
	*cluster.Velero
	Storage *Storage

	programs, kubeconfig string
}

// running is nil outside the node.
var running *Node

// Get returns the node that Main has started.
func Get(t *testing.T) *Node {
	t.Helper()
	if running != nil {
		return running
	}
	if os.Getenv("E2E_NEEDS_NODE") == "1" {
		t.Fatalf("the real node cannot run here: %s", whyNot())
	}
	t.Skipf("the real node cannot run here: %s", whyNot())
	return nil
}

// Main is the body of TestMain.
func Main(m *testing.M) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var code int
	err := cluster.Run(ctx, func(t cluster.T) {
		switch dir := os.Getenv(insideVariable); {
		case dir != "":
			running = start(t, dir)
			code = cluster.RunTests(m)
		case whyNot() != "":
			fmt.Println("SKIP: the real node cannot run here: " + whyNot())
			code = m.Run()
		default:
			dir = cluster.TempDir(t)
			installPrograms(t)
			writeImages(t, filepath.Join(dir, "images"))
			code = runIsolated(t, dir)
		}
	})
	stop()
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func start(t cluster.T, dir string) *Node {
	coverMachine(t, dir)
	// What a killed test leaves then goes with the node's folder.
	cluster.Must(t, os.Setenv("TMPDIR", dir))
	cluster.Timeout *= 2 // the tests take turns at one Velero and one node agent
	n := &Node{programs: installPrograms(t)}
	n.startNetwork(t)
	n.startContainerd(t, filepath.Join(dir, "images"))
	api := cluster.StartAPIServer(t, cluster.APIOptions{NodeAddress: Address, RealClusterAPI: true})
	n.startKubernetes(t, api)
	n.Velero = api.VeleroInPods(t, cluster.StartStoreAt(t, Address+":8333"))
	startAdmission(t, api)
	n.startStorage(t)
	n.installVelero(t)
	return n
}

// installVelero does as docs/install.md says.
func (n *Node) installVelero(t cluster.T) {
	n.CLI(t, "install", "--image", veleroImage, "--provider", "aws", "--plugins", awsPluginImage, "--features", "EnableCSI", "--use-node-agent",
		"--bucket", n.Store.Bucket, "--secret-file", writeFile(t, "/run/credentials", string(n.Store.Credentials())), "--use-volume-snapshots=false",
		"--backup-location-config", "region="+n.Store.Region+",s3ForcePathStyle=true,checksumAlgorithm=,s3Url="+n.Store.URL,
		"--node-agent-configmap", n.nodeAgentConfig(t))
	// The tests would spend most of their time between Velero's polls, and in its queue.
	const addFlag = `{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": %q}`
	n.Kubectl(t, "patch", "-n", n.Namespace, "deployment/velero", "--type=json", "-p",
		fmt.Sprintf("["+addFlag+", "+addFlag+"]", "--item-operation-sync-frequency=2s", "--concurrent-backups=4"))
	n.CLI(t, "plugin", "add", productName+":"+productTag, "--confirm")
	n.AwaitVelero(t)
}

// nodeAgentConfig lets the node agent move several volumes at once.
func (n *Node) nodeAgentConfig(t cluster.T) string {
	n.CreateNamespace(t, n.Namespace)
	n.Kubectl(t, "create", "-n", n.Namespace, "configmap", "node-agent", `--from-literal=config={"loadConcurrency": {"globalConfig": 3}}`)
	return "node-agent"
}

// AwaitVelero waits until one server runs, with the plugin, and its node agent.
func (n *Node) AwaitVelero(t cluster.T) {
	t.Helper()
	for _, workload := range []string{"deployment/velero", "daemonset/node-agent"} {
		n.Kubectl(t, "rollout", "status", "-n", n.Namespace, workload, "--timeout", cluster.Timeout.String())
	}
	cluster.Eventually(t, func() error {
		if servers := n.Pods(t, n.Namespace, "deploy", "velero"); len(servers) != 1 {
			return fmt.Errorf("Velero has %d Pods", len(servers))
		}
		out, err := n.Command(t, cluster.VeleroBinary(t, n.Version), "plugin", "get").CombinedOutput()
		if !strings.Contains(string(out), "hcp-dr") {
			return errors.Join(fmt.Errorf("Velero does not list the plugin: %s", out), err)
		}
		return nil
	})
}

// Signal sends a signal to the node's processes with this command line, such as "/velero server".
func (n *Node) Signal(t cluster.T, signal syscall.Signal, command string) {
	t.Helper()
	found := false
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.HasPrefix(strings.ReplaceAll(string(line), "\x00", " "), command) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			found = syscall.Kill(pid, signal) == nil || found
		}
	}
	if !found {
		t.Fatalf("no process runs %q", command)
	}
}

// Kubectl runs kubectl, which must succeed, and returns its output.
func (n *Node) Kubectl(t cluster.T, args ...string) string {
	t.Helper()
	return run(t, n.command("kubectl", args...))
}

// Pods lists a namespace's Pods with a label.
func (n *Node) Pods(t cluster.T, namespace, label, value string) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	cluster.Must(t, n.Client.List(t.Context(), &pods, client.InNamespace(namespace), client.MatchingLabels{label: value}))
	return pods.Items
}

// PathWithPrograms returns a PATH that has velero, hcpdr, kubectl, etcd and kube-apiserver.
func (n *Node) PathWithPrograms(t cluster.T) string {
	dir := cluster.TempDir(t)
	cluster.Must(t, os.Symlink(cluster.Plugin(t), filepath.Join(dir, "hcpdr")))
	return strings.Join([]string{
		dir, filepath.Dir(cluster.VeleroBinary(t, n.Version)), cluster.EtcdPrograms(t, "3.6"), filepath.Join(n.programs, "conda/bin"), os.Getenv("PATH"),
	}, ":")
}

// describe logs what helps to understand a failure in a namespace.
func (n *Node) describe(t cluster.T, namespace string) {
	for _, args := range []string{
		"get pods,pvc -n " + namespace, "get events --field-selector type=Warning -n " + namespace,
		"logs -l app=etcd --all-containers --prefix --ignore-errors --tail 6 -n " + namespace,
		"get pods,datauploads,datadownloads,podvolumerestores -n " + n.Namespace,
	} {
		out, _ := n.command("kubectl", strings.Fields(args)...).CombinedOutput()
		t.Logf("kubectl %s\n%s", args, out)
	}
}
