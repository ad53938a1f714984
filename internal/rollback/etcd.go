package rollback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// stragglerTime is how long a quorum that serves waits for the last member,
// while the guest's API is down.
const stragglerTime = 3 * time.Minute

// Etcd asks the members of a control plane's etcd, by their Pods' names.
type Etcd interface {
	// Revision is a member's own, which needs no quorum.
	Revision(ctx context.Context, controlPlane, pod string) (int64, error)
	Compare(ctx context.Context, controlPlane string, pods []string) etcd.Comparison
}

// PortForward is the Etcd that goes through the API server.
type PortForward struct{ Client *kube.Client }

// Revision implements Etcd.
func (p PortForward) Revision(ctx context.Context, controlPlane, pod string) (int64, error) {
	status, err := etcd.StatusOf(ctx, p.Client, controlPlane, pod)
	return status.Revision, err
}

// Compare implements Etcd.
func (p PortForward) Compare(ctx context.Context, controlPlane string, pods []string) etcd.Comparison {
	return etcd.Compare(ctx, p.Client, controlPlane, pods)
}

func (r *Rollback) members() fill.Members {
	return fill.Members{Client: r.Client, Namespace: r.cluster.ControlPlane(),
		Sign: func(ctx context.Context, key string) (fill.Access, error) {
			return r.Backups.Sign(ctx, r.record.Backup, key)
		}}
}

// chooseBump runs once the writers have stopped, so no client has seen a later
// revision. An etcd that is too damaged to answer is passed by the backup's age,
// and by where the last rollback left it.
func (r *Rollback) chooseBump(ctx context.Context) error {
	job, answered := &r.record.Job, false
	job.Bump = fill.Bump(time.Since(r.record.Backup.Started))
	for i := range job.Members {
		live, err := r.Etcd.Revision(ctx, r.cluster.ControlPlane(), fill.MemberName(i))
		if err != nil {
			r.Say("going on without a revision: " + err.Error())
			continue
		}
		job.Bump, answered = max(job.Bump, live-r.record.Revision+fill.MinBump), true
	}
	if !answered {
		if last := r.record.Previous; last != nil {
			job.Bump = max(job.Bump, last.Revision+last.Job.Bump+fill.Bump(time.Since(last.Began))-r.record.Revision)
		}
		r.record.Findings.On(report.RollbackNotBumped, r.id(),
			"had no etcd member that told its revision, so the new one is an estimate, and may not be past it",
			restartClients)
	}
	r.record.Touched = r.record.Method == Snapshot // volumes are touched once their claims are noted
	return ctx.Err()
}

// refusedError is a member's final word on a job.
type refusedError struct{ error }

// runJob has every member do one action. watch may end the wait with an error.
func (r *Rollback) runJob(ctx context.Context, action fill.Action, watch func() error) error {
	job := r.record.Job
	job.Action = action
	if err := r.members().Start(ctx, job, nil); err != nil {
		return err
	}
	return r.Until(ctx, func(ctx context.Context) (string, error) {
		state, err := r.members().Poll(ctx)
		switch {
		case err != nil:
			return "", err
		case state.Failure != "":
			return "", refusedError{errors.New(state.Failure)}
		case state.Done && state.Filled != job.Members:
			return "", fmt.Errorf("Secret %s/%s was deleted in mid-rollback", r.cluster.ControlPlane(), fill.Name)
		case state.Done:
			for _, why := range state.PassedOver {
				r.record.Findings.On(report.EtcdMemberDamaged, r.id(), "starts from another member's database: "+why,
					"find out why that volume's copy was of no use")
			}
			return "", nil
		case watch != nil:
			err = watch()
		}
		return "the members: " + state.Note, err
	})
}

func (r *Rollback) replaceData(ctx context.Context) error {
	err := r.runJob(ctx, fill.Replace, nil)
	r.record.Replaced = err == nil
	return err
}

// expectOldData keeps an undo from giving some members the old data and not others.
func (r *Rollback) expectOldData(ctx context.Context) error {
	err := r.runJob(ctx, fill.ExpectKept, nil)
	if refused, ok := errors.AsType[refusedError](err); ok {
		r.record.CannotUndo = refused.Error()
		return nil
	}
	return err
}

func (r *Rollback) putBackData(ctx context.Context) error {
	if r.record.CannotUndo != "" {
		return nil
	}
	return r.runJob(ctx, fill.PutBack, nil)
}

func (r *Rollback) startEtcd(ctx context.Context) error {
	err := r.Until(ctx, func(ctx context.Context) (string, error) {
		if done, err := r.members().Finish(ctx); done || err != nil {
			return "", err
		}
		return "our Pods to make way for etcd's", nil
	})
	if err != nil {
		return err
	}
	if err := r.members().Forget(ctx); err != nil {
		return err
	}
	if err := r.fence().StartEtcd(ctx); err != nil || r.record.Undo {
		return err
	}
	// Whoever tried to repair etcd may have scaled it down, and HyperShift is paused.
	return r.Client.FindAndEdit(ctx, fill.SetID(r.cluster.ControlPlane()), func(obj *unstructured.Unstructured) {
		_ = unstructured.SetNestedField(obj.Object, int64(r.record.Job.Members), "spec", "replicas") // a StatefulSet has a spec
	})
}

func (r *Rollback) proveEtcd(ctx context.Context) error {
	members, controlPlane := r.record.Job.Members, r.cluster.ControlPlane()
	var quorumSince time.Time
	return r.Until(ctx, func(ctx context.Context) (string, error) {
		pods, err := r.Client.All(ctx, hypershift.Pods, controlPlane, client.MatchingLabels{"app": hypershift.EtcdName})
		if err != nil {
			return "", err
		}
		ready, _ := etcd.MemberNames(pods)
		var others []string
		for i := range members {
			if !slices.Contains(ready, fill.MemberName(i)) {
				others = append(others, fill.MemberName(i))
			}
		}
		if len(ready) <= members/2 {
			quorumSince = time.Time{}
		} else if quorumSince.IsZero() {
			quorumSince = time.Now()
		}
		if len(others) > 0 && (quorumSince.IsZero() || time.Since(quorumSince) < stragglerTime) {
			return report.Some(others) + " to be ready", nil
		}
		switch found := r.Etcd.Compare(ctx, controlPlane, ready); {
		case found.Split != "" || found.Differ != "":
			return "", found.Err()
		case apierrors.IsForbidden(found.Unknown):
			r.record.Findings.On(report.EtcdHashNotChecked, r.id(),
				"its etcd members are ready, and were not compared: "+found.Unknown.Error(),
				"run `"+report.Program()+" verify` as a user who may port-forward")
		case found.Err() != nil:
			return "etcd's members to answer: " + found.Err().Error(), nil
		}
		for _, name := range others {
			r.record.Findings.On(report.RollbackMemberStuck, ordering.NewID(hypershift.Pods, controlPlane, name),
				"does not serve, although the other members do",
				"delete this Pod and its PersistentVolumeClaim, which destroys this member's data; it then copies the others'")
		}
		return "", nil
	})
}
