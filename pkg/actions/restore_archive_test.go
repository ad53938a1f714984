package actions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/restore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// No object of these backups refers to what the restore drops.
func TestWithoutARecordTheArchiveTellsWhatAClusterHad(t *testing.T) {
	for name, tc := range map[string]struct {
		unsaved, dropped []string
		named            string
	}{
		"a tuned config":              {dropped: []string{"nto-mc-hosted-pool-0"}, named: "nto-mc-hosted-pool-0 is missing"},
		"Services, and no Deployment": {[]string{"Deployment"}, []string{"Service"}, "services clusters-hosted/kube-apiserver is missing"},
		"a pool, with its scaler":     {dropped: []string{"hosted-pool-1"}, named: "clusters/hosted-pool-1 is missing"},
	} {
		instantly(t, name, func(t *testing.T) {
			c := fixture.New(fixture.Options{Pools: []fixture.Pool{{Replicas: 1}, {InPlace: true}}})
			archived := except(archiveOf(t, false, c), tc.unsaved...)
			w := targetFor(t, archived)
			wantOne(t, w.restoreFully(except(archived, tc.dropped...)), "stays held", tc.named)
			w.again()
			if failures := w.restoreFully(archived); len(failures) > 0 {
				t.Error(failures)
			}
		})
	}
}

func TestANarrowSecondRestoreDoesNotForgetAStaleKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		archived, stale := archiveOf(t, true, c), c.Get("Secret", "hosted-etcd-encryption-key").DeepCopy()
		stale.Object["data"] = map[string]any{"key": "b2xk"}
		w := targetFor(t, archived, stale)
		w.restoreFully(archived)
		w.again()
		wantOne(t, w.restoreFully(except(archived, "Secret")), "stays held", "was there already")
	})
}

func TestARestoreForAClusterThatItsBackupLacksFails(t *testing.T) {
	archived := archiveOf(t, true, fixture.New(fixture.Options{}))
	w := targetFor(t, archived)
	w.restore.Annotations = map[string]string{hypershift.ClustersAnnotation: "clusters/hotsed"}
	out := w.run(archived)
	if len(out.errors) == 0 || slices.ContainsFunc(out.written, func(id ordering.ID) bool { return id.Namespace != "" }) {
		t.Fatalf("%+v", out)
	}
	wantOne(t, out.errors[:1], "clusters/hotsed", "check")
}

func TestABackupOfSecretsAloneFixesALiveClusters(t *testing.T) {
	a, b := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b"})
	secrets := []*unstructured.Unstructured{a.Get("Secret", "a-ssh-key"), b.Get("Secret", "b-ssh-key")}
	w := worldOf(t, a, b)
	w.serve(secrets...)
	w.backup.Spec.IncludedNamespaces, w.restore.Spec.ExistingResourcePolicy = a.Namespaces(), velerov1.PolicyTypeUpdate
	if out := w.run(secrets); !slices.Equal(out.written, []ordering.ID{ordering.IDOf(secrets[0])}) || len(out.errors) > 0 {
		t.Errorf("%+v", out)
	}
}

// troubled is an archive whose download never ends, and whose list may fail.
type troubled struct {
	restore.Archive
	listError error
	downloads int
}

func (a *troubled) Open(ctx context.Context, _ bool) (*archived.Inventory, error) {
	a.downloads++
	<-ctx.Done()
	return nil, ctx.Err()
}

func (a *troubled) HostedClusters(ctx context.Context) ([]catalog.ListedCluster, error) {
	if a.listError != nil {
		return nil, a.listError
	}
	return a.Archive.HostedClusters(ctx)
}

func (w *world) trouble() *troubled {
	source := &troubled{Archive: w.archive}
	w.archive = source
	return source
}

