package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Needs returns what a live hosted cluster needs of a management cluster, and this one lacks
// or would refuse. veleroNamespace has the settings and the storage-class mapping.
func Needs(ctx context.Context, c *kube.Client, veleroNamespace string, v *hosted.View) (report.Findings, error) {
	version := func(resource schema.GroupResource) string {
		return v.Object(v.List(resource)[0]).GroupVersionKind().Version
	}
	return (&target{client: c, veleroNamespace: veleroNamespace}).needs(ctx, v, version)
}

// needs is told by version in which API version a restore would create the objects of a resource.
func (t *target) needs(
	ctx context.Context, v *hosted.View, version func(schema.GroupResource) string,
) (findings report.Findings, err error) {
	for resource, look := range map[schema.GroupResource]func(context.Context, *hosted.View, *report.Findings) error{
		hypershift.Deployments: t.needsOperator, hypershift.StorageClasses: t.needsStorageClass,
		hypershift.Services: t.needsNodePorts,
	} {
		if err := tolerate(&findings, look(ctx, v, &findings), resource); err != nil {
			return nil, err
		}
	}
	unserved, err := t.unserved(v, version)
	if err != nil {
		return nil, err
	}
	answers, err := t.dryRun(ctx, v)
	return slices.Concat(findings, unserved, answers), err
}

func (t *target) settings(ctx context.Context) (config.Config, error) {
	return t.config.Get(func() (config.Config, error) {
		if t.veleroNamespace == "" {
			return config.Default(), nil
		}
		settings, err := config.Load(ctx, t.client, t.veleroNamespace)
		if apierrors.IsForbidden(err) {
			return config.Default(), nil
		}
		return settings, err
	})
}

// list reads a resource in every namespace, once for all clusters.
func (t *target) list(ctx context.Context, resource schema.GroupResource) ([]*unstructured.Unstructured, error) {
	return t.lists.Get(resource, func() ([]*unstructured.Unstructured, error) { return t.client.All(ctx, resource, "") })
}

func (t *target) needsOperator(ctx context.Context, _ *hosted.View, f *report.Findings) error {
	settings, err := t.settings(ctx)
	if err != nil {
		return err
	}
	id := ordering.NewID(hypershift.Deployments, settings.OperatorNamespace, "operator")
	operator, err := t.client.Find(ctx, id)
	switch {
	case err != nil:
	case operator == nil:
		f.On(report.OperatorMissing, id, "is not in the target, so nothing would run the hosted cluster",
			"install HyperShift's operator; if it is in another namespace, set hoNamespace")
	case hypershift.Int(operator, "spec", "replicas") == 0:
		f.On(report.OperatorMissing, id, "is scaled to 0, so nothing would run the hosted cluster", "scale it up")
	}
	return err
}

func (t *target) needsStorageClass(ctx context.Context, v *hosted.View, f *report.Findings) error {
	if !v.Cluster.EtcdManaged() || !v.Started() {
		return nil
	}
	wanted := []string{hypershift.String(v.Cluster.Unstructured, hypershift.EtcdClassPath...)}
	var claims []*unstructured.Unstructured
	if set := v.Object(v.InPlane(hypershift.StatefulSets, hypershift.EtcdName)); set != nil && v.Method().TakesSnapshot() {
		claims = hypershift.Objects(set, "spec", "volumeClaimTemplates")
	}
	for _, id := range v.EtcdClaims() {
		if claim := v.Object(id); claim != nil && !v.Method().TakesSnapshot() {
			claims = append(claims, claim)
		}
	}
	for i, claim := range claims {
		wanted = append(wanted[:i], hypershift.String(claim, "spec", "storageClassName"))
	}
	classes, err := t.list(ctx, hypershift.StorageClasses)
	if err != nil {
		return err
	}
	var mapping map[string]string
	if t.veleroNamespace != "" {
		if mapping, err = t.mapping.Get(func() (map[string]string, error) {
			return config.StorageClassMapping(ctx, t.client, t.veleroNamespace)
		}); err != nil {
			return err
		}
	}
	const remedy = "create it, or map it to another with Velero's change-storage-class ConfigMap"
	for _, name := range wanted {
		name = cmp.Or(mapping[name], name)
		id := ordering.NewID(hypershift.StorageClasses, "", name)
		switch {
		case name == "" && !slices.ContainsFunc(classes, isDefaultClass):
			f.Add(report.StorageClassMissing, hypershift.StorageClasses.String(),
				"the target has no default one, which etcd's volumes would use", "make a StorageClass the default")
		case name != "" && !v.Has(id) && !slices.ContainsFunc(classes, func(class *unstructured.Unstructured) bool {
			return class.GetName() == name
		}):
			f.On(report.StorageClassMissing, id, "is not in the target, so etcd's volumes would stay Pending", remedy)
		}
	}
	return nil
}

func isDefaultClass(class *unstructured.Unstructured) bool {
	return class.GetAnnotations()["storageclass.kubernetes.io/is-default-class"] == "true"
}

func (t *target) needsNodePorts(ctx context.Context, v *hosted.View, f *report.Findings) error {
	wanted := map[int64]ordering.ID{}
	for _, id := range v.List(hypershift.Services) {
		if service := v.Object(id); service != nil {
			for _, nodePort := range hypershift.NodePorts(service) {
				wanted[nodePort] = id
			}
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	services, err := t.list(ctx, hypershift.Services)
	for _, service := range services {
		for _, port := range HeldNodePorts(service) {
			if id, ok := wanted[port]; ok && id != ordering.IDOf(service) {
				f.On(report.NodePortTaken, id,
					fmt.Sprintf("needs node port %d, which nodes dial, and %s has it in the target", port,
						ordering.IDOf(service)),
					"give that Service another node port, which breaks whatever dials the present one, or restore elsewhere")
			}
		}
	}
	return err
}

// HeldNodePorts returns every node port that a Service keeps from all others.
func HeldNodePorts(service *unstructured.Unstructured) []int64 {
	held := []int64{hypershift.Int(service, "spec", "healthCheckNodePort")}
	for _, port := range hypershift.Objects(service, "spec", "ports") {
		held = append(held, hypershift.Int(port, "nodePort"))
	}
	return slices.DeleteFunc(held, func(port int64) bool { return port == 0 })
}
