package verify

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const canonicalImagesAnnotation = hypershift.Group + "/canonical-data-plane-images"

// side holds the inputs of the pools' config hashes, in the backup or live.
type side struct {
	cluster    hypershift.Cluster
	configMaps map[ordering.ID]*unstructured.Unstructured
	server     string // the API address in the admin kubeconfig
}

type sides struct{ was, is side }

func (s *state) sides(ctx context.Context, c *kube.Client, before *archived.Hosted) (sides, error) {
	was := side{cluster: before.Cluster, configMaps: map[ordering.ID]*unstructured.Unstructured{}}
	is := side{cluster: s.cluster, configMaps: map[ordering.ID]*unstructured.Unstructured{}}
	for _, id := range before.Closure {
		if id.GroupResource == hypershift.ConfigMaps {
			if obj := before.Object(id); obj != nil {
				was.configMaps[id] = obj
			}
		}
	}
	for _, namespace := range []string{s.id.Namespace, s.controlPlane} {
		objects, err := c.All(ctx, hypershift.ConfigMaps, namespace)
		if err != nil {
			return sides{}, err
		}
		for _, obj := range objects {
			is.configMaps[ordering.IDOf(obj)] = obj
		}
	}
	admin := before.AdminKubeconfig()
	for _, value := range before.Facts(admin).Credentials {
		was.server = cmp.Or(was.server, value.Server)
	}
	secret, err := c.Find(ctx, admin)
	if secret != nil {
		kubeconfig, _ := base64.StdEncoding.DecodeString(hypershift.String(secret, "data", "kubeconfig"))
		is.server = pki.Inspect(pki.Kubeconfig, kubeconfig).Server
	}
	return sides{was, is}, err
}

// differences names the inputs of a pool's hash that are not as in the backup.
// It shows no content: a MachineConfig or a proxy's URL can hold a password.
func (d sides) differences(was, is hypershift.Pool) []string {
	var found []string
	compare := func(kind string, a, b *unstructured.Unstructured, paths ...string) {
		for _, path := range paths {
			if differ(a, b, strings.Split(path, ".")...) {
				found = append(found, "the "+kind+"'s "+path)
			}
		}
	}
	compare("NodePool", was.Unstructured, is.Unstructured, "spec.release.image", "spec.config", "spec.osImageStream")
	// Of the pull secret and the trust bundle, only the names count.
	compare("HostedCluster", d.was.cluster.Unstructured, d.is.cluster.Unstructured,
		"spec.pullSecret.name", "spec.additionalTrustBundle.name", "spec.imageContentSources",
		"spec.configuration.proxy", "spec.configuration.image", "spec.configuration.apiServer.tlsSecurityProfile")
	if was.GetAnnotations()[canonicalImagesAnnotation] != is.GetAnnotations()[canonicalImagesAnnotation] {
		found = append(found, "the NodePool's annotation "+canonicalImagesAnnotation+", which HyperShift sets on a pool restored without its status")
	}
	if d.was.server != "" && d.is.server != "" && d.was.server != d.is.server {
		found = append(found, "the API server's address ("+withoutUser(d.was.server)+", now "+withoutUser(d.is.server)+")")
	}

	wasInputs, isInputs := d.was.inputsOf(was), d.is.inputsOf(is)
	all := maps.Clone(wasInputs)
	maps.Copy(all, isInputs)
	for _, id := range slices.SortedFunc(maps.Keys(all), ordering.ID.Compare) {
		switch a, b := wasInputs[id], isInputs[id]; {
		case a == nil:
			found = append(found, id.String()+" is new")
		case b == nil:
			found = append(found, id.String()+" is gone")
		case differ(a, b, "data"):
			found = append(found, id.String()+" has other content")
		}
	}
	return found
}

func withoutUser(address string) string { return address[strings.LastIndex(address, "@")+1:] }

func differ(a, b *unstructured.Unstructured, path ...string) bool {
	x, _, _ := unstructured.NestedFieldNoCopy(a.Object, path...)
	y, _, _ := unstructured.NestedFieldNoCopy(b.Object, path...)
	return !reflect.DeepEqual(x, y)
}

// inputsOf returns the ConfigMaps whose content is in a pool's hash.
func (s side) inputsOf(pool hypershift.Pool) map[ordering.ID]*unstructured.Unstructured {
	inputs := map[ordering.ID]*unstructured.Unstructured{}
	for _, edge := range ordering.Edges(ordering.NewID(hypershift.NodePools, pool.GetNamespace(), pool.GetName()), pool.Unstructured) {
		if obj := s.configMaps[edge.To]; edge.FeedsHash && obj != nil {
			inputs[edge.To] = obj
		}
	}
	for id, obj := range s.configMaps {
		if id.Namespace != pool.ControlPlane() || !hypershift.FeedsConfigHash(obj) {
			continue
		}
		if labels := obj.GetLabels(); labels[hypershift.CoreIgnitionLabel] == "true" || labels[hypershift.NodePoolAnnotation] == pool.GetName() {
			inputs[id] = obj
		}
	}
	return inputs
}
