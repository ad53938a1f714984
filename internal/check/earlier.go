package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// History looks for what a cluster's objects were before they last changed. The newest
// backups have the change too, so they would tell nothing.
type History struct {
	Velero *catalog.Velero
	// Backups are all that Velero has. Only those that could have the answer are read.
	Backups []velerov1.Backup
	// Of is the cluster as it is, or as its newest backup has it.
	Of *hosted.View
}

// Before returns the newest backup in which an object is sound, and is not what it is now. The Choice
// has no Backup if there is none. now is zero for an object that is gone. The backup has no digest
// of most Secrets, so the caller must see whether one differs.
func (h History) Before(ctx context.Context, id ordering.ID, now hosted.Content) (Choice, error) {
	survey := Survey{Options: Options{Now: time.Now()}, Velero: h.Velero, Names: []string{h.Of.Cluster.Key()}}
	// A restored cluster is older than its HostedCluster.
	if h.Of.Cluster.GetLabels()[velerov1.RestoreNameLabel] == "" {
		survey.After = h.Of.Cluster.GetCreationTimestamp().Add(-time.Second)
	}
	for survey.Before = now.Changed.Time; h.anyBackup(survey.After, survey.Before); {
		survey.Need = func(was *hosted.View) (report.Findings, bool) {
			// A backup that began before the change may have come to the object after it.
			content := was.Content(id)
			earlier := survey.Before.IsZero() || content.Changed.Time.Before(survey.Before) || content.Digest != now.Digest
			return nil, was.Exists() && was.Has(id) && content.Flaw == "" && earlier &&
				!hosted.IdentityOf(was.Cluster.Unstructured).Differs(hosted.IdentityOf(h.Of.Cluster.Unstructured))
		}
		choices, _, err := survey.Choose(ctx)
		switch {
		case errors.Is(err, hypershift.ErrUnknownCluster):
			return Choice{}, nil
		case err != nil:
			return Choice{}, err
		case errors.Is(choices[0].Unsure, catalog.ErrNoAccess):
			return Choice{}, choices[0].Unsure
		case choices[0].Backup == nil:
			return Choice{}, nil
		}
		then := choices[0].View.Content(id)
		if then.Digest == "" || then.Digest != now.Digest {
			return choices[0], nil
		}
		// That write left the data as it was.
		if survey.Before = then.Changed.Time; then.Changed.IsZero() || then.Repaired {
			break
		}
	}
	return Choice{}, nil
}

func (h History) anyBackup(after, before time.Time) bool {
	return slices.ContainsFunc(h.Backups, func(b velerov1.Backup) bool {
		started := catalog.Started(&b)
		return started.After(after) && (before.IsZero() || !started.After(before)) &&
			scope.Covers(b.Spec, h.Of.Cluster, scope.Existing{})
	})
}

// ChangedSigner is one whose key is not that of an earlier backup.
type ChangedSigner struct {
	hosted.Signer
	// Backup is the last that has the earlier key.
	Backup *velerov1.Backup
}

// ChangedSigners leaves out those that repair has put back.
func (h History) ChangedSigners(ctx context.Context) (changed []ChangedSigner, err error) {
	for _, signer := range hosted.Signers {
		id := h.Of.InPlane(hypershift.Secrets, signer.Name)
		if now := h.Of.Content(id); now.Digest != "" && !now.Changed.IsZero() && !now.Repaired {
			earlier, err := h.Before(ctx, id, now)
			if err != nil {
				return nil, fmt.Errorf("comparing %s with earlier backups: %w", id, err)
			}
			if earlier.Backup != nil {
				changed = append(changed, ChangedSigner{signer, earlier.Backup})
			}
		}
	}
	return changed, nil
}

// Finding is hosted.View.SignerChanged.
func (c ChangedSigner) Finding(v *hosted.View, accident bool) report.Findings {
	return v.SignerChanged(c.Signer, c.Backup.Name, c.Backup.Status.Expiration, accident)
}

// signerHistory is what a Cache keeps of a cluster's signers in one backup.
type signerHistory struct {
	// of has only the HostedCluster, and the signers' Contents.
	of      *hosted.View
	changed kube.Once[[]ChangedSigner]
}

func newSignerHistory(cluster *unstructured.Unstructured, objects hosted.Objects) *signerHistory {
	set, id := hosted.NewSet(), hosted.Key(cluster.GetNamespace(), cluster.GetName())
	set.Objects[id] = cluster
	of := hosted.NewView(id, &ordering.Graph{}, set)
	for _, signer := range hosted.Signers {
		secret := of.InPlane(hypershift.Secrets, signer.Name)
		set.Contents[secret] = objects.Content(secret)
	}
	return &signerHistory{of: of}
}

// changedSigners tells of a live cluster by its newest restorable backup, so it needs no right to any Secret.
func (s *Survey) changedSigners(ctx context.Context, r *ranking) (findings report.Findings) {
	if r.live == nil || r.best == nil || r.best.signers == nil {
		return nil
	}
	signers := r.best.signers
	changed, err := signers.changed.Get(func() ([]ChangedSigner, error) {
		return History{Velero: s.Velero, Backups: s.listed, Of: signers.of}.ChangedSigners(ctx)
	})
	if err != nil {
		findings.On(report.SignersNotChecked, signers.of.ID, "may have other signers than it had: "+err.Error(),
			"run this again")
	}
	for _, c := range changed {
		if slices.ContainsFunc(s.listed, func(b velerov1.Backup) bool { return keyOf(&b) == keyOf(c.Backup) }) {
			findings = append(findings, c.Finding(signers.of, false)...)
		}
	}
	return findings
}
