//go:build linux

package node

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// Hosted is a hosted cluster whose Pods really run.
type Hosted struct {
	*fixture.Cluster
	node *Node
}

// guestToken is that of the guest's administrator.
const guestToken = "guest-admin"

// NewHosted returns a cluster of three etcd members that has yet to be started.
// With withAPIServer, its Deployment kube-apiserver runs the real one.
func (n *Node) NewHosted(t cluster.T, opts fixture.Options, withAPIServer bool) *Hosted {
	t.Helper()
	opts.Namespace, opts.EtcdMembers = cmp.Or(opts.Namespace, cluster.Name("clusters")), cmp.Or(opts.EtcdMembers, 3)
	h := &Hosted{fixture.New(opts), n}
	etcdtest.AddPKI(t, h.Cluster)
	h.Objects = slices.DeleteFunc(h.Objects, func(object *unstructured.Unstructured) bool {
		kind := object.GetKind()
		if kind == "Deployment" || kind == "StatefulSet" {
			delete(object.Object, "status")
		}
		return slices.Contains([]string{"Pod", "ReplicaSet", "PersistentVolumeClaim", "PersistentVolume"}, kind)
	})
	namespace := h.Get("Namespace", h.ControlPlaneNamespace)
	namespace.SetLabels(labels.Merge(namespace.GetLabels(), labels.Set{"pod-security.kubernetes.io/enforce": "restricted"}))

	pod := corev1.PodSpec{Containers: []corev1.Container{{Name: "kube-apiserver", Image: standInsImage}}}
	if withAPIServer {
		pod = h.apiServerPod(t)
	}
	cluster.Must(t, unstructured.SetNestedMap(h.Get("Deployment", "kube-apiserver").Object, fields(t, &pod).Object, "spec", "template", "spec"))
	return h
}

func fields[V corev1.PodSpec | corev1.Secret](t cluster.T, value *V) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(value)
	cluster.Must(t, err)
	return &unstructured.Unstructured{Object: content}
}

// apiServerPod also adds the Secret that the Pod mounts, and the kubeconfig for use inside it.
func (h *Hosted) apiServerPod(t cluster.T) corev1.PodSpec {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	cluster.Must(t, err)
	admin := guest.NewAdmin(t)
	h.Objects = append(h.Objects, fields(t, admin.Kubeconfig(t, h.ControlPlaneNamespace, "localhost", certificate)), fields(t, &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: h.ControlPlaneNamespace, Name: "kas-config"},
		Data: map[string][]byte{
			"tls.crt": certificate, "tls.key": key, "admin.crt": admin.Certificate, "encryption.json": guest.EncryptionConfig(t, h.Cluster),
			"tokens.csv": []byte(guestToken + ",admin,admin,system:masters\n"),
		},
	}))
	secret := func(name string) corev1.VolumeProjection {
		return corev1.VolumeProjection{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}
	}
	return corev1.PodSpec{
		TerminationGracePeriodSeconds: new(int64(1)),
		Containers: []corev1.Container{{
			Name: "kube-apiserver", Image: apiServerImage, WorkingDir: "/config",
			Command: strings.Fields(`kube-apiserver --advertise-address=` + Address + ` --endpoint-reconciler-type=none --service-cluster-ip-range=172.31.0.0/16
				--etcd-servers=https://etcd-client:2379 --etcd-cafile=ca.crt --etcd-certfile=etcd-client.crt --etcd-keyfile=etcd-client.key
				--etcd-prefix=kubernetes.io --encryption-provider-config=encryption.json
				--tls-cert-file=tls.crt --tls-private-key-file=tls.key --client-ca-file=admin.crt --token-auth-file=tokens.csv --authorization-mode=RBAC
				--service-account-issuer=https://guest --service-account-key-file=tls.key --service-account-signing-key-file=tls.key`),
			VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: "/config"}},
			ReadinessProbe: &corev1.Probe{PeriodSeconds: 2, ProbeHandler: corev1.ProbeHandler{
				HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromInt(6443), Scheme: corev1.URISchemeHTTPS},
			}},
		}},
		// As HyperShift's does, it waits for etcd, and so is spared a crash loop.
		InitContainers: []corev1.Container{{Name: "wait-for-etcd", Image: standInsImage, Command: []string{"control-plane-operator", "resolve-dns", "etcd-client"}}},
		Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			secret("kas-config"), secret("etcd-client-tls"),
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "etcd-ca"}}},
		}}}}},
	}
}

