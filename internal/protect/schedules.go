package protect

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Protector is the command protect. A named cluster gets a Schedule of its own. A selector
// gets one Schedule, which Velero applies to whichever clusters there are at the time.
type Protector struct {
	Request
	Every time.Duration
	// Remove deletes the Schedules in place of writing them.
	Remove bool
	// NoWait leaves the first backup to the Schedule.
	NoWait bool
}

// change is a Schedule to write. was is nil if there is none yet, and want if it is to go.
type change struct{ was, want *velerov1.Schedule }

// wanted is a Schedule as protect writes it, and the clusters that it is for today.
type wanted struct {
	*velerov1.Schedule
	subject  string
	clusters []hypershift.Cluster
}

func (p *Protector) wanted(location *velerov1.BackupStorageLocation, clusters []hypershift.Cluster) (all []wanted, err error) {
	add := func(name, subject string, clusters []hypershift.Cluster, namespaces ...string) {
		s := &velerov1.Schedule{
			TypeMeta: metav1.TypeMeta{APIVersion: velerov1.SchemeGroupVersion.String(), Kind: "Schedule"},
			ObjectMeta: metav1.ObjectMeta{
				Namespace: location.Namespace, Name: name, Labels: map[string]string{hypershift.ProtectLabel: "true"},
				Annotations: map[string]string{hypershift.EveryAnnotation: report.Length(p.Every)},
			},
			// With an owner, the backups would go with their Schedule.
			Spec: velerov1.ScheduleSpec{Template: p.spec(location, namespaces...), UseOwnerReferencesInBackup: new(false)},
		}
		s.Spec.Template.LabelSelector = p.selector()
		s.Spec.Schedule, err = schedule.Cron(p.Every, name)
		all = append(all, wanted{s, subject, clusters})
	}
	for _, id := range p.Names {
		key, own := id.Namespace+"/"+id.Name, slices.DeleteFunc(slices.Clone(clusters), func(c hypershift.Cluster) bool { return ordering.IDOf(c.Unstructured) != id })
		add(nameFor(id.Name, key), key, own, id.Namespace, hypershift.ControlPlaneNamespace(id.Namespace, id.Name))
	}
	if p.Selector != nil {
		selector := metav1.FormatLabelSelector(p.Selector)
		add(nameFor("hosted-clusters-by-label", selector), "every hosted cluster with "+selector+", now or later", clusters, "*")
	} else if len(p.Names) == 0 {
		add("all-hosted-clusters", "every hosted cluster, now or later", clusters, "*")
	}
	return all, err
}

// Plan only reads.
func (p *Protector) Plan(ctx context.Context) (*Plan, error) {
	location, err := p.location(ctx)
	if err != nil {
		return nil, err
	}
	live, clusters, err := p.clusters(ctx)
	if err != nil {
		return nil, err
	}
	existing, err := schedule.Read(ctx, p.Client, location.Namespace, live, time.Now())
	if err != nil {
		return nil, err
	}
	all, err := p.wanted(location, clusters)
	if err != nil {
		return nil, fmt.Errorf("--every: %w", err)
	}
	plan := &Plan{Steps: []string{}}
	for _, w := range all {
		p.planSchedule(plan, w, existing)
	}
	if !p.Remove {
		if err := p.planBackups(ctx, plan, location, all, clusters); err != nil {
			return nil, err
		}
	}
	plan.Conclude(time.Now())
	return plan, nil
}

func (p *Protector) planSchedule(plan *Plan, w wanted, existing *schedule.All) {
	name := "Schedule " + w.Namespace + "/" + w.Name
	plan.Schedules, plan.wanted = append(plan.Schedules, w.Name), append(plan.wanted, w.Schedule)
	for _, cluster := range w.clusters {
		for _, other := range existing.For(cluster) {
			if other.Name != w.Name {
				plan.Findings.On(report.OtherScheduleCovers, ordering.IDOf(cluster.Unstructured), "is also backed up by Schedule "+other.Name+", which is left as it is",
					"if that one is not needed, remove it or take this cluster out of it")
			}
		}
	}
	var was *velerov1.Schedule
	if i := slices.IndexFunc(existing.Listed, func(s velerov1.Schedule) bool { return s.Name == w.Name }); i >= 0 {
		was = &existing.Listed[i]
	}
	how := fmt.Sprintf("back up %s, every %s (%s), to storage location %s, and keep each backup for %s.",
		w.subject, report.Length(p.Every), w.Spec.Schedule, w.Spec.Template.StorageLocation, report.Length(p.Keep))
	step, want := "", w.Schedule
	switch {
	case was != nil && was.Labels[hypershift.ProtectLabel] == "":
		plan.Findings.Add(report.ScheduleNameTaken, name, "exists, and this command did not write it", "rename that Schedule, or label it "+hypershift.ProtectLabel+"=true to hand it over")
	case p.Remove && was != nil:
		step, want = "Delete "+name+". Its backups stay until they expire.", nil
	case p.Remove:
	case was == nil:
		step = "Create " + name + ": " + how
	case !equality.Semantic.DeepEqual(updated(was, want), was):
		step = "Update " + name + ": " + how
	}
	if step != "" {
		plan.changes, plan.Steps, plan.terms = append(plan.changes, change{was, want}), append(plan.Steps, step), append(plan.terms, step)
	}
}

