package undelete

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
)

// These tests stop at the plan. TestUndeleteANamespace, in test/rehearsal, writes to a real guest.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withKind(t *testing.T, obj client.Object) client.Object {
	kinds, _, err := scheme.Scheme.ObjectKinds(obj)
	must(t, err)
	obj.GetObjectKind().SetGroupVersionKind(kinds[0])
	return obj
}

// put returns the record of an object under a key, which gives it its namespace and name.
func put(t *testing.T, key string, obj client.Object) snapshottest.Record {
	parts := strings.Split(key, "/")
	if obj.SetName(parts[len(parts)-1]); len(parts) > 2 {
		obj.SetNamespace(parts[1])
	}
	obj.SetUID(types.UID(key))
	value, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), withKind(t, obj))
	must(t, err)
	return snapshottest.Record{Key: snapshottest.Prefix + key, Value: value}
}

func deleted(key string) snapshottest.Record {
	return snapshottest.Record{Key: snapshottest.Prefix + key}
}

func open(t *testing.T, records ...snapshottest.Record) Data {
	database, err := snapshot.Open(bytes.NewReader(snapshottest.Hashed(snapshottest.Database(t, records...))), nil)
	must(t, err)
	t.Cleanup(database.Close)
	return Data{Database: database}
}

// versionless finds a kind with no version given, as a real API server's client does.
type versionless struct {
	client.Client
	mapper meta.RESTMapper
}

func (c versionless) RESTMapper() meta.RESTMapper { return c.mapper }

// plan returns what is written, in order, and after a bar the codes of the findings.
func plan(t *testing.T, data Data, r Request, live ...*unstructured.Unstructured) (*Work, string) {
	w := &Work{Guest: fakeapi.New(t, live...).Client, Request: r}
	var versions []schema.GroupVersion
	for _, obj := range live {
		versions = append(versions, obj.GroupVersionKind().GroupVersion())
	}
	mapper := meta.NewDefaultRESTMapper(versions)
	for _, obj := range live {
		mapper.Add(obj.GroupVersionKind(), meta.RESTScopeNamespace)
	}
	w.Guest.Client = versionless{w.Guest.Client, mapper}
	lacking, err := w.Choose(data)
	if err != nil || len(lacking) > 0 {
		t.Fatalf("it lacks %v: %v", lacking, err)
	}
	must(t, w.Plan(t.Context()))
	var words []string
	for _, it := range slices.Concat(w.waves()...) {
		words = append(words, it.Name)
	}
	words = append(words, "|")
	for _, finding := range w.Findings {
		words = append(words, fmt.Sprint(finding.Code))
	}
	return w, strings.Join(words, " ")
}

func asLive(t *testing.T, obj client.Object) *unstructured.Unstructured {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(withKind(t, obj))
	must(t, err)
	return &unstructured.Unstructured{Object: fields}
}

func picked(arguments string) (picks []Pick) {
	for argument := range strings.FieldsSeq(arguments) {
		pick, _ := ParsePick(argument)
		picks = append(picks, pick)
	}
	return picks
}

// database returns a namespace with a StatefulSet, whose claim is bound to a volume.
func database(t *testing.T, volume *corev1.PersistentVolume) Data {
	return open(t, put(t, "namespaces/shop", &corev1.Namespace{}), put(t, "persistentvolumes/disk", volume),
		put(t, "persistentvolumeclaims/shop/data-db-0", &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "disk"}}),
		put(t, "statefulsets/shop/db", &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}},
		}}))
}

func TestADeletedVolumeComesBackOnlyByItsName(t *testing.T) {
	data := database(t, &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{PersistentVolumeReclaimPolicy: "Retain"}})
	for want, r := range map[string]Request{
		"| VolumeLost":                              {Picks: picked("persistentvolumes")},
		"disk | VolumeNotChecked":                   {Picks: picked("persistentvolume/disk")},
		"shop disk data-db-0 db | VolumeNotChecked": {Namespace: "shop", Picks: picked("persistentvolume/disk statefulsets")},
	} {
		if _, got := plan(t, data, r); got != want {
			t.Errorf("for %v: got %q, want %q", r.Picks, got, want)
		}
	}
}

