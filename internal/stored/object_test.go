package stored

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

type typed interface {
	runtime.Object
	metav1.Object
}

var codec = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// encoded returns what an API server would store.
func encoded(t testing.TB, obj typed) []byte {
	kinds, _, err := scheme.Scheme.ObjectKinds(obj)
	must(t, err)
	obj.GetObjectKind().SetGroupVersionKind(kinds[0])
	value, err := runtime.Encode(codec, obj)
	must(t, err)
	return value
}

func asStored(t testing.TB, obj typed) *Object {
	o, err := Decode(encoded(t, obj))
	must(t, err)
	return o
}

// asReceived returns what an API server would make of it.
func asReceived(t testing.TB, o *Object) typed {
	body, _, err := o.Encode()
	must(t, err)
	obj, err := runtime.Decode(codec, body)
	must(t, err)
	return obj.(typed)
}

// renewed is Renew, written with Go types. No random text is one of the names that Renew looks for.
func renewed(obj typed) typed {
	obj.SetUID("")
	obj.SetResourceVersion("")
	obj.SetGeneration(0)
	obj.SetManagedFields(nil)
	obj.SetCreationTimestamp(metav1.Time{})
	obj.SetDeletionTimestamp(nil)
	obj.SetDeletionGracePeriodSeconds(nil)
	switch obj := obj.(type) {
	case *corev1.Pod:
		obj.Spec.NodeName, obj.Spec.EphemeralContainers = "", nil
	case *corev1.PersistentVolume:
		if claim := obj.Spec.ClaimRef; claim != nil {
			claim.UID, claim.ResourceVersion = "", ""
		}
	case *batchv1.Job:
		if obj.Spec.ManualSelector == nil || !*obj.Spec.ManualSelector {
			obj.Spec.Selector = nil
		}
	}
	return obj
}

// newerField stands for one that a later Kubernetes has.
func newerField(text string) []byte { return appendField(nil, protowire.Number(9999), []byte(text)) }

func TestNoFieldOfAnyBuiltInKindIsLost(t *testing.T) {
	types := scheme.Scheme.AllKnownTypes()
	kinds := slices.SortedFunc(maps.Keys(types), func(a, b schema.GroupVersionKind) int { return strings.Compare(a.String(), b.String()) })
	kinds = slices.DeleteFunc(kinds, func(kind schema.GroupVersionKind) bool {
		_, isObject := reflect.New(types[kind]).Interface().(typed)
		return !isObject
	})
	if len(kinds) < 100 {
		t.Fatalf("only %d kinds", len(kinds))
	}
	for seed := range int64(25) {
		filler := fuzzer.FuzzerFor(metafuzzer.Funcs, mathrand.NewSource(seed), scheme.Codecs)
		for _, kind := range kinds {
			obj := reflect.New(types[kind]).Interface().(typed)
			filler.Fill(obj)
			o := asStored(t, obj)
			want := renewed(asReceived(t, o))

			// One goes at the top, one in the metadata, and one in the spec.
			o.message = append(o.message, newerField("top")...)
			texts := []string{"top"}
			places := []path{metadata}
			if spec, _ := types[kind].FieldByName("Spec"); strings.HasPrefix(spec.Tag.Get("protobuf"), "bytes,2,") {
				places = append(places, path{2})
			}
			for _, at := range places {
				o.message = at.rewrite(o.message, func(old []byte) ([]byte, bool) {
					texts = append(texts, fmt.Sprint("inside ", at))
					return slices.Concat(old, newerField(texts[len(texts)-1])), true
				})
			}
			must(t, o.Renew())
			if got := asReceived(t, o); !bytes.Equal(encoded(t, got), encoded(t, want)) {
				t.Fatalf("%s, seed %d (-want +got):\n%s", kind, seed, cmp.Diff(want, got))
			}
			body, _, _ := o.Encode()
			for _, text := range texts {
				if !bytes.Contains(body, newerField(text)) {
					t.Fatalf("%s has lost the unknown field %q", kind, text)
				}
			}
		}
	}
}

func TestACustomResourceKeepsItsText(t *testing.T) {
	o, err := Decode([]byte(`{"apiVersion":"a.example/v1","kind":"Till","metadata":{"name":"x","uid":"old"},"spec":{"serial":9007199254740993,"price":1.10}}`))
	must(t, err)
	must(t, o.Renew())
	body, contentType, err := o.Encode()
	must(t, err)
	if !bytes.Contains(body, []byte(`"spec":{"serial":9007199254740993,"price":1.10}`)) || bytes.Contains(body, []byte("old")) || contentType != runtime.ContentTypeJSON {
		t.Errorf("got %s as %s", body, contentType)
	}
}

func TestACRDIsConvertedWholeOrNotAtAll(t *testing.T) {
	const crd = `{"apiVersion":"apiextensions.k8s.io/v1beta1","kind":"CustomResourceDefinition","metadata":{"name":"tills.a.example"},
		"spec":{"group":"a.example","names":{"kind":"Till"},"versions":[{"name":"v1"}],"validation":{"openAPIV3Schema":{"type":"object"}}%s}}`
	o, err := Decode(fmt.Appendf(nil, crd, ""))
	must(t, err)
	must(t, o.Renew())
	if body, _, _ := o.Encode(); o.DefinedKind() != "Till.a.example" || !bytes.Contains(body, []byte(`"schema":{"openAPIV3Schema"`)) || o.Kind.Version != "v1" {
		t.Errorf("got %s", body)
	}
	o, err = Decode(fmt.Appendf(nil, crd, `,"novelty":1`))
	must(t, err)
	if err := o.Renew(); err == nil || !strings.Contains(err.Error(), "spec.novelty") {
		t.Errorf("with an unknown field: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, obj := range []typed{&corev1.Pod{}, &corev1.Service{}, &corev1.ServiceAccount{}, &corev1.Secret{}, &corev1.PersistentVolume{}, &batchv1.Job{}} {
		fuzzer.FuzzerFor(metafuzzer.Funcs, mathrand.NewSource(1), scheme.Codecs).Fill(obj)
		f.Add(encoded(f, obj))
	}
	f.Add([]byte(`{"apiVersion":"a.example/v1","kind":"Till","metadata":{"name":"x"}}`))
	f.Add([]byte(`{"apiVersion":"apiextensions.k8s.io/v1beta1","kind":"CustomResourceDefinition","metadata":{}}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		o, err := Decode(value)
		if err != nil {
			if !errors.Is(err, errUndecodable) {
				t.Fatalf("an error that may quote the value: %v", err)
			}
			return
		}
		_, _, _, _ = o.IsTransient(), o.WouldRunAgain(), o.Mounts("a"), o.Yield("spec.ports[0].nodePort")
		if o.Renew() != nil {
			return
		}
		if body, _, err := o.Encode(); err == nil && o.IsProtobuf() {
			if again, err := Decode(body); err != nil || again.Name != o.Name || again.UID != "" {
				t.Fatalf("it does not decode again as itself: %v", err)
			}
		}
	})
}
