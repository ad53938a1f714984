package protect

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
)

// Backer is the command backup. Each cluster gets a Backup of its own.
type Backer struct {
	Request
	// Method is "" for the plugin's setting.
	Method hypershift.Method
	Deep   bool
}

// Plan only reads.
func (b *Backer) Plan(ctx context.Context) (*Plan, error) {
	location, err := b.location(ctx)
	if err != nil {
		return nil, err
	}
	live, err := b.Client.All(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, err
	}
	p, clusters := &Plan{}, b.asked(live)
	if len(b.Names) == 0 {
		clusters = p.withoutFenced(clusters)
	}
	for _, id := range b.Names { // which was found before the first plan
		if !slices.Contains(keys(clusters), id.Namespace+"/"+id.Name) {
			p.Findings.On(report.NoHostedCluster, id, "is gone", "run the command again without it")
		}
	}
	if len(clusters) == 0 {
		p.Findings.Add(report.NoHostedCluster, "this management cluster", "runs no such hosted cluster",
			"check --context and the labels on the HostedClusters")
	}
	var annotations map[string]string
	if b.Method != "" {
		annotations = map[string]string{hypershift.MethodAnnotation: string(b.Method)}
	}
	if err := b.preflight(ctx, p, location, batch{clusters, annotations}); err != nil {
		return nil, err
	}
	clusters = p.withoutVerdict(clusters)
	for _, cluster := range clusters {
		p.backups = append(p.backups, pending{clusters: []hypershift.Cluster{cluster}, Backup: &velerov1.Backup{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: location.Namespace, Annotations: maps.Clone(annotations),
				// Never the name of an earlier Backup, whose verdict would pass for this one's.
				Name: nameFor(cluster.GetName(), rand.Text()) + time.Now().UTC().Format("-20060102150405"),
			},
			Spec: b.spec(location.Name, cluster.GetNamespace(), cluster.ControlPlane()),
		}})
	}
	p.terms, p.Steps = keys(clusters), []string{
		fmt.Sprintf("Back up %s to %s, and keep that for %s.",
			report.Some(keys(clusters)), schedule.DescribeLocation(location), report.Length(b.Keep)),
		"Check the copy in the bucket.",
	}
	p.Conclude(time.Now())
	return p, nil
}

// Run carries out the plan, and puts the outcome in it.
func (b *Backer) Run(ctx context.Context, p *Plan) error {
	b.takeAll(ctx, p, check.Options{Deep: b.Deep})
	return nil
}
