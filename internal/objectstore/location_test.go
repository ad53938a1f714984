package objectstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
)

// eachProvider runs a test on both providers, with the root of the bucket's objects.
func eachProvider(t *testing.T, test func(t *testing.T, c *cloud, root string)) {
	t.Run("S3", func(t *testing.T) { test(t, newS3(t, staticKeys), s3Host) })
	t.Run("Azure", func(t *testing.T) { test(t, newAzureWithKey(t), blobHost+"/bucket") })
}

func TestProviderNames(t *testing.T) {
	eachProvider(t, func(t *testing.T, c *cloud, _ string) {
		want := map[string]Provider{"aws": "S3", "azure": "AzureBlob"}[c.bsl.Spec.Provider]
		short := c.location().Provider
		c.bsl.Spec.Provider = "velero.io/" + c.bsl.Spec.Provider
		if long := c.location().Provider; short != want || long != want {
			t.Errorf("got %s and %s, want %s", short, long, want)
		}
	})
}

func TestOpenRefuses(t *testing.T) {
	type spec = velerov1.BackupStorageLocationSpec
	for want, change := range map[string]func(*spec){
		`provider "velero.io/gcp"`:            func(s *spec) { s.Provider = "velero.io/gcp" },
		`provider "example.com/aws"`:          func(s *spec) { s.Provider = "example.com/aws" },
		"set spec.objectStorage.bucket":       func(s *spec) { s.ObjectStorage = nil },
		`"a/b" is not a bucket`:               func(s *spec) { s.ObjectStorage.Bucket = "a/b" },
		"reading Secret velero/absent":        func(s *spec) { s.Credential.Name = "absent" },
		`Secret velero/own has no key "x"`:    func(s *spec) { s.Credential.Key = "x" },
		"caCert holds no PEM":                 func(s *spec) { s.ObjectStorage.CACert = []byte("LS0tLS1") },
		"caCertRef: reading Secret velero/ca": func(s *spec) { s.ObjectStorage.CACertRef = secretRef("ca", "pem") },
		`config.s3ForcePathStyle is "yes"`:    func(s *spec) { s.Config["s3ForcePathStyle"] = "yes" },
		`config.s3Url is "minio:9000"`:        func(s *spec) { s.Config["s3Url"] = "minio:9000" },
		"config.publicUrl":                    func(s *spec) { s.Config["publicUrl"] = "https://me:hunter2@example.com" },
		"no profile [prod]":                   func(s *spec) { s.Config["profile"] = "prod" },
	} {
		t.Run(want, func(t *testing.T) {
			c := newS3(t, staticKeys)
			change(&c.bsl.Spec)
			_, err := c.open(t.Context())
			wantError(t, err, want)
		})
	}
}

func TestBackupFolder(t *testing.T) {
	for prefix, want := range map[string]string{"": "backups/b", "/": "backups/b", "/a/c/": "a/c/backups/b", "a//c": "a/c/backups/b"} {
		c := newS3(t, staticKeys)
		c.bsl.Spec.ObjectStorage.Prefix = prefix
		if got := c.location().BackupFolder("b"); got != want {
			t.Errorf("prefix %q: got %q, want %q", prefix, got, want)
		}
	}
}

func TestReadsConcurrentlyAndLeavesNoFile(t *testing.T) {
	eachProvider(t, func(t *testing.T, c *cloud, root string) {
		tmp := t.TempDir()
		t.Setenv("TMPDIR", tmp)
		c.serveSnapshot(root)
		l := c.location()
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				size, sizeErr := l.Size(t.Context(), snapshotKey)
				_, signErr := l.Sign(t.Context(), snapshotKey, time.Hour)
				body, err := l.Get(t.Context(), snapshotKey)
				if err := errors.Join(sizeErr, signErr, err); err != nil {
					t.Error(err)
					return
				}
				defer body.Close()
				if data, _ := io.ReadAll(body); size != 8 || string(data) != "snapshot" {
					t.Errorf("got size %d and %q", size, data)
				}
			})
		}
		wg.Wait()
		if files, _ := os.ReadDir(tmp); len(files) > 0 {
			t.Errorf("left on disk: %v", files)
		}
	})
}

func TestMissingIsNotRefused(t *testing.T) {
	eachProvider(t, func(t *testing.T, c *cloud, root string) {
		c.HandleFunc(root+"/velero/refused", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "<Error><Code>Denied</Code><Signature>hunter2</Signature></Error>", http.StatusForbidden)
		})
		l := c.location()
		for key, missing := range map[string]bool{"velero/missing": true, "velero/refused": false} {
			_, sizeErr := l.Size(t.Context(), key)
			_, getErr := l.Get(t.Context(), key)
			for _, err := range []error{sizeErr, getErr} {
				wantError(t, err, "bucket/"+key)
				if errors.Is(err, ErrNotFound) != missing {
					t.Errorf("%s: %v", key, err)
				}
			}
		}
	})
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestAHangingStoreEndsWithTheContext(t *testing.T) {
	eachProvider(t, func(t *testing.T, c *cloud, _ string) {
		c.HandleFunc("/", hang)
		if _, err := c.location().Size(soon(t), snapshotKey); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestTLS(t *testing.T) {
	eachProvider(t, func(t *testing.T, c *cloud, root string) {
		c.serveSnapshot(root)
		storage := c.bsl.Spec.ObjectStorage
		c.secrets["ca/pem"], storage.CACert = string(storage.CACert), nil
		if _, err := c.location().Size(soon(t), snapshotKey); err == nil || len(c.seen("")) > 0 {
			t.Errorf("an unknown CA was trusted (error: %v)", err)
		}
		c.bsl.Spec.Config["insecureSkipTLSVerify"] = "true"
		if _, err := c.location().Size(t.Context(), snapshotKey); err != nil {
			t.Errorf("insecureSkipTLSVerify: %v", err)
		}
		c.bsl.Spec.Config["insecureSkipTLSVerify"] = "false"
		storage.CACert, storage.CACertRef = []byte("ignored"), secretRef("ca", "pem")
		if _, err := c.location().Size(t.Context(), snapshotKey); err != nil {
			t.Errorf("caCertRef: %v", err)
		}
	})
}

func TestPrintingShowsNoSecret(t *testing.T) {
	signed := Signed{URL: "https://example.com/a?sig=hunter2", Expires: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)}
	asJSON, _ := json.Marshal(signed)
	l := newS3(t, staticKeys).location()
	text := fmt.Sprintf("%v %+v %#v %s %q %d %+v %s %s %#v", signed, &signed, signed, signed, signed, signed, []Signed{signed}, asJSON, l, l)
	if strings.Contains(text, "hunter2") || !strings.Contains(text, "2030-01-02T03:04:05Z") {
		t.Errorf("printed %s", text)
	}
}

func TestSignRefusesNoLife(t *testing.T) {
	_, err := newS3(t, staticKeys).location().Sign(t.Context(), snapshotKey, 0)
	wantError(t, err, "a second or more")
}
