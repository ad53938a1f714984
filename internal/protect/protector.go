package protect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/status"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Protector is the command protect.
type Protector struct {
	Request
	Every time.Duration
	// Remove deletes the Schedules in place of writing them.
	Remove bool
	// NoWait leaves the first backup to the Schedule.
	NoWait bool

	// estimate spares the second plan its questions to etcd.
	estimate string
}

// Plan only reads.
func (p *Protector) Plan(ctx context.Context) (_ *Plan, err error) {
	// A Schedule can be removed although its location is gone.
	location := &velerov1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Namespace: p.Velero.Namespace}}
	if !p.Remove {
		if location, err = p.location(ctx); err != nil {
			return nil, err
		}
	}
	site, err := job.SiteID(ctx, p.Client)
	if err != nil {
		return nil, err
	}
	live, err := p.Client.All(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, err
	}
	existing, err := schedule.Read(ctx, p.Client, location.Namespace, live, time.Now())
	if err != nil {
		return nil, err
	}
	plan, targets := &Plan{}, p.targets(p.asked(live))
	for _, t := range targets {
		if err := p.match(t, site, client.ObjectKeyFromObject(location), existing.Listed); err != nil {
			return nil, err
		}
		plan.noteOthers(t, existing)
		if p.Remove {
			plan.removeSchedule(t)
		} else {
			plan.writeSchedule(t)
		}
	}
	if !p.Remove {
		err = p.planBackups(ctx, plan, location, targets, existing)
	}
	plan.Conclude(time.Now())
	return plan, err
}

func (p *Plan) noteOthers(t *target, existing *schedule.All) {
	for _, cluster := range t.clusters {
		for _, other := range existing.For(cluster) {
			if other.Schedule != t.was || !isOurs(t.was) {
				p.Findings.On(report.OtherScheduleCovers, ordering.IDOf(cluster.Unstructured),
					"is also in Schedule "+other.Name+", which is left as it is",
					"if that one is not needed, remove it or take this cluster out of it")
			}
		}
	}
}

func (p *Plan) addChange(c change, step string) {
	p.changes, p.Steps, p.terms = append(p.changes, c), append(p.Steps, step), append(p.terms, step)
}

func (p *Plan) removeSchedule(t *target) {
	if t.was == nil || !isOurs(t.was) {
		p.Steps = append(p.Steps, "Delete nothing for "+t.subject+": this command has written no Schedule for just that.")
		return
	}
	p.Schedules = append(p.Schedules, t.was.Name)
	p.addChange(change{was: t.was},
		fmt.Sprintf("Delete Schedule %s/%s, which backs up %s. Its backups stay until they expire.",
			t.was.Namespace, t.was.Name, t.subject))
}

func (p *Plan) writeSchedule(t *target) {
	name := "Schedule " + t.want.Namespace + "/" + t.want.Name
	work := "back up " + t.subject + ", " + how(t.want) + "."
	p.Schedules, p.wanted = append(p.Schedules, t.want.Name), append(p.wanted, t.want)
	switch {
	case t.was == nil:
		p.addChange(change{want: t.result()}, "Create "+name+", to "+work)
	case !isOurs(t.was):
		p.Findings.Add(report.ScheduleNameTaken, name, "exists, and this command did not write it",
			"rename that Schedule, or label it "+hypershift.ProtectLabel+"=true to hand it over")
	case t.differs():
		p.addChange(change{t.was, t.result()}, "Update "+name+", to "+work+" It was "+how(t.was)+".")
	default:
		p.Steps = append(p.Steps, "Leave "+name+" as it is, to "+work)
	}
}

