package objectstore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
)

const (
	role    = "arn:aws:iam::123456789012:role/velero"
	stsHost = "sts.eu-west-1.amazonaws.com"
	assumed = "[prod]\nrole_arn=" + role + "\nsource_profile=base\nexternal_id=tenant\n" +
		"[base]\naws_access_key_id=BASE\naws_secret_access_key=hunter2\n" +
		"[default]\naws_access_key_id=OTHER\naws_secret_access_key=other\n"
)

func webIdentity(t *testing.T) string {
	return "[default]\nrole_arn=" + role + "\nweb_identity_token_file=" + tempFile(t, "hunter2") + "\n"
}

// serveSTS fakes STS for a role whose sessions may last up to limit.
func (c *cloud) serveSTS(limit time.Duration) {
	c.HandleFunc("POST "+stsHost+"/", func(w http.ResponseWriter, r *http.Request) {
		seconds, _ := strconv.Atoi(r.Form.Get("DurationSeconds"))
		length := time.Duration(seconds) * time.Second
		if length > limit {
			http.Error(w, "<ErrorResponse><Error><Code>ValidationError</Code><Message>too long</Message></Error></ErrorResponse>", http.StatusBadRequest)
			return
		}
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>SESSION</AccessKeyId><SecretAccessKey>hunter2</SecretAccessKey>
<SessionToken>session</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
			r.Form.Get("Action"), time.Now().Add(length).UTC().Format(time.RFC3339))
	})
}

func TestAURLEndsWithItsSession(t *testing.T) {
	for name, tc := range map[string]struct {
		extra              string
		limit, life, lasts time.Duration
	}{
		"within the role's limit": {"", 12 * time.Hour, 90 * time.Minute, 90 * time.Minute},
		"the default limit":       {"", time.Hour, 24 * time.Hour, time.Hour},
		"a raised limit":          {"", 4 * time.Hour, 24 * time.Hour, 4 * time.Hour},
		"duration_seconds":        {"duration_seconds=900", 12 * time.Hour, 2 * time.Hour, 15 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			c := newS3(t, webIdentity(t)+tc.extra)
			c.serveSTS(tc.limit)
			signed, err := c.location().Sign(t.Context(), snapshotKey, tc.life)
			if token := parse(t, signed, err).Query().Get("X-Amz-Security-Token"); token != "session" {
				t.Errorf("token is %q", token)
			}
			if got := time.Until(signed.Expires); got > tc.lasts || got < tc.lasts-time.Minute {
				t.Errorf("lasts %s, want %s", got, tc.lasts)
			}
			if form := c.seen(stsHost)[0].Form; form.Get("WebIdentityToken") != "hunter2" || form.Get("RoleArn") != role {
				t.Errorf("STS got %v", form)
			}
		})
	}
}

func TestAssumedRole(t *testing.T) {
	c := newS3(t, assumed)
	c.bsl.Spec.Config["profile"] = "prod"
	c.serveSTS(time.Hour)
	c.serveSnapshot(s3Host)
	l := c.location()
	for range 2 {
		if _, err := l.Size(t.Context(), snapshotKey); err != nil {
			t.Fatal(err)
		}
	}
	asked := c.seen(stsHost)
	if len(asked) != 1 || asked[0].Form.Get("ExternalId") != "tenant" || !strings.Contains(asked[0].Header.Get("Authorization"), "=BASE/") {
		t.Errorf("STS got %d requests, the first %v", len(asked), asked[0])
	}
	if got := c.seen(s3Host)[0].Header.Get("Authorization"); !strings.Contains(got, "=SESSION/") || signer(t, l) != "SESSION" {
		t.Errorf("the role was not used: %s", got)
	}
}

func TestSTSFailures(t *testing.T) {
	c := newS3(t, webIdentity(t)) // STS answers 404
	_, err := c.location().Size(t.Context(), snapshotKey)
	wantError(t, err, "assuming role "+role)
	if errors.Is(err, ErrNotFound) {
		t.Error("a failure of STS reads as a missing snapshot")
	}
	c.HandleFunc("/", hang)
	if _, err := c.location().Sign(soon(t), snapshotKey, time.Hour); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAWSUploaderCredential(t *testing.T) {
	// load reads the Secret as HyperShift's uploader does: with the SDK, as a credentials file.
	load := func(profile string) (config.SharedConfig, string) {
		c := newS3(t, assumed)
		c.bsl.Spec.Config["profile"] = profile
		data, err := c.location().UploaderCredential()
		if err != nil || len(data) != 1 {
			t.Fatal(len(data), err)
		}
		text := string(data["credentials"])
		loaded, err := config.LoadSharedConfigProfile(t.Context(), "default", func(o *config.LoadSharedConfigOptions) {
			o.ConfigFiles, o.CredentialsFiles = []string{}, []string{tempFile(t, text)}
		})
		if err != nil {
			t.Fatal(err)
		}
		return loaded, text
	}
	if got, text := load("base"); got.Credentials.AccessKeyID != "BASE" || got.Credentials.SecretAccessKey != "hunter2" || strings.Contains(text, "OTHER") {
		t.Errorf("static keys: %s", text)
	}
	if got, text := load("prod"); got.RoleARN != role || got.ExternalID != "tenant" || got.Source.Credentials.AccessKeyID != "BASE" || strings.Contains(text, "OTHER") {
		t.Errorf("assumed role: %s", text)
	}
	if data, err := newS3(t, webIdentity(t)).location().UploaderCredential(); string(data["credentials"]) != role {
		t.Errorf("web identity: %q, %v", data, err)
	}
	c := newS3(t, webIdentity(t)+"[chain]\nrole_arn="+role+"2\nsource_profile=default\n")
	c.bsl.Spec.Config["profile"] = "chain"
	_, err := c.location().UploaderCredential()
	wantError(t, err, "cannot use a role that is assumed through")
}
