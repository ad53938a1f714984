package rollback

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

const (
	// recordName is the ConfigMap, in the control-plane namespace, that holds the
	// last rollback. It stays afterwards, as the way back.
	recordName    = "etcd-rollback"
	recordKey     = "rollback.json"
	recordVersion = 1
)

// record is all that a later run needs to finish a rollback or to undo it.
type record struct {
	Version int `json:"v"`
	// Cluster is the HostedCluster's UID. A record that a restore has brought to
	// another copy of the cluster does not count there.
	Cluster types.UID     `json:"cluster"`
	Backup  report.Backup `json:"backup"`
	Method  Method        `json:"method"`
	Job     fill.Job      `json:"job"`
	// Revision is the snapshot's, and DataTime the moment whose data the backup has.
	Revision int64     `json:"revision,omitempty"`
	DataTime time.Time `json:"dataTime"`
	// Began and Minors are the time and the releases of the old data.
	Began  time.Time `json:"began"`
	Minors []string  `json:"minors,omitempty"`
	// Key is the digest of the key that the old data was being encrypted with.
	Key string `json:"key,omitempty"`
	// Previous is the rollback before, which an undo of this one makes the last again.
	Previous *record `json:"previous,omitempty"`

	// Next is the step to run next, and "" once there is none.
	Next string `json:"next,omitempty"`
	Undo bool   `json:"undo,omitempty"`
	// Touched is set before the first member's data is moved, and Replaced once
	// every member has the backup's.
	Touched  bool `json:"touched,omitempty"`
	Replaced bool `json:"replaced,omitempty"`
	// CannotUndo says why an undo is starting the cluster again as it found it.
	CannotUndo string `json:"cannotUndo,omitempty"`
	// Serving is when the API server was back, after which a Node's status counts.
	Serving  time.Time       `json:"serving,omitzero"`
	Findings report.Findings `json:"findings,omitempty"`

	// Old holds etcd's claims as they were, by member, for the volume method.
	Old []oldClaim `json:"old,omitempty"`
	// FailedRestores makes each try's Restore a new one.
	FailedRestores int `json:"failedRestores,omitempty"`
	// Undone names the PersistentVolumes that an undo has set aside.
	Undone []string `json:"undone,omitempty"`
}

// load reads the last rollback's record. It leaves r.record nil if there is none.
func (r *Rollback) load(ctx context.Context) error {
	r.record, r.stored = nil, &corev1.ConfigMap{}
	r.stored.Namespace, r.stored.Name = r.cluster.ControlPlane(), recordName
	stored, err := kube.Find[corev1.ConfigMap](ctx, r.Client, r.stored.Namespace, recordName)
	if stored == nil {
		return err
	}
	var last record
	_, err = hypershift.Decode(stored.Data[recordKey], &last, &last.Version, recordVersion, kube.Describe(stored),
		"deleting it allows a new rollback, and forgets how to undo the last")
	if r.stored = stored; err == nil && last.Cluster == r.cluster.GetUID() {
		r.record = &last
	}
	return err
}

// save fails if another run has written since this one read.
func (r *Rollback) save(ctx context.Context) error {
	r.record.Version = recordVersion
	text, err := json.Marshal(r.record)
	if err != nil {
		return err
	}
	r.stored.Data = map[string]string{recordKey: string(text)}
	if err = r.Client.Save(ctx, r.stored); apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return errors.New("someone else has changed " + kube.Describe(r.stored))
	}
	return err
}