// updated sets the fields that protect decides, and keeps what people have added, such as hooks.
func updated(was, want *velerov1.Schedule) *velerov1.Schedule {
	s, from := was.DeepCopy(), want.Spec.Template
	kube.Annotate(s, hypershift.EveryAnnotation, want.Annotations[hypershift.EveryAnnotation])
	s.Spec.Schedule, s.Spec.Paused, s.Spec.UseOwnerReferencesInBackup = want.Spec.Schedule, false, want.Spec.UseOwnerReferencesInBackup
	to := &s.Spec.Template
	to.IncludedNamespaces, to.IncludedResources, to.LabelSelector = from.IncludedNamespaces, from.IncludedResources, from.LabelSelector
	to.StorageLocation, to.SnapshotMoveData, to.TTL = from.StorageLocation, from.SnapshotMoveData, from.TTL
	return s
}

// planBackups adds a first backup for each Schedule that changes, or does not work yet.
func (p *Protector) planBackups(ctx context.Context, plan *Plan, location *velerov1.BackupStorageLocation, all []wanted, clusters []hypershift.Cluster) error {
	findings, err := p.preflight(ctx, location, clusters, "")
	if err != nil {
		return err
	}
	if plan.Findings = append(plan.Findings, findings...); len(plan.changes) > 0 {
		plan.Findings = append(plan.Findings, notes(location, clusters)...)
		plan.Steps = append(plan.Steps, p.room(ctx, clusters, int64((p.Keep+p.Every-1)/p.Every)))
	}
	if p.NoWait || plan.Findings.Count(report.Error) > 0 {
		return nil
	}
	survey := check.Survey{Options: check.Options{Now: time.Now()}, Client: p.Client, Velero: p.Velero, Names: keys(clusters), Reach: check.EachSchedule}
	if len(plan.changes) < len(all) && len(clusters) > 0 {
		if _, err := survey.Run(ctx); err != nil {
			return err
		}
	}
	for _, w := range all {
		running := slices.DeleteFunc(slices.Clone(w.clusters), func(c hypershift.Cluster) bool { return fence.IsFenced(c) })
		changes := slices.ContainsFunc(plan.changes, func(c change) bool { return c.want == w.Schedule })
		if slices.ContainsFunc(running, func(c hypershift.Cluster) bool {
			return changes || !survey.Works(w.Schedule, client.ObjectKeyFromObject(c))
		}) {
			backup := &velerov1.Backup{ObjectMeta: *w.ObjectMeta.DeepCopy()}
			kube.Label(backup, velerov1.ScheduleNameLabel, w.Name)
			plan.backups = append(plan.backups, pending{backup, running})
		}
	}
	if len(plan.backups) > 0 {
		plan.Steps = append(plan.Steps, "Take "+report.Plural(len(plan.backups), "backup")+" now, and check the copy in the bucket.")
	}
	return nil
}

// Run carries out the plan, and puts the outcome in it.
func (p *Protector) Run(ctx context.Context, plan *Plan) error {
	for _, c := range plan.changes {
		if err := p.Do(ctx, func(ctx context.Context) error { return p.write(ctx, c) }); err != nil {
			return fmt.Errorf("writing Schedule %s: %w; run the same command again", cmp.Or(c.was, c.want).Name, err)
		}
	}
	done := "Wrote "
	if p.Remove {
		done = "Deleted "
	}
	plan.Findings, plan.outcome = nil, done+report.Plural(len(plan.changes), "Schedule")+"."
	if len(plan.backups) == 0 && !p.Remove {
		plan.outcome += " No backup was taken; `" + report.Program() + " status` shows when the first is due."
	}
	// The first backup is what the Schedule, as it stands, would make.
	for _, b := range plan.backups {
		var s velerov1.Schedule
		if err := p.Client.Get(ctx, client.ObjectKeyFromObject(b), &s); err != nil {
			return fmt.Errorf("reading Schedule %s: %w; run the same command again", b.Name, err)
		}
		b.Name, b.Annotations, b.Spec = s.TimestampedName(time.Now().UTC()), s.Annotations, s.Spec.Template
	}
	p.takeAll(ctx, plan, false)
	return nil
}

func (p *Protector) write(ctx context.Context, c change) error {
	switch {
	case c.want == nil:
		// Orphan, in case someone has made the Schedule its backups' owner.
		orphan := client.PropagationPolicy(metav1.DeletePropagationBackground)
		if c.was.Spec.UseOwnerReferencesInBackup != nil && *c.was.Spec.UseOwnerReferencesInBackup {
			orphan = client.PropagationPolicy(metav1.DeletePropagationOrphan)
		}
		return client.IgnoreNotFound(p.Client.Delete(ctx, c.was, orphan))
	case c.was == nil:
		return client.IgnoreAlreadyExists(p.Client.Create(ctx, c.want.DeepCopy()))
	}
	return p.Client.Patch(ctx, updated(c.was, c.want), client.MergeFrom(c.was))
}

// WriteYAML writes the Schedules, for GitOps to apply.
func (p *Plan) WriteYAML(out io.Writer) error {
	for _, s := range p.wanted {
		if p.OK {
			if err := report.WriteManifest(out, s.TypeMeta, s.ObjectMeta, s.Spec); err != nil {
				return err
			}
		}
	}
	return nil
}

// Command spells the command that protects a cluster as the Schedule behind one of its backups did.
func Command(cluster string, backup *velerov1.Backup) string {
	command := report.Program() + " protect " + cluster
	if every, err := config.ParseDuration(backup.Annotations[hypershift.EveryAnnotation]); err == nil && every > 0 {
		command += " --every " + report.Length(every) + " --keep " + report.Length(backup.Spec.TTL.Duration)
	}
	return "`" + command + "`"
}