func TestAClaimThatWasMadeAgainMustHaveTheOldVolume(t *testing.T) {
	data := database(t, &corev1.PersistentVolume{})
	for _, c := range []struct {
		volume, phase string
		allowEmpty    bool
		want          string
	}{
		{"disk", "Bound", false, "shop db |"},
		{"disk", "Pending", false, "shop | VolumeLost HeldBack"},
		{"new", "Bound", false, "shop | VolumeLost HeldBack"},
		{"new", "Bound", true, "shop db | VolumeEmpty"},
	} {
		claim := asLive(t, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data-db-0", UID: "new"},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: c.volume},
			Status:     corev1.PersistentVolumeClaimStatus{Phase: corev1.PersistentVolumeClaimPhase(c.phase)},
		})
		for _, picks := range [][]Pick{nil, picked("StatefulSet/db")} {
			if _, got := plan(t, data, Request{Namespace: "shop", Picks: picks, AllowEmptyVolumes: c.allowEmpty}, claim); got != c.want {
				t.Errorf("%v, for %v: got %q", c, picks, got)
			}
		}
	}
}

func TestOverwriteUndoesSomethingOrIsAnError(t *testing.T) {
	was := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Generation: 1, Annotations: map[string]string{"allow": "10.0.0.0/8"}}}
	data := open(t, put(t, "ingress/shop/web", was))
	for allow, want := range map[string]string{"0.0.0.0/0": "web |", "10.0.0.0/8": "| UndeleteRefused"} {
		was.Annotations["allow"] = allow
		if _, got := plan(t, data, Request{Namespace: "shop", Picks: picked("ingress/web"), Overwrite: true}, asLive(t, was)); got != want {
			t.Errorf("with the annotation %s: got %q, want %q", allow, got, want)
		}
	}
}

func TestASecondRunGivesDataTheOwnersThatAKilledOneDidNot(t *testing.T) {
	owned := metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "deployments/shop/web"},
	}}
	data := open(t, put(t, "deployments/shop/web", &appsv1.Deployment{}), put(t, "secrets/shop/key", &corev1.Secret{ObjectMeta: owned}))
	for manager, want := range map[string]int{kube.UserAgent: 1, "someone else": 0} {
		secret := asLive(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "key", UID: "new"}})
		secret.SetManagedFields([]metav1.ManagedFieldsEntry{{
			Manager: manager, Operation: "Update", APIVersion: "v1", FieldsType: "FieldsV1", FieldsV1: &metav1.FieldsV1{Raw: []byte(`{"f:data":{}}`)},
		}})
		owner := asLive(t, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "new owner"}})
		w, _ := plan(t, data, Request{Namespace: "shop", Picks: picked("secrets deployments")}, secret, owner)
		if adopts := slices.ContainsFunc(w.Items, func(it *Item) bool { return it.Action == Adopt }); adopts != (want > 0) {
			t.Errorf("written by %s: the plan adopts it: %t", manager, adopts)
		}
		must(t, w.adoptData(t.Context()))
		must(t, w.Guest.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
		if got := secret.GetOwnerReferences(); len(got) != want || want > 0 && got[0].UID != "new owner" {
			t.Errorf("written by %s: its owners are %v", manager, got)
		}
	}
}

func TestATokenComesAfterItsAccount(t *testing.T) {
	data := open(t, put(t, "deployments/shop/operator", &appsv1.Deployment{}),
		put(t, "serviceaccounts/shop/web", &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
			OwnerReferences: []metav1.OwnerReference{{UID: "deployments/shop/operator"}},
		}}),
		put(t, "secrets/shop/token", &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{corev1.ServiceAccountNameKey: "web"}}}))
	if _, got := plan(t, data, Request{Namespace: "shop"}); got != "operator web token |" {
		t.Errorf("got %q", got)
	}
}

