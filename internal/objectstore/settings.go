package objectstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"gopkg.in/ini.v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// settings is a location's config, with its references followed.
type settings struct {
	config     map[string]string
	credential credential
	transport  func(*http.Transport)
}

// credential is the content of a credentials file. It stays in memory.
type credential struct {
	data   []byte
	origin string // for messages
	own    bool   // named by the location, so the environment may not stand in for it
}

func readSettings(ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation, p Provider, route func(*http.Transport)) (settings, error) {
	s := settings{config: bsl.Spec.Config}
	var err error
	if s.credential, err = readCredential(ctx, c, bsl, p); err != nil {
		return s, err
	}
	insecure, err := s.flag("insecureSkipTLSVerify")
	if err != nil {
		return s, err
	}
	roots, err := readRoots(ctx, c, bsl, p)
	if err != nil {
		return s, err
	}
	s.transport = func(t *http.Transport) {
		t.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, InsecureSkipVerify: insecure}
		// The AWS SDK renews credentials in the background, beyond any caller's ctx.
		t.ResponseHeaderTimeout = time.Minute
		route(t)
	}
	return s, nil
}

func readCredential(ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation, p Provider) (credential, error) {
	if ref := bsl.Spec.Credential; ref != nil {
		data, err := readSecret(ctx, c, bsl.Namespace, ref.Name, ref.Key)
		if err != nil {
			return credential{}, fmt.Errorf("spec.credential: %w", err)
		}
		return credential{data: data, origin: fmt.Sprintf("Secret %s/%s", bsl.Namespace, ref.Name), own: true}, nil
	}
	if file := bsl.Spec.Config["credentialsFile"]; file != "" {
		data, err := os.ReadFile(file)
		if err != nil {
			return credential{}, fmt.Errorf("config.credentialsFile: %w; outside Velero's pod, use spec.credential", err)
		}
		return credential{data: data, origin: "file " + file, own: true}, nil
	}

	variable := map[Provider]string{S3: "AWS_SHARED_CREDENTIALS_FILE", AzureBlob: "AZURE_CREDENTIALS_FILE"}[p]
	if file := os.Getenv(variable); file != "" {
		data, err := os.ReadFile(file)
		if err == nil {
			return credential{data: data, origin: "file " + file}, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return credential{}, fmt.Errorf("%s: %w", variable, err)
		}
	}
	data, err := readSecret(ctx, c, bsl.Namespace, "cloud-credentials", "cloud")
	if apierrors.IsNotFound(err) || errors.Is(err, errNoKey) {
		return credential{origin: "Velero's environment"}, nil
	}
	return credential{data: data, origin: fmt.Sprintf("Secret %s/cloud-credentials", bsl.Namespace)}, err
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

// readRoots returns the system's CAs with the location's added, or nil where it adds none.
func readRoots(ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation, p Provider) (*x509.CertPool, error) {
	var err error
	bundle, origin := bsl.Spec.ObjectStorage.CACert, "spec.objectStorage.caCert"
	if ref := bsl.Spec.ObjectStorage.CACertRef; ref != nil {
		origin = "spec.objectStorage.caCertRef"
		bundle, err = readSecret(ctx, c, bsl.Namespace, ref.Name, ref.Key)
	} else if file := os.Getenv("AWS_CA_BUNDLE"); file != "" && p == S3 && len(bundle) == 0 {
		origin = "AWS_CA_BUNDLE"
		bundle, err = os.ReadFile(file)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	if len(bundle) == 0 {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("%s holds no PEM certificate; check that it is not base64-encoded twice", origin)
	}
	return roots, nil
}

func (s settings) flag(key string) (bool, error) {
	value := s.config[key]
	if value == "" {
		return false, nil
	}
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("config.%s is %q; write true or false", key, value)
	}
	return on, nil
}

// endpoint returns a URL of the config with no trailing slash, or "" if unset.
func (s settings) endpoint(key string) (string, error) {
	value := s.config[key]
	if value == "" {
		return "", nil
	}
	u, err := url.Parse(value)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Host == "" || u.User != nil || strings.ContainsAny(value, "?#") {
		return "", fmt.Errorf("config.%s is %q; write an https:// or http:// URL with no user or query", key, printable(value))
	}
	return strings.TrimRight(value, "/"), nil
}

// parse reads the credential as INI, which covers Azure's KEY=value lines too.
// The SDKs' and Velero's own parsers read only from disk.
func (c credential) parse() (*ini.File, error) {
	file, err := ini.LoadSources(ini.LoadOptions{
		InsensitiveKeys:          true,
		IgnoreContinuation:       true,
		SkipUnrecognizableLines:  true,
		SpaceBeforeInlineComment: true,
	}, c.data)
	if err != nil {
		// The parser's message quotes the line, which may be a secret.
		return nil, fmt.Errorf("%s is not a valid credentials file; look for an unclosed bracket or quote", c.origin)
	}
	return file, nil
}
