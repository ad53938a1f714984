//go:build linux

package node

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// installPrograms returns a folder with a node's programs: conda-forge's under
// conda, and Debian's under usr.
func installPrograms(t cluster.T) string {
	return cluster.Installed(t, "node-programs", cluster.UnpackDebs+`
micromamba create -y -q -p "$PWD/conda" --override-channels -c conda-forge \
	kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 runc coredns
unpack containerd containernetworking-plugins busybox-static iptables \
	libip4tc2 libip6tc2 libxtables12 libmnl0 libnetfilter-conntrack3 libnfnetlink0 libnftnl11
for name in iptables ip6tables; do
	for verb in "" -save -restore; do ln -sf xtables-nft-multi usr/sbin/$name$verb; done
done
ln -s "$(find "$PWD" -type f -path '*bin/busybox')" usr/sbin/ip
ln -s "$(dirname "$PWD"/usr/lib/*/xtables)" libraries`)
}

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  # Without CAP_SYS_RESOURCE, no score below our own may be asked for.
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = %q
    conf_dir = "/run/cni-config"
`

// Pods get a route to the node's own networks, and no other.
const cniConfig = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {
	"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": "` + podNetwork + `", "routes": [{"dst": "10.0.0.0/8"}]}}]}`

// The kubelet asks nobody who they are, as only the tests can reach it.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [` + Address + `]
clusterDomain: cluster.local
protectKernelDefaults: true
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
volumePluginDir: /run/flex
`

// etcd's peers check each other by reverse lookup. Nothing is forwarded.
const corednsConfig = `.:53 {
  bind ` + Address + `
  kubernetes cluster.local in-addr.arpa {
    kubeconfig %s local
    ttl 1
  }
}
`

// command returns one of the node's programs, with an environment that finds the others.
func (n *Node) command(program string, args ...string) *exec.Cmd {
	in := func(path string) string { return filepath.Join(n.programs, path) }
	cmd := exec.Command("/usr/bin/env", append([]string{program}, args...)...)
	cmd.Env = []string{
		"PATH=" + strings.Join([]string{in("usr/sbin"), in("usr/bin"), in("conda/bin"), "/usr/sbin", "/usr/bin"}, ":"),
		"LD_LIBRARY_PATH=" + in("libraries"), "XTABLES_LIBDIR=" + in("libraries/xtables"), "HOME=/run", "KUBECONFIG=" + n.kubeconfig,
	}
	return cmd
}

func (n *Node) startProgram(t cluster.T, program string, args ...string) {
	cluster.StartServer(t, n.command(program, args...), filepath.Join("/var/log", filepath.Base(program)+".log"))
}

// startNetwork gives the node its address on a bridge with no port. There is no default route.
func (n *Node) startNetwork(t cluster.T) {
	for _, args := range []string{
		"link set lo up", "link add node0 type bridge", "addr add " + Address + "/24 dev node0", "link set node0 up",
		"route add " + serviceNetwork + " dev node0",
	} {
		run(t, n.command("ip", strings.Fields(args)...))
	}
	cluster.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
}

func (n *Node) startContainerd(t cluster.T, images string) {
	writeFile(t, "/run/cni-config/pods.conflist", cniConfig)
	config := fmt.Sprintf(containerdConfig, standInsImage, filepath.Join(n.programs, "usr/lib/cni"))
	n.startProgram(t, "containerd", "--config", writeFile(t, "/run/containerd.toml", config))
	cluster.Eventually(t, func() error { return n.command("ctr", "version").Run() })
	archives, _ := filepath.Glob(filepath.Join(images, "*.tar"))
	for _, path := range archives {
		run(t, n.command("ctr", "-n", "k8s.io", "images", "import", "--base-name", productName, path))
	}
}

func (n *Node) startKubernetes(t cluster.T, api *cluster.APIServer) {
	n.kubeconfig = api.Kubeconfig
	connect := "--kubeconfig=" + api.Kubeconfig
	n.startProgram(t, "kube-controller-manager", connect, "--leader-elect=false", "--secure-port=0", "--use-service-account-credentials",
		"--root-ca-file="+writeFile(t, "/run/ca.crt", string(api.Config.CAData)), "--node-monitor-grace-period=10m", "--flex-volume-plugin-dir=/run/flex")
	n.startProgram(t, "kube-scheduler", connect, "--leader-elect=false", "--secure-port=0")
	n.startProgram(t, "kubelet", connect, "--config", writeFile(t, "/run/kubelet.yaml", kubeletConfig), "--node-ip", Address, "--housekeeping-interval=60s")
	// With any other number of connections, it would write a setting of the whole machine.
	n.startProgram(t, "kube-proxy", connect, "--cluster-cidr", podNetwork, "--conntrack-max-per-core=0", "--oom-score-adj=0", "--iptables-localhost-nodeports=false")
	n.startProgram(t, "coredns", "-conf", writeFile(t, "/run/Corefile", fmt.Sprintf(corednsConfig, api.Kubeconfig)))

	cluster.Eventually(t, func() error { return n.command("kubectl", "wait", "--for=condition=Ready", "node/"+Name).Run() })
	// etcd's members must be on different hosts and zones. A Node with neither label takes all three.
	n.Kubectl(t, "label", "node", Name, corev1.LabelHostname+"-")
}
