package objectstore

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	blobHost   = "account.blob.core.windows.net"
	loginHost  = "login.microsoftonline.com"
	storageKey = "hunter2A"
	principal  = "AZURE_TENANT_ID=tenant\nAZURE_CLIENT_ID=own\nAZURE_CLIENT_SECRET=hunter2$x\nAZURE_SUBSCRIPTION_ID=sub\n"
)

func newAzureWithKey(t *testing.T) *cloud {
	return newCloud(t, "azure", "KEY="+storageKey, map[string]string{"storageAccount": "account", "storageAccountKeyEnvVar": "KEY"})
}

// newAzureWithAAD fakes Entra ID, and hands out user delegation keys, on any host.
func newAzureWithAAD(t *testing.T, credential string) *cloud {
	c := newCloud(t, "azure", credential, map[string]string{"storageAccount": "account", "useAAD": "true"})
	c.HandleFunc("GET /tenant/v2.0/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer":"%[1]s/v2.0","token_endpoint":"%[1]s/token","authorization_endpoint":"%[1]s/auth"}`, "https://"+r.Host+"/tenant")
	})
	c.HandleFunc("POST /tenant/token", func(w http.ResponseWriter, r *http.Request) {
		if r.Form.Get("client_id") == "revoked" {
			http.Error(w, `{"error":"invalid_client","error_description":"AADSTS7000215: Invalid secret.\r\nTrace","echo":"hunter2"}`, http.StatusUnauthorized)
			return
		}
		fmt.Fprint(w, `{"access_token":"entra","expires_in":3600}`)
	})
	c.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Start, Expiry string }
		if xml.NewDecoder(r.Body).Decode(&asked) != nil || r.Header.Get("Authorization") != "Bearer entra" || r.Form.Get("comp") != "userdelegationkey" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `<UserDelegationKey><SignedOid>oid</SignedOid><SignedTid>tenant</SignedTid><SignedStart>%s</SignedStart><SignedExpiry>%s</SignedExpiry>
<SignedService>b</SignedService><SignedVersion>2025-11-05</SignedVersion><Value>%s</Value></UserDelegationKey>`, asked.Start, asked.Expiry, storageKey)
	})
	return c
}

func TestAzureKeySignsOffline(t *testing.T) {
	c := newAzureWithKey(t)
	signed, err := c.location().Sign(t.Context(), snapshotKey, time.Hour)
	u := parse(t, signed, err)
	query := u.Query()
	if !slices.Equal(slices.Sorted(maps.Keys(query)), []string{"se", "sig", "sp", "sr", "sv"}) || query.Get("sp") != "r" || query.Get("sr") != "b" ||
		query.Get("se") != signed.Expires.Format(time.RFC3339) || u.Host+u.EscapedPath() != blobHost+"/bucket/"+snapshotKey || len(c.seen("")) > 0 {
		t.Errorf("signed %s", signed.URL)
	}
}

func TestAzureUserDelegation(t *testing.T) {
	t.Setenv("AZURE_CLIENT_ID", "pod")
	t.Setenv("AZURE_TENANT_ID", "tenant")
	t.Setenv("AZURE_FEDERATED_TOKEN_FILE", tempFile(t, "federated"))
	for name, tc := range map[string]struct{ file, client, proof, want string }{
		"service principal":             {principal, "own", "client_secret", "hunter2$x"},
		"quotes and export":             {"export AZURE_TENANT_ID=tenant\r\nAZURE_CLIENT_ID = 'own'\r\nAZURE_CLIENT_SECRET=\"a=b#c\"\r\n", "own", "client_secret", "a=b#c"},
		"certificate":                   {"AZURE_TENANT_ID=tenant\nAZURE_CLIENT_ID=own\n" + clientCertificate(t), "own", "client_assertion", "ey"},
		"the pod's workload identity":   {"", "pod", "client_assertion", "federated"},
		"the location's workload's too": {"AZURE_CLIENT_ID=own", "own", "client_assertion", "federated"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newAzureWithAAD(t, tc.file)
			signed, err := c.location().Sign(t.Context(), snapshotKey, 30*24*time.Hour)
			query := parse(t, signed, err).Query()
			end := signed.Expires.Format(time.RFC3339)
			if left := time.Until(signed.Expires); query.Get("se") != end || query.Get("ske") != end || left > 7*24*time.Hour || left < 6*24*time.Hour {
				t.Errorf("Expires is %s, and the query %v", end, query)
			}
			if form := c.seen(loginHost + "/tenant/token")[0].Form; form.Get("client_id") != tc.client || !strings.HasPrefix(form.Get(tc.proof), tc.want) {
				t.Errorf("Entra ID got %v", form)
			}
		})
	}
}

func clientCertificate(t *testing.T) string {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, &key.PublicKey, key)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("AZURE_CLIENT_CERTIFICATE=%q\n", slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
}

func TestAzureKeyAndAddressFromResourceManager(t *testing.T) {
	const account = "management.azure.com/subscriptions/sub/resourceGroups/group/providers/Microsoft.Storage/storageAccounts/account"
	c := newAzureWithAAD(t, principal)
	c.bsl.Spec.Config = map[string]string{"storageAccount": "account", "resourceGroup": "group"}
	_, err := c.open(t.Context())
	wantError(t, err, "listing the keys of account account in resource group group", "404")

	c.HandleFunc("POST "+account+"/listKeys", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"permissions":"READ","value":"not base64"},{"permissions":"FULL","value":%q}]}`, storageKey)
	})
	c.serveSnapshot(blobHost + "/bucket")
	if _, err := c.location().Size(t.Context(), snapshotKey); err != nil {
		t.Fatal(err)
	}
	if got := c.seen(blobHost)[0].Header.Get("Authorization"); !strings.HasPrefix(got, "SharedKey account:") {
		t.Errorf("read with %q", got)
	}

	c.HandleFunc("GET "+account, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"properties":{"primaryEndpoints":{"blob":"https://account.z7.blob.storage.azure.net/"}}}`)
	})
	signed, err := c.location().Sign(t.Context(), snapshotKey, time.Hour)
	if host := parse(t, signed, err).Host; host != "account.z7.blob.storage.azure.net" {
		t.Errorf("signed for %s", host)
	}
}

func TestAzureAddresses(t *testing.T) {
	for name, tc := range map[string]struct{ cloud, uri, authority, blob, login string }{
		"government": {cloud: "AzureUSGovernmentCloud", blob: "account.blob.core.usgovcloudapi.net", login: "login.microsoftonline.us"},
		"China":      {cloud: "AzureChinaCloud", blob: "account.blob.core.chinacloudapi.cn", login: "login.chinacloudapi.cn"},
		"custom":     {uri: "https://blob.example.com", authority: "https://login.example.com", blob: "blob.example.com", login: "login.example.com"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newAzureWithAAD(t, principal+"AZURE_CLOUD_NAME="+tc.cloud)
			c.bsl.Spec.Config["storageAccountURI"], c.bsl.Spec.Config["activeDirectoryAuthorityURI"] = tc.uri, tc.authority
			l := c.location()
			signed, err := l.Sign(t.Context(), snapshotKey, time.Hour)
			if host := parse(t, signed, err).Host; host != tc.blob || l.Endpoint != tc.uri {
				t.Errorf("signed for %s, with endpoint %q", host, l.Endpoint)
			}
			for _, r := range c.seen("") {
				if r.Host != tc.blob && r.Host != tc.login {
					t.Errorf("a request went to %s", r.Host)
				}
			}
			if key, err := l.Key("https://" + tc.blob + "/bucket/" + snapshotKey); key != snapshotKey {
				t.Errorf("got key %q, %v", key, err)
			}
		})
	}
}

func TestAzureOpenRefuses(t *testing.T) {
	for want, tc := range map[string]struct{ file, key, value string }{
		"config.storageAccount is empty":    {principal, "storageAccount", ""},
		"config.storageAccountKeyEnvVar":    {principal, "storageAccountKeyEnvVar", storageKey},
		"not base64":                        {"KEY=hunter2!", "storageAccountKeyEnvVar", "KEY"},
		"config.storageAccountURI":          {principal, "storageAccountURI", "https://example.com/?sig=hunter2"},
		"needs config.resourceGroup":        {principal, "useAAD", "false"},
		"unknown cloud: Moon":               {file: principal + "AZURE_CLOUD_NAME=Moon"},
		"needs both AZURE_TENANT_ID":        {file: "AZURE_CLIENT_SECRET=hunter2"},
		"managed identity is not supported": {file: "AZURE_CLIENT_ID=own"},
	} {
		c := newAzureWithAAD(t, tc.file)
		c.bsl.Spec.Config[tc.key] = tc.value
		_, err := c.open(t.Context())
		wantError(t, err, want)
	}
}

func TestEntraFailures(t *testing.T) {
	c := newAzureWithAAD(t, principal+"AZURE_CLIENT_ID=revoked")
	_, err := c.location().Size(t.Context(), snapshotKey)
	wantError(t, err, "signing in to Entra ID: AADSTS7000215: Invalid secret.")

	c.HandleFunc(loginHost+"/", hang)
	c.bsl.Spec.Config = map[string]string{"storageAccount": "account", "resourceGroup": "group"}
	ctx := soon(t)
	if _, err := c.open(ctx); err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAzureUploaderCredential(t *testing.T) {
	secret := map[string]string{"credentials": `{"clientId":"own","clientSecret":"hunter2$x","subscriptionId":"sub","tenantId":"tenant"}`}
	keyAndPrincipal := newAzureWithKey(t)
	keyAndPrincipal.secrets["own/cloud"] += "\n" + principal
	for c, want := range map[*cloud]map[string]string{
		newAzureWithAAD(t, principal): secret,
		keyAndPrincipal:               secret,
		newAzureWithAAD(t, "AZURE_TENANT_ID=tenant\nAZURE_CLIENT_ID=own\nAZURE_FEDERATED_TOKEN_FILE=/token"): {"cloud": "AZURE_CLIENT_ID=own\n"},
	} {
		got, err := c.location().UploaderCredential()
		if !maps.EqualFunc(got, want, func(g []byte, w string) bool { return string(g) == w }) {
			t.Errorf("got %s (error: %v), want %s", got, err, want)
		}
	}
	for want, c := range map[string]*cloud{
		"cannot use a storage account key":      newAzureWithKey(t),
		"cannot use a client certificate":       newAzureWithAAD(t, "AZURE_TENANT_ID=tenant\nAZURE_CLIENT_ID=own\n"+clientCertificate(t)),
		"uploads only to blob.core.windows.net": newAzureWithAAD(t, principal+"AZURE_CLOUD_NAME=AzureChinaCloud"),
	} {
		_, err := c.location().UploaderCredential()
		wantError(t, err, want)
	}
}