// planBackups sees that the Schedules' backups would be of use, and adds a first one where it is due.
func (p *Protector) planBackups(
	ctx context.Context, plan *Plan, location *velerov1.BackupStorageLocation, targets []*target, existing *schedule.All,
) error {
	var batches []batch
	var running []hypershift.Cluster
	for _, t := range targets {
		if len(t.clusters) == 0 {
			plan.Findings.Add(report.NotProtected, "this management cluster",
				"has no such hosted cluster yet, so nothing is backed up",
				"if it should have one, check --context and the labels on the HostedClusters")
		}
		t.clusters = plan.withoutFenced(t.clusters)
		batches, running = append(batches, batch{t.clusters, t.result().Annotations}), append(running, t.clusters...)
	}
	if err := p.preflight(ctx, plan, location, batches...); err != nil || plan.refused() {
		return err
	}
	if len(plan.changes) > 0 {
		plan.Findings = append(plan.Findings, notes(location, running)...)
	}
	if len(plan.changes) > 0 && len(running) > 0 {
		if p.estimate == "" {
			p.estimate = p.room(ctx, running)
		}
		plan.Steps = append(plan.Steps, p.estimate)
	}
	if !p.NoWait && len(running) > 0 {
		p.planFirstBackups(ctx, plan, targets, running, existing)
	}
	return nil
}

// planFirstBackups adds one for each Schedule that changes, or is not known to work for each of its clusters.
func (p *Protector) planFirstBackups(
	ctx context.Context, plan *Plan, targets []*target, running []hypershift.Cluster, existing *schedule.All,
) {
	survey := check.Survey{
		Options: check.Options{Now: time.Now()}, Client: p.Client, Velero: p.Velero,
		Names: keys(running), Reach: check.EachSchedule,
	}
	surveyed := false
	if len(plan.changes) < len(targets) {
		p.Say("checking the last backups")
		_, err := survey.Run(ctx)
		surveyed = err == nil // or else a new backup will tell
	}
	for _, t := range targets {
		clusters := plan.withoutVerdict(t.clusters)
		if slices.ContainsFunc(clusters, func(c hypershift.Cluster) bool {
			return t.differs() || !surveyed || !slices.ContainsFunc(existing.For(c), func(s schedule.Active) bool {
				return s.Schedule == t.was && status.Judge(&survey, s, c) == status.Works
			})
		}) {
			plan.backups = append(plan.backups, pending{backupOf(t.result(), time.Now().UTC()), clusters})
		}
	}
	if len(plan.backups) > 0 {
		plan.Steps = append(plan.Steps,
			"Take "+report.Plural(len(plan.backups), "backup")+" now, and check the copy in the bucket.")
	}
}

// backupOf returns the Backup that Velero would make of a Schedule.
func backupOf(s *velerov1.Schedule, now time.Time) *velerov1.Backup {
	backup := &velerov1.Backup{Spec: s.Spec.Template, ObjectMeta: metav1.ObjectMeta{
		Namespace: s.Namespace, Name: s.TimestampedName(now), Labels: s.Labels, Annotations: s.Annotations,
	}}
	if s.Spec.Template.Labels != nil {
		backup.Labels = maps.Clone(s.Spec.Template.Labels)
	}
	kube.Label(backup, velerov1.ScheduleNameLabel, s.Name)
	return backup
}

// Run carries out the plan, and puts the outcome in it.
func (p *Protector) Run(ctx context.Context, plan *Plan) error {
	for _, c := range plan.changes {
		if err := p.Do(ctx, func(ctx context.Context) error { return c.write(ctx, p.Client) }); err != nil {
			return fmt.Errorf("writing Schedule %s: %w; run the same command again", cmp.Or(c.was, c.want).Name, err)
		}
	}
	switch schedules := report.Plural(len(plan.changes), "Schedule"); {
	case p.Remove:
		plan.outcome = "Deleted " + schedules + "."
	case len(plan.backups) == 0:
		plan.outcome = "Wrote " + schedules + ". No backup was taken; `" +
			report.Program() + " status` shows when one is due."
	case len(plan.changes) > 0:
		plan.outcome = "Wrote " + schedules + "."
	}
	p.takeAll(ctx, plan, check.Options{})
	return nil
}
