//go:build e2e

package rehearsal

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

//go:embed testdata/shop.yaml
var shopYAML string

// shop is a namespace of testdata/shop.yaml in a guest.
type shop struct {
	api  *cluster.APIServer
	name string
	// objects are as they were when they had settled.
	objects []*unstructured.Unstructured
}

func documents(t *testing.T, text string) (objects []*unstructured.Unstructured) {
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		obj := &unstructured.Unstructured{}
		if err := decoder.Decode(obj); errors.Is(err, io.EOF) {
			return objects
		} else if cluster.Must(t, err); obj.Object != nil {
			objects = append(objects, obj)
		}
	}
}

func text(obj *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(obj.Object, path...)
	return value
}

func openShop(t *testing.T, api *cluster.APIServer, name string) *shop {
	s := &shop{api: api, name: name}
	for _, obj := range documents(t, strings.ReplaceAll(shopYAML, "NAME", name)) {
		owners := obj.GetOwnerReferences()
		for i, owner := range owners {
			owners[i].UID = s.get(owner.Kind, owner.Name).GetUID()
		}
		obj.SetOwnerReferences(owners)
		cluster.Eventually(t, func() error { return api.Client.Create(t.Context(), obj) })
		s.objects = append(s.objects, obj)
	}
	cluster.Eventually(t, func() error {
		var pods corev1.PodList
		err := api.Client.List(t.Context(), &pods, client.InNamespace(name), client.MatchingLabels{"job-name": "migrate"})
		if len(pods.Items) == 0 {
			return errors.Join(err, errors.New("the Job has no Pod"))
		}
		pods.Items[0].Status.Phase = corev1.PodSucceeded
		return api.Client.Status().Update(t.Context(), &pods.Items[0])
	})
	s.await(t, "Job", "migrate", "status", "completionTime")
	s.settle(t)
	for i, obj := range s.objects {
		s.objects[i] = api.Live(t, obj)
	}
	return s
}

func (s *shop) get(kind, name string) *unstructured.Unstructured {
	return s.objects[slices.IndexFunc(s.objects, func(obj *unstructured.Unstructured) bool { return obj.GetKind() == kind && obj.GetName() == name })]
}

// await waits for a controller to set a field.
func (s *shop) await(t *testing.T, kind, name string, field ...string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if live := s.api.Live(t, s.get(kind, name)); live == nil || text(live, field...) == "" {
			return fmt.Errorf("%s %s lacks %v", kind, name, field)
		}
		return nil
	})
}

func (s *shop) settle(t *testing.T) {
	t.Helper()
	s.await(t, "Secret", "token", "data", "token")
	s.await(t, "PersistentVolumeClaim", "orders", "status", "capacity", "storage")
	s.await(t, "Deployment", "web", "metadata", "annotations", "deployment.kubernetes.io/revision")
}

// remove deletes objects, and waits until they have gone.
func remove(t *testing.T, api *cluster.APIServer, objects ...*unstructured.Unstructured) {
	t.Helper()
	for _, obj := range objects {
		cluster.Must(t, client.IgnoreNotFound(api.Client.Delete(t.Context(), obj.DeepCopy())))
	}
	awaitGone(t, api, objects...)
}

func awaitGone(t *testing.T, api *cluster.APIServer, objects ...*unstructured.Unstructured) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if i := slices.IndexFunc(objects, func(obj *unstructured.Unstructured) bool { return api.Live(t, obj) != nil }); i >= 0 {
			return fmt.Errorf("%s %s is still there", objects[i].GetKind(), objects[i].GetName())
		}
		return nil
	})
}

// wantAsItWas fails unless each object is back, but the finished Job.
func (s *shop) wantAsItWas(t *testing.T) {
	t.Helper()
	s.settle(t)
	// Once the garbage collector has taken this, it has judged all that came before.
	orphan := documents(t, fmt.Sprintf(`{apiVersion: shop.example.com/v1, kind: Till, metadata: {namespace: %s, name: orphan,
		ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: %s}]}}`, s.name, s.get("Deployment", "web").GetUID()))[0]
	s.api.Create(t, orphan)
	awaitGone(t, s.api, orphan)
	for _, was := range s.objects {
		switch is := s.api.Live(t, was); {
		case (is == nil) != (was.GetName() == "migrate"):
			t.Errorf("%s %s is there: %v", was.GetKind(), was.GetName(), is != nil)
		case is == nil:
		case was.GetName() == "token" && text(is, "data", "token") == text(was, "data", "token"):
			t.Error("the token is the old one")
		default:
			if diff := cmp.Diff(ownFields(was), ownFields(is)); diff != "" {
				t.Errorf("%s %s (-was +is):\n%s", was.GetKind(), was.GetName(), diff)
			}
		}
	}
}

// ownFields leaves out what the server and the controllers assign.
func ownFields(obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj = obj.DeepCopy()
	for _, field := range strings.Fields(`status metadata>uid metadata>resourceVersion metadata>creationTimestamp metadata>generation metadata>managedFields
		data>token metadata>annotations>kubernetes.io/service-account.uid metadata>annotations>pv.kubernetes.io/bound-by-controller
		spec>claimRef>uid spec>claimRef>resourceVersion`) {
		unstructured.RemoveNestedField(obj.Object, strings.Split(field, ">")...)
	}
	for _, labels := range []string{"metadata>labels", "spec>selector>matchLabels", "spec>template>metadata>labels"} {
		for _, key := range []string{"controller-uid", "batch.kubernetes.io/controller-uid"} {
			unstructured.RemoveNestedField(obj.Object, append(strings.Split(labels, ">"), key)...)
		}
	}
	if len(obj.GetAnnotations()) == 0 {
		obj.SetAnnotations(nil)
	}
	owners := obj.GetOwnerReferences()
	for i := range owners {
		owners[i].UID = ""
	}
	obj.SetOwnerReferences(owners)
	return obj
}
