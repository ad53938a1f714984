// Package rollback takes a live hosted cluster's etcd back to a backup, and keeps
// its nodes. Each step can be run again, and a record in the cluster says which
// is next, so a rollback that was killed is finished, or undone, by another.
package rollback

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Rollback is one run of the command: Plan, and then Run.
type Rollback struct {
	Client *kube.Client
	// Cluster names the HostedCluster.
	Cluster types.NamespacedName
	Backups Backups
	Etcd    Etcd
	Request
	job.Pace

	cluster hypershift.Cluster
	record  *record
	stored  *corev1.ConfigMap
}

type step struct {
	// name is stored in the record.
	name, does string
	run        func(*Rollback, context.Context) error
}

var (
	holdRepair  = step{"hold", "Hold auto-repair", (*Rollback).holdRepair}
	stopWriters = step{"stop",
		"Pause HyperShift and Cluster API, and stop every Pod but etcd's; the guest's API is down from here on",
		(*Rollback).stopWriters}
	chooseBump  = step{"measure", "Choose a revision past the live one", (*Rollback).chooseBump}
	replaceData = step{"replace",
		"Stop etcd, move each member's data aside on its volume, and fill it from the snapshot", (*Rollback).replaceData}
	noteVolumes    = step{"note-volumes", "Stop etcd", (*Rollback).noteVolumes}
	releaseVolumes = step{"release-volumes", "Set etcd's PersistentVolumes to Retain, and delete their claims",
		(*Rollback).releaseVolumes}
	restoreVolumes = step{"restore-volumes",
		"Have Velero restore etcd's claims, and give every member the newest sound database among them",
		(*Rollback).restoreVolumes}
	expectOldData = step{"expect-old-data", "Stop etcd, and see that each member still has its old data",
		(*Rollback).expectOldData}
	putBackData = step{"put-back", "Move each member's data aside on its volume, and put the old data back",
		(*Rollback).putBackData}
	putBackVolumes = step{"put-back-volumes",
		"Stop etcd, set its PersistentVolumes to Retain, and bind its claims to the old ones", (*Rollback).putBackVolumes}
	startEtcd    = step{"start-etcd", "Start etcd", (*Rollback).startEtcd}
	proveEtcd    = step{"prove", "See that the members are one etcd, with equal hashes", (*Rollback).proveEtcd}
	startWriters = step{"start", "Start the other Pods", (*Rollback).startWriters}
	liftFence    = step{"lift", "Unpause HyperShift and Cluster API", (*Rollback).liftFence}
	awaitNodes   = step{"nodes", "Turn auto-repair back on for each pool as its nodes report in", (*Rollback).awaitNodes}
)

// steps lists them all. An undo waits for neither etcd nor the API server: the
// old data may be damaged, and must come back all the same.
func (rec *record) steps() []step {
	var middle []step
	switch {
	case !rec.Undo && rec.Method == Snapshot:
		middle = []step{chooseBump, replaceData, startEtcd, proveEtcd}
	case !rec.Undo:
		middle = []step{chooseBump, noteVolumes, releaseVolumes, restoreVolumes, startEtcd, proveEtcd}
	case !rec.Touched: // nothing need stop that has not
		return []step{startEtcd, startWriters, liftFence, awaitNodes}
	case rec.Method == Volumes:
		middle = []step{putBackVolumes, startEtcd}
	case rec.Replaced:
		middle = []step{expectOldData, putBackData, startEtcd}
	default:
		middle = []step{putBackData, startEtcd}
	}
	return slices.Concat([]step{holdRepair, stopWriters}, middle, []step{startWriters, liftFence, awaitNodes})
}

// remaining lists the steps from Next on.
func (rec *record) remaining() []step {
	steps := rec.steps()
	if at := slices.IndexFunc(steps, func(s step) bool { return s.name == rec.Next }); at >= 0 {
		return steps[at:]
	}
	return nil
}

// countsOnTheFence reports whether the next step lies between stopping the writers and starting them.
func (rec *record) countsOnTheFence() bool {
	at := func(name string) int {
		return slices.IndexFunc(rec.steps(), func(s step) bool { return s.name == name })
	}
	return at(stopWriters.name) >= 0 && at(stopWriters.name) < at(rec.Next) && at(rec.Next) < at(startWriters.name)
}

// Run carries out a plan that is OK, and writes the outcome into it. After an
// error, another run goes on from the step that failed.
func (r *Rollback) Run(ctx context.Context, plan *Plan) error {
	r.record, plan.began = plan.record, true
	if err := r.Do(ctx, r.save); err != nil {
		return err
	}
	// Someone may have started the writers by hand since the last run.
	if r.record.countsOnTheFence() {
		if err := r.Do(ctx, r.stopWriters); err != nil {
			return r.unfinished(err)
		}
	}
	var steps []job.Step
	left := r.record.remaining()
	for i, s := range left {
		steps = append(steps, job.Step{Name: s.does, Run: func(ctx context.Context) error {
			if err := s.run(r, ctx); err != nil || i+1 == len(left) {
				return err
			}
			r.record.Next = left[i+1].name
			return r.Do(ctx, r.save)
		}})
	}
	if _, err := r.Steps(ctx, steps...); err != nil {
		return r.unfinished(err)
	}
	return r.conclude(ctx, plan)
}

func (r *Rollback) conclude(ctx context.Context, plan *Plan) error {
	rec := r.record
	plan.Findings = append(plan.Findings, rec.Findings...)
	undone := rec.Undo && rec.CannotUndo == ""
	if rec.CannotUndo != "" {
		plan.Findings.On(report.RollbackRefused, r.id(),
			"was started again with its data as it was, since the old data is not all there: "+rec.CannotUndo,
			"roll back to a backup instead")
	} else {
		plan.Kept = rec.kept()
	}
	plan.Done, plan.OK = rec.CannotUndo == "", !plan.Findings.HasErrors()
	if undone && rec.Previous == nil {
		return r.Do(ctx, func(ctx context.Context) error { return client.IgnoreNotFound(r.Client.Delete(ctx, r.stored)) })
	}
	if undone {
		r.record = rec.Previous
		return r.Do(ctx, r.save)
	}
	rec.Next, rec.Undo, rec.CannotUndo, rec.Findings = "", false, "", nil
	return r.Do(ctx, r.save)
}

// unfinished says what state the cluster is left in, and how to get out of it.
func (r *Rollback) unfinished(err error) error {
	state := "is stopped, or partly so, and its auto-repair is held"
	if r.record.Next == awaitNodes.name {
		state = "runs, and auto-repair stays held for the pools whose nodes are awaited"
	}
	command := fmt.Sprintf("%s rollback %s", report.Program(), r.Cluster)
	if r.record.Undo {
		return fmt.Errorf("%w. %s %s; run `%s --undo` to go on", err, r.Cluster, state, command)
	}
	return fmt.Errorf("%w. %s %s; run `%s` to go on, or with --undo to go back to the old data", err, r.Cluster,
		state, command)
}

func (r *Rollback) fence() *fence.Fence {
	return &fence.Fence{Client: r.Client, Cluster: r.Cluster, For: fence.Rollback, Pace: r.Pace,
		FinishDeletions: r.FinishDeletions}
}