func TestAKindMayEndInList(t *testing.T) {
	const text = `{"apiVersion":"a.example/v1","kind":"AllowList","metadata":{"namespace":"shop","name":"office"}}`
	live := &unstructured.Unstructured{}
	must(t, live.UnmarshalJSON([]byte(text)))
	data := open(t, snapshottest.Record{Key: snapshottest.Prefix + "a.example/allowlists/shop/office", Value: []byte(text)})
	if _, got := plan(t, data, Request{Namespace: "shop"}, live); got != "|" {
		t.Errorf("got %q", got)
	}
}

func TestAClaimComesBackOnlyToItsOwnDisk(t *testing.T) {
	const retain, drop = corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete
	volume := func(policy corev1.PersistentVolumeReclaimPolicy, claim string) *corev1.PersistentVolume {
		return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeReclaimPolicy: policy, ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: claim},
		}}
	}
	const lost = "shop | VolumeLost HeldBack"
	for name, c := range map[string]struct {
		was, is    *corev1.PersistentVolume
		allowEmpty bool
		want       string
	}{
		"retained":                     {volume(retain, "data-db-0"), volume(retain, "data-db-0"), false, "shop data-db-0 db |"},
		"retained just in time":        {volume(drop, "data-db-0"), volume(retain, "data-db-0"), false, "shop data-db-0 db |"},
		"retained, and its PV deleted": {volume(retain, "data-db-0"), nil, false, lost},
		"wiped, and offered again":     {volume(retain, "data-db-0"), volume(retain, ""), false, lost},
		"about to go":                  {volume(retain, "data-db-0"), volume(drop, "data-db-0"), false, lost},
		"given to another claim":       {volume(retain, "data-db-0"), volume(retain, "other"), false, lost},
		"gone":                         {volume(drop, "data-db-0"), nil, false, lost},
		"gone, and that is allowed":    {volume(drop, "data-db-0"), nil, true, "shop data-db-0 db | VolumeEmpty"},
	} {
		data := database(t, c.was)
		var live []*unstructured.Unstructured
		if c.is != nil {
			live = append(live, asLive(t, c.is))
		}
		// Alone, the workload would be given a new and empty volume.
		for _, picks := range [][]Pick{nil, picked("StatefulSet/db")} {
			if _, got := plan(t, data, Request{Namespace: "shop", Picks: picks, AllowEmptyVolumes: c.allowEmpty}, live...); got != c.want {
				t.Errorf("%s, for %v: got %q, want %q", name, picks, got, c.want)
			}
		}
	}
}

func TestOnlyTheNamespaceAndWhatItNeedsIsChosen(t *testing.T) {
	custom := func(key, text string) snapshottest.Record {
		return snapshottest.Record{Key: snapshottest.Prefix + key, Value: []byte(text)}
	}
	crd := func(kind string) snapshottest.Record {
		return custom("apiextensions.k8s.io/customresourcedefinitions/"+kind, fmt.Sprintf(`{"apiVersion":"apiextensions.k8s.io/v1beta1",
			"kind":"CustomResourceDefinition","metadata":{"name":%q,"uid":%[1]q},"spec":{"group":"a.example","names":{"kind":%[1]q}}}`, kind))
	}
	route := put(t, "routes/shop/route", &corev1.ConfigMap{})
	route.Key = "/openshift.io/routes/shop/route"
	data := open(t, put(t, "namespaces/shop", &corev1.Namespace{}), put(t, "namespaces/shop-2", &corev1.Namespace{}),
		put(t, "configmaps/shop-2/shop", &corev1.ConfigMap{}), crd("Till"), crd("Other"), route,
		put(t, "configmaps/shop/deleted-before", &corev1.ConfigMap{}), deleted("configmaps/shop/deleted-before"),
		put(t, "configmaps/shop/on-its-way-out", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}}),
		custom("secrets/shop/sealed", "k8s:enc:kms:v2:key:sealed"),
		custom("a.example/tills/shop/a-child", `{"apiVersion":"a.example/v1","kind":"Till","metadata":{"namespace":"shop","name":"a-child","ownerReferences":[{"uid":"1"}]}}`),
		custom("a.example/tills/shop/parent", `{"apiVersion":"a.example/v1","kind":"Till","metadata":{"namespace":"shop","name":"parent","uid":"1"}}`))
	const want = "Till shop route parent a-child | NotRecoverable"
	if w, got := plan(t, data, Request{Namespace: "shop"}); got != want || !strings.Contains(fmt.Sprint(w.Findings), "Secret shop/sealed") {
		t.Errorf("got %q, want %q: %v", got, want, w.Findings)
	}
}

