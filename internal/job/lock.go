package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"sync"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// A hosted cluster's lock is a Lease beside its HostedCluster. No two clocks are
// compared: a holder counts as dead once another has watched its Lease stay
// unchanged for takeOverAfter.
const (
	leasePrefix   = "hcpdr-"
	lockLabel     = hypershift.Prefix + "lock"
	renewEvery    = 2 * time.Second
	takeOverAfter = 10 * time.Second
)

// ErrLockLost is the cause of a context that ended because another command has
// taken a lock over, or someone has deleted it.
var ErrLockLost = errors.New("this command no longer holds the cluster's lock, so it has stopped writing")

// LockedError says that another command is working on a cluster.
type LockedError struct{ lease *coordinationv1.Lease }

func (e LockedError) Error() string { return "is locked by " + describeHolder(e.lease) }

// WhileLocked is the remedy for a LockedError.
const WhileLocked = "wait until that command has ended, or stop it; then run this one again"

func describeHolder(lease *coordinationv1.Lease) string {
	holder := "an unknown command"
	if lease.Spec.HolderIdentity != nil {
		holder = report.Clean(*lease.Spec.HolderIdentity)
	}
	return holder + " since " + lease.CreationTimestamp.UTC().Format(time.RFC3339)
}

// Locker takes locks for one run of a command.
type Locker struct {
	Client *kube.Client
	// Command names the command to whoever finds a cluster locked.
	Command string
	// None is for a command that writes only Velero's objects, and so needs no lock.
	None bool
	Pace
}

func leaseOf(cluster types.NamespacedName) client.ObjectKey {
	return client.ObjectKey{Namespace: cluster.Namespace, Name: leasePrefix + cluster.Name}
}

// Holders describes the holder of each cluster's lock.
func Holders(ctx context.Context, c *kube.Client) (map[types.NamespacedName]string, error) {
	var leases coordinationv1.LeaseList
	err := c.List(ctx, &leases, client.HasLabels{lockLabel})
	holders := map[types.NamespacedName]string{}
	for _, lease := range leases.Items {
		cluster := types.NamespacedName{Namespace: lease.Namespace, Name: strings.TrimPrefix(lease.Name, leasePrefix)}
		holders[cluster] = describeHolder(&lease)
	}
	return holders, err
}

// SayWhoHolds reports the holder of a cluster's lock, if it has one.
func (l Locker) SayWhoHolds(ctx context.Context, cluster types.NamespacedName) {
	if lease := (&coordinationv1.Lease{}); l.Client.Get(ctx, leaseOf(cluster), lease) == nil {
		l.Say(cluster.String() + " " + LockedError{lease}.Error())
	}
}

func (l Locker) identity() string {
	name := fmt.Sprint("user ", os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // it only helps a person
	return fmt.Sprintf("%s (run by %s on %s, process %d)", l.Command, name, host, os.Getpid())
}

// lock is one that is held.
type lock struct {
	client *kube.Client
	lease  *coordinationv1.Lease

	mu sync.Mutex
	// renewed is by the wall clock, which also counts the time that a laptop sleeps.
	renewed time.Time
}

// take returns a cluster's lock, or a LockedError. It returns neither if the cluster's
// namespace is absent or being deleted, where no command could start a control plane.
func (l Locker) take(ctx context.Context, cluster types.NamespacedName) (held *lock, err error) {
	key, identity := leaseOf(cluster), l.identity()
	var first *coordinationv1.Lease
	var firstSeen time.Time
	err = l.Until(ctx, func(ctx context.Context) (string, error) {
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Labels: map[string]string{
				velerov1.ExcludeFromBackupLabel: "true", lockLabel: "true",
			}},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity: &identity, LeaseDurationSeconds: new(int32(takeOverAfter.Seconds())),
			},
		}
		switch err := l.Client.Create(ctx, lease); {
		case err == nil:
			held = &lock{client: l.Client, lease: lease}
			return "", nil
		case apierrors.IsNotFound(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return "", nil
		case !apierrors.IsAlreadyExists(err):
			return "", fmt.Errorf("creating the lock, Lease %s: %w", key, err)
		}
		if err := l.Client.Get(ctx, key, lease); err != nil {
			return "the lock", client.IgnoreNotFound(err)
		}
		if first == nil {
			first, firstSeen = lease, time.Now()
		}
		waitingFor := "the lock on " + cluster.String() + ", held by " + describeHolder(lease)
		switch {
		case time.Since(firstSeen) < takeOverAfter:
			return waitingFor, nil
		case lease.ResourceVersion != first.ResourceVersion:
			return "", LockedError{lease}
		}
		return waitingFor, l.Client.RemoveUnchanged(ctx, lease)
	})
	return held, err
}

// confirm renews the Lease, unless that was done too recently for anyone to have taken it over.
func (h *lock) confirm(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now().Round(0)
	if now.Sub(h.renewed).Abs() < renewEvery/2 {
		return nil
	}
	holder, _ := json.Marshal(h.lease.Spec.HolderIdentity) // a string always marshals
	patch := fmt.Appendf(nil,
		`[{"op":"test","path":"/spec/holderIdentity","value":%s},{"op":"add","path":"/spec/renewTime","value":%q}]`,
		holder, now.UTC().Format(metav1.RFC3339Micro))
	err := h.client.Patch(kube.GuardWrites(ctx, nil), h.lease.DeepCopy(), client.RawPatch(types.JSONPatchType, patch))
	switch {
	case err == nil:
		h.renewed = now
	case ctx.Err() == nil && !kube.MayPass(err):
		return fmt.Errorf("%w (%w)", ErrLockLost, err)
	}
	return err
}

// locks are those of one run, renewed until they are released.
type locks struct {
	all []*lock
	// ctx ends when one of them is lost. It lets no write through unless all are held.
	ctx  context.Context
	stop context.CancelCauseFunc
}

func keep(ctx context.Context) *locks {
	l := &locks{}
	ctx, l.stop = context.WithCancelCause(ctx)
	l.ctx = kube.GuardWrites(ctx, l.confirm)
	return l
}

// add starts to renew a lock, which may be nil.
func (l *locks) add(h *lock) {
	if h != nil {
		l.all = append(l.all, h)
		// After a fault that may pass, the next round or the next write tries again.
		go wait.UntilWithContext(l.ctx, func(ctx context.Context) { _ = l.confirmOne(ctx, h) }, renewEvery)
	}
}

func (l *locks) confirm(ctx context.Context) error {
	return kube.Do(l.all, func(h *lock) error { return l.confirmOne(ctx, h) })
}

func (l *locks) confirmOne(ctx context.Context, h *lock) error {
	err := h.confirm(ctx)
	if errors.Is(err, ErrLockLost) {
		l.stop(err)
	}
	return err
}

// release ignores errors: a Lease that is left behind is taken over.
func (l *locks) release(ctx context.Context) {
	l.stop(nil)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), takeOverAfter)
	defer cancel()
	_ = kube.Do(l.all, func(h *lock) error {
		if err := h.confirm(ctx); err != nil {
			return err
		}
		return h.client.Delete(ctx, h.lease)
	})
}

// Locked runs write under a cluster's lock. The error may be a LockedError.
func (l Locker) Locked(ctx context.Context, cluster types.NamespacedName, write func(context.Context) error) error {
	held, err := l.take(ctx, cluster)
	if err != nil {
		return err
	}
	kept := keep(ctx)
	kept.add(held)
	defer kept.release(ctx)
	return write(kept.ctx)
}
