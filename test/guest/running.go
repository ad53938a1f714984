package guest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const port = "6443"

// Run creates a hosted cluster whose guest is real: kube-apiserver and kube-controller-manager, on the
// cluster's own etcd. It has what Start describes. Only the kubelet that forwards ports to it is a stand-in.
func Run(t cluster.T, management *cluster.APIServer, hosted *fixture.Cluster, moreFlags ...string) (*cluster.APIServer, *etcdtest.Etcd) {
	t.Helper()
	etcd, admin := etcdtest.Apply(t, management, hosted, etcdtest.V36), NewAdmin(t)
	api := cluster.StartAPIServer(t, cluster.APIOptions{
		NoCRDs: true, Etcd: etcd.Flags(t),
		Flags: append(append(flags(t, hosted), "--client-ca-file="+write(t, "admin.crt", admin.Certificate)), moreFlags...),
	})
	Populate(t, api.Client, hosted)

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: etcd.Namespace, Name: "kube-apiserver-real", Labels: map[string]string{"app": "kube-apiserver"}},
		Spec:       corev1.PodSpec{NodeName: etcd.Kubelet.Node, Containers: []corev1.Container{{Name: "kube-apiserver", Image: fixture.Registry + "stand-ins:1"}}},
	}
	management.Create(t, pod, admin.Kubeconfig(t, etcd.Namespace, "127.0.0.1", api.Config.CAData))
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: new(metav1.Now()), Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}
	cluster.Must(t, management.Client.Status().Update(t.Context(), pod))
	etcd.Kubelet.Forward(pod.Namespace, pod.Name, port, strings.TrimPrefix(api.Config.Host, "https://"))
	return api, etcd
}

// Admin is a client certificate that is its own CA.
type Admin struct{ Certificate, key []byte }

// NewAdmin makes one for the group system:masters.
func NewAdmin(t cluster.T) (a Admin) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	cluster.Must(t, err)
	signed, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "admin", Organization: []string{"system:masters"}}, private)
	cluster.Must(t, err)
	a.Certificate, err = cert.EncodeCertificates(signed)
	cluster.Must(t, err)
	a.key, err = keyutil.MarshalPrivateKeyToPEM(private)
	cluster.Must(t, err)
	return a
}

// Kubeconfig returns HyperShift's Secret for use inside the API server's Pod.
func (a Admin) Kubeconfig(t cluster.T, controlPlane, host string, serverCA []byte) *corev1.Secret {
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"guest": {Server: "https://" + host + ":" + port, CertificateAuthorityData: serverCA}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"admin": {ClientCertificateData: a.Certificate, ClientKeyData: a.key}},
		Contexts:  map[string]*clientcmdapi.Context{"admin": {Cluster: "guest", AuthInfo: "admin"}}, CurrentContext: "admin",
	})
	cluster.Must(t, err)
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: controlPlane, Name: "localhost-kubeconfig"},
		Data:       map[string][]byte{"kubeconfig": kubeconfig},
	}
}
