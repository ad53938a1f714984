package objectstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/storage/armstorage"
	"github.com/vmware-tanzu/velero/pkg/util/azure"
)

// azureAccess is how to reach a storage account: with its key, else with tokens.
type azureAccess struct {
	key        string
	tokens     azcore.TokenCredential
	serviceURL string // "" unless Resource Manager named one
}

// findAzureAccess chooses as Velero's azure.NewStorageClient does. That one
// needs the credential on disk, and makes its calls with no deadline.
func findAzureAccess(ctx context.Context, s settings, id azureIdentity, options azcore.ClientOptions) (azureAccess, error) {
	if s.workstation != nil && s.workstation.own != nil {
		return ownAzureAccess(options)
	}
	if name := s.config[azure.BSLConfigStorageAccountAccessKeyName]; name != "" {
		key := id.values[name]
		if key == "" {
			// The name is not quoted: people paste the key itself there.
			return azureAccess{}, fmt.Errorf("%s lacks the variable that config.storageAccountKeyEnvVar names; add it", id.origin)
		}
		return azureAccess{key: key}, nil
	}
	useAAD, err := s.flag(azure.BSLConfigUseAAD)
	if err != nil {
		return azureAccess{}, err
	}
	var access azureAccess
	if access.tokens, err = id.tokens(s, options); err != nil {
		return access, err
	}

	name := s.config[azure.BSLConfigStorageAccount]
	group := azure.GetFromLocationConfigOrCredential(s.config, id.values, azure.BSLConfigResourceGroup,
		azure.CredentialKeyResourceGroup)
	subscription := azure.GetFromLocationConfigOrCredential(s.config, id.values, azure.BSLConfigSubscriptionID,
		azure.CredentialKeySubscriptionID)
	if group == "" || subscription == "" {
		if useAAD {
			return access, nil
		}
		return access, errors.New(`looking up the account's key needs config.resourceGroup and config.subscriptionId; set them, or config.useAAD: "true"`)
	}
	accounts, err := armstorage.NewAccountsClient(subscription, access.tokens,
		&arm.ClientOptions{ClientOptions: options, DisableRPRegistration: true})
	if err != nil {
		return access, err
	}
	if !useAAD {
		if access.key, err = accountKey(ctx, accounts, group, name); err != nil {
			return access, fmt.Errorf(`listing the keys of account %s in resource group %s: %w; allow that, or set config.useAAD: "true"`,
				name, group, err)
		}
	}
	if s.config[azure.BSLConfigStorageAccountURI] == "" {
		access.serviceURL = accountURL(ctx, accounts, group, name)
	}
	return access, ctx.Err()
}

func accountKey(ctx context.Context, accounts *armstorage.AccountsClient, group, name string) (string, error) {
	list, err := accounts.ListKeys(ctx, group, name, nil)
	if err != nil {
		return "", azureError(err)
	}
	for _, key := range list.Keys {
		if key != nil && key.Value != nil && key.Permissions != nil &&
			strings.EqualFold(string(*key.Permissions), string(armstorage.KeyPermissionFull)) {
			return *key.Value, nil
		}
	}
	return "", errors.New("none has full permissions")
}

// accountURL finds the address of an account in an Azure DNS zone, which its
// name does not give. Most identities may not ask, and most accounts need not.
func accountURL(ctx context.Context, accounts *armstorage.AccountsClient, group, name string) string {
	account, err := accounts.GetProperties(ctx, group, name, nil)
	if err != nil || account.Properties == nil || account.Properties.PrimaryEndpoints == nil ||
		account.Properties.PrimaryEndpoints.Blob == nil {
		return ""
	}
	return strings.TrimRight(*account.Properties.PrimaryEndpoints.Blob, "/")
}
