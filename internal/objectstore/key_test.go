package objectstore

import (
	"path"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestKey(t *testing.T) {
	eachProvider(t, func(t *testing.T, c *cloud, _ string) {
		l := c.location()
		root := map[Provider]string{S3: "s3://bucket/", AzureBlob: "https://" + blobHost + "/bucket/"}[l.Provider]
		if key, err := l.Key(root + snapshotKey); key != snapshotKey || err != nil {
			t.Errorf("got %q, %v", key, err)
		}
		for key, want := range map[string]string{
			"":                          "empty",
			"velero":                    "outside the prefix",
			"velero/":                   "empty",
			"velero-other/1.db":         "outside the prefix",
			"other/velero/1.db":         "outside the prefix",
			"velero/../other/1.db":      "dot segment",
			"velero/..;/other/1.db":     "dot segment",
			"velero/./1.db":             "dot segment",
			"velero//1.db":              "empty",
			"velero/%2e%2e/other/1.db":  "escape",
			`velero/..\next`:            "backslash",
			"velero/1.db\n":             "unprintable",
			"velero/1.db?sig=hunter2":   "query",
			"velero/1.db#hunter2":       "fragment",
			"velero/1.db%3Fsig=hunter2": "escape",
		} {
			_, keyErr := l.Key(root + key)
			_, signErr := l.Sign(t.Context(), key, time.Hour)
			_, sizeErr := l.Size(t.Context(), key)
			_, getErr := l.Get(t.Context(), key)
			for _, err := range []error{keyErr, signErr, sizeErr, getErr} {
				wantError(t, err, want)
			}
		}
		for _, other := range []string{
			"s3://bucket2/", "s3://me:hunter2@bucket/", "https://bucket/", "https://example.com/?sig=hunter2&",
			"https://other.blob.core.windows.net/bucket/", "https://" + blobHost + "/bucket2/",
			"https://" + blobHost + ".example.com/bucket/", "http://" + blobHost + "/bucket/",
		} {
			_, err := l.Key(other + snapshotKey)
			wantError(t, err, "is not under "+root+"velero")
		}
		if sent := c.seen(""); len(sent) > 0 {
			t.Errorf("a refused key was requested: %s", sent[0].URL)
		}
	})
}

func TestKeyWithNoPrefix(t *testing.T) {
	c := newS3(t, staticKeys)
	c.bsl.Spec.ObjectStorage.Prefix = ""
	if key, err := c.location().Key("s3://bucket/backups/b/1.db"); key != "backups/b/1.db" || err != nil {
		t.Errorf("got %q, %v", key, err)
	}
}

func TestASignedPathNeverLeavesThePrefix(t *testing.T) {
	eachProvider(t, func(t *testing.T, c *cloud, root string) {
		l := c.location()
		piece := rapid.SampledFrom([]string{"a", "a", "/", "/", "..", ".", "velero", "%2e", " ", "+", "é", "(", ";", "?"})
		rapid.Check(t, func(rt *rapid.T) {
			key := "velero/" + strings.Join(rapid.SliceOfN(piece, 1, 5).Draw(rt, "pieces"), "")
			signed, err := l.Sign(t.Context(), key, time.Hour)
			if err != nil {
				return
			}
			if u := parse(t, signed, nil); u.Host+path.Clean(u.Path) != root+"/"+key {
				rt.Fatalf("key %q was signed as %s%s", key, u.Host, u.Path)
			}
		})
	})
}