// Start creates the cluster, and waits until etcd serves. Its Pods end with t.
func (h *Hosted) Start(t cluster.T) {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			h.node.describe(t, h.ControlPlaneNamespace)
		}
		h.node.Kubectl(t, "delete", "statefulsets,deployments,pods", "--all", "--wait=false", "--grace-period=1", "-n", h.ControlPlaneNamespace)
	})
	h.node.Apply(t, h.Cluster)
	model.ReportPauses(t, h.node.APIServer, h.Cluster)
	h.AwaitEtcd(t)
}

// OperatorOptions are those of the modelled operator for this cluster.
func (h *Hosted) OperatorOptions() model.Options {
	return model.Options{Namespaces: h.Namespaces(), ControlPlane: true, RealPods: true, EtcdVersion: h.EtcdVersion}
}

// Lose deletes the cluster's namespaces, and waits until its volumes are gone
// too. Stop its controllers first, as they would be gone as well.
func (h *Hosted) Lose(t cluster.T) {
	t.Helper()
	h.node.Kubectl(t, "delete", "namespace", h.Namespace, h.ControlPlaneNamespace, "--timeout", cluster.Timeout.String())
	cluster.Eventually(t, func() error {
		var volumes corev1.PersistentVolumeList
		err := h.node.Client.List(t.Context(), &volumes)
		for _, volume := range volumes.Items {
			if ref := volume.Spec.ClaimRef; ref != nil && ref.Namespace == h.ControlPlaneNamespace {
				return fmt.Errorf("PersistentVolume %s is still there", volume.Name)
			}
		}
		return err
	})
}

// Members names etcd's Pods.
func (h *Hosted) Members() []string { return etcdtest.Names(h.EtcdMembers) }

// AwaitEtcd waits until every member is ready.
func (h *Hosted) AwaitEtcd(t cluster.T) {
	t.Helper()
	for _, member := range h.Members() {
		h.address(t, appsv1.StatefulSetPodNameLabel, member)
	}
}

// address waits for a ready Pod with a label.
func (h *Hosted) address(t cluster.T, label, value string) (ip string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		for _, pod := range h.node.Pods(t, h.ControlPlaneNamespace, label, value) {
			if pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			}) {
				ip = pod.Status.PodIP
				return nil
			}
		}
		time.Sleep(300 * time.Millisecond)
		return fmt.Errorf("%s has no ready Pod", value)
	})
	return ip
}

// Etcd returns a client of one member, for as long as its present Pod lives.
func (h *Hosted) Etcd(t cluster.T, member string) *clientv3.Client {
	t.Helper()
	dir := cluster.TempDir(t)
	etcdtest.WritePKI(t, h.node.APIServer, h.ControlPlaneNamespace, dir)
	return etcdtest.Dial(t, dir, h.address(t, appsv1.StatefulSetPodNameLabel, member)+":2379")
}

// Guest returns an administrator's client of the guest's API server, for as long
// as its present Pod lives.
func (h *Hosted) Guest(t cluster.T) client.Client {
	t.Helper()
	c, err := client.New(&rest.Config{
		Host: "https://" + h.address(t, "app", "kube-apiserver") + ":6443", BearerToken: guestToken, TLSClientConfig: rest.TLSClientConfig{Insecure: true},
	}, client.Options{Scheme: h.node.Client.Scheme()})
	cluster.Must(t, err)
	return c
}

// Claim names a member's PersistentVolumeClaim.
func (h *Hosted) Claim(member string) client.ObjectKey {
	return client.ObjectKey{Namespace: h.ControlPlaneNamespace, Name: "data-" + member}
}

// Volume returns the folder that is a member's volume.
func (h *Hosted) Volume(t cluster.T, member string) string {
	t.Helper()
	folder, err := h.node.Storage.Folder(t.Context(), h.Claim(member))
	cluster.Must(t, err)
	return folder
}
