package fill

import (
	_ "embed"
	"fmt"
	"strconv"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

//go:embed fill.sh
var script string

const (
	// Name is that of the init container which runs the script, and of its Secret.
	Name = hypershift.FillName
	// refused is the script's exit code for a failure that no retry mends.
	refused = 64

	// attemptAnnotation tells the Pods of one Start from those of an earlier one.
	attemptAnnotation = hypershift.Prefix + "etcd-fill-attempt"

	// discoveryService gives each member's Pod a name, ready or not.
	discoveryService = "etcd-discovery"

	sourcePath, scratchPath = "/etc/etcd-fill", "/var/tmp/etcd-fill"
	curlKey, caKey          = "curl.conf", "ca.crt"
)

// MemberName returns the name of a member, which is its Pod's.
func MemberName(ordinal int) string { return hypershift.EtcdName + "-" + strconv.Itoa(ordinal) }

// ClaimName returns the name of a member's PersistentVolumeClaim.
func ClaimName(ordinal int) string { return hypershift.EtcdClaimOf(MemberName(ordinal)) }

func memberHost(member, namespace string) string {
	return fmt.Sprintf("%s.%s.%s.svc", member, discoveryService, namespace)
}

func peerURL(member, namespace string) string {
	return "https://" + memberHost(member, namespace) + ":2380"
}

// markTemporary labels an object as ours, and keeps it out of backups.
func markTemporary(obj metav1.Object) {
	kube.Label(obj, hypershift.FillLabel, "true")
	kube.Label(obj, velerov1.ExcludeFromBackupLabel, "true")
}

// podFor turns etcd's Pod into one that runs a job. All that decides where and
// as whom it runs stays, since a new volume is made where its first Pod is.
func podFor(etcdPod corev1.PodTemplateSpec, namespace string, job Job, attempt string) (corev1.PodTemplateSpec, error) {
	pod := *etcdPod.DeepCopy()
	etcd, data, err := etcdContainer(&pod.Spec)
	if err != nil {
		return pod, fmt.Errorf("StatefulSet %s/%s: %w", namespace, hypershift.EtcdName, err)
	}
	// It stays until all are done: the others are placed away from it meanwhile.
	wait := idleContainer(etcd)
	work := wait
	work.Name, work.Command = Name, []string{"/bin/sh", "-c", script}
	work.Env, work.Ports = environment(namespace, job, data.MountPath), nil
	work.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	mounts := []corev1.VolumeMount{
		{Name: "source", MountPath: sourcePath, ReadOnly: true}, {Name: "scratch", MountPath: scratchPath},
	}
	work.VolumeMounts = append([]corev1.VolumeMount{data}, mounts...)
	files := []corev1.KeyToPath{{Key: curlKey, Path: curlKey}, {Key: caKey, Path: caKey}}
	if job.Action == seed {
		files = []corev1.KeyToPath{
			{Key: corev1.TLSCertKey, Path: corev1.TLSCertKey},
			{Key: corev1.TLSPrivateKeyKey, Path: corev1.TLSPrivateKeyKey},
		}
		if job.Action = serve; job.Members > 1 {
			wait.Command, wait.Env, wait.VolumeMounts = work.Command, environment(namespace, job, data.MountPath), mounts
		}
	}

	pod.Spec.InitContainers, pod.Spec.Containers = []corev1.Container{work}, []corev1.Container{wait}
	pod.Spec.Volumes = []corev1.Volume{
		// A file, unlike a variable, follows its Secret when the URL is signed again.
		{Name: "source",
			VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: Name, Items: files}}},
		{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
	}
	pod.Spec.AutomountServiceAccountToken = new(false)
	// etcd would take the variables of a Service named etcd-client for settings.
	pod.Spec.EnableServiceLinks = new(false)
	keepOutOfService(&pod.ObjectMeta, &pod.Spec)
	kube.Annotate(&pod, attemptAnnotation, attempt)
	return pod, nil
}

// idleContainer stands in etcd's place. It has etcd's ports so that etcd's Services list the Pod.
func idleContainer(etcd *corev1.Container) corev1.Container {
	return corev1.Container{
		Name: "wait", Command: []string{"sleep", "infinity"}, Ports: etcd.Ports,
		Image: etcd.Image, ImagePullPolicy: etcd.ImagePullPolicy, SecurityContext: etcd.SecurityContext,
		Resources: etcd.Resources,
	}
}

// keepOutOfService marks a Pod as ours. Nobody sets its readiness condition, so
// it never counts as a ready member.
func keepOutOfService(meta *metav1.ObjectMeta, spec *corev1.PodSpec) {
	spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: hypershift.Prefix + "serves-etcd"}}
	spec.TerminationGracePeriodSeconds = new(int64(1))
	kube.Label(meta, "app", hypershift.EtcdName)
	markTemporary(meta)
}

func environment(namespace string, job Job, volume string) []corev1.EnvVar {
	peers := make([]string, job.Members)
	for i := range peers {
		peers[i] = MemberName(i) + "=" + peerURL(MemberName(i), namespace)
	}
	return []corev1.EnvVar{
		{Name: "MEMBER",
			ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
		{Name: "PEER_URL", Value: peerURL("$(MEMBER)", namespace)},
		{Name: "PEERS", Value: strings.Join(peers, ",")},
		{Name: "ACTION", Value: string(job.Action)},
		{Name: "JOB", Value: job.ID},
		{Name: "KEPT", Value: job.Kept()},
		{Name: "UNDONE", Value: job.Undone()},
		{Name: "BUMP", Value: strconv.FormatInt(job.Bump, 10)},
		{Name: "SIZE", Value: strconv.FormatInt(max(job.Snapshot.Size, job.Donor.Size), 10)},
		{Name: "DONOR", Value: job.Donor.Name},
		{Name: "DONOR_URL", Value: fmt.Sprintf("https://%s:%d", memberHost(job.Donor.Name, namespace), donorPort)},
		{Name: "REVISION", Value: strconv.FormatInt(job.Donor.Revision, 10)},
		{Name: "REPORT", Value: corev1.TerminationMessagePathDefault},
		{Name: "SHA256", Value: job.Snapshot.SHA256},
		{Name: "VOLUME", Value: volume},
		{Name: "SOURCE", Value: sourcePath},
		{Name: "SCRATCH", Value: scratchPath},
	}
}
