package fill

import (
	"context"
	"errors"
	"fmt"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Members is the main etcd of one control plane. A job goes Start, Poll until it
// is Done, Finish until that is, and Forget. Each call can be made again, and
// none waits. Another job may be started in place of Finish.
type Members struct {
	Client    *kube.Client
	Namespace string
	// Sign is called only for a job that downloads.
	Sign Signer
}

// OfRestore returns the job that a restore has begun and not forgotten, or nil.
// A rollback's has no template.
func (m Members) OfRestore(ctx context.Context) (*Job, error) {
	o, err := m.read(ctx)
	if o == nil || o.Template == nil {
		return nil, err
	}
	return &o.Job, nil
}

// Start begins a job, or another attempt at it, which passes over the members
// that are done. It stops etcd if that runs. Where HyperShift has made no
// StatefulSet, one is made from template.
func (m Members) Start(ctx context.Context, job Job, template *Template) error {
	if err := m.Prepare(ctx, job, template); err != nil {
		return err
	}
	_, err := m.Poll(ctx)
	return err
}

// Prepare is Start, but no Pod runs the job before the first Poll.
func (m Members) Prepare(ctx context.Context, job Job, template *Template) error {
	earlier, err := m.read(ctx)
	if err != nil {
		return err
	}
	if earlier != nil && earlier.Finishing && earlier.Job == job {
		return nil // etcd may be serving the result
	}
	if template != nil {
		if err := m.ensureAccount(ctx, template.Pod.Spec.ServiceAccountName); err != nil {
			return err
		}
	}
	o := &jobState{Job: job, Attempt: NewID(), Template: template, secret: &corev1.Secret{}}
	if earlier != nil {
		o.secret = earlier.secret
	}
	o.secret.Namespace, o.secret.Name = m.Namespace, Name
	o.secret.Data = map[string][]byte{curlKey: {}, caKey: {}}
	markTemporary(o.secret)
	if job.downloads() {
		if err := o.sign(ctx, m.Sign); err != nil {
			return err
		}
	}
	if err := m.write(ctx, o); err != nil {
		return err
	}
	if earlier != nil && template != nil {
		return m.dropEarlierVolumes(ctx)
	}
	return nil
}

// ensureAccount makes etcd's ServiceAccount as HyperShift would, if the backup lacks it. No Pod starts without that.
func (m Members) ensureAccount(ctx context.Context, name string) error {
	account := &corev1.ServiceAccount{ImagePullSecrets: []corev1.LocalObjectReference{{Name: "pull-secret"}}}
	if account.Namespace, account.Name = m.Namespace, name; name == "" {
		return nil
	}
	return client.IgnoreAlreadyExists(m.Client.Save(ctx, account))
}

// Poll says how far the job has come, and keeps it going. With no job it is Done.
func (m Members) Poll(ctx context.Context) (State, error) {
	o, err := m.read(ctx)
	if o == nil {
		return State{Done: err == nil}, err
	}
	if o.Finishing {
		return State{Done: true, Filled: o.Job.Members, Members: o.Job.Members, PassedOver: o.PassedOver}, nil
	}
	pods, err := m.runJob(ctx, o)
	if errors.Is(err, errNoStatefulSet) {
		return State{Members: o.Job.Members, Failure: err.Error()}, nil
	} else if err != nil {
		return State{}, err
	}
	state, failing := stateOf(o.Job, m.Namespace, pods)
	if state.Done && o.Job.Action == Inspect {
		return m.startSeeding(ctx, o, pods)
	}
	state.PassedOver = o.PassedOver
	if state.Done || state.Failure != "" || !o.needsSigning(time.Now(), failing) {
		return state, nil
	}
	if err := o.sign(ctx, m.Sign); err != nil {
		return state, err
	}
	return state, m.write(ctx, o)
}

// runJob has the StatefulSet run this attempt, and returns the Pods that do.
func (m Members) runJob(ctx context.Context, o *jobState) ([]corev1.Pod, error) {
	if err := m.takeOver(ctx, o); err != nil {
		return nil, err
	}
	current, _, err := m.deletePods(ctx, func(pod *corev1.Pod) bool {
		return pod.Annotations[attemptAnnotation] != o.Attempt
	})
	return current, err
}

// deletePods is needed because a rolling update waits for Pods to be ready. It
// returns the members' Pods that stay, and how many have yet to go.
func (m Members) deletePods(
	ctx context.Context, unwanted func(*corev1.Pod) bool,
) (staying []corev1.Pod, going int, err error) {
	var pods corev1.PodList
	err = m.Client.List(ctx, &pods, client.InNamespace(m.Namespace), client.MatchingLabels{"app": hypershift.EtcdName})
	if err != nil {
		return nil, 0, fmt.Errorf("listing etcd's Pods in %s: %w", m.Namespace, err)
	}
	for _, pod := range pods.Items {
		switch {
		case !hypershift.IsEtcdPod(pod.Name):
		case !unwanted(&pod):
			staying = append(staying, pod)
		case pod.DeletionTimestamp != nil:
			going++
		default:
			going++
			// Its successor has the same name.
			err := m.Client.Delete(ctx, &pod, client.Preconditions{UID: &pod.UID})
			if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
				return nil, 0, fmt.Errorf("deleting Pod %s/%s: %w", m.Namespace, pod.Name, err)
			}
		}
	}
	return staying, going, nil
}

