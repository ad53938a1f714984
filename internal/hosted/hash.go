package hosted

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const canonicalImagesAnnotation = hypershift.Group + "/canonical-data-plane-images"

// Difference is an input of a pool's config hash that is not as in the backup.
// Its text shows no content: a MachineConfig or a proxy's URL can hold a password.
type Difference struct {
	Object ordering.ID
	Text   string
	// Added says that the backup lacks the object, so no restore changes it.
	Added bool
}

// HashDifferences compares a pool that both views have.
func HashDifferences(was, is *View, pool string) []Difference {
	wasPool, archived := was.Pool(pool)
	isPool, live := is.Pool(pool)
	if !archived || !live || !was.Exists() || !is.Exists() {
		return nil
	}
	var found []Difference
	add := func(id ordering.ID, text string) {
		found = append(found, Difference{Object: id, Text: text, Added: !was.Has(id)})
	}
	compare := func(kind string, id ordering.ID, paths ...string) {
		for _, dotted := range paths {
			a, _, _ := unstructured.NestedFieldNoCopy(was.Object(id).Object, strings.Split(dotted, ".")...)
			b, _, _ := unstructured.NestedFieldNoCopy(is.Object(id).Object, strings.Split(dotted, ".")...)
			if !reflect.DeepEqual(a, b) {
				add(id, "the "+kind+"'s "+dotted)
			}
		}
	}
	compare("NodePool", was.PoolID(pool), "spec.release.image", "spec.config", "spec.osImageStream")
	// Of the pull secret and the trust bundle, only the names count.
	compare("HostedCluster", was.ID, "spec.pullSecret.name", "spec.additionalTrustBundle.name", "spec.imageContentSources",
		"spec.configuration.proxy", "spec.configuration.image", "spec.configuration.apiServer.tlsSecurityProfile")
	if wasPool.GetAnnotations()[canonicalImagesAnnotation] != isPool.GetAnnotations()[canonicalImagesAnnotation] {
		add(was.PoolID(pool), "the NodePool's annotation "+canonicalImagesAnnotation+
			", which HyperShift sets on a pool restored without its status")
	}
	if a, b := was.Content(was.AdminKubeconfig()).Server, is.Content(is.AdminKubeconfig()).Server; differ(a, b) {
		add(was.AdminKubeconfig(), "the API server's address ("+withoutUser(a)+", now "+withoutUser(b)+")")
	}
	wasInputs, isInputs := was.hashedConfigMaps(wasPool), is.hashedConfigMaps(isPool)
	for _, id := range slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(wasInputs, isInputs)), ordering.ID.Compare)) {
		switch {
		case !slices.Contains(wasInputs, id):
			add(id, id.String()+" is new")
		case !slices.Contains(isInputs, id):
			add(id, id.String()+" is gone")
		case differ(was.Content(id).Digest, is.Content(id).Digest):
			add(id, id.String()+" has other content")
		}
	}
	return found
}

func withoutUser(address string) string { return address[strings.LastIndex(address, "@")+1:] }

// hashedConfigMaps returns those whose content is in a pool's hash.
func (v *View) hashedConfigMaps(pool hypershift.Pool) []ordering.ID {
	var inputs []ordering.ID
	for _, edge := range v.Graph.From(v.PoolID(pool.GetName())) {
		if edge.FeedsHash && v.Has(edge.To) {
			inputs = append(inputs, edge.To)
		}
	}
	for _, id := range v.List(hypershift.ConfigMaps) {
		obj := v.Object(id)
		if id.Namespace == v.ControlPlane && obj != nil &&
			(metadata(obj, "labels", hypershift.CoreIgnitionLabel) == "true" ||
				metadata(obj, "labels", hypershift.TunedConfigLabel) == "true" &&
					metadata(obj, "labels", hypershift.NodePoolAnnotation) == pool.GetName()) {
			inputs = append(inputs, id)
		}
	}
	return inputs
}

// UpdateReplacesNodes warns of each object that, overwritten with the backup's,
// would give a live pool another config hash.
func UpdateReplacesNodes(was, is *View) report.Findings {
	var f report.Findings
	for _, pool := range is.Pools {
		if !is.hadNodes(pool.GetName()) || is.Held {
			continue
		}
		for _, difference := range HashDifferences(was, is, pool.GetName()) {
			if !difference.Added && is.Has(difference.Object) {
				f.On(report.UpdateReplacesNodes, difference.Object,
					fmt.Sprintf("feeds the config hash of NodePool %s, and is not as in the backup (%s); "+
						"policy update would overwrite it, which replaces that pool's nodes",
						pool.GetName(), difference.Text),
					"leave out --existing-resource-policy update, or narrow the restore to the objects that are damaged")
			}
		}
	}
	return f
}
