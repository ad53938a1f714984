package objectstore

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	s3Host     = "bucket.s3.eu-west-1.amazonaws.com"
	staticKeys = "[default]\naws_access_key_id = OWN\naws_secret_access_key = hunter2\n"
)

func newS3(t *testing.T, credential string) *cloud {
	return newCloud(t, "aws", credential, map[string]string{"region": "eu-west-1"})
}

// signer returns the access key that the location signs with.
func signer(t *testing.T, l *Location) string {
	t.Helper()
	signed, err := l.Sign(t.Context(), snapshotKey, time.Hour)
	key, _, _ := strings.Cut(parse(t, signed, err).Query().Get("X-Amz-Credential"), "/")
	return key
}

func TestS3URLHasOnlyWhatSigV4Requires(t *testing.T) {
	signed, err := newS3(t, staticKeys).location().Sign(t.Context(), snapshotKey, 30*24*time.Hour)
	query := parse(t, signed, err).Query()
	want := []string{"X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-Signature", "X-Amz-SignedHeaders"}
	if got := slices.Sorted(maps.Keys(query)); !slices.Equal(got, want) || query.Get("X-Amz-SignedHeaders") != "host" {
		t.Errorf("query is %v", query)
	}
	start, _ := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	if query.Get("X-Amz-Expires") != "604800" || !signed.Expires.Equal(start.Add(7*24*time.Hour)) {
		t.Errorf("query %v, but Expires is %s", query, signed.Expires)
	}
}

func TestS3Addresses(t *testing.T) {
	for name, tc := range map[string]struct {
		config     map[string]string
		read, sign string
	}{
		"AWS":        {nil, s3Host, s3Host},
		"path style": {map[string]string{"s3ForcePathStyle": "true"}, "s3.eu-west-1.amazonaws.com/bucket", "s3.eu-west-1.amazonaws.com/bucket"},
		"s3Url":      {map[string]string{"s3Url": "https://in.example.com"}, "bucket.in.example.com", "bucket.in.example.com"},
		"publicUrl": {map[string]string{"s3Url": "https://in.example.com", "publicUrl": "https://out.example.com/", "s3ForcePathStyle": "true"},
			"in.example.com/bucket", "out.example.com/bucket"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newS3(t, staticKeys)
			maps.Copy(c.bsl.Spec.Config, tc.config)
			c.serveSnapshot(tc.read)
			l := c.location()
			signed, err := l.Sign(t.Context(), snapshotKey, time.Hour)
			if u := parse(t, signed, err); u.Host+u.Path != tc.sign+"/"+snapshotKey {
				t.Errorf("signed %s%s", u.Host, u.Path)
			}
			if _, err := l.Size(t.Context(), snapshotKey); err != nil || l.Endpoint != tc.config["s3Url"] {
				t.Errorf("endpoint %q, error %v", l.Endpoint, err)
			}
		})
	}
}

func TestS3Region(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusMovedPermanently, http.StatusForbidden} {
		c := newCloud(t, "aws", staticKeys+"region = us-west-2\n", nil)
		c.HandleFunc("HEAD bucket.s3.us-west-2.amazonaws.com/", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Amz-Bucket-Region", "ap-south-1")
			w.WriteHeader(status)
		})
		if got := c.location().Region; got != "ap-south-1" {
			t.Errorf("after a %d: region %q", status, got)
		}
	}
	if got := newCloud(t, "aws", staticKeys+"region = us-west-2\n", nil).location().Region; got != "us-west-2" {
		t.Errorf("where S3 does not say: region %q", got)
	}
	if got := newCloud(t, "aws", staticKeys, map[string]string{"s3Url": "https://example.com"}).location().Region; got != "us-east-1" {
		t.Errorf("with s3Url: region %q", got)
	}
	_, err := newCloud(t, "aws", staticKeys, nil).open(t.Context())
	wantError(t, err, "set config.region")
}

func TestAWSCredentialPrecedence(t *testing.T) {
	keys := func(id string) string { return strings.Replace(staticKeys, "OWN", id, 1) }
	c := newS3(t, staticKeys)
	c.bsl.Spec.Config["credentialsFile"] = tempFile(t, keys("CONFIG"))
	c.secrets["cloud-credentials/cloud"] = keys("SECRET")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", tempFile(t, keys("FILE")))
	t.Setenv("AWS_ACCESS_KEY_ID", "ENV")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
	t.Setenv("AWS_PROFILE", "absent")
	t.Setenv("AWS_ROLE_ARN", role)
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", tempFile(t, "token"))
	c.serveSTS(time.Hour)

	for _, step := range []struct {
		want   string
		remove func()
	}{
		{"OWN", func() { c.bsl.Spec.Credential = nil }},
		{"CONFIG", func() { delete(c.bsl.Spec.Config, "credentialsFile"); t.Setenv("AWS_PROFILE", "") }},
		{"FILE", func() { t.Setenv("AWS_SHARED_CREDENTIALS_FILE", "") }},
		{"SECRET", func() { clear(c.secrets) }},
		{"ENV", func() { t.Setenv("AWS_ACCESS_KEY_ID", "") }},
		{"SESSION", func() { t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "") }},
	} {
		if got := signer(t, c.location()); got != step.want {
			t.Errorf("signed with %s, want %s", got, step.want)
		}
		step.remove()
	}

	// TestMain has turned the metadata service off, so the SDK's chain ends here.
	l := c.location()
	_, err := l.Sign(t.Context(), snapshotKey, time.Hour)
	wantError(t, err, "set spec.credential")
	_, err = l.UploaderCredential()
	wantError(t, err, "identity of Velero's pod or node")
}

func TestAWSFilesAsPeopleWriteThem(t *testing.T) {
	for _, file := range []string{
		"[prod]\naws_access_key_id=OWN\naws_secret_access_key=x",
		"[profile  prod]\r\nAWS_ACCESS_KEY_ID = \"OWN\"\r\naws_secret_access_key = x\r\n",
		"# note\n  [prod]\n  aws_access_key_id = OWN # old\n  aws_secret_access_key = x\nstray words\n",
		"[profile prod]\naws_access_key_id=NO\naws_secret_access_key=x\n[prod]\naws_access_key_id=OWN\n",
	} {
		c := newS3(t, "[default]\naws_access_key_id=NO\naws_secret_access_key=x\n"+file)
		c.bsl.Spec.Config["profile"] = "prod"
		if got := signer(t, c.location()); got != "OWN" {
			t.Errorf("signed with %q from %q", got, file)
		}
	}
}

func TestABadAWSFileNeverFallsBackOnTheEnvironment(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "ENV")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "x")
	assume := "[default]\nrole_arn=" + role + "\n"
	for file, want := range map[string]string{
		"":         "no profile [default]",
		"[hunter2": "not a valid credentials file",
		"[default]\naws_secret_access_key=hunter2": "needs aws_access_key_id",
		"[default]\ncredential_process=true":       "not supported",
		"[default]\nrole_arn=hunter2":              "must start with arn:",
		assume:                                     "needs web_identity_token_file",
		assume + "source_profile=absent":           "no profile [absent]",
		assume + "source_profile=default":          "back to itself",
		assume + "mfa_serial=1":                    "MFA",
		assume + "duration_seconds=1h":             "whole number",
	} {
		_, err := newS3(t, file).open(t.Context())
		wantError(t, err, "Secret velero/own", want)
	}
}
