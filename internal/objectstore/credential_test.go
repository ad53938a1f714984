package objectstore

import (
	"strings"
	"testing"
	"time"
)

func TestAWSFilesAsEditorsSaveThem(t *testing.T) {
	for name, file := range map[string]string{
		"a byte order mark":         "\uFEFF" + strings.ReplaceAll(staticKeys, "\n", "\r\n"),
		"no last newline":           strings.TrimSpace(staticKeys),
		"a comment on the header":   strings.Replace(staticKeys, "]", "] ; for Velero", 1),
		"[name] before its profile": staticKeys + "[profile default]\naws_access_key_id=NO\naws_secret_access_key=x\n",
		"more than a pipe holds":    strings.Repeat("# padding\n", 20000) + staticKeys,
	} {
		if got := signer(t, newS3(t, file).location()); got != "OWN" {
			t.Errorf("%s: signed with %q", name, got)
		}
	}
}

func TestAnEmptyDefaultProfileLeavesThePodsIdentity(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "ENV")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "x")
	c := newS3(t, "")
	c.bsl.Spec.Credential, c.secrets["cloud-credentials/cloud"] = nil, "[default]\n"
	if got := signer(t, c.location()); got != "ENV" {
		t.Errorf("signed with %q", got)
	}
}

func TestAWorkstationsVariablesDoNotOverrideTheLocation(t *testing.T) {
	c := newS3(t, "")
	c.workstation, c.bsl.Spec.Credential = &Workstation{}, nil
	c.secrets["cloud-credentials/cloud"] = strings.Replace(assumed, "[prod]", "[profile velero]", 1) + "[mine]\naws_access_key_id=NO\naws_secret_access_key=x\n"
	for name, value := range map[string]string{
		"AWS_SHARED_CREDENTIALS_FILE": tempFile(t, "[mine]\naws_access_key_id=LAPTOP\naws_secret_access_key=x\n"),
		"AWS_PROFILE":                 "mine",
		"AWS_ENDPOINT_URL":            "https://emulator.example.com",
		"AWS_REGION":                  "ap-south-1",
		"AWS_CA_BUNDLE":               t.TempDir() + "/gone.pem",
	} {
		t.Setenv(name, value)
	}
	c.serveSnapshot(s3Host)
	c.serveSTS(time.Hour)
	for profile, want := range map[string]string{"": "OTHER", "velero": "SESSION"} {
		c.bsl.Spec.Config["profile"] = profile
		l := c.location()
		if _, err := l.Size(t.Context(), snapshotKey); err != nil || signer(t, l) != want {
			t.Errorf("profile %q: signed with %s; %v", profile, signer(t, l), err)
		}
	}
	c.bsl.Spec.Config = map[string]string{"s3Url": "https://in.example.com"}
	if got := c.location().Region; got != defaultRegion {
		t.Errorf("region %q", got)
	}
	c.secrets["cloud-credentials/forbidden"] = ""
	if got := signer(t, c.location()); got != "LAPTOP" {
		t.Errorf("where Velero's Secret may not be read: signed with %s", got)
	}
}

func TestAWorkstationsTrust(t *testing.T) {
	eachProvider(t, func(t *testing.T, c *cloud, root string) {
		c.serveSnapshot(root)
		ca := c.bsl.Spec.ObjectStorage.CACert
		c.bsl.Spec.ObjectStorage.CACert = nil
		for _, c.workstation = range []*Workstation{{CABundle: ca}, {InsecureTLS: true}} {
			l := c.location()
			if _, err := l.Size(t.Context(), snapshotKey); err != nil || l.CA != nil || l.Insecure {
				t.Errorf("%v; passed on to Pods: CA %q, insecure %v", err, l.CA, l.Insecure)
			}
		}
	})
}

func TestAzuresDefaultSecrets(t *testing.T) {
	c := newAzureWithKey(t)
	key := c.secrets["own/cloud"]
	c.bsl.Spec.Credential = nil
	c.serveSnapshot(blobHost + "/bucket")
	for name, present := range map[string]secrets{
		"OADP's, beside that for AWS": {"cloud-credentials-azure/cloud": key, "cloud-credentials/cloud": staticKeys},
		"Velero's":                    {"cloud-credentials/cloud": key},
		"Velero's, by a narrow Role":  {"cloud-credentials/cloud": key, "cloud-credentials-azure/forbidden": ""},
	} {
		c.secrets = present
		l, err := c.open(t.Context())
		if err == nil {
			_, err = l.Size(t.Context(), snapshotKey)
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
