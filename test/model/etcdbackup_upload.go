package model

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"gopkg.in/ini.v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// destination is the s3 or azureBlob part of a request.
type destination struct {
	request *unstructured.Unstructured
	azure   bool
}

func destinationOf(request *unstructured.Unstructured) destination {
	return destination{request, text(request, "spec", "storage", "storageType") == "AzureBlob"}
}

func (d destination) field(path ...string) string {
	part := "s3"
	if d.azure {
		part = "azureBlob"
	}
	return text(d.request, append([]string{"spec", "storage", part}, path...)...)
}

// url is what HyperShift reports. Nothing connects to it.
func (d destination) url(key string) string {
	if d.azure {
		return fmt.Sprintf("https://%s.blob.core.windows.net/%s/%s", d.field("storageAccount"), d.field("container"), key)
	}
	return fmt.Sprintf("s3://%s/%s", d.field("bucket"), key)
}

// upload knows access keys and a service principal's secret.
func (e *EtcdBackups) upload(ctx context.Context, to destination, credential []byte, key string, snapshot []byte) error {
	if to.azure {
		return e.uploadBlob(ctx, to, credential, key, snapshot)
	}
	file, err := ini.Load(credential)
	if err != nil {
		return err
	}
	profile := file.Section("default")
	_, err = s3.New(s3.Options{
		BaseEndpoint: &e.opts.Endpoint, Region: to.field("region"), UsePathStyle: true, RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(
			profile.Key("aws_access_key_id").String(), profile.Key("aws_secret_access_key").String(), profile.Key("aws_session_token").String()),
	}).PutObject(ctx, &s3.PutObjectInput{Bucket: new(to.field("bucket")), Key: &key, Body: bytes.NewReader(snapshot)})
	return err
}

func (e *EtcdBackups) uploadBlob(ctx context.Context, to destination, credential []byte, key string, snapshot []byte) error {
	var principal struct{ TenantID, ClientID, ClientSecret string }
	if err := json.Unmarshal(credential, &principal); err != nil {
		return err
	}
	options := azcore.ClientOptions{Transport: e.opts.HTTP, Cloud: cloud.Configuration{ActiveDirectoryAuthorityHost: e.opts.Authority}}
	identity, err := azidentity.NewClientSecretCredential(principal.TenantID, principal.ClientID, principal.ClientSecret,
		&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	if err != nil {
		return err
	}
	blobs, err := azblob.NewClient(e.opts.Endpoint, identity, &azblob.ClientOptions{ClientOptions: options})
	if err != nil {
		return err
	}
	_, err = blobs.UploadBuffer(ctx, to.field("container"), key, snapshot, nil)
	return err
}