func TestNothingOfAHostedClusterIsWrittenFromABackupThatCannotBeRead(t *testing.T) {
	for _, namespaces := range [][]string{{"clusters", "clusters-a"}, {"clusters-a"}, {"clusters"}, nil} {
		for _, listError := range []error{nil, errors.New("no route to the store")} {
			instantly(t, fmt.Sprint(namespaces, listError), func(t *testing.T) {
				archived := archiveOf(t, true, fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b"}))
				w := targetFor(t, archived)
				w.backup.Spec.IncludedNamespaces, w.backup.Spec.StorageLocation = namespaces, "far"
				source := w.trouble()
				source.listError = listError
				out := w.run(archived)
				written := slices.DeleteFunc(out.written, func(id ordering.ID) bool { return id.GroupResource == hypershift.StorageClasses })
				if len(written) > 0 || len(out.errors) == 0 || source.downloads != 1 {
					t.Fatalf("wrote %v after %d downloads, with the errors %q", written, source.downloads, out.errors)
				}
				for _, message := range out.errors {
					wantOne(t, []string{message}, "backup nightly cannot be read", "deadline exceeded", "storage location far and restore again")
				}
			})
		}
	}
}

func TestAnApplicationComesBackFromABackupThatCannotBeRead(t *testing.T) {
	archived := []*unstructured.Unstructured{
		object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: key}}`),
		object(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop-db, name: data-etcd-0}}`),
	}
	for _, namespaces := range [][]string{{"shop", "shop-db"}, nil} {
		instantly(t, fmt.Sprint(namespaces), func(t *testing.T) {
			// Its control plane, shop-eu-hosted, is named like one of the application's namespace.
			w := targetFor(t, archived, fixture.New(fixture.Options{Namespace: "shop-eu"}).Objects...)
			w.backup.Spec.IncludedNamespaces, w.restore.Spec.ExistingResourcePolicy = namespaces, velerov1.PolicyTypeUpdate
			source := w.trouble()
			source.listError = errors.New("no route to the store")
			if out := w.run(archived); len(out.written) != 2 || len(out.errors)+source.downloads+len(w.logged(logrus.WarnLevel)) > 0 {
				t.Errorf("%+v, after %d downloads", out, source.downloads)
			}
		})
	}
}

func TestAnApplicationsRestoreDownloadsNoHostedCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret := object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: key}}`)
		w := targetFor(t, append(archiveOf(t, true, fixture.New(fixture.Options{})), secret))
		w.restore.Spec.IncludedNamespaces = []string{"shop"}
		source := w.trouble()
		if w.mustRestore(secret).skipped || source.downloads > 0 || len(w.logged(logrus.WarnLevel)) > 0 {
			t.Errorf("%d downloads, and warnings %q", source.downloads, w.logged(logrus.WarnLevel))
		}
	})
}

func TestAListThatCannotBeReadIsLogged(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := targetFor(t, archiveOf(t, true, c))
	w.backup.Spec.IncludedNamespaces = c.Namespaces()
	w.trouble().listError = errors.New("no route to the store")
	w.mustRestore(c.Get("Secret", "hosted-pull-secret"))
	wantOne(t, w.logged(logrus.InfoLevel), "no route to the store")
}

func TestAnApplicationComesBackWhileNamespacesCannotBeListed(t *testing.T) {
	w := newWorld(t, object(t, `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`))
	w.unlisted = "NamespaceList"
	w.mustRestore(object(t, `{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: web}}`))
}

type readOnly struct{ restore.Archive }

func (readOnly) WhyReadOnly(context.Context) error { return errors.New("403") }

func TestNothingIsWrittenIfVeleroWouldForgetTheRestoresOperations(t *testing.T) {
	archived := archiveOf(t, true, fixture.New(fixture.Options{}))
	w := targetFor(t, archived)
	w.archive = readOnly{w.archive}
	out := w.run(archived)
	written := slices.DeleteFunc(out.written, func(id ordering.ID) bool { return id.GroupResource == hypershift.StorageClasses })
	if len(written) > 0 || len(out.errors) == 0 {
		t.Fatalf("wrote %v, with the errors %q", written, out.errors)
	}
	wantOne(t, out.errors[:1], "may only be read", "write below restores/")
}
