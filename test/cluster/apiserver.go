package cluster

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// APIOptions varies an API server. The zero value has every CRD.
type APIOptions struct {
	// NoHyperShift leaves only Velero's and the snapshot CRDs.
	NoHyperShift bool
	// Unprepared leaves out the Deployment hypershift/operator and the fixture's
	// StorageClass, which check --target looks for.
	Unprepared bool
	// WithoutCRDs names CRDs to leave out, as plural.group.
	WithoutCRDs []string
	// ClusterAPIVersion is the one version served for cluster.x-k8s.io:
	// v1beta1, the default, or v1beta2.
	ClusterAPIVersion string
	// RealClusterAPI installs Cluster API's own CRDs, which store v1beta2 and
	// convert from v1beta1, so that its controllers can run. ClusterAPIVersion
	// then does not apply.
	RealClusterAPI bool
	// NoCRDs gives a bare API server, such as a hosted cluster's own.
	NoCRDs bool
	// NodeAddress is that of package node's real node, whose Pods and controllers
	// this API server is to serve. It then listens on every address.
	NodeAddress string
	// Etcd is the flags that lead to an etcd 3.5 or newer, in place of one of its own.
	// kube-controller-manager then runs too, as it does for a hosted cluster.
	Etcd []string
	// Flags are added to kube-apiserver's.
	Flags []string
}

// APIServer is a real kube-apiserver on an etcd of its own. Except on package
// node's node, and with APIOptions.Etcd, no controller runs: nothing is garbage-collected, bound or scheduled, and a namespace
// never finishes deleting.
type APIServer struct {
	// Client, Config and the file Kubeconfig are an administrator's.
	Client     client.WithWatch
	Config     *rest.Config
	Kubeconfig string
	// EtcdURL is etcd's client endpoint, which needs no credentials.
	EtcdURL string

	dir  string
	opts APIOptions

	mu         sync.Mutex
	veleroCRDs string
}

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
  - {level: None, users: ["system:apiserver"]}
  - {level: Metadata}
