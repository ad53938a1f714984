package rollback

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Method is the form in which a backup holds etcd.
type Method string

// The methods.
const (
	Snapshot Method = "snapshot"
	Volumes  Method = "volumes"
)

// Request is what the user asks for.
type Request struct {
	// Backup is "" for the newest that is restorable, or that of an unfinished rollback.
	Backup string
	// Before, unless zero, leaves out the backups that started after it.
	Before time.Time
	Undo   bool
	// FinishDeletions is as for a fence.
	FinishDeletions bool
}

func (r Request) allows(backup report.Backup) bool {
	return (r.Backup == "" || r.Backup == backup.Name) && (r.Before.IsZero() || !backup.Started.After(r.Before))
}

// Plan is what a run will do, and afterwards what it did. Its JSON is a promise.
type Plan struct {
	OK        bool   `json:"ok"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Undo      bool   `json:"undo"`
	// Resumed says that an earlier run has done the steps before these.
	Resumed bool           `json:"resumed"`
	Backup  *report.Backup `json:"backup,omitempty"`
	Method  Method         `json:"method,omitempty"`
	// LosesSince is the time after which all that was written to etcd is lost.
	// It is absent for the undo of a rollback whose data was never served.
	LosesSince time.Time `json:"losesSince,omitzero"`
	// NewerMachines have no Node in the backup's etcd.
	NewerMachines []string        `json:"newerMachines,omitempty"`
	Steps         []string        `json:"steps"`
	Findings      report.Findings `json:"findings"`
	Done          bool            `json:"done"`
	// Kept is where the data that was replaced is now: a folder on each member's
	// volume, or PersistentVolumes.
	Kept []string `json:"kept,omitempty"`

	record *record
	// after identifies the rollback that was the last when this one was planned.
	after string
	began bool
}

// Terms implements job.Plan.
func (p *Plan) Terms() map[types.NamespacedName][]string {
	if !p.OK {
		return nil
	}
	terms := slices.Concat([]string{"backup " + p.Backup.Name}, p.Steps, job.TermsOf(p.Findings))
	if p.after != "" {
		terms = append(terms, "an earlier rollback, "+p.after)
	}
	return map[types.NamespacedName][]string{{Namespace: p.Namespace, Name: p.Name}: terms}
}

// Refuse implements job.Plan.
func (p *Plan) Refuse(cluster types.NamespacedName, code report.Code, message, remedy string) {
	p.Findings.On(code, hosted.Key(cluster.Namespace, cluster.Name), message, remedy)
	p.OK, p.Findings = false, p.Findings.Sorted()
}

// Succeeded reports whether the plan, or its outcome, has no error.
func (p *Plan) Succeeded() bool { return p.OK }

func (r *Rollback) id() ordering.ID {
	return ordering.NewID(hypershift.HostedClusters, r.Cluster.Namespace, r.Cluster.Name)
}

// Plan reads, and writes nothing to the hosted cluster. A refusal is a finding,
// which leaves the plan not OK.
func (r *Rollback) Plan(ctx context.Context) (*Plan, error) {
	var err error
	if r.cluster, _, err = r.fence().Read(ctx); err != nil {
		return nil, err
	}
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	p := &Plan{Namespace: r.Cluster.Namespace, Name: r.Cluster.Name, Undo: r.Undo, Steps: []string{}}
	if r.record != nil {
		p.after = r.record.Job.ID
	}
	if message, remedy, err := r.whyNot(ctx); err != nil {
		return nil, err
	} else if message != "" {
		p.Findings.On(report.RollbackRefused, r.id(), message, remedy)
	} else if err := r.choose(ctx, p, r.Request); err != nil {
		return nil, err
	}
	p.Findings = p.Findings.Sorted()
	if p.OK = !p.Findings.HasErrors(); p.OK {
		p.Backup, p.Method, p.LosesSince = &p.record.Backup, p.record.Method, p.record.DataTime
		if p.Undo {
			p.LosesSince = time.Time{}
		}
		if p.Undo && p.record.Replaced {
			p.LosesSince = p.record.Began
		}
		for _, s := range p.record.remaining() {
			p.Steps = append(p.Steps, s.does)
		}
	}
	return p, nil
}

// whyNot tells of a cluster that no backup can be rolled back into.
func (r *Rollback) whyNot(ctx context.Context) (message, remedy string, err error) {
	if message, remedy := Bar(r.cluster); message != "" {
		return message, remedy, nil
	}
	set, err := r.Client.Find(ctx, fill.SetID(r.cluster.ControlPlane()))
	switch {
	case err != nil:
	case set == nil:
		return "has no StatefulSet etcd", "wait until HyperShift has made one; it does not while the cluster is paused", nil
	case hypershift.String(set, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete":
		return "has a StatefulSet etcd that deletes its volumes when it is scaled down",
			"set its persistentVolumeClaimRetentionPolicy to Retain, as HyperShift does", nil
	}
	return "", "", err
}

// choose gives the plan its record: the last one, to finish or to undo, or a new one.
func (r *Rollback) choose(ctx context.Context, p *Plan, request Request) error {
	last, command := r.record, fmt.Sprintf("%s rollback %s", report.Program(), r.Cluster)
	unfinished := last != nil && last.Next != ""
	// Nodes that never come back must not keep another backup from being tried.
	stopped := unfinished && last.Next != awaitNodes.name
	switch {
	case unfinished && last.remaining() == nil:
		return fmt.Errorf("ConfigMap %s/%s names the step %q, which this build does not know; use a newer one",
			r.stored.Namespace, recordName, last.Next)
	case unfinished && request.Undo == last.Undo && request.allows(last.Backup):
		p.record, p.Resumed = last, true
	case request.Undo && last == nil:
		p.Findings.On(report.RollbackRefused, r.id(), "has no rollback to undo", "to go back to a backup, leave out --undo")
	case request.Undo:
		return r.planUndo(ctx, p)
	case stopped && last.Undo:
		p.Findings.On(report.RollbackRefused, r.id(), "is in the middle of undoing a rollback",
			"finish that with `"+command+" --undo`")
	case stopped:
		p.Findings.On(report.RollbackRefused, r.id(), "is in the middle of a rollback to backup "+last.Backup.Name,
			"finish that with `"+command+"`, or take it back with --undo")
	default:
		return r.planNew(ctx, p, request.Backup)
	}
	return nil
}

func (r *Rollback) planNew(ctx context.Context, p *Plan, backup string) error {
	source, err := r.Backups.Examine(ctx, backup, r.cluster)
	if err != nil {
		return err
	}
	if p.Backup, p.Findings = source.Backup, source.Findings; p.Findings.HasErrors() {
		return nil
	}
	p.record = &record{
		Cluster: r.cluster.GetUID(), Backup: *source.Backup, Method: source.Method, Revision: source.Revision,
		Next:     holdRepair.name,
		DataTime: source.DataTime, Began: time.Now().UTC().Truncate(time.Second), Minors: r.cluster.Minors(),
		Job: fill.Job{ID: fill.NewID(), Members: r.cluster.EtcdMembers(), Snapshot: source.Snapshot},
	}
	if r.record != nil && !r.record.Undo {
		previous := *r.record
		previous.Next, previous.Findings, previous.Previous = "", nil, nil
		p.record.Previous = &previous
	}
	keys, err := live.AESKeys(ctx, r.Client, r.cluster)
	if err != nil {
		return err
	}
	if len(keys) > 0 {
		p.record.Key = digestOf(keys[len(keys)-1])
	}
	return r.compareMachines(ctx, p, source)
}

const restartClients = "afterwards, restart each node's kubelet, and the guest's controllers"

// compareMachines tells of the Machines that have come or gone since the backup.
// They live on the management cluster, and do not go back with etcd.
func (r *Rollback) compareMachines(ctx context.Context, p *Plan, source Source) error {
	machines, err := r.Client.AllMetadata(ctx, hypershift.Machines, r.cluster.ControlPlane())
	gone := slices.Clone(source.Machines)
	for _, machine := range machines {
		gone = slices.DeleteFunc(gone, func(name string) bool { return name == machine.GetName() })
		if !slices.Contains(source.Machines, machine.GetName()) || slices.Contains(source.WithoutNode, machine.GetName()) {
			p.NewerMachines = append(p.NewerMachines, machine.GetName())
			p.Findings.On(report.RollbackLosesNode, ordering.IDOf(machine),
				"is newer than the backup's etcd, which has no Node for it",
				"afterwards, restart its kubelet or delete the Machine; auto-repair, if on, replaces it")
		}
	}
	for _, name := range gone {
		p.Findings.On(report.RollbackGhostNode, ordering.NewID(hypershift.Machines, r.cluster.ControlPlane(), name),
			"is gone since the backup, whose etcd still has its Node",
			"afterwards, delete that Node if it stays")
	}
	return err
}

func (r *Rollback) planUndo(ctx context.Context, p *Plan) error {
	undo := *r.record
	undo.Undo, undo.Findings = true, nil
	undo.Next = undo.steps()[0].name
	p.record = &undo
	if !undo.Touched {
		return nil
	}
	if message := acrossMinors(undo.Minors, r.cluster.Minors()); message != "" {
		p.Findings.On(report.RollbackRefused, r.id(), message, "roll back to a newer backup instead")
	}
	keys, err := live.AESKeys(ctx, r.Client, r.cluster)
	if err != nil {
		return err
	}
	if undo.Key != "" && !slices.ContainsFunc(keys, func(key []byte) bool { return digestOf(key) == undo.Key }) {
		p.Findings.On(report.EncryptionKeyWrong, r.id(), "no longer has the key that decrypts the old data's Secrets",
			"make that key this cluster's backupKey, or roll back to a newer backup instead")
	}
	for i, old := range undo.Old {
		volume, err := kube.Find[corev1.PersistentVolume](ctx, r.Client, "", old.Spec.VolumeName)
		if err != nil {
			return err
		}
		if old.Spec.VolumeName != "" && (volume == nil || volume.Spec.ClaimRef == nil ||
			volume.Spec.ClaimRef.Namespace != r.cluster.ControlPlane() || volume.Spec.ClaimRef.Name != fill.ClaimName(i)) {
			p.Findings.On(report.RollbackRefused, r.id(), "no longer has its old PersistentVolume "+old.Spec.VolumeName,
				"roll back to a backup instead")
		}
	}
	if undo.Replaced {
		p.Findings.On(report.RollbackNotBumped, r.id(),
			"will see etcd's revision go back, so programs on its nodes may keep stale caches", restartClients)
	}
	return nil
}

// kept lists where the data is that a finished run has replaced.
func (rec *record) kept() (places []string) {
	switch {
	case rec.Undo && rec.Method == Volumes:
		return rec.Undone
	case rec.Undo && rec.Replaced:
		return []string{rec.Job.Undone()}
	case rec.Undo:
		return nil
	case rec.Method == Snapshot:
		return []string{rec.Job.Kept()}
	}
	for _, old := range rec.Old {
		if old.Spec.VolumeName != "" {
			places = append(places, old.Spec.VolumeName)
		}
	}
	return places
}

// Subjects returns the one that the plan is about.
func (p *Plan) Subjects() []types.NamespacedName {
	return []types.NamespacedName{{Namespace: p.Namespace, Name: p.Name}}
}
