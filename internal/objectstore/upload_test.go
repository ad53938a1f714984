package objectstore

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const (
	ownSnapshot        = "velero/backups/b/etcd-backup/plane/0b5e-41.db"
	hyperShiftSnapshot = "velero/backups/b/etcd-backup/plane/1798184849.db"
	rawCustomerKey     = "hunter2-hunter2-hunter2-hunter2-"
	sse                = "X-Amz-Server-Side-Encryption"
)

var encodedCustomerKey = base64.StdEncoding.EncodeToString([]byte(rawCustomerKey))

func sparseFile(t *testing.T, size int64) *os.File {
	t.Helper()
	file, err := os.OpenFile(tempFile(t, ""), os.O_RDWR, 0)
	if err == nil {
		t.Cleanup(func() { file.Close() })
		err = file.Truncate(size)
	}
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// acceptUploads answers S3's requests for an upload, and lets part answer a PUT.
func (c *cloud) acceptUploads(part http.HandlerFunc) {
	c.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch {
		case r.Form.Has("uploads"):
			fmt.Fprint(w, "<InitiateMultipartUploadResult><UploadId>the-upload</UploadId></InitiateMultipartUploadResult>")
		case r.Method == http.MethodPost:
			fmt.Fprint(w, "<CompleteMultipartUploadResult/>")
		case r.Method == http.MethodPut:
			part(w, r)
		}
	})
}

func TestUploadFollowsTheLocationsSettings(t *testing.T) {
	customer := map[string]string{sse + "-Customer-Key": encodedCustomerKey, sse + "-Customer-Algorithm": "AES256", sse: ""}
	for name, tc := range map[string]struct{ config, want map[string]string }{
		"none":            {nil, map[string]string{sse: "", sse + "-Customer-Key": "", "X-Amz-Tagging": "", "X-Amz-Meta-Revision": "7"}},
		"S3's key":        {map[string]string{"serverSideEncryption": "AES256"}, map[string]string{sse: "AES256"}},
		"KMS":             {map[string]string{"kmsKeyId": "alias/k", "serverSideEncryption": "AES256"}, map[string]string{sse: "aws:kms", sse + "-Aws-Kms-Key-Id": "alias/k"}},
		"key in a file":   {map[string]string{"customerKeyEncryptionFile": tempFile(t, rawCustomerKey+"\n"), "serverSideEncryption": "AES256"}, customer},
		"key in a Secret": {map[string]string{"customerKeyEncryptionSecret": "sse/key"}, customer},
		"tags":            {map[string]string{"tagging": "a=b&c=d"}, map[string]string{"X-Amz-Tagging": "a=b&c=d"}},
		"no checksum":     {map[string]string{"checksumAlgorithm": ""}, nil},
	} {
		for _, size := range []int64{10, partSize + 10} {
			t.Run(fmt.Sprint(name, "/", size), func(t *testing.T) {
				c := newS3(t, staticKeys)
				c.secrets["sse/key"] = rawCustomerKey
				maps.Copy(c.bsl.Spec.Config, tc.config)
				c.acceptUploads(func(http.ResponseWriter, *http.Request) {})
				if err := c.location().Upload(t.Context(), ownSnapshot, sparseFile(t, size), map[string]string{"revision": "7"}); err != nil {
					t.Fatal(err)
				}
				requests := c.seen(ownSnapshot)
				for header, want := range tc.want {
					if got := requests[0].Header.Get(header); got != want {
						t.Errorf("%s is %q, want %q", header, got, want)
					}
				}
				for _, r := range requests {
					if r.Method != http.MethodPut {
						continue
					}
					if got := r.Header.Get(sse + "-Customer-Key"); got != tc.want[sse+"-Customer-Key"] {
						t.Errorf("a part has the customer key %q", got)
					}
					if got := strings.Contains(strings.ToLower(fmt.Sprint(r.Header)), "crc32"); got != (name != "no checksum") {
						t.Errorf("a checksum was sent: %v", got)
					}
				}
			})
		}
	}
}

func TestFailedUploadLeavesNoParts(t *testing.T) {
	for _, provider := range []Provider{S3, AzureBlob} {
		for _, fault := range []string{"refused", "out of time"} {
			t.Run(string(provider)+"/"+fault, func(t *testing.T) {
				c := newS3(t, staticKeys)
				if provider == AzureBlob {
					c = newCloud(t, "azure", "KEY="+encodedCustomerKey, map[string]string{"storageAccount": "account", "storageAccountKeyEnvVar": "KEY"})
				}
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				c.acceptUploads(func(w http.ResponseWriter, _ *http.Request) {
					if fault == "out of time" {
						cancel()
					}
					w.WriteHeader(http.StatusForbidden)
				})
				// Azure takes up to 256 MiB in one request.
				wantError(t, c.location().Upload(ctx, ownSnapshot, sparseFile(t, 257<<20), nil), "writing bucket/"+ownSnapshot)
				removals := 0
				for _, r := range c.seen(ownSnapshot) {
					if r.Method == http.MethodDelete && (provider == AzureBlob || r.Form.Get("uploadId") == "the-upload") {
						removals++
					}
				}
				if removals != 1 {
					t.Errorf("%d requests removed the parts", removals)
				}
			})
		}
	}
}

func TestCustomerKeyGoesWithAllButHyperShiftsSnapshots(t *testing.T) {
	c := newS3(t, staticKeys)
	c.secrets["sse/key"], c.bsl.Spec.Config["customerKeyEncryptionSecret"] = rawCustomerKey, "sse/key"
	c.acceptUploads(nil)
	l := c.location()
	for key, want := range map[string]string{ownSnapshot: encodedCustomerKey, hyperShiftSnapshot: "", "velero/backups/b/etcd-backup/17.db": ""} {
		_, statErr := l.Stat(t.Context(), key)
		body, getErr := l.Get(t.Context(), key)
		signed, signErr := l.Sign(t.Context(), key, time.Hour)
		if statErr != nil || getErr != nil || signErr != nil {
			t.Fatal(statErr, getErr, signErr)
		}
		body.Close()
		got := []string{signed.Header.Get(sse + "-Customer-Key")}
		for _, r := range c.seen(key) {
			got = append(got, r.Header.Get(sse+"-Customer-Key"))
		}
		if diff := cmp.Diff([]string{want, want, want}, got); diff != "" || (signed.Header == nil) != (want == "") || strings.Contains(signed.URL, encodedCustomerKey[:20]) {
			t.Errorf("%s, with %d headers to send:\n%s", key, len(signed.Header), diff)
		}
	}

	c.secrets["sse/key"] = "hunter2"
	l = c.location()
	wantError(t, l.Upload(t.Context(), ownSnapshot, sparseFile(t, 10), nil), "customerKeyEncryptionSecret", "7 bytes")
	if _, err := l.Stat(t.Context(), hyperShiftSnapshot); err != nil {
		t.Errorf("an object that needs no key: %v", err)
	}
}