`

// StartAPIServer starts an API server for t alone. That takes several seconds
// of CPU, so prefer Source and Target.
func StartAPIServer(t T, opts APIOptions) *APIServer {
	t.Helper()
	ctrllog.SetLogger(logr.Discard())
	bin := kubernetesDir(t)
	a := &APIServer{dir: TempDir(t), opts: opts}
	write := func(name string, content []byte) string {
		Must(t, os.WriteFile(filepath.Join(a.dir, name), content, 0o600))
		return filepath.Join(a.dir, name)
	}
	loopback := []string{"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"}
	etcd, names, flags := filepath.Join(bin, "etcd"), []net.IP(nil), append(loopback,
		// conda-forge's etcd 3.4 lacks the progress reports that the watch cache needs.
		"--watch-cache=false",
		// Both rely on a controller: to make service accounts, and to remove finalizers.
		"--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection",
	)
	if opts.NodeAddress != "" {
		etcd, names = filepath.Join(EtcdPrograms(t, "3.6"), "etcd"), []net.IP{net.IPv4(10, 96, 0, 1)}
		flags = []string{
			"--advertise-address=" + opts.NodeAddress, "--allow-privileged", "--kubelet-preferred-address-types=InternalIP",
			"--enable-admission-plugins=OwnerReferencesPermissionEnforcement", // as on OpenShift
		}
	}
	if opts.Etcd != nil {
		flags = slices.Concat(loopback, opts.Etcd)
	} else {
		a.startEtcd(t, etcd)
		flags = append(flags, "--etcd-servers="+a.EtcdURL)
	}

	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", names, nil)
	Must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	Must(t, err)
	token := rand.Text()
	address := freeAddresses(t, 1)[0]
	_, port, _ := net.SplitHostPort(address)
	cmd := exec.Command(filepath.Join(bin, "kube-apiserver"), slices.Concat(flags, []string{
		"--secure-port=" + port,
		"--tls-cert-file=" + write("tls.crt", certificate), "--tls-private-key-file=" + write("tls.key", key),
		"--token-auth-file=" + write("tokens.csv", []byte(token+",admin,admin,system:masters\n")),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://" + address,
		"--service-account-key-file=" + write("sa.key", signingKey),
		"--service-account-signing-key-file=" + filepath.Join(a.dir, "sa.key"),
		"--service-cluster-ip-range=10.96.0.0/16",
		"--audit-policy-file=" + write("audit.yaml", []byte(auditPolicy)),
		"--audit-log-path=" + a.auditLog(), "--audit-log-maxsize=100000",
	}, opts.Flags)...)
	cmd.Env = environment("GOGC=300")
	server := startProcess(t, cmd, filepath.Join(a.dir, "kube-apiserver.log"))

	a.Config = &rest.Config{
		Host: "https://" + address, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS: -1, UserAgent: "e2e", WarningHandler: rest.NoWarnings{},
	}
	a.Kubeconfig = WriteKubeconfig(t, a.Config)
	httpClient, err := rest.HTTPClientFor(a.Config)
	Must(t, err)
	server.await(t, func() error { return answers(httpClient, a.Config.Host+"/readyz") })

	types := runtime.NewScheme()
	Must(t, errors.Join(scheme.AddToScheme(types), apiextensionsv1.AddToScheme(types),
		velerov1.AddToScheme(types), velerov2alpha1.AddToScheme(types), snapshotv1.AddToScheme(types)))
	a.Client, err = client.NewWithWatch(a.Config, client.Options{Scheme: types})
	Must(t, err)
	if opts.Etcd != nil {
		controllers := exec.Command(filepath.Join(bin, "kube-controller-manager"), "--kubeconfig="+a.Kubeconfig, "--leader-elect=false", "--secure-port=0",
			"--kube-api-qps=500", "--kube-api-burst=500", "--pvclaimbinder-sync-period=1s", "--flex-volume-plugin-dir="+filepath.Join(a.dir, "flex"),
			"--root-ca-file="+filepath.Join(a.dir, "tls.crt"), "--service-account-private-key-file="+filepath.Join(a.dir, "sa.key"))
		controllers.Env = environment()
		startProcess(t, controllers, filepath.Join(a.dir, "kube-controller-manager.log"))
	}
	if opts.NoCRDs {
		return a
	}
	crds := managementCRDs(t, opts)
	if opts.RealClusterAPI {
		crds = a.withRealClusterAPI(t, crds)
	}
	a.installCRDs(t, crds)
	a.installVeleroCRDs(t, VeleroVersion())
	a.Create(t, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: fixture.EtcdPriorityClass}, Value: 100002000})
	if !opts.NoHyperShift && !opts.Unprepared {
		a.CreateNamespace(t, "hypershift")
		a.Create(t, idleDeployment("hypershift", "operator", fixture.Registry+"stand-ins:1", map[string]string{"app": "operator"}),
			&storagev1.StorageClass{
				ObjectMeta: metav1.ObjectMeta{Name: fixture.StorageClass}, Provisioner: fixture.CSIDriver,
				VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
			})
	}
	return a
}

// idleDeployment returns a Deployment that is only there to be found.
func idleDeployment(namespace, name, image string, labels map[string]string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: name, Image: image}},
		}},
	}}
}

// CreateNamespace creates the namespace unless it exists.
func (a *APIServer) CreateNamespace(t T, name string) {
	t.Helper()
	Must(t, client.IgnoreAlreadyExists(a.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})))
}

// Create creates the objects, in order.
func (a *APIServer) Create(t T, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		Must(t, a.Client.Create(t.Context(), object))
	}
}

func (a *APIServer) startEtcd(t T, binary string) {
	t.Helper()
	addresses := freeAddresses(t, 2)
	a.EtcdURL = "http://" + addresses[0]
	peer := "http://" + addresses[1]
	cmd := exec.Command(binary, "--data-dir="+filepath.Join(a.dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+a.EtcdURL, "--advertise-client-urls="+a.EtcdURL,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	cmd.Env = environment()
	startProcess(t, cmd, filepath.Join(a.dir, "etcd.log")).await(t, func() error {
		return answers(http.DefaultClient, a.EtcdURL+"/health")
	})
}

// EtcdSnapshot returns what "etcdctl snapshot save" would write: the database,
// then its SHA-256.
func (a *APIServer) EtcdSnapshot(t T) []byte {
	t.Helper()
	response, err := http.Post(a.EtcdURL+"/v3/maintenance/snapshot", "application/json", strings.NewReader("{}"))
	Must(t, err)
	defer response.Body.Close()
	var snapshot []byte
	for stream := json.NewDecoder(response.Body); ; {
		var chunk struct {
			Result *struct{ Blob []byte }
		}
		err := stream.Decode(&chunk)
		if errors.Is(err, io.EOF) {
			return snapshot
		}
		if err != nil || chunk.Result == nil {
			t.Fatalf("etcd's snapshot broke off after %d bytes: %s, %v", len(snapshot), response.Status, err)
		}
		snapshot = append(snapshot, chunk.Result.Blob...)
	}
}

func answers(c *http.Client, url string) error {
	response, err := c.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	return nil
}
