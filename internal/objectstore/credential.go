package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// credential is the content of a credentials file. It stays in memory.
type credential struct {
	data   []byte
	origin string // for messages
	// exclusive says that this process's environment may not stand in for it.
	exclusive bool
}

// readCredential finds the file that Velero uses for a location. In Velero's
// pod, the environment names the default one. On a workstation it names the
// user's own, which serves only when Velero's cannot be had.
func readCredential(
	ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation, p Provider, onWorkstation bool,
) (credential, error) {
	if c == nil {
		return credential{origin: "this machine's environment"}, nil
	}
	if ref := bsl.Spec.Credential; ref != nil {
		data, err := readSecret(ctx, c, bsl.Namespace, ref.Name, ref.Key)
		if err != nil {
			return credential{}, fmt.Errorf("spec.credential: %w", err)
		}
		return credential{data: data, origin: fmt.Sprintf("Secret %s/%s", bsl.Namespace, ref.Name), exclusive: true}, nil
	}
	if file := bsl.Spec.Config["credentialsFile"]; file != "" {
		data, err := os.ReadFile(file)
		if err != nil {
			return credential{}, fmt.Errorf("config.credentialsFile: %w; outside Velero's pod, use spec.credential", err)
		}
		return credential{data: data, origin: "file " + file, exclusive: true}, nil
	}

	local, localErr := credentialFromEnv(p)
	if !onWorkstation && (local != nil || localErr != nil) {
		return *cmp.Or(local, &credential{}), localErr
	}
	stored, storedErr := credentialFromDefaultSecret(ctx, c, bsl.Namespace, p)
	switch {
	case stored != nil:
		stored.exclusive = onWorkstation && len(stored.data) > 0
		return *stored, nil
	case local != nil:
		return *local, nil
	case onWorkstation:
		return credential{origin: "this machine's environment"}, cmp.Or(storedErr, localErr)
	}
	return credential{origin: "Velero's environment"}, storedErr
}

// credentialFromEnv returns nil if the environment names no file that exists.
func credentialFromEnv(p Provider) (*credential, error) {
	variable := map[Provider]string{S3: "AWS_SHARED_CREDENTIALS_FILE", AzureBlob: "AZURE_CREDENTIALS_FILE"}[p]
	file := os.Getenv(variable)
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	return &credential{data: data, origin: "file " + file}, nil
}

// credentialFromDefaultSecret returns nil if there is none.
func credentialFromDefaultSecret(ctx context.Context, c client.Reader, namespace string, p Provider) (*credential, error) {
	names := []string{"cloud-credentials"}
	if p == AzureBlob {
		// OADP's name comes first, since there the plain one is for AWS.
		names = []string{"cloud-credentials-azure", "cloud-credentials"}
	}
	var refusal error
	for _, name := range names {
		data, err := readSecret(ctx, c, namespace, name, "cloud")
		switch {
		case err == nil:
			return &credential{data: data, origin: fmt.Sprintf("Secret %s/%s", namespace, name)}, nil
		case apierrors.IsForbidden(err): // a Role may name only the Secret that exists
			refusal = cmp.Or(refusal, err)
		case !apierrors.IsNotFound(err) && !errors.Is(err, errNoKey):
			return nil, err
		}
	}
	return nil, refusal
}

var errNoKey = errors.New("has no key")

func readSecret(ctx context.Context, c client.Reader, namespace, name, key string) ([]byte, error) {
	var secret corev1.Secret
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret); err != nil {
		return nil, fmt.Errorf("reading Secret %s/%s: %w", namespace, name, err)
	}
	data, ok := secret.Data[key]
	if !ok {
		return nil, fmt.Errorf("Secret %s/%s %w %q; add it, or name another", namespace, name, errNoKey, key)
	}
	return data, nil
}
