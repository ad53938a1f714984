package objectstore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/joho/godotenv"
	"github.com/vmware-tanzu/velero/pkg/util/azure"
)

const federatedTokenFile = "AZURE_FEDERATED_TOKEN_FILE"

// azureIdentity is the variables of an Azure credentials file.
type azureIdentity struct {
	values map[string]string
	origin string
}

func readAzureIdentity(c credential) (azureIdentity, error) {
	// A Windows editor's byte order mark would spoil the first name, and a comment ends only at \n.
	values, err := godotenv.Unmarshal(strings.NewReplacer("\uFEFF", "", "\r\n", "\n", "\r", "\n").Replace(string(c.data)))
	if err != nil {
		// The parser's message quotes the line, which may be a secret.
		return azureIdentity{}, fmt.Errorf(
			"%s is not a valid credentials file; write one NAME=value a line, and close each quote", c.origin)
	}
	id := azureIdentity{values: values, origin: c.origin}
	if id.secret() == "" && !id.hasCertificate() {
		// The workload identity webhook sets these in Velero's pod.
		for _, key := range []string{azure.CredentialKeyClientID, azure.CredentialKeyTenantID, federatedTokenFile} {
			id.values[key] = cmp.Or(id.values[key], os.Getenv(key))
		}
	}
	return id, nil
}

func (id azureIdentity) tenant() string { return id.values[azure.CredentialKeyTenantID] }
func (id azureIdentity) client() string { return id.values[azure.CredentialKeyClientID] }
func (id azureIdentity) secret() string { return id.values[azure.CredentialKeyClientSecret] }

func (id azureIdentity) hasCertificate() bool {
	return id.values[azure.CredentialKeyClientCertificate] != "" ||
		id.values[azure.CredentialKeyClientCertificatePath] != ""
}

// tokens returns the identity's source of Entra ID tokens. Velero's own
// azure.NewCredential takes a workload's client ID from the environment alone.
//
// Instance discovery is off: it would ask the public cloud to vouch for an
// authority that is either built in or the administrator's choice.
func (id azureIdentity) tokens(s settings, options azcore.ClientOptions) (azcore.TokenCredential, error) {
	if id.secret() == "" && !id.hasCertificate() && id.values[federatedTokenFile] == "" {
		return nil, fmt.Errorf("%s has no client secret, certificate or %s, and a node's managed identity is not supported; "+
			"use a service principal, workload identity or config.storageAccountKeyEnvVar", id.origin, federatedTokenFile)
	}
	if id.tenant() == "" || id.client() == "" {
		return nil, fmt.Errorf("%s needs both %s and %s", id.origin, azure.CredentialKeyTenantID,
			azure.CredentialKeyClientID)
	}
	switch {
	case id.secret() != "":
		return azidentity.NewClientSecretCredential(id.tenant(), id.client(), id.secret(),
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	case id.hasCertificate():
		return id.certificateTokens(options)
	}
	assertion := func(ctx context.Context) (string, error) {
		token, err := s.token(ctx, id.values[federatedTokenFile])
		return string(token), err
	}
	return azidentity.NewClientAssertionCredential(id.tenant(), id.client(), assertion,
		&azidentity.ClientAssertionCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
}

func (id azureIdentity) certificateTokens(options azcore.ClientOptions) (azcore.TokenCredential, error) {
	data := []byte(strings.ReplaceAll(id.values[azure.CredentialKeyClientCertificate], `\n`, "\n"))
	if len(data) == 0 {
		var err error
		if data, err = os.ReadFile(id.values[azure.CredentialKeyClientCertificatePath]); err != nil {
			return nil, fmt.Errorf("%s: %s: %w", id.origin, azure.CredentialKeyClientCertificatePath, err)
		}
	}
	certificates, key, err := azidentity.ParseCertificates(data,
		[]byte(id.values[azure.CredentialKeyClientCertificatePassword]))
	if err != nil {
		return nil, fmt.Errorf("%s: reading the client certificate: %w", id.origin, err)
	}
	chain := id.values[azure.CredentialKeySendCertChain]
	return azidentity.NewClientCertificateCredential(id.tenant(), id.client(), certificates, key,
		&azidentity.ClientCertificateCredentialOptions{
			ClientOptions: options, DisableInstanceDiscovery: true,
			SendCertificateChain: chain == "1" || strings.EqualFold(chain, "true"),
		})
}

// forUploader gives HyperShift one key or the other: with a client ID under
// "cloud" it picks workload identity, even beside a client secret.
func (id azureIdentity) forUploader() (map[string][]byte, error) {
	const remedy = "; add a service principal's AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET to %s, " +
		"or use workload identity"
	switch {
	case id.secret() != "" && id.client() != "" && id.tenant() != "":
		data, err := json.Marshal(map[string]string{
			"subscriptionId": id.values[azure.CredentialKeySubscriptionID],
			"tenantId":       id.tenant(),
			"clientId":       id.client(),
			"clientSecret":   id.secret(),
		})
		return map[string][]byte{"credentials": data}, err
	case id.hasCertificate():
		return nil, fmt.Errorf("a client certificate"+remedy, id.origin)
	case id.secret() == "" && id.client() != "" && id.values[federatedTokenFile] != "":
		return map[string][]byte{"cloud": []byte(azure.CredentialKeyClientID + "=" + id.client() + "\n")}, nil
	}
	return nil, fmt.Errorf("a storage account key"+remedy, id.origin)
}

// signInError shortens azidentity's error, which prints the whole response.
func signInError(failure *azidentity.AuthenticationFailedError) error {
	reason, _, _ := strings.Cut(failure.Error(), "\n")
	if response := failure.RawResponse; response != nil {
		var body struct {
			Description string `json:"error_description"`
		}
		reason = response.Status
		if json.NewDecoder(response.Body).Decode(&body) == nil && body.Description != "" {
			reason, _, _ = strings.Cut(body.Description, "\n")
		}
	}
	return errors.New("signing in to Entra ID: " + strings.TrimSpace(reason))
}
