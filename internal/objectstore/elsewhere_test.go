package objectstore

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"
)

func TestAWorkstationAssumesVelerosRoleWithAnIssuedToken(t *testing.T) {
	const file = "/var/run/secrets/openshift/serviceaccount/absent"
	c := newCloud(t, "aws", "[default]\nrole_arn="+role+"\nweb_identity_token_file="+file+"\n", map[string]string{"region": "eu-west-1"})
	c.serveSTS(time.Hour)
	c.serveSnapshot("bucket.s3.eu-west-1.amazonaws.com")
	c.workstation = &Workstation{Token: func(_ context.Context, namespace, file string) ([]byte, error) { return []byte(namespace + file), nil }}
	if size, err := c.location().Size(t.Context(), snapshotKey); size != 8 {
		t.Fatalf("got %d, %v", size, err)
	}
	if got := c.seen(stsHost)[0].Form.Get("WebIdentityToken"); got != "velero"+file {
		t.Errorf("STS got the token %q", got)
	}
}

func TestASnapshotIsLookedForInItsBackupsFolderHere(t *testing.T) {
	l := newCloud(t, "aws", "[default]\naws_access_key_id=a\naws_secret_access_key=b\n", map[string]string{"region": "eu-west-1"}).location()
	const own = "velero/backups/nightly/etcd-backup/plane/1.db"
	for url, want := range map[string]string{
		"s3://bucket/" + own: own,
		"s3://origin/backups/nightly/etcd-backup/plane/1.db":                         own,
		"https://a.blob.core.windows.net/c/p/backups/nightly/etcd-backup/plane/1.db": own,
		"s3://origin/backups/other/etcd-backup/plane/1.db":                           "",
		"s3://origin/backups/nightly/etcd-backup/../../other/other.tar.gz":           "",
		"s3://origin/backups/nightly/etcd-backup/%2e%2e/x":                           "",
		"s3://origin/backups/nightly/nightly.tar.gz":                                 "",
	} {
		if key, err := l.SnapshotKey(url, "nightly"); (err == nil) != (want != "") || err == nil && key != want {
			t.Errorf("%s: got %q, %v", url, key, err)
		}
	}
}

func TestAnObjectInAnArchiveTierCountsAsGone(t *testing.T) {
	c := newCloud(t, "aws", "[default]\naws_access_key_id=a\naws_secret_access_key=b\n", map[string]string{"region": "eu-west-1"})
	c.HandleFunc("/velero/{class}/{restoring}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Amz-Storage-Class", r.PathValue("class"))
		w.Header().Set("X-Amz-Restore", `ongoing-request="`+r.PathValue("restoring")+`"`)
	})
	for key, gone := range map[string]bool{"GLACIER/true": true, "DEEP_ARCHIVE/never": true, "GLACIER/false": false, "GLACIER_IR/never": false} {
		if _, err := c.location().Stat(t.Context(), "velero/"+key); errors.Is(err, ErrNotFound) != gone || !gone && err != nil {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func TestAnAzureCredentialsFileAsEditorsSaveIt(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		file := "\uFEFFAZURE_TENANT_ID=tenant" + end + "# a note" + end + "export AZURE_CLIENT_ID = client " + end + `AZURE_CLIENT_SECRET="a~b#c="` + end
		id, err := readAzureIdentity(credential{data: []byte(file)})
		if err != nil || id.tenant() != "tenant" || id.client() != "client" || id.secret() != "a~b#c=" {
			t.Errorf("with lines that end in %q: %q, %v", end, id.values, err)
		}
	}
}
