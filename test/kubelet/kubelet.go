// Package kubelet runs etcd's StatefulSet on the local cluster. The commands in a
// Pod's spec run as they are, as local processes, with folders for volumes and
// etcd's real programs for an image. Only the container "etcd" is replaced, by a
// member of package etcdtest.
//
// All around that is modelled: the kubelet, the StatefulSet controller, garbage
// collection and volume binding. Nothing is scheduled, isolated or run as another
// user, and a changed template replaces no Pod.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
)

// Options varies a Kubelet.
type Options struct {
	// Version is etcd's.
	Version string
	// Provision gives each claim that has no volume an empty one, whatever its
	// class. Without it that is left to model.Snapshotter.
	Provision bool
	// Before, if set, is called before each try of an init container, and may block.
	Before func(ctx context.Context, pod *corev1.Pod)
}

// Kubelet serves one control-plane namespace.
type Kubelet struct {
	t         cluster.T
	client    client.Client
	namespace string
	opts      Options
	node      *etcdtest.Kubelet
	dir       string
	programs  string
	// Etcd reads the certificates from the API server when it is first called.
	Etcd func() *etcdtest.Etcd

	running sync.WaitGroup
	// pods and volumes belong to the one goroutine that runs the rounds.
	pods    map[types.UID]*runningPod
	volumes map[string]bool

	mu        sync.Mutex
	snapshots map[string]string
	failure   error
}

// Start runs a Kubelet until t ends. The namespace need not exist yet.
func Start(t cluster.T, api *cluster.APIServer, namespace string, opts Options) *Kubelet {
	t.Helper()
	k := &Kubelet{
		t: t, client: api.Client, namespace: namespace, opts: opts, node: etcdtest.StartKubelet(t, api),
		dir: cluster.EtcdFolder(t), programs: cluster.EtcdPrograms(t, opts.Version),
		pods: map[types.UID]*runningPod{}, volumes: map[string]bool{}, snapshots: map[string]string{},
	}
	k.Etcd = sync.OnceValue(func() *etcdtest.Etcd { return etcdtest.New(t, k.node, namespace, opts.Version) })
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(func() {
		cancel()
		k.running.Wait()
	})
	k.running.Go(func() {
		for ctx.Err() == nil {
			// What fails is tried again; what never works shows in AwaitReady.
			err := k.round(ctx)
			k.mu.Lock()
			k.failure = err
			k.mu.Unlock()
			pause(ctx)
		}
	})
	return k
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(250 * time.Millisecond):
	}
}

func (k *Kubelet) round(ctx context.Context) error {
	var pods corev1.PodList
	var claims corev1.PersistentVolumeClaimList
	if err := k.client.List(ctx, &pods, client.InNamespace(k.namespace), client.MatchingLabels{"app": "etcd"}); err != nil {
		return err
	}
	if err := k.client.List(ctx, &claims, client.InNamespace(k.namespace)); err != nil {
		return err
	}
	return errors.Join(k.syncPods(ctx, pods.Items, claims.Items), k.syncVolumes(ctx, pods.Items, claims.Items), k.syncStatefulSet(ctx, pods.Items, claims.Items))
}

// Volume returns the folder of a claim's volume.
func (k *Kubelet) Volume(t cluster.T, claim string) string {
	t.Helper()
	var found corev1.PersistentVolumeClaim
	cluster.Must(t, k.client.Get(t.Context(), client.ObjectKey{Namespace: k.namespace, Name: claim}, &found))
	return k.Folder(found.Spec.VolumeName)
}

// Folder returns the folder of a PersistentVolume.
func (k *Kubelet) Folder(volume string) string { return filepath.Join(k.dir, "volumes", volume) }

// Capture copies a claim's volume, as its storage would for a snapshot. A volume
// with that CSI handle then starts with the copy.
func (k *Kubelet) Capture(t cluster.T, claim, handle string) {
	t.Helper()
	to, err := os.MkdirTemp(k.dir, "snapshot-")
	cluster.Must(t, err)
	cluster.Must(t, copyFolder(k.Volume(t, claim), to))
	k.mu.Lock()
	defer k.mu.Unlock()
	k.snapshots[handle] = to
}

// AwaitReady waits until so many of etcd's Pods are ready.
func (k *Kubelet) AwaitReady(t cluster.T, members int) {
	t.Helper()
	cluster.Eventually(t, func() error {
		for _, name := range etcdtest.Names(members) {
			var pod corev1.Pod
			err := k.client.Get(t.Context(), client.ObjectKey{Namespace: k.namespace, Name: name}, &pod)
			if err != nil || pod.DeletionTimestamp != nil || len(pod.Status.Conditions) == 0 || pod.Status.Conditions[0].Status != corev1.ConditionTrue {
				pause(t.Context())
				k.mu.Lock()
				defer k.mu.Unlock()
				return errors.Join(fmt.Errorf("Pod %s is not ready: %+v", name, pod.Status), err, k.failure)
			}
		}
		return nil
	})
}
