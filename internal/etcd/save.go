package etcd

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	etcdsnapshot "github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// candidates are the members to ask for a snapshot, in order.
type candidates struct {
	*Dialer
	names, ready []string
}

func findCandidates(ctx context.Context, c *kube.Client, controlPlane string) (candidates, error) {
	pods, err := c.All(ctx, hypershift.Pods, controlPlane, client.MatchingLabels{"app": hypershift.EtcdName})
	if err != nil {
		return candidates{}, err
	}
	// Readiness lags, so the others get their turn.
	ready, others := MemberNames(pods)
	found := candidates{names: slices.Concat(ready, others), ready: ready}
	if len(found.names) == 0 {
		return found, fmt.Errorf("etcd has no Pod in namespace %s; back up again when it runs", controlPlane)
	}
	// A lone member has no other to stand in for it after a passing fault.
	if len(found.names) == 1 {
		found.names = append(found.names, found.names[0])
	}
	found.Dialer, err = NewDialer(ctx, c, controlPlane)
	return found, err
}

// first tries each member until one succeeds.
func (c candidates) first(ctx context.Context, try func(pod string) error) error {
	var faults []string
	for _, name := range c.names {
		err := try(name)
		switch {
		case err == nil:
			return nil
		case apierrors.IsForbidden(err):
			return fmt.Errorf("%w; allow create on pods/portforward", err)
		case errors.Is(err, errWrite):
			return fmt.Errorf("%w; the folder for temporary files, %s, needs room for etcd's whole database", err,
				os.TempDir())
		}
		faults = append(faults, err.Error())
		if ctx.Err() != nil {
			return errors.New(strings.Join(faults, "; "))
		}
	}
	return fmt.Errorf("no member gave a snapshot (%s); back up again when etcd has a quorum and the API server can reach its nodes",
		strings.Join(slices.Compact(faults), "; "))
}

// CanSave returns nil if a member can be reached, and has a quorum.
func CanSave(ctx context.Context, c *kube.Client, controlPlane string) error {
	members, err := findCandidates(ctx, c, controlPlane)
	if err != nil {
		return err
	}
	return members.first(ctx, func(pod string) error {
		_, err := members.revision(ctx, pod)
		return err
	})
}

// Save writes a snapshot of a cluster's etcd to file, from the first member that
// passes a linearizable read, lacks no write that another has, and sends all of it.
func Save(
	ctx context.Context, c *kube.Client, controlPlane string, file *os.File,
) (snapshot hypershift.Snapshot, err error) {
	members, err := findCandidates(ctx, c, controlPlane)
	if err != nil {
		return snapshot, err
	}
	var newest int64
	if len(members.ready) > 0 && members.names[0] != members.names[1] {
		newest = members.newestRevision(ctx, members.ready)
	}
	err = members.first(ctx, func(pod string) (err error) {
		snapshot, err = members.save(ctx, pod, newest, file)
		return err
	})
	return snapshot, err
}

// MemberNames returns the names of etcd's members among a control plane's Pods.
func MemberNames(pods []*unstructured.Unstructured) (ready, others []string) {
	for _, pod := range pods {
		switch {
		case hypershift.ReadyEtcdPods([]*unstructured.Unstructured{pod}) > 0:
			ready = append(ready, pod.GetName())
		case hypershift.IsEtcdPod(pod.GetName()):
			others = append(others, pod.GetName())
		}
	}
	return ready, others
}

// newestRevision returns the highest that a member serves. In one etcd no later
// linearizable read gives less, so a member that does has lost writes.
func (d *Dialer) newestRevision(ctx context.Context, pods []string) int64 {
	revisions := make([]int64, len(pods))
	var asking sync.WaitGroup
	for i, pod := range pods {
		// One that does not answer says why when its turn comes.
		asking.Go(func() { revisions[i], _ = d.revision(ctx, pod) })
	}
	asking.Wait()
	return slices.Max(revisions)
}

func (d *Dialer) revision(ctx context.Context, pod string) (int64, error) {
	member, err := d.Dial(ctx, pod)
	if err != nil {
		return 0, err
	}
	defer member.Close()
	return member.Revision(ctx)
}

func (d *Dialer) save(ctx context.Context, pod string, newest int64, file *os.File) (hypershift.Snapshot, error) {
	var none hypershift.Snapshot
	member, err := d.Dial(ctx, pod)
	if err != nil {
		return none, err
	}
	defer member.Close()
	// A member sends its own copy, however long it has been cut off.
	current, err := member.Revision(ctx)
	if err != nil {
		return none, err
	}
	if current < newest {
		return none, fmt.Errorf("%s: it is at revision %d, and another member at %d, "+
			"so the members hold different data; run `verify`", pod, current, newest)
	}
	status, err := member.Status(ctx)
	if err != nil {
		return none, err
	}
	peers, err := member.Peers(ctx)
	if err != nil {
		return none, err
	}
	_, err = file.Seek(0, io.SeekStart)
	if err = cmp.Or(err, file.Truncate(0)); err != nil {
		return none, fmt.Errorf("the snapshot %w: %w", errWrite, err)
	}
	snapshot := hypershift.Snapshot{EtcdVersion: status.Version, Members: len(peers)}
	buffer := bufio.NewWriterSize(file, 1<<20)
	if snapshot.Size, snapshot.SHA256, err = member.Snapshot(ctx, buffer); err != nil {
		return none, err
	}
	if err := buffer.Flush(); err != nil {
		return none, fmt.Errorf("the snapshot %w: %w", errWrite, err)
	}
	if snapshot.Revision, err = etcdsnapshot.Revision(file); err != nil {
		return none, fmt.Errorf("%s: its database cannot be read: %w", pod, err)
	}
	if snapshot.Revision < current {
		return none, fmt.Errorf("%s: its database ends at revision %d, though it serves %d", pod,
			snapshot.Revision, current)
	}
	return snapshot, nil
}