func TestHistoryGivesEachObjectAsItWasBeforeItsDeletionBegan(t *testing.T) {
	labelled := func(label string, deleting bool) metav1.ObjectMeta {
		meta := metav1.ObjectMeta{Labels: map[string]string{"was": label}}
		if deleting {
			meta.DeletionTimestamp = new(metav1.Now())
		}
		return meta
	}
	const prices, earlier = "configmaps/shop/prices", "configmaps/shop/earlier"
	data := open(t, put(t, "namespaces/shop", &corev1.Namespace{ObjectMeta: labelled("last", false)}),
		put(t, earlier, &corev1.ConfigMap{ObjectMeta: labelled("last", false)}), deleted(earlier), // as GitOps prunes the namespace last
		put(t, prices, &corev1.ConfigMap{ObjectMeta: labelled("first", false)}), put(t, prices, &corev1.ConfigMap{ObjectMeta: labelled("last", false)}),
		put(t, "namespaces/shop", &corev1.Namespace{ObjectMeta: labelled("terminating", true)}),
		put(t, prices, &corev1.ConfigMap{ObjectMeta: labelled("finalizing", true)}), deleted(prices), deleted("namespaces/shop"))
	data.OnlyDeleted = true
	w, got := plan(t, data, Request{Namespace: "shop"})
	if got != "shop earlier prices |" || slices.ContainsFunc(w.Items, func(it *Item) bool { return it.Labels["was"] != "last" }) {
		t.Errorf("got %q, with %v and %v", got, w.Items[0].Labels, w.Items[1].Labels)
	}
}

func TestAPartOfANamespaceNeverPassesForAllOfIt(t *testing.T) {
	const early, late = "configmaps/shop/early", "configmaps/shop/late"
	alive, first := put(t, "namespaces/shop", &corev1.Namespace{}), put(t, early, &corev1.ConfigMap{})
	terminating := put(t, "namespaces/shop", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}})
	second := put(t, late, &corev1.ConfigMap{})
	for name, c := range map[string]struct {
		records  []snapshottest.Record
		fromLive bool
		want     string
	}{
		"a backup from the middle of the deletion": {[]snapshottest.Record{alive, first, second, terminating, deleted(early)}, false, ""},
		"etcd in the middle of the deletion":       {[]snapshottest.Record{alive, first, second, terminating, deleted(early)}, true, "early late shop"},
		"etcd, compacted in the middle":            {[]snapshottest.Record{second, terminating, deleted(late), deleted("namespaces/shop")}, true, ""},
		"the same, and a later deletion":           {[]snapshottest.Record{terminating, deleted("namespaces/shop"), alive, second, deleted(late)}, true, "late"},
	} {
		data, w := open(t, c.records...), &Work{Request: Request{Namespace: "shop"}}
		data.OnlyDeleted = c.fromLive
		lacking, err := w.Choose(data)
		must(t, err)
		var got []string
		for _, it := range w.Items {
			got = append(got, it.Name)
		}
		if slices.Sort(got); strings.Join(got, " ") != c.want || (len(lacking) > 0) != (c.want == "") {
			t.Errorf("%s: got %q, and it lacks %q; want %q", name, got, lacking, c.want)
		}
	}
}
