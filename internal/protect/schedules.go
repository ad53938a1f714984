package protect

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
)

// target is what one Schedule is for. A named cluster gets a Schedule of its own. A selector
// gets one Schedule, which Velero applies to whichever clusters there are at the time.
type target struct {
	// subject says it in words, and readable begins the Schedule's name.
	subject, readable string
	namespaces        []string
	// clusters are those that it means today.
	clusters []hypershift.Cluster
	// was is the Schedule that it has, or nil, and want the one that it is to have.
	was, want *velerov1.Schedule
}

func (p *Protector) targets(clusters []hypershift.Cluster) (all []*target) {
	for _, id := range p.Names {
		t := &target{
			subject: id.Namespace + "/" + id.Name, readable: id.Name,
			namespaces: []string{id.Namespace, hypershift.ControlPlaneNamespace(id.Namespace, id.Name)},
		}
		t.clusters = slices.DeleteFunc(slices.Clone(clusters), func(c hypershift.Cluster) bool {
			return c.Key() != t.subject
		})
		all = append(all, t)
	}
	if len(all) > 0 {
		return all
	}
	t := &target{subject: "every hosted cluster", readable: "all", namespaces: []string{"*"}, clusters: clusters}
	if p.Selector != nil {
		t.subject, t.readable = t.subject+" with "+metav1.FormatLabelSelector(p.Selector), "by-label"
	}
	return []*target{t}
}

func isOurs(s *velerov1.Schedule) bool { return s.Labels[hypershift.ProtectLabel] != "" }

// match fills in a target's Schedules. A name differs between management clusters: they may share
// a bucket, and each would then take the other's backups for those of its own Schedule. So one of
// ours that GitOps has brought from elsewhere is known by its filters, and keeps its name.
func (p *Protector) match(t *target, site string, location client.ObjectKey, existing []velerov1.Schedule) (err error) {
	name, template := nameFor(t.readable, site, t.subject), p.spec(location.Name, t.namespaces...)
	template.LabelSelector = unlessFenced(p.Selector)
	i := slices.IndexFunc(existing, func(s velerov1.Schedule) bool { return s.Name == name })
	if i < 0 {
		i = slices.IndexFunc(existing, func(s velerov1.Schedule) bool {
			return isOurs(&s) && slices.Equal(s.Spec.Template.IncludedNamespaces, t.namespaces) &&
				equality.Semantic.DeepEqual(s.Spec.Template.LabelSelector, template.LabelSelector)
		})
	}
	if i >= 0 {
		t.was, name = &existing[i], existing[i].Name
	}
	t.want = &velerov1.Schedule{
		TypeMeta: metav1.TypeMeta{APIVersion: velerov1.SchemeGroupVersion.String(), Kind: "Schedule"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: location.Namespace, Name: name,
			Labels:      map[string]string{hypershift.ProtectLabel: "true"},
			Annotations: map[string]string{hypershift.EveryAnnotation: report.Length(p.Every)},
		},
		// With an owner, the backups would go with their Schedule.
		Spec: velerov1.ScheduleSpec{Template: template, UseOwnerReferencesInBackup: new(false)},
	}
	if p.Remove {
		return nil
	}
	if t.want.Spec.Schedule, err = schedule.Cron(p.Every, name); err != nil {
		return fmt.Errorf("--every: %w", err)
	}
	return nil
}

// result returns the Schedule as it will stand. It has the fields that protect decides, and
// keeps what people have added, such as hooks.
func (t *target) result() *velerov1.Schedule {
	if t.was == nil {
		return t.want.DeepCopy()
	}
	s, want := t.was.DeepCopy(), t.want.DeepCopy()
	kube.Annotate(s, hypershift.EveryAnnotation, want.Annotations[hypershift.EveryAnnotation])
	s.Spec.Schedule, s.Spec.Paused = want.Spec.Schedule, false
	s.Spec.UseOwnerReferencesInBackup = want.Spec.UseOwnerReferencesInBackup
	to, from := &s.Spec.Template, want.Spec.Template
	to.IncludedNamespaces, to.IncludedResources = from.IncludedNamespaces, from.IncludedResources
	to.LabelSelector, to.SnapshotMoveData = from.LabelSelector, from.SnapshotMoveData
	to.StorageLocation, to.TTL = from.StorageLocation, from.TTL
	return s
}

func (t *target) differs() bool {
	return t.was == nil || !equality.Semantic.DeepEqual(t.result(), t.was)
}

// how says when a Schedule backs up, where to, and for how long.
func how(s *velerov1.Schedule) string {
	text := fmt.Sprintf("every %s (%s) to storage location %s, kept for %s",
		cmp.Or(s.Annotations[hypershift.EveryAnnotation], "so often"), s.Spec.Schedule,
		s.Spec.Template.StorageLocation, report.Length(s.Spec.Template.TTL.Duration))
	if s.Spec.Paused {
		text += ", and paused"
	}
	return text
}

// change is a Schedule to write. was is nil if there is none yet, and want if it is to go.
type change struct{ was, want *velerov1.Schedule }

func (c change) write(ctx context.Context, api client.Client) error {
	switch {
	case c.want == nil:
		// Someone may have made the Schedule its backups' owner.
		policy := metav1.DeletePropagationBackground
		if owns := c.was.Spec.UseOwnerReferencesInBackup; owns != nil && *owns {
			policy = metav1.DeletePropagationOrphan
		}
		return client.IgnoreNotFound(api.Delete(ctx, c.was, client.PropagationPolicy(policy)))
	case c.was == nil:
		return client.IgnoreAlreadyExists(api.Create(ctx, c.want.DeepCopy()))
	}
	return api.Patch(ctx, c.want.DeepCopy(), client.MergeFrom(c.was))
}
