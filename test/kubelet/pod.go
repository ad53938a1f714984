package kubelet

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type runningPod struct {
	cancel context.CancelFunc
	ended  chan struct{}
}

func (p *runningPod) stop() {
	if p != nil {
		p.cancel()
		<-p.ended
	}
}

func (k *Kubelet) syncPods(ctx context.Context, pods []corev1.Pod, claims []corev1.PersistentVolumeClaim) (err error) {
	for uid, running := range k.pods {
		if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.UID == uid && pod.DeletionTimestamp == nil }) {
			running.stop()
			delete(k.pods, uid)
		}
	}
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			err = errors.Join(err, k.client.Delete(ctx, &pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID}))
		} else if folders, mounted := k.folders(&pod, claims); mounted && k.pods[pod.UID] == nil {
			ctx, cancel := context.WithCancel(ctx)
			running := &runningPod{cancel, make(chan struct{})}
			k.pods[pod.UID] = running
			k.running.Go(func() {
				defer close(running.ended)
				k.run(ctx, &pod, folders)
			})
		}
	}
	return err
}

// folders returns a folder for each of a Pod's volumes, once its claims are bound.
func (k *Kubelet) folders(pod *corev1.Pod, claims []corev1.PersistentVolumeClaim) (map[string]string, bool) {
	folders := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		folders[volume.Name] = filepath.Join(k.dir, "pods", string(pod.UID), volume.Name)
		if source := volume.PersistentVolumeClaim; source != nil {
			claim := findClaim(claims, source.ClaimName)
			if claim == nil || claim.Spec.VolumeName == "" || !exists(k.Folder(claim.Spec.VolumeName)) {
				return nil, false
			}
			folders[volume.Name] = k.Folder(claim.Spec.VolumeName)
		}
	}
	return folders, true
}

func (k *Kubelet) run(ctx context.Context, pod *corev1.Pod, folders map[string]string) {
	pod.Status.Phase = corev1.PodPending
	for i, container := range pod.Spec.InitContainers {
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, corev1.ContainerStatus{Name: container.Name})
		for status := &pod.Status.InitContainerStatuses[i]; status.State.Terminated == nil; {
			if k.opts.Before != nil {
				k.opts.Before(ctx, pod.DeepCopy())
			}
			ended := k.runContainer(ctx, pod, container, folders)
			if ctx.Err() != nil {
				return
			}
			status.State = corev1.ContainerState{Terminated: ended}
			if ended.ExitCode != 0 {
				status.LastTerminationState, status.State = status.State, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
				k.report(ctx, pod, false)
				pause(ctx)
				pause(ctx)
			}
		}
	}
	pod.Status.Phase = corev1.PodRunning
	k.report(ctx, pod, false)
	if main := pod.Spec.Containers[0]; main.Name == "etcd" {
		k.runEtcd(ctx, pod, filepath.Join(folders["data"], "data"))
	} else if ended := k.runContainer(ctx, pod, main, folders); ctx.Err() == nil {
		k.t.Errorf("container %s of Pod %s has ended: %+v", main.Name, pod.Name, ended)
	}
}

func (k *Kubelet) runEtcd(ctx context.Context, pod *corev1.Pod, dataDir string) {
	var set appsv1.StatefulSet
	if k.client.Get(ctx, client.ObjectKey{Namespace: k.namespace, Name: "etcd"}, &set) != nil {
		return
	}
	etcd := k.Etcd()
	etcd.Start(k.t, pod.Name, dataDir, int(*set.Spec.Replicas))
	defer etcd.Stop(pod.Name)
	member := etcd.Client(k.t, pod.Name)
	for ready := false; !ready && ctx.Err() == nil; pause(ctx) {
		probe, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, err := member.Get(probe, "health")
		cancel()
		ready = err == nil
	}
	k.report(ctx, pod, true)
	<-ctx.Done()
}

func (k *Kubelet) report(ctx context.Context, pod *corev1.Pod, ready bool) {
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: map[bool]corev1.ConditionStatus{true: "True", false: "False"}[ready]}}
	update := pod.DeepCopy()
	update.ResourceVersion = "" // its UID still keeps this from a successor
	for ctx.Err() == nil && k.client.Status().Update(ctx, update) != nil {
		pause(ctx)
	}
}

// runContainer runs a command to its end. A variable that names a mount is the
// one thing that is changed, to name the folder.
func (k *Kubelet) runContainer(ctx context.Context, pod *corev1.Pod, container corev1.Container, folders map[string]string) *corev1.ContainerStateTerminated {
	if err := k.mount(ctx, pod, folders); err != nil {
		return &corev1.ContainerStateTerminated{ExitCode: 128, Message: err.Error()}
	}
	env, references := []string{"PATH=" + k.programs + ":/usr/bin:/bin"}, []string{"$$", "$"}
	expand := func(text string) string { return strings.NewReplacer(references...).Replace(text) }
	for _, variable := range container.Env {
		value := expand(variable.Value)
		if from := variable.ValueFrom; from != nil {
			value = map[string]string{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace}[from.FieldRef.FieldPath]
		}
		for _, mount := range container.VolumeMounts {
			if value == mount.MountPath {
				value = folders[mount.Name]
			}
		}
		env, references = append(env, variable.Name+"="+value), append(references, "$("+variable.Name+")", value)
	}
	words := slices.Concat(container.Command, container.Args)
	for i := range words {
		words[i] = expand(words[i])
	}
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = env, k.dir, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		return &corev1.ContainerStateTerminated{ExitCode: 128, Message: err.Error()}
	}
	ended := &corev1.ContainerStateTerminated{ExitCode: int32(cmd.ProcessState.ExitCode())}
	if err != nil && container.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		ended.Message = string(out[max(0, len(out)-2048):])
	}
	return ended
}

// mount makes the folders, and writes the Secrets into theirs as they are now.
func (k *Kubelet) mount(ctx context.Context, pod *corev1.Pod, folders map[string]string) error {
	for _, volume := range pod.Spec.Volumes {
		if err := os.MkdirAll(folders[volume.Name], 0o700); err != nil {
			return err
		}
		if volume.Secret == nil {
			continue
		}
		var secret corev1.Secret
		if err := k.client.Get(ctx, client.ObjectKey{Namespace: k.namespace, Name: volume.Secret.SecretName}, &secret); err != nil {
			return err
		}
		for _, item := range volume.Secret.Items {
			content, ok := secret.Data[item.Key]
			if !ok {
				return errors.New("Secret " + secret.Name + " has no key " + item.Key)
			}
			if err := os.WriteFile(filepath.Join(folders[volume.Name], item.Path), content, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}