// Finish gives HyperShift's StatefulSet its own Pods back, which starts etcd, or
// deletes the one that Start made. It reports whether the job's Pods are gone.
func (m Members) Finish(ctx context.Context) (bool, error) {
	o, err := m.read(ctx)
	if o == nil {
		return err == nil, err
	}
	if !o.Finishing {
		o.Finishing = true
		if err := m.write(ctx, o); err != nil {
			return false, err
		}
	}
	if err := m.giveBack(ctx); err != nil {
		return false, err
	}
	_, going, err := m.deletePods(ctx, func(pod *corev1.Pod) bool { return pod.Labels[hypershift.FillLabel] != "" })
	return err == nil && going == 0, err
}

// Attribute labels the claims that were made for a job as Velero labels what it
// restores. Another restore of that backup then knows that they are not in its way.
func (m Members) Attribute(ctx context.Context, backup string) error {
	return m.editOwnClaims(ctx, func(obj *unstructured.Unstructured) {
		kube.Label(obj, velerov1.BackupNameLabel, label.GetValidName(backup))
	})
}

// Forget removes the last traces of a job that is finished.
func (m Members) Forget(ctx context.Context) error {
	if err := m.editOwnClaims(ctx, func(obj *unstructured.Unstructured) {
		kube.Unlabel(obj, hypershift.FillLabel)
	}); err != nil {
		return err
	}
	return m.Client.Remove(ctx, m.secretID())
}

func (m Members) editOwnClaims(ctx context.Context, change func(*unstructured.Unstructured)) error {
	claims, err := m.ownClaims(ctx)
	if err != nil {
		return err
	}
	return kube.Do(claims, func(claim *unstructured.Unstructured) error { return m.Client.Edit(ctx, claim, change) })
}

// Suspend takes a restore's Pods off the volumes until the next Poll, so that
// their claims can be deleted. A StatefulSet that HyperShift made keeps the job's
// Pods, as its own would start etcd.
func (m Members) Suspend(ctx context.Context) error {
	set, err := m.Client.Find(ctx, SetID(m.Namespace))
	if set == nil || !isOwn(set) {
		return err
	}
	return m.Client.Remove(ctx, SetID(m.Namespace))
}

// Abandon ends a restore's job however far it has come. Its claims keep their
// label, by which a later one knows that they are not in its way.
func (m Members) Abandon(ctx context.Context) error {
	if _, err := m.Finish(ctx); err != nil {
		return err
	}
	return m.Client.Remove(ctx, m.secretID())
}

func (m Members) secretID() ordering.ID { return ordering.NewID(hypershift.Secrets, m.Namespace, Name) }

// ownClaims returns those that were made for a job, which get the label from
// their StatefulSet's selector.
func (m Members) ownClaims(ctx context.Context) ([]*unstructured.Unstructured, error) {
	return m.Client.All(ctx, hypershift.PersistentVolumeClaims, m.Namespace, client.HasLabels{hypershift.FillLabel})
}

// dropEarlierVolumes lets a new attempt have another storage class, which
// neither a StatefulSet nor a claim can be given. A claim with a volume stays.
func (m Members) dropEarlierVolumes(ctx context.Context) error {
	set, err := m.Client.Find(ctx, SetID(m.Namespace))
	if err != nil || set == nil || !isOwn(set) {
		return err
	}
	if err := m.Client.Remove(ctx, SetID(m.Namespace)); err != nil {
		return err
	}
	claims, err := m.ownClaims(ctx)
	for _, claim := range claims {
		if hypershift.String(claim, "spec", "volumeName") != "" {
			continue
		}
		// A conflict may mean that it has got a volume since it was listed.
		if err := m.Client.RemoveUnchanged(ctx, claim); err != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return err
}
